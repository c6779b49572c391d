//! How many packets a requester may have unacknowledged.

use crate::types::{Mtu, PACKET_OVERHEAD};

/// What Linux's Soft-RoCE keeps outstanding, for a peer that has not said what it can hold.
const UNKNOWN_PEER: u32 = 128;
/// More would only push packets out of the processor's cache before they are read.
const LARGEST: u32 = 256;
const SMALLEST: u32 = 4;
/// How many packets the window gains for each window that is acknowledged.
const GROWTH: u32 = 4;

#[derive(Default)]
pub(super) struct Window {
    size: u32,
    limit: u32,
    /// The packets that the smaller buffer holds, which all busy queue pairs must share.
    capacity: u32,
    /// Packets acknowledged since it last grew.
    credit: u32,
    /// Signs of congestion about packets before this one have been acted on.
    shrunk_before: u64,
}

impl Window {
    /// Requests fill the peer's buffer, and READ responses fill our own.
    pub fn new(mtu: Mtu, own_buffer: Option<u32>, peer_buffer: Option<u32>) -> Self {
        let packets = |buffer: u32| buffer / (mtu.bytes() + PACKET_OVERHEAD);
        let limit = peer_buffer.map_or(UNKNOWN_PEER, packets).min(own_buffer.map_or(LARGEST, packets));
        let limit = limit.clamp(1, LARGEST);
        let capacity = [own_buffer, peer_buffer].into_iter().flatten().min().map_or(u32::MAX, packets);
        Self { size: limit, limit, capacity, credit: 0, shrunk_before: 0 }
    }

    /// Its size while `senders` queue pairs of this device are busy. They may all have one peer.
    #[inline]
    pub fn size(&self, senders: u32) -> u64 {
        let fits = self.size.saturating_mul(senders) <= self.capacity;
        if fits { self.size } else { (self.capacity / senders).max(1) }.into()
    }

    /// Asking this often keeps a full window from waiting on a single ACK.
    pub fn ack_interval(&self) -> u64 {
        (self.size / 4).max(1).into()
    }

    /// A responder sends a READ's data with no window of its own, so a long READ is asked for in
    /// pieces of this many packets. It never changes, so a retry stays inside its original.
    pub fn read_piece(&self) -> u32 {
        (self.limit / 2).clamp(1, 64)
    }

    #[inline]
    pub fn grow(&mut self, acknowledged: u32) {
        if self.size < self.limit {
            self.credit += acknowledged;
            if self.credit >= self.size {
                (self.size, self.credit) = ((self.size + GROWTH).min(self.limit), 0);
            }
        }
    }

    /// Halves it, once for each window that was sent.
    pub fn shrink(&mut self, unacked: u64, sent: u64) {
        if unacked >= self.shrunk_before {
            self.size = (self.size / 2).max(SMALLEST.min(self.limit));
            (self.credit, self.shrunk_before) = (0, sent.max(unacked + 1));
        }
    }
}
