//! Makes the next packet of the send queue.

use core::ops::Range;

use super::{Requester, Stage, Timer, psn_of};
use crate::features::{ATOMICS, FETCHES, READ_REQUESTER, UC};
use crate::mem::Node;
use crate::qp::QpState;
use crate::soft::common::Common;
use crate::soft::config::{BATCHING, WINDOWS};
use crate::soft::shm;
use crate::soft::store::{Addressee, Described, Outgoing, Place, SendWork, Source, Store};
use crate::verbs::{Operation, SendFlags, Status};
use crate::wire::{AtomicEth, Bth, Deth, Opcode, PacketKind, Position, Reth, Sender};

/// Behind that many bytes, a system call costs less than their copy.
const LONGEST_HELD: u32 = 4096;
/// A longer WRITE fills its own sends.
const LONGEST_PADDED: u32 = 256 << 10;
/// One ACK covers up to eight of its messages.
const MOST_IN_PING_PONG: u32 = 9;

impl Requester {
    /// The request whose next packet may go out now.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn sendable(&self, qp: &Common, store: &Store<'_>) -> Option<Node> {
        let node = self.cursor?;
        let work = &store.sends.pool[node];
        if WINDOWS && work.packets == 0 {
            return (qp.state == QpState::Rts && self.queue.front() == Some(node)).then_some(node);
        }
        let state_allows = qp.state == QpState::Rts || (qp.state == QpState::Sqd && work.first < self.sent);
        let allowed = state_allows
            && !self.stalled
            && !self.window.is_paused(store.now)
            && (!qp.is_reliable() || self.flow_allows(work, qp, store));
        allowed.then_some(node)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn flow_allows(&self, work: &SendWork, qp: &Common, store: &Store<'_>) -> bool {
        let fenced =
            FETCHES && work.flags.contains(SendFlags::FENCE) && self.next == work.first && self.fetches_in_flight > 0;
        if fenced || matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return false;
        }
        let (mut end, mut size) = (self.next + 1, self.window.size());
        if work.fetches() {
            // Posting needs a depth above 0, but SQD can lower it afterwards.
            if self.fetches_in_flight >= u16::from(qp.settings.max_rd_atomic.max(1)) {
                return false;
            }
            (end, size) = (self.piece_end(work, self.next), self.window.size_for_reads(qp, store).into());
        }
        // With no answer on its way, a full window would never open.
        end <= self.window_end(size) || self.solicited <= self.unacked
    }

    #[inline]
    fn window_end(&self, size: u64) -> u64 {
        self.unacked + if self.probe.is_some() { 0 } else { size }
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.cursor.is_some()
    }

    /// Whether the newest request is a short one behind more than a ping-pong ever has in flight.
    #[inline]
    pub fn is_streaming(&self, store: &Store<'_>) -> bool {
        let is_short = |node| store.sends.pool[node].length <= LONGEST_HELD;
        BATCHING
            && self.queue.len() > MOST_IN_PING_PONG
            && self.sent > self.unacked
            && self.queue.back().is_some_and(is_short)
    }

    /// Also returns whether the packet asks for an answer.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn poll_transmit(&mut self, qp: &mut Common, store: &mut Store<'_>) -> Option<(Described, bool)> {
        let node = self.sendable(qp, store)?;
        let is_new_on_rc = self.next == self.sent && qp.is_reliable() && !self.is_in(Stage::Resending);
        if BATCHING && is_new_on_rc && store.sends.pool[node].is_short_send() {
            self.next_packet::<true>(node, qp, store)
        } else {
            self.next_packet::<false>(node, qp, store)
        }
    }

    /// The commonest packet gets a copy of the code in which its kind is a constant.
    #[inline(always)]
    fn next_packet<const IS_NEW_SHORT_SEND: bool>(
        &mut self,
        node: Node,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Option<(Described, bool)> {
        let (work, sges) = (&store.sends.pool[node], store.sends.sges(node));
        let work = if IS_NEW_SHORT_SEND { &work.as_short_send(self.next) } else { work };
        let is_reliable = IS_NEW_SHORT_SEND || qp.is_reliable();
        if WINDOWS && work.packets == 0 {
            self.run_local(node, qp, store);
            return None;
        }
        if !store.regions.are_registered(sges) {
            self.stall(node, qp, store);
            return None;
        }
        let (start, fetches) = (self.next, work.fetches());
        if start == self.unacked {
            self.window.refresh(qp, store);
        }
        if fetches && start == self.sent {
            self.window.fit_pieces(start - self.unacked, qp, store);
        }
        let end = if fetches { self.piece_end(work, start) } else { self.packet_end(work, qp, store) };
        let (finished, is_new) = (end == work.end(), IS_NEW_SHORT_SEND || start >= self.sent);
        if finished {
            self.cursor = store.sends.pool.next(node);
        }
        (self.next, self.sent) = (end, self.sent.max(end));

        // Only a long UC message can overrun its peer by itself.
        if is_reliable || (UC && work.packets > 1) {
            self.window.pace(end - start, store.now);
        }

        let has_filled_hole = !IS_NEW_SHORT_SEND && self.has_filled_hole(qp, &mut store.repairs);
        let asks = is_reliable && (finished || fetches || has_filled_hole || self.wants_ack(qp));
        let offset = (start - work.first) as u32 * qp.mtu();
        let described = describe(work, start..end, offset, asks, qp, store.outgoing);
        if is_new {
            qp.tally.count(|counts| counts.bytes_sent += store.outgoing.headers.payload().len() as u64);
        } else {
            store.counters.count(|all| all.retransmits += 1);
            qp.tally.count(|counts| counts.retransmits += 1);
        }
        if BATCHING && end - start > 1 {
            store.outgoing.mtu = qp.settings.path_mtu;
            store.outgoing.confirmed = is_reliable.then_some(psn_of(self.unacked));
        }
        if matches!(work.operation, Operation::Write(_)) && self.pads(work, qp, store) {
            store.outgoing.headers.pad_to_first(qp.mtu());
        }
        store.outgoing.source = match sges {
            [sge] => Source::Region { place: Place::within(sge, offset), is_steady: is_new },
            _ => Source::Request { node, offset },
        };
        if asks {
            self.solicited = end;
            self.fetches_in_flight += u16::from(fetches);
            if is_new {
                self.round_trip.start(start, store.now);
            }
            self.start_timer(qp, store);
            if has_filled_hole {
                self.seek_next_hole(qp, store);
            }
        } else if !is_reliable {
            self.unacked = end;
            qp.tally.count(|counts| counts.acknowledged_at = store.now);
            if finished {
                self.retire(Status::Success, qp, store);
            }
        }
        Some((described, asks))
    }

    /// Whether each packet of a WRITE is made as long as its first, so that the next WRITE can join its segmented send.
    #[inline]
    fn pads(&self, work: &SendWork, qp: &Common, store: &Store<'_>) -> bool {
        let is_segmented = BATCHING && store.room_in_batch > 1 && !qp.uses_shm() && !self.window.is_paced();
        is_segmented && qp.peer == Sender::Fixed && work.packets > 1 && work.length <= LONGEST_PADDED
    }

    /// The PSN after those that the next packet of a SEND or a WRITE stands for.
    #[inline(always)]
    fn packet_end(&self, work: &SendWork, qp: &Common, store: &Store<'_>) -> u64 {
        // On a network, a resend fills exactly its hole, and a pace spreads packets out.
        if !BATCHING || work.packets == 1 || (!qp.uses_shm() && (self.next < self.sent || self.window.is_paced())) {
            return self.next + 1;
        }
        let mut limit = work.end();
        if qp.is_reliable() {
            limit = limit.min(self.window_end(self.window.size()));
            if !qp.uses_shm() {
                limit = limit.min(self.solicited.max(self.unacked) + self.window.ack_interval(qp));
            }
        }
        limit.clamp(self.next + 1, self.next + u64::from(qp.widest_span(false, store.room_in_batch)))
    }

    /// A region of the request has gone.
    #[cold]
    fn stall(&mut self, node: Node, qp: &mut Common, store: &mut Store<'_>) {
        if self.queue.front() == Some(node) {
            self.fail(Status::LocalProtection, qp, store);
        } else {
            self.stalled = true;
        }
    }

    #[inline]
    fn wants_ack(&self, qp: &Common) -> bool {
        self.next >= self.window_end(self.window.size())
            || self.next - self.solicited.max(self.unacked) >= self.window.ack_interval(qp)
    }
}

/// The headers of the one packet that stands for these PSNs of a request, and starts at its byte `offset`.
#[inline(always)]
fn describe(
    work: &SendWork,
    packets: Range<u64>,
    offset: u32,
    asks: bool,
    qp: &Common,
    outgoing: &mut Outgoing,
) -> Described {
    let length = (work.length - offset).min((packets.end - packets.start) as u32 * qp.mtu());
    let in_message = Position::new(packets.start == work.first, packets.end == work.end());
    let (kind, position, payload) = match work.operation {
        Operation::Write(_) => (PacketKind::Write, in_message, length),
        Operation::Read(_) if READ_REQUESTER => (PacketKind::ReadRequest, Position::Only, 0),
        Operation::FetchAdd { .. } if ATOMICS => (PacketKind::FetchAdd, Position::Only, 0),
        Operation::CompareSwap { .. } if ATOMICS => (PacketKind::CompareSwap, Position::Only, 0),
        _ => (PacketKind::Send, in_message, length),
    };
    let mut immediate = work.immediate.filter(|_| position.ends());
    let mut bth = Bth { ack_request: asks, ..qp.bth(kind, position, immediate.is_some(), psn_of(packets.start)) };
    if work.flags.contains(SendFlags::SOLICITED) {
        bth.solicited = position.ends() && (kind == PacketKind::Send || immediate.is_some());
    }
    if qp.uses_shm() && work.flags.contains(SendFlags::IN_ANY_ORDER) {
        bth.reserved = shm::IN_ANY_ORDER;
    }
    if let Operation::SendAndInvalidate(key) = work.operation
        && WINDOWS
        && position.ends()
    {
        (bth.opcode, immediate) = (Opcode::invalidating(position), Some(key.0));
    }
    let described = match work.addressee.first().and_then(Option::as_ref) {
        None => outgoing.start(qp.route(), &bth, payload),
        Some(addressee) => {
            describe_datagram(addressee, Bth { destination: addressee.qpn, ..bth }, payload, qp, outgoing)
        }
    };
    if BATCHING && payload > 0 {
        outgoing.span = (packets.end - packets.start) as u32;
    }
    let headers = &mut outgoing.headers;
    match work.operation {
        Operation::Write(remote) => headers.push(position.starts().then_some(Reth { remote, length: work.length })),
        Operation::Read(remote) if READ_REQUESTER => {
            headers.push(Some(Reth { remote: remote.plus(offset.into()), length }))
        }
        Operation::FetchAdd { remote, add } if ATOMICS => {
            headers.push(Some(AtomicEth { remote, swap_or_add: add, compare: 0 }))
        }
        Operation::CompareSwap { remote, compare, swap } if ATOMICS => {
            headers.push(Some(AtomicEth { remote, swap_or_add: swap, compare }))
        }
        _ => {}
    }
    headers.push(immediate);
    described
}

#[inline(never)]
fn describe_datagram(to: &Addressee, bth: Bth, payload: u32, qp: &Common, outgoing: &mut Outgoing) -> Described {
    let described = outgoing.start(to.route, &bth, payload);
    outgoing.headers.push(Some(Deth { qkey: to.qkey.or_own(qp.qkey()), source: qp.qpn }));
    described
}
