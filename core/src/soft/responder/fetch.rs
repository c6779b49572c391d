//! Executes READs and atomics, and keeps the records that answer their duplicates.

use super::{Ack, Fault, Responder};
use crate::features::{ATOMICS, REPLIES};
use crate::qp::Access;
use crate::soft::common::Common;
use crate::soft::shm;
use crate::soft::store::{Record, Reply, Store};
use crate::types::{MAX_MESSAGE, Psn};
use crate::verbs::DropReason;
use crate::wire::{AtomicEth, OpcodeInfo, PacketKind, Reth, View};

const ATOMIC_LENGTH: u32 = 8;

impl Responder {
    /// Returns how many PSNs the request takes.
    #[inline(never)]
    pub(super) fn start_fetch(
        &mut self,
        packet: &View<'_>,
        info: OpcodeInfo,
        qp: &Common,
        store: &mut Store<'_>,
    ) -> Result<u32, Fault> {
        let (range, atomic) = target(packet).ok_or(Fault::Invalid)?;
        let needed = if atomic.is_some() { Access::REMOTE_ATOMIC } else { Access::REMOTE_READ };
        let aligned = atomic.is_none() || range.remote.address % u64::from(ATOMIC_LENGTH) == 0;
        let depth = qp.settings.max_dest_rd_atomic;
        // A peer within its depth has had the oldest answer before it asks again.
        let has_room = self.records.len() < depth.into()
            || self.records.front().is_some_and(|oldest| store.records[oldest].answered);
        let allowed = qp.settings.access.contains(needed) && range.length <= MAX_MESSAGE;
        if !(aligned && has_room && allowed && self.message.is_none()) {
            return Err(Fault::Invalid);
        }
        let place =
            store.regions.resolve(range.remote, range.length, qp.spec.pd, qp.qpn, needed).ok_or(Fault::Access)?;

        let found = atomic.filter(|_| ATOMICS).map(|AtomicEth { swap_or_add, compare, .. }| {
            store.regions.update_word(place, |found| match info.kind {
                PacketKind::FetchAdd => Some(found.wrapping_add(swap_or_add)),
                _ => (found == compare).then_some(swap_or_add),
            })
        });
        store.count_remote_access();
        self.keep_records(depth - 1, store);
        let reply = Some(Reply { psn: self.expected, rest: range, starts: true, dispensable: false });
        let in_any_order = packet.is_from_shm() && packet.bth().reserved == shm::IN_ANY_ORDER;
        let record = Record {
            first_psn: self.expected,
            msn: self.msn.next(),
            range,
            found,
            reply,
            answered: false,
            in_any_order,
        };
        store.records.push(&mut self.records, record);
        self.unsent_replies += 1;
        // The reply acknowledges all that came before.
        self.ack = Ack::None;
        Ok(qp.settings.path_mtu.packets(range.length))
    }

    /// Whether keeping only `count` records would forget one that has never been answered.
    pub fn would_lose_reply(&self, count: u8, store: &Store<'_>) -> bool {
        let surplus = self.records.len().saturating_sub(count.into()) as usize;
        REPLIES && store.records.iter(&self.records).take(surplus).any(|node| !store.records[node].answered)
    }

    /// Forgets all but the newest `count` records.
    pub fn keep_records(&mut self, count: u8, store: &mut Store<'_>) {
        while REPLIES
            && self.records.len() > count.into()
            && let Some(oldest) = store.records.pop(&mut self.records)
        {
            self.unsent_replies -= u8::from(oldest.reply.is_some());
        }
    }

    #[inline(never)]
    pub(super) fn repeat_fetch(
        &mut self,
        packet: &View<'_>,
        qp: &Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let (range, atomic) = target(packet).ok_or(DropReason::Malformed)?;
        let psn = packet.bth().psn;
        let repeats = |record: &Record| record.found.is_some() == atomic.is_some() && covers(record, psn, range, qp);
        // The newest, because an old record's PSNs come round again.
        let node = store.records.iter(&self.records).filter(|node| repeats(&store.records[*node])).last();
        let record = &mut store.records[node.ok_or(DropReason::UnknownDuplicate)?];
        let dispensable = record.answered && range.remote.key == record.range.remote.key;
        let earlier = record.reply.replace(Reply { psn, rest: range, starts: true, dispensable });
        self.unsent_replies += u8::from(earlier.is_none());
        Ok(())
    }
}

/// The memory that a well-formed READ or atomic names.
fn target(packet: &View<'_>) -> Option<(Reth, Option<AtomicEth>)> {
    let atomic = if ATOMICS { packet.atomic() } else { None };
    let range = packet.reth().or(atomic.map(|atomic| Reth { remote: atomic.remote, length: ATOMIC_LENGTH }))?;
    packet.payload.is_empty().then_some((range, atomic))
}

/// Whether a request's PSNs and bytes lie within those of the original.
fn covers(original: &Record, psn: Psn, range: Reth, qp: &Common) -> bool {
    let mtu = qp.settings.path_mtu;
    let skipped_packets = psn.minus(original.first_psn.get()).get();
    let skipped_bytes = range.remote.address.wrapping_sub(original.range.remote.address);
    let bytes_fit = skipped_bytes.saturating_add(range.length.into()) <= original.range.length.into();
    skipped_packets + mtu.packets(range.length) <= mtu.packets(original.range.length)
        && (range.length == 0 || bytes_fit)
}
