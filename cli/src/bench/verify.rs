//! Two checked bursts of the case's operation. Each side compares all that it received.
//!
//! The second burst adds immediate data to SENDs and WRITEs, and turns atomics into
//! compare-and-swap.

use anyhow::Result;
use verbcore::verbs::CompletionKind;
use verbcore::{Completion, Device, RecvRequest, SendRequest};

use super::Role;
use super::lane::{Lane, Slots};
use super::plan::Op;
use crate::pattern;

const PIECE: usize = 64 * 1024;

/// What the message-sized start of a slot holds. The rest of the slot is always `Untouched`.
#[derive(Clone, Copy)]
enum Content {
    /// The opposite of each byte that the message will bring.
    Untouched,
    Pattern,
    Word(u64),
}

/// One message of a burst.
#[derive(Clone, Copy)]
struct Message {
    slot: usize,
    second_burst: bool,
}

impl Message {
    fn number(self) -> u64 {
        2 * self.slot as u64 + u64::from(self.second_burst)
    }

    fn immediate(self, op: Op) -> Option<u32> {
        (self.second_burst && matches!(op, Op::Send | Op::Write)).then(|| pattern::word(self.number(), 0) as u32)
    }

    /// An atomic's target before it runs, and its operand.
    fn operands(self) -> (u64, u64) {
        (pattern::word(self.number(), 0), pattern::word(self.number(), 1))
    }

    /// Every other compare-and-swap expects the wrong value.
    fn swaps(self) -> bool {
        self.slot.is_multiple_of(2)
    }

    /// What a side's sink holds before the burst, and after it.
    fn sink(self, op: Op, role: Role) -> (Content, Content) {
        let (old, operand) = self.operands();
        match (op, role) {
            (Op::Send | Op::Write, Role::Target) | (Op::Read, Role::Initiator) => {
                (Content::Untouched, Content::Pattern)
            }
            (Op::Atomic, Role::Initiator) => (Content::Word(!old), Content::Word(old)),
            (Op::Atomic, Role::Target) if !self.second_burst => {
                (Content::Word(old), Content::Word(old.wrapping_add(operand)))
            }
            (Op::Atomic, Role::Target) => (Content::Word(old), Content::Word(if self.swaps() { operand } else { old })),
            _ => (Content::Untouched, Content::Untouched),
        }
    }

    fn request(self, lane: &Lane<'_>) -> SendRequest<'static> {
        let (id, (old, operand)) = (self.slot as u64, self.operands());
        let (result, target) = (lane.local(lane.sink, self.slot), lane.remote(lane.sink, self.slot));
        let mut request = match lane.case.op {
            Op::Atomic if self.second_burst => {
                SendRequest::compare_swap(id, result, target, if self.swaps() { old } else { !old }, operand)
            }
            Op::Atomic => SendRequest::fetch_add(id, result, target, operand),
            _ => lane.request(self.slot),
        };
        request.immediate = self.immediate(lane.case.op);
        request
    }

    /// The slot's bytes from `offset` on, when it holds `content`.
    fn render(self, content: Content, size: usize, offset: usize, bytes: &mut [u8]) {
        pattern::fill(self.number(), offset, bytes);
        let inside = match content {
            Content::Untouched => 0,
            _ => size.saturating_sub(offset).min(bytes.len()),
        };
        bytes[inside..].iter_mut().for_each(|byte| *byte = !*byte);
        if let Content::Word(word) = content {
            bytes[..inside].copy_from_slice(&word.to_ne_bytes()[..inside]);
        }
    }
}

/// Returns the first thing that either side found to be wrong.
pub fn run(lane: &mut Lane<'_>) -> Result<Option<String>> {
    let first = burst(lane, false)?;
    Ok(first.or(burst(lane, true)?))
}

fn burst(lane: &mut Lane<'_>, second_burst: bool) -> Result<Option<String>> {
    let (op, role) = (lane.case.op, lane.role);
    let messages: Vec<_> = (0..lane.slot_count).map(|slot| Message { slot, second_burst }).collect();
    let receives = role == Role::Target && (op == Op::Send || messages[0].immediate(op).is_some());
    for message in &messages {
        store(lane, lane.source, *message, Content::Pattern)?;
        store(lane, lane.sink, *message, message.sink(op, role).0)?;
        if receives {
            let receive = RecvRequest::new(message.slot as u64, lane.local(lane.sink, message.slot));
            lane.context.post_recv(lane.qp, &[receive])?;
        }
    }
    lane.control.swap(&())?;

    if role == Role::Initiator {
        let requests: Vec<_> = messages.iter().map(|message| message.request(lane)).collect();
        lane.context.post_send(lane.qp, &requests)?;
    }
    let mut mismatch = None;
    if role == Role::Initiator || receives {
        for message in &messages {
            let completion = lane.wait(&mut [Completion::default()])?[0];
            mismatch = mismatch.or(check_completion(lane, *message, &completion));
        }
    }
    // The target learns here that WRITEs and atomics have landed.
    lane.control.swap(&())?;
    for message in &messages {
        mismatch = mismatch.or(compare(lane, *message, message.sink(op, role).1)?);
    }
    let theirs = lane.control.swap(&mismatch)?;
    Ok(mismatch.or(theirs.map(|text| text.escape_debug().collect())))
}

fn check_completion(lane: &Lane<'_>, message: Message, got: &Completion) -> Option<String> {
    let (op, id) = (lane.case.op, message.slot as u64);
    let is_right = if lane.role == Role::Initiator {
        (got.id, got.kind) == (id, message.request(lane).operation.completion_kind())
    } else {
        let kind = if op == Op::Send { CompletionKind::Recv } else { CompletionKind::RecvWrite };
        (got.id, got.kind, got.length, got.immediate) == (id, kind, lane.case.size, message.immediate(op))
    };
    (!is_right).then(|| format!("message {} completed as {got:?}", message.number()))
}

/// The offset and the length of each piece of a slot.
fn pieces(stride: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..stride).step_by(PIECE).map(move |offset| (offset, PIECE.min(stride - offset)))
}

fn store(lane: &mut Lane<'_>, slots: Slots, message: Message, content: Content) -> Result<()> {
    let mut bytes = vec![0; PIECE];
    for (offset, length) in pieces(lane.stride) {
        message.render(content, lane.case.size as usize, offset, &mut bytes[..length]);
        lane.context.write_region(slots.mr, message.slot * lane.stride + offset, &bytes[..length])?;
    }
    Ok(())
}

fn compare(lane: &Lane<'_>, message: Message, content: Content) -> Result<Option<String>> {
    let (mut expected, mut found) = (vec![0; PIECE], vec![0; PIECE]);
    for (offset, length) in pieces(lane.stride) {
        let (expected, found) = (&mut expected[..length], &mut found[..length]);
        message.render(content, lane.case.size as usize, offset, expected);
        lane.context.read_region(lane.sink.mr, message.slot * lane.stride + offset, found)?;
        if let mismatch @ Some(_) = pattern::difference(message.number(), offset, expected, found) {
            return Ok(mismatch);
        }
    }
    Ok(None)
}
