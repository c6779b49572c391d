//! The buffers of an operation, for as long as a router or a device may use them.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;

use verbcore_core::channel::Buffer;
use verbcore_core::group::{Area, Buffers, DataType, Devices, Element, Place, RankLink};
use verbcore_core::verbs::{RegionSource, RegionSpec};

use crate::{Access, Mr};

#[derive(Clone, Copy, Debug)]
struct Region {
    device: usize,
    area: Area,
    /// `None` if the device has refused it.
    mr: Option<Mr>,
}

/// An input, unless the operation is in place, and an output.
#[derive(Debug)]
pub struct Loan {
    input: Option<NonNull<[u8]>>,
    output: NonNull<[u8]>,
    /// A box that holds both, and that nothing touches until it is given back.
    owner: Option<NonNull<dyn Any + Send>>,
    has_bools: bool,
    regions: Vec<Region>,
}

// SAFETY: the pointers stand for a `&[u8]`, a `&mut [u8]` and a `Box<dyn Any + Send>`.
unsafe impl Send for Loan {}

fn bytes_of<T: Element>(elements: NonNull<[T]>) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(elements.cast(), elements.len() * size_of::<T>())
}

impl Loan {
    /// Keeps `owner`, in which `split` finds the buffers. If the loan is leaked, so are they.
    pub fn owning<T: Element, B: Send + 'static>(
        owner: B,
        split: impl for<'a> FnOnce(&'a mut B) -> (Option<&'a [T]>, &'a mut [T]),
    ) -> Self {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: it was just allocated. The borrow lasts until `reclaim`, because nothing else uses the pointer.
        let (input, output) = split(unsafe { owner.as_mut() });
        let (input, output) = (input.map(|input| bytes_of(input.into())), bytes_of(output.into()));
        Self { input, output, owner: Some(owner), has_bools: T::DATA_TYPE == DataType::Bool, regions: Vec::new() }
    }

    /// # Safety
    ///
    /// The loan is dropped before either borrow ends, and after its regions or their queue pairs have gone.
    pub(in crate::group) unsafe fn borrowing(input: Option<&[u8]>, output: &mut [u8]) -> Self {
        Self {
            input: input.map(NonNull::from),
            output: output.into(),
            owner: None,
            has_bools: false,
            regions: Vec::new(),
        }
    }

    /// What [`Loan::owning`] was given.
    pub fn into_owner<B: 'static>(mut self) -> Option<B> {
        self.reclaim()?.downcast().ok().map(|owner| *owner)
    }

    /// `None` if it only borrows.
    pub(super) fn into_owned(self) -> Option<Self> {
        self.owner.is_some().then_some(self)
    }

    fn reclaim(&mut self) -> Option<Box<dyn Any + Send>> {
        // A device may still use the buffers of a router that was dropped in the middle of an operation.
        let owner = self.owner.take().filter(|_| self.regions.is_empty())?;
        if self.has_bools {
            self.slices().1.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        // SAFETY: this is the box of `owning`. Only `bool` has bits that are no value, and those are mended.
        Some(unsafe { Box::from_raw(owner.as_ptr()) })
    }

    pub(super) fn lengths(&self) -> (Option<usize>, usize) {
        (self.input.map(NonNull::len), self.output.len())
    }

    /// For an operation that registers nothing.
    pub(super) fn slices(&mut self) -> (Option<&[u8]>, &mut [u8]) {
        assert!(self.regions.is_empty(), "a device may be using the buffers");
        // SAFETY: the loan has both borrows, and no device has the bytes.
        unsafe { (self.input.map(|input| input.as_ref()), self.output.as_mut()) }
    }

    /// The buffers for a schedule, and the way to register them for its streams.
    pub(super) fn split<'a>(&'a mut self, scratch: &'a mut [u8]) -> (Buffers<'a>, Registrar<'a>) {
        let input = self.input.unwrap_or(NonNull::from(&[][..]));
        // SAFETY: the loan has both borrows. A device gets ranges only from the registrar, as the schedule asks.
        (unsafe { Buffers::from_raw(input, self.output, scratch) }, Registrar(self))
    }

    /// Returns false if a device refuses, as a NIC does while a READ fills a region.
    pub(super) fn deregister(&mut self, devices: &mut dyn Devices) -> bool {
        self.regions.retain(|region| region.mr.is_some_and(|mr| devices.device(region.device).deregister(mr).is_err()));
        self.regions.is_empty()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.reclaim();
    }
}

/// Registers a loan's buffers when they are first needed.
pub(super) struct Registrar<'a>(&'a mut Loan);

impl Registrar<'_> {
    /// A range as a buffer for this link. `None` if its device refuses, as it does at the limit on locked memory.
    pub fn buffer(
        &mut self,
        devices: &mut dyn Devices,
        link: &RankLink,
        place: Place,
        length: usize,
    ) -> Option<Buffer> {
        let (device, area) = (link.device(), place.area);
        let known = self.0.regions.iter().find(|region| (region.device, region.area) == (device, area));
        let mr = known.map(|region| region.mr).unwrap_or_else(|| {
            let mr = self.register(devices, link, area);
            self.0.regions.push(Region { device, area, mr });
            mr
        });
        Some(Buffer::new(mr?, place.offset, length))
    }

    fn register(&self, devices: &mut dyn Devices, link: &RankLink, area: Area) -> Option<Mr> {
        let Loan { input, output, .. } = *self.0;
        let (source, access) = match area {
            // SAFETY: the bytes outlive the region, by `reclaim` or by the promise of `borrowing`. A schedule leaves a
            // range alone from when it gives that to a stream until the peer has read it, or the device has filled it.
            Area::Input => (unsafe { RegionSource::read_only(input?.cast(), input?.len()) }, Access::empty()),
            // SAFETY: as above.
            Area::Output => (unsafe { RegionSource::foreign(output.cast(), output.len()) }, link.channel().access()),
            Area::Relay | Area::WideRelay => return None,
        };
        let device = devices.device(link.device());
        // Only the group's own queue pairs are in the domain. To expose the region later would pin it twice.
        let spec = RegionSpec::new(source, access | Access::REMOTE_READ);
        let registered = device.register_with(device.query_qp(link.qp()).ok()?.spec.pd, spec);
        registered.inspect_err(|refused| note!(Debug, "an operation copies its bytes: {}", refused.error)).ok()
    }
}
