//! All that the queue pairs of one device share.

mod completions;
mod congestion;
mod held_posts;
mod outgoing;
mod peers;
mod receives;
mod records;
mod regions;
mod repairs;
mod sends;
#[cfg(test)]
mod tests;
mod windows;

pub(super) use completions::{Completions, Entry, Ticket};
pub(super) use congestion::Sign;
use held_posts::HeldPosts;
pub(super) use outgoing::{Described, Outgoing, Route, Source};
pub(super) use peers::{PeerIndex, Peers};
pub(super) use receives::{ReceiveQueue, Receives};
pub(super) use records::{Record, Reply};
pub(super) use regions::{Place, Regions};
pub(super) use repairs::Repairs;
pub(super) use sends::{Addressee, SendWork, Sends};

use super::config::{Limits, SoftConfig};
use super::tally::DeviceTally;
use crate::entropy::Entropy;
use crate::features::SCATTER;
use crate::mem::{Arena, Footprint, IndexList, KeyedHeap, Pool};
use crate::types::Instant;
use crate::verbs::Sge;
use crate::wire::Crc32;

/// A list that has passed its checks. The optimiser then knows how long it can be.
#[inline(always)]
pub(super) fn checked(sges: &[Sge]) -> &[Sge] {
    if SCATTER { sges } else { &sges[..sges.len().min(1)] }
}

pub(super) struct Store<'s> {
    pub regions: Regions<'s>,
    pub completions: Completions<'s>,
    pub sends: Sends<'s>,
    pub receives: Receives<'s>,
    pub records: Pool<'s, Record>,
    pub peers: Peers<'s>,
    pub repairs: Repairs<'s>,
    /// The queue pairs that have a packet to send, in the order of their turns.
    pub ready: IndexList<'s>,
    /// The queue pairs that have an event to report.
    pub eventful: IndexList<'s>,
    /// Each queue pair's next deadline.
    pub timers: KeyedHeap<'s, Instant>,
    pub counters: DeviceTally,
    /// The latest time that the caller passed in.
    pub now: Instant,
    pub outgoing: &'s mut Outgoing,
    pub crc: Crc32,
    pub early_resend: bool,
    pub hold_acks: bool,
    pub predicts: bool,
    pub held_posts: HeldPosts,
    /// How many packets the link can take as one, now.
    pub room_in_batch: u32,
    pub acts_as_nic: bool,
    /// Whether a queue pair has been flushed or reset since the loans were reviewed.
    pub has_flushed: bool,
    /// How many packets of WRITEs, READs and atomics have been executed. It wraps.
    pub remote_accesses: u32,
    /// How many queue pairs have requests in their send queues.
    pub senders: u32,
    /// That of the device's own port.
    pub receive_buffer: Option<u32>,
}

impl<'s> Store<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Regions::footprint(limits)
            .and(Completions::footprint(limits))
            .and(Sends::footprint(limits))
            .and(Receives::footprint(limits))
            .and(Pool::<Record>::footprint(limits.read_slots()))
            .and(Peers::footprint(limits.peers))
            .and(Repairs::footprint(limits))
            .and(IndexList::footprint(limits.qps))
            .and(IndexList::footprint(limits.qps))
            .and(KeyedHeap::<Instant>::footprint(limits.qps))
            .and(Footprint::of::<Outgoing>(1))
    }

    pub fn new(arena: &mut Arena<'s>, config: &SoftConfig, entropy: &mut Entropy) -> Self {
        let limits = &config.limits;
        Self {
            regions: Regions::new(arena, limits, entropy),
            completions: Completions::new(arena, limits, entropy),
            sends: Sends::new(arena, limits),
            receives: Receives::new(arena, limits, entropy),
            records: Pool::new(arena, limits.read_slots()),
            peers: Peers::new(arena, limits.peers),
            repairs: Repairs::new(arena, limits),
            ready: IndexList::new(arena, limits.qps),
            eventful: IndexList::new(arena, limits.qps),
            timers: KeyedHeap::new(arena, limits.qps),
            counters: DeviceTally::default(),
            now: Instant::default(),
            outgoing: arena.place(Outgoing::new()),
            crc: config.crc,
            early_resend: config.early_resend,
            hold_acks: config.hold_acks,
            predicts: config.predicts,
            held_posts: HeldPosts::new(config.hold_posts),
            room_in_batch: 1,
            acts_as_nic: config.acts_as_nic,
            has_flushed: false,
            remote_accesses: 0,
            senders: 0,
            receive_buffer: None,
        }
    }

    #[inline]
    pub fn count_remote_access(&mut self) {
        self.remote_accesses = self.remote_accesses.wrapping_add(crate::DROP_IN.into());
    }
}
