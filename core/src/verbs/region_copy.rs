//! Copies from one region to another.

use super::{Cause, Device, Error, Find, Mr, ORDERED_WRITE, ObjectKind, OutOfBounds, RegionSource, Result, Sge};
use crate::mem::Slab;

pub(crate) const COPY: &str = "copy between regions";

/// For a device that has its regions in a table. `source_of` finds an entry's memory.
pub(crate) fn directly<T>(
    table: &mut Slab<'_, T>,
    source_of: impl Fn(&mut T) -> &mut RegionSource,
    from: Sge,
    to: Mr,
    offset: usize,
) -> Result<(), Cause> {
    let length = from.length as usize;
    let copied = if from.mr == to {
        source_of(table.find_mut(to)?).writable()?.copy_within(from.offset, offset, length)
    } else {
        let [source, target] = table.get_both_mut([from.mr.0, to.0]).ok_or(Cause::StaleHandle(ObjectKind::Mr))?;
        source_of(target).writable()?.copy_from(source_of(source).readable()?, from.offset, offset, length)
    };
    copied.map_err(Cause::OutOfBounds)
}

/// For a device that copies only between a region and a slice.
pub(super) fn through_stack(device: &mut (impl Device + ?Sized), from: Sge, to: Mr, offset: usize) -> Result<()> {
    let length = from.length as usize;
    for (mr, start) in [(from.mr, from.offset), (to, offset)] {
        let fits = OutOfBounds::check(start, length, device.region(mr)?.length);
        fits.map_err(|range| Error::new(COPY, Cause::OutOfBounds(range)))?;
    }
    let mut bounce = [0; ORDERED_WRITE];
    let mut copy_piece = |done: usize| {
        let piece = &mut bounce[..ORDERED_WRITE.min(length - done)];
        device.read_region(from.mr, from.offset + done, piece)?;
        device.write_region(to, offset + done, piece)
    };
    let mut pieces = (0..length).step_by(ORDERED_WRITE);
    let overwrites_its_source = from.mr == to && (from.offset..from.offset + length).contains(&offset);
    if overwrites_its_source { pieces.rev().try_for_each(copy_piece) } else { pieces.try_for_each(&mut copy_piece) }
}
