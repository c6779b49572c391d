//! The state machine. The rules are written out here, so that they do not come from the core's table.

use verbcore_core::qp::QpAttrs;
use verbcore_core::qp::QpState::{self, Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use verbcore_core::types::{Psn, Transport};
use verbcore_core::verbs::{Destination, Event, Features, SendRequest};

use super::{Check, EACH, RC};
use crate::end::{Object, QKEY};
use crate::ends::Side::{Far, Near};
use crate::expect::expect_refusal;
use crate::rig::{DEPTH, Rig, SHORT, USUAL_STEPS, slot};
use crate::verdict::{Stop, Verdict};

pub(super) const CHECKS: &[Check] = &[
    Check::new("usual-steps", EACH, usual_steps),
    Check::new("to-reset-and-error", EACH, to_reset_and_error),
    Check::new("illegal-transitions", EACH, illegal),
    Check::new("missing-attributes", EACH, missing_attributes),
    Check::new("forbidden-attributes", EACH, forbidden_attributes),
    Check::new("send-too-early", EACH, send_too_early),
    Check::new("receive-in-rtr", EACH, receive_in_rtr),
    Check::new("drain", RC, drain),
];

type Mistake = fn(&mut QpAttrs);

fn expect_now(rig: &mut Rig, expected: QpState) -> Verdict {
    let state = rig.state(Near)?;
    ensure!(state == expected, "expected the queue pair in {expected}, but it is in {state}");
    Ok(())
}

/// Brings a new queue pair into a state.
fn start_in(rig: &mut Rig, state: QpState) -> Verdict {
    rig.open()?;
    if state == Error {
        rig.walk(Near, Rts)?;
        return rig.step(Near, Error);
    }
    rig.walk(Near, state)
}

fn expect_refused(rig: &mut Rig, from: QpState, attrs: &QpAttrs) -> Verdict {
    let to = attrs.state.unwrap_or(from);
    expect_refusal(rig.modify(attrs), format_args!("{from} to {to} with {}", attrs.mask()))?;
    expect_now(rig, from).map_err(|stop| stop.during(format_args!("after a refused step to {to}")))
}

fn usual_steps(rig: &mut Rig) -> Verdict {
    rig.open()?;
    expect_now(rig, Reset)?;
    let qp = rig.handles().qp;
    for state in USUAL_STEPS {
        rig.step(Near, state)?;
        expect_now(rig, state)?;
    }
    let info = rig.device().query_qp(qp)?;
    let (spec, settings) = (info.spec, info.settings);
    ensure!(spec.transport == rig.transport, "expected {}, got {}", rig.transport, spec.transport);
    let depth = spec.send_depth.min(spec.recv_depth);
    ensure!(depth >= DEPTH, "expected depths of at least {DEPTH}, got {depth}");
    if rig.transport == Transport::Ud {
        ensure!(settings.qkey == QKEY, "expected {QKEY:x?}, got {:x?}", settings.qkey);
    } else {
        let given = (rig.far.opened.qpn, rig.near.tuning.mtu, rig.far.address.gid);
        let kept = (settings.dest_qpn, settings.path_mtu, settings.path.destination);
        ensure!(kept == given, "expected the peer, MTU and destination {given:?}, got {kept:?}");
    }
    Ok(())
}

fn to_reset_and_error(rig: &mut Rig) -> Verdict {
    let reconnects = rig.limits.features.contains(Features::RECONNECT);
    for from in [Reset, Init, Rtr, Rts, Error] {
        let may_reset = reconnects || matches!(from, Reset | Init);
        for to in [may_reset.then_some(Reset), (from != Reset).then_some(Error)].into_iter().flatten() {
            start_in(rig, from)?;
            let stepped = rig.step(Near, to).and_then(|()| expect_now(rig, to));
            stepped.map_err(|stop| stop.during(format_args!("{from} to {to}")))?;
        }
    }
    Ok(())
}

fn illegal(rig: &mut Rig) -> Verdict {
    const ILLEGAL: [(QpState, &[QpState]); 5] = [
        (Reset, &[Rtr, Rts, Sqd, Sqe, Error]),
        (Init, &[Rts, Sqd, Sqe]),
        (Rtr, &[Init, Rtr, Sqd, Sqe]),
        (Rts, &[Init, Rtr, Sqe]),
        (Error, &[Init, Rtr, Rts, Sqd, Sqe]),
    ];
    for (from, targets) in ILLEGAL {
        start_in(rig, from)?;
        for &to in targets {
            expect_refused(rig, from, &rig.attrs(to)?)?;
            expect_refused(rig, from, &QpAttrs::to(to))?;
        }
    }
    Ok(())
}

fn missing_attributes(rig: &mut Rig) -> Verdict {
    macro_rules! omissions {
        ($($field:ident)*) => { [$(|attrs| attrs.$field = None),*] };
    }
    const OMISSIONS: &[Mistake] = &omissions!(access pkey_index port qkey path path_mtu dest_qpn rq_psn
        max_dest_rd_atomic min_rnr_timer sq_psn timeout retry_count rnr_retry max_rd_atomic);
    refuse_each_change(rig, |_| OMISSIONS)
}

fn forbidden_attributes(rig: &mut Rig) -> Verdict {
    refuse_each_change(rig, |to| match to {
        Init | Rtr => &[|attrs| attrs.sq_psn = Some(Psn::new(1)), |attrs| attrs.notify_drained = Some(true)],
        _ => &[|attrs| attrs.rq_psn = Some(Psn::new(1)), |attrs| attrs.pkey_index = Some(0)],
    })
}

/// Spoils each of the usual steps in several ways, and then takes it unspoilt.
fn refuse_each_change(rig: &mut Rig, changes: fn(QpState) -> &'static [Mistake]) -> Verdict {
    rig.open()?;
    for (from, to) in [Reset, Init, Rtr].into_iter().zip(USUAL_STEPS) {
        let right = rig.attrs(to)?;
        for change in changes(to) {
            let mut wrong = right;
            change(&mut wrong);
            if wrong != right {
                expect_refused(rig, from, &wrong)?;
            }
        }
        rig.step(Near, to)?;
    }
    rig.walk(Far, Rts)?;
    rig.expect_working()
}

/// Many devices take such a request without looking at the state. It must then not run.
fn send_too_early(rig: &mut Rig) -> Verdict {
    for state in [Reset, Init, Rtr] {
        start_in(rig, state)?;
        rig.walk(Far, Rts)?;
        rig.receive(Far, 1, slot(0))?;
        let (qp, range) = (rig.handles().qp, rig.local(0, SHORT));
        let mut request = SendRequest::send(2, range);
        if rig.transport == Transport::Ud {
            let (pd, path) = (rig.handles().pd, rig.ends.near.path(&rig.far.address));
            let ah = rig.create(|device| device.create_ah(pd, &path), Object::Ah)??;
            request = request.to(Destination { ah, qpn: rig.far.opened.qpn, qkey: QKEY });
        }
        let _ = rig.device().post_send(qp, &[request]);
        rig.expect_silence(&[Far]).map_err(|stop| stop.during(format_args!("a send in {state}")))?;
    }
    Ok(())
}

/// The receive is posted in INIT, and the queue pair never reaches RTS.
fn receive_in_rtr(rig: &mut Rig) -> Verdict {
    require!(!rig.counts_frames, "a device that counts frames lacks receives before RTS");
    start_in(rig, Init)?;
    rig.receive(Near, 1, slot(0))?;
    rig.step(Near, Rtr)?;
    rig.walk(Far, Rts)?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_sent(Far, 2)?;
    rig.expect_received(Near, 1, SHORT, None)?;
    rig.expect_memory(Near, rig.delivery(Near, slot(0), slot(1).offset))
}

fn drain(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.expect_working()?;
    let mut attrs = QpAttrs::to(Sqd);
    attrs.notify_drained = Some(true);
    rig.modify(&attrs).map_err(Stop::optional)?;
    rig.expect_event(Event::Drained(rig.handles().qp), "the drained send queue")?;
    expect_now(rig, Sqd)?;
    rig.expect_delivery(Far)?;
    rig.receive(Far, 1, slot(0))?;
    rig.send(Near, 2, slot(1))?;
    rig.expect_silence(&[Near, Far]).map_err(|stop| stop.during(format_args!("a send in SQD")))?;
    rig.modify(&QpAttrs::to(Rts))?;
    rig.expect_sent(Near, 2)?;
    rig.expect_received(Far, 1, SHORT, None)
}
