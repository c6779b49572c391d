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

pub(crate) use fabric::{Fabric, Owner};
use nics::Nics;
use regions::Regions;
use session::Session;
use verbcore_core::connect::PeerId;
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
use crate::{Access, Cq, Error, Result, os};

/// How often rails and withdrawals are looked at when nothing happens.
const TICK: Duration = Duration::from_millis(250);

/// What one node or connection has.
struct Scope {
    regions: Regions,
    events: Events,
    /// The peers whose notices wait for room among those.
    awaiting_room: VecDeque<PeerId>,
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
    sessions: HashMap<PeerId, Session>,
    /// The sessions that may have work.
    listed: Vec<PeerId>,
    nics: Nics,
    /// The regions that are being withdrawn, and are still on a device.
    withdrawing: Vec<(Owner, RegionId)>,
    next_tick: Option<Instant>,
}

fn scope_of(scopes: &mut HashMap<Owner, Scope>, owner: Owner) -> &mut Scope {
    let new = || Scope { regions: Regions::new(owner), events: Events::default(), awaiting_room: VecDeque::new() };
    scopes.entry(owner).or_insert_with(new)
}

fn list(listed: &mut Vec<PeerId>, peer: PeerId, session: &mut Session) {
    if !mem::replace(&mut session.is_listed, true) {
        listed.push(peer);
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
        for peer in holders.into_iter().flatten() {
            if let Some(session) = self.sessions.get_mut(&peer) {
                session.stream.send(&Message::Revoke(id));
                list(&mut self.listed, peer, session);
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
    pub fn start(&mut self, peer: PeerId, plan: Plan, promise: Promise) {
        self.note_activity(peer, true);
        self.sessions.entry(peer).and_modify(|session| session.requester.add(plan, promise));
    }

    /// The owner's events. Comings and goings are kept only from when it has been [used](Engine::is_used).
    pub fn events(&mut self, owner: Owner) -> &mut Events {
        &mut scope_of(&mut self.scopes, owner).events
    }

    /// Lets waiting notices take the room that the program has made among the events.
    pub fn refill_events(&mut self, fabric: &mut dyn Fabric, owner: Owner, now: Instant) {
        while let Some(scope) = self.scopes.get_mut(&owner).filter(|scope| scope.events.takes_notices())
            && let Some(peer) = scope.awaiting_room.pop_front()
        {
            self.sessions.entry(peer).and_modify(|session| session.awaits_room = false);
            self.serve(fabric, peer, now);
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

    /// A peer's channel may have news. Without `is_wanted`, that counts only if the peer has a session.
    #[inline]
    pub fn note_activity(&mut self, peer: PeerId, is_wanted: bool) {
        if is_wanted {
            list(&mut self.listed, peer, self.sessions.entry(peer).or_insert_with(|| Session::new(peer)));
        } else if let Some(session) = self.sessions.get_mut(&peer) {
            list(&mut self.listed, peer, session);
        }
    }

    /// Does what can be done now, and says when to run again at the latest.
    pub fn run(&mut self, fabric: &mut dyn Fabric, now: Instant) -> Option<Instant> {
        let Self { sessions, listed, .. } = self;
        let has_more = self.nics.poll(fabric, |fabric, peer, seat, completion| {
            if let Some(session) = sessions.get_mut(&peer) {
                session.handle(fabric, seat, completion);
                list(listed, peer, session);
            }
        });
        if self.next_tick.take_if(|tick| *tick <= now).is_some() {
            let with_rails = sessions.iter_mut().filter_map(|(peer, its)| its.tick(fabric, now).then_some((peer, its)));
            with_rails.for_each(|(peer, session)| list(listed, *peer, session));
        }
        while let Some(peer) = self.listed.pop() {
            self.sessions.entry(peer).and_modify(|session| session.is_listed = false);
            self.serve(fabric, peer, now);
        }
        self.withdrawing.retain(|(owner, id)| {
            let is_done = self.scopes.get_mut(owner).is_none_or(|scope| scope.regions.try_release(fabric, *id, now));
            is_done.then(|| fabric.wake_owner(*owner)).is_none()
        });
        if !self.withdrawing.is_empty() || self.nics.queues().next().is_some() {
            self.next_tick.get_or_insert(now + TICK);
        }
        if has_more { Some(now) } else { self.next_tick }
    }

    fn serve(&mut self, fabric: &mut dyn Fabric, peer: PeerId, now: Instant) {
        let Some(session) = self.sessions.get_mut(&peer) else { return };
        let owner = fabric.owner_of(peer);
        let Scope { regions, events, awaiting_room } = scope_of(&mut self.scopes, owner);
        let lacks_room = session.serve(&mut Env { fabric, nics: &mut self.nics, regions, events, now });
        if lacks_room && !mem::replace(&mut session.awaits_room, true) {
            awaiting_room.push_back(peer);
        }
        fabric.wake_owner(owner);
    }

    /// The completion queues to arm before a sleep, each with its device.
    pub fn queues(&self) -> impl Iterator<Item = (usize, Cq)> {
        self.nics.queues()
    }

    pub fn has_session(&self, peer: PeerId) -> bool {
        self.sessions.contains_key(&peer)
    }

    /// A peer's channel is over, or its attempts are. What had come before that still counts.
    pub fn end(&mut self, fabric: &mut dyn Fabric, peer: PeerId, failure: &Failure, now: Instant) {
        if fabric.channel(peer).is_some_and(|(channel, ..)| channel.is_closed()) {
            self.serve(fabric, peer, now);
        }
        let Some(session) = self.sessions.remove(&peer) else { return };
        let Scope { regions, events, awaiting_room } = scope_of(&mut self.scopes, fabric.owner_of(peer));
        if session.awaits_room {
            awaiting_room.retain(|other| *other != peer);
        }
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
