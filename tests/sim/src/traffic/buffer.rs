//! The local memory of one request: a region of its own, so that each byte has one right value.

use std::ops::Range;

use verbcore_core::qp::Access;
use verbcore_core::verbs::{Device, Pd, Sge};

use crate::memory::{Guarded, SECRET};
use crate::violation::Verdict;

/// What a buffer holds until something is received or fetched into it.
pub(super) const UNWRITTEN: u8 = 0xee;
const GAP: [u8; 9] = [SECRET; 9];

/// The pieces lie backwards in the region, with gaps between them.
pub(super) struct Buffer {
    region: Option<Guarded>,
    pieces: Vec<Range<usize>>,
    pub sges: Vec<Sge>,
    /// The bytes of the pieces, in their order, once the region is gone.
    contents: Vec<u8>,
}

impl Buffer {
    pub fn new(device: &mut dyn Device, pd: Pd, contents: &[u8], pieces: u8, access: Access) -> Verdict<Self> {
        let count = usize::from(pieces.clamp(1, 4));
        let cut = |index: usize| contents.len() * index * index / (count * count);
        let (mut image, mut pieces) = (Vec::with_capacity(contents.len() + count * GAP.len()), vec![0..0; count]);
        for index in (0..count).rev() {
            let piece = &contents[cut(index)..cut(index + 1)];
            pieces[index] = image.len()..image.len() + piece.len();
            image.extend_from_slice(piece);
            image.extend_from_slice(if index > 0 { &GAP } else { &[] });
        }
        let region = Guarded::register(device, pd, &image, access)?;
        let sges = pieces.iter().map(|piece| region.mr.slice(piece.start, piece.len() as u32)).collect();
        Ok(Self { region: Some(region), pieces, sges, contents: Vec::new() })
    }

    pub fn length(&self) -> usize {
        self.pieces.iter().map(Range::len).sum()
    }

    pub fn is_registered(&self) -> bool {
        self.region.is_some()
    }

    pub fn deregister(&mut self, device: &mut dyn Device) -> Verdict {
        let Some(region) = self.region.take() else { return Ok(()) };
        let image = region.release(device)?;
        let gaps_are_intact = self.pieces[1..].iter().all(|piece| image[piece.end..].starts_with(&GAP));
        ensure!(gaps_are_intact, "a byte between the entries of a scatter list was written");
        self.pieces.iter().for_each(|piece| self.contents.extend_from_slice(&image[piece.clone()]));
        Ok(())
    }

    pub fn into_contents(mut self, device: &mut dyn Device) -> Verdict<Vec<u8>> {
        self.deregister(device).map(|()| self.contents)
    }
}
