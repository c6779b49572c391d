//! Keeps RC packets that come early, and gives them to their queue pair in order. So bytes still land in order.

use super::config::Limits;
use super::holes::{Holes, SELECTIVE_REPEAT};
use super::queue_pair::QueuePair;
use super::store::Store;
use crate::mem::{Arena, Fifo, FixedVec, Footprint, Pool, Rows};
use crate::qp::QpState;
use crate::types::Psn;
use crate::verbs::DropReason;
use crate::wire::{MAX_PACKET, PacketKind, Sender, View};

/// An early packet that asks for an answer earns another NAK, in case the first was lost or there are new holes.
/// Each searches the list, so that ends at this length.
const MOST_TO_SEARCH: u32 = 1024;

#[derive(Clone, Copy, Default)]
struct Early {
    psn: Psn,
    /// The PSNs that it takes: several for a READ request.
    packets: u32,
    length: usize,
}

/// One queue pair's early packets, each list in the order of its PSNs.
#[derive(Default)]
struct Lists {
    requests: Fifo,
    responses: Fifo,
}

struct Packets<'s> {
    pool: Pool<'s, Early>,
    bytes: Rows<'s, u8>,
}

pub(super) struct ReorderBuffer<'s> {
    packets: Packets<'s>,
    lists: FixedVec<'s, Lists>,
}

impl<'s> ReorderBuffer<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Pool::<Early>::footprint(limits.early_packets)
            .and(Rows::<u8>::footprint(limits.early_packets, MAX_PACKET as u32))
            .and(Footprint::of::<Lists>(limits.selective_qps()))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        let pool = Pool::new(arena, limits.early_packets);
        let bytes = Rows::new(arena, limits.early_packets, MAX_PACKET as u32);
        Self { packets: Packets { pool, bytes }, lists: arena.vec(limits.selective_qps()) }
    }

    /// Follows a packet that was out of sequence, or any packet of a queue pair that has early ones.
    #[cold]
    pub fn follow(
        &mut self,
        mut outcome: Result<(), DropReason>,
        (bytes, packet): (&[u8], &View<'_>),
        qp: &mut QueuePair,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let slot = qp.common.key.slot as usize;
        while self.lists.len() <= slot && self.lists.push(Lists::default()).is_ok() {}
        let (Some(lists), Some(info), true) = (self.lists.get_mut(slot), packet.info, qp.common.is_reliable()) else {
            return outcome;
        };
        let (Lists { requests, responses }, packets) = (lists, &mut self.packets);
        let mut early = Early { psn: packet.bth().psn, packets: 1, length: bytes.len() };
        if qp.requester.has_gone_back() {
            packets.clear(responses);
        }
        match (outcome, info.kind.is_response()) {
            (Ok(()), false) => packets.replay_requests(requests, qp, store),
            (Ok(()), true) => packets.replay_responses(responses, qp, store),
            (Err(DropReason::NoReceive), _) => packets.clear(requests),
            // Any other peer goes back N, whatever is kept here.
            (Err(DropReason::OutOfSequence), false) if qp.common.peer == Sender::Fixed => {
                let read = packet.reth().filter(|_| info.kind == PacketKind::ReadRequest);
                early.packets = read.map_or(1, |reth| qp.common.settings.path_mtu.packets(reth.length));
                let can_be_named = u16::try_from(early.psn.since(qp.responder.expected())).is_ok();
                let is_gap_known = requests.len() > 0 || qp.responder.is_reporting_gap();
                if can_be_named && is_gap_known && packets.keep(requests, early, bytes) {
                    outcome = Ok(());
                    if packet.bth().ack_request && requests.len() <= MOST_TO_SEARCH {
                        qp.responder.report_gap();
                    }
                }
            }
            (Err(DropReason::OutOfSequence), true) if !qp.requester.has_gone_back() => {
                outcome = if packets.keep(responses, early, bytes) { Ok(()) } else { outcome };
            }
            _ => {}
        }
        qp.requester.has_early_packets = requests.len() + responses.len() > 0;
        outcome
    }

    /// The requests that are missing before the early ones.
    #[cold]
    pub fn holes(&self, qp: &QueuePair) -> Holes {
        let (pool, mut holes, mut start) = (&self.packets.pool, Holes::default(), 0);
        for node in pool.iter(&self.lists[qp.common.key.slot as usize].requests) {
            let end = u16::try_from(pool[node].psn.since(qp.responder.expected())).unwrap_or(0);
            if start < end {
                holes.push(start..end);
            }
            start = start.max(end.saturating_add(pool[node].packets.try_into().unwrap_or(u16::MAX)));
        }
        holes
    }

    /// The other queue pairs need the room, and the program may keep this one for long.
    #[inline]
    pub fn forget_if_failed(&mut self, qp: &mut QueuePair) {
        if SELECTIVE_REPEAT && qp.requester.has_early_packets && qp.common.state == QpState::Error {
            self.forget(qp);
        }
    }

    #[cold]
    pub fn forget(&mut self, qp: &mut QueuePair) {
        if SELECTIVE_REPEAT && core::mem::take(&mut qp.requester.has_early_packets) {
            let lists = &mut self.lists[qp.common.key.slot as usize];
            self.packets.clear(&mut lists.requests);
            self.packets.clear(&mut lists.responses);
        }
    }
}

impl Packets<'_> {
    /// Returns false if there is no room, or if the list has that PSN.
    fn keep(&mut self, list: &mut Fifo, early: Early, bytes: &[u8]) -> bool {
        let distance = |node| early.psn.since(self.pool[node].psn);
        let last = list.back().filter(|last| distance(*last) >= 0);
        let before = last.or_else(|| self.pool.iter(list).take_while(|node| distance(*node) >= 0).last());
        if self.pool.unreserved() == 0 || bytes.len() > MAX_PACKET || before.is_some_and(|node| distance(node) == 0) {
            return false;
        }
        self.pool.reserve(1);
        let node = self.pool.insert_after(list, before, early);
        self.bytes.set(node, bytes);
        true
    }

    fn first(&self, list: &Fifo) -> Option<View<'_>> {
        list.front().and_then(|node| View::of(self.bytes.get(node, self.pool[node].length)).ok())
    }

    fn pop(&mut self, list: &mut Fifo) {
        if self.pool.pop(list).is_some() {
            self.pool.unreserve(1);
        }
    }

    fn clear(&mut self, list: &mut Fifo) {
        self.pool.unreserve(list.len());
        self.pool.clear(list);
    }

    fn replay_requests(&mut self, list: &mut Fifo, qp: &mut QueuePair, store: &mut Store<'_>) {
        let (QueuePair { common: qp, responder, .. }, before) = (qp, list.len());
        while let Some(packet) = self.first(list).filter(|packet| packet.bth().psn.since(responder.expected()) <= 0) {
            if qp.failing.is_some() || responder.handle_reliable(&packet, packet.info, qp, store).is_err() {
                return self.clear(list);
            }
            self.pop(list);
        }
        if list.len() < before && qp.failing.is_none() {
            responder.report_filled_gap(list.len() > 0);
        }
    }

    fn replay_responses(&mut self, list: &mut Fifo, qp: &mut QueuePair, store: &mut Store<'_>) {
        while qp.common.failing.is_none()
            && let Some(packet @ View { info: Some(info), .. }) = self.first(list)
            && qp.requester.handle_response(&packet, info, &mut qp.common, store) != Err(DropReason::OutOfSequence)
        {
            self.pop(list);
        }
    }
}
