//! A device gives what its capabilities promise, and refuses what would not fit.

use verbcore_core::qp::QpState;
use verbcore_core::verbs::{Cq, Pd, QpSpec, RecvRequest, SendRequest};

use super::{Check, DEVICE, RC};
use crate::end::{MAX_OBJECTS, Object};
use crate::ends::Side::{Far, Near};
use crate::expect::expect_refusal;
use crate::rig::{DEPTH, Rig, SHORT};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("limit-objects", DEVICE, objects),
    Check::new("limit-depths", DEVICE, depths),
    Check::new("limit-list-entries", DEVICE, list_entries),
    Check::new("limit-receive-queue", DEVICE, full_receive_queue),
    Check::new("limit-send-queue", RC, full_send_queue),
];

/// A NIC's largest limits depend on free memory and on each other, so none is tried beyond these.
const MOST_OBJECTS: u32 = MAX_OBJECTS as u32 - 2;
const DEEPEST: u32 = 1024;

fn domain_and_queue(rig: &mut Rig) -> Verdict<(Pd, Cq)> {
    let pd = rig.create(|device| device.create_pd(), Object::Pd)??;
    Ok((pd, rig.create(|device| device.create_cq(2 * DEPTH), Object::Cq)??))
}

/// Three rounds, because a device that leaks what it destroys gets through the first.
fn objects(rig: &mut Rig) -> Verdict {
    let limits = rig.limits;
    for _ in 0..3 {
        for _ in 0..limits.max_pds.min(MOST_OBJECTS) {
            rig.create(|device| device.create_pd(), Object::Pd)??;
        }
        if limits.max_pds < MOST_OBJECTS {
            expect_refusal(rig.create(|device| device.create_pd(), Object::Pd)?, format_args!("one domain too many"))?;
        }
        rig.ends.close()?;
        for _ in 0..limits.max_cqs.min(MOST_OBJECTS) {
            rig.create(|device| device.create_cq(1), Object::Cq)??;
        }
        if limits.max_cqs < MOST_OBJECTS {
            let extra = rig.create(|device| device.create_cq(1), Object::Cq)?;
            expect_refusal(extra, format_args!("one completion queue too many"))?;
        }
        rig.ends.close()?;
        let (pd, cq) = domain_and_queue(rig)?;
        let (spec, mut numbers) = (QpSpec::new(rig.transport, pd, cq, 1), heapless::Vec::<_, MAX_OBJECTS>::new());
        for _ in 0..limits.max_qps.min(MOST_OBJECTS) {
            let qp = rig.create(|device| device.create_qp(&spec), Object::Qp)??;
            let qpn = rig.device().query_qp(qp)?.qpn;
            ensure!(!numbers.contains(&qpn), "expected a new number for each queue pair, got {qpn} twice");
            numbers.extend([qpn]);
        }
        if limits.max_qps < MOST_OBJECTS {
            let extra = rig.create(|device| device.create_qp(&spec), Object::Qp)?;
            expect_refusal(extra, format_args!("one queue pair too many"))?;
        }
        rig.ends.close()?;
    }
    Ok(())
}

fn depths(rig: &mut Rig) -> Verdict {
    let (most, most_completions) = (rig.limits.max_queue_depth, rig.limits.max_cq_depth);
    rig.create(|device| device.create_cq(most_completions.min(DEEPEST)), Object::Cq)??;
    rig.ends.close()?;
    let too_deep = rig.create(|device| device.create_cq(most_completions.saturating_add(1)), Object::Cq)?;
    expect_refusal(too_deep, format_args!("a completion queue deeper than {most_completions}"))?;

    let (pd, cq) = domain_and_queue(rig)?;
    let mut spec = QpSpec::new(rig.transport, pd, cq, most.saturating_add(1));
    let too_deep = rig.create(|device| device.create_qp(&spec), Object::Qp)?;
    expect_refusal(too_deep, format_args!("queues deeper than {most}"))?;
    (spec.send_depth, spec.recv_depth) = (most.min(DEEPEST), most.min(DEEPEST));
    rig.create(|device| device.create_qp(&spec), Object::Qp)??;
    Ok(())
}

fn list_entries(rig: &mut Rig) -> Verdict {
    let (pd, cq) = domain_and_queue(rig)?;
    let (most, mut spec) = (rig.limits.max_sges, QpSpec::new(rig.transport, pd, cq, 1));
    // A device may state the smaller of its limits for the two queues, so only far more must fail.
    (spec.max_send_sges, spec.max_recv_sges) = (most.saturating_add(1 << 16), most.saturating_add(1 << 16));
    let too_long = rig.create(|device| device.create_qp(&spec), Object::Qp)?;
    expect_refusal(too_long, format_args!("lists of {} entries", spec.max_send_sges))?;
    (spec.max_send_sges, spec.max_recv_sges) = (most.min(16), most.min(16));
    rig.create(|device| device.create_qp(&spec), Object::Qp)??;
    Ok(())
}

/// A queue takes the depth that it granted. It may have rounded that up, but it has an end.
fn expect_to_fill(granted: u32, mut post: impl FnMut(u64) -> bool) -> Verdict {
    let bound = 4 * u64::from(granted) + 64;
    let Some(taken) = (0..bound).find(|id| !post(*id)) else {
        fail!("expected a queue of depth {granted} to fill, but it took {bound} requests");
    };
    ensure!(
        taken >= granted.into(),
        "expected a queue of depth {granted} to take as many requests, but it took {taken}"
    );
    Ok(())
}

fn full_receive_queue(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    let (qp, range) = (rig.handles().qp, rig.local(0, 2 * SHORT));
    let device = rig.device();
    expect_to_fill(device.query_qp(qp)?.spec.recv_depth, |id| {
        device.post_recv(qp, &[RecvRequest::new(id, range)]).is_ok()
    })
}

/// The far end has no receive, so no send can finish and free its slot.
fn full_send_queue(rig: &mut Rig) -> Verdict {
    rig.open()?;
    rig.walk(Near, QpState::Rts)?;
    rig.walk(Far, QpState::Rtr)?;
    let (qp, range) = (rig.handles().qp, rig.local(0, SHORT));
    let device = rig.device();
    expect_to_fill(device.query_qp(qp)?.spec.send_depth, |id| {
        device.post_send(qp, &[SendRequest::send(id, range)]).is_ok()
    })
}
