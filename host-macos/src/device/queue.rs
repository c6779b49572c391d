//! The record of requests, from their post until their completion is polled.

use std::collections::VecDeque;

use verbcore_core::qp::{QpSettings, QpState};
use verbcore_core::types::Qpn;
use verbcore_core::verbs::{Completion, CompletionKind, Mr, QpSpec, Sge, Status};

use super::Table;
use crate::hardware::{FRAME, Hardware, Wire};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Receive,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub id: u64,
    pub sge: Sge,
    pub is_signalled: bool,
}

impl Request {
    pub fn frames(&self) -> u32 {
        self.sge.length.div_ceil(FRAME)
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Those that have not completed, oldest first.
    pub requests: VecDeque<Request>,
    /// Theirs, and those of completions that have not been polled. The driver may take more than
    /// it has room for, and corrupt them.
    pub frames: u32,
    completed: u64,
}

impl Queue {
    /// What the driver is given as the id of the request at this place.
    pub fn ticket(&self, side: Side, place: usize) -> u64 {
        2 * (self.completed + place as u64) + side as u64
    }
}

/// A completion that waits to be polled, and what that will free.
pub(super) struct Done {
    pub completion: Completion,
    pub qp: u64,
    pub side: Side,
    pub frames: u32,
}

#[derive(Default)]
pub(super) struct CompletionQueue {
    pub done: VecDeque<Done>,
    pub is_armed: bool,
    pub has_event: bool,
}

pub(super) struct QueuePair {
    pub handle: u64,
    pub qpn: Qpn,
    pub spec: QpSpec,
    pub state: QpState,
    pub settings: QpSettings,
    /// Gone once it has failed.
    pub wire: Option<Wire>,
    /// Whether the driver has been asked for RTR, which must happen only once.
    pub is_spent: bool,
    pub queues: [Queue; 2],
}

impl QueuePair {
    pub fn queue(&mut self, side: Side) -> &mut Queue {
        &mut self.queues[side as usize]
    }

    pub fn names(&self, mr: Mr) -> bool {
        self.queues.iter().flat_map(|queue| &queue.requests).any(|request| request.sge.mr == mr)
    }

    /// Takes one of the driver's completions. Only its id, status and length are known to be filled
    /// in, and after a failure not even its id.
    pub fn take(&mut self, found: &Completion, cqs: &mut Table<CompletionQueue>) -> Status {
        const GENERAL_ERROR: Status = Status::Other(21);
        let side = if found.id.is_multiple_of(2) { Side::Send } else { Side::Receive };
        let queue = self.queue(side);
        let is_due = found.id == queue.ticket(side, 0);
        let Some(request) = queue.requests.front().filter(|_| is_due) else {
            let status = if found.status == Status::Success { GENERAL_ERROR } else { found.status };
            _ = self.complete(Side::Receive, status, 0, cqs) || self.complete(Side::Send, status, 0, cqs);
            return status;
        };
        // Lengths may differ inside the last frame, and then the message can be the longer.
        let is_cut = found.status == Status::Success && found.length > request.sge.length;
        let status = if is_cut { Status::LocalLength } else { found.status };
        self.complete(side, status, found.length, cqs);
        status
    }

    /// Ends the oldest request of one queue, and says whether there was one.
    fn complete(&mut self, side: Side, status: Status, length: u32, cqs: &mut Table<CompletionQueue>) -> bool {
        let queue = self.queue(side);
        let Some(request) = queue.requests.pop_front() else { return false };
        queue.completed += 1;
        if status == Status::Success && !request.is_signalled {
            queue.frames -= request.frames();
            return true;
        }
        let (cq, kind) = match side {
            Side::Send => (self.spec.send_cq, CompletionKind::Send),
            Side::Receive => (self.spec.recv_cq, CompletionKind::Recv),
        };
        let mut completion = Completion::default();
        (completion.id, completion.status, completion.qpn) = (request.id, status, self.qpn);
        (completion.kind, completion.length) = (kind, length);
        let cq = cqs.get_mut(&cq.to_bits()).expect("a completion queue outlives its queue pairs");
        cq.done.push_back(Done { completion, qp: self.handle, side, frames: request.frames() });
        cq.has_event |= std::mem::take(&mut cq.is_armed);
        true
    }

    /// Enters ERR, which the driver is never told. Its queue pair is destroyed instead, and so lets go of the buffers.
    pub fn fail(&mut self, hardware: &mut Hardware, cqs: &mut Table<CompletionQueue>) {
        self.state = QpState::Error;
        // If the driver refuses, destroying this queue pair tries again.
        self.wire.take_if(|wire| hardware.destroy_wire(wire).is_ok());
        for side in [Side::Send, Side::Receive] {
            while self.complete(side, Status::Flushed, 0, cqs) {}
        }
    }

    /// Drops its requests, and its completions that were not polled.
    pub fn discard(&mut self, cqs: &mut Table<CompletionQueue>) {
        self.queues = Default::default();
        cqs.values_mut().for_each(|cq| cq.done.retain(|done| done.qp != self.handle));
    }
}
