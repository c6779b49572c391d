//! The oracle for UC and UD: a message may be lost or repeated, but never mixed with another.

use verbcore_core::types::Transport;
use verbcore_core::verbs::{Status, UD_HEADER};

use super::records::{Flow, Posted, original_target, original_words};
use super::{Op, Setup};
use crate::violation::Verdict;

/// `stayed_up` says that neither end failed or was reset, so all that was sent had time to arrive.
pub(super) fn audit(
    flow: &Flow,
    setup: &Setup,
    transport: Transport,
    stayed_up: bool,
    target: &[u8],
    words: &[u8],
) -> Verdict {
    let header = if transport == Transport::Ud { UD_HEADER as usize } else { 0 };
    ensure!(flow.accusations.is_empty(), "a peer's request failed a {transport} queue pair");
    ensure!(words == original_words(), "{transport} changed memory that no request named");
    check_receives(flow, setup, header)?;

    let is_calm = stayed_up && !flow.was_disturbed && !flow.lost_target;
    let mut placed = Vec::new();
    for posted in flow.requests.iter().filter(|posted| posted.refusal.is_none()) {
        let must_arrive = is_calm && posted.succeeded() && (posted.had_receive || !posted.takes_receive());
        let has_arrived = flow.receives.iter().any(|receive| posted.is_in(receive, header));
        ensure!(has_arrived || !(must_arrive && posted.takes_receive()), "{posted} was lost on a perfect network");
        if posted.request.op == Op::Write {
            placed.push((posted, must_arrive || has_arrived));
        }
    }
    check_target(&placed, !flow.was_disturbed, target)
}

fn check_receives(flow: &Flow, setup: &Setup, header: usize) -> Verdict {
    let mut earliest = 0;
    for receive in flow.receives.iter().filter(|receive| receive.completion.status != Status::LocalProtection) {
        let completion = receive.completion;
        ensure!(completion.status == Status::Success, "a message failed its receive: {completion:?}");
        let is_it = |posted: &Posted| posted.refusal.is_none() && posted.is_in(receive, header);
        let Some(skipped) = flow.requests[earliest..].iter().position(is_it) else {
            return Err(violation!("this is no whole message, or is out of turn: {completion:?}"));
        };
        // Only the network can repeat or reorder a message.
        if !flow.was_disturbed {
            earliest += skipped + 1;
        }
        if header > 0 {
            ensure!(completion.source_qpn == Some(flow.sender), "a datagram names the wrong sender: {completion:?}");
            ensure!(receive.is_clean_after(completion.length as usize, setup), "a datagram wrote past its end");
        }
    }
    Ok(())
}

/// Each byte comes from a WRITE, or is the original if no WRITE is known to have arrived there.
/// If the WRITEs came `in_order`, none shows through a later one that arrived.
fn check_target(writes: &[(&Posted, bool)], in_order: bool, target: &[u8]) -> Verdict {
    if writes.is_empty() && target == original_target() {
        return Ok(());
    }
    let mut explained: Vec<_> = target.iter().zip(original_target()).map(|(now, before)| now == before).collect();
    for (write, _) in writes.iter().filter(|(_, has_arrived)| *has_arrived) {
        explained[write.range()].fill(false);
    }
    for (write, has_arrived) in writes {
        if in_order && *has_arrived {
            explained[write.range()].fill(false);
        }
        let bytes = target[write.range()].iter().zip(write.data());
        explained[write.range()].iter_mut().zip(bytes).for_each(|(is, (now, written))| *is |= now == written);
    }
    let wrong = explained.iter().position(|is_explained| !is_explained);
    wrong.map_or(Ok(()), |offset| Err(violation!("byte {offset} of the target is not what any WRITE put there")))
}
