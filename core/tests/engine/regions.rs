//! Kinds of memory, chosen addresses, borrowing, and copies between regions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::harness::*;

const FILE: FileOffset = FileOffset { descriptor: 7, offset: 4096 };

fn borrowing(node: &mut Node, mr: Mr) -> Result<(), Cause> {
    node.with_region(mr, |_| {}).map_err(|error| error.cause())
}

#[test]
fn a_peer_uses_the_chosen_iova_and_nothing_around_it() {
    for iova in [0, 0x1234_5677, u64::MAX - 1024] {
        let (mut a, mut b) = pair();
        let mut spec = RegionSpec::new(memory(vec![0; 1024]), Access::all());
        spec.iova = Some(iova);
        let mr = b.device.register_with(b.pd, spec).unwrap();
        let remote = b.region(mr).unwrap().remote;
        assert_eq!(remote.address, iova);
        a.post(SendRequest::write(1, a.at(0, 1024), remote));
        a.post(SendRequest::read(2, a.at(2000, 1000), remote.plus(24)));
        a.post(SendRequest::write(3, a.at(0, 2), remote.plus(1023)));
        exchange(&mut a, &mut b);
        assert_eq!(a.outcomes(), [(1, Status::Success), (2, Status::Success), (3, Status::RemoteAccess)]);
        assert_eq!(a.bytes(2000, 1000), a.original[24..1024]);
    }
}

#[test]
fn a_refused_registration_gives_back_what_the_source_owned() {
    let (mut a, _) = pair();
    let mut wraps = RegionSpec::new(memory(vec![5; 100]), Access::empty());
    wraps.iova = Some(u64::MAX - 99);
    let refused = a.device.register_with(a.pd, wraps).unwrap_err();
    assert!(matches!(refused.error.cause(), Cause::TooLarge { .. }) && refused.memory.as_slice() == [5; 100]);

    // SAFETY: no device that opens the file gets it.
    let (shared, dmabuf) = unsafe { (RegionSource::shared(refused.memory, FILE), RegionSource::dmabuf(FILE, 100)) };
    let refused = a.register_with(Pd::default(), RegionSpec::new(shared, Access::empty())).unwrap_err();
    assert_eq!(refused.memory.as_slice(), [5; 100]);
    let refused = a.device.register_with(a.pd, RegionSpec::new(dmabuf, Access::empty())).unwrap_err();
    assert!(matches!(refused.error.cause(), Cause::Unsupported(_)) && refused.memory.is_empty());
    assert!(
        !a.device.info().capabilities.region_features.intersects(RegionFeatures::DMABUF | RegionFeatures::PEER_MEMORY)
    );
}

#[test]
fn shared_memory_names_its_file_and_is_owned() {
    let (mut a, _) = pair();
    // SAFETY: no device that opens the file gets it.
    let source = unsafe { RegionSource::shared(memory(vec![5; 100]), FILE) };
    let mr = a.device.register_with(a.pd, RegionSpec::new(source, Access::LOCAL_WRITE)).unwrap();
    assert_eq!(a.region(mr).unwrap().kind, MemoryKind::Shared(FILE));
    a.with_region(mr, |bytes| bytes.fill(6)).unwrap();
    assert_eq!(a.deregister(mr).unwrap().as_slice(), [6; 100]);
}

/// A write to the constant would fault.
#[test]
fn read_only_memory_is_sent_and_read_and_never_written() {
    static TEXT: [u8; 9] = *b"read only";
    // SAFETY: a static is always readable, and nothing writes this one.
    let source = || unsafe { RegionSource::read_only(NonNull::from(&TEXT).cast(), TEXT.len()) };
    let (mut a, mut b) = pair();
    let writable = b.device.register_with(b.pd, RegionSpec::new(source(), Access::LOCAL_WRITE));
    assert!(matches!(cause(writable), Cause::Invalid(_)));
    let mr = b.device.register_with(b.pd, RegionSpec::new(source(), Access::REMOTE_READ)).unwrap();
    let remote = b.region(mr).unwrap().remote;

    a.receive(1, 0, 9);
    b.post(SendRequest::send(2, mr.slice(0, 9)));
    a.post(SendRequest::read(3, a.at(9, 9), remote));
    exchange(&mut a, &mut b);
    assert_eq!(a.bytes(0, 18), b"read onlyread only");
    a.completions();

    assert!(matches!(cause(b.write_region(mr, 0, b"x")), Cause::Invalid(_)));
    assert!(matches!(cause(b.device.copy_region(b.at(0, 1), mr, 0)), Cause::Invalid(_)));
    assert!(matches!(cause(b.copy_region(mr.slice(0, 1), mr, 1)), Cause::Invalid(_)));
    assert!(matches!(cause(b.try_receive(4, mr.slice(0, 9))), Cause::MissingAccess(_)));
    a.post(SendRequest::write(5, a.at(0, 1), remote));
    exchange(&mut a, &mut b);
    assert_eq!(a.outcomes(), [(5, Status::RemoteAccess)]);
    assert!(b.deregister(mr).unwrap().is_empty());
}

#[test]
fn foreign_regions_may_overlap_and_cannot_be_borrowed() {
    let (mut a, _) = pair();
    let mut expected = a.original[..3000].to_vec();
    let start = NonNull::from(expected.clone().leak()).cast::<u8>();
    let [whole, tail] = [0, 100].map(|skipped| {
        // SAFETY: the bytes are leaked, and only these two regions touch them.
        let source = unsafe { RegionSource::foreign(start.add(skipped), 3000 - skipped) };
        a.device.register_with(a.pd, RegionSpec::new(source, Access::LOCAL_WRITE)).unwrap()
    });
    a.copy_region(whole.slice(0, 2500), tail, 3).unwrap();
    expected.copy_within(..2500, 103);
    let mut found = vec![0; 3000];
    a.read_region(whole, 0, &mut found).unwrap();
    assert_eq!(found, expected);
    assert!(matches!(borrowing(&mut a, whole), Err(Cause::Invalid(_))));
}

#[test]
fn a_copy_between_regions_touches_only_its_range_at_any_alignment() {
    let (mut a, _) = pair();
    let (to, _) = a.extra_region(Access::empty());
    for (from, offset, length) in (0..17 * 17 * 5).map(|n| (n % 17, n / 17 % 17, [0, 1, 9, 32, 999][n / 289])) {
        a.device.copy_region(a.at(from, length as u32), to, offset).unwrap();
        let mut expected = vec![0; 1024];
        expected[offset..][..length].copy_from_slice(&a.original[from..][..length]);
        assert_eq!(
            a.with_region(to, |bytes| std::mem::replace(bytes.first_chunk_mut().unwrap(), [0; 1024])).unwrap(),
            *expected
        );
    }
    a.deregister(to).unwrap();
    assert_eq!(cause(a.device.copy_region(a.at(0, 1), to, 0)), Cause::StaleHandle(ObjectKind::Mr));
}

#[test]
fn a_region_is_busy_until_its_requests_have_ended_in_any_way() {
    let endings: [fn(&mut Node, &mut Node); 4] = [
        |a, b| {
            b.receive(3, 0, 100);
            b.post(empty_send(4));
            exchange(a, b);
        },
        |a, _| a.modify(&QpAttrs::to(QpState::Error)),
        |a, _| a.modify(&QpAttrs::to(QpState::Reset)),
        |a, _| a.device.destroy_qp(a.qp).unwrap(),
    ];
    for end in endings {
        let (mut a, mut b) = pair();
        let [sent, also_sent, filled] = [(); 3].map(|()| a.extra_region(Access::LOCAL_WRITE).0);
        a.post(SendRequest::send(1, &[sent.slice(0, 8), also_sent.slice(0, 8), sent.slice(8, 8)]));
        a.try_receive(2, filled.slice(0, 8)).unwrap();
        assert!(a.try_post(SendRequest::send(9, &[sent.slice(0, 8), sent.slice(1024, 8)])).is_err());
        assert_eq!([sent, also_sent, filled].map(|mr| borrowing(&mut a, mr)), [Err(Cause::RegionBusy); 3]);
        end(&mut a, &mut b);
        assert_eq!([sent, also_sent, filled].map(|mr| borrowing(&mut a, mr)), [Ok(()); 3]);
    }
}

#[test]
fn a_shared_queue_holds_a_region_until_it_is_destroyed() {
    let (mut a, _) = pair();
    let (mr, srq) = (a.extra_region(Access::LOCAL_WRITE).0, a.device.create_srq(&SrqSpec::new(a.pd, 2)).unwrap());
    a.post_srq_recv(srq, &[RecvRequest::new(1, mr.slice(0, 8))]).unwrap();
    assert_eq!(borrowing(&mut a, mr), Err(Cause::RegionBusy));
    a.destroy_srq(srq).unwrap();
    assert_eq!(borrowing(&mut a, mr), Ok(()));
}

#[test]
fn a_peer_reads_an_exposed_region_only_while_it_is_not_borrowed() {
    let (mut a, mut b) = pair();
    let (mr, _) = b.extra_region(Access::LOCAL_WRITE);
    let remote = b.device.expose(mr, b.qp).unwrap();
    b.with_region(mr, |bytes| bytes.fill(7)).unwrap();
    a.post(SendRequest::read(1, a.at(0, 8), remote));
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), a.bytes(0, 8)), (vec![1], vec![7; 8]));

    let borrowed = b.borrow_region(mr).unwrap();
    assert_eq!(cause(b.device.expose(mr, b.qp)), Cause::RegionBorrowed);
    a.post(SendRequest::read(2, a.at(0, 8), remote));
    exchange(&mut a, &mut b);
    assert_eq!(a.outcomes(), [(2, Status::RemoteAccess)]);
    b.return_region(borrowed).unwrap();
}

#[test]
fn bytes_go_back_only_to_their_own_region_even_on_a_device_with_the_same_handles() {
    let [(mut one, _), (mut twin, _)] = [pair(), pair()];
    let [mr, same] = [&mut one, &mut twin].map(|node| node.extra_region(Access::LOCAL_WRITE).0);
    assert_eq!(mr, same);
    let (borrowed, twins) = (one.borrow_region(mr).unwrap(), twin.borrow_region(mr).unwrap());
    let refused = twin.return_region(borrowed).unwrap_err();
    twin.return_region(twins).unwrap();
    let refused = twin.return_region(refused.borrowed).unwrap_err();
    one.return_region(refused.borrowed).unwrap();
}

#[test]
fn work_that_panics_returns_the_region() {
    let (mut a, _) = pair();
    let (mr, _) = a.extra_region(Access::empty());
    let work = std::panic::AssertUnwindSafe(|| a.with_region(mr, |bytes| bytes[5000]));
    assert!(std::panic::catch_unwind(work).is_err());
    assert_eq!(borrowing(&mut a, mr), Ok(()));
}
