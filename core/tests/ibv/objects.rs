//! Capabilities, handles, memory and teardown.

use std::mem::MaybeUninit;

use verbcore_core::ibv::sys::{IBV_LINK_LAYER_UNSPECIFIED, IBV_TRANSPORT_IWARP, IBV_TRANSPORT_UNSPECIFIED};
use verbcore_core::ibv::{Functions, IbvConfig, IbvDevice};
use verbcore_core::qp::Access;
use verbcore_core::types::*;
use verbcore_core::verbs::*;

use crate::fake::{self, FakeShim};
use crate::rig::*;

#[test]
fn capabilities_are_the_least_of_hardware_limits_and_probe() {
    fake::with(|state| state.lacks_uc = true);
    let info = open(fake::functions(), 1).info();
    assert_eq!((info.name.as_str(), info.node_guid, info.ports), ("fake0", 0x0102_0304_0506_0708, 1));
    let found = info.capabilities;
    assert_eq!(found.features, Features::all() - Features::UC - Features::MANAGEMENT_QP - Features::ANY_UDP_PORT);
    assert_eq!((found.max_pds, found.max_qps, found.max_queue_depth, found.max_sges), (3, 8, 200, 32));
    assert_eq!((found.max_inline, found.max_message, found.max_rd_atomic), (64, 4096, 255));
}

#[test]
fn a_library_without_the_optional_functions_works() {
    let mut functions = fake::functions();
    (functions.ibv_create_srq, functions.ibv_create_ah) = (None, None);
    (functions.ibv_create_comp_channel, functions.ibv_get_async_event) = (None, None);
    let mut device = open(functions, 1);
    assert!(!device.info().capabilities.features.intersects(Features::SRQ | Features::UD));
    assert_eq!((device.descriptors().count(), device.poll_event()), (0, Ok(None)));
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
    assert!(matches!(cause(device.create_srq(&SrqSpec::new(pd, 1))), Cause::Unsupported(_)));
    assert!(matches!(cause(device.create_ah(pd, &path())), Cause::Unsupported(_)));
    assert!(matches!(cause(device.arm_cq(cq, Notify::Any)), Cause::Unsupported(_)));
}

#[test]
#[allow(unsafe_code)]
fn a_missing_required_function_is_named() {
    // SAFETY: it returns no address.
    let resolved = unsafe { Functions::resolve(fake::functions().errno_location, |_| None) };
    assert_eq!(resolved.unwrap_err(), "ibv_get_device_list");
}

#[test]
fn iwarp_is_told_from_roce() {
    fake::with(|state| state.transport_type = IBV_TRANSPORT_IWARP);
    let mut rig = Rig::new();
    assert_eq!(rig.device.port(PORT).unwrap().link_layer, LinkLayer::Iwarp);
    assert!(rig.device.info().capabilities.read_needs_remote_write);
    let qp = rig.in_init(Transport::Rc, None);
    assert!(rig.device.modify_qp(qp, &rtr(path())).unwrap_err().to_string().contains("rdma_cm"));
}

#[test]
fn efa_is_told_from_infiniband() {
    let link_layer = |transport| {
        fake::with(|state| (state.transport_type, state.port.link_layer) = (transport, IBV_LINK_LAYER_UNSPECIFIED));
        let mut storage = vec![MaybeUninit::uninit(); LIMITS.storage_size()];
        let driver = fake::driver(fake::functions());
        let device = IbvDevice::new(&mut storage, &IbvConfig::new(LIMITS, 1), driver, FakeShim).unwrap();
        (device.port(PORT).unwrap().link_layer, device.info().capabilities.features.contains(Features::RC))
    };
    assert_eq!(link_layer(0), (LinkLayer::InfiniBand, true));
    assert_eq!(link_layer(IBV_TRANSPORT_UNSPECIFIED), (LinkLayer::Efa, false));
}

#[test]
fn a_ports_rate_is_its_width_times_its_speed_unless_that_is_capped() {
    let rig = Rig::new();
    let rate = |width, speed, of_system| {
        fake::with(|state| {
            (state.port.active_width, state.port.active_speed) = (width, speed);
            state.system_rate = LinkRate::from_megabits(of_system);
        });
        rig.device.port(PORT).unwrap().rate.map(LinkRate::megabits)
    };
    assert_eq!([rate(1, 32, 1), rate(2, 128, 0), rate(2, 128, 800_000)], [25_000, 400_000, 800_000].map(Some));
    assert_eq!(rate(0, 0, 0), None);
}

#[test]
fn lent_storage_must_be_large_enough() {
    let mut storage = vec![MaybeUninit::uninit(); LIMITS.storage_size() + 1];
    let config = IbvConfig::new(LIMITS, 1);
    let short = IbvDevice::new(&mut storage[2..], &config, fake::driver(fake::functions()), FakeShim);
    assert!(matches!(cause(short), Cause::TooLarge { .. }));
    assert!(fake::with(|state| state.live.is_empty()), "the driver is closed");
    IbvDevice::new(&mut storage[1..], &config, fake::driver(fake::functions()), FakeShim).unwrap().create_pd().unwrap();
}

#[test]
fn handles_go_stale_and_objects_in_use_stay() {
    let mut rig = Rig::new();
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 4)).unwrap();
    let qp = rig.in_init(Transport::Rc, Some(srq));
    let Rig { mut device, pd, cq, .. } = rig;
    assert_eq!(cause(device.destroy_pd(pd)), Cause::InUse(ObjectKind::Pd));
    assert_eq!(cause(device.destroy_cq(cq)), Cause::InUse(ObjectKind::Cq));
    assert_eq!(cause(device.destroy_srq(srq)), Cause::InUse(ObjectKind::Srq));
    device.destroy_qp(qp).unwrap();
    device.destroy_srq(srq).unwrap();
    device.destroy_cq(cq).unwrap();
    device.create_cq(1).unwrap();
    assert_eq!(cause(device.poll_cq(cq, &mut [])), Cause::StaleHandle(ObjectKind::Cq));
    assert_eq!(cause(device.query_qp(qp)), Cause::StaleHandle(ObjectKind::Qp));

    let mut other = open(fake::functions(), 5000);
    other.create_pd().unwrap();
    assert_eq!(cause(other.destroy_pd(pd)), Cause::StaleHandle(ObjectKind::Pd));
}

#[test]
fn copies_touch_exactly_their_range_at_every_alignment() {
    let Rig { mut device, mr, .. } = Rig::new();
    let mut model = [0; 64];
    for (offset, length) in (0..16).flat_map(|offset| (0..40).map(move |length| (offset, length))) {
        let bytes: Vec<_> = (0..length).map(|index| (index * 7 + offset + length) as u8).collect();
        device.write_region(mr, offset, &bytes).unwrap();
        model[offset..][..length].copy_from_slice(&bytes);
        let (mut all, mut part) = ([0; 64], vec![0; length]);
        device.read_region(mr, 0, &mut all).and(device.read_region(mr, offset, &mut part)).unwrap();
        assert_eq!((all, part), (model, bytes));
    }
    assert!(matches!(cause(device.write_region(mr, REGION, &[0])), Cause::OutOfBounds(_)));
    assert!(matches!(cause(device.read_region(mr, usize::MAX, &mut [0; 2])), Cause::OutOfBounds(_)));
    assert_eq!(device.deregister(mr).unwrap().as_slice()[..64], model);
}

#[test]
fn an_empty_region_never_reaches_the_driver() {
    let Rig { mut device, pd, .. } = Rig::new();
    fake::take_calls();
    let mr = device.register(pd, fake::memory(0), Access::all()).unwrap();
    assert!(device.deregister(mr).unwrap().is_empty());
    assert!(fake::take_calls().is_empty());
}

#[test]
fn a_low_lock_limit_is_named_and_the_memory_comes_back() {
    let Rig { mut device, pd, cq, .. } = Rig::new();
    fake::with(|state| state.lock_limit = Some(64 << 10));
    [("reg_mr", fake::ENOMEM), ("create_cq", fake::EPERM), ("create_qp", fake::ENOMEM)]
        .into_iter()
        .for_each(|(function, code)| fake::fail(function, code));
    let too_low = Cause::LockedMemory { limit: 64 << 10 };
    let RegisterError { memory, error } = device.register(pd, fake::memory(1 << 20), Access::empty()).unwrap_err();
    assert_eq!((memory.len(), error.cause(), error.os_error()), (1 << 20, too_low, Some(fake::ENOMEM)));
    assert!(error.to_string().contains("64 KiB") && error.to_string().contains("ulimit -l"), "{error}");
    assert_eq!(cause(device.create_cq(100)), too_low);
    assert_eq!(cause(device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 100))), too_low);
    assert!(matches!(cause(device.register(pd, fake::memory(8), Access::empty())), Cause::Driver(_)));
}

#[test]
fn a_failure_without_a_number_reports_none() {
    let mut device = open(fake::functions(), 1);
    fake::fail("alloc_pd", 0);
    let error = device.create_pd().unwrap_err();
    assert!(matches!((error.cause(), error.os_error()), (Cause::Driver(_), None)), "{error}");
}

#[test]
fn exposing_registers_a_region_once_more_for_reads_only() {
    let mut rig = Rig::new();
    let qp = rig.in_rts(Transport::Rc, None);
    let own = rig.device.region(rig.mr).unwrap().remote;
    fake::fail("reg_mr", fake::ENOMEM);
    assert_eq!(rig.device.expose(rig.mr, qp).unwrap_err().os_error(), Some(fake::ENOMEM));
    fake::with(|state| (state.failing, state.calls, state.next_rkey) = (Default::default(), Vec::new(), Some(0x33)));
    for _ in 0..3 {
        assert_eq!(rig.device.expose(rig.mr, qp), Ok(RemoteAddress { key: RemoteKey(0x33), ..own }));
    }
    assert_eq!(fake::with(|state| state.access) as u32, (Access::LOCAL_WRITE | Access::REMOTE_READ).bits());
    assert_eq!(rig.device.deregister(rig.mr).unwrap().len(), REGION);
    assert_eq!(fake::take_calls(), ["reg_mr", "dereg_mr", "dereg_mr"]);
}

#[test]
fn memory_that_cannot_be_deregistered_is_never_released() {
    let Rig { mut device, mr, .. } = Rig::new();
    fake::fail("dereg_mr", fake::EBUSY);
    assert_eq!(device.deregister(mr).unwrap_err().os_error(), Some(fake::EBUSY));
    assert_eq!(device.region(mr).unwrap().length, REGION);
    drop(device);
    assert_eq!(fake::with(|state| state.released), 0);
}

#[test]
fn dropping_destroys_users_before_what_they_use() {
    let mut rig = Rig::new();
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 4)).unwrap();
    rig.device.create_ah(rig.pd, &path()).unwrap();
    rig.in_rts(Transport::Ud, Some(srq));
    fake::take_calls();
    drop(rig);
    let order = "destroy_qp destroy_srq destroy_ah dereg_mr destroy_cq dealloc_pd destroy_channel close_device";
    assert_eq!(fake::take_calls().join(" "), order);
    assert_eq!(fake::with(|state| (state.live.len(), state.released)), (0, 1));
}

#[test]
fn a_child_process_leaves_its_parents_objects_alone() {
    let rig = Rig::new();
    fake::with(|state| state.inherited = true);
    fake::take_calls();
    drop(rig);
    assert_eq!((fake::take_calls().len(), fake::with(|state| state.released)), (0, 0));
}
