//! What a responder makes of a PSN that it does not expect.

use verbcore_core::qp::QpState;
use verbcore_core::verbs::{CompletionKind, Features, SendRequest, Status};

use super::failures::SHORT_TIMEOUT;
use super::{Check, RC, UC};
use crate::ends::Side::{self, Far, Near};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("psn-gap", RC, gap_reliable),
    Check::new("psn-gap", UC, gap_unreliable),
    Check::new("duplicate-send", RC, duplicate_send).needs(Features::RECONNECT),
    Check::new("duplicate-atomic", RC, duplicate_atomic).needs(Features::RECONNECT.union(Features::ATOMICS)),
];

/// The far end starts one PSN after the one that the near end expects, as if a packet were lost.
fn connect_with_gap(rig: &mut Rig) -> Verdict {
    rig.open()?;
    rig.walk(Near, QpState::Rts)?;
    rig.far.tuning.psn = rig.far.tuning.psn.plus(1);
    rig.walk(Far, QpState::Rts)
}

fn gap_reliable(rig: &mut Rig) -> Verdict {
    rig.far.tuning.timeout = SHORT_TIMEOUT;
    connect_with_gap(rig)?;
    rig.receive(Near, 1, slot(0))?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_status(Far, 2, &[Status::RetryExceeded])?;
    rig.expect_silence(&[Near])?;
    rig.expect_state(Near, &[QpState::Rts])?;
    rig.expect_memory(Near, [])
}

/// Nothing resends on UC, so the responder must start again at the next message.
fn gap_unreliable(rig: &mut Rig) -> Verdict {
    require!(!rig.counts_frames, "a device that counts frames lacks lost packets");
    connect_with_gap(rig)?;
    rig.expect_delivery(Far)
}

/// Starts again from the first PSN. To the peer, the next request looks like a retry after a lost answer.
fn rewind(rig: &mut Rig, side: Side) -> Verdict {
    rig.step(side, QpState::Reset)?;
    rig.walk(side, QpState::Rts)
}

/// It is acknowledged, and takes no receive.
fn duplicate_send(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.expect_delivery(Far)?;
    rewind(rig, Far)?;
    rig.refill()?;
    rig.receive(Near, 1, slot(0))?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_sent(Far, 2)?;
    rig.expect_silence(&[Near])?;
    rig.send(Far, 3, slot(2))?;
    rig.expect_sent(Far, 3)?;
    rig.expect_received(Near, 1, SHORT, None)?;
    rig.expect_memory(Near, rig.delivery(Near, slot(0), slot(2).offset))
}

/// It gets the first answer again, and does not run.
fn duplicate_atomic(rig: &mut Rig) -> Verdict {
    const START: u64 = 1000;
    let add_one = |rig: &mut Rig| {
        rig.store(Near, 0, 0)?;
        rig.post([SendRequest::fetch_add(1, rig.local(0, 8), rig.remote(0), 1)])?;
        rig.expect_success(Near, 1, CompletionKind::FetchAdd)?;
        rig.expect_word(Far, 0, START + 1)?;
        rig.expect_word(Near, 0, START)
    };
    rig.connect()?;
    rig.store(Far, 0, START)?;
    add_one(rig)?;
    rewind(rig, Near)?;
    add_one(rig).map_err(|stop| stop.during(format_args!("the duplicate")))
}
