//! Kinds of memory, chosen addresses, borrowing, and copies between regions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use verbcore_core::ibv::Functions;
use verbcore_core::ibv::sys::IBV_SEND_INLINE;
use verbcore_core::qp::Access;
use verbcore_core::types::{RemoteAddress, RemoteKey, Transport};
use verbcore_core::verbs::*;

use crate::fake;
use crate::rig::*;

/// Also returns its true address.
fn at_iova(skew: u64) -> (RegionSpec, u64) {
    let memory = fake::memory(100);
    let address = memory.as_ptr().addr().get() as u64;
    let mut spec = RegionSpec::new(memory, Access::all());
    spec.iova = Some(address % 4096 + skew);
    (spec, address)
}

fn dmabuf(offset: u64) -> RegionSpec {
    // SAFETY: the fake library opens no descriptor.
    RegionSpec::new(unsafe { RegionSource::dmabuf(FileOffset { descriptor: 9, offset }, 100) }, Access::LOCAL_WRITE)
}

fn last_entries() -> Vec<(u64, u32, u32)> {
    fake::with(|state| state.posted.last().unwrap().entries.clone())
}

#[test]
fn peers_use_the_iova_and_requests_the_true_address() {
    let mut rig = Rig::new();
    let (qp, (spec, address)) = (rig.in_rts(Transport::Rc, None), at_iova(8192));
    let iova = spec.iova.unwrap();
    let mr = rig.device.register_with(rig.pd, spec).unwrap();
    assert_eq!(fake::with(|state| (state.iova, state.access)), (Some(iova), 15));
    assert_eq!(rig.device.region(mr).unwrap().remote, RemoteAddress { address: iova, key: RemoteKey(0x44) });
    assert_eq!(rig.device.expose(mr, qp).unwrap().address, iova);
    rig.device.post_send(qp, &[SendRequest::send(1, mr.slice(10, 8))]).unwrap();
    assert_eq!(last_entries(), [(address + 10, 8, 0x11)]);
    fake::take_calls();
    assert_eq!(rig.device.deregister(mr).unwrap().len(), 100);
    assert_eq!(fake::take_calls(), ["dereg_mr"; 3]);
}

#[test]
fn a_refused_iova_leaves_no_registration_and_gives_the_memory_back() {
    let mut rig = Rig::new();
    fake::take_calls();
    fake::fail("reg_mr_iova", fake::EINVAL);
    for skew in [1, 4096] {
        assert_eq!(rig.device.register_with(rig.pd, at_iova(skew).0).unwrap_err().memory.len(), 100);
    }
    assert_eq!(fake::take_calls(), ["reg_mr", "reg_mr_iova", "dereg_mr"]);
    assert_eq!(fake::with(|state| state.access), 15);
}

#[test]
fn a_dmabuf_is_named_by_requests_and_never_touched() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    for (iova, address) in [(None, 8200), (Some(1 << 40 | 8), 1 << 40 | 8)] {
        let mut spec = dmabuf(8200);
        spec.iova = iova;
        let mr = rig.device.register_with(rig.pd, spec).unwrap();
        assert_eq!(fake::with(|state| (state.dmabuf, state.iova)), (Some((9, 8200, 100)), Some(address)));
        assert_eq!(rig.device.region(mr).unwrap().remote, RemoteAddress { address, key: RemoteKey(0x66) });
        rig.device.post_send(qp, &[SendRequest::send(1, mr.slice(10, 90))]).unwrap();
        assert_eq!(last_entries(), [(address + 10, 90, 0x55)]);

        let touches = [
            rig.device.read_region(mr, 0, &mut [0]),
            rig.device.write_region(mr, 0, &[0]),
            rig.device.copy_region(mr.slice(0, 1), rig.mr, 0),
            rig.device.copy_region(rig.mr.slice(0, 1), mr, 0),
            rig.device.with_region(mr, |_| {}),
        ];
        assert!(touches.into_iter().all(|touch| matches!(cause(touch), Cause::Invalid(_))));
        assert!(rig.device.deregister(mr).unwrap().is_empty());
    }
    assert!(matches!(cause(rig.device.register_with(rig.pd, dmabuf(u64::MAX))), Cause::TooLarge { .. }));
}

/// No process has the first pages, so any touch of this would be fatal.
fn peer(address: u64) -> RegionSpec {
    // SAFETY: the fake library pins nothing.
    RegionSpec::new(unsafe { RegionSource::peer(address, 100) }, Access::LOCAL_WRITE)
}

#[test]
fn peer_memory_is_named_by_its_address_and_never_touched() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    let mr = rig.device.register_with(rig.pd, peer(0x1008)).unwrap();
    let RegionInfo { remote, kind, length, .. } = rig.device.region(mr).unwrap();
    assert_eq!((fake::with(|state| state.address), remote.address, length), (0x1008, 0x1008, 100));
    assert!(!kind.is_cpu_accessible() && rig.device.region(rig.mr).unwrap().kind.is_cpu_accessible());
    rig.device.post_send(qp, &[SendRequest::send(1, mr.slice(10, 1))]).unwrap();
    assert_eq!(last_entries(), [(0x1012, 1, 0x11)]);
    assert_eq!(fake::with(|state| state.posted[0].flags) & IBV_SEND_INLINE, 0);
    let touches = [
        rig.device.read_region(mr, 0, &mut [0]),
        rig.device.write_region(mr, 0, &[0]),
        rig.device.copy_region(mr.slice(0, 1), rig.mr, 0),
        rig.device.copy_region(rig.mr.slice(0, 1), mr, 0),
        rig.device.with_region(mr, |_| {}),
    ];
    assert!(touches.into_iter().all(|touch| matches!(cause(touch), Cause::Invalid(_))));
    assert!(rig.device.deregister(mr).unwrap().is_empty());

    assert!(matches!(cause(rig.device.register_with(rig.pd, peer(u64::MAX))), Cause::TooLarge { .. }));
    fake::fail("reg_mr", fake::EFAULT);
    assert!(cause(rig.device.register_with(rig.pd, peer(0x1000))).to_string().contains("nvidia_peermem"));
}

#[test]
fn a_driver_that_copies_short_messages_takes_no_receive_into_untouchable_memory() {
    const MELLANOX: u32 = 0x02c9;
    const HISILICON: u32 = 0x19e5;
    for (vendor, is_off, takes) in
        [(MELLANOX, false, false), (MELLANOX, true, true), (HISILICON, true, false), (1, false, true)]
    {
        fake::with(|state| (state.vendor_id, state.is_scatter_to_cqe_off) = (vendor, is_off));
        let mut rig = Rig::new();
        let (qp, srq) = (rig.in_rts(Transport::Rc, None), rig.device.create_srq(&SrqSpec::new(rig.pd, 4)).unwrap());
        for spec in [peer(0x1000), dmabuf(0)] {
            let into = rig.device.register_with(rig.pd, spec).unwrap().slice(0, 8);
            let receive = [RecvRequest::new(1, into)];
            for outcome in [rig.device.post_recv(qp, &receive), rig.device.post_srq_recv(srq, &receive)] {
                let cure = outcome.err().map(|refused| refused.error.to_string().contains("MLX5_SCATTER_TO_CQE=0"));
                assert_eq!(cure, (!takes).then_some(true), "{vendor:#x}");
            }
            rig.device.post_send(qp, &[SendRequest::read(2, into, RemoteAddress::default())]).unwrap();
        }
        rig.device.post_recv(qp, &[RecvRequest::new(3, rig.mr.slice(0, 8))]).unwrap();
    }
}

#[test]
fn relaxed_ordering_is_asked_for_only_where_the_library_knows_it() {
    for knows in [true, false] {
        let functions = fake::functions();
        let mut device =
            open(Functions { ibv_reg_mr_iova2: functions.ibv_reg_mr_iova2.filter(|_| knows), ..functions }, 1);
        let pd = device.create_pd().unwrap();
        for is_wanted in [true, false] {
            for mut spec in [RegionSpec::new(fake::memory(100), Access::LOCAL_WRITE), peer(0x1000), dmabuf(0)] {
                spec.relaxed_ordering = is_wanted;
                device.register_with(pd, spec).unwrap();
                assert_eq!(fake::with(|state| state.access), if knows && is_wanted { 1 << 20 | 1 } else { 1 });
            }
        }
    }
}

#[test]
fn a_device_without_iovas_ignores_relaxed_ordering() {
    let mut device = open(Functions { ibv_reg_mr_iova: None, ..fake::functions() }, 1);
    let pd = device.create_pd().unwrap();
    let mut spec = RegionSpec::new(fake::memory(100), Access::LOCAL_WRITE);
    spec.relaxed_ordering = true;
    device.register_with(pd, spec).unwrap();
    assert_eq!(fake::with(|state| state.access), 1);
}

#[test]
fn what_the_library_or_the_driver_lacks_is_absent_and_refused() {
    let all = RegionFeatures::all();
    assert_eq!(Rig::new().device.info().capabilities.region_features, all);
    fake::with(|state| state.lacks_dmabufs = true);
    assert_eq!(Rig::new().device.info().capabilities.region_features, all - RegionFeatures::DMABUF);

    let mut device = open(Functions { ibv_reg_mr_iova: None, ibv_reg_dmabuf_mr: None, ..fake::functions() }, 1);
    assert_eq!(device.info().capabilities.region_features, all - RegionFeatures::DMABUF - RegionFeatures::IOVA);
    let pd = device.create_pd().unwrap();
    for spec in [dmabuf(0), at_iova(0).0] {
        assert!(matches!(cause(device.register_with(pd, spec)), Cause::Unsupported(_)));
    }
}

#[test]
fn read_only_memory_is_pinned_without_write_access_and_copied_out() {
    static TEXT: [u8; 9] = *b"read only";
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    // SAFETY: a static is always readable, and nothing writes this one.
    let source = unsafe { RegionSource::read_only(NonNull::from(&TEXT).cast(), TEXT.len()) };
    let mr = rig.device.register_with(rig.pd, RegionSpec::new(source, Access::empty())).unwrap();
    rig.device.expose(mr, qp).unwrap();
    assert_eq!(fake::with(|state| state.access), Access::REMOTE_READ.bits() as i32);
    rig.device.copy_region(mr.slice(0, 9), rig.mr, REGION - 9).unwrap();
    let mut copied = [0; 9];
    rig.device.read_region(rig.mr, REGION - 9, &mut copied).unwrap();
    assert_eq!(copied, TEXT);
    assert!(matches!(cause(rig.device.write_region(mr, 0, b"x")), Cause::Invalid(_)));
}

#[test]
fn an_unsignalled_send_keeps_its_region_busy_until_a_later_completion_is_polled() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    let [mr, gone] = [(); 2].map(|()| rig.device.register(rig.pd, fake::memory(100), Access::LOCAL_WRITE).unwrap());
    let requests = [SendRequest::send(1, mr.slice(0, 8)).unsignalled(), SendRequest::send(2, gone.slice(0, 8))];
    rig.device.post_send(qp, &requests).unwrap();
    rig.device.deregister(gone).unwrap();
    fake::complete(1, |_| {});
    assert_eq!(cause(rig.device.borrow_region(mr)), Cause::RegionBusy);
    assert_eq!(rig.poll().len(), 1);

    fake::take_calls();
    let borrowed = rig.device.borrow_region(mr).unwrap();
    assert_eq!(cause(rig.device.post_send(qp, &requests[..1])), Cause::RegionBorrowed);
    assert_eq!(cause(rig.device.expose(mr, qp)), Cause::RegionBorrowed);
    assert_eq!(cause(rig.device.deregister(mr)), Cause::RegionBorrowed);
    rig.device.return_region(borrowed).unwrap();
    assert_eq!(fake::take_calls(), [""; 0]);
    assert!(matches!(cause(rig.device.borrow_region(rig.mr)), Cause::Invalid(_)));
}

#[test]
fn borrowed_bytes_outlive_their_device() {
    let mut rig = Rig::new();
    let mr = rig.device.register(rig.pd, fake::memory(100), Access::LOCAL_WRITE).unwrap();
    let mut borrowed = rig.device.borrow_region(mr).unwrap();
    drop(rig);
    borrowed.fill(1);
    drop(borrowed);
    assert_eq!(fake::with(|state| (state.released, state.live.len())), (1, 0), "only the rig's own region is freed");
}
