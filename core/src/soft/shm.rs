//! What the engine does differently for a peer that shares memory with it.
//!
//! Its packets have the usual headers, but no ICRC and no padding. One may stand for a run of PSNs, and its payload may
//! stay in the sender's region as a [`Loan`]. So the requester and the responder serve all links alike.

use super::common::Common;
use super::config::{BATCHING, SHM};
use super::engine::Engine;
use super::store::Source;
use super::{Link, MAX_SEGMENTED_BYTES, MAX_SEGMENTED_PACKETS, Transmit};
use crate::types::{Qpn, Transport};
use crate::verbs::{Mr, Qp};
use crate::wire::{Envelope, Pull};

/// The most payload in one packet. A pull costs a system call, so it takes this much.
pub const MAX_SHM_PAYLOAD: u32 = 256 << 10;
/// Two copies overlap in pieces of this size.
const USUAL_PAYLOAD: u32 = 32 << 10;
const WIDEST_SPAN: u32 = 128;
/// In the reserved bits of a READ request's BTH.
pub(super) const IN_ANY_ORDER: u8 = 1;
/// The most bytes in flight to one peer.
pub(super) const WINDOW: u32 = 1 << 20;

/// A packet from shared memory. All of it is untrusted.
#[derive(Clone, Copy)]
pub struct ShmPacket<'a> {
    /// The two ends.
    pub envelope: &'a Envelope,
    /// The transport headers, in memory that the peer cannot change.
    pub headers: &'a [u8],
    /// The peer may be changing it, so it is only ever copied.
    pub payload: &'a [u8],
    /// For a payload in the sender's private memory. `payload` is then empty.
    pub pull: Option<Pull<'a>>,
    /// How many PSNs it stands for.
    pub span: u32,
    /// Whether the payload is in the record itself, where its sender cannot withdraw it.
    pub is_in_ring: bool,
    /// Asked before and after the payload is copied: whether its sender has left it alone so far.
    pub is_intact: &'a dyn Fn() -> bool,
}

impl core::fmt::Debug for ShmPacket<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("ShmPacket").field("envelope", self.envelope).field("span", &self.span).finish_non_exhaustive()
    }
}

/// A payload that the peer copies out of a region by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loan {
    /// The region.
    pub mr: Mr,
    /// The queue pair that has sent it.
    pub qpn: Qpn,
    is_read_data: bool,
}

flags! {
    pub(super) struct ShmFlags: u8 {
        /// The queue pair's last packet went through shared memory.
        const IN_USE = 1;
        /// It has failed by a request of its peer's, and has not been modified since.
        const HAS_REFUSED_REQUEST = 1 << 1;
    }
}

/// Without the cargo feature it takes no memory.
#[derive(Default)]
pub(super) struct ShmState([ShmFlags; SHM as usize]);

impl ShmState {
    #[inline]
    pub fn has(&self, flag: ShmFlags) -> bool {
        self.0.iter().any(|flags| flags.contains(flag))
    }

    #[inline]
    pub fn set(&mut self, flag: ShmFlags, is_on: bool) {
        self.0.iter_mut().for_each(|flags| flags.set(flag, is_on));
    }
}

impl Common {
    #[inline]
    pub fn uses_shm(&self) -> bool {
        self.shm.has(ShmFlags::IN_USE)
    }

    /// The most PSNs that its next packet may stand for, in shared memory or on a link with this room in its batch.
    #[inline]
    pub fn widest_span(&self, may_be_pulled: bool, room_in_batch: u32) -> u32 {
        let (payload, packets) = match (self.uses_shm(), may_be_pulled) {
            (true, true) => (MAX_SHM_PAYLOAD, WIDEST_SPAN),
            (true, false) => (USUAL_PAYLOAD, WIDEST_SPAN),
            (false, _) if BATCHING => (MAX_SEGMENTED_BYTES, room_in_batch.clamp(1, MAX_SEGMENTED_PACKETS)),
            (false, _) => return 1,
        };
        self.settings.path_mtu.packets(payload).min(packets)
    }
}

#[doc(hidden)]
impl<'a> Transmit<'a> {
    /// The transport headers.
    #[inline]
    pub fn headers(&self) -> &'a [u8] {
        self.store.outgoing.headers.bytes()
    }

    /// The bytes that follow them.
    #[inline]
    pub fn payload_length(&self) -> usize {
        self.store.outgoing.headers.payload().len()
    }

    /// How many PSNs it stands for.
    #[inline]
    pub fn span(&self) -> u32 {
        self.store.outgoing.span
    }

    /// Whether its receiver can take the payload by a [`Pull`].
    #[inline]
    pub fn may_be_pulled(&self) -> bool {
        self.store.outgoing.in_any_order
    }

    /// The payload, if the peer may copy it later. Only RC can send it again, should the loan be withdrawn.
    #[inline]
    pub fn loan(&self) -> Option<(Loan, &'a [u8])> {
        let Source::Region { place, is_steady: true } = self.store.outgoing.source else { return None };
        let bytes = self.store.regions.lend_to_peer(place, self.payload_length())?;
        let info = self.store.outgoing.headers.bth().opcode.info().filter(|info| info.transport == Transport::Rc)?;
        Some((Loan { mr: place.mr(), qpn: self.sender(), is_read_data: info.kind.is_response() }, bytes))
    }
}

impl Engine<'_> {
    /// Gives the packet that was just described to shared memory, if that reaches its peer. Returns whether that was all.
    #[inline]
    pub fn send_by_shm(&mut self, link: &mut impl Link) -> bool {
        let (store, outgoing) = (&self.store, &self.store.outgoing);
        let is_sent = link.send_by_shm(store.now, &Transmit::of(store));
        if is_sent != outgoing.uses_shm
            && let Some(qp) = self.find_qp(outgoing.from)
        {
            self.qps[qp.0].common.shm.set(ShmFlags::IN_USE, is_sent);
        }
        // No other link could carry it. Its peer has just gone.
        is_sent || (outgoing.uses_shm && outgoing.span > 1)
    }

    /// Has the link withdraw the loans of queue pairs that were flushed or reset, before the program can learn of that.
    #[inline]
    pub fn review_loans(&mut self, link: &mut impl Link) {
        if SHM && core::mem::take(&mut self.store.has_flushed) {
            // A peer's bad request must not fail the READs before it.
            let stands = |loan: Loan, qp: &Common| {
                qp.state.responds() || (loan.is_read_data && qp.shm.has(ShmFlags::HAS_REFUSED_REQUEST))
            };
            link.withdraw_loans(&|loan| !self.find_qp(loan.qpn).is_some_and(|qp| stands(loan, &self.qps[qp.0].common)));
        }
    }

    fn find_qp(&self, qpn: Qpn) -> Option<Qp> {
        self.qps.key_at(self.slot_of(qpn)).filter(|key| self.qps[*key].common.qpn == qpn).map(Qp)
    }
}
