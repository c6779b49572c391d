//! Segmentation, as in TCP's TSO: the engine describes many packets of one message at once, and the link cuts them apart.

use super::Transmit;
use super::config::BATCHING;
use crate::types::{Psn, Qpn};
use crate::wire::HeaderBytes;

/// The most payload that a link must cut into packets at once.
#[doc(hidden)]
pub const MAX_SEGMENTED_BYTES: u32 = 32 << 10;
/// The most packets that it is cut into.
#[doc(hidden)]
pub const MAX_SEGMENTED_PACKETS: u32 = 32;

/// One packet out of several that were described together.
#[derive(Clone, Copy)]
pub(super) struct Segment<'a> {
    pub headers: &'a HeaderBytes,
    /// Where in their payload its own starts.
    pub offset: u32,
}

/// The requests of one queue pair, or its READ data. Each has PSNs of its own.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    qpn: Qpn,
    is_read_data: bool,
}

/// How far a flow has come, for a link that must keep packets untouched until its peer has read them.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// The flow.
    pub flow: Flow,
    /// The peer has read all packets before this.
    pub confirmed: Psn,
    /// The packet after those that are being sent.
    pub end: Psn,
}

#[doc(hidden)]
impl Transmit<'_> {
    /// Gives each of the packets that it stands for. Only a link with [`Link::room_in_batch`](super::Link::room_in_batch) gets several.
    #[inline]
    pub fn for_each_segment(&self, mut visit: impl FnMut(&Transmit<'_>)) {
        let (outgoing, mut headers) = (&*self.store.outgoing, HeaderBytes::EMPTY);
        if !BATCHING || outgoing.span == 1 {
            return visit(self);
        }
        let mtu = outgoing.mtu.bytes();
        for index in 0..outgoing.span {
            if (2..outgoing.span - 1).contains(&index) {
                headers.advance_psn();
            } else {
                headers.cut_from(&outgoing.headers, index, mtu);
            }
            visit(&Transmit { segment: [Some(Segment { headers: &headers, offset: index * mtu }); _], ..*self });
        }
    }

    /// `None` unless it stands for several packets of RC.
    #[inline]
    pub fn delivery(&self) -> Option<Delivery> {
        let outgoing = &*self.store.outgoing;
        let (confirmed, bth) = (outgoing.confirmed.filter(|_| outgoing.span > 1)?, outgoing.headers.bth());
        let flow = Flow { qpn: outgoing.from, is_read_data: bth.opcode.info()?.kind.is_response() };
        Some(Delivery { flow, confirmed, end: bth.psn.plus(outgoing.span) })
    }
}
