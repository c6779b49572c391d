//! Completion events and asynchronous events.

use verbcore_core::ibv::sys::*;
use verbcore_core::types::Transport;
use verbcore_core::verbs::*;

use crate::fake;
use crate::rig::*;

const ON_PORT: ibv_event_element = ibv_event_element { port_num: 1 };

fn fire() {
    fake::with(|state| state.fired.push_back(state.cqs[0]));
}

fn raise(element: ibv_event_element, types: &[u32]) {
    let events = types.iter().map(|&event_type| ibv_async_event { element, event_type });
    fake::with(|state| state.events.extend(events));
}

#[test]
fn waking_raises_no_event_unless_the_queue_is_armed_too() {
    let mut rig = Rig::new();
    assert_eq!(rig.device.descriptors().collect::<Vec<_>>(), [5, 4]);
    rig.device.wake_on(rig.cq).and(rig.device.wake_on(rig.cq)).unwrap();
    fire();
    assert_eq!(rig.events(), []);

    rig.device.arm_cq(rig.cq, Notify::Solicited).and(rig.device.wake_on(rig.cq)).unwrap();
    fire();
    rig.device.collect_events().unwrap();
    assert_eq!(fake::with(|state| (state.fired.len(), state.unacknowledged)), (0, 0));
    assert_eq!(rig.events(), [Event::Completion(rig.cq)]);
    assert_eq!(fake::with(|state| state.armings.clone()), [0, 1, 0]);
}

#[test]
fn an_unread_wake_does_not_use_up_a_later_arming() {
    let mut rig = Rig::new();
    rig.device.wake_on(rig.cq).unwrap();
    fire();
    rig.device.arm_cq(rig.cq, Notify::Any).unwrap();
    assert_eq!((rig.events(), fake::with(|state| state.armings.len())), (vec![], 2));
    fire();
    assert_eq!(rig.events(), [Event::Completion(rig.cq)]);
}

#[test]
fn every_asynchronous_event_is_reported_on_its_object() {
    let mut rig = Rig::new();
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 1)).unwrap();
    let [_, qp] = [(); 2].map(|()| rig.in_init(Transport::Rc, Some(srq)));
    let (raw_cq, raw_qp, raw_srq) = fake::with(|state| (state.cqs[0], state.qps[1], state.srqs[0]));
    raise(ibv_event_element { cq: raw_cq }, &[IBV_EVENT_CQ_ERR]);
    raise(ibv_event_element { srq: raw_srq }, &[IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_SRQ_ERR]);
    let failures = [IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL, IBV_EVENT_QP_LAST_WQE_REACHED];
    raise(ibv_event_element { qp: raw_qp }, &[IBV_EVENT_COMM_EST, IBV_EVENT_SQ_DRAINED]);
    raise(ibv_event_element { qp: raw_qp }, &failures);
    raise(ON_PORT, &[IBV_EVENT_GID_CHANGE, IBV_EVENT_LID_CHANGE, IBV_EVENT_DEVICE_FATAL, 999]);
    let expected = [
        Event::DeviceFatal,
        Event::GidChanged(PORT),
        Event::PortChanged(PORT),
        Event::Established(qp),
        Event::Drained(qp),
        Event::QpInvalidRequest(qp),
        Event::QpAccessViolation(qp),
        Event::QpFatal(qp),
        Event::LastReceive(qp),
        Event::SrqLimit(srq),
        Event::SrqFatal(srq),
        Event::CqOverrun(rig.cq),
    ];
    assert_eq!(rig.events(), expected);
    assert_eq!(cause(rig.device.poll_cq(rig.cq, &mut [Completion::default()])), Cause::CqOverrun);
}

#[test]
fn a_flapping_port_ends_on_its_true_state() {
    let mut rig = Rig::new();
    let others = [IBV_EVENT_LID_CHANGE, IBV_EVENT_PKEY_CHANGE, IBV_EVENT_SM_CHANGE, IBV_EVENT_CLIENT_REREGISTER];
    for _ in 0..500 {
        raise(ON_PORT, &others);
        raise(ON_PORT, &[IBV_EVENT_GID_CHANGE, IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE]);
    }
    raise(ON_PORT, &[IBV_EVENT_PORT_ERR]);
    assert_eq!(rig.events()[4..], [Event::GidChanged(PORT), Event::PortUp(PORT), Event::PortDown(PORT)]);
}

#[test]
fn events_go_with_their_object() {
    let mut rig = Rig::new();
    let qp = rig.in_init(Transport::Rc, None);
    rig.device.arm_cq(rig.cq, Notify::Any).unwrap();
    fire();
    raise(ibv_event_element { qp: fake::with(|state| state.qps[0]) }, &[IBV_EVENT_QP_FATAL]);
    rig.device.collect_events().unwrap();
    rig.device.destroy_qp(qp).and(rig.device.destroy_cq(rig.cq)).unwrap();
    rig.cq = rig.device.create_cq(1).unwrap();
    rig.in_init(Transport::Rc, None);
    assert_eq!(rig.events(), []);
}

#[test]
fn a_removed_device_says_so_before_it_fails() {
    let mut rig = Rig::new();
    raise(ON_PORT, &[IBV_EVENT_DEVICE_FATAL]);
    fake::fail("get_cq_event", fake::EIO);
    fake::fail("get_async_event", fake::EIO);
    assert_eq!(rig.device.poll_event(), Ok(Some(Event::DeviceFatal)));
    assert_eq!(rig.device.poll_event().unwrap_err().os_error(), Some(fake::EIO));
}
