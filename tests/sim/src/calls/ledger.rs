//! Every request that was posted, and whether it has completed.

use verbcore_core::qp::QpState;
use verbcore_core::types::{Qpn, Transport};
use verbcore_core::verbs::{
    Completion, CompletionKind, Cq, Operation, Qp, QpInfo, SendFlags, SendRequest, Srq, Status,
};

use crate::violation::Verdict;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Send(Qp),
    Receive(Qp),
    Shared(Srq),
}

struct Request {
    queue: Queue,
    /// Where it completes. For a shared receive that is not known.
    home: Option<(Cq, Qpn)>,
    is_signalled: bool,
    /// What a success must say that it was. `None` for a receive.
    kind: Option<CompletionKind>,
    is_reliable: bool,
    /// Its queue pair was seen in a state that flushes it.
    may_flush: bool,
    /// A reset came after it. Its completion may have been queued by then, or never will be.
    is_forgotten: bool,
    has_ended: bool,
}

impl Request {
    /// A shared receive, which may end on any queue pair.
    fn on(queue: Queue) -> Self {
        let (kind, is_forgotten, has_ended) = Default::default();
        Self {
            queue,
            home: None,
            is_signalled: true,
            kind,
            is_reliable: true,
            may_flush: true,
            is_forgotten,
            has_ended,
        }
    }

    fn of(queue: Queue, cq: Cq, qp: &QpInfo) -> Self {
        let is_reliable = qp.spec.transport == Transport::Rc;
        Self { home: Some((cq, qp.qpn)), is_reliable, may_flush: false, ..Self::on(queue) }
    }

    fn can_end_as(&self, completion: &Completion) -> bool {
        use Status::*;
        match (completion.status, self.kind) {
            (Success, Some(kind)) => completion.kind == kind,
            (Success, None) => matches!(completion.kind, CompletionKind::Recv | CompletionKind::RecvWrite),
            (Flushed, _) => self.may_flush,
            (LocalProtection, _) | (LocalLength, None) => true,
            (RemoteInvalidRequest, _) | (LocalAccess, None) => self.is_reliable,
            (RemoteAccess | RemoteOperation | RetryExceeded | RnrRetryExceeded, Some(_)) => self.is_reliable,
            _ => false,
        }
    }
}

/// A request's id is its place in the list.
#[derive(Default)]
pub(super) struct Ledger(Vec<Request>);

impl Ledger {
    pub fn next_id(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn add_send(&mut self, qp: Qp, info: &QpInfo, request: &SendRequest<'_>) {
        let kind = Some(match request.operation {
            Operation::Send => CompletionKind::Send,
            Operation::Write(_) => CompletionKind::Write,
            Operation::Read(_) => CompletionKind::Read,
            Operation::FetchAdd { .. } => CompletionKind::FetchAdd,
            _ => CompletionKind::CompareSwap,
        });
        let is_signalled = request.flags.contains(SendFlags::SIGNALLED);
        self.0.push(Request { kind, is_signalled, ..Request::of(Queue::Send(qp), info.spec.send_cq, info) });
    }

    pub fn add_receive(&mut self, qp: Qp, info: &QpInfo) {
        self.0.push(Request::of(Queue::Receive(qp), info.spec.recv_cq, info));
    }

    pub fn add_shared(&mut self, srq: Srq) {
        self.0.push(Request::on(Queue::Shared(srq)));
    }

    pub fn note_state(&mut self, qp: Qp, state: QpState) {
        let flushed: &[Queue] = match state {
            QpState::Sqe => &[Queue::Send(qp)],
            QpState::Error => &[Queue::Send(qp), Queue::Receive(qp)],
            _ => return,
        };
        self.0.iter_mut().for_each(|request| request.may_flush |= flushed.contains(&request.queue));
    }

    pub fn forget(&mut self, qp: Qp) {
        let is_its = |request: &&mut Request| [Queue::Send(qp), Queue::Receive(qp)].contains(&request.queue);
        self.0.iter_mut().filter(is_its).for_each(|request| request.is_forgotten = true);
    }

    /// How many slots of a queue may be taken.
    pub fn outstanding(&self, queue: Queue) -> usize {
        self.0.iter().filter(|request| request.queue == queue && !request.has_ended && !request.is_forgotten).count()
    }

    pub fn most_completions(&self, cq: Cq) -> usize {
        self.0.iter().filter(|request| request.home.is_none_or(|(home, _)| home == cq)).count()
    }

    pub fn has_sends(&self) -> bool {
        self.0.iter().any(|request| matches!(request.queue, Queue::Send(_)))
    }

    pub fn complete(&mut self, cq: Cq, completion: &Completion) -> Verdict {
        let index = usize::try_from(completion.id).ok().filter(|index| *index < self.0.len());
        let index = index.ok_or_else(|| violation!("{completion:?} is for no request"))?;
        let (earlier, request) = self.0.split_at_mut(index);
        let request = &mut request[0];
        ensure!(!request.has_ended, "{completion:?} is repeated, or comes after a later one");
        ensure!(request.is_signalled || completion.status != Status::Success, "{completion:?} was not asked for");
        ensure!(request.can_end_as(completion), "{completion:?} has a status or a kind that its request cannot have");
        request.has_ended = true;
        let Some(home) = request.home else { return Ok(()) };
        ensure!(home == (cq, completion.qpn), "{completion:?} is on the wrong queue, or has the wrong QPN");
        for skipped in earlier.iter_mut().filter(|other| other.queue == request.queue && !other.has_ended) {
            ensure!(!skipped.is_signalled || skipped.is_forgotten, "{completion:?} comes before an earlier request's");
            skipped.has_ended = true;
        }
        Ok(())
    }

    /// For when all queue pairs have been flushed, and `cq` is empty.
    pub fn check_all_completed(&self, cq: Cq) -> Verdict {
        let is_owed = |request: &Request| request.is_signalled && !request.has_ended && !request.is_forgotten;
        let missing =
            self.0.iter().position(|request| request.home.is_some_and(|home| home.0 == cq) && is_owed(request));
        missing.map_or(Ok(()), |id| Err(violation!("request {id} never completed")))
    }
}
