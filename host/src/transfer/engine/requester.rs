//! This side's transfers to one peer: cuts them into requests, deals those out to the rails, and counts them back in.
//!
//! Only the oldest transfer that has pieces left is looked at, so the work for a piece does not grow with the queue.

use std::collections::VecDeque;
use std::mem;

use slab::Slab;
use smallvec::SmallVec;
use verbcore_core::channel::{Buffer, Direction, OneSidedRequest};
use verbcore_core::connect::PeerId;

use super::Env;
use super::copies::{Copies, MOST_COPIES};
use super::grants::Grants;
use super::notices::Notices;
use super::rail::{Chunk, Rail};
use super::rails::Rails;
use super::stream::Stream;
use super::wire::{DIRECTIONS, Message, RailId};
use crate::transfer::batch::Plan;
use crate::transfer::pending::Promise;
use crate::transfer::{Failure, TransferError};
use crate::{Mr, RemoteAddress};

/// The bytes of one request. Each completion shows that the peer is alive, even on a slow link.
const LONGEST_REQUEST: u64 = 1 << 20;
/// The same where rails share the work, so that a transfer of a few MiB takes them all.
const LONGEST_SHARE: u64 = 256 << 10;
/// The most bytes outstanding on one rail. Messages and withdrawals wait behind them.
const MOST_BYTES: u64 = 8 << 20;

struct Transfer {
    plan: Plan,
    promise: Promise,
    is_queued: bool,
    /// Whether it counts among the users of its two regions.
    has_started: bool,
    outstanding: u32,
    /// The rails that have carried its WRITEs.
    written_on: Vec<RailId>,
    /// The rails whose device has refused its local region, which is slow to try again.
    refused_on: Vec<(RailId, TransferError)>,
    failure: Option<TransferError>,
}

/// A rail that can take the oldest transfer's requests now.
struct Route {
    rail: usize,
    local: Mr,
    remote: RemoteAddress,
}

/// What a rail takes in this turn.
struct Load {
    room: usize,
    longest: u64,
    requests: SmallVec<[OneSidedRequest; 32]>,
}

#[derive(Default)]
pub(super) struct Requester {
    transfers: Slab<Transfer>,
    /// Those that have pieces to post.
    queue: VecDeque<usize>,
    /// Which of several idle rails is next, so that short transfers do not all take the first.
    turn: usize,
    pub grants: Grants,
    pub notices: Notices,
    pub copies: Copies,
}

impl Requester {
    pub fn add(&mut self, plan: Plan, promise: Promise) {
        let (written_on, refused_on) = Default::default();
        self.queue.push_back(self.transfers.insert(Transfer {
            plan,
            promise,
            is_queued: true,
            has_started: false,
            outstanding: 0,
            written_on,
            refused_on,
            failure: None,
        }));
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether every transfer has had its outcome.
    pub fn is_idle(&self) -> bool {
        self.transfers.is_empty() && self.notices.is_idle()
    }

    /// Counts the requests that have succeeded on a rail.
    pub fn collect(&mut self, env: &mut Env<'_>, stream: &mut Stream, rail: &mut Rail, peer: PeerId) {
        let is_main = rail.id == RailId::MAIN;
        for direction in DIRECTIONS {
            let count = match rail.channel(env.fabric, peer) {
                Some((channel, _)) if channel.is_direct() => channel.take_completed(direction),
                Some(_) if is_main => self.copies.take_completed(direction),
                _ => 0,
            };
            for _ in 0..count {
                let Some(Chunk { transfer, piece }) = rail.chunks[direction as usize].pop_front() else { break };
                rail.bytes -= piece.length;
                self.transfers[transfer].outstanding -= 1;
                self.settle(env, stream, transfer);
            }
        }
    }

    /// Queues the chunks of a rail that has closed again.
    pub fn take_over(&mut self, env: &mut Env<'_>, stream: &mut Stream, rail: Rail) {
        self.grants.forget_rail(rail.id);
        for Chunk { transfer: key, piece } in rail.chunks.into_iter().flatten().rev() {
            let transfer = &mut self.transfers[key];
            transfer.outstanding -= 1;
            if transfer.failure.is_none() {
                transfer.plan.pieces.push_front(piece);
                if !mem::replace(&mut transfer.is_queued, true) {
                    self.queue.push_front(key);
                }
            }
            self.settle(env, stream, key);
        }
    }

    /// Posts as much as the rails have room for. Without `is_direct`, the sideband carries the bytes.
    pub fn post(&mut self, env: &mut Env<'_>, stream: &mut Stream, rails: &mut Rails, peer: PeerId, is_direct: bool) {
        let carriers: SmallVec<[usize; 8]> = rails.carriers().collect();
        let longest = if carriers.len() > 1 { LONGEST_SHARE } else { LONGEST_REQUEST };
        let load_of = |rail: &mut Rail| {
            let copies = rail.chunks.iter().map(VecDeque::len).sum::<usize>();
            let (room, most) = match rail.channel(env.fabric, peer) {
                Some((channel, _)) if is_direct => {
                    (channel.one_sided_room() as usize, channel.longest_request().into())
                }
                _ => (if is_direct { 0 } else { MOST_COPIES - copies }, longest),
            };
            Load { room, longest: longest.min(most), requests: SmallVec::new() }
        };
        let mut loads: SmallVec<[Load; 1]> = rails.all.iter_mut().map(load_of).collect();
        while let Some(&key) = self.queue.front().filter(|_| !carriers.is_empty()) {
            match self.routes(env, stream, key, (&rails.all, &carriers), is_direct) {
                Ok(routes) if self.deal(env, stream, key, (&mut rails.all, &mut loads), &routes, is_direct) => {}
                Ok(_) => break,
                Err(error) => self.transfers[key].failure = Some(error),
            }
            self.queue.pop_front();
            self.transfers[key].is_queued = false;
            self.settle(env, stream, key);
        }
        for (rail, load) in rails.all.iter_mut().zip(loads).filter(|(_, load)| !load.requests.is_empty()) {
            // The channel keeps a failure, and its end decides what becomes of the chunks.
            _ = rail.channel(env.fabric, peer).map(|(channel, device)| channel.post_one_sided(device, &load.requests));
        }
    }

    /// The carriers on which both of a transfer's regions are ready. It fails if none ever will be.
    fn routes(
        &mut self,
        env: &mut Env<'_>,
        stream: &mut Stream,
        key: usize,
        (rails, carriers): (&[Rail], &[usize]),
        is_direct: bool,
    ) -> Result<SmallVec<[Route; 8]>, TransferError> {
        let Transfer { plan, refused_on, .. } = &mut self.transfers[key];
        env.regions.live(plan.local.id)?;
        if self.grants.is_revoked(plan.remote.id) {
            return Err(TransferError::NoRemoteRegion);
        }
        let mut route_on = |place: usize| {
            let Rail { id, device, .. } = rails[place];
            refused_on.iter().find(|(its, _)| *its == id).map_or(Ok(()), |(_, error)| Err(*error))?;
            let local = env.regions.region_on(env.fabric, plan.local.id, device, !is_direct);
            let local = local.inspect_err(|error| refused_on.push((id, *error)))?;
            let Some(key) = self.grants.key(stream, plan.remote.id, id)? else { return Ok(None) };
            plan.check_remote(key.length, key.access)?;
            Ok(Some(Route { rail: place, local, remote: key.start }))
        };
        let outcomes: SmallVec<[Result<_, TransferError>; 8]> = carriers.iter().map(|place| route_on(*place)).collect();
        if let [Err(error), ..] = outcomes[..]
            && outcomes.iter().all(Result::is_err)
        {
            self.grants.forget_refusals(plan.remote.id);
            return Err(error);
        }
        Ok(outcomes.into_iter().flatten().flatten().collect())
    }

    /// Gives each request to the route with the fewest bytes outstanding. Returns whether no piece is left.
    fn deal(
        &mut self,
        env: &mut Env<'_>,
        stream: &mut Stream,
        key: usize,
        (rails, loads): (&mut [Rail], &mut [Load]),
        routes: &[Route],
        is_direct: bool,
    ) -> bool {
        let transfer = &mut self.transfers[key];
        let (direction, local, remote) = (transfer.plan.direction, transfer.plan.local.id, transfer.plan.remote.id);
        loop {
            let in_turn = routes.iter().cycle().skip(self.turn % routes.len().max(1)).take(routes.len());
            let with_room = in_turn.filter(|route| loads[route.rail].room > 0 && rails[route.rail].bytes < MOST_BYTES);
            let Some(route) = with_room.min_by_key(|route| rails[route.rail].bytes) else {
                return !routes.is_empty() && transfer.plan.pieces.is_empty();
            };
            let (rail, load) = (&mut rails[route.rail], &mut loads[route.rail]);
            let Some(piece) = transfer.plan.take(load.longest) else { return true };
            if !mem::replace(&mut transfer.has_started, true) {
                self.grants.add_user(remote);
                env.regions.get(local).into_iter().for_each(|exposed| exposed.users += 1);
            }
            if direction == Direction::Write && !transfer.written_on.contains(&rail.id) {
                transfer.written_on.push(rail.id);
            }
            (transfer.outstanding, rail.bytes) = (transfer.outstanding + 1, rail.bytes + piece.length);
            (load.room, self.turn) = (load.room - 1, self.turn.wrapping_add(1));
            rail.chunks[direction as usize].push_back(Chunk { transfer: key, piece });
            let (offset, length) = (piece.local as usize, piece.length as u32);
            if is_direct {
                let (local, remote) = (route.local.slice(offset, length), route.remote.plus(piece.remote));
                load.requests.push(OneSidedRequest { direction, local, remote });
            } else {
                stream.send(&Message::Copy(direction, remote, piece.remote, length));
                self.copies.start(direction, Buffer::new(route.local, offset, length as usize));
            }
        }
    }

    /// Ends a transfer, or passes it on to its notice, if it has nothing left to post or to wait for.
    fn settle(&mut self, env: &mut Env<'_>, stream: &mut Stream, key: usize) {
        if self.transfers[key].is_queued || self.transfers[key].outstanding > 0 {
            return;
        }
        let Transfer { plan, promise, has_started, written_on, failure, .. } = self.transfers.remove(key);
        if has_started {
            self.grants.remove_user(stream, plan.remote.id);
            env.regions.get(plan.local.id).into_iter().for_each(|exposed| exposed.users -= 1);
        }
        match (failure, plan.notice) {
            (Some(error), _) => env.keep(promise, Err(Failure::Refused(error))),
            (None, Some(notice)) => self.notices.queue(written_on, notice, promise),
            (None, None) => env.keep(promise, Ok(())),
        }
    }

    /// Fails all that is left. No request may be outstanding on a device.
    pub fn fail_all(&mut self, env: &mut Env<'_>, failure: &Failure) {
        let Self { transfers, notices, .. } = mem::take(self);
        for (_, Transfer { plan, promise, has_started, .. }) in transfers {
            env.regions.get(plan.local.id).filter(|_| has_started).into_iter().for_each(|exposed| exposed.users -= 1);
            env.keep(promise, Err(failure.clone()));
        }
        notices.into_promises().for_each(|promise| env.keep(promise, Err(failure.clone())));
    }
}
