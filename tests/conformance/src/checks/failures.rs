//! Right requests that meet a peer which is silent, not ready or short of room.

use verbcore_core::qp::QpState;
use verbcore_core::types::{AckTimeout, RetryCount};
use verbcore_core::verbs::{Features, SendRequest, Status};

use super::{Check, RC, UNRELIABLE};
use crate::ends::Side::{Far, Near};
use crate::protocol::{Call, Span};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("silent-peer", RC, |rig| silent_peer(rig, 2)),
    Check::new("silent-peer-seven-retries", RC, |rig| silent_peer(rig, 7)),
    Check::new("late-peer", RC, late_peer),
    Check::new("late-receive", RC, late_receive),
    Check::new("no-receive", RC, no_receive),
    Check::new("no-receive", UNRELIABLE, no_receive_unreliable),
    Check::new("short-receive-sender", RC, short_receive_sender),
    Check::new("short-receive-receiver", RC, short_receive_receiver),
    Check::new("short-receive", UNRELIABLE, short_receive_unreliable),
    Check::new("responder-fails-too", RC, responder_fails_too).needs(Features::WRITE),
];

/// 17 ms.
pub(super) const SHORT_TIMEOUT: AckTimeout = AckTimeout::new(12).unwrap();

/// A queue pair in INIT drops every packet.
pub(super) fn connect_to_silence(rig: &mut Rig) -> Verdict {
    rig.open()?;
    rig.walk(Near, QpState::Rts)?;
    rig.walk(Far, QpState::Init)
}

fn silent_peer(rig: &mut Rig, retries: u8) -> Verdict {
    rig.near.tuning.timeout = SHORT_TIMEOUT;
    rig.near.tuning.retries = RetryCount::new(retries).unwrap_or_default();
    connect_to_silence(rig)?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_status(Near, 1, &[Status::RetryExceeded])?;
    rig.expect_state(Near, &[QpState::Error])
}

/// The first try is lost, so only a retry can deliver the message.
fn late_peer(rig: &mut Rig) -> Verdict {
    connect_to_silence(rig)?;
    rig.receive(Far, 2, slot(1))?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_silence(&[Near, Far])?;
    rig.step(Far, QpState::Rtr)?;
    expect_delivered_once(rig)
}

fn late_receive(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_silence(&[Near, Far])?;
    rig.receive(Far, 2, slot(1))?;
    expect_delivered_once(rig)
}

fn expect_delivered_once(rig: &mut Rig) -> Verdict {
    rig.receive(Far, 3, slot(2))?;
    rig.expect_sent(Near, 1)?;
    rig.expect_received(Far, 2, SHORT, None)?;
    rig.expect_silence(&[Near, Far])?;
    rig.expect_memory(Far, rig.delivery(Far, slot(1), slot(0).offset))
}

fn no_receive(rig: &mut Rig) -> Verdict {
    rig.near.tuning.rnr_retries = const { RetryCount::new(2).unwrap() };
    rig.connect()?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_status(Near, 1, &[Status::RnrRetryExceeded])?;
    rig.expect_state(Near, &[QpState::Error])?;
    rig.expect_state(Far, &[QpState::Rts])
}

/// The message is dropped, or it waits for a receive on a link with credits. The next one arrives either way.
fn no_receive_unreliable(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.send(Near, 1, Span::new(0, 1))?;
    rig.pause()?;
    (3..5).try_for_each(|id| rig.receive(Far, id, slot(id)))?;
    rig.send(Near, 2, slot(0))?;
    (1..3).try_for_each(|id| rig.expect_sent(Near, id))?;
    let first = rig.expect_status(Far, 3, &[Status::Success])?;
    let id = if first.length == rig.header() + 1 {
        rig.expect_received(Far, 4, SHORT, None)?;
        4
    } else {
        3
    };
    rig.ends.tell(Far, Call::Compare(slot(id), rig.pattern(Near, slot(0).offset)))
}

/// One byte more than the near receive holds. Returns the bytes that the receive may change.
fn overfill(rig: &mut Rig) -> Verdict<Span> {
    rig.connect()?;
    rig.receive(Near, 1, slot(0))?;
    rig.send(Far, 2, Span::new(0, SHORT + 1))?;
    Ok(Span::new(slot(0).offset - rig.header(), SHORT + rig.header()))
}

fn short_receive_sender(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Far, 2, slot(0))?;
    rig.post([SendRequest::send(1, rig.local(0, SHORT + 1))])?;
    rig.expect_status(Near, 1, &[Status::RemoteInvalidRequest])?;
    rig.expect_state(Near, &[QpState::Error])
}

fn short_receive_receiver(rig: &mut Rig) -> Verdict {
    let receive = overfill(rig)?;
    let completion = rig.next(Near, 1)?;
    rig.expect_memory(Near, [(receive, None)])?;
    rig.expect_state(Near, &[QpState::Error])?;
    rig.check_status(Near, &completion, 1, &[Status::LocalLength])
}

/// The receive fails, or the message is dropped and the receive kept for the next.
fn short_receive_unreliable(rig: &mut Rig) -> Verdict {
    require!(!rig.counts_frames, "a device that counts frames lacks lengths finer than a frame");
    let receive = overfill(rig)?;
    rig.expect_sent(Far, 2)?;
    rig.send(Far, 3, Span::new(0, 1))?;
    let completion = rig.next(Near, 1)?;
    rig.expect_memory(Near, [(receive, None)])?;
    rig.check_status(Near, &completion, 1, &[Status::LocalLength, Status::Success])?;
    let is_right = completion.status != Status::Success || completion.length == rig.header() + 1;
    ensure!(is_right, "expected a message that does not fit to fail or vanish, got {} bytes", completion.length);
    Ok(())
}

fn responder_fails_too(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let beyond = rig.remote(0).plus(rig.far.opened.region_length);
    rig.post([SendRequest::write(1, rig.local(0, SHORT), beyond)])?;
    rig.expect_status(Near, 1, &[Status::RemoteAccess])?;
    rig.expect_state(Far, &[QpState::Error])
}
