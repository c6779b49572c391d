//! The payload of a sequence NAK between two verbcore devices: which packets the responder lacks.
//!
//! Each hole is two big-endian `u16`: its first packet and the one after its last, counted from the NAK's PSN.

use core::ops::Range;

use crate::wire::HeaderBytes;

/// Whether this build keeps early packets and resends only holes. Otherwise it goes back N.
pub(super) const SELECTIVE_REPEAT: bool = cfg!(feature = "selective-repeat");
const MOST: usize = 8;

/// In ascending order.
#[derive(Clone, Copy, Default)]
pub(super) struct Holes {
    bounds: [(u16, u16); MOST],
    count: usize,
}

impl Holes {
    pub fn parse(payload: &[u8]) -> Self {
        let mut holes = Self::default();
        for &[a, b, c, d] in payload.as_chunks().0 {
            holes.push(u16::from_be_bytes([a, b])..u16::from_be_bytes([c, d]));
        }
        holes
    }

    /// With no room left, the last one grows to cover it.
    pub fn push(&mut self, hole: Range<u16>) {
        match self.bounds.get_mut(self.count) {
            Some(free) => (*free, self.count) = ((hole.start, hole.end), self.count + 1),
            None => self.bounds[MOST - 1].1 = hole.end,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u16>> {
        self.bounds[..self.count].iter().map(|(start, end)| *start..*end)
    }

    pub fn emit(&self, headers: &mut HeaderBytes) {
        self.iter().for_each(|hole| headers.push(Some(u32::from(hole.start) << 16 | u32::from(hole.end))));
    }
}
