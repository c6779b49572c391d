//! The send queue's part of a queue pair's statistics.

use super::Requester;
use crate::qp::QpState;
use crate::soft::common::Common;
use crate::soft::store::{SendWork, Store};
use crate::soft::tally::measured;
use crate::verbs::{SendLimit, Statistics};

impl Requester {
    pub fn describe(&self, statistics: &mut Statistics, qp: &Common, store: &Store<'_>) {
        let (pool, mtu) = (&store.sends.pool, u64::from(qp.mtu()));
        let unacknowledged =
            |work: &SendWork| u64::from(work.length).saturating_sub(self.unacked.saturating_sub(work.first) * mtu);
        statistics.outstanding = Some(self.queue.len());
        statistics.outstanding_bytes = Some(pool.iter(&self.queue).map(|node| unacknowledged(&pool[node])).sum());
        statistics.packets = Some(self.sent.saturating_sub(qp.settings.sq_psn.get().into()));
        let Some(peer) = store.peers.get(self.window.peer) else { return };
        (statistics.rtt, statistics.min_rtt) = (measured(self.round_trip.smoothed()), measured(peer.min_rtt));
        statistics.window = Some(self.window.size() * mtu);
        if qp.state == QpState::Rts {
            statistics.limited_by = Some(self.limit(peer.share(peer.window), qp, store));
        }
    }

    /// `share` is its part of the congestion window.
    fn limit(&self, share: u32, qp: &Common, store: &Store<'_>) -> SendLimit {
        let fetches = self.cursor.is_some_and(|node| store.sends.pool[node].fetches());
        let size = if fetches { self.window.size_for_reads(qp, store).into() } else { self.window.size() };
        if qp.tally.is_refused() {
            SendLimit::ReceiverNotReady
        } else if self.is_probing() {
            SendLimit::Silence
        } else if self.cursor.is_none() {
            SendLimit::Program
        } else if fetches && self.fetches_in_flight >= qp.settings.max_rd_atomic.into() {
            SendLimit::ReadDepth
        } else if size < share.into() {
            SendLimit::SocketBuffer
        } else {
            SendLimit::CongestionWindow
        }
    }
}
