//! What was posted in one direction of a connection, and what came of it.

use std::ops::Range;

use verbcore_core::types::Qpn;
use verbcore_core::verbs::{Completion, CompletionKind, Operation, Status};

use super::buffer::UNWRITTEN;
use super::step::LONGEST;
use super::{Op, Request, Setup};
use crate::memory::noise;

/// Two words for atomics, and one byte too few for a third.
pub(super) const WORDS_LENGTH: usize = 23;

pub(super) fn original_target() -> &'static [u8] {
    noise(u64::MAX, LONGEST)
}

pub(super) fn original_words() -> &'static [u8] {
    noise(u64::MAX - 1, WORDS_LENGTH)
}

pub(super) struct Posted {
    pub id: u64,
    /// As it was fitted to the transport.
    pub request: Request,
    pub operation: Operation,
    /// Where in the target or in the words it aims.
    pub offset: usize,
    /// The responder must refuse it, and on RC with this status.
    pub refusal: Option<Status>,
    /// It was posted in SQD, and the queue pair has not resumed.
    pub is_held: bool,
    /// A receive that is large enough was waiting for it.
    pub had_receive: bool,
    /// `None` until it ends, and for good if a reset came first.
    pub status: Option<Status>,
    /// What a READ or an atomic left in its buffer.
    pub fetched: Vec<u8>,
}

impl Posted {
    pub fn length(&self) -> usize {
        self.request.length.into()
    }

    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.length()
    }

    pub fn data(&self) -> &'static [u8] {
        noise(self.id, self.length())
    }

    pub fn immediate(&self) -> Option<u32> {
        self.request.immediate.then_some(!self.id as u32)
    }

    pub fn takes_receive(&self) -> bool {
        self.request.op == Op::Send || self.request.immediate
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(Status::Success)
    }

    /// Whether `receive` holds exactly this message, after `header` bytes.
    pub fn is_in(&self, receive: &Received, header: usize) -> bool {
        let Completion { kind, length, immediate, .. } = receive.completion;
        let has_data = match self.request.op {
            Op::Send => kind == CompletionKind::Recv && receive.data(header).starts_with(self.data()),
            _ => kind == CompletionKind::RecvWrite,
        };
        self.takes_receive() && has_data && length as usize == header + self.length() && immediate == self.immediate()
    }
}

impl std::fmt::Display for Posted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "request {} ({:?})", self.id, self.request)
    }
}

pub(super) struct Received {
    pub completion: Completion,
    pub contents: Vec<u8>,
}

impl Received {
    /// A shared receive may keep the start of a message that another queue pair dropped.
    pub fn is_clean_after(&self, length: usize, setup: &Setup) -> bool {
        setup.shared_receives || self.data(length) == vec![UNWRITTEN; self.data(length).len()]
    }

    fn data(&self, header: usize) -> &[u8] {
        self.contents.get(header..).unwrap_or_default()
    }
}

/// One direction of a connection, from when it was connected until both ends are reset.
#[derive(Default)]
pub(super) struct Flow {
    pub sender: Qpn,
    pub requests: Vec<Posted>,
    /// What the responder completed, apart from flushes.
    pub receives: Vec<Received>,
    /// The responder's events that blame the requester, as the statuses that go with them.
    pub accusations: Vec<Status>,
    /// The target was deregistered early.
    pub lost_target: bool,
    /// The network had a fault at some time.
    pub was_disturbed: bool,
    /// How many receives were posted to a queue that only the responder uses, and the length of the shortest.
    pub receives_posted: usize,
    pub shortest_receive: Option<usize>,
    /// The two words, if every atomic so far succeeds.
    pub planned_words: [u64; 2],
}

impl Flow {
    pub fn count_receive(&mut self, length: usize) {
        self.receives_posted += 1;
        self.shortest_receive = Some(self.shortest_receive.map_or(length, |shortest| shortest.min(length)));
    }
}

pub(super) fn word_at(bytes: &[u8], index: usize) -> u64 {
    u64::from_ne_bytes(bytes.as_chunks().0[index])
}

/// What `operation` leaves in a word.
pub(super) fn after_atomic(operation: Operation, word: u64) -> u64 {
    match operation {
        Operation::FetchAdd { add, .. } => word.wrapping_add(add),
        Operation::CompareSwap { compare, swap, .. } if compare == word => swap,
        _ => word,
    }
}
