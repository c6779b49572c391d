//! Shared receive queues.

use verbcore_core::qp::QpState;
use verbcore_core::verbs::{Event, Features, QpSpec, Srq};

use super::{Check, RC, Scope};
use crate::end::{Handles, Object};
use crate::ends::Side::{Far, Near};
use crate::expect::expect_refusal;
use crate::rig::{DEPTH, Rig, SHORT, slot};
use crate::verdict::{Stop, Verdict};

/// InfiniBand defines them for RC and UD only.
const SHARING: &[Scope] = &[Scope::Rc, Scope::Ud];

pub(super) const CHECKS: &[Check] = &[
    Check::new("srq-order", SHARING, order).needs(Features::SRQ),
    Check::new("srq-outlives-queue-pair", SHARING, outlives_queue_pair).needs(Features::SRQ),
    Check::new("srq-in-use", RC, in_use).needs(Features::SRQ),
    Check::new("srq-limit", RC, limit).needs(Features::SRQ),
    Check::new("srq-last-receive", RC, last_receive).needs(Features::SRQ),
];

/// Connects with four receives in the near end's shared queue.
fn connect(rig: &mut Rig) -> Verdict<Srq> {
    rig.near.setup.shared_receives = true;
    rig.connect()?;
    (0..4).try_for_each(|id| rig.receive(Near, id, slot(id)))?;
    Ok(rig.handles().srq.unwrap_or_default())
}

fn fill_receive(rig: &mut Rig, id: u64) -> Verdict {
    rig.send(Far, id, slot(id))?;
    rig.expect_sent(Far, id)?;
    rig.expect_received(Near, id, SHORT, None)
}

fn order(rig: &mut Rig) -> Verdict {
    connect(rig)?;
    (0..4).try_for_each(|id| fill_receive(rig, id))?;
    rig.expect_memory(Near, [0, 1, 2, 3].map(|id| rig.delivery(Near, slot(id), slot(id).offset)).into_iter().flatten())
}

/// One queue pair fails and flushes none of the shared receives. A second takes the next of them.
fn outlives_queue_pair(rig: &mut Rig) -> Verdict {
    require!(rig.limits.max_qps >= 3, "the near end lacks 3 queue pairs");
    let srq = connect(rig)?;
    fill_receive(rig, 0)?;
    rig.step(Near, QpState::Error)?;
    rig.expect_silence(&[Near])?;

    let Handles { pd, send_cq, .. } = rig.handles();
    let mut spec = QpSpec::new(rig.transport, pd, send_cq, DEPTH);
    spec.srq = Some(srq);
    let second = rig.create(|device| device.create_qp(&spec), Object::Qp)??;
    (rig.ends.near.handles.qp, rig.near.opened.qpn) = (second, rig.device().query_qp(second)?.qpn);
    rig.open_far()?;
    rig.walk(Near, QpState::Rts)?;
    rig.walk(Far, QpState::Rts)?;
    fill_receive(rig, 1)
}

fn in_use(rig: &mut Rig) -> Verdict {
    let srq = connect(rig)?;
    expect_refusal(rig.destroy(Object::Srq(srq)), format_args!("destroying a queue pair's shared queue"))?;
    fill_receive(rig, 0)
}

/// Devices differ by one in where they draw the line, so the check looks on both sides of it.
fn limit(rig: &mut Rig) -> Verdict {
    let srq = connect(rig)?;
    rig.device().arm_srq(srq, 2).map_err(Stop::optional)?;
    fill_receive(rig, 0)?;
    rig.expect_no_event(Event::SrqLimit(srq), "3 receives with a limit of 2")?;
    (1..3).try_for_each(|id| fill_receive(rig, id))?;
    rig.expect_event(Event::SrqLimit(srq), "1 receive with a limit of 2")?;
    fill_receive(rig, 3)?;
    rig.expect_no_event(Event::SrqLimit(srq), "a limit that has already fired")
}

fn last_receive(rig: &mut Rig) -> Verdict {
    connect(rig)?;
    fill_receive(rig, 0)?;
    rig.step(Near, QpState::Error)?;
    rig.expect_event(Event::LastReceive(rig.handles().qp), "a failed queue pair's last shared receive")
}
