//! Posting and polling.

use verbcore_core::ibv::sys::*;
use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::*;
use verbcore_core::verbs::*;

use crate::fake;
use crate::rig::*;

const REMOTE: RemoteAddress = RemoteAddress { address: 0x5000, key: RemoteKey(0x66) };

fn refusal(result: Result<(), PostError>) -> (usize, Cause) {
    result.map_err(|refused| (refused.posted, refused.error.cause())).unwrap_err()
}

#[test]
fn each_operation_takes_its_c_form() {
    let mut rig = Rig::new();
    let (qp, mr) = (rig.in_rts(Transport::Rc, None), rig.mr);
    let (list, inline) = ([mr.slice(1, 2), mr.slice(9, 0), mr.slice(3, 4)], b"abc");
    let requests = [
        SendRequest::send(0, &list).with_immediate(0x0102_0304).solicited(),
        SendRequest::write(1, Payload::Inline(inline), REMOTE).unsignalled(),
        SendRequest::read(2, mr.slice(0, 8), REMOTE).fenced(),
        SendRequest::fetch_add(3, mr.slice(0, 8), REMOTE, 5),
        SendRequest::compare_swap(4, mr.slice(0, 8), REMOTE, 6, 7),
    ];
    fake::take_calls();
    rig.device.post_send(qp, &requests).unwrap();
    assert_eq!(fake::take_calls(), ["post_send"]);
    let (posted, region) = (fake::with(|state| state.posted.clone()), rig.device.region(mr).unwrap().remote);
    let opcodes_and_flags: Vec<_> = posted.iter().map(|request| (request.opcode, request.flags)).collect();
    assert_eq!(opcodes_and_flags, [(3, 6), (0, 8), (4, 3), (6, 2), (5, 2)]);
    assert_eq!((posted[0].immediate, region.key), ([1, 2, 3, 4], RemoteKey(0x22)));
    assert_eq!(posted[0].entries, [(region.address + 1, 2, 0x11), (region.address + 3, 4, 0x11)]);
    assert_eq!(posted[1].entries, [(inline.as_ptr().addr() as u64, 3, 0)]);
    assert_eq!(posted[2].target, [0x5000, 0x66]);
    assert_eq!([&posted[3].target, &posted[4].target], [&[0x5000, 0x66, 5, 0], &[0x5000, 0x66, 6, 7]]);
}

#[test]
fn datagrams_have_a_destination_and_a_source() {
    let mut rig = Rig::new();
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 4)).unwrap();
    let (qp, connected) = (rig.in_rts(Transport::Ud, Some(srq)), rig.in_rts(Transport::Rc, Some(srq)));
    let to = Destination { ah: rig.device.create_ah(rig.pd, &path()).unwrap(), qpn: Qpn::new(5), qkey: QKey(1 << 31) };
    let sends = [1024, 1025].map(|length| SendRequest::send(0, rig.mr.slice(0, length)).to(to));
    assert!(matches!(refusal(rig.device.post_send(qp, &sends)), (1, Cause::TooLarge { limit: 1024, .. })));
    assert_eq!(fake::with(|state| state.posted[0].target.clone()), [5, QKEY.0.into()]);

    rig.device.post_srq_recv(srq, &[10, 11].map(|id| RecvRequest::new(id, rig.mr.slice(0, 64)))).unwrap();
    let [datagram_qpn, connected_qpn] = [qp, connected].map(|qp| rig.device.query_qp(qp).unwrap().qpn);
    fake::complete(2, |raw| (raw.qp_num, raw.src_qp) = (datagram_qpn.get(), 77));
    fake::complete(1, |raw| (raw.qp_num, raw.src_qp) = (connected_qpn.get(), 78));
    let polled: Vec<_> = rig.poll().iter().map(|done| (done.id, done.qpn, done.source_qpn)).collect();
    assert_eq!(polled, [(11, datagram_qpn, Some(Qpn::new(77))), (10, connected_qpn, None)]);
}

#[test]
fn bad_requests_never_reach_the_driver() {
    fake::with(|state| state.missing_features = Features::IMMEDIATE);
    let mut rig = Rig::new();
    let (qp, mr, other_pd) = (rig.in_rts(Transport::Rc, None), rig.mr, rig.device.create_pd().unwrap());
    let foreign = rig.device.register(other_pd, fake::memory(8), Access::all()).unwrap();
    let read_only = rig.device.register(rig.pd, fake::memory(8), Access::empty()).unwrap();
    fake::take_calls();
    let mut refused = |request| cause(rig.device.post_send(qp, &[request]));
    let (halves, many) = ([mr.slice(0, 4), mr.slice(8, 4)], [mr.slice(0, 1); 33]);
    assert_eq!(refused(SendRequest::send(0, Mr::default().slice(0, 1))), Cause::StaleHandle(ObjectKind::Mr));
    assert_eq!(refused(SendRequest::send(0, foreign.slice(0, 1))), Cause::WrongDomain(ObjectKind::Mr));
    assert_eq!(refused(SendRequest::read(0, read_only.slice(0, 1), REMOTE)), Cause::MissingAccess(Access::LOCAL_WRITE));
    assert!(matches!(refused(SendRequest::send(0, mr.slice(REGION, 1))), Cause::OutOfBounds(_)));
    assert!(matches!(refused(SendRequest::send(0, &many)), Cause::TooLarge { limit: 32, .. }));
    assert!(matches!(refused(SendRequest::send(0, mr.slice(0, 4097))), Cause::TooLarge { limit: 4096, .. }));
    assert!(matches!(refused(SendRequest::send(0, Payload::Inline(&[0; 17]))), Cause::TooLarge { limit: 16, .. }));
    assert!(matches!(refused(SendRequest::send(0, Payload::EMPTY).with_immediate(1)), Cause::Unsupported(_)));
    let split_atomic = SendRequest::new(0, Operation::FetchAdd { remote: REMOTE, add: 1 }, &halves);
    assert!(matches!(refused(split_atomic), Cause::Invalid(_)));
    let receive = RecvRequest::new(0, read_only.slice(0, 1));
    assert_eq!(cause(rig.device.post_recv(qp, &[receive])), Cause::MissingAccess(Access::LOCAL_WRITE));
    assert!(fake::take_calls().is_empty());
}

#[test]
fn a_list_is_posted_up_to_its_first_bad_request() {
    let mut rig = Rig::new();
    let (qp, mr) = (rig.in_rts(Transport::Rc, None), rig.mr);
    let wide: Vec<_> = (0..32).map(|offset| mr.slice(offset, 1)).collect();
    let half_bad = [mr.slice(0, 1), mr.slice(REGION, 1)];
    let mut requests = vec![SendRequest::send(0, mr.slice(0, 1)); 50];
    requests[35..40].fill(SendRequest::send(0, &wide[..]));
    requests[45] = SendRequest::send(0, &half_bad);
    assert!(matches!(refusal(rig.device.post_send(qp, &requests)), (45, Cause::OutOfBounds(_))));
    let lengths = fake::with(|state| state.posted.iter().map(|request| request.entries.len()).collect::<Vec<_>>());
    assert_eq!(lengths, requests[..45].iter().map(|request| request.payload.sges().len()).collect::<Vec<_>>());
}

#[test]
fn what_the_driver_refuses_is_counted_and_frees_its_slots() {
    for singly in [false, true] {
        let mut rig = Rig::new();
        fake::with(|state| (state.room, state.posts_singly, state.posted) = (Some(40), singly, Vec::new()));
        let qp = rig.in_init(Transport::Rc, None);
        let requests = [RecvRequest::new(0, rig.mr.slice(0, 1)); 70];
        let refused = rig.device.post_recv(qp, &requests).unwrap_err();
        assert_eq!((refused.posted, refused.error.cause()), (40, Cause::QueueFull));
        assert_eq!(refused.error.os_error(), Some(fake::ENOMEM));
        fake::with(|state| state.room = None);
        assert_eq!(refusal(rig.device.post_recv(qp, &requests)), (DEPTH as usize - 40, Cause::QueueFull));
    }
}

#[test]
fn a_completion_frees_the_unsignalled_sends_before_it() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    let requests: Vec<_> =
        (0..100).map(|id| SendRequest::write(id, rig.mr.slice(0, 9), REMOTE).unsignalled()).collect();
    assert_eq!(refusal(rig.device.post_send(qp, &requests)), (DEPTH as usize, Cause::QueueFull));
    fake::complete(9, |raw| raw.status = 10);
    let [done] = rig.poll()[..] else { panic!("one completion") };
    assert_eq!((done.id, done.status, done.qpn), (9, Status::RemoteAccess, rig.device.query_qp(qp).unwrap().qpn));
    assert_eq!(refusal(rig.device.post_send(qp, &requests)), (10, Cause::QueueFull));
}

#[test]
fn a_read_that_a_later_send_overtakes_keeps_its_completion_and_its_region() {
    let mut rig = Rig::new();
    let (qp, place) = (rig.in_rts(Transport::Rc, None), rig.mr.slice(0, 9));
    rig.device.post_send(qp, &[SendRequest::read(0, place, REMOTE), SendRequest::send(1, place)]).unwrap();
    for request in [1, 0] {
        assert!(rig.device.deregister(rig.mr).is_err());
        fake::complete(request, |_| {});
        assert!(rig.poll().iter().map(|done| done.id).eq([request as u64]));
    }
    rig.device.deregister(rig.mr).unwrap();
}

#[test]
fn polling_converts_completions_and_calls_nothing_else() {
    let mut rig = Rig::new();
    let qp = rig.in_init(Transport::Rc, None);
    let requests: Vec<_> = (0..40).map(|id| RecvRequest::new(u64::MAX - id, rig.mr.slice(0, 9))).collect();
    rig.device.post_recv(qp, &requests).unwrap();
    fake::complete(0, |raw| {
        (raw.opcode, raw.byte_len, raw.wc_flags) = (IBV_WC_RECV_RDMA_WITH_IMM, 500, IBV_WC_WITH_IMM);
        raw.imm_data = u32::from_ne_bytes([1, 2, 3, 4]);
    });
    fake::complete(0, |raw| raw.wr_id = 0xdead_beef_dead_beef);
    (1..40).for_each(|request| fake::complete(request, |raw| raw.imm_data = 1));
    fake::take_calls();
    let polled = rig.poll();
    assert!(polled.iter().map(|done| done.id).eq(requests.iter().map(|request| request.id)));
    let described = |done: &Completion| (done.kind, done.length, done.immediate);
    assert_eq!(described(&polled[0]), (CompletionKind::RecvWrite, 500, Some(0x0102_0304)));
    assert_eq!(described(&polled[39]), (CompletionKind::Recv, 0, None));
    assert_eq!(fake::take_calls(), ["poll_cq"; 3]);
    fake::fail("poll_cq", 1);
    assert!(matches!(cause(rig.device.poll_cq(rig.cq, &mut [Completion::default()])), Cause::Driver(_)));
}

#[test]
fn a_region_stays_while_a_driver_may_write_to_it() {
    let mut rig = Rig::new();
    let [received, read, sent, shared] =
        [(); 4].map(|()| rig.device.register(rig.pd, fake::memory(8), Access::all()).unwrap());
    let (qp, srq) = (rig.in_rts(Transport::Rc, None), rig.device.create_srq(&SrqSpec::new(rig.pd, 1)).unwrap());
    let device = &mut rig.device;
    device.post_recv(qp, &[RecvRequest::new(0, &[rig.mr.slice(0, 8), received.slice(0, 8)])]).unwrap();
    device
        .post_send(qp, &[SendRequest::read(1, read.slice(0, 8), REMOTE), SendRequest::send(2, sent.slice(0, 8))])
        .unwrap();
    device.post_srq_recv(srq, &[RecvRequest::new(3, shared.slice(0, 8))]).unwrap();
    fake::complete(0, |_| {});
    assert_eq!([received, read, shared].map(|mr| cause(device.deregister(mr))), [Cause::RegionBusy; 3]);
    device.deregister(sent).unwrap();

    assert_eq!(rig.poll().len(), 1);
    rig.device.deregister(received).unwrap();
    rig.device.modify_qp(qp, &QpAttrs::to(QpState::Reset)).unwrap();
    rig.device.deregister(read).unwrap();
    rig.device.destroy_srq(srq).unwrap();
    rig.device.deregister(shared).unwrap();
    (1..4).for_each(|request| fake::complete(request, |_| {}));
    assert_eq!(rig.poll(), []);
}

#[test]
fn a_read_that_may_have_been_queued_keeps_its_region() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    fake::fail("post_send", fake::EIO);
    assert_eq!(refusal(rig.device.post_send(qp, &[SendRequest::read(1, rig.mr.slice(0, 8), REMOTE)])).0, 0);
    assert_eq!(cause(rig.device.deregister(rig.mr)), Cause::RegionBusy);
    rig.device.destroy_qp(qp).unwrap();
    assert_eq!(rig.device.deregister(rig.mr).unwrap().len(), REGION);
}

#[test]
fn a_shared_queue_loses_no_depth_to_a_destroyed_user() {
    let mut rig = Rig::new();
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 2)).unwrap();
    let (qp, requests) = (rig.in_rts(Transport::Rc, Some(srq)), [RecvRequest::new(0, rig.mr.slice(0, 1)); 3]);
    assert_eq!(refusal(rig.device.post_srq_recv(srq, &requests)), (2, Cause::QueueFull));
    rig.device.destroy_qp(qp).unwrap();
    fake::with(|state| state.room = Some(3));
    assert_eq!(refusal(rig.device.post_srq_recv(srq, &requests)), (1, Cause::QueueFull));
}

#[test]
fn the_limit_on_requests_is_named() {
    let mut rig = Rig::new();
    let requests = [RecvRequest::new(0, rig.mr.slice(0, 1)); DEPTH as usize];
    let outcomes = [(); 3].map(|()| {
        let qp = rig.in_init(Transport::Rc, None);
        rig.device.post_recv(qp, &requests)
    });
    assert!(matches!(refusal(outcomes[2]), (40, Cause::Exhausted { limit: 200, .. })));
}

#[test]
fn reads_land_in_order_only_where_the_provider_says_so() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    for (ordered, expected) in [(None, false), (Some(IBV_WR_RDMA_WRITE), false), (Some(IBV_WR_RDMA_READ), true)] {
        fake::with(|state| state.ordered_opcode = ordered);
        assert_eq!(rig.device.places_in_order(qp), expected);
        assert_eq!(rig.device.places_writes_in_order(qp), ordered == Some(IBV_WR_RDMA_WRITE));
    }
}
