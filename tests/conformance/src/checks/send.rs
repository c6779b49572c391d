//! SEND, and the ways to post it.

use verbcore_core::types::{Mtu, Psn};
use verbcore_core::verbs::{CompletionKind, Features, Payload, RecvRequest, SendRequest, Status};

use super::{CONNECTED, Check, DEVICE, EACH, RC};
use crate::end::poll_one;
use crate::ends::Side::{Far, Near};
use crate::protocol::Span;
use crate::rig::{DEPTH, Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("send", EACH, |rig| each_length(rig, send)),
    Check::new("send-immediate", EACH, |rig| each_length(rig, send_immediate)).needs(Features::IMMEDIATE),
    Check::new("send-empty", EACH, empty).needs(Features::EMPTY_MESSAGES),
    Check::new("send-long", RC, |rig| longest(rig, send)),
    Check::new("send-across-psn-wrap", CONNECTED, across_psn_wrap),
    Check::new("send-order", EACH, order),
    Check::new("send-gather", EACH, gather),
    Check::new("send-scatter", EACH, scatter),
    Check::new("send-inline", EACH, inline),
    Check::new("send-unsignalled", EACH, unsignalled),
    Check::new("separate-completion-queues", DEVICE, separate_cqs),
];

/// Where a transfer starts in the memory that it leaves, and in the one that it reaches. Neither is aligned.
pub(super) const SOURCE: u32 = 3;
pub(super) const TARGET: u32 = 101;
/// Its bytes all differ, so a swap shows.
pub(super) const IMMEDIATE: u32 = 0x8a0b_1c2d;

/// Runs a transfer with every kind of padding, and on both sides of each packet boundary.
pub(super) fn each_length(rig: &mut Rig, transfer: fn(&mut Rig, u32) -> Verdict) -> Verdict {
    rig.connect()?;
    let (mtu, longest) = (rig.near.tuning.mtu.bytes(), rig.longest);
    let lengths = [1, 2, 3, 4, SHORT, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 5];
    for length in lengths.into_iter().map(|length| length.min(longest)) {
        transfer(rig, length).map_err(|stop| stop.during(format_args!("length {length}")))?;
        rig.refill()?;
    }
    rig.expect_silence(&[Near, Far])
}

/// Runs a transfer of as much as the memory holds.
pub(super) fn longest(rig: &mut Rig, transfer: fn(&mut Rig, u32) -> Verdict) -> Verdict {
    rig.window = rig.largest_window;
    rig.connect()?;
    transfer(rig, (rig.window - 2 * TARGET).min(rig.longest))
}

fn send(rig: &mut Rig, length: u32) -> Verdict {
    transfer(rig, SendRequest::send(1, rig.local(SOURCE, length)))
}

fn send_immediate(rig: &mut Rig, length: u32) -> Verdict {
    transfer(rig, SendRequest::send(1, rig.local(SOURCE, length)).with_immediate(IMMEDIATE))
}

/// The request sends the near bytes from `SOURCE` on.
fn transfer(rig: &mut Rig, request: SendRequest<'_>) -> Verdict {
    let length = request.payload.length() as u32;
    // A receive with room to spare shows padding that is delivered.
    rig.receive(Far, 2, Span::new(TARGET, (length + 7).min(rig.longest)))?;
    rig.post([request])?;
    rig.expect_sent(Near, request.id)?;
    rig.expect_received(Far, 2, length, request.immediate)?;
    rig.expect_memory(Far, rig.delivery(Far, Span::new(TARGET, length), SOURCE))
}

fn empty(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    transfer(rig, SendRequest::send(1, Payload::EMPTY))?;
    rig.expect_working()
}

fn across_psn_wrap(rig: &mut Rig) -> Verdict {
    for plan in [&mut rig.near, &mut rig.far] {
        plan.tuning.psn = Psn::new(0).minus(3);
        // A device that counts frames has one size of them, whatever the MTU.
        if !rig.counts_frames {
            plan.tuning.mtu = Mtu::B256;
        }
    }
    rig.connect()?;
    (0..5).try_for_each(|_| send(rig, rig.longest.min(1500)).and_then(|()| rig.refill()))
}

/// Fills both queues three times, so that their slots are used again. Ids use all 64 bits.
fn order(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for round in 0..3 {
        let id = |index: u64| u64::MAX - (round << 40) - index;
        let message = |index: u64| Span::new(slot(index).offset, 1 + index as u32);
        let source = |index: u64| 64 * (round + index) as u32;
        let indices = 0..u64::from(DEPTH);
        indices.clone().try_for_each(|index| rig.receive(Far, id(index), slot(index)))?;
        rig.post(core::array::from_fn::<_, { DEPTH as usize }, _>(|index| {
            let index = index as u64;
            SendRequest::send(id(index), rig.local(source(index), message(index).length))
        }))?;
        for index in indices {
            rig.expect_sent(Near, id(index))?;
            rig.expect_received(Far, id(index), message(index).length, None)?;
        }
        let deliveries: [_; DEPTH as usize] =
            core::array::from_fn(|index| rig.delivery(Far, message(index as u64), source(index as u64)));
        rig.expect_memory(Far, deliveries.into_iter().flatten())?;
        rig.refill()?;
    }
    rig.expect_silence(&[Near, Far])
}

/// Connects with lists of two entries at the near end. Returns two ranges, the later one first,
/// which meet inside a packet.
pub(super) fn connect_with_lists(rig: &mut Rig) -> Verdict<[Span; 2]> {
    require!(rig.limits.max_sges >= 2, "the near end lacks lists of 2 entries");
    rig.near.setup.sges = 2;
    rig.connect()?;
    let length = (2 * rig.near.tuning.mtu.bytes() + 9).min(rig.longest);
    Ok([Span::new(20_001, length / 3), Span::new(TARGET, length - length / 3)])
}

/// The far memory holds both ranges, joined, at `TARGET`. Before that, only `ignored` has changed.
pub(super) fn expect_gathered(rig: &mut Rig, [first, second]: [Span; 2], ignored: Span) -> Verdict {
    let [header, start] = rig.delivery(Far, Span::new(TARGET, first.length), first.offset);
    let rest = (Span::new(TARGET + first.length, second.length), Some(rig.pattern(Near, second.offset)));
    rig.expect_memory(Far, [(ignored, None), header, start, rest])
}

/// The near memory holds the far bytes from `SOURCE` on, split over both ranges.
pub(super) fn expect_scattered(rig: &mut Rig, [first, second]: [Span; 2]) -> Verdict {
    let [header, start] = rig.delivery(Near, first, SOURCE);
    rig.expect_memory(Near, [(second, Some(rig.pattern(Far, SOURCE + first.length))), header, start])
}

fn gather(rig: &mut Rig) -> Verdict {
    let spans @ [first, second] = connect_with_lists(rig)?;
    let length = first.length + second.length;
    rig.receive(Far, 2, Span::new(TARGET, length))?;
    rig.post([SendRequest::send(1, &spans.map(|span| rig.handles().sge(span)))])?;
    rig.expect_sent(Near, 1)?;
    rig.expect_received(Far, 2, length, None)?;
    expect_gathered(rig, spans, Span::new(0, 0))
}

fn scatter(rig: &mut Rig) -> Verdict {
    let spans @ [first, second] = connect_with_lists(rig)?;
    let (qp, header, length) = (rig.handles().qp, rig.header(), first.length + second.length);
    let list = [rig.local(first.offset - header, first.length + header), rig.handles().sge(second)];
    rig.device().post_recv(qp, &[RecvRequest::new(2, &list)])?;
    rig.send(Far, 1, Span::new(SOURCE, length))?;
    rig.expect_sent(Far, 1)?;
    rig.expect_received(Near, 2, length, None)?;
    expect_scattered(rig, spans)
}

/// Connects with inline data at the near end, posts a request with some, and returns its length.
pub(super) fn post_inline(rig: &mut Rig, request: for<'a> fn(&Rig, Payload<'a>) -> SendRequest<'a>) -> Verdict<u32> {
    const MOST: usize = 256;
    require!(rig.limits.max_inline > 0, "the near end lacks inline data");
    let length = rig.limits.max_inline.min(MOST as u32);
    rig.near.setup.inline = length;
    rig.connect()?;
    rig.receive(Far, 2, Span::new(TARGET, length))?;
    let mut bytes: [u8; MOST] = core::array::from_fn(|index| rig.pattern(Near, SOURCE).byte(index as u32));
    rig.post([request(rig, Payload::Inline(&bytes[..length as usize]))])?;
    // A device that kept the pointer now sends zeros.
    core::hint::black_box(&mut bytes).fill(0);
    core::hint::black_box(&bytes);
    Ok(length)
}

fn inline(rig: &mut Rig) -> Verdict {
    let length = post_inline(rig, |_, payload| SendRequest::send(1, payload))?;
    rig.expect_sent(Near, 1)?;
    rig.expect_received(Far, 2, length, None)?;
    rig.expect_memory(Far, rig.delivery(Far, Span::new(TARGET, length), SOURCE))
}

/// Sends more than the queue holds, which works only if a later completion frees the slots.
fn unsignalled(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for first in (0..4 * u64::from(DEPTH)).step_by(4) {
        (first..first + 4).try_for_each(|id| rig.receive(Far, id, slot(id)))?;
        let send = |index| SendRequest::send(first + index, rig.local(SOURCE, SHORT));
        rig.post([send(0).unsignalled(), send(1).unsignalled(), send(2).unsignalled(), send(3)])?;
        rig.expect_sent(Near, first + 3)?;
        (first..first + 4).try_for_each(|id| rig.expect_received(Far, id, SHORT, None))?;
    }
    rig.expect_silence(&[Near, Far])
}

fn separate_cqs(rig: &mut Rig) -> Verdict {
    require!(rig.limits.max_cqs >= 3, "the near end lacks 3 completion queues");
    rig.near.setup.separate_cqs = true;
    rig.connect()?;
    rig.receive(Near, 1, slot(0))?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_sent(Far, 2)?;
    let recv_cq = rig.handles().recv_cq;
    let Some(completion) = rig.ends.watch(rig.ends.patience, |ends| poll_one(ends.device, recv_cq))? else {
        fail!("expected the receive on its own completion queue, but nothing came there");
    };
    rig.check_status(Near, &completion, 1, &[Status::Success])?;
    ensure!(completion.kind == CompletionKind::Recv, "expected a Recv, got a {:?}", completion.kind);
    rig.expect_delivery(Near)
}
