//! Ports, address vectors and the steps of a queue pair.

use verbcore_core::ibv::sys::*;
use verbcore_core::qp::{Path, QpAttrs, QpState};
use verbcore_core::types::RoceVersion::{V1, V2};
use verbcore_core::types::*;
use verbcore_core::verbs::*;

use crate::fake;
use crate::rig::*;

fn vector(rig: &mut Rig, path: Path) -> Result<ibv_ah_attr> {
    let ah = rig.device.create_ah(rig.pd, &path)?;
    rig.device.destroy_ah(ah)?;
    Ok(fake::with(|state| state.ah.unwrap()))
}

#[test]
fn a_port_is_described() {
    let device = open(fake::functions(), 1);
    let port = device.port(PORT).unwrap();
    assert_eq!((port.state, port.link_layer, port.mtu), (PortState::Active, LinkLayer::Ethernet, Mtu::B1024));
    assert_eq!(port.gid_slots, 256);
    assert_eq!([0, 1, 2].map(|index| device.pkey(PORT, index).unwrap()), [Some(PKey(0x8001)), None, None]);
    assert_eq!(cause(device.port(PortNumber(2))), Cause::NoSuchPort(PortNumber(2)));
    assert_eq!(cause(device.gid(PortNumber(0), 0)), Cause::NoSuchPort(PortNumber(0)));
}

#[test]
fn the_source_is_found_by_value() {
    let mut rig = Rig::new();
    let (ours, other) = ("192.0.2.1", "192.0.2.9");
    for (table, slot) in [
        (vec![entry(1, ours, V1), entry(2, ours, V2)], Ok(1)),
        (vec![entry(1, other, V2), entry(4, ours, V1), entry(255, ours, V2)], Ok(255)),
        (vec![entry(3, ours, V1)], Ok(3)),
        (vec![entry(1, other, V2)], Err(Cause::GidNotFound(gid(ours)))),
    ] {
        fake::with(|state| state.gids = table);
        assert_eq!(vector(&mut rig, path()).map(|found| found.grh.sgid_index).map_err(|error| error.cause()), slot);
    }
}

#[test]
fn a_moved_source_keeps_its_roce_version() {
    let (mut rig, mut path, ours) = (Rig::new(), path(), "192.0.2.1");
    for (version, table, slot) in [
        (V2, vec![entry(1, ours, V1), entry(2, ours, V2)], Ok(2)),
        (V1, vec![entry(4, ours, V1), entry(5, ours, V2)], Ok(4)),
        (V2, vec![entry(1, ours, V1)], Err(Cause::GidNotFound(gid(ours)))),
    ] {
        fake::with(|state| state.gids = table);
        path.source.version = version.into();
        assert_eq!(vector(&mut rig, path).map(|found| found.grh.sgid_index).map_err(|error| error.cause()), slot);
    }
}

#[test]
fn the_steps_reach_the_driver_with_the_slot_of_the_moment() {
    let mut rig = Rig::new();
    let qp = rig.in_init(Transport::Rc, None);
    fake::with(|state| state.gids = vec![entry(2, "192.0.2.1", V2)]);
    rig.device.modify_qp(qp, &rtr(path())).unwrap();
    let (attr, mask) = fake::with(|state| state.modified.unwrap());
    assert_eq!((mask, attr.qp_state, attr.path_mtu, attr.dest_qp_num, attr.rq_psn), (0x12_9181, 2, 3, 9, 10));
    assert_eq!((attr.max_dest_rd_atomic, attr.min_rnr_timer), (4, 12));
    let ibv_ah_attr { grh, is_global, port_num, dlid, .. } = attr.ah_attr;
    assert_eq!((grh.sgid_index, grh.hop_limit, is_global, port_num, dlid), (2, 64, 1, 1, 0));
    assert_eq!(grh.dgid.raw, gid("192.0.2.2").octets());
    assert_eq!(rig.device.query_qp(qp).unwrap().settings.path.source.index, 2);

    rig.in_rts(Transport::Rc, None);
    let (attr, mask) = fake::with(|state| state.modified.unwrap());
    assert_eq!((mask, attr.sq_psn, attr.timeout), (0x1_2e01, 20, 14));
    assert_eq!((attr.retry_cnt, attr.rnr_retry, attr.max_rd_atomic), (6, 7, 3));
}

#[test]
fn infiniband_uses_lids_and_a_global_header_only_where_needed() {
    let mut rig = Rig::new();
    fake::with(|state| (state.port.link_layer, state.gids) = (1, vec![GidEntry::new(0, gid("fe80::1"))]));
    let mut path = Path::new(GidSlot::new(0, gid("fe80::1")), gid("fe80::2"));
    assert!(matches!(cause(vector(&mut rig, path).map(drop)), Cause::Invalid(_)));
    path.lid = Lid(33);
    let mut route = |path| vector(&mut rig, path).map(|found| (found.dlid, found.is_global)).unwrap();
    assert_eq!(route(path), (33, 0));
    let mut routed = path;
    routed.destination = gid("fec0::2");
    assert_eq!(route(routed), (33, 1));
    fake::with(|state| state.port.flags = IBV_QPF_GRH_REQUIRED);
    assert_eq!(route(path), (33, 1));
}

#[test]
fn wrong_steps_never_reach_the_driver() {
    let mut rig = Rig::new();
    let (qp, datagrams) = (rig.in_init(Transport::Rc, None), rig.in_init(Transport::Ud, None));
    fake::take_calls();
    let mut refusal = |adjust: fn(&mut QpAttrs)| {
        let mut attrs = rtr(path());
        adjust(&mut attrs);
        cause(rig.device.modify_qp(qp, &attrs))
    };
    assert!(matches!(refusal(|attrs| attrs.rq_psn = None), Cause::Transition(_)));
    assert!(matches!(refusal(|attrs| attrs.path_mtu = Some(Mtu::B4096)), Cause::TooLarge { .. }));
    assert!(matches!(refusal(|attrs| attrs.max_dest_rd_atomic = Some(17)), Cause::TooLarge { .. }));
    assert!(matches!(refusal(|attrs| attrs.alternate_path = attrs.path), Cause::Unsupported(_)));
    assert!(matches!(refusal(|attrs| attrs.path.as_mut().unwrap().udp_port = 1), Cause::Unsupported(_)));
    assert!(matches!(refusal(|attrs| attrs.path.as_mut().unwrap().destination = gid("::2")), Cause::Invalid(_)));
    fake::with(|state| state.port.state = IBV_PORT_INIT);
    assert_eq!(refusal(|_| {}), Cause::PortDown(PORT));
    assert_eq!(cause(rig.device.modify_qp(datagrams, &QpAttrs::to(QpState::Rtr))), Cause::PortDown(PORT));
    assert_eq!(cause(rig.device.create_ah(rig.pd, &path())), Cause::PortDown(PORT));
    assert!(fake::take_calls().iter().all(|call| call.starts_with("query")));
}

#[test]
fn each_refusal_at_rtr_has_words_keeps_its_number_and_changes_nothing() {
    let mut rig = Rig::new();
    let qp = rig.in_init(Transport::Rc, None);
    let before = rig.device.query_qp(qp).unwrap();
    for (code, words) in [
        (fake::EINVAL, "peer's GID"),
        (fake::ENODATA, "left its slot"),
        (fake::ETIMEDOUT, "192.0.2.2 cannot be reached"),
        (-fake::EBUSY, "close other programs"),
        (9999, "kernel's log"),
    ] {
        fake::fail("modify_qp", code);
        let error = rig.device.modify_qp(qp, &rtr(path())).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(error.os_error(), Some(code.abs()));
        assert_eq!(rig.device.query_qp(qp).unwrap(), before);
    }
}

#[test]
fn a_failure_in_hardware_is_seen() {
    let mut rig = Rig::new();
    let qp = rig.in_init(Transport::Rc, None);
    rig.device.modify_qp(qp, &rtr(path())).unwrap();
    let send = [SendRequest::send(1, Payload::EMPTY)];
    assert_eq!(cause(rig.device.post_send(qp, &send)), Cause::WrongState(QpState::Rtr));
    fake::with(|state| state.qp_states.values_mut().for_each(|code| *code = QpState::Error as u32));
    assert_eq!(rig.device.query_qp(qp).unwrap().state, QpState::Error);
    assert_eq!(rig.device.post_send(qp, &send), Ok(()));
}
