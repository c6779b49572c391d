//! Completion events, and the first packet of a connection.

use verbcore_core::qp::QpState;
use verbcore_core::verbs::{Event, Notify};

use super::{Check, DEVICE, EACH, RC};
use crate::ends::Side::{Far, Near};
use crate::protocol::Call;
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::{Stop, Verdict};

pub(super) const CHECKS: &[Check] = &[
    Check::new("event-completion", DEVICE, completion),
    Check::new("event-solicited", EACH, solicited),
    Check::new("event-failure-is-solicited", DEVICE, failure_is_solicited),
    Check::new("event-established", RC, established),
];

fn arm(rig: &mut Rig, notify: Notify) -> Verdict<Event> {
    let cq = rig.handles().send_cq;
    rig.device().arm_cq(cq, notify).map_err(Stop::optional)?;
    Ok(Event::Completion(cq))
}

fn completion(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    for sender in [Near, Far] {
        let event = arm(rig, Notify::Any)?;
        rig.expect_no_event(event, "an armed queue that is empty")?;
        rig.expect_delivery(sender)?;
        rig.expect_event(event, "a completion on an armed queue")?;
        rig.expect_delivery(sender)?;
        rig.expect_no_event(event, "a queue that was not armed again")?;
    }
    Ok(())
}

fn solicited(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let event = arm(rig, Notify::Solicited)?;
    rig.expect_working()?;
    rig.expect_no_event(event, "completions that were not solicited")?;
    rig.receive(Near, 1, slot(0))?;
    rig.ends.tell(Far, Call::Send(2, slot(1), true))?;
    rig.expect_event(event, "a solicited message")?;
    rig.expect_received(Near, 1, SHORT, None)
}

fn failure_is_solicited(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let event = arm(rig, Notify::Solicited)?;
    rig.receive(Near, 1, slot(0))?;
    rig.step(Near, QpState::Error)?;
    rig.expect_event(event, "a failed completion")?;
    rig.expect_flushed(Near, [1])
}

fn established(rig: &mut Rig) -> Verdict {
    rig.open()?;
    rig.walk(Near, QpState::Rtr)?;
    rig.walk(Far, QpState::Rts)?;
    rig.expect_delivery(Far)?;
    rig.expect_event(Event::Established(rig.handles().qp), "the first packet in RTR")
}
