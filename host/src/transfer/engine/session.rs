//! All that transfers keep for one connection to one peer. It reads the sideband, answers, and sends.

use std::collections::HashSet;

use verbcore_core::channel::{Buffer, Direction};
use verbcore_core::connect::PeerId;
use verbcore_core::qp::{QpAttrs, QpState};
use verbcore_core::types::Instant;

use super::copies::data_frame;
use super::fabric::{Owner, SessionId};
use super::nics::Seat;
use super::rail::{Phase, Rail};
use super::rails::Rails;
use super::requester::Requester;
use super::stream::{STREAM_FRAME, Stream};
use super::wire::{DIRECTIONS, Key, Message, RailId, Refusal, Violation};
use super::{Env, Fabric};
use crate::device::ports;
use crate::transfer::batch::right_for;
use crate::transfer::region::RegionId;
use crate::transfer::{Failure, TransferError};
use crate::{Completion, Identity};

/// What a session needs once its connection has gone.
struct Orphan {
    /// How that ended, which is also the failure of the transfers that the further rails cannot finish.
    failure: Failure,
    has_sent_finish: bool,
}

/// What serving a session has led to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Served {
    GoesOn,
    /// A notice waits for room among the events.
    LacksRoom,
    /// It had outlived its connection, and now has nothing left to do, or no way to do it.
    IsOver,
}

pub(super) struct Session {
    id: SessionId,
    pub peer: PeerId,
    pub owner: Owner,
    pub identity: Identity,
    pub stream: Stream,
    rails: Rails,
    pub requester: Requester,
    /// This side's regions whose keys the peer has.
    lent: HashSet<RegionId>,
    is_direct: bool,
    has_violated: bool,
    has_peers_finish: bool,
    /// Since when a frame has waited for bytes before it.
    gap_since: Option<Instant>,
    orphan: Option<Orphan>,
    /// Where a frame is read and built.
    frame: Vec<u8>,
    /// Whether the engine has it on its list of those to serve.
    pub is_listed: bool,
    /// Whether it is on its owner's list of those whose notices wait for room.
    pub awaits_room: bool,
}

impl Session {
    pub fn new(id: SessionId, peer: PeerId, owner: Owner, identity: Identity) -> Self {
        Self {
            id,
            peer,
            owner,
            identity,
            stream: Stream::default(),
            rails: Rails::new(peer, id),
            requester: Requester::default(),
            lent: HashSet::new(),
            is_direct: false,
            has_violated: false,
            has_peers_finish: false,
            gap_since: None,
            orphan: None,
            frame: Vec::new(),
            is_listed: false,
            awaits_room: false,
        }
    }

    /// Takes a completion of one of its further rails.
    pub fn handle(&mut self, fabric: &mut dyn Fabric, seat: Seat, completion: &Completion) {
        for rail in &mut self.rails.all {
            if let Some(own) = rail.own.as_mut().filter(|own| own.seat == seat) {
                own.link.channel.handle(fabric.device(rail.device), completion);
            }
        }
    }

    /// Sends the further rails' keep-alives. Returns whether it has such a rail.
    pub fn tick(&mut self, fabric: &mut dyn Fabric, now: Instant) -> bool {
        for rail in &mut self.rails.all {
            rail.own.iter_mut().for_each(|own| _ = own.link.channel.progress(fabric.device(rail.device), now));
        }
        self.rails.all.iter().any(|rail| rail.own.is_some())
    }

    pub fn can_outlive(&self) -> bool {
        self.rails.main().is_some_and(|main| main.bytes == 0)
            && !self.has_violated
            && self.rails.further().next().is_some()
    }

    /// Goes on over the further rails, because the NIC that has failed may be only the connection's own. It then lasts
    /// until both sides have finished the transfers that they had started.
    pub fn outlive(&mut self, failure: &Failure) {
        self.rails.all.retain(|rail| rail.id != RailId::MAIN);
        self.orphan = Some(Orphan { failure: failure.clone(), has_sent_finish: false });
    }

    /// Does all that can be done now.
    pub fn serve(&mut self, env: &mut Env<'_>) -> Served {
        if self.orphan.is_none() && !self.attach(env) {
            return Served::GoesOn;
        }
        let outcome = self.work(env);
        self.has_violated |= outcome.is_err();
        if self.orphan.is_some() {
            return if self.is_over(env) { Served::IsOver } else { outcome.unwrap_or(Served::IsOver) };
        }
        if let Some((main, device, _)) = env.fabric.channel(self.peer) {
            outcome.err().into_iter().for_each(|violation| main.refuse_sideband(device, violation));
            main.is_closed().then(|| env.fabric.note_closed_channel());
        }
        outcome.unwrap_or(Served::GoesOn)
    }

    /// Returns whether the connection is there, and can carry transfers.
    fn attach(&mut self, env: &mut Env<'_>) -> bool {
        let Some((main, _, device)) = env.fabric.channel(self.peer) else { return false };
        if !main.carries_transfers() {
            self.requester.fail_all(env, &Failure::Refused(TransferError::Unsupported));
            return false;
        }
        if self.rails.all.is_empty() {
            self.is_direct = main.is_direct();
            self.rails.all.push(Rail::new(RailId::MAIN, device, Phase::Up));
        }
        !self.has_violated
    }

    /// For an orphan.
    fn is_over(&self, env: &Env<'_>) -> bool {
        let is_idle = self.requester.is_idle();
        let has_a_way = self.rails.further().any(|rail| is_idle || rail.id.is_ours());
        // What a new rail has skipped may have been lost with the connection.
        let is_stuck = self.gap_since.is_some_and(|since| env.now.since(since) > env.fabric.options().channel.timeout);
        let has_told_all = |rail: &Rail| {
            rail.sent == self.stream.end() && rail.own.as_ref().is_some_and(|own| !own.link.channel.is_reporting())
        };
        !has_a_way || is_stuck || (is_idle && self.has_peers_finish && self.rails.further().any(has_told_all))
    }

    fn work(&mut self, env: &mut Env<'_>) -> Result<Served, Violation> {
        self.receive(env)?;
        let Self { peer, stream, rails, requester, .. } = self;
        rails.all.iter_mut().for_each(|rail| requester.collect(env, stream, rail, *peer));
        rails.review(env, stream);
        if requester.has_work() {
            if self.is_direct {
                rails.look_for_more(env, stream);
            }
            requester.post(env, stream, rails, *peer, self.is_direct);
        }
        requester.notices.send(stream, &rails.all);
        let lacks_room = requester.notices.deliver(stream, &rails.all, env.events, self.identity);
        if let Some(orphan) = self.orphan.as_mut().filter(|_| requester.is_idle())
            && !std::mem::replace(&mut orphan.has_sent_finish, true)
        {
            stream.send(&Message::Finish);
        }
        self.send(env).map(|()| if lacks_room { Served::LacksRoom } else { Served::GoesOn })
    }

    /// A rail that has started late may have to wait for another, so this goes round until nothing moves.
    fn receive(&mut self, env: &mut Env<'_>) -> Result<(), Violation> {
        let mut place = 0;
        while place < self.rails.all.len() {
            let before = self.stream.read_position();
            while self.take_frame(env, place)? {
                while let Some(message) = self.stream.next_message()? {
                    self.obey(env, message)?;
                }
            }
            place = if self.stream.read_position() != before && self.rails.all.len() > 1 { 0 } else { place + 1 };
        }
        Ok(())
    }

    /// Returns whether the rail had a frame whose turn it was.
    fn take_frame(&mut self, env: &mut Env<'_>, place: usize) -> Result<bool, Violation> {
        const UNREADABLE: Violation = "a sideband frame that cannot be read";
        let Some(rail) = self.rails.all.get_mut(place) else { return Ok(false) };
        let (is_main, mut received) = (rail.id == RailId::MAIN, rail.received);
        let Some((channel, device)) = rail.channel(env.fabric, self.peer) else { return Ok(false) };
        let Some(Buffer { mr, offset, length }) = channel.next_sideband() else { return Ok(false) };
        let mut kind = [0];
        device.read_region(mr, offset, &mut kind).map_err(|_| UNREADABLE)?;
        if kind == [STREAM_FRAME] {
            self.frame.resize(length, 0);
            device.read_region(mr, offset, &mut self.frame).map_err(|_| UNREADABLE)?;
            received = match self.stream.receive(&self.frame)? {
                Some(end) => end,
                None if is_main => return Err("a sideband frame that leaves a gap"),
                None => {
                    self.gap_since.get_or_insert(env.now);
                    return Ok(false);
                }
            };
            self.gap_since = None;
        } else {
            let direction =
                DIRECTIONS.into_iter().find(|direction| kind == [data_frame(*direction)]).ok_or(UNREADABLE)?;
            let bytes = Buffer::new(mr, offset + 1, length - 1);
            self.requester.copies.receive(device, &mut self.stream, direction, bytes)?;
        }
        channel.release_sideband(device);
        rail.received = received;
        Ok(true)
    }

    fn obey(&mut self, env: &mut Env<'_>, message: Message) -> Result<(), Violation> {
        let Self { stream, rails, requester, .. } = self;
        match message {
            Message::Open(region, rail) => {
                let answer = self.lend(env, region, rail);
                self.stream.send(&match answer {
                    Ok(key) => Message::Grant(region, rail, key),
                    Err(refusal) => Message::Refuse(region, rail, refusal),
                });
            }
            Message::Grant(region, rail, key) => requester.grants.note_answer(region, rail, Ok(key)),
            Message::Refuse(region, rail, refusal) => requester.grants.note_answer(region, rail, Err(refusal)),
            Message::Revoke(region) => requester.grants.revoke(stream, region),
            Message::Release(region) => {
                self.lent.remove(&region);
                env.regions.get(region).map(|exposed| exposed.holders.remove(&self.id));
            }
            Message::Notice(used, bytes) => requester.notices.receive(stream, used, bytes)?,
            Message::Heard => env.keep(requester.notices.note_heard()?, Ok(())),
            Message::Copy(direction, region, offset, length) => {
                let buffer = self.range_for_copy(env, direction, region, offset, length);
                self.requester.copies.serve(direction, buffer.ok_or("a request for bytes that are not its to use")?)?;
            }
            Message::Stored => requester.copies.note_stored()?,
            Message::Finish => self.has_peers_finish = true,
            Message::AskPorts => stream.send(&Message::Ports(ports::to_bytes(env.nics.ports(env.fabric, env.now).0))),
            Message::Ports(bytes) => rails.offer(env, stream, &bytes)?,
            Message::Offer(rail, bytes) => rails.accept(env, stream, rail, &bytes)?,
            Message::Accept(rail, bytes) => rails.join(env, stream, rail, &bytes)?,
            Message::Close(rail) => {
                rails.close(env, stream, rail).into_iter().for_each(|rail| requester.take_over(env, stream, rail));
            }
        }
        Ok(())
    }

    /// Gives the peer a region's key for a rail, if it may have that.
    fn lend(&mut self, env: &mut Env<'_>, id: RegionId, rail: RailId) -> Result<Key, Refusal> {
        let region =
            env.regions.live(id).ok().filter(|its| its.is_open_to(self.identity)).ok_or(Refusal::NoRegion)?.region;
        let device = self.rails.find(rail).ok_or(Refusal::CannotRegister)?.device;
        let registered = env.regions.region_on(env.fabric, id, device, !self.is_direct);
        let start = match registered.and_then(|mr| Ok(env.fabric.device(device).region(mr)?.remote)) {
            Ok(start) if self.is_direct => start,
            Ok(_) => Default::default(),
            Err(TransferError::DeviceMemory) => return Err(Refusal::DeviceMemory),
            Err(error) => {
                note!(Warn, "a peer cannot use an exposed region: {error}");
                return Err(Refusal::CannotRegister);
            }
        };
        self.lent.insert(id);
        env.regions.get(id).map(|exposed| exposed.holders.insert(self.id));
        Ok(Key { start, length: region.length, access: region.access })
    }

    /// Makes the checks that a NIC would.
    fn range_for_copy(
        &self,
        env: &mut Env<'_>,
        direction: Direction,
        region: RegionId,
        offset: u64,
        length: u32,
    ) -> Option<Buffer> {
        let exposed = env.regions.get(region).filter(|its| !self.is_direct && its.holders.contains(&self.id))?;
        let fits = length > 0 && offset.checked_add(length.into())? <= exposed.region.length;
        let mr = exposed.memory.region_on(self.rails.main()?.device)?;
        (fits && exposed.region.access.contains(right_for(direction)))
            .then(|| Buffer::new(mr, offset as usize, length as usize))
    }

    /// A channel keeps its failure, so none is passed on here.
    fn send(&mut self, env: &mut Env<'_>) -> Result<(), Violation> {
        let mut least = self.stream.end();
        for rail in &mut self.rails.all {
            let (mut sent, is_up, is_main) = (rail.sent, rail.phase == Phase::Up, rail.id == RailId::MAIN);
            let Some((channel, device)) = rail.channel(env.fabric, self.peer) else { continue };
            while is_up && self.stream.next_frame(&mut sent, channel.sideband_room(), &mut self.frame) {
                _ = channel.send_sideband(device, &self.frame, None);
            }
            if is_main && sent == self.stream.end() {
                _ = self.requester.copies.send(channel, device);
            }
            channel.return_sideband_credit(device);
            rail.sent = sent;
            least = if is_up { least.min(sent) } else { least };
        }
        self.stream.forget_before(least)
    }

    /// Stops all requests, and fails what is left. Without a `failure`, it is that of the connection that it has outlived.
    pub fn end(mut self, env: &mut Env<'_>, failure: Option<&Failure>) {
        for rail in &mut self.rails.all {
            rail.shut(env.fabric, env.nics);
            // A channel that has failed keeps its queue pair until the program has read its messages.
            if let (1.., Some((main, device))) = (rail.bytes, rail.channel(env.fabric, self.peer))
                && self.is_direct
            {
                _ = device.modify_qp(main.qp(), &QpAttrs::to(QpState::Error));
            }
        }
        let failure = failure.or(self.orphan.as_ref().map(|orphan| &orphan.failure));
        failure.into_iter().for_each(|failure| self.requester.fail_all(env, failure));
        for id in self.lent {
            env.regions.get(id).map(|exposed| exposed.holders.remove(&self.id));
        }
    }
}
