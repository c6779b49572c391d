//! Makes a rail for each pair of equal NICs that two hosts have, and replaces those that fail.
//!
//! A side offers the rails for its own transfers, so the two never race. While one of them is up, no data takes the
//! connection's own queue pair, because requests that are stuck there cannot be taken back.

use std::time::Duration;

use verbcore_core::channel::{ChannelError, ChannelOptions, Layout, Link, LinkSpec, Role};
use verbcore_core::connect::{Answer, ConnectOptions, Offer, PeerId, Source};
use verbcore_core::gid::{Filter, Pair, rank};
use verbcore_core::types::{GidSlot, Instant, PortNumber};

use super::Env;
use super::fabric::SessionId;
use super::nics::{MOST_PORTS, shorten};
use super::rail::{OwnLink, Phase, Rail};
use super::stream::Stream;
use super::wire::{Message, RailId, Violation};
use crate::device::ports;
use crate::memory::allocate_private;
use crate::{Error, PortInfo, Result, os};

/// How long a rail's requests may go unanswered. Another rail can take over, so it is far below the peer timeout.
const PATIENCE: Duration = Duration::from_millis(1500);
/// How long after one look for further rails the next may come.
const RETRY: Duration = Duration::from_secs(5);
/// A rail has no messages, so its frames only need to hold the sideband's.
const FRAME_SIZE: u32 = 1024;

/// When to look for further rails.
#[derive(Default)]
struct Search {
    is_asking: bool,
    /// `None` before the first look.
    next_look: Option<Instant>,
    /// Whether the first look has had an outcome. Transfers wait for that.
    has_settled: bool,
}

impl Search {
    /// Returns whether a look is due. None follows an unsettled one, or slow looks would hold transfers up for ever.
    fn start_look(&mut self, now: Instant) -> bool {
        let is_due = !self.is_asking && self.next_look.is_none_or(|next| self.has_settled && next <= now);
        if is_due {
            self.next_look = Some(now + RETRY);
        }
        is_due
    }
}

pub(super) struct Rails {
    peer: PeerId,
    session: SessionId,
    /// The connection's own is the first, while that is there.
    pub all: Vec<Rail>,
    last_id: i32,
    search: Search,
}

impl Rails {
    pub fn new(peer: PeerId, session: SessionId) -> Self {
        Self { peer, session, all: Vec::new(), last_id: 0, search: Search::default() }
    }

    pub fn find(&mut self, id: RailId) -> Option<&mut Rail> {
        self.all.iter_mut().find(|rail| rail.id == id)
    }

    pub fn main(&self) -> Option<&Rail> {
        self.all.first().filter(|rail| rail.id == RailId::MAIN)
    }

    /// The further rails that carry traffic.
    pub fn further(&self) -> impl Iterator<Item = &Rail> {
        self.all.iter().filter(|rail| rail.id != RailId::MAIN && rail.phase == Phase::Up)
    }

    fn ours(&self) -> impl Iterator<Item = &Rail> {
        self.all.iter().filter(|rail| rail.id.is_ours())
    }

    /// The places of the rails that new requests may take.
    pub fn carriers(&mut self) -> impl Iterator<Item = usize> {
        let has_own = self.ours().any(|rail| rail.phase == Phase::Up);
        self.search.has_settled |= has_own || (!self.search.is_asking && self.ours().next().is_none());
        let is_carrier = move |rail: &Rail| if has_own { rail.id.is_ours() } else { rail.id == RailId::MAIN };
        let settled = self.all.iter().enumerate().filter(|_| self.search.has_settled);
        settled.filter(move |(_, rail)| rail.phase == Phase::Up && is_carrier(rail)).map(|(place, _)| place)
    }

    /// Asks for the peer's ports, if this host has some that could carry another rail. The connection is direct.
    pub fn look_for_more(&mut self, env: &mut Env<'_>, stream: &mut Stream) {
        let is_on_nic = self.main().is_some_and(|main| main.device < env.fabric.nic_count());
        if !is_on_nic || !self.search.start_look(env.now) {
            return;
        }
        if env.nics.ports(env.fabric, env.now).0.len() > self.ours().count().max(1) {
            self.search.is_asking = true;
            stream.send(&Message::AskPorts);
        }
    }

    pub fn offer(&mut self, env: &mut Env<'_>, stream: &mut Stream, their_ports: &[u8]) -> Result<(), Violation> {
        let mut theirs =
            ports::parse(their_ports).ok().filter(|_| self.search.is_asking).ok_or("ports that make no sense")?;
        shorten(&mut theirs);
        self.search.is_asking = false;
        let (ours, devices) = env.nics.ports(env.fabric, env.now);
        let pairs = side_by_side(ours, &theirs);
        let wanted = pairs.iter().filter(|_| pairs.len() > 1).filter_map(|pair| {
            let (own, other) = (pair.local, pair.peer?);
            Some((devices[own.port], ours[own.port].number, own.slot, Source::of(&theirs[other.port], other.slot)))
        });
        for (device, port, slot, source) in wanted.collect::<Vec<_>>() {
            let gids = [slot.gid, source.slot.gid];
            if self.ours().any(|rail| rail.gids[0] == gids[0] || rail.gids[1] == gids[1])
                || self.ours().count() >= MOST_PORTS
            {
                continue;
            }
            self.last_id = self.last_id % i32::MAX + 1;
            let mut rail = Rail { gids, ..Rail::new(RailId(self.last_id), device, Phase::Offered) };
            let mut bytes = Vec::new();
            let made = self.create(env, &mut rail, Role::Initiator, port, slot).and_then(|_| {
                with_offer(env, &rail, |offer| Answer::new(source, offer).emit(|piece| bytes.extend_from_slice(piece)))
            });
            self.add(env, stream, rail, made.map(|()| Message::Offer(RailId(self.last_id), bytes)));
        }
        Ok(())
    }

    pub fn accept(
        &mut self,
        env: &mut Env<'_>,
        stream: &mut Stream,
        id: RailId,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let answer = Answer::parse(bytes).ok().filter(|_| id.0 < 0 && self.find(id).is_none());
        let Answer { source, offer, .. } = answer.ok_or("an offer of a rail that makes no sense")?;
        let (ours, devices) = env.nics.ports(env.fabric, env.now);
        let own_end = ours.iter().zip(devices).find_map(|(port, device)| {
            let entry = port.gids.iter().find(|entry| entry.slot.gid == source.slot.gid)?;
            ((&port.device, port.number) == (&source.device, source.port)).then_some((*device, entry.slot))
        });
        let has_room = self.all.iter().filter(|rail| rail.id.0 < 0).count() < MOST_PORTS;
        let Some((device, slot)) = own_end.filter(|_| has_room) else {
            stream.send(&Message::Close(id));
            return Ok(());
        };
        let mut rail = Rail { gids: [slot.gid, offer.endpoint.source.gid], ..Rail::new(id, device, Phase::Offered) };
        let mut bytes = Vec::new();
        let made = self
            .create(env, &mut rail, Role::Responder, source.port, slot)
            .and_then(|()| connect(env, &mut rail, &offer))
            .and_then(|()| with_offer(env, &rail, |own| own.emit(|piece| bytes.extend_from_slice(piece))));
        self.add(env, stream, rail, made.map(|()| Message::Accept(id, bytes)));
        Ok(())
    }

    pub fn join(&mut self, env: &mut Env<'_>, stream: &mut Stream, id: RailId, bytes: &[u8]) -> Result<(), Violation> {
        let offer = Offer::parse(bytes).map_err(|_| "an answer about a rail that makes no sense")?;
        if let Some(rail) = self.find(id).filter(|rail| rail.phase == Phase::Offered)
            && let Err(error) = connect(env, rail, &offer)
        {
            give_up(env, stream, rail, &error);
        }
        Ok(())
    }

    /// The peer's queue pair is gone. Returns the rail, with the chunks that others must take over.
    pub fn close(&mut self, env: &mut Env<'_>, stream: &mut Stream, id: RailId) -> Option<Rail> {
        let place = self.all.iter().position(|rail| rail.id == id && id != RailId::MAIN)?;
        let mut rail = self.all.remove(place);
        if rail.phase != Phase::Closing {
            give_up(env, stream, &mut rail, &"the peer has closed it");
        }
        Some(rail)
    }

    /// Notes which rails have come up, and gives up those that have failed.
    pub fn review(&mut self, env: &mut Env<'_>, stream: &mut Stream) {
        for rail in &mut self.all {
            let Some(OwnLink { link, seat }) = rail.own.as_deref() else { continue };
            if let Some(failure) = link.channel.failure().cloned() {
                give_up(env, stream, rail, &failure);
            } else if env.nics.has_failed(*seat) {
                give_up(env, stream, rail, &"its device has failed");
            } else if rail.phase == Phase::Probing && link.carries_traffic() {
                note!(Info, "transfers have a rail from {} to {}", rail.gids[0], rail.gids[1]);
                (rail.phase, rail.sent) = (Phase::Up, stream.start());
            }
        }
    }

    fn create(
        &mut self,
        env: &mut Env<'_>,
        rail: &mut Rail,
        role: Role,
        port: PortNumber,
        slot: GidSlot,
    ) -> Result<()> {
        let mut options = connect_options(env);
        if let Some((main, device, _)) = env.fabric.channel(self.peer) {
            // The handshake may have found that the path passes less than the ports do.
            options.max_mtu = options.max_mtu.min(device.query_qp(main.qp())?.settings.path_mtu);
        }
        let (mut channel, sizes) = (env.fabric.options().channel, ChannelOptions::default());
        (channel.frame_size, channel.frames) = (FRAME_SIZE, sizes.frames);
        let capabilities = env.fabric.device(rail.device).info().capabilities;
        let layout = Layout::best(&channel, &capabilities)?.with_transfers(&capabilities).growing();
        let (pd, block) = (env.regions.domain(env.fabric, rail.device)?, allocate_private(layout.block_size())?);
        let (seat, cq) = env.nics.take_seat(env.fabric, rail.device, layout.cq_depth(), self.session)?;
        let (device, spec) = (env.fabric.device(rail.device), LinkSpec { layout, pd, cq, token: seat.token, role });
        let link = Link::create(device, &spec, block).map_err(|refused| refused.error);
        let link = link.inspect_err(|_| env.nics.free_seat(seat))?;
        let own = rail.own.insert(Box::new(OwnLink { link, seat }));
        Ok(own.link.describe(device, port, slot, os::random_psn()?, &options)?)
    }

    /// `made` has the message that tells the peer of the rail.
    fn add(&mut self, env: &mut Env<'_>, stream: &mut Stream, mut rail: Rail, made: Result<Message>) {
        match made {
            Ok(message) => {
                stream.send(&message);
                self.all.push(rail);
            }
            Err(error) => give_up(env, stream, &mut rail, &error),
        }
    }
}

/// The best pairs, with no port in two of them.
fn side_by_side(ours: &[PortInfo], theirs: &[PortInfo]) -> Vec<Pair> {
    /// Bounds the work that a peer with many addresses can cause.
    const MOST_PAIRS: usize = 4 * MOST_PORTS * MOST_PORTS;
    let (filter, mut pairs) = (Filter::default(), Vec::<Pair>::new());
    let Ok(ranking) = rank(ours, Some(theirs), &filter) else { return pairs };
    let port_of = |pair: &Pair| pair.peer.map(|end| end.port);
    for pair in ranking.interchangeable().take(MOST_PAIRS) {
        if pairs.iter().all(|other| other.local.port != pair.local.port && port_of(other) != port_of(&pair)) {
            pairs.push(pair);
        }
        if pairs.len() == ours.len().min(theirs.len()) {
            break;
        }
    }
    pairs
}

fn connect_options(env: &Env<'_>) -> ConnectOptions {
    let options = env.fabric.options();
    options.connect.outlasting(PATIENCE.min(options.channel.timeout / 4))
}

const NO_LINK: ChannelError = ChannelError::Misuse("the rail has no queue pair");

fn with_offer(env: &mut Env<'_>, rail: &Rail, emit: impl FnOnce(Offer<'_>)) -> Result<()> {
    let link = &rail.own.as_ref().ok_or(NO_LINK)?.link;
    Ok(link.offer(env.fabric.device(rail.device), &link.hello()).map(emit).ok_or(NO_LINK)?)
}

fn connect(env: &mut Env<'_>, rail: &mut Rail, offer: &Offer<'_>) -> Result<()> {
    let (options, link) = (connect_options(env), &mut rail.own.as_mut().ok_or(NO_LINK)?.link);
    let device = env.fabric.device(rail.device);
    link.connect(device, offer, 0, &options)?;
    link.start(device, env.now)?;
    if !(link.channel.is_direct() && link.channel.carries_transfers()) {
        return Err(Error::Channel(ChannelError::Misuse("one of its devices lacks READ or WRITE")));
    }
    rail.phase = Phase::Probing;
    Ok(())
}

fn give_up(env: &mut Env<'_>, stream: &mut Stream, rail: &mut Rail, why: &dyn std::fmt::Display) {
    note!(Warn, "transfers do without the rail from {} to {}: {why}", rail.gids[0], rail.gids[1]);
    rail.shut(env.fabric, env.nics);
    stream.send(&Message::Close(rail.id));
}

#[test]
fn a_slow_first_look_settles_before_the_next_one_starts() {
    let (mut search, start) = (Search::default(), Instant::default());
    assert!(search.start_look(start));
    assert!(!search.start_look(start + 2 * RETRY));
    search.has_settled = true;
    assert!(!search.start_look(start + RETRY / 2));
    assert!(search.start_look(start + 2 * RETRY));
}
