//! Joins a driver, the neighbour cache and the held packets, behind the `Link` trait.

use core::fmt;
use core::net::IpAddr;
use core::task::{Context, Poll};

use super::held::{Fate, Held};
use super::incoming::{self, Asker, Incoming};
use super::interface::Interface;
use super::neighbours::{Neighbours, Reach};
use super::{EthernetConfig, Frames};
use crate::features::IPV6;
use crate::soft::{Link, Payloads, PollReceive, Transmit};
use crate::types::{Cidr, GidEntry, Instant, LinkLayer, Mtu, Port, PortState, Qpn, RoceVersion, earliest};
use crate::verbs::{Cause, Error, LinkKind, Result};
use crate::wire::{Datagram, Envelope, MAX_PACKET, MacAddress, Writer};

/// The most frames that one call reads, so that sending gets its turn.
const RECEIVE_BUDGET: u32 = 64;
/// How soon to ask a driver again that had no room.
const BUSY_DRIVER_NANOS: u64 = 50_000;

/// What an [`EthernetLink`] has dropped or noticed since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EthernetCounters {
    /// Frames that were cut short or broke their protocol's rules.
    pub malformed: u64,
    /// Frames for another address, VLAN, protocol or port. Neither count has those that are [passed on](Frames::pass_on).
    pub unrelated: u64,
    /// Frames in which another interface claimed the link's IP address.
    pub address_conflicts: u64,
    /// Packets dropped because their next hop did not answer, there was no room for them, or their source address had gone.
    pub unsent: u64,
}

/// A [`Link`] that speaks Ethernet, ARP and IPv6 neighbour discovery over any [`Frames`].
pub struct EthernetLink<F, B = &'static mut [u8]> {
    interface: Interface<F>,
    neighbours: Neighbours,
    held: Held<B>,
    /// Whether a held packet is for the link's own address.
    has_looped: bool,
    /// Someone who asked while the driver had no room.
    unanswered: Option<Asker>,
    counters: EthernetCounters,
    now: Instant,
}

impl<F: Frames, B: AsMut<[u8]>> EthernetLink<F, B> {
    /// `holding` keeps packets whose next hop is still being asked for, and those to the link's
    /// own address. It needs the driver's MTU + 18 bytes for one packet. With more, a new
    /// neighbour is less likely to delay the others.
    pub fn new(mut frames: F, config: &EthernetConfig, holding: B) -> Result<Self> {
        const ACTION: &str = "create an Ethernet link";
        let refuse = |why| Error::new(ACTION, Cause::Invalid(why));
        config.check().map_err(Error::of(ACTION))?;
        if Mtu::for_interface(frames.mtu()).is_none() {
            return Err(refuse("the interface's MTU is too small for RoCEv2; raise it to 340 or more"));
        }
        let mut held = Held::new(holding);
        if !held.has_room(longest_packet(&frames)) {
            return Err(refuse("the holding buffer is too small; lend the interface's MTU + 18 bytes or more"));
        }
        frames.accept(config.mac);
        if IPV6 {
            incoming::groups(config).for_each(|group| frames.accept(group));
        }
        Ok(Self {
            interface: Interface { frames, config: *config, oversized: 0 },
            neighbours: Neighbours::new(),
            held,
            has_looped: false,
            unanswered: None,
            counters: EthernetCounters::default(),
            now: Instant::default(),
        })
    }

    /// The driver.
    pub fn frames(&self) -> &F {
        &self.interface.frames
    }

    /// The driver, to change it.
    pub fn frames_mut(&mut self) -> &mut F {
        &mut self.interface.frames
    }

    /// What never reached the device or the wire.
    pub fn counters(&self) -> EthernetCounters {
        EthernetCounters { unsent: self.counters.unsent + self.interface.oversized, ..self.counters }
    }

    /// Sends what must go before any new packet. Returns `false` if the driver ran out of room.
    #[inline]
    fn catch_up(&mut self) -> bool {
        self.unanswered.take_if(|asker| self.interface.answer(*asker));
        if self.is_question_due() {
            self.neighbours.ask_due(self.now, |neighbour, only| self.interface.ask(neighbour, only));
        }
        if self.neighbours.changed {
            self.sweep(false, None);
        }
        self.unanswered.is_none() && !self.is_question_due() && !self.neighbours.changed
    }

    #[inline]
    fn is_question_due(&self) -> bool {
        self.neighbours.deadline.is_some_and(|deadline| deadline <= self.now)
    }

    /// Sends the held packets that can go, drops the hopeless, and passes our own to `deliver`.
    fn sweep(&mut self, drop_overdue: bool, mut deliver: Option<&mut dyn FnMut(&Datagram<'_>)>) {
        // Once one packet stays for lack of room, none may overtake it.
        let mut is_blocked = false;
        self.held.sweep(&mut |next_hop, packet| {
            if self.interface.config.has_address(next_hop) {
                let Some(deliver) = &mut deliver else { return Fate::StaysUrgent };
                Datagram::parse(packet).iter().for_each(deliver);
                return Fate::Leaves;
            }
            match self.neighbours.reach(next_hop) {
                Reach::At(mac) => {
                    is_blocked = is_blocked || !self.interface.send_ip(next_hop, mac, &|writer| writer.put(packet));
                    if is_blocked { Fate::StaysUrgent } else { Fate::Leaves }
                }
                Reach::Soon => Fate::StaysUrgent,
                Reach::Overdue if !drop_overdue => Fate::Stays,
                Reach::Overdue | Reach::Unknown => {
                    self.counters.unsent += 1;
                    Fate::Leaves
                }
            }
        });
        self.neighbours.changed = is_blocked;
    }

    /// Returns whether there was a frame.
    #[inline]
    fn receive_one(&mut self, deliver: &mut dyn FnMut(&Datagram<'_>), has_passed_on: &mut bool) -> bool {
        let is_shared = self.interface.frames.is_shared();
        let Some(frame) = self.interface.frames.receive() else { return false };
        match incoming::classify(&self.interface.config, frame) {
            Incoming::Roce(datagram) => {
                deliver(&datagram);
                return true;
            }
            Incoming::Question(asker) => {
                if !asker.address.to_ip().is_unspecified() {
                    self.neighbours.asked_by(asker.address, asker.mac, self.now);
                }
                if !is_shared && !self.interface.answer(asker) {
                    self.unanswered.get_or_insert(asker);
                }
            }
            Incoming::Answer(address, mac) => self.neighbours.answered_by(address, mac, self.now),
            Incoming::Overheard(address, mac) => self.neighbours.overheard(address, mac, self.now),
            Incoming::Conflict(mac) => {
                debug!("{} also claims the link's IP address", mac);
                self.counters.address_conflicts += 1;
            }
            Incoming::Unrelated | Incoming::Malformed if is_shared => {}
            Incoming::Unrelated => self.counters.unrelated += 1,
            Incoming::Malformed => self.counters.malformed += 1,
        }
        if is_shared {
            self.interface.frames.pass_on();
            *has_passed_on = true;
        }
        true
    }
}

fn longest_packet(frames: &impl Frames) -> usize {
    (frames.mtu() as usize).min(Envelope::MAX_LENGTH + MAX_PACKET)
}

impl<F: Frames, B: AsMut<[u8]>> Link for EthernetLink<F, B> {
    fn port(&self) -> Port {
        let Interface { frames, config, .. } = &self.interface;
        Port {
            state: if frames.is_up() { PortState::Active } else { PortState::Down },
            gid_slots: config.addresses().count() as u16,
            receive_buffer: frames.receive_capacity(),
            ..Port::new(LinkLayer::Ethernet, Mtu::for_interface(frames.mtu()).unwrap_or(Mtu::B256))
        }
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        let own = self.interface.config.address_at(index)?;
        let mut entry = GidEntry::new(index, own.address().into());
        entry.slot.version = Some(RoceVersion::V2);
        Some(GidEntry { interface: self.interface.frames.name(), prefix_length: Some(own.prefix_length()), ..entry })
    }

    fn set_addresses(&mut self, addresses: &[Cidr], gateway: Option<IpAddr>) -> Result<bool, Cause> {
        let Interface { frames, config, .. } = &mut self.interface;
        let old = core::mem::replace(config, config.with_addresses(addresses, gateway)?);
        if config.addresses().eq(old.addresses()) {
            return Ok(false);
        }
        let is_new = |group: &MacAddress| incoming::groups(&old).all(|known| known != *group);
        incoming::groups(config).filter(is_new).for_each(|group| frames.accept(group));
        self.unanswered.take_if(|asker| config.address_for(asker.address) != old.address_for(asker.address));
        self.held.sweep(&mut |_, packet| {
            let stays = Datagram::parse(packet).is_ok_and(|datagram| config.has_address(datagram.envelope.source));
            self.counters.unsent += u64::from(!stays);
            if stays { Fate::StaysUrgent } else { Fate::Leaves }
        });
        // The next sweep finds out which of the rest are still urgent.
        self.neighbours.changed = true;
        Ok(true)
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.now = now;
        if core::mem::take(&mut self.has_looped) {
            self.sweep(false, Some(deliver));
        }
        // More may wait behind a frame that the other stack has yet to take.
        let mut has_passed_on = false;
        (0..RECEIVE_BUDGET).all(|_| self.receive_one(deliver, &mut has_passed_on)) || has_passed_on
    }

    fn is_ready(&mut self) -> bool {
        if !self.catch_up() || self.interface.frames.send_buffer().is_none() {
            return false;
        }
        // The next packet may have to be held too, and UC and UD would never repeat it.
        !self.held.has_urgent()
            || self.held.has_room_beside_urgent(longest_packet(&self.interface.frames))
                && !self.neighbours.is_full_of_questions()
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.now = now;
        let envelope = packet.envelope();
        // A datagram or a last ACK from before a change. Another host may have that address by now.
        if !self.interface.config.has_address(envelope.source) {
            self.counters.unsent += 1;
            return;
        }
        let build = |writer: &mut Writer<'_>| {
            envelope.emit(packet.length(), writer.skip(envelope.length())?)?;
            packet.write(&envelope, writer.skip(packet.length())?).map(drop)
        };
        let next_hop = self.interface.config.next_hop(envelope.destination);
        let is_own = self.interface.config.has_address(next_hop);
        self.has_looped |= is_own;
        let is_taken = match if is_own { Reach::Soon } else { self.neighbours.resolve(next_hop, now) } {
            Reach::At(mac) => self.interface.send_ip(next_hop, mac, &build),
            reach => {
                let (length, is_urgent) = (envelope.length() + packet.length(), reach == Reach::Soon);
                if is_urgent && !self.held.has_room(length) {
                    self.sweep(true, None);
                }
                self.held.push(next_hop, length, is_urgent, &build).is_ok()
            }
        };
        self.counters.unsent += u64::from(!is_taken);
    }

    fn flush(&mut self, now: Instant, _payloads: Payloads<'_>) -> Option<Instant> {
        self.now = now;
        let (caught_up, flushed) = (self.catch_up(), self.interface.frames.flush());
        let next =
            if caught_up && flushed { self.neighbours.deadline } else { Some(now.plus_nanos(BUSY_DRIVER_NANOS)) };
        earliest(next, self.has_looped.then_some(now))
    }

    fn kind(&self, _qp: Qpn) -> LinkKind {
        LinkKind::Ethernet
    }

    fn errors(&self) -> u64 {
        self.counters().unsent + self.interface.frames.errors()
    }
}

impl<F: PollReceive, B> PollReceive for EthernetLink<F, B> {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.interface.frames.poll_receive(context)
    }
}

impl<F, B> fmt::Debug for EthernetLink<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EthernetLink").field("config", &self.interface.config).finish_non_exhaustive()
    }
}
