//! RDMA WRITE and READ.

use verbcore_core::types::RemoteAddress;
use verbcore_core::verbs::{CompletionKind, Features, Payload, SendRequest};

use super::send::{
    IMMEDIATE, SOURCE, TARGET, connect_with_lists, each_length, expect_gathered, expect_scattered, longest, post_inline,
};
use super::{CONNECTED, Check, RC};
use crate::ends::Side::{Far, Near};
use crate::expect::check_arrival;
use crate::protocol::Span;
use crate::rig::{DEPTH, Rig, SHORT, slot};
use crate::verdict::Verdict;

const WRITE: Features = Features::WRITE;
const READ: Features = Features::READ;

pub(super) const CHECKS: &[Check] = &[
    Check::new("write", CONNECTED, |rig| each_length(rig, write)).needs(WRITE),
    Check::new("write-immediate", CONNECTED, |rig| each_length(rig, write_immediate))
        .needs(WRITE)
        .needs(Features::IMMEDIATE),
    Check::new("write-long", RC, |rig| longest(rig, write)).needs(WRITE),
    Check::new("write-empty", RC, write_empty).needs(WRITE).needs(Features::EMPTY_MESSAGES),
    Check::new("write-gather", CONNECTED, write_gather).needs(WRITE),
    Check::new("write-inline", CONNECTED, write_inline).needs(WRITE),
    Check::new("read", RC, |rig| each_length(rig, read)).needs(READ),
    Check::new("read-long", RC, |rig| longest(rig, read)).needs(READ),
    Check::new("read-empty", RC, read_empty).needs(READ).needs(Features::EMPTY_MESSAGES),
    Check::new("read-scatter", RC, read_scatter).needs(READ),
    Check::new("read-depth", RC, read_depth).needs(READ),
    Check::new("read-after-write", RC, read_after_write).needs(READ).needs(WRITE),
    Check::new("fence", RC, fence).needs(READ),
];

/// A WRITE's completion does not promise that the far processor sees its bytes, but a later
/// receive's does. So one byte follows into receive 2, which also shows that the WRITE left it alone.
fn expect_written(rig: &mut Rig) -> Verdict {
    rig.expect_success(Near, 1, CompletionKind::Write)?;
    rig.send(Near, 3, Span::new(SOURCE, 1))?;
    rig.expect_sent(Near, 3)?;
    rig.expect_received(Far, 2, 1, None)
}

fn write(rig: &mut Rig, length: u32) -> Verdict {
    rig.receive(Far, 2, Span::new(0, 1))?;
    rig.post([SendRequest::write(1, rig.local(SOURCE, length), rig.remote(TARGET))])?;
    expect_written(rig)?;
    let written = (Span::new(TARGET, length), Some(rig.pattern(Near, SOURCE)));
    rig.expect_memory(Far, [(Span::new(0, 1), None), written])
}

fn write_immediate(rig: &mut Rig, length: u32) -> Verdict {
    rig.receive(Far, 2, Span::new(0, 8))?;
    rig.post([SendRequest::write(1, rig.local(SOURCE, length), rig.remote(TARGET)).with_immediate(IMMEDIATE)])?;
    rig.expect_success(Near, 1, CompletionKind::Write)?;
    check_arrival(Far, &rig.expect_success(Far, 2, CompletionKind::RecvWrite)?, length, Some(IMMEDIATE))?;
    rig.expect_memory(Far, rig.delivery(Far, Span::new(TARGET, length), SOURCE))
}

/// No bytes need no key.
fn write_empty(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.post([SendRequest::write(1, Payload::EMPTY, RemoteAddress::default())])?;
    rig.expect_success(Near, 1, CompletionKind::Write)?;
    rig.expect_memory(Far, [])?;
    rig.expect_working()
}

fn write_gather(rig: &mut Rig) -> Verdict {
    let spans = connect_with_lists(rig)?;
    rig.receive(Far, 2, Span::new(0, 1))?;
    rig.post([SendRequest::write(1, &spans.map(|span| rig.handles().sge(span)), rig.remote(TARGET))])?;
    expect_written(rig)?;
    expect_gathered(rig, spans, Span::new(0, 1))
}

fn write_inline(rig: &mut Rig) -> Verdict {
    const AWAY: u32 = 1001;
    let length = post_inline(rig, |rig, payload| SendRequest::write(1, payload, rig.remote(AWAY)))?;
    expect_written(rig)?;
    let written = (Span::new(AWAY, length), Some(rig.pattern(Near, SOURCE)));
    rig.expect_memory(Far, [(Span::new(TARGET, 1), None), written])
}

fn expect_read(rig: &mut Rig, id: u64, length: u32) -> Verdict {
    check_arrival(Near, &rig.expect_success(Near, id, CompletionKind::Read)?, length, None)
}

fn read(rig: &mut Rig, length: u32) -> Verdict {
    rig.post([SendRequest::read(1, rig.local(TARGET, length), rig.remote(SOURCE))])?;
    expect_read(rig, 1, length)?;
    rig.expect_memory(Near, rig.delivery(Near, Span::new(TARGET, length), SOURCE))
}

fn read_empty(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.post([SendRequest::read(1, Payload::EMPTY, RemoteAddress::default())])?;
    expect_read(rig, 1, 0)?;
    rig.expect_working()
}

fn read_scatter(rig: &mut Rig) -> Verdict {
    let spans @ [first, second] = connect_with_lists(rig)?;
    rig.post([SendRequest::read(1, &spans.map(|span| rig.handles().sge(span)), rig.remote(SOURCE))])?;
    expect_read(rig, 1, first.length + second.length)?;
    expect_scattered(rig, spans)
}

/// READs beyond `max_rd_atomic` wait their turn.
fn read_depth(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let ids: [u64; DEPTH as usize] = core::array::from_fn(|id| id as u64);
    rig.post(ids.map(|id| SendRequest::read(id, rig.handles().sge(slot(id)), rig.remote(id as u32))))?;
    ids.into_iter().try_for_each(|id| expect_read(rig, id, SHORT))?;
    rig.expect_memory(Near, ids.map(|id| (slot(id), Some(rig.pattern(Far, id as u32)))))
}

fn read_after_write(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let back = Span::new(16_001, rig.longest.min(9000));
    rig.post([
        SendRequest::write(1, rig.local(SOURCE, back.length), rig.remote(TARGET)),
        SendRequest::read(2, rig.handles().sge(back), rig.remote(TARGET)),
    ])?;
    rig.expect_success(Near, 1, CompletionKind::Write)?;
    expect_read(rig, 2, back.length)?;
    rig.expect_memory(Near, [(back, Some(rig.pattern(Near, SOURCE)))])
}

/// The SEND carries the last bytes that the READ fetches, so it is wrong if it starts early.
fn fence(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let (length, into) = (rig.longest.min(16_000), slot(100));
    rig.receive(Far, 3, into)?;
    rig.post([
        SendRequest::read(1, rig.local(0, length), rig.remote(0)),
        SendRequest::send(2, rig.local(length - SHORT, SHORT)).fenced(),
    ])?;
    expect_read(rig, 1, length)?;
    rig.expect_sent(Near, 2)?;
    rig.expect_received(Far, 3, SHORT, None)?;
    rig.expect_memory(Far, [(into, Some(rig.pattern(Far, length - SHORT)))])
}
