//! Calls that are refused, after which the device works as before.

use crate::harness::*;

#[track_caller]
fn assert_usable(a: &mut Node, b: &mut Node) {
    assert_silent(a.output());
    b.receive(1, 0, 8);
    a.post(SendRequest::send(0, a.at(0, 8)));
    exchange(a, b);
    assert_eq!((a.successes(), b.successes()), (vec![0], vec![1]));
}

#[derive(Clone, Copy, Default)]
struct Handles {
    pd: Pd,
    mr: Mr,
    cq: Cq,
    srq: Srq,
    qp: Qp,
    ah: Ah,
}

impl Handles {
    fn create(node: &mut Node) -> Self {
        let (pd, cq, path) = (node.create_pd().unwrap(), node.create_cq(1).unwrap(), node.path());
        let mr = node.register(pd, memory(vec![0; 8]), Access::all()).unwrap();
        let srq = node.create_srq(&SrqSpec::new(pd, 1)).unwrap();
        let mut spec = QpSpec::new(Transport::Ud, pd, cq, 1);
        spec.srq = Some(srq);
        Self { pd, mr, cq, srq, qp: node.create_qp(&spec).unwrap(), ah: node.create_ah(pd, &path).unwrap() }
    }

    fn destroy(self, node: &mut Node) -> Self {
        node.destroy_qp(self.qp).unwrap();
        node.destroy_ah(self.ah).unwrap();
        node.destroy_srq(self.srq).unwrap();
        node.destroy_cq(self.cq).unwrap();
        node.deregister(self.mr).unwrap();
        node.destroy_pd(self.pd).unwrap();
        self
    }
}

/// Tries every call that takes a handle. `live` are objects that exist.
fn assert_all_stale(node: &mut Node, Handles { pd, mr, cq, srq, qp, ah }: Handles, live: Handles) {
    let (path, spec) = (node.path(), node.info().spec);
    let mut with_spec = |edit: &dyn Fn(&mut QpSpec)| {
        let mut spec = spec;
        edit(&mut spec);
        cause(node.create_qp(&spec))
    };
    let mut refusals = vec![
        (ObjectKind::Pd, with_spec(&|spec| spec.pd = pd)),
        (ObjectKind::Cq, with_spec(&|spec| spec.send_cq = cq)),
        (ObjectKind::Cq, with_spec(&|spec| spec.recv_cq = cq)),
        (ObjectKind::Srq, with_spec(&|spec| spec.srq = Some(srq))),
    ];
    let destination = Destination { ah, qpn: node.peer_qpn, qkey: QKEY };
    refusals.extend([
        (ObjectKind::Pd, cause(node.destroy_pd(pd))),
        (ObjectKind::Pd, cause(node.register(pd, memory(vec![0; 8]), Access::all()))),
        (ObjectKind::Pd, cause(node.create_srq(&SrqSpec::new(pd, 1)))),
        (ObjectKind::Pd, cause(node.create_ah(pd, &path))),
        (ObjectKind::Mr, cause(node.deregister(mr))),
        (ObjectKind::Mr, cause(node.region(mr))),
        (ObjectKind::Mr, cause(node.read_region(mr, 0, &mut [0]))),
        (ObjectKind::Mr, cause(node.write_region(mr, 0, &[0]))),
        (ObjectKind::Mr, cause(node.try_post(SendRequest::send(0, mr.slice(0, 1))))),
        (ObjectKind::Mr, cause(node.try_receive(0, mr.slice(0, 1)))),
        (ObjectKind::Mr, cause(node.post_srq_recv(live.srq, &[RecvRequest::new(0, mr.slice(0, 1))]))),
        (ObjectKind::Cq, cause(node.destroy_cq(cq))),
        (ObjectKind::Cq, cause(node.poll_cq(cq, &mut []))),
        (ObjectKind::Cq, cause(node.arm_cq(cq, Notify::Any))),
        (ObjectKind::Srq, cause(node.destroy_srq(srq))),
        (ObjectKind::Srq, cause(node.post_srq_recv(srq, &[]))),
        (ObjectKind::Srq, cause(node.arm_srq(srq, 0))),
        (ObjectKind::Qp, cause(node.destroy_qp(qp))),
        (ObjectKind::Qp, cause(node.modify_qp(qp, &QpAttrs::to(QpState::Reset)))),
        (ObjectKind::Qp, cause(node.query_qp(qp))),
        (ObjectKind::Qp, cause(node.post_send(qp, &[]))),
        (ObjectKind::Qp, cause(node.post_recv(qp, &[]))),
        (ObjectKind::Ah, cause(node.destroy_ah(ah))),
        (ObjectKind::Ah, cause(node.post_send(live.qp, &[empty_send(0).to(destination)]))),
    ]);
    for (index, (kind, cause)) in refusals.into_iter().enumerate() {
        assert_eq!(cause, Cause::StaleHandle(kind), "call {index}");
    }
}

/// One of each object in a domain of their own, with the UD queue pair in RTS.
fn live_handles(node: &mut Node) -> Handles {
    let live = Handles::create(node);
    Setup::of(Transport::Ud).steps(node).iter().for_each(|step| node.modify_qp(live.qp, step).unwrap());
    live
}

#[test]
fn every_call_refuses_a_destroyed_foreign_or_invented_handle() {
    let (mut a, mut b) = pair();
    let destroyed = Handles::create(&mut a).destroy(&mut a);
    // These fill the same slots as the destroyed and the foreign ones.
    let live = live_handles(&mut a);
    let invented = Handles {
        pd: Pd::from_bits(u64::MAX),
        mr: Mr::from_bits(u64::MAX),
        cq: Cq::from_bits(u64::MAX),
        srq: Srq::from_bits(u64::MAX),
        qp: Qp::from_bits(u64::MAX),
        ah: Ah::from_bits(u64::MAX),
    };
    for stale in [destroyed, Handles::create(&mut b), Handles::default(), invented] {
        assert_all_stale(&mut a, stale, live);
    }
    live.destroy(&mut a);
    assert_usable(&mut a, &mut b);
}

#[test]
fn an_object_cannot_go_while_another_uses_it() {
    let (mut a, _) = pair();
    let Handles { pd, mr, cq, srq, qp, ah } = Handles::create(&mut a);
    assert_eq!(cause(a.destroy_cq(cq)), Cause::InUse(ObjectKind::Cq));
    assert_eq!(cause(a.destroy_srq(srq)), Cause::InUse(ObjectKind::Srq));
    type Destroy<'a> = &'a dyn Fn(&mut Node) -> Result<()>;
    let destructions: [Destroy<'_>; 4] =
        [&|a| a.destroy_ah(ah), &|a| a.deregister(mr).map(drop), &|a| a.destroy_qp(qp), &|a| a.destroy_srq(srq)];
    for destroy in destructions {
        assert_eq!(cause(a.destroy_pd(pd)), Cause::InUse(ObjectKind::Pd));
        destroy(&mut a).unwrap();
    }
    assert_eq!((a.destroy_pd(pd), a.destroy_cq(cq)), (Ok(()), Ok(())));
}

#[test]
fn a_completion_outlives_its_queue_pair_and_frees_no_slot_of_the_next() {
    let setup = Setup { depth: 1, ..Setup::of(Transport::Uc) };
    for destroy in [false, true] {
        let (mut a, mut b) = setup.pair();
        a.start(empty_send(0));
        if destroy {
            let spec = a.info().spec;
            a.device.destroy_qp(a.qp).unwrap();
            a.qp = a.create_qp(&spec).unwrap();
        }
        [&mut a, &mut b].into_iter().for_each(|node| node.modify(&QpAttrs::to(QpState::Reset)));
        setup.connect(&mut a, &mut b);
        a.post(empty_send(1));
        assert_eq!((a.successes(), cause(a.try_post(empty_send(2)))), (vec![0], Cause::QueueFull));
    }
}

#[test]
fn a_range_outside_its_region_is_refused() {
    let (mut a, mut b) = pair();
    for (offset, length) in [(REGION, 1), (REGION + 1, 0), (1, REGION as u32), (usize::MAX, 2), (0, MAX_MESSAGE)] {
        let list = [a.at(0, 0), a.at(offset, length)];
        let outside = Cause::OutOfBounds(OutOfBounds { offset, length: length as usize, size: REGION });
        assert_eq!(cause(a.try_post(SendRequest::send(0, &list))), outside);
        assert_eq!(cause(a.try_receive(0, &list)), outside);
    }
    for offset in [REGION - 1, usize::MAX] {
        assert!(matches!(cause(a.read_region(a.mr, offset, &mut [0; 2])), Cause::OutOfBounds(_)));
        assert!(matches!(cause(a.device.write_region(a.mr, offset, &[0; 2])), Cause::OutOfBounds(_)));
    }
    assert!(a.is_untouched());
    assert_usable(&mut a, &mut b);
}

#[test]
fn objects_of_another_domain_are_refused() {
    let (mut a, mut b) = pair();
    let other = live_handles(&mut a);
    let (theirs, ours, to) = (other.mr.slice(0, 8), a.at(0, 8), a.destination());
    assert_eq!(cause(a.try_post(SendRequest::send(0, theirs))), Cause::WrongDomain(ObjectKind::Mr));
    assert_eq!(cause(a.try_receive(0, theirs)), Cause::WrongDomain(ObjectKind::Mr));
    assert_eq!(cause(a.post_srq_recv(other.srq, &[RecvRequest::new(0, ours)])), Cause::WrongDomain(ObjectKind::Mr));
    assert_eq!(cause(a.post_send(other.qp, &[empty_send(0).to(to)])), Cause::WrongDomain(ObjectKind::Ah));
    assert_usable(&mut a, &mut b);
}

#[test]
fn whatever_the_device_writes_to_needs_local_write() {
    let (mut a, mut b) = pair();
    let missing = Cause::MissingAccess(Access::LOCAL_WRITE);
    for access in [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC] {
        let refused = a.device.register(a.pd, memory(vec![7; 8]), access).unwrap_err();
        assert_eq!((refused.error.cause(), refused.memory.as_slice()), (missing, &[7; 8][..]));
    }
    let read_only = a.extra_region(Access::REMOTE_READ).0.slice(0, 8);
    assert_eq!(cause(a.try_receive(0, read_only)), missing);
    assert_eq!(cause(a.try_post(SendRequest::read(0, read_only, b.remote(0)))), missing);
    assert_eq!(cause(a.try_post(SendRequest::fetch_add(0, read_only, b.remote(0), 1))), missing);
    assert_usable(&mut a, &mut b);
}

#[test]
fn a_request_beyond_its_queue_pairs_limits_is_refused() {
    let (mut a, mut b) = pair();
    let (five, huge) = ([a.at(0, 1); 5], [a.at(0, MAX_MESSAGE), a.at(0, 1)]);
    let (mut ud, _) = Setup::of(Transport::Ud).pair();
    let oversized = SendRequest::send(0, ud.at(0, 1025)).to(ud.destination());
    for (refusal, expected) in [
        (cause(a.try_post(SendRequest::send(0, &five))), 4),
        (cause(a.try_receive(0, &five)), 4),
        (cause(a.try_post(SendRequest::send(0, Payload::Inline(&[0; 65])))), 64),
        (cause(a.try_post(SendRequest::send(0, &huge))), 1 << 31),
        (cause(ud.try_post(oversized)), 1024),
    ] {
        assert!(matches!(refusal, Cause::TooLarge { value, limit, .. } if (value - 1, limit) == (expected, expected)));
    }
    assert_usable(&mut a, &mut b);
}

#[test]
fn a_request_that_makes_no_sense_on_its_transport_is_refused() {
    let (mut rc, mut peer) = pair();
    let [mut uc, mut ud] = [Transport::Uc, Transport::Ud].map(|transport| Setup::of(transport).pair().0);
    let (mut no_reads, _) = Setup { rd_atomic: 0, ..Setup::default() }.pair();
    let (remote, to, short) = (peer.remote(0), ud.destination(), rc.at(0, 4));
    let read = SendRequest::read(0, Payload::EMPTY, remote);
    for refusal in [
        cause(rc.try_post(SendRequest::read(0, Payload::Inline(&[0]), remote))),
        cause(rc.try_post(read.with_immediate(1))),
        cause(rc.try_post(SendRequest::fetch_add(0, short, remote, 1))),
        cause(rc.try_post(empty_send(0).to(to))),
        cause(rc.try_receive(0, Payload::Inline(&[0]))),
        cause(no_reads.try_post(read)),
        cause(uc.try_post(read)),
        cause(ud.try_post(read.to(to))),
        cause(ud.try_post(SendRequest::write(0, Payload::EMPTY, remote).to(to))),
        cause(ud.try_post(empty_send(0))),
    ] {
        assert!(matches!(refusal, Cause::Invalid(_)), "{refusal}");
    }
    assert_usable(&mut rc, &mut peer);
}

#[test]
fn a_list_is_posted_up_to_the_request_that_finds_the_queue_full() {
    let (mut a, mut b) = Setup { depth: 2, ..Setup::default() }.pair();
    let sends = a.device.post_send(a.qp, &[0, 1, 2].map(empty_send)).unwrap_err();
    let receives = b.device.post_recv(b.qp, &[0, 1, 2].map(|id| RecvRequest::new(id, Payload::EMPTY))).unwrap_err();
    assert_eq!([sends, receives].map(|refused| (refused.posted, refused.error.cause())), [(2, Cause::QueueFull); 2]);
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), b.successes()), (vec![0, 1], vec![0, 1]));
    assert_usable(&mut a, &mut b);
}

#[test]
fn the_device_has_only_its_first_port() {
    let (a, _) = pair();
    for port in [PortNumber(0), PortNumber(2)] {
        assert_eq!([cause(a.port(port)), cause(a.gid(port, 0)), cause(a.pkey(port, 0))], [Cause::NoSuchPort(port); 3]);
    }
    assert_eq!(a.gid(PortNumber::FIRST, 1), Ok(None));
}
