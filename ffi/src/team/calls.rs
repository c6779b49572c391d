//! The functions of a team.

use core::ffi::c_void;

use verbcore_core::types::Instant;
use verbcore_core::verbs::Device;

use super::config::{Plan, verbcore_team_config};
use super::links::VERBCORE_OFFER_SIZE;
use super::state::Team;
use crate::boundary::result::VERBCORE_NOTHING;
use crate::boundary::{Call, Lent, LentKind, Outcome, Storage, enter, verbcore_error, verbcore_result};
use crate::device::{Parent, verbcore_device};
use crate::values;
use crate::values::collective::verbcore_collective;

/// One rank of a group, on any device and in lent storage. No call blocks. A hosted program may prefer
/// `verbcore_group`, which finds its ranks and its devices by itself.
///
/// Open it, carry an offer to each neighbour and accept theirs, and start it when every rank has done that.
/// Then begin one operation at a time, and call its progress after the device's, also between operations.
///
/// It forwards nothing. So in a ring, a send and a receive reach only neighbours, and an all-to-all-v at most three ranks.
pub struct verbcore_team(());

struct LentTeam {
    parent: Parent,
    team: Team,
}

impl LentKind for LentTeam {
    type Opaque = verbcore_team;
    const NAME: &str = "team";
    const SEAL: usize = 0x1f6b_e839;
}

impl LentTeam {
    fn with_device(&mut self, call: Call<'_>, work: impl FnOnce(&mut Team, &mut dyn Device) -> Outcome) -> Outcome {
        call.with_parent(self.parent, |device| {
            self.team.share_refusal(device);
            work(&mut self.team, device)
        })
    }
}

fn storage_size(plan: &Plan) -> usize {
    Storage::total(&[Storage::room_for::<Lent<LentTeam>>(1), Team::storage_size(plan)])
}

fn with_team(
    call: Call<'_>,
    team: *mut verbcore_team,
    work: impl FnOnce(&mut Team, &mut dyn Device) -> Outcome,
) -> Outcome {
    call.with_lent(team, |own: &mut LentTeam| own.with_device(call, work))
}

/// The bytes of storage that `verbcore_team_open` needs on this device, at any alignment.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_storage_size(
    device: *mut verbcore_device,
    config: *const verbcore_team_config,
    size: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (config, size) = (call.growing(config, "config")?, call.out(size, "size")?);
        call.with_device(device, |device| Plan::new(call, &config, device)).map(|plan| size.put(storage_size(&plan)))
    })
}

/// Opens a team, with a queue pair and a region for each neighbour.
///
/// Ownership: it copies `config`. The caller lends the storage until `verbcore_team_close`. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_open(
    storage: *mut c_void,
    storage_size: usize,
    device: *mut verbcore_device,
    config: *const verbcore_team_config,
    team: *mut *mut verbcore_team,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (config, team) = (call.growing(config, "config")?, call.out(team, "team")?);
        let parent = call.parent(device)?;
        call.with_device(device, |opened| {
            let plan = Plan::new(call, &config, opened)?;
            let mut storage = call.storage(storage, storage_size, self::storage_size(&plan))?;
            let place = storage.one()?;
            team.put(Lent::open(place, LentTeam { parent, team: Team::open(call, opened, plan, &mut storage)? }));
            Ok(())
        })
    })
}

/// Writes the `VERBCORE_OFFER_SIZE` bytes that `rank` must accept. It returns `VERBCORE_NOTHING` if that is no
/// neighbour, or the team has started.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_offer(
    team: *mut verbcore_team,
    rank: u32,
    offer: *mut u8,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let offer = call.out(offer.cast::<[u8; VERBCORE_OFFER_SIZE]>(), "offer")?;
        with_team(call, team, |team, device| {
            team.offer(device, rank).map(|bytes| offer.put(bytes)).ok_or(VERBCORE_NOTHING)
        })
    })
}

/// Connects to the neighbour that wrote these `VERBCORE_OFFER_SIZE` bytes, unless its settings disagree.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_accept(
    team: *mut verbcore_team,
    offer: *const u8,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let offer = call.list(offer, VERBCORE_OFFER_SIZE, "offer")?;
        with_team(call, team, |team, device| team.accept(call, device, offer))
    })
}

/// Starts the team. Every neighbour must have accepted this rank's offer by now.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_start(
    team: *mut verbcore_team,
    now: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_team(call, team, |team, device| team.start(call, device, Instant::from_nanos(now))))
}

/// Begins an operation. If it is refused, for its arguments or because the team has not started or another is running,
/// that ends the team on every rank. Go on calling `verbcore_team_progress`, which tells them.
///
/// Ownership: it copies the counts. The caller lends the buffers until `verbcore_team_progress` returns `VERBCORE_OK` or
/// `VERBCORE_ERROR_DISCONNECTED`, or the rank leaves or closes. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_begin(
    team: *mut verbcore_team,
    collective: *const verbcore_collective,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        call.with_lent(team, |own: &mut LentTeam| {
            let begun = own
                .with_device(call, |team, device| team.begin(call, device, &call.growing(collective, "collective")?));
            begun.inspect_err(|_| own.team.refuse())
        })
    })
}

/// Does a bounded amount of work. It returns `VERBCORE_NOTHING` while an operation or the leaving goes on,
/// `VERBCORE_OK` when none does, and `VERBCORE_END` when the rank has left. A failure on any rank is
/// `VERBCORE_ERROR_DISCONNECTED`, with the first cause. Go on for a moment then, so that the neighbours hear of it.
///
/// `deadline`, unless it is NULL, gets the time of the next call at the latest, even with that error.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_progress(
    team: *mut verbcore_team,
    now: u64,
    deadline: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let deadline = call.optional_out(deadline, "deadline")?;
        with_team(call, team, |team, device| {
            team.turn(call, device, Instant::from_nanos(now), |due| deadline.put(values::deadline(due)))
        })
    })
}

/// Says that this rank begins no more operations. If one is running, that ends the team on every rank.
///
/// Ownership: the caller has that operation's buffers back. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_leave(team: *mut verbcore_team, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| with_team(call, team, |team, device| team.leave(call, device)))
}

/// Closes a team without a word to any rank. Leave first, or they take this one for dead.
///
/// Ownership: if it succeeds, the caller has the storage back. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_team_close(team: *mut verbcore_team, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| {
        call.close_lent(team, |own: &mut Option<LentTeam>| {
            if let Some(LentTeam { parent, team }) = own {
                call.leave_parent(*parent, |device| team.close(call, device))?;
            }
            *own = None;
            Ok(())
        })
    })
}
