//! A requester does not give up early. Timers may run late, so only the least time is checked.

use core::time::Duration;

use verbcore_core::types::{AckTimeout, RetryCount, RnrTimer};
use verbcore_core::verbs::Status;

use super::failures::connect_to_silence;
use super::{Check, RC};
use crate::ends::Side::Near;
use crate::protocol::Call;
use crate::rig::{Rig, slot};
use crate::verdict::Verdict;

// The durations are written out, so that they do not come from the core's tables.
pub(super) const CHECKS: &[Check] = &[
    Check::new("retry-time", RC, retry_time),
    Check::new("rnr-time", RC, |rig| rnr_time(rig, 26, Duration::from_micros(81_920), 2)),
    Check::new("rnr-time-code-zero", RC, |rig| rnr_time(rig, 0, Duration::from_micros(655_360), 1)),
];

/// The first try and each retry wait out one timeout.
fn retry_time(rig: &mut Rig) -> Verdict {
    rig.near.tuning.timeout = const { AckTimeout::new(14).unwrap() };
    rig.near.tuning.retries = const { RetryCount::new(2).unwrap() };
    connect_to_silence(rig)?;
    expect_failure_after(rig, Status::RetryExceeded, 3, Duration::from_nanos(4096 << 14))
}

/// Each retry waits as long as the responder asks. The requester's own timer stays short.
fn rnr_time(rig: &mut Rig, code: u8, wait: Duration, retries: u8) -> Verdict {
    rig.far.tuning.rnr_timer = RnrTimer::new(code).unwrap_or_default();
    rig.near.tuning.rnr_retries = RetryCount::new(retries).unwrap_or_default();
    rig.connect()?;
    expect_failure_after(rig, Status::RnrRetryExceeded, retries.into(), wait)
}

/// Half a wait is allowed for coarse clocks.
fn expect_failure_after(rig: &mut Rig, status: Status, waits: u32, wait: Duration) -> Verdict {
    let start = rig.ends.host.now();
    // A device may start its timer from the last time that it was told.
    rig.ends.tell(Near, Call::Progress)?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_status(Near, 1, &[status])?;
    let took = rig.ends.host.now().since(start);
    ensure!(took >= wait * waits - wait / 2, "expected {status:?} after {waits} x {wait:?}, but it came in {took:?}");
    Ok(())
}
