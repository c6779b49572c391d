//! Predicts which requests are posted.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::Transport;
use verbcore_core::verbs::{
    Destination, Features, Operation, Payload, Pd, Qp, QpInfo, RecvRequest, SendRequest, Sge, Srq,
};

use super::ledger::Queue;
use super::model::{Expect, Model};
use super::transitions::QKEY;
use super::{Entry, Kind, Work};
use crate::memory::noise;
use crate::violation::Verdict;

impl Model<'_> {
    fn list(&self, entries: &[Entry]) -> Vec<Sge> {
        entries.iter().map(|entry| self.regions.pick(entry.mr).slice(entry.offset, entry.length)).collect()
    }

    fn is_legal_list(&self, sges: &[Sge], most: u32, pd: Pd, is_written: bool) -> bool {
        let is_legal = |sge: &Sge| {
            self.regions.get(sge.mr).is_some_and(|region| {
                let is_inside = sge.offset as u128 + u128::from(sge.length) <= region.shadow.len() as u128;
                is_inside && region.pd == pd && (!is_written || region.access.contains(Access::LOCAL_WRITE))
            })
        };
        sges.len() <= most as usize && sges.iter().all(is_legal)
    }

    pub fn post_send(&mut self, qp: Qp, works: &[Work]) -> Verdict {
        let info = self.qps.get(qp).copied();
        let lists: Vec<_> = works.iter().map(|work| self.list(&work.entries)).collect();
        let parts = works.iter().zip(&lists).zip(self.ledger.next_id()..);
        let requests: Vec<_> = parts.map(|((work, list), id)| self.request(id, work, list, info.as_ref())).collect();
        let outcome = self.device.post_send(qp, &requests);
        let posted = outcome.err().map_or(requests.len(), |refused| refused.posted);

        for (index, request) in requests.iter().enumerate().take(posted + 1) {
            let expect = info.map_or(Expect::Refusal, |info| self.predict_send(qp, &info, request));
            let was_posted = expect.judge(if index < posted { Ok(()) } else { outcome })?.is_some();
            if let Some(info) = info.filter(|_| was_posted) {
                self.ledger.add_send(qp, &info, request);
            }
        }
        Ok(())
    }

    fn request<'a>(&self, id: u64, work: &Work, list: &'a [Sge], qp: Option<&QpInfo>) -> SendRequest<'a> {
        let remote = self.device.region(self.regions.pick(work.remote)).unwrap_or_default().remote;
        let operation = match work.kind {
            Kind::Send => Operation::Send,
            Kind::Write => Operation::Write(remote),
            Kind::Read => Operation::Read(remote),
            Kind::FetchAdd => Operation::FetchAdd { remote, add: 1 },
            Kind::CompareSwap => Operation::CompareSwap { remote, compare: 0, swap: 1 },
        };
        let payload = work.inline.map_or(Payload::List(list), |length| Payload::Inline(noise(id, length.into())));
        let mut request = SendRequest::new(id, operation, payload);
        (request.flags, request.immediate) = (work.flags, work.immediate.then_some(1));
        let addressed = qp.filter(|qp| (qp.spec.transport == Transport::Ud) != work.misaddressed);
        request.destination = addressed.map(|qp| Destination { ah: self.ahs.pick(work.ah), qpn: qp.qpn, qkey: QKEY });
        request
    }

    fn predict_send(&self, qp: Qp, info: &QpInfo, request: &SendRequest<'_>) -> Expect {
        let (spec, sges) = (&info.spec, request.payload.sges());
        let (is_inline, length) = match request.payload {
            Payload::Inline(bytes) => (true, bytes.len() as u64),
            _ => (false, sges.iter().map(|sge| u64::from(sge.length)).sum()),
        };
        let can_fetch = spec.transport == Transport::Rc && !is_inline && request.immediate.is_none();
        let (suits_operation, fetches, mut needs) = match request.operation {
            Operation::Send => (true, false, Features::empty()),
            Operation::Write(_) => (spec.transport != Transport::Ud, false, Features::WRITE),
            Operation::Read(_) => (can_fetch, true, Features::READ),
            _ => (can_fetch && length == 8, true, Features::ATOMICS),
        };
        needs.set(Features::IMMEDIATE, request.immediate.is_some());
        needs.set(Features::EMPTY_MESSAGES, length == 0);
        let is_addressed = match request.destination {
            Some(to) if spec.transport == Transport::Ud => {
                let mtu = self.device.port(self.path.port).map_or(0, |port| port.mtu.bytes());
                self.ahs.get(to.ah) == Some(&spec.pd) && length <= mtu.into()
            }
            to => to.is_none() && spec.transport != Transport::Ud,
        };
        let is_legal = matches!(info.state, QpState::Rts | QpState::Sqd | QpState::Sqe | QpState::Error)
            && suits_operation
            && is_addressed
            && self.can.features.contains(needs)
            && (!is_inline || length <= spec.max_inline.into())
            && self.is_legal_list(sges, spec.max_send_sges, spec.pd, fetches);
        let has_room = self.ledger.outstanding(Queue::Send(qp)) < spec.send_depth as usize;
        Expect::new(is_legal && has_room, self.can.frame_size.is_none())
    }

    pub fn post_recv(&mut self, qp: Qp, entries: &[Entry]) -> Verdict {
        let (list, info) = (self.list(entries), self.qps.get(qp).copied());
        let expect = info.map_or(Expect::Refusal, |QpInfo { state, spec, .. }| {
            let takes_receives = state != QpState::Reset && spec.srq.is_none();
            let is_legal = takes_receives && self.is_legal_list(&list, spec.max_recv_sges, spec.pd, true);
            self.predict_receive(is_legal, Queue::Receive(qp), spec.recv_depth)
        });
        let outcome = self.device.post_recv(qp, &[RecvRequest::new(self.ledger.next_id(), &list[..])]);
        if let Some(((), info)) = expect.judge(outcome)?.zip(info) {
            self.ledger.add_receive(qp, &info);
        }
        Ok(())
    }

    pub fn post_srq_recv(&mut self, srq: Srq, entries: &[Entry]) -> Verdict {
        let list = self.list(entries);
        let expect = self.srqs.get(srq).map_or(Expect::Refusal, |spec| {
            self.predict_receive(
                self.is_legal_list(&list, spec.max_sges, spec.pd, true),
                Queue::Shared(srq),
                spec.depth,
            )
        });
        let outcome = self.device.post_srq_recv(srq, &[RecvRequest::new(self.ledger.next_id(), &list[..])]);
        if expect.judge(outcome)?.is_some() {
            self.ledger.add_shared(srq);
        }
        Ok(())
    }

    /// A receive's slot may be free before its completion is polled.
    fn predict_receive(&self, is_legal: bool, queue: Queue, depth: u32) -> Expect {
        Expect::new(is_legal, self.ledger.outstanding(queue) < depth as usize && self.can.frame_size.is_none())
    }
}
