//! Heap memory between guard bytes, and the bytes that scenarios put into it.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::LazyLock;

use verbcore_core::qp::Access;
use verbcore_core::verbs::{Device, Error, Memory, MemoryKind, Mr, Pd, RegionSource, RegionSpec, RegisterError};

use crate::violation::Verdict;

/// Fills the guards, and memory that no peer may read. Finding it in a packet is a leak.
pub(crate) const SECRET: u8 = 0xa7;
const CACHE_LINE: usize = 64;

/// A copy of `bytes` on the heap, to register with a device.
pub fn allocate(bytes: &[u8]) -> Memory {
    between_guards::<CACHE_LINE>(bytes)
}

/// The same, at the `region_alignment` of a device, up to that of a huge page.
fn allocate_for(device: &dyn Device, bytes: &[u8]) -> Memory {
    match device.info().capabilities.region_alignment.unwrap_or(1) {
        ..=64 => allocate(bytes),
        65..=0x4000 => between_guards::<0x4000>(bytes),
        _ => between_guards::<0x20_0000>(bytes),
    }
}

fn layout(guard: usize, length: usize) -> Layout {
    Layout::from_size_align(length + 2 * guard, guard).expect("a slice's length, and a power of two")
}

/// `GUARD` is also the alignment. Only the cache line of it on each side of the bytes is filled.
fn between_guards<const GUARD: usize>(bytes: &[u8]) -> Memory {
    unsafe fn release<const GUARD: usize>(start: NonNull<u8>, length: usize) {
        // SAFETY: `between_guards` allocated this block, one guard before `start`, with this layout.
        unsafe { dealloc(start.sub(GUARD).as_ptr(), layout(GUARD, length)) }
    }
    let layout = layout(GUARD, bytes.len());
    // SAFETY: the guards make the size more than zero.
    let block = NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
    // SAFETY: the block holds a guard, the bytes and a guard. No guard is shorter than a line. Only `release` frees it.
    unsafe {
        let start = block.add(GUARD);
        start.sub(CACHE_LINE).write_bytes(SECRET, CACHE_LINE);
        start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        start.add(bytes.len()).write_bytes(SECRET, CACHE_LINE);
        Memory::from_raw(start, bytes.len(), Some(release::<GUARD>))
    }
}

/// A registered region, which is known to lie between guards.
#[derive(Debug)]
pub(crate) struct Guarded {
    pub mr: Mr,
    start: NonNull<u8>,
    pub length: usize,
}

impl Guarded {
    pub fn register(device: &mut dyn Device, pd: Pd, bytes: &[u8], access: Access) -> Result<Self, RegisterError> {
        let memory = allocate_for(device, bytes);
        let (start, length) = (memory.as_ptr(), memory.len());
        Ok(Self { mr: device.register(pd, memory, access)?, start, length })
    }

    /// Deregisters it, checks the guards, and returns its bytes.
    pub fn release(self, device: &mut dyn Device) -> Verdict<Vec<u8>> {
        let memory = device.deregister(self.mr)?;
        self.check_returned(&memory)
    }

    /// The same, for what `deregister` has returned.
    pub fn check_returned(self, memory: &Memory) -> Verdict<Vec<u8>> {
        ensure!((memory.as_ptr(), memory.len()) == (self.start, self.length), "deregister gave other memory back");
        // SAFETY: `memory` is the block that `register` made, with at least this much guard on each side.
        let guards = unsafe {
            [self.start.sub(CACHE_LINE), self.start.add(self.length)].map(|at| at.cast::<[u8; CACHE_LINE]>().read())
        };
        ensure!(guards == [[SECRET; CACHE_LINE]; 2], "a byte outside a region of {} bytes was written", self.length);
        Ok(memory.as_slice().to_vec())
    }
}

/// Registers a few bytes of this kind, `skew` bytes past the device's alignment, and deregisters them again.
/// The inner error is a refusal of the first call.
pub(crate) fn register_briefly(
    device: &mut dyn Device,
    pd: Pd,
    kind: MemoryKind,
    skew: usize,
    iova: Option<u64>,
) -> Verdict<Result<(), Error>> {
    const LENGTH: usize = 8;
    // It leaks unless the device has let it go.
    let block = ManuallyDrop::new(allocate_for(device, &vec![0; skew + LENGTH]));
    // SAFETY: the bytes are in `block`, which outlives the region. Nothing else touches them.
    let source = unsafe {
        let start = block.as_ptr().add(skew);
        match kind {
            MemoryKind::Foreign => RegionSource::foreign(start, LENGTH),
            MemoryKind::ReadOnly => RegionSource::read_only(start, LENGTH),
            _ => Memory::from_raw(start, LENGTH, None).into(),
        }
    };
    let mut spec = RegionSpec::new(source, Access::empty());
    spec.iova = iova.map(|page| page + (block.as_ptr().addr().get() + skew) as u64 % (1 << 16));
    let asked = spec.iova;
    let outcome = match device.register_with(pd, spec) {
        Ok(mr) => {
            let info = device.region(mr)?;
            ensure!(asked.is_none_or(|iova| iova == info.remote.address), "a region ignored its iova: {info:?}");
            device.deregister(mr).map(|_| Ok(()))?
        }
        Err(refused) => Err(refused.error),
    };
    drop(ManuallyDrop::into_inner(block));
    Ok(outcome)
}

/// Up to 32 KiB of random bytes, which differ for each `tag`. None is [`SECRET`].
pub(crate) fn noise(tag: u64, length: usize) -> &'static [u8] {
    const HALF: usize = 1 << 15;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = oorandom::Rand32::new(0);
        std::iter::repeat_with(|| random.rand_u32() as u8).filter(|byte| *byte != SECRET).take(2 * HALF).collect()
    });
    &NOISE[tag.wrapping_mul(7919) as usize % HALF..][..length]
}

/// The first place where two runs of bytes differ.
pub(crate) fn first_difference(one: &[u8], other: &[u8]) -> Option<usize> {
    (one != other).then(|| one.iter().zip(other).take_while(|(one, other)| one == other).count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HostConfig, Simulator};

    #[test]
    fn a_byte_on_either_side_of_a_region_is_noticed() {
        let mut sim = Simulator::new(0);
        let host = sim.add_host(&HostConfig::default()).unwrap();
        let device = sim.device(host);
        let pd = device.create_pd().unwrap();
        for (offset, is_inside) in [(-1, false), (0, true), (9, true), (10, false)] {
            let region = Guarded::register(device, pd, &[0; 10], Access::all()).unwrap();
            // SAFETY: the byte is in the region or in a guard, and no request uses it.
            unsafe { region.start.offset(offset).write(1) };
            assert_eq!(region.release(device).is_ok(), is_inside, "offset {offset}");
        }
    }
}
