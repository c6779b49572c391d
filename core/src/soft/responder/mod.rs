//! The receive queue: it executes a peer's requests, and answers them.

mod deliver;
mod fetch;
mod hold;
mod predicted;
mod reliable;
mod replies;
#[cfg(test)]
mod tests;
mod unreliable;

use deliver::Message;
use hold::{Ack, Rhythm};

use super::common::{Common, QpEvent};
use super::shm::ShmFlags;
use super::store::{ReceiveQueue, Store};
use crate::features::UC;
use crate::mem::{Fifo, Node, PartialWord};
use crate::qp::QpState;
use crate::types::{Msn, Psn};
use crate::verbs::{Completion, CompletionKind, DropReason, Status};
use crate::wire::{Datagram, HiddenFields, Syndrome, View};

/// Why a request was not executed. What follows depends on the transport.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    NoReceive,
    ReceiveTooSmall,
    ReceiveRegionGone,
    Invalid,
    Access,
    /// The sender took the payload back while it was being copied.
    Withdrawn,
}

impl From<Fault> for DropReason {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NoReceive => Self::NoReceive,
            Fault::ReceiveTooSmall => Self::ReceiveTooSmall,
            Fault::ReceiveRegionGone => Self::ReceiveRegionGone,
            Fault::Invalid => Self::InvalidRequest,
            Fault::Access | Fault::Withdrawn => Self::AccessDenied,
        }
    }
}

#[derive(Default)]
pub(super) struct Responder {
    pub queue: ReceiveQueue,
    /// The receive that a message has taken.
    receive: Option<Node>,
    message: Option<Message>,
    partial: PartialWord,
    expected: Psn,
    msn: Msn,
    /// The latest READs and atomics, oldest first.
    records: Fifo,
    /// How many of those have a reply to send.
    unsent_replies: u8,
    ack: Ack,
    nak: Option<(Psn, Syndrome)>,
    /// The expected PSN has had its NAK, so later ones are dropped in silence.
    silenced: bool,
    rhythm: Rhythm,
    established: bool,
    /// Whether a request has come with a mark of congestion, which the peer has yet to hear of.
    pub owes_cnp: bool,
}

impl Responder {
    #[inline(never)]
    pub fn new() -> Self {
        Self::default()
    }

    /// INIT to RTR.
    pub fn start(&mut self, qp: &Common) {
        self.expected = qp.settings.rq_psn;
    }

    /// `hidden` has the true values, where the datagram has a guess.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn handle_request(
        &mut self,
        datagram: &Datagram<'_>,
        hidden: HiddenFields,
        packet: &View<'_>,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        if !core::mem::replace(&mut self.established, true) && qp.state == QpState::Rtr && !qp.is_datagram() {
            qp.raise(QpEvent::Established, store);
        }
        match packet.info {
            info if qp.is_reliable() => self.handle_reliable(packet, info, qp, store),
            Some(_) if qp.is_datagram() => {
                let envelope = hidden.apply_to(&datagram.envelope);
                self.handle_datagram(&Datagram { envelope, ..*datagram }, packet, qp, store)
            }
            Some(info) if UC => self.handle_unreliable(packet, info, qp, store),
            _ => Err(DropReason::WrongTransport),
        }
    }

    #[inline]
    fn take_receive(&mut self, qp: &Common, store: &mut Store<'_>) -> Result<Node, Fault> {
        if self.receive.is_none() {
            self.receive = store.receives.take(&mut self.queue, qp.srq());
        }
        self.receive.ok_or(Fault::NoReceive)
    }

    /// Its receive serves the next message, which in a shared queue may be another queue pair's.
    fn abandon_message(&mut self, qp: &Common, store: &mut Store<'_>) {
        self.message = None;
        if let Some(node) = self.receive.take() {
            store.receives.give_back(node, &mut self.queue, qp.srq());
        }
    }

    /// Completes the receive in use. Returns false if there is none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn complete(&mut self, completion: Completion, solicited: bool, qp: &mut Common, store: &mut Store<'_>) -> bool {
        let Some(node) = self.receive.take() else { return false };
        let id = store.receives.finish(node, &mut self.queue, qp.srq(), &mut store.regions);
        qp.complete_receive(Completion { id, ..completion }, solicited, store);
        true
    }

    /// Fails the queue pair. The receive in use says why, or else an event does.
    #[cold]
    fn fail(&mut self, fault: Fault, qp: &mut Common, store: &mut Store<'_>) {
        let (status, event) = match fault {
            Fault::ReceiveTooSmall => (Status::LocalLength, QpEvent::InvalidRequest),
            Fault::ReceiveRegionGone => (Status::LocalProtection, QpEvent::Fatal),
            Fault::Access => (Status::LocalAccess, QpEvent::AccessViolation),
            Fault::Invalid | Fault::NoReceive | Fault::Withdrawn => {
                (Status::RemoteInvalidRequest, QpEvent::InvalidRequest)
            }
        };
        debug!("queue pair {} fails a request: {}", qp.qpn, status);
        if !self.complete(failed_receive(status), false, qp, store) {
            qp.raise(event, store);
        }
        qp.failing = Some(QpState::Error);
        qp.shm.set(ShmFlags::HAS_REFUSED_REQUEST, true);
    }

    /// Answers that are owed for executed requests still go out afterwards.
    pub fn flush(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        let flushed = failed_receive(Status::Flushed);
        self.message = None;
        self.complete(flushed, false, qp, store);
        while let Some(id) = store.receives.discard(&mut self.queue, &mut store.regions) {
            qp.complete_receive(Completion { id, ..flushed }, false, store);
        }
    }

    /// Forgets everything, without completions.
    pub fn reset(&mut self, qp: &Common, store: &mut Store<'_>) {
        self.abandon_message(qp, store);
        while store.receives.discard(&mut self.queue, &mut store.regions).is_some() {}
        self.keep_records(0, store);
        *self = Self::new();
    }
}

fn failed_receive(status: Status) -> Completion {
    Completion { status, kind: CompletionKind::Recv, ..Completion::default() }
}
