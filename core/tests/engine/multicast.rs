//! Datagrams to a group.

use verbcore_core::qp::Path;

use crate::harness::*;

fn group(text: &str) -> Gid {
    text.parse().unwrap()
}

fn send_to(a: &mut Node, b: &mut Node, group: Gid) -> Vec<u64> {
    let (pd, path) = (a.pd, Path::new(a.path().source, group));
    let destination = Destination { ah: a.create_ah(pd, &path).unwrap(), qpn: Qpn::MULTICAST, qkey: QKEY };
    a.post(SendRequest::send(0, a.at(0, 8)).to(destination));
    exchange(a, b);
    a.destroy_ah(destination.ah).unwrap();
    b.successes()
}

#[test]
fn each_attached_queue_pair_gets_a_datagram_once() {
    let (setup, ours) = (Setup::of(Transport::Ud), group("239.1.2.3"));
    let (mut a, mut b) = setup.pair();
    let mut members = Vec::new();
    for id in [10, 20] {
        let qp = b.switch_to_new_qp(|spec| (spec.send_depth, spec.recv_depth) = (4, 4));
        setup.steps(&b).iter().for_each(|step| b.modify(step));
        (0..3).for_each(|count| b.receive(id + count, 0, 48));
        (0..2).for_each(|_| b.attach_multicast(qp, ours).unwrap());
        members.push(qp);
    }
    assert_eq!(b.link().groups, [ours]);
    assert_eq!(send_to(&mut a, &mut b, ours), [10, 20]);
    assert_eq!(send_to(&mut a, &mut b, group("239.1.2.4")), []);
    assert!(matches!(cause(b.attach_multicast(members[0], group("239.1.2.4"))), Cause::Exhausted { .. }));
    assert_eq!(cause(b.destroy_qp(members[0])), Cause::InUse(ObjectKind::Qp));

    b.detach_multicast(members[0], ours).unwrap();
    assert_eq!((send_to(&mut a, &mut b, ours), b.link().groups.len()), (vec![21], 1));
    b.detach_multicast(members[1], ours).unwrap();
    assert!(b.link().groups.is_empty() && b.detach_multicast(members[1], ours).is_err());
}

#[test]
fn only_ud_and_a_multicast_gid_can_be_attached() {
    for (transport, gid) in [(Transport::Rc, "239.1.2.3"), (Transport::Ud, "192.0.2.9")] {
        let (mut a, _) = Setup::of(transport).pair();
        let qp = a.qp;
        assert!(matches!(cause(a.attach_multicast(qp, group(gid))), Cause::Invalid(_)));
    }
}
