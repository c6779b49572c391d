//! The memory of one operation: the caller's two buffers, and the group's scratch space.

use super::reduce::{Operands, combine};
use super::{DataType, Reduction};

/// Scratch space holds this many segments that wait to be passed on or added to, and one to read into.
pub(super) const RELAYS: usize = 4;
const SEGMENTS: core::ops::RangeInclusive<usize> = 64..=1 << 30;

/// The bytes of scratch space that a hosted group has. Any from 320 up will do, if all ranks have the same.
pub const SCRATCH_SIZE: usize = (RELAYS + 1) * (512 << 10);

/// The bytes of a segment: a power of two.
pub(super) fn segment_size(scratch: usize) -> Option<usize> {
    let size = 1 << (scratch / (RELAYS + 1)).min(*SEGMENTS.end()).checked_ilog2()?;
    SEGMENTS.contains(&size).then_some(size)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Area {
    Input,
    Output,
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub area: Area,
    pub offset: usize,
}

impl Place {
    pub const fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

pub(super) struct Buffers<'a> {
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    pub relay: &'a mut [u8],
}

impl Buffers<'_> {
    pub fn get(&self, Place { area, offset }: Place, length: usize) -> &[u8] {
        &[self.input, self.output, self.relay][area as usize][offset..][..length]
    }

    pub fn get_mut(&mut self, place: Place, length: usize) -> &mut [u8] {
        &mut self.split(place.area).0[place.offset..][..length]
    }

    /// One area to write, and the others to read.
    fn split(&mut self, written: Area) -> (&mut [u8], [&[u8]; 3]) {
        let Self { input, output, relay } = self;
        match written {
            Area::Input => (&mut [], [input, output, relay]),
            Area::Output => (output, [input, &[], relay]),
            Area::Relay => (relay, [input, output, &[]]),
        }
    }

    /// The two are in different areas.
    pub fn pair(&mut self, into: Place, from: Place, length: usize) -> (&mut [u8], &[u8]) {
        let (written, others) = self.split(into.area);
        (&mut written[into.offset..][..length], &others[from.area as usize][from.offset..][..length])
    }

    /// Combines `bytes` with the first operand, and that with the second, into `target`. Either may be `target` itself.
    /// If the second is, the first is a relay, and is used up.
    pub fn reduce(
        &mut self,
        (data_type, reduction): (DataType, Reduction),
        target: Place,
        bytes: &[u8],
        (first, second): (Place, Option<Place>),
    ) {
        let (sum, last) = if second == Some(target) { (first, Some(first)) } else { (target, second) };
        if sum == first {
            combine(data_type, reduction, self.get_mut(sum, bytes.len()), Operands::With(bytes));
        } else {
            let (into, first) = self.pair(sum, first, bytes.len());
            combine(data_type, reduction, into, Operands::Both(first, bytes));
        }
        if let Some(last) = last {
            let (into, last) = self.pair(target, last, bytes.len());
            combine(data_type, reduction, into, Operands::With(last));
        }
    }
}
