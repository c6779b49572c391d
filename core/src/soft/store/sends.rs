//! Posted sends.

use super::outgoing::Route;
use super::{Regions, checked};
use crate::features::{FETCHES, SCATTER, UD};
use crate::mem::{Arena, Fifo, Footprint, Node, Pool, Rows};
use crate::soft::config::Limits;
use crate::types::{QKey, Qpn};
use crate::verbs::{Operation, Payload, SendFlags, Sge};

/// Where a UD message goes. It is a copy, so that its address handle may be destroyed.
#[derive(Clone, Copy)]
pub(in crate::soft) struct Addressee {
    pub route: Route,
    pub qpn: Qpn,
    pub qkey: QKey,
}

#[derive(Clone, Copy, Default)]
pub(in crate::soft) struct SendWork {
    pub id: u64,
    /// Its first packet, on the requester's count that never wraps.
    pub first: u64,
    /// The PSNs that it takes. For a READ, those of the responses.
    pub packets: u32,
    pub length: u32,
    pub operation: Operation,
    pub immediate: Option<u32>,
    pub flags: SendFlags,
    pub addressee: [Option<Addressee>; UD as usize],
    pub sge_count: u8,
    pub inline: bool,
}

impl SendWork {
    /// Whether it is a SEND of one packet, with nothing in its headers but the usual.
    #[inline]
    pub fn is_short_send(&self) -> bool {
        let is_plain = self.immediate.is_none() && SendFlags::SIGNALLED.contains(self.flags);
        matches!(self.operation, Operation::Send) && self.packets == 1 && is_plain
    }

    /// The same request, with constants for all that this says, if it is on a connection.
    #[inline(always)]
    pub fn as_short_send(&self, first: u64) -> Self {
        Self { first, packets: 1, length: self.length, ..Self::default() }
    }

    #[inline]
    pub fn fetches(&self) -> bool {
        FETCHES && self.operation.fetches()
    }

    /// The packet after its last.
    pub fn end(&self) -> u64 {
        self.first + u64::from(self.packets)
    }
}

pub(in crate::soft) struct Sends<'s> {
    pub pool: Pool<'s, SendWork>,
    sges: Rows<'s, Sge>,
    inline: Rows<'s, u8>,
}

impl<'s> Sends<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Pool::<SendWork>::footprint(limits.sends)
            .and(Rows::<Sge>::footprint(limits.sends, limits.sges()))
            .and(Rows::<u8>::footprint(limits.sends, limits.inline_bytes()))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        Self {
            pool: Pool::new(arena, limits.sends),
            sges: Rows::new(arena, limits.sends, limits.sges()),
            inline: Rows::new(arena, limits.sends, limits.inline_bytes()),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, queue: &mut Fifo, work: SendWork, payload: &Payload<'_>, regions: &mut Regions<'_>) -> Node {
        let sges = checked(payload.sges());
        regions.hold(sges);
        let node = self.pool.push(queue, work);
        self.sges.set(node, sges);
        if SCATTER && let Payload::Inline(bytes) = payload {
            self.inline.set(node, bytes);
        }
        node
    }

    /// Frees the oldest request of a queue.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn pop(&mut self, queue: &mut Fifo, regions: &mut Regions<'_>) -> Option<SendWork> {
        let node = self.pool.detach(queue)?;
        regions.release(self.sges(node));
        Some(self.pool.free(node))
    }

    #[inline]
    pub fn sges(&self, node: Node) -> &[Sge] {
        checked(self.sges.get(node, self.pool[node].sge_count.into()))
    }

    /// An unreliable send is freed before its last packet is built. That is safe, because only a
    /// post reuses a node, and none can run while a `Transmit` borrows the device.
    #[inline(never)]
    pub fn copy_payload(&self, node: Node, offset: u32, regions: &Regions<'_>, into: &mut [u8]) {
        if self.pool[node].inline {
            into.copy_from_slice(&self.inline.get(node, offset as usize + into.len())[offset as usize..]);
        } else {
            regions.gather(self.sges(node), offset, into);
        }
    }
}
