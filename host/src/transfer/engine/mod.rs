//! The transfers of one driver. It never blocks, and runs under the reactor's lock.
//!
//! | Module | Job |
//! |---|---|
//! | `wire`, `stream` | the protocol's messages, and their way over the sidebands |
//! | `regions` | this side's regions, on each device |
//! | `nics`, `rail`, `rails` | further queue pairs, where both hosts have several NICs |
//! | `grants`, `notices`, `copies`, `requester` | a transfer from its keys to its notice |
//! | `session` | one peer |

mod copies;
mod fabric;
mod grants;
mod nics;
mod notices;
mod rail;
mod rails;
mod regions;
mod requester;
mod session;
mod stream;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use fabric::SessionId;
pub(crate) use fabric::{Fabric, Owner};
use nics::Nics;
use regions::Regions;
use session::{Served, Session};
use verbcore_core::connect::{PeerId, Reason};
use verbcore_core::gid::{Filter, rank};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Features, Memory, MemoryKind, RegionSource};
use wire::Message;

use super::batch::Plan;
use super::event::Events;
use super::pending::Promise;
use super::region::{REMOTE_RIGHTS, RegionId};
use super::{Audience, Failure, Region, TransferError};
use crate::memory::exposed::ExposedMemory;
use crate::{Access, Cq, Error, Identity, Result, os};

/// How often rails and withdrawals are looked at when nothing happens.
const TICK: Duration = Duration::from_millis(250);

/// What one node or connection has.
struct Scope {
    regions: Regions,
    events: Events,
    /// The sessions whose notices wait for room among those.
    awaiting_room: VecDeque<SessionId>,
}

/// What a session works with.
struct Env<'a> {
    fabric: &'a mut dyn Fabric,
    nics: &'a mut Nics,
    regions: &'a mut Regions,
    events: &'a mut Events,
    now: Instant,
}

impl Env<'_> {
    fn keep(&mut self, promise: Promise, outcome: Result<(), Failure>) {
        promise.keep(outcome).into_iter().for_each(|topic| self.fabric.wake(topic));
    }
}

#[derive(Default)]
pub(crate) struct Engine {
    scopes: HashMap<Owner, Scope>,
    sessions: HashMap<SessionId, Session>,
    last_session: SessionId,
    /// The session of each peer's present connection, or of the one to come.
    current: HashMap<PeerId, SessionId>,
    /// Each peer's session that has outlived its connection, and why the peer has gone, if the program has yet to hear.
    orphans: HashMap<PeerId, (SessionId, Option<Reason>)>,
    /// Whether a node keeps its peers' comings and goings as events.
    pub watches_peers: bool,
    /// The sessions that may have work.
    listed: Vec<SessionId>,
    nics: Nics,
    /// The regions that are being withdrawn, and are still on a device.
    withdrawing: Vec<(Owner, RegionId)>,
    next_tick: Option<Instant>,
}

fn scope_of(scopes: &mut HashMap<Owner, Scope>, owner: Owner) -> &mut Scope {
    let new = || Scope { regions: Regions::new(owner), events: Events::default(), awaiting_room: VecDeque::new() };
    scopes.entry(owner).or_insert_with(new)
}

fn list(listed: &mut Vec<SessionId>, id: SessionId, session: &mut Session) {
    if !mem::replace(&mut session.is_listed, true) {
        listed.push(id);
    }
}

/// The program's calls.
impl Engine {
    /// Registers the memory on the devices in `first`, so that a refusal comes now and no transfer waits for it. Any
    /// other device gets it when a transfer needs it there. If all of `first` refuse, the error has the memory.
    pub fn expose(
        &mut self,
        fabric: &mut dyn Fabric,
        (owner, first): (Owner, &[usize]),
        source: RegionSource,
        access: Access,
        audience: Audience,
    ) -> Result<Region> {
        let access = access & REMOTE_RIGHTS;
        let id = match os::random() {
            Ok(_) if source.kind() == MemoryKind::ReadOnly && access.contains(Access::REMOTE_WRITE) => {
                Err(TransferError::ReadOnly.into())
            }
            random => random.map(|bytes| RegionId(u64::from_ne_bytes(bytes))),
        };
        let region = match id {
            Ok(id) => Region { id, length: source.len() as u64, access },
            Err(error) => return Err(error.with_memory(Some(source.into_memory()))),
        };
        let regions = &mut scope_of(&mut self.scopes, owner).regions;
        regions.insert(region, ExposedMemory::new(source), audience);
        let outcomes = first.iter().map(|device| regions.region_on(fabric, region.id, *device, false));
        match outcomes.reduce(Result::or) {
            Some(Err(error)) => Err(Error::from(error).with_memory(regions.remove(region.id))),
            _ => Ok(region),
        }
    }

    /// The best of the NICs that have READ and WRITE. Transfers will most likely take those.
    pub fn best_nics(&mut self, fabric: &mut dyn Fabric, now: Instant) -> Vec<usize> {
        let ((ports, devices), filter) = (self.nics.ports(fabric, now), Filter::default());
        let Ok(ranking) = rank(ports, None, &filter) else { return Vec::new() };
        let mut best: Vec<_> = ranking.equally_good().map(|pair| devices[pair.local.port]).collect();
        best.retain(|device| fabric.device(*device).info().capabilities.features.contains(Features::READ));
        best
    }

    /// Starts to withdraw a region, unless that has been done. Returns its memory once no device has it.
    pub fn withdraw(
        &mut self,
        fabric: &mut dyn Fabric,
        owner: Owner,
        Region { id, .. }: Region,
        now: Instant,
    ) -> Result<Option<Memory>> {
        let regions = &mut scope_of(&mut self.scopes, owner).regions;
        regions.get(id).ok_or(TransferError::NoLocalRegion)?;
        let holders = regions.start_withdrawal(id, now + fabric.options().channel.timeout);
        if regions.try_release(fabric, id, now) {
            return Ok(regions.remove(id));
        }
        self.withdrawing.extend(holders.is_some().then_some((owner, id)));
        for holder in holders.into_iter().flatten() {
            if let Some(session) = self.sessions.get_mut(&holder) {
                session.stream.send(&Message::Revoke(id));
                list(&mut self.listed, holder, session);
            }
        }
        Ok(None)
    }

    /// A region's memory, for the processor to copy the bytes before `end`.
    pub fn memory(&mut self, owner: Owner, region: Region, end: u64, writes: bool) -> Result<&mut ExposedMemory> {
        Ok(scope_of(&mut self.scopes, owner).regions.for_copy(region.id, end, writes)?)
    }

    pub fn check(&mut self, owner: Owner, plan: &Plan) -> Result<()> {
        Ok(scope_of(&mut self.scopes, owner).regions.check_local(plan)?)
    }

    /// The plan has been [checked](Engine::check). The peer is connected, or its attempts have an outcome to come.
    pub fn start(&mut self, fabric: &dyn Fabric, peer: PeerId, plan: Plan, promise: Promise) {
        self.open_session(fabric, peer).requester.add(plan, promise);
    }

    pub fn events(&mut self, owner: Owner) -> &mut Events {
        &mut scope_of(&mut self.scopes, owner).events
    }

    /// Lets waiting notices take the room that the program has made among the events.
    pub fn refill_events(&mut self, fabric: &mut dyn Fabric, owner: Owner, now: Instant) {
        while let Some(scope) = self.scopes.get_mut(&owner).filter(|scope| scope.events.takes_notices())
            && let Some(id) = scope.awaiting_room.pop_front()
        {
            self.sessions.entry(id).and_modify(|session| session.awaits_room = false);
            self.serve(fabric, id, now);
        }
    }

    pub fn is_used(&self, owner: Owner) -> bool {
        self.scopes.contains_key(&owner)
    }

    pub fn has_regions(&self, owner: Owner) -> bool {
        self.scopes.get(&owner).is_some_and(|scope| !scope.regions.is_empty())
    }
}

/// The driver's calls.
impl Engine {
    /// Whether [`Engine::run`] has nothing to do, as in a program that has no transfers.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.listed.is_empty() && self.next_tick.is_none() && self.withdrawing.is_empty()
    }

    /// A peer's channel may have news. Returns whether the peer has a session, which will then look.
    #[inline]
    pub fn note_activity(&mut self, peer: PeerId) -> bool {
        let session = self.current.get(&peer).and_then(|id| Some((*id, self.sessions.get_mut(id)?)));
        session.map(|(id, session)| list(&mut self.listed, id, session)).is_some()
    }

    /// A peer's channel has a sideband frame.
    pub fn note_request(&mut self, fabric: &dyn Fabric, peer: PeerId) {
        self.open_session(fabric, peer);
    }

    fn open_session(&mut self, fabric: &dyn Fabric, peer: PeerId) -> &mut Session {
        let id = *self.current.entry(peer).or_insert_with(|| {
            self.last_session.0 += 1;
            self.last_session
        });
        let new = || Session::new(id, peer, fabric.owner_of(peer), fabric.identity(peer));
        let session = self.sessions.entry(id).or_insert_with(new);
        list(&mut self.listed, id, session);
        session
    }

    /// Does what can be done now, and says when to run again at the latest.
    pub fn run(&mut self, fabric: &mut dyn Fabric, now: Instant) -> Option<Instant> {
        let Self { sessions, listed, .. } = self;
        let has_more = self.nics.poll(fabric, |fabric, id, seat, completion| {
            if let Some(session) = sessions.get_mut(&id) {
                session.handle(fabric, seat, completion);
                list(listed, id, session);
            }
        });
        if self.next_tick.take_if(|tick| *tick <= now).is_some() {
            let with_rails = sessions.iter_mut().filter_map(|(id, its)| its.tick(fabric, now).then_some((id, its)));
            with_rails.for_each(|(id, session)| list(listed, *id, session));
        }
        while let Some(id) = self.listed.pop() {
            self.sessions.entry(id).and_modify(|session| session.is_listed = false);
            self.serve(fabric, id, now);
        }
        self.withdrawing.retain(|(owner, id)| {
            let is_done = self.scopes.get_mut(owner).is_none_or(|scope| scope.regions.try_release(fabric, *id, now));
            is_done.then(|| fabric.wake_owner(*owner)).is_none()
        });
        if !self.withdrawing.is_empty() || self.nics.has_rails() {
            self.next_tick.get_or_insert(now + TICK);
        }
        if has_more { Some(now) } else { self.next_tick }
    }

    fn serve(&mut self, fabric: &mut dyn Fabric, id: SessionId, now: Instant) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let Scope { regions, events, awaiting_room } = scope_of(&mut self.scopes, session.owner);
        let (peer, served) =
            (session.peer, session.serve(&mut Env { fabric, nics: &mut self.nics, regions, events, now }));
        if served == Served::LacksRoom && !mem::replace(&mut session.awaits_room, true) {
            awaiting_room.push_back(id);
        }
        fabric.wake_owner(session.owner);
        if served == Served::IsOver {
            self.end_orphan(fabric, peer, now);
        }
    }

    /// The completion queues to arm before a sleep, each with its device.
    pub fn queues(&self) -> impl Iterator<Item = (usize, Cq)> {
        self.nics.queues()
    }

    pub fn has_session(&self, peer: PeerId) -> bool {
        self.current.contains_key(&peer) || self.orphans.contains_key(&peer)
    }

    /// A peer has connected.
    pub fn note_coming(&mut self, peer: PeerId, identity: Identity) {
        if self.watches_peers {
            let reason = self.orphans.get_mut(&peer).and_then(|(_, reason)| reason.take());
            reason.into_iter().for_each(|reason| self.events(Owner::Node).note_going(identity, reason));
            self.events(Owner::Node).note_coming(identity);
        }
    }

    /// A peer's channel is over, or its attempts are. What had come before that still counts.
    ///
    /// Unless a program has closed it, transfers may go on over further rails. The peer has gone only when they end.
    pub fn end(&mut self, fabric: &mut dyn Fabric, peer: PeerId, (reason, failure): (Reason, &Failure), now: Instant) {
        if let Some(id) = self.current.remove(&peer) {
            if fabric.channel(peer).is_some_and(|(channel, ..)| channel.is_closed()) {
                self.serve(fabric, id, now);
            }
            match self.sessions.get_mut(&id) {
                Some(session) if reason != Reason::Closed && session.can_outlive() => {
                    session.outlive(failure);
                    list(&mut self.listed, id, session);
                    self.end_orphan(fabric, peer, now);
                    self.orphans.insert(peer, (id, None));
                }
                _ => self.remove_session(fabric, id, Some(failure), now),
            }
        }
        match self.orphans.get_mut(&peer) {
            Some((_, untold)) => _ = untold.get_or_insert(reason),
            None => self.note_going(fabric.identity(peer), Some(reason)),
        }
    }

    /// Ends the transfers that have outlived a peer's connection.
    pub fn end_orphan(&mut self, fabric: &mut dyn Fabric, peer: PeerId, now: Instant) {
        let Some((id, untold)) = self.orphans.remove(&peer) else { return };
        let identity = self.sessions.get(&id).map(|session| session.identity).unwrap_or_default();
        self.remove_session(fabric, id, None, now);
        self.note_going(identity, untold);
    }

    fn note_going(&mut self, identity: Identity, reason: Option<Reason>) {
        if let Some(reason) = reason.filter(|_| self.watches_peers) {
            self.events(Owner::Node).note_going(identity, reason);
        }
    }

    fn remove_session(&mut self, fabric: &mut dyn Fabric, id: SessionId, failure: Option<&Failure>, now: Instant) {
        let Some(session) = self.sessions.remove(&id) else { return };
        let Scope { regions, events, awaiting_room } = scope_of(&mut self.scopes, session.owner);
        if session.awaits_room {
            awaiting_room.retain(|other| *other != id);
        }
        fabric.wake_owner(session.owner);
        session.end(&mut Env { fabric, nics: &mut self.nics, regions, events, now }, failure);
    }

    /// Frees what an owner has, whose sessions have ended and whose queue pairs are gone. Drop the memory without the lock.
    pub fn release(&mut self, fabric: &mut dyn Fabric, owner: Owner) -> Vec<Memory> {
        self.scopes.remove(&owner).map_or_else(Vec::new, |scope| scope.regions.close(fabric))
    }

    /// Every owner has been released.
    pub fn close(&mut self, fabric: &mut dyn Fabric) {
        self.nics.close(fabric);
    }
}
