//! Bytes that either end can compute, so that none have to cross the stream.

use verbcore_core::verbs::{Device, Mr};

use crate::protocol::{Pattern, Span};
use crate::verdict::Verdict;

const CHUNK: usize = 256;

impl Pattern {
    /// Neighbouring positions are unrelated, so a shifted or repeated packet shows.
    pub fn byte(self, index: u32) -> u8 {
        let mixed = (self.start.wrapping_add(index) ^ self.seed).wrapping_mul(0x9e37_79b1);
        ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as u8
    }

    pub fn fill(self, device: &mut dyn Device, mr: Mr, length: u32) -> Verdict {
        for done in (0..length).step_by(CHUNK) {
            let chunk: [u8; CHUNK] = core::array::from_fn(|index| self.byte(done + index as u32));
            device.write_region(mr, done as usize, &chunk[..(length - done).min(CHUNK as u32) as usize])?;
        }
        Ok(())
    }

    pub fn compare(self, device: &dyn Device, mr: Mr, span: Span) -> Verdict {
        let mut chunk = [0; CHUNK];
        for done in (0..span.length).step_by(CHUNK) {
            let chunk = &mut chunk[..(span.length - done).min(CHUNK as u32) as usize];
            let offset = span.offset.saturating_add(done) as usize;
            device.read_region(mr, offset, chunk)?;
            for (index, &found) in chunk.iter().enumerate() {
                let expected = self.byte(done + index as u32);
                ensure!(found == expected, "expected {expected:#04x} at offset {}, found {found:#04x}", offset + index);
            }
        }
        Ok(())
    }
}
