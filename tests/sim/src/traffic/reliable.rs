//! The oracle for RC: a replay of the requests, in order, on a shadow copy of the peer's memory.

use verbcore_core::types::RetryCount;
use verbcore_core::verbs::{CompletionKind, Status};

use super::records::{Flow, Posted, after_atomic, original_target, original_words, word_at};
use super::{Op, Setup};
use crate::memory::first_difference;
use crate::violation::Verdict;

/// `target` and `words` are the responder's two regions at the end.
pub(super) fn audit(flow: &Flow, setup: &Setup, target: &[u8], words: &[u8]) -> Verdict {
    let delivered = check_receives(flow, setup)?;
    let executed = flow.requests.iter().take_while(|posted| posted.succeeded()).count().max(delivered);
    // Nothing runs after a request that is refused.
    let possible = flow.requests.iter().take_while(|posted| posted.refusal.is_none()).count();
    ensure!(executed <= possible, "{} was executed, and should have been refused", flow.requests[possible]);
    check_failure(flow, setup)?;
    check_target(&flow.requests[..possible], executed, target)?;
    check_words(&flow.requests[..possible], executed, words)
}

/// Messages and receives pair off in order. Returns how many requests that shows to have run.
fn check_receives(flow: &Flow, setup: &Setup) -> Verdict<usize> {
    let mut messages = flow.requests.iter().zip(1..).filter(|(posted, _)| posted.takes_receive());
    let mut delivered = 0;
    for receive in &flow.receives {
        let (completion, contents) = (receive.completion, &receive.contents);
        let (message, count) = messages.next().ok_or_else(|| violation!("no message was sent for {completion:?}"))?;
        let is_send = message.request.op == Op::Send;
        let fits = match completion.status {
            Status::Success => message.is_in(receive, 0),
            Status::LocalLength => is_send && message.length() > contents.len(),
            Status::LocalProtection => is_send,
            Status::LocalAccess => !is_send && may_be_denied(message, flow),
            _ => false,
        };
        ensure!(fits, "{message} does not match what its receive got: {completion:?}");
        if completion.status == Status::Success {
            let used = if completion.kind == CompletionKind::Recv { message.length() } else { 0 };
            ensure!(receive.is_clean_after(used, setup), "{message} wrote past its end in its receive");
            delivered = count;
        } else {
            ensure!(!message.succeeded(), "{message} succeeded, though its receive failed");
        }
    }
    match messages.find(|(posted, _)| posted.succeeded()) {
        Some((message, _)) => Err(violation!("{message} succeeded, but completed no receive")),
        None => Ok(delivered),
    }
}

fn may_be_denied(posted: &Posted, flow: &Flow) -> bool {
    let needs_target = matches!(posted.request.op, Op::Write | Op::Read) && posted.length() > 0;
    posted.refusal == Some(Status::RemoteAccess) || (flow.lost_target && needs_target)
}

/// A status or an event that blames one side must have a cause there.
fn check_failure(flow: &Flow, setup: &Setup) -> Verdict {
    for accusation in &flow.accusations {
        let is_cause = |posted: &Posted| match accusation {
            Status::RemoteAccess => may_be_denied(posted, flow),
            _ => posted.refusal == Some(*accusation),
        };
        ensure!(flow.requests.iter().any(is_cause), "the responder raised an event for {accusation:?} with no cause");
    }
    let Some(index) = flow.requests.iter().position(|posted| !posted.succeeded()) else { return Ok(()) };
    let culprit = &flow.requests[index];
    let earlier_messages = flow.requests[..index].iter().filter(|posted| posted.takes_receive()).count();
    let receive = flow.receives.get(earlier_messages).filter(|_| culprit.takes_receive());
    let receive_status = receive.map(|receive| receive.completion.status);
    let has_cause = match culprit.status {
        Some(Status::RemoteAccess) => may_be_denied(culprit, flow),
        Some(Status::RemoteInvalidRequest) => {
            culprit.refusal == culprit.status || receive_status == Some(Status::LocalLength)
        }
        Some(Status::RemoteOperation) => receive_status == Some(Status::LocalProtection),
        Some(Status::RnrRetryExceeded) => {
            culprit.takes_receive() && !culprit.had_receive && setup.rnr_retry != RetryCount::MAX
        }
        // These depend on the moment, and were checked when they were polled.
        None | Some(Status::Flushed | Status::LocalProtection | Status::RetryExceeded) => true,
        Some(_) => false,
    };
    ensure!(has_cause, "{culprit} ended with {:?}, which has no cause", culprit.status);
    Ok(())
}

fn check_target(requests: &[Posted], executed: usize, target: &[u8]) -> Verdict {
    let mut shadow = original_target().to_vec();
    for (index, posted) in requests.iter().enumerate() {
        match posted.request.op {
            Op::Write if index < executed => shadow[posted.range()].copy_from_slice(posted.data()),
            // A failed WRITE leaves its bytes unspecified.
            Op::Write => shadow[posted.range()].copy_from_slice(&target[posted.range()]),
            Op::Read if posted.succeeded() => check_read(posted, &requests[index + 1..], &shadow)?,
            _ => {}
        }
    }
    let wrong = first_difference(&shadow, target);
    wrong.map_or(Ok(()), |offset| Err(violation!("byte {offset} of the target is not what the WRITEs put there")))
}

/// A READ sees every earlier WRITE. It may also see a later one, unless a fence is between them.
fn check_read(read: &Posted, later: &[Posted], shadow: &[u8]) -> Verdict {
    if read.fetched == shadow[read.range()] {
        return Ok(());
    }
    let racing = later.iter().take_while(|posted| !posted.request.fenced);
    let racing: Vec<_> = racing.filter(|posted| posted.request.op == Op::Write).collect();
    for (offset, byte) in read.range().zip(&read.fetched) {
        let wrote_it =
            |write: &&Posted| write.range().contains(&offset) && write.data()[offset - write.offset] == *byte;
        ensure!(shadow[offset] == *byte || racing.iter().any(wrote_it), "{read} fetched a wrong byte from {offset}");
    }
    Ok(())
}

/// The words must be as some prefix of the requests leaves them: each atomic once, or not at all.
fn check_words(requests: &[Posted], executed: usize, words: &[u8]) -> Verdict {
    let mut shadow = original_words().to_vec();
    for (index, posted) in requests.iter().enumerate() {
        if index >= executed && shadow == words {
            return Ok(());
        }
        if matches!(posted.request.op, Op::FetchAdd | Op::Swap | Op::MissedSwap) {
            let word = word_at(&shadow, posted.offset / 8);
            let is_right = !posted.succeeded() || posted.fetched == word.to_ne_bytes();
            ensure!(is_right, "{posted} did not fetch what the atomics before it left");
            shadow[posted.range()].copy_from_slice(&after_atomic(posted.operation, word).to_ne_bytes());
        }
    }
    ensure!(shadow == words, "an atomic ran twice, or out of order, or not at all");
    Ok(())
}
