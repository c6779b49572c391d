//! Makes the next packet of the send queue.

use super::{Requester, Timer, psn_of};
use crate::mem::Node;
use crate::qp::QpState;
use crate::soft::common::Common;
use crate::soft::outgoing::{Outgoing, Source};
use crate::soft::store::{SendWork, Store};
use crate::verbs::{Operation, SendFlags, Status};
use crate::wire::{AtomicEth, Deth, PacketKind, Position, Reth};

impl Requester {
    /// The request whose next packet may go out now.
    #[inline]
    pub fn sendable(&self, qp: &Common, store: &Store<'_>) -> Option<Node> {
        let node = self.cursor?;
        let work = &store.sends.pool[node];
        let state_allows = qp.state == QpState::Rts || (qp.state == QpState::Sqd && work.first < self.sent);
        let allowed = state_allows && !self.stalled && (!qp.is_reliable() || self.flow_allows(work, qp, store));
        allowed.then_some(node)
    }

    #[inline]
    fn flow_allows(&self, work: &SendWork, qp: &Common, store: &Store<'_>) -> bool {
        let fenced = work.flags.contains(SendFlags::FENCE) && self.next == work.first && self.fetches_in_flight > 0;
        if fenced || matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return false;
        }
        let mut end = self.next + 1;
        if work.operation.fetches() {
            // Posting needs a depth above 0, but SQD can lower it afterwards.
            if self.fetches_in_flight >= u32::from(qp.settings.max_rd_atomic.max(1)) {
                return false;
            }
            end = self.piece_end(work, self.next);
        }
        // With no answer on its way, a full window would never open.
        end <= self.window_end(store) || self.solicited <= self.unacked
    }

    #[inline]
    fn window_end(&self, store: &Store<'_>) -> u64 {
        self.unacked + if self.probe.is_some() { 0 } else { self.window.size(store.senders) }
    }

    #[inline]
    pub fn poll_transmit(&mut self, qp: &mut Common, store: &mut Store<'_>) -> Option<Outgoing> {
        let node = self.sendable(qp, store)?;
        if !store.regions.are_registered(store.sends.sges(node)) {
            if self.queue.front() == Some(node) {
                self.fail(Status::LocalProtection, qp, store);
            } else {
                self.stalled = true;
            }
            return None;
        }
        let work = &store.sends.pool[node];
        let (start, fetches) = (self.next, work.operation.fetches());
        let end = if fetches { self.piece_end(work, start) } else { start + 1 };
        let mut outgoing = build(work, node, start, end, qp);
        let finished = end == work.end();
        if finished {
            self.cursor = store.sends.pool.next(node);
        }
        let is_new = start >= self.sent;
        store.counters.retransmits += u64::from(!is_new);
        (self.next, self.sent) = (end, self.sent.max(end));

        if !qp.is_reliable() {
            self.unacked = end;
            if finished {
                self.retire(Status::Success, qp, store);
            }
        } else if finished || fetches || self.wants_ack(store) {
            outgoing.headers.bth.ack_request = true;
            self.solicited = end;
            self.fetches_in_flight += u32::from(fetches);
            if is_new {
                self.round_trip.start(start, store.now);
            }
            self.start_timer(qp, store);
        }
        Some(outgoing)
    }

    #[inline]
    fn wants_ack(&self, store: &Store<'_>) -> bool {
        self.next >= self.window_end(store)
            || self.next - self.solicited.max(self.unacked) >= self.window.ack_interval()
    }
}

/// The one packet that stands for the PSNs from `start` to `end` of a request.
#[inline]
fn build(work: &SendWork, node: Node, start: u64, end: u64, qp: &Common) -> Outgoing {
    let offset = (start - work.first) as u32 * qp.mtu();
    let length = (work.length - offset).min((end - start) as u32 * qp.mtu());
    let (kind, reth, atomic) = match work.operation {
        Operation::Send => (PacketKind::Send, None, None),
        Operation::Write(remote) => {
            (PacketKind::Write, (start == work.first).then_some(Reth { remote, length: work.length }), None)
        }
        Operation::Read(remote) => {
            (PacketKind::ReadRequest, Some(Reth { remote: remote.plus(offset.into()), length }), None)
        }
        Operation::FetchAdd { remote, add } => {
            (PacketKind::FetchAdd, None, Some(AtomicEth { remote, swap_or_add: add, compare: 0 }))
        }
        Operation::CompareSwap { remote, compare, swap } => {
            (PacketKind::CompareSwap, None, Some(AtomicEth { remote, swap_or_add: swap, compare }))
        }
    };
    let position =
        if kind.has_payload() { Position::new(start == work.first, end == work.end()) } else { Position::Only };
    let immediate = work.immediate.filter(|_| position.ends());
    let mut headers = qp.headers(kind, position, immediate.is_some(), psn_of(start));
    (headers.reth, headers.atomic, headers.immediate) = (reth, atomic, immediate);
    let completes_receive = position.ends() && (kind == PacketKind::Send || immediate.is_some());
    headers.bth.solicited = completes_receive && work.flags.contains(SendFlags::SOLICITED);

    let mut outgoing = Outgoing::without_payload(qp.route(), headers);
    if let Some(addressee) = &work.addressee {
        outgoing.route = addressee.route;
        outgoing.headers.bth.destination = addressee.qpn;
        outgoing.headers.deth = Some(Deth { qkey: addressee.qkey.or_own(qp.qkey()), source: qp.qpn });
    }
    if kind.has_payload() {
        (outgoing.source, outgoing.length) = (Source::Request { node, offset }, length);
    }
    outgoing
}
