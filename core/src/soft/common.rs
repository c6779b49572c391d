//! The part of a queue pair that its requester and its responder share.

use super::shm::ShmState;
use super::store::{Entry, Route, Store, Ticket};
use super::tally::Tally;
use crate::features::{SRQ, UC, UD};
use crate::mem::Key;
use crate::qp::{QpSettings, QpState};
use crate::types::{Psn, QKey, Qpn, Transport};
use crate::verbs::{Completion, Cq, Event, Qp, QpSpec, Srq};
use crate::wire::{Bth, Opcode, PacketKind, Position, Sender};

/// The events of a queue pair, in the order in which they are reported.
#[derive(Clone, Copy)]
pub(super) enum QpEvent {
    Established,
    Drained,
    InvalidRequest,
    AccessViolation,
    Fatal,
    LastReceive,
}

const EVENTS: [fn(Qp) -> Event; 6] = [
    Event::Established,
    Event::Drained,
    Event::QpInvalidRequest,
    Event::QpAccessViolation,
    Event::QpFatal,
    Event::LastReceive,
];

/// What is known of the connected peer's process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contact {
    /// It may not have started yet.
    None,
    /// A packet has come from it.
    Heard,
    /// None has come since a port-unreachable error, which may be about another peer.
    Unheard,
    /// Its UDP port has closed since, and the queue pair is about to fail.
    Ended,
}

pub(super) struct Common {
    pub key: Key,
    pub qpn: Qpn,
    pub state: QpState,
    pub spec: QpSpec,
    pub settings: QpSettings,
    /// What is known of the IPv4 headers of the connected peer.
    pub peer: Sender,
    pub contact: Contact,
    /// SQE or ERR, when one half has failed and the queue pair has yet to flush.
    pub failing: Option<QpState>,
    /// It wraps. READ data and requests take turns by it, in runs that a link can batch.
    pub packets_sent: u8,
    pub shm: ShmState,
    pub tally: Tally,
    /// One bit for each `QpEvent` that has not been polled, so that no queue can overflow.
    events: u8,
}

impl Common {
    pub fn new(key: Key, qpn: Qpn, spec: QpSpec) -> Self {
        let (state, settings) = (QpState::Reset, QpSettings::default());
        let (peer, contact, tally) = (Sender::UNKNOWN, Contact::None, Tally::default());
        let (failing, shm) = (None, ShmState::default());
        Self { key, qpn, state, spec, settings, peer, contact, failing, packets_sent: 0, shm, tally, events: 0 }
    }

    pub fn is_reliable(&self) -> bool {
        !(UC || UD) || self.spec.transport == Transport::Rc
    }

    pub fn is_datagram(&self) -> bool {
        UD && self.spec.transport == Transport::Ud
    }

    pub fn srq(&self) -> Option<Srq> {
        if SRQ { self.spec.srq } else { None }
    }

    /// Whether a closed UDP port means that the peer has ended. One that has not been heard may still be
    /// starting, and the kernel of a NIC's host refuses packets that the NIC leaves to it for a moment.
    pub fn believes_icmp(&self) -> bool {
        matches!(self.contact, Contact::Heard | Contact::Unheard) && self.peer != Sender::Unpredictable
    }

    pub fn mtu(&self) -> u32 {
        self.settings.path_mtu.bytes()
    }

    /// The protocol fixes QP1's key, whatever it was given.
    pub fn qkey(&self) -> QKey {
        if self.spec.management { QKey::MANAGEMENT } else { self.settings.qkey }
    }

    pub fn route(&self) -> Route {
        Route::of(&self.settings.path).with_fixed_ipv4_id(self.peer == Sender::Fixed)
    }

    /// The start of a packet to the connected peer.
    #[inline]
    pub fn bth(&self, kind: PacketKind, position: Position, immediate: bool, psn: Psn) -> Bth {
        let opcode = Opcode::new(if UC || UD { self.spec.transport } else { Transport::Rc }, kind, position, immediate);
        Bth { migrated: true, ..Bth::new(opcode, self.settings.dest_qpn, psn) }
    }

    #[cold]
    pub fn raise(&mut self, event: QpEvent, store: &mut Store<'_>) {
        self.events |= 1 << event as u8;
        store.eventful.push(self.key.slot);
    }

    pub fn take_event(&mut self, store: &mut Store<'_>) -> Option<Event> {
        let event = EVENTS.get(self.events.trailing_zeros() as usize)?;
        self.events &= self.events - 1;
        if self.events == 0 {
            store.eventful.remove(self.key.slot);
        }
        Some(event(Qp(self.key)))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn complete_send(&mut self, completion: Completion, retired: u32, store: &mut Store<'_>) {
        let entry = Entry { completion, ticket: Some(Ticket { qp: self.key, retired }) };
        self.complete(self.spec.send_cq, entry, false, store);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn complete_receive(&mut self, completion: Completion, solicited: bool, store: &mut Store<'_>) {
        self.complete(self.spec.recv_cq, Entry { completion, ticket: None }, solicited, store);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn complete(&mut self, cq: Cq, mut entry: Entry, solicited: bool, store: &mut Store<'_>) {
        entry.completion.qpn = self.qpn;
        if !store.completions.push(cq, entry, solicited) && self.state != QpState::Error {
            self.failing = Some(QpState::Error);
            self.raise(QpEvent::Fatal, store);
        }
    }
}
