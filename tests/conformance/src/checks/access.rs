//! A peer reaches only what it was given.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{RemoteAddress, RemoteKey};
use verbcore_core::verbs::{CompletionKind, Features, SendRequest, Status};

use super::{Check, RC, UC};
use crate::ends::Side::{Far, Near};
use crate::protocol::Call;
use crate::rig::Rig;
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("write-access", RC, |rig| each_violation(rig, Access::REMOTE_WRITE)).needs(Features::WRITE),
    Check::new("read-access", RC, |rig| each_violation(rig, Access::REMOTE_READ)).needs(Features::READ),
    Check::new("atomic-access", RC, |rig| each_violation(rig, Access::REMOTE_ATOMIC)).needs(Features::ATOMICS),
    Check::new("write-disabled", RC, |rig| disabled(rig, Access::REMOTE_WRITE)).needs(Features::WRITE),
    Check::new("read-disabled", RC, |rig| disabled(rig, Access::REMOTE_READ)).needs(Features::READ),
    Check::new("atomic-disabled", RC, |rig| disabled(rig, Access::REMOTE_ATOMIC)).needs(Features::ATOMICS),
    Check::new("write-access", UC, unreliable_write).needs(Features::WRITE),
    Check::new("responder-survives", UC, unreliable_responder_survives).needs(Features::WRITE),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Violation {
    MissingRight,
    WrongKey,
    BeforeTheStart,
    PastTheEnd,
    OtherDomain,
    Deregistered,
}

const VIOLATIONS: [Violation; 6] = {
    use Violation::*;
    [MissingRight, WrongKey, BeforeTheStart, PastTheEnd, OtherDomain, Deregistered]
};

const LENGTH: u32 = 16;

/// The operation that needs this right.
fn request(rig: &Rig, right: Access, at: RemoteAddress) -> SendRequest<'static> {
    match right {
        Access::REMOTE_WRITE => SendRequest::write(1, rig.local(0, LENGTH), at),
        Access::REMOTE_READ => SendRequest::read(1, rig.local(0, LENGTH), at),
        _ => SendRequest::fetch_add(1, rig.local(0, 8), at, 1),
    }
}

/// Connects afresh, and posts a request that the far end must not run.
fn violate(rig: &mut Rig, right: Access, violation: Violation) -> Verdict {
    rig.far.setup = rig.near.setup;
    rig.far.setup.region_access.set(right, violation != Violation::MissingRight);
    rig.far.setup.region_in_other_domain = violation == Violation::OtherDomain;
    rig.connect()?;
    let (start, length) = (rig.remote(0), rig.far.opened.region_length);
    // A WRITE or a READ misses by one byte. An atomic cannot, and stay aligned.
    let (before, past) =
        if right == Access::REMOTE_ATOMIC { (8, length & !7) } else { (1, length.wrapping_sub(u64::from(LENGTH) - 1)) };
    let at = match violation {
        Violation::WrongKey => RemoteAddress { key: RemoteKey(start.key.0 ^ 0x55), ..start },
        Violation::BeforeTheStart => start.plus(u64::wrapping_neg(before)),
        Violation::PastTheEnd => start.plus(past),
        _ => start,
    };
    if violation == Violation::Deregistered {
        rig.ends.tell(Far, Call::Deregister)?;
    }
    rig.post([request(rig, right, at)])
}

fn expect_untouched(rig: &mut Rig, violation: Violation) -> Verdict {
    if violation != Violation::Deregistered {
        rig.expect_memory(Far, [])?;
    }
    rig.expect_memory(Near, [])
}

fn each_violation(rig: &mut Rig, right: Access) -> Verdict {
    VIOLATIONS.into_iter().try_for_each(|violation| {
        let mut case = || {
            violate(rig, right, violation)?;
            rig.expect_status(Near, 1, &[Status::RemoteAccess])?;
            rig.expect_state(Near, &[QpState::Error])?;
            expect_untouched(rig, violation)
        };
        case().map_err(|stop| stop.during(format_args!("{violation:?}")))
    })
}

/// The region allows the operation, but the far queue pair does not. NICs differ on the status.
fn disabled(rig: &mut Rig, right: Access) -> Verdict {
    rig.far.tuning.access.remove(right);
    rig.connect()?;
    rig.post([request(rig, right, rig.remote(0))])?;
    rig.expect_status(Near, 1, &[Status::RemoteInvalidRequest, Status::RemoteAccess])?;
    rig.expect_memory(Far, [])?;
    rig.expect_memory(Near, [])
}

/// UC has no way to tell the sender.
fn unreliable_write(rig: &mut Rig) -> Verdict {
    VIOLATIONS.into_iter().try_for_each(|violation| {
        let mut case = || {
            violate(rig, Access::REMOTE_WRITE, violation)?;
            rig.expect_success(Near, 1, CompletionKind::Write)?;
            rig.pause()?;
            expect_untouched(rig, violation)
        };
        case().map_err(|stop| stop.during(format_args!("{violation:?}")))
    })
}

/// A refused WRITE is dropped like a lost one, and the next message arrives.
fn unreliable_responder_survives(rig: &mut Rig) -> Verdict {
    [Violation::MissingRight, Violation::WrongKey, Violation::PastTheEnd].into_iter().try_for_each(|violation| {
        let mut case = || {
            violate(rig, Access::REMOTE_WRITE, violation)?;
            rig.expect_success(Near, 1, CompletionKind::Write)?;
            rig.pause()?;
            rig.expect_working()
        };
        case().map_err(|stop| stop.during(format_args!("{violation:?}")))
    })
}
