//! Lent storage, and tables that fill up.

use std::mem::MaybeUninit;

use verbcore_core::qp::Path;
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};

use crate::harness::*;

type Soft<'s> = SoftDevice<'s, MemoryLink>;

const LIMITS: Limits = Limits::new(3, 4);

fn open(storage: &mut [MaybeUninit<u8>], limits: Limits, seed: u8) -> Result<Soft<'_>> {
    SoftDevice::new(storage, &SoftConfig::new(limits, [seed; 16]), MemoryLink::new("192.0.2.1".parse().unwrap()))
}

fn storage(length: usize) -> Box<[MaybeUninit<u8>]> {
    vec![MaybeUninit::new(0xff); length].into()
}

fn path_to_itself(device: &Soft<'_>) -> Path {
    Path::new(GidSlot::new(0, device.link().gid), device.link().gid)
}

/// Creates exactly `limit` objects, and checks that the next is refused.
#[track_caller]
fn fill<T: core::fmt::Debug>(limit: u32, mut create: impl FnMut() -> Result<T>) -> Vec<T> {
    let objects = (0..limit).map(|_| create().unwrap()).collect();
    assert!(matches!(cause(create()), Cause::Exhausted { .. } | Cause::TooLarge { .. }));
    objects
}

/// Uses every object and slot of `LIMITS`, and destroys it all with work still under way.
fn use_everything(device: &mut Soft<'_>) {
    let path = path_to_itself(device);
    let pds = fill(LIMITS.pds, || device.create_pd());
    let pd = pds[0];
    let mrs = fill(LIMITS.regions, || Ok(device.register(pd, memory(vec![0; 512]), Access::all())?));
    let ahs = fill(LIMITS.ahs, || device.create_ah(pd, &path));
    let cqs = fill(LIMITS.cqs, || device.create_cq(4));
    let list = [mrs[0].slice(0, 4), mrs[1].slice(0, 4)];
    let receives = [RecvRequest::new(0, &list); 4];

    let mut spec = SrqSpec::new(pd, 4);
    spec.max_sges = 2;
    for srq in fill(LIMITS.srqs, || device.create_srq(&spec)) {
        device.post_srq_recv(srq, &receives).unwrap();
        device.destroy_srq(srq).unwrap();
    }

    let mut queues = cqs.chunks(2).cycle();
    let qps = fill(LIMITS.qps, || {
        let queues = queues.next().unwrap();
        let mut spec = QpSpec::new(Transport::Rc, pd, queues[0], 4);
        (spec.recv_cq, spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (queues[1], 2, 2, 64);
        device.create_qp(&spec)
    });
    let remote = device.region(mrs[2]).unwrap().remote;
    let (timer, timeout) = (RnrTimer::default(), AckTimeout::new(14).unwrap());
    for &qp in &qps {
        let itself = device.query_qp(qp).unwrap().qpn;
        let steps = [
            QpAttrs::init(PortNumber::FIRST, 0, Access::all()),
            QpAttrs::rtr_rc(path, Mtu::B256, itself, FIRST_PSN, 4, timer),
            QpAttrs::rts_rc(FIRST_PSN, timeout, RetryCount::MAX, RetryCount::MAX, 4),
        ];
        steps.iter().for_each(|step| device.modify_qp(qp, step).unwrap());
        device.post_recv(qp, &receives).unwrap();
        device.post_send(qp, &[SendRequest::read(0, &list, remote); 4]).unwrap();
    }
    loop_back(device);
    for (&qp, queues) in qps.iter().zip(cqs.chunks(2)) {
        assert_eq!(device.poll_cq(queues[0], &mut [Completion::default(); 5]), Ok(4));
        device.post_send(qp, &[SendRequest::send(0, Payload::Inline(&[1; 8])); 4]).unwrap();
    }
    loop_back(device);
    assert_eq!(device.poll_event(), Ok(None));

    qps.into_iter().for_each(|qp| device.destroy_qp(qp).unwrap());
    cqs.into_iter().for_each(|cq| device.destroy_cq(cq).unwrap());
    ahs.into_iter().for_each(|ah| device.destroy_ah(ah).unwrap());
    mrs.into_iter().for_each(|mr| drop(device.deregister(mr).unwrap()));
    pds.into_iter().for_each(|pd| device.destroy_pd(pd).unwrap());
    assert_eq!(device.progress(Instant::default()), None);
}

/// Enough rounds for a request and its answer.
fn loop_back(device: &mut Soft<'_>) {
    for _ in 0..3 {
        device.progress(Instant::default());
        let link = device.link_mut();
        link.inbox.extend(link.outbox.drain(..));
    }
}

#[test]
fn the_stated_size_is_enough_at_any_alignment_and_nothing_leaks() {
    let size = LIMITS.storage_size();
    for offset in 0..16 {
        let mut storage = storage(offset + size);
        let mut device = open(&mut storage[offset..], LIMITS, 0).unwrap();
        (0..3).for_each(|_| use_everything(&mut device));
    }
}

#[test]
fn too_little_storage_is_refused_with_both_sizes() {
    let needed = LIMITS.storage_size();
    for length in [0, 1, needed / 2, needed - 1] {
        let Cause::TooLarge { value, limit, .. } = cause(open(&mut storage(length), LIMITS, 0)) else { panic!() };
        assert_eq!((value, limit), (needed as u64, length as u64));
    }
}

#[test]
fn absurd_limits_are_refused() {
    let fields: [fn(&mut Limits) -> &mut u32; 12] = [
        |limits| &mut limits.pds,
        |limits| &mut limits.regions,
        |limits| &mut limits.cqs,
        |limits| &mut limits.srqs,
        |limits| &mut limits.qps,
        |limits| &mut limits.ahs,
        |limits| &mut limits.sends,
        |limits| &mut limits.receives,
        |limits| &mut limits.completions,
        |limits| &mut limits.reads,
        |limits| &mut limits.max_sges,
        |limits| &mut limits.max_inline,
    ];
    let (mut storage, mut all) = (storage(1 << 16), LIMITS);
    for field in fields {
        let mut one = LIMITS;
        (*field(&mut one), *field(&mut all)) = (u32::MAX, u32::MAX);
        for limits in [one, all] {
            assert!(limits.storage_size() > storage.len());
            assert!(matches!(cause(open(&mut storage, limits, 0)), Cause::TooLarge { value: 0xffff_ffff, .. }));
        }
    }
}

#[test]
fn a_device_with_room_for_nothing_refuses_objects_and_drops_packets() {
    let limits = Limits::new(0, 0);
    let mut storage = storage(limits.storage_size());
    let mut device = open(&mut storage, limits, 0).unwrap();
    assert!(matches!(cause(device.create_pd()), Cause::Exhausted { limit: 0, .. }));
    device.link_mut().inbox.extend(pair().0.start(empty_send(0)));
    assert_eq!(device.progress(Instant::default()), None);
    assert_eq!(device.counters().unwrap().dropped(DropReason::UnknownQp), 1);
}

#[test]
fn a_refused_queue_takes_nothing_from_the_totals() {
    let mut storage = storage(LIMITS.storage_size());
    let mut device = open(&mut storage, LIMITS, 0).unwrap();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
    let edits: [fn(&mut QpSpec); 6] = [
        |spec| spec.send_depth = LIMITS.sends + 1,
        |spec| spec.recv_depth = LIMITS.receives + 1,
        |spec| (spec.send_depth, spec.recv_depth) = (u32::MAX, u32::MAX),
        |spec| spec.max_send_sges = 3,
        |spec| spec.max_recv_sges = 3,
        |spec| spec.max_inline = 65,
    ];
    let mut wide = SrqSpec::new(pd, 1);
    wide.max_sges = 3;
    let mut refusals = vec![
        cause(device.create_cq(LIMITS.completions)),
        cause(device.create_srq(&SrqSpec::new(pd, LIMITS.receives + 1))),
        cause(device.create_srq(&wide)),
    ];
    for edit in edits {
        let mut spec = QpSpec::new(Transport::Rc, pd, cq, 1);
        edit(&mut spec);
        refusals.push(cause(device.create_qp(&spec)));
    }
    assert!(refusals.iter().all(|cause| matches!(cause, Cause::TooLarge { .. })), "{refusals:?}");
    assert!(matches!(cause(device.create_cq(0)), Cause::Invalid(_)));
    let mut management = QpSpec::new(Transport::Rc, pd, cq, 1);
    management.management = true;
    assert!(matches!(cause(device.create_qp(&management)), Cause::Invalid(_)));

    device.destroy_cq(cq).unwrap();
    device.destroy_pd(pd).unwrap();
    use_everything(&mut device);
}

#[test]
fn read_records_are_shared_out_and_come_back_on_a_reset() {
    let mut storage = storage(LIMITS.storage_size());
    let mut device = open(&mut storage, LIMITS, 0).unwrap();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
    let [one, other] = [(); 2].map(|()| {
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 1)).unwrap();
        device.modify_qp(qp, &QpAttrs::init(PortNumber::FIRST, 0, Access::all())).unwrap();
        qp
    });
    let rtr = QpAttrs::rtr_rc(path_to_itself(&device), Mtu::B256, Qpn::new(5), FIRST_PSN, 8, RnrTimer::default());
    device.modify_qp(one, &rtr).unwrap();
    assert!(matches!(cause(device.modify_qp(other, &rtr)), Cause::TooLarge { value: 8, limit: 4, .. }));
    device.modify_qp(one, &QpAttrs::to(QpState::Reset)).unwrap();
    assert_eq!(device.modify_qp(other, &rtr), Ok(()));
}

#[test]
fn keys_addresses_and_qpns_come_from_the_seed() {
    let [one, same, other] = [1, 1, 2].map(|seed| {
        let mut storage = storage(LIMITS.storage_size());
        let mut device = open(&mut storage, LIMITS, seed).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
        let mr = device.register(pd, memory(vec![0; 8]), Access::all()).unwrap();
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 1)).unwrap();
        let remote = device.region(mr).unwrap().remote;
        (remote.key, remote.address, device.query_qp(qp).unwrap().qpn)
    });
    assert_eq!(one, same);
    assert!(one.0 != other.0 && one.1 != other.1 && one.2 != other.2);
}

/// The limit that a refusal names.
fn limit_on(edit: impl FnOnce(&mut Limits)) -> u64 {
    let mut limits = LIMITS;
    edit(&mut limits);
    let Cause::TooLarge { limit, .. } = cause(open(&mut [], limits, 0)) else { panic!() };
    limit
}

#[test]
fn a_refused_limit_names_its_bound() {
    let most = u32::MAX;
    assert_eq!([limit_on(|it| it.qps = most), limit_on(|it| it.regions = most)], [1 << 20; 2]);
    assert_eq!([limit_on(|it| it.peers = most), limit_on(|it| it.windows = most)], [1 << 20; 2]);
    assert_eq!([limit_on(|it| it.max_inline = most), limit_on(|it| it.attachments = most)], [4096; 2]);
    assert_eq!([limit_on(|it| it.last_acks = most), limit_on(|it| it.max_sges = most)], [32, 255]);
    assert_eq!([limit_on(|it| it.early_packets = most), limit_on(|it| it.sends = most)], [65_535, 1 << 28]);
}

#[test]
fn the_defaults_follow_the_number_of_queue_pairs() {
    let defaults = [1, 31, 32, 33, 100].map(|qps| Limits::new(qps, 1)).map(|limits| (limits.last_acks, limits.peers));
    assert_eq!(defaults, [(1, 1), (31, 1), (32, 2), (32, 2), (32, 4)]);
}

#[test]
fn the_capabilities_are_the_limits_with_an_even_share_of_the_reads() {
    for (reads, share) in [(0, 0), (2, 1), (15, 5), (300, 16)] {
        let mut limits = LIMITS;
        (limits.reads, limits.srqs, limits.ahs) = (reads, 5, 7);
        let mut storage = storage(limits.storage_size());
        let all = open(&mut storage, limits, 0).unwrap().info().capabilities;
        assert_eq!((all.max_dest_rd_atomic, all.max_rd_atomic, all.features), (share, 16, Features::all()));
        assert_eq!((all.max_srqs, all.max_ahs, all.max_sges, all.max_inline), (5, 7, 2, 64));
    }
}

#[test]
fn a_table_that_is_not_used_takes_no_storage() {
    let size = |qps, edit: fn(&mut Limits)| {
        let mut limits = Limits::new(qps, 1);
        edit(&mut limits);
        limits.storage_size() - Limits::new(qps, 1).storage_size()
    };
    assert!(size(100, |limits| limits.early_packets = 1) > size(1, |limits| limits.early_packets = 1) + 100 * 50);
    assert!(size(1, |limits| limits.peers = 0) == 0 && size(1, |limits| limits.attachments = 2) > 0);
}
