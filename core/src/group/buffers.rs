//! The memory of one operation: the caller's two buffers, and the group's scratch space.
//!
//! A device may fill one part of a buffer while a schedule works on another, so no slice of a whole one is kept.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;

/// Scratch space holds this many segments that wait to be passed on or added to, and one to read into.
pub(super) const RELAYS: usize = 4;
const SEGMENTS: core::ops::RangeInclusive<usize> = 64..=1 << 30;

/// The bytes of scratch space that a hosted group has. Any from 320 up will do, if all ranks have the same.
pub const SCRATCH_SIZE: usize = (RELAYS + 1) * (512 << 10);

/// The bytes of a segment, a power of two, for this much scratch space.
pub fn segment_size(scratch: usize) -> Option<usize> {
    let size = 1 << (scratch / (RELAYS + 1)).min(*SEGMENTS.end()).checked_ilog2()?;
    SEGMENTS.contains(&size).then_some(size)
}

/// One of an operation's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The caller's input.
    Input,
    /// The caller's output.
    Output,
    /// Scratch space.
    Relay,
    /// Scratch space that holds 16-bit floats as `f32`s. Offsets and lengths are those of the narrow ones.
    WideRelay,
}

/// Where some bytes start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The buffer.
    pub area: Area,
    /// In bytes.
    pub offset: usize,
}

impl Place {
    pub(super) const fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// The input, the output and the relays of an operation.
#[derive(Debug)]
pub struct Buffers<'a> {
    input: NonNull<[u8]>,
    output: NonNull<[u8]>,
    relays: NonNull<[u8]>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    /// In place, the input is empty.
    pub fn new(input: &'a [u8], output: &'a mut [u8], scratch: &'a mut [u8]) -> Self {
        Self { input: input.into(), output: output.into(), relays: scratch.into(), borrow: PhantomData }
    }

    /// The same, for buffers that may be registered with a device.
    ///
    /// # Safety
    ///
    /// During `'a` the input can be read and the output written, and they do not overlap. Nothing else writes to
    /// either or refers to the output, but a device for the ranges that the operation gives its [`Streams`](super::Streams).
    pub unsafe fn from_raw(input: NonNull<[u8]>, output: NonNull<[u8]>, scratch: &'a mut [u8]) -> Self {
        Self { input, output, relays: scratch.into(), borrow: PhantomData }
    }

    /// Takes the scratch space behind the relays. An operation with no reduction may have none.
    pub(super) fn take_spare(&mut self, segment: usize) -> &'a mut [u8] {
        // SAFETY: this is the scratch space that was borrowed for `'a`, and the two parts are disjoint.
        let scratch = unsafe { self.relays.as_mut() };
        let (relays, spare) = scratch.split_at_mut((RELAYS * segment).min(scratch.len()));
        self.relays = relays.into();
        spare
    }

    #[inline]
    fn locate(&self, Place { area, offset }: Place, length: usize) -> NonNull<[u8]> {
        let (whole, offset, length) = match area {
            Area::Input => (self.input, offset, length),
            Area::Output => (self.output, offset, length),
            Area::Relay => (self.relays, offset, length),
            Area::WideRelay => (self.relays, 2 * offset, 2 * length),
        };
        assert!(offset <= whole.len() && length <= whole.len() - offset, "a schedule stays inside its buffers");
        // SAFETY: the range is inside the buffer.
        NonNull::slice_from_raw_parts(unsafe { whole.cast::<u8>().add(offset) }, length)
    }

    #[inline]
    pub(super) fn get(&self, place: Place, length: usize) -> &[u8] {
        // SAFETY: every area can be read, and `&self` excludes the slices that write.
        unsafe { self.locate(place, length).as_ref() }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, place: Place, length: usize) -> &mut [u8] {
        assert!(place.area != Area::Input, "a schedule does not write its input");
        // SAFETY: the other areas can be written, and `&mut self` excludes every other slice.
        unsafe { self.locate(place, length).as_mut() }
    }

    /// One range to write, and another to read.
    #[inline]
    pub(super) fn pair(&mut self, into: (Place, usize), from: (Place, usize)) -> (&mut [u8], &[u8]) {
        let (mut written, read) = (self.locate(into.0, into.1), self.locate(from.0, from.1));
        let (one, other) = (written.addr().get(), read.addr().get());
        let are_apart = one + written.len() <= other || other + read.len() <= one;
        assert!(into.0.area != Area::Input && are_apart, "a schedule reads and writes different bytes");
        // SAFETY: as for `get_mut`, and the two do not overlap.
        unsafe { (written.as_mut(), read.as_ref()) }
    }

    pub(super) fn copy(&mut self, into: Place, from: Place, length: usize) {
        let (into, from) = self.pair((into, length), (from, length));
        into.copy_from_slice(from);
    }
}
