//! A group from its start to its end.

use std::ffi::{c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verbcore::group::{DeviceFile, Launch, Monitor};
use verbcore::{Canceller, Group};

use super::handles::Hosted;
use super::options::verbcore_options;
use crate::boundary::result::VERBCORE_NOTHING;
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::collective::TOPOLOGIES;
use crate::values::overlay;
use crate::values::statistics::verbcore_statistics;

/// One rank of a job. All ranks make the same collective calls in the same order, and get the same bits. A
/// failure ends the group on every rank, with its first cause. So does an operation that is refused for its arguments.
///
/// A block is `count` elements. An operation is in place if its input is NULL, or is where it would be in place.
/// Otherwise input and output must not overlap.
pub struct verbcore_group(());

/// What a launcher tells a rank. All but `rank` must be the same on every rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_launch {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// "HOST[:PORT]", where rank 0 listens.
    pub coordinator: *const c_char,
    /// Optional: the path of a device file in JACCL's format.
    pub device_file: *const c_char,
    /// From 0.
    pub rank: u32,
    /// At most 1,024.
    pub ranks: u32,
    /// A `VERBCORE_TOPOLOGY_*`. Default: a mesh if the cables allow one and the ranks are few, else switched or a ring.
    pub topology: u32,
    /// Optional: the job's name. A rank with another is never admitted. Default: `VERBCORE_JOB`, or else the
    /// launcher's job that this process is in, even with `VERBCORE_NO_ENVIRONMENT`.
    pub job: *const c_char,
}
growing!(verbcore_launch: topology);

struct OpenGroup {
    canceller: Canceller,
    monitor: Monitor,
    /// It is empty once it is closing.
    group: Mutex<Option<Group>>,
    /// Whether an operation was refused while another thread held `group`. The next holder tells the other ranks.
    is_refused: AtomicBool,
}

impl OpenGroup {
    fn share_refusal(&self, group: &mut Group) {
        if self.is_refused.load(Ordering::Relaxed) {
            group.refuse();
        }
    }
}

impl Hosted for OpenGroup {
    type Opaque = verbcore_group;
    const NAME: &str = "group";
}

fn with_group<T>(
    call: Call<'_>,
    group: *mut verbcore_group,
    work: impl FnOnce(&mut Group) -> Outcome<T>,
) -> Outcome<T> {
    let own = call.hosted::<OpenGroup>(group)?;
    work(call.alone(&*own, own.group.try_lock())?.as_mut().ok_or_else(|| call.stale(OpenGroup::NAME))?)
}

fn read_launch(call: Call<'_>, launch: *const verbcore_launch) -> Outcome<Launch> {
    let own = call.growing(launch, "launch")?;
    let mut launch =
        Launch::new(own.rank as usize, own.ranks as usize, call.text(own.coordinator, "launch->coordinator")?);
    launch.devices =
        call.check(call.optional_text(own.device_file, "launch->device_file")?.map(DeviceFile::read).transpose())?;
    launch.job = call.optional_text(own.job, "launch->job")?.unwrap_or_default().into();
    overlay(&mut launch.topology, call.check(TOPOLOGIES.optional(own.topology))?);
    Ok(launch)
}

fn give(call: Call<'_>, group: Group) -> Outcome<*mut verbcore_group> {
    let (canceller, monitor, is_refused) = (group.canceller(), group.monitor(), AtomicBool::new(false));
    call.give(OpenGroup { canceller, monitor, group: Mutex::new(Some(group)), is_refused })
}

/// Every operation comes through here with its arguments unchecked, so that the other ranks hear of each refusal.
pub(super) fn operate<T>(
    call: Call<'_>,
    group: *mut verbcore_group,
    work: impl FnOnce(&mut Group) -> Outcome<T>,
) -> Outcome<T> {
    let own = call.hosted::<OpenGroup>(group)?;
    let mut held = call.alone(&*own, own.group.try_lock()).inspect_err(|_| {
        own.is_refused.store(true, Ordering::Relaxed);
        own.canceller.cancel();
    })?;
    let group = held.as_mut().ok_or_else(|| call.stale(OpenGroup::NAME))?;
    own.share_refusal(group);
    work(group)
}

/// Meets the other ranks, and connects to its neighbours. If `launch` is NULL, it reads the variables of JACCL,
/// torchrun, mpirun or Slurm, `VERBCORE_COORDINATOR` and `VERBCORE_JOB`.
///
/// Ownership: the caller closes it, before the process exits. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_join(
    launch: *const verbcore_launch,
    options: *const verbcore_options,
    group: *mut *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (options, group) = (verbcore_options::read(call, options)?, call.out(group, "group")?);
        let launch = if launch.is_null() { call.check(Launch::from_env())? } else { read_launch(call, launch)? };
        give(call, call.check(Group::join(&launch, &options))?).map(|handle| group.put(handle))
    })
}

/// Which rank this is, and how many there are.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_query(
    group: *mut verbcore_group,
    rank: *mut u32,
    ranks: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (rank, ranks) = (call.out(rank, "rank")?, call.out(ranks, "ranks")?);
        with_group(call, group, |its| {
            rank.put(its.rank() as u32);
            ranks.put(its.size() as u32);
            Ok(())
        })
    })
}

/// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks here.
/// Every rank calls it. One that gives a negative colour gets `VERBCORE_NOTHING`, and no group.
///
/// The new group shares this one's devices, links and faults. Each may be used by a thread of its own.
///
/// Ownership: the caller closes it, before or after this one. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_split(
    group: *mut verbcore_group,
    color: i32,
    key: i64,
    part: *mut *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let split = |group: &mut Group| {
            let part = call.out(part, "part").inspect_err(|_| group.refuse())?;
            Ok((part, call.check(group.split(color.try_into().ok(), key))?))
        };
        let (part, made) = operate(call, group, split)?;
        give(call, made.ok_or(VERBCORE_NOTHING)?).map(|handle| part.put(handle))
    })
}

/// Sets how long an operation waits for live ranks while no byte moves. Default: 10 minutes.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_set_timeout(
    group: *mut verbcore_group,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_group(call, group, |its| {
            its.set_timeout(Duration::from_nanos(timeout));
            Ok(())
        })
    })
}

/// For an event loop between operations. It is readable once the group has failed, as the next operation then says.
///
/// Ownership: the group owns the descriptor. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_descriptor(
    group: *mut verbcore_group,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let descriptor = call.out(descriptor, "descriptor")?;
        with_group(call, group, |its| call.check(its.descriptor()).map(|its| descriptor.put(its.as_raw_fd())))
    })
}

/// How one of this rank's links is doing. They count from 0, and after the last it returns `VERBCORE_NOTHING`.
///
/// Ownership: it keeps nothing. Threads: any, also during an operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_statistics(
    group: *mut verbcore_group,
    link: u32,
    statistics: *mut verbcore_statistics,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let statistics = call.growing_out(statistics, "statistics")?;
        let links = call.check(call.hosted::<OpenGroup>(group)?.monitor.statistics())?;
        let (rank, its) = links.into_iter().nth(link as usize).ok_or(VERBCORE_NOTHING)?;
        statistics.put(verbcore_statistics { rank: rank as u32, ..its.into() });
        Ok(())
    })
}

/// Ends an operation on another thread, or else the next one. That ends the group.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_cancel(
    group: *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.hosted::<OpenGroup>(group).map(|own| own.canceller.cancel()))
}

/// Leaves the group, once the operations that it has started have ended. It succeeds when the neighbours have all that
/// this rank sent. Groups that were split from each other close their links with the last of them.
///
/// Ownership: whatever it returns, the pointer is stale. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_close(
    group: *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.take_back::<OpenGroup>(group)?;
        let Some(mut group) = call.alone(&*own, own.group.try_lock())?.take() else { return Ok(()) };
        own.share_refusal(&mut group);
        call.check(group.close())
    })
}
