//! What becomes of requests when their queue pair fails or is reset.

use verbcore_core::qp::QpState;
use verbcore_core::types::AckTimeout;
use verbcore_core::verbs::{CompletionKind, Features, SendRequest, Status};

use super::failures::connect_to_silence;
use super::{Check, EACH, RC};
use crate::ends::Side::{Far, Near};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("flush-receives", EACH, receives),
    Check::new("flush-sends", RC, sends),
    Check::new("flush-after-culprit", RC, after_culprit).needs(Features::WRITE),
    Check::new("flush-send-posted-in-error", EACH, send_posted_in_error),
    Check::new("flush-receive-posted-in-error", EACH, receive_posted_in_error),
    Check::new("reset-discards", EACH, reset_discards).needs(Features::RECONNECT),
    Check::new("reconnect-after-error", EACH, reconnect_after_error).needs(Features::RECONNECT),
];

fn receives(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    (0..5).try_for_each(|id| rig.receive(Near, id, slot(id)))?;
    rig.step(Near, QpState::Error)?;
    rig.expect_flushed(Near, 0..5)?;
    rig.expect_silence(&[Near])?;
    rig.expect_memory(Near, [])
}

fn sends(rig: &mut Rig) -> Verdict {
    // With no timeout, only the flush can end them.
    rig.near.tuning.timeout = AckTimeout::default();
    connect_to_silence(rig)?;
    let send = |id| SendRequest::send(id, rig.local(0, SHORT));
    rig.post([send(0), send(1).unsignalled(), send(2), send(3).unsignalled()])?;
    rig.expect_silence(&[Near])?;
    rig.step(Near, QpState::Error)?;
    rig.expect_flushed(Near, 0..4)?;
    rig.expect_silence(&[Near])
}

/// Earlier requests succeed, the culprit fails although it is unsignalled, and later ones never run.
fn after_culprit(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let write = |id, to| SendRequest::write(id, rig.local(0, SHORT), to);
    let right = |id| write(id, rig.remote(slot(id).offset));
    let culprit = write(2, rig.remote(0).plus(rig.far.opened.region_length));
    rig.post([right(0).unsignalled(), right(1), culprit.unsignalled(), right(3).unsignalled(), right(4)])?;
    rig.expect_success(Near, 1, CompletionKind::Write)?;
    rig.expect_status(Near, 2, &[Status::RemoteAccess])?;
    rig.expect_flushed(Near, 3..5)?;
    rig.expect_silence(&[Near])?;
    rig.expect_memory(Far, [0, 1].map(|id| (slot(id), Some(rig.pattern(Near, 0)))))
}

fn send_posted_in_error(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Far, 9, slot(0))?;
    rig.step(Near, QpState::Error)?;
    let send = |id| SendRequest::send(id, rig.local(0, SHORT));
    rig.post([send(0), send(1).unsignalled()])?;
    rig.expect_flushed(Near, 0..2)?;
    rig.expect_silence(&[Near, Far])
}

fn receive_posted_in_error(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.step(Near, QpState::Error)?;
    rig.pause()?;
    (0..2).try_for_each(|id| rig.receive(Near, id, slot(id)))?;
    rig.expect_flushed(Near, 0..2)
}

/// Both ends start again from RESET, with other PSNs.
fn reconnect(rig: &mut Rig) -> Verdict {
    for plan in [&mut rig.near, &mut rig.far] {
        plan.tuning.psn = plan.tuning.psn.plus(1 << 22);
    }
    [Near, Far].into_iter().try_for_each(|side| rig.step(side, QpState::Reset))?;
    [Near, Far].into_iter().try_for_each(|side| rig.walk(side, QpState::Rts))?;
    rig.expect_working()
}

fn reset_discards(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    (0..3).try_for_each(|id| rig.receive(Near, id, slot(id)))?;
    rig.step(Near, QpState::Reset)?;
    rig.expect_silence(&[Near])?;
    reconnect(rig)
}

fn reconnect_after_error(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.expect_working()?;
    rig.step(Near, QpState::Error)?;
    reconnect(rig)
}
