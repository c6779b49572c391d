//! Shared memory between the two devices, whose records a test carries as it does packets.

use std::cell::Cell;

use verbcore_core::soft::{Loan, ShmPacket, Transmit};
use verbcore_core::verbs::Mr;
use verbcore_core::wire::Envelope;

#[derive(Clone, Debug)]
pub struct Record {
    pub envelope: Envelope,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
    pub span: u32,
    pub loan: Option<Loan>,
    pub may_be_pulled: bool,
    /// How often the receiver finds the payload intact, before its sender withdraws it.
    pub intact_for: Option<u32>,
    /// If the payload has to be pulled, whether that works.
    pub pull: Option<bool>,
}

impl Record {
    pub fn deliver(&self, deliver: &mut impl FnMut(&ShmPacket<'_>)) {
        let checks = Cell::new(0);
        let is_intact = || self.intact_for.is_none_or(|count| checks.replace(checks.get() + 1) < count);
        let pull = |into: &mut [u8]| {
            into.copy_from_slice(&self.payload);
            self.pull == Some(true)
        };
        deliver(&ShmPacket {
            envelope: &self.envelope,
            headers: &self.headers,
            payload: if self.pull.is_some() { &[] } else { &self.payload },
            pull: self.pull.map(|_| (self.payload.len(), &pull as _)),
            span: self.span,
            is_in_ring: self.intact_for.is_none(),
            is_intact: &is_intact,
        });
    }
}

#[derive(Default)]
pub struct SharedMemory {
    pub reaches_peer: bool,
    pub inbox: Vec<Record>,
    pub outbox: Vec<Record>,
    /// Those that the device has not withdrawn.
    pub loans: Vec<Loan>,
    pub forgotten_regions: Vec<Mr>,
}

impl SharedMemory {
    pub fn send(&mut self, packet: &Transmit<'_>) {
        let mut payload = vec![0; packet.payload_length()];
        let loan = if payload.is_empty() {
            None
        } else {
            packet.copy_payload(&mut payload);
            packet.loan().inspect(|(_, lent)| assert!(*lent == payload)).map(|(loan, _)| loan)
        };
        self.loans.extend(loan);
        self.outbox.push(Record {
            envelope: packet.envelope(),
            headers: packet.headers().to_vec(),
            payload,
            span: packet.span(),
            loan,
            may_be_pulled: packet.may_be_pulled(),
            intact_for: None,
            pull: None,
        });
    }
}
