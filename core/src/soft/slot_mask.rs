//! Public numbers that hold a table slot.

use crate::entropy::Entropy;

/// Puts a table slot into the low bits of a public number, so that a packet finds its object at
/// once, and fills the other bits at random.
#[derive(Clone, Copy)]
pub(super) struct SlotMask(u32);

impl SlotMask {
    pub fn new(slots: u32) -> Self {
        Self(slots.max(2).next_power_of_two() - 1)
    }

    /// A number of `bits` bits. Those above the slot are neither all zeros nor all ones, which
    /// keeps clear of the QPNs that have a meaning: 0, 1 and 0xffffff.
    pub fn number(self, slot: u32, bits: u32, entropy: &mut Entropy) -> u32 {
        let slot_bits = self.0.count_ones();
        let choices = (1 << (bits - slot_bits)) - 2;
        (1 + entropy.u32() % choices) << slot_bits | slot
    }

    /// Another number with the same slot.
    pub fn vary(self, number: u32, random: u32) -> u32 {
        number ^ (random & !self.0 | (self.0 + 1))
    }

    pub fn slot(self, number: u32) -> u32 {
        number & self.0
    }
}
