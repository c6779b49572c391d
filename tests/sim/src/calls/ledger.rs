//! Every request that was posted, and whether it has completed.

use std::fmt;

use verbcore_core::qp::QpState;
use verbcore_core::types::{Qpn, Transport};
use verbcore_core::verbs::{
    Completion, CompletionKind, Cq, Mr, Operation, Payload, Qp, QpInfo, SendFlags, SendRequest, Sge, Srq, Status,
};

use crate::violation::Verdict;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Send(Qp),
    Receive(Qp),
    Shared(Srq),
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Send(_) => "send queue",
            Self::Receive(_) => "receive queue",
            Self::Shared(_) => "shared receive queue",
        })
    }
}

struct Request {
    queue: Queue,
    list: Vec<Sge>,
    /// How much of its queue's depth it takes.
    slots: u64,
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
    fn on(queue: Queue, list: &[Sge], slots: u64) -> Self {
        let (kind, is_forgotten, has_ended) = Default::default();
        Self {
            queue,
            list: list.to_vec(),
            slots,
            home: None,
            is_signalled: true,
            kind,
            is_reliable: true,
            may_flush: true,
            is_forgotten,
            has_ended,
        }
    }

    fn completing_on(self, cq: Cq, qp: &QpInfo) -> Self {
        let is_reliable = qp.spec.transport == Transport::Rc;
        Self { home: Some((cq, qp.qpn)), is_reliable, may_flush: false, ..self }
    }

    /// After a success, a receive has got no more than it holds, and a READ or an atomic just that.
    fn can_have_length(&self, completion: &Completion) -> bool {
        let (length, own) = (u64::from(completion.length), Payload::List(&self.list).length());
        match completion.kind {
            _ if completion.status != Status::Success => true,
            CompletionKind::Recv => length <= own,
            CompletionKind::Read | CompletionKind::FetchAdd | CompletionKind::CompareSwap => length == own,
            _ => true,
        }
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

    pub fn add_send(&mut self, qp: Qp, info: &QpInfo, request: &SendRequest<'_>, slots: u64) {
        let kind = Some(match request.operation {
            Operation::Send => CompletionKind::Send,
            Operation::Write(_) => CompletionKind::Write,
            Operation::Read(_) => CompletionKind::Read,
            Operation::FetchAdd { .. } => CompletionKind::FetchAdd,
            _ => CompletionKind::CompareSwap,
        });
        let is_signalled = request.flags.contains(SendFlags::SIGNALLED);
        let posted = Request::on(Queue::Send(qp), request.payload.sges(), slots).completing_on(info.spec.send_cq, info);
        self.0.push(Request { kind, is_signalled, ..posted });
    }

    pub fn add_receive(&mut self, qp: Qp, info: &QpInfo, list: &[Sge], slots: u64) {
        self.0.push(Request::on(Queue::Receive(qp), list, slots).completing_on(info.spec.recv_cq, info));
    }

    pub fn add_shared(&mut self, srq: Srq, list: &[Sge], slots: u64) {
        self.0.push(Request::on(Queue::Shared(srq), list, slots));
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

    fn unfinished(&self) -> impl Iterator<Item = &Request> {
        self.0.iter().filter(|request| !request.has_ended)
    }

    /// How many slots of a queue may be taken.
    pub fn taken(&self, queue: Queue) -> u64 {
        let own = self.unfinished().filter(|request| request.queue == queue && !request.is_forgotten);
        own.map(|request| request.slots).sum()
    }

    /// How many completions may be in `cq`, or be on their way there.
    pub fn most_completions(&self, cq: Cq) -> usize {
        self.unfinished().filter(|request| request.home.is_none_or(|(home, _)| home == cq)).count()
    }

    pub fn queues_that_name(&self, mr: Mr) -> impl Iterator<Item = Queue> {
        let naming = self.unfinished().filter(move |request| request.list.iter().any(|sge| sge.mr == mr));
        naming.map(|request| request.queue)
    }

    pub fn has_sends(&self) -> bool {
        self.0.iter().any(|request| matches!(request.queue, Queue::Send(_)))
    }

    /// `may_lose` says whether earlier completions may have been lost from `cq`.
    pub fn complete(&mut self, cq: Cq, completion: &Completion, may_lose: bool) -> Verdict {
        let index = usize::try_from(completion.id).ok().filter(|index| *index < self.0.len());
        let index = index.ok_or_else(|| violation!("{completion:?} is for no request"))?;
        let (earlier, request) = self.0.split_at_mut(index);
        let request = &mut request[0];
        ensure!(!request.has_ended, "{completion:?} is repeated, or comes after a later one");
        ensure!(
            request.is_signalled || completion.status != Status::Success,
            "{completion:?} was not asked for: an unsignalled send completes only if it fails"
        );
        ensure!(request.can_end_as(completion), "{completion:?} has a status or a kind that its request cannot have");
        ensure!(request.can_have_length(completion), "{completion:?} has a length that its request cannot have");
        request.has_ended = true;
        let Some(home) = request.home else { return Ok(()) };
        ensure!(home == (cq, completion.qpn), "{completion:?} is on the wrong queue, or has the wrong QPN");
        for skipped in earlier.iter_mut().filter(|other| other.queue == request.queue && !other.has_ended) {
            let may_skip = !skipped.is_signalled || skipped.is_forgotten || may_lose;
            ensure!(may_skip, "{completion:?} comes before an earlier request's");
            skipped.has_ended = true;
        }
        Ok(())
    }

    /// For when all queue pairs have been flushed, and `cq` is empty.
    pub fn check_all_completed(&self, cq: Cq) -> Verdict {
        let is_owed = |request: &Request| request.is_signalled && !request.has_ended && !request.is_forgotten;
        let missing =
            self.0.iter().position(|request| request.home.is_some_and(|home| home.0 == cq) && is_owed(request));
        missing.map_or(Ok(()), |id| {
            Err(violation!("request {id}, on a {}, never completed, though ERR flushes it", self.0[id].queue))
        })
    }
}
