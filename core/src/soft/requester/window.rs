//! One queue pair's share of its peer's congestion window and buffer, and its pace.

use crate::features::{RICH_CONGESTION, UC};
use crate::soft::common::Common;
use crate::soft::shm;
use crate::soft::store::{PeerIndex, Sign, Store};
use crate::types::{Instant, PACKET_OVERHEAD};

const PACES: bool = RICH_CONGESTION || UC;
/// What Linux's Soft-RoCE keeps outstanding, for a peer that has not said what it can hold.
const UNKNOWN_PEER: u32 = 128;
/// The most that may wait in buffers. More would only leave the processor's cache before it is read.
const MOST_BUFFERED: u32 = 1 << 20;
/// The same in packets, where a pace shows a slower path. There it would only lengthen a queue.
const MOST_BUFFERED_IF_PACED: u32 = 256;
const LARGEST: u32 = 1 << 15;
/// The packets that one ACK or one READ request stands for, so that a full window does not wait on a single answer.
const USUAL_INTERVAL: u32 = 64;
/// The same in bytes, where no pace spreads packets out. Each answer costs as much as 16 KiB of data.
const UNPACED_INTERVAL: u32 = 256 << 10;
/// A paced queue pair makes up for this much lost time, or for `BURST` packets.
const CATCH_UP_NANOS: u64 = 1_000_000;
const BURST: u64 = 8;
/// It sleeps this much longer than it must, so that several packets share a system call.
const SLACK_NANOS: u64 = 250_000;
/// UC gets no answers, so a long message takes this long to fill its peer's buffer.
const UC_FILL_NANOS: u32 = 4_000_000;

#[derive(Default)]
pub(super) struct Window {
    pub peer: PeerIndex,
    size: u16,
    /// Signs of congestion about this many more packets have been acted on.
    recovering: u16,
    /// A responder has no window, so a long READ is asked for in pieces of 2 to this power packets.
    piece: u8,
    /// A retry must stay inside its original, so this holds for the packets that were sent before `piece` changed.
    former_piece: u8,
    former_packets: u16,
    gap_nanos: u32,
    release_at: Instant,
}

fn packets(buffer: u32, qp: &Common) -> u32 {
    buffer / (qp.mtu() + PACKET_OVERHEAD)
}

impl Window {
    pub fn new(qp: &Common, store: &mut Store<'_>) -> Self {
        let (path, mut window) = (&qp.settings.path, Self::default());
        if qp.is_reliable() {
            window.peer = store.peers.join((path.destination, path.udp_port), qp.settings.path_mtu);
            window.refresh(qp, store);
        } else if UC && let Some(buffer) = path.receive_buffer {
            window.gap_nanos = UC_FILL_NANOS / packets(buffer, qp).max(2 * BURST as u32);
        }
        window
    }

    /// Takes its share anew, since the peer's other queue pairs change that too.
    #[inline]
    pub fn refresh(&mut self, qp: &Common, store: &Store<'_>) {
        let Some(peer) = store.peers.get(self.peer) else { return };
        let room = if qp.uses_shm() {
            peer.share(qp.settings.path_mtu.packets(shm::WINDOW))
        } else {
            let buffer = qp.settings.path.receive_buffer.map_or(UNKNOWN_PEER, |buffer| peer.share(packets(buffer, qp)));
            let most =
                if peer.gap() > 0 { MOST_BUFFERED_IF_PACED } else { qp.settings.path_mtu.packets(MOST_BUFFERED) };
            buffer.min(most).saturating_add(peer.share(peer.in_transit))
        };
        self.size = peer.share(peer.window).min(room).clamp(1, LARGEST) as u16;
        self.gap_nanos = peer.gap();
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size.into()
    }

    /// Whether packets are outstanding that were sent before the last sign of congestion.
    #[inline]
    pub fn is_recovering(&self) -> bool {
        self.recovering > 0
    }

    /// READ data fills this device's own buffer, which all of its busy queue pairs share.
    pub fn size_for_reads(&self, qp: &Common, store: &Store<'_>) -> u32 {
        let in_transit = store.peers.get(self.peer).map_or(0, |peer| peer.share(peer.in_transit));
        let room = |buffer| (packets(buffer, qp) / store.senders.max(1)).saturating_add(in_transit);
        store.receive_buffer.filter(|_| !qp.uses_shm()).map_or(LARGEST, room).clamp(1, self.size.max(1).into())
    }

    /// After a timer, an ACK that covers two packets shows that none was lost.
    #[inline]
    pub fn ack_interval(&self, qp: &Common) -> u64 {
        u32::from(self.size / 4).clamp(2, self.longest_interval(qp)).into()
    }

    #[inline]
    fn longest_interval(&self, qp: &Common) -> u32 {
        if self.is_paced() { USUAL_INTERVAL } else { qp.settings.path_mtu.packets(UNPACED_INTERVAL) }
    }

    /// The size of a READ's pieces, this far after the oldest packet.
    pub fn read_piece(&self, ahead: u64) -> u32 {
        1 << if ahead < self.former_packets.into() { self.former_piece } else { self.piece }
    }

    /// Fits the pieces that follow the `outstanding` packets to the window.
    #[inline(never)]
    pub fn fit_pieces(&mut self, outstanding: u64, qp: &Common, store: &Store<'_>) {
        let size = self.size_for_reads(qp, store);
        let fills_window = size.div_ceil(qp.settings.max_rd_atomic.max(1).into()).next_power_of_two();
        let piece = (size / 2).min(self.longest_interval(qp)).max(fills_window).min(size).ilog2() as u8;
        if let (0, true, Ok(outstanding)) = (self.former_packets, piece != self.piece, outstanding.try_into()) {
            (self.former_piece, self.former_packets, self.piece) = (self.piece, outstanding, piece);
        }
    }

    /// `count` of the `outstanding` packets have been acknowledged.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn acknowledged(&mut self, count: u64, outstanding: u64, store: &mut Store<'_>) {
        let (short_count, was_recovering) = (count.try_into().unwrap_or(u16::MAX), self.recovering > 0);
        self.recovering = self.recovering.saturating_sub(short_count);
        self.former_packets = self.former_packets.saturating_sub(short_count);
        let Some(peer) = store.peers.get_mut(self.peer) else { return };
        peer.note_delivery(short_count.into(), store.now);
        if 2 * outstanding >= self.size()
            && !was_recovering
            && peer.share(peer.window) <= u32::from(self.size).min(LARGEST - 1)
        {
            peer.grow(short_count.into(), store.now);
        }
    }

    /// It acts once for each window that was sent.
    #[cold]
    pub fn shrink(&mut self, sign: Sign, outstanding: u64, qp: &Common, store: &mut Store<'_>) {
        if let (0, Some(peer)) = (self.recovering, store.peers.get_mut(self.peer)) {
            // A share is rounded down.
            peer.shrink(sign, (u32::from(self.size) + 1).saturating_mul(peer.senders.max(1)) - 1, store.now);
            self.recovering = outstanding.clamp(1, u16::MAX.into()) as u16;
            self.refresh(qp, store);
        }
    }

    #[inline]
    pub fn is_paced(&self) -> bool {
        PACES && self.gap_nanos > 0
    }

    #[inline]
    pub fn is_paused(&self, now: Instant) -> bool {
        PACES && now < self.release_at
    }

    #[inline]
    pub fn resumes_at(&self, now: Instant) -> Option<Instant> {
        self.is_paused(now).then(|| self.release_at.plus_nanos(SLACK_NANOS))
    }

    /// This many packets have just been sent, or asked for.
    #[inline]
    pub fn pace(&mut self, count: u64, now: Instant) {
        if self.is_paced() {
            let gap = u64::from(self.gap_nanos);
            let earliest = Instant::from_nanos(now.as_nanos().saturating_sub(CATCH_UP_NANOS.max(BURST * gap)));
            self.release_at = self.release_at.max(earliest).plus_nanos(count * gap);
        }
    }
}
