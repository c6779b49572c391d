//! What a vendor's driver is asked about regions. `tests/c/devices` has a whole driver.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::{GidEntry, Port, PortNumber, Qpn, RemoteAddress, RemoteKey};
use verbcore_core::vendor::{Hardware, Object, Reader, VendorDevice, storage_size};
use verbcore_core::verbs::*;

const NO_QUEUES: Cause = Cause::Unsupported("queues");

/// It has only regions.
#[derive(Default)]
struct Driver {
    features: RegionFeatures,
    is_busy: Cell<bool>,
    synchronised: RefCell<Vec<(Sge, Reader)>>,
}

macro_rules! refused {
    ($($(#[$safety:ident])? fn $name:ident($self:ty, $($argument:ty),*) -> $result:ty;)*) => {$(
        $($safety)? fn $name(self: $self, $(_: $argument),*) -> Result<$result, Cause> { Err(NO_QUEUES) }
    )*};
}

impl Hardware for Driver {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::default();
        let limits = &mut info.capabilities;
        (limits.max_pds, limits.max_regions, limits.region_features) = (1, 2, self.features);
        info
    }

    unsafe fn register(&mut self, _: Mr, _: Pd, bytes: NonNull<[u8]>, _: Access) -> Result<RemoteAddress, Cause> {
        Ok(RemoteAddress { address: bytes.addr().get() as u64, key: RemoteKey(1) })
    }

    fn destroy(&mut self, _: Object) -> Result<(), Cause> {
        Ok(())
    }

    fn is_region_busy(&self, _: Mr) -> bool {
        self.is_busy.get()
    }

    unsafe fn synchronise(&self, range: Sge, reader: Reader) {
        self.synchronised.borrow_mut().push((range, reader));
    }

    refused! {
        fn port(&Self, PortNumber) -> Port;
        fn gid(&Self, PortNumber, u8) -> Option<GidEntry>;
        fn create_cq(&mut Self, Cq, u32) -> ();
        fn create_qp(&mut Self, Qp, &QpSpec) -> Qpn;
        fn modify_qp(&mut Self, Qp, &QpAttrs) -> ();
        fn qp_state(&Self, Qp) -> QpState;
        #[unsafe] fn post_send(&mut Self, Qp, &SendRequest<'_>) -> ();
        #[unsafe] fn post_recv(&mut Self, Qp, &RecvRequest<'_>) -> ();
        fn poll_cq(&mut Self, Cq) -> Option<Completion>;
    }
}

/// A device with a domain and a region of 100 fives.
fn open(features: RegionFeatures) -> (VendorDevice<'static, Driver>, Pd, Mr) {
    let driver = Driver { features, ..Driver::default() };
    let storage = Box::leak(Box::new_uninit_slice(storage_size(&driver.info().capabilities)));
    let mut device = VendorDevice::new(storage, driver, 1).unwrap();
    let pd = device.create_pd().unwrap();
    let mr = device.register(pd, vec![5; 100].leak().into(), Access::LOCAL_WRITE).unwrap();
    (device, pd, mr)
}

fn foreign(start: NonNull<u8>) -> RegionSpec {
    // SAFETY: each caller has leaked 100 bytes, which only the device touches.
    RegionSpec::new(unsafe { RegionSource::foreign(start, 100) }, Access::LOCAL_WRITE)
}

#[test]
fn a_driver_that_claims_nothing_gets_only_owned_memory() {
    let (mut device, pd, mr) = open(RegionFeatures::empty());
    let mut at_iova = RegionSpec::new(Memory::from(vec![0; 100].leak()), Access::empty());
    at_iova.iova = Some(0);
    for spec in [at_iova, foreign(NonNull::from(vec![0u8; 100].leak()).cast())] {
        assert!(matches!(device.register_with(pd, spec).unwrap_err().error.cause(), Cause::Unsupported(_)));
    }
    assert!(matches!(device.borrow_region(mr).unwrap_err().cause(), Cause::Unsupported(_)));
}

#[test]
fn a_copy_to_foreign_memory_invalidates_its_source_and_cleans_its_target() {
    let (mut device, pd, from) = open(RegionFeatures::FOREIGN);
    let start = NonNull::from(vec![0u8; 100].leak()).cast();
    let to = device.register_with(pd, foreign(start)).unwrap();
    assert_eq!(device.region(to).unwrap().remote.address, start.addr().get() as u64);
    device.copy_region(from.slice(10, 2), to, 1).unwrap();
    let expected = [(from.slice(10, 2), Reader::Processor), (to.slice(1, 2), Reader::Hardware)];
    assert_eq!(device.hardware().synchronised.take(), expected);
    let mut found = [9; 4];
    device.read_region(to, 0, &mut found).unwrap();
    assert_eq!(found, [0, 5, 5, 0]);
}

#[test]
fn a_region_is_borrowed_when_the_driver_lets_it_go_and_its_cache_is_left_alone_meanwhile() {
    let (mut device, _, mr) = open(RegionFeatures::BORROW);
    device.hardware().is_busy.set(true);
    assert_eq!(device.borrow_region(mr).unwrap_err().cause(), Cause::RegionBusy);
    device.hardware().is_busy.set(false);
    device.hardware().synchronised.take();

    let mut borrowed = device.borrow_region(mr).unwrap();
    borrowed.fill(6);
    let others = [device.read_region(mr, 0, &mut [0]), device.deregister(mr).map(drop), device.with_region(mr, |_| {})];
    assert_eq!(others.map(|refused| refused.unwrap_err().cause()), [Cause::RegionBorrowed; 3]);
    device.return_region(borrowed).unwrap();
    let expected = [Reader::Processor, Reader::Hardware].map(|reader| (mr.slice(0, 100), reader));
    assert_eq!(device.hardware().synchronised.take(), expected);
    assert_eq!(device.deregister(mr).unwrap().as_slice(), [6; 100]);
}
