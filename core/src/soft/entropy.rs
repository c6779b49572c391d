//! Numbers that a peer cannot predict, stretched from the caller's seed.

use siphasher::sip::SipHasher13;

pub(super) struct Entropy {
    key: SipHasher13,
    drawn: u64,
}

impl Entropy {
    pub fn new(seed: &[u8; 16]) -> Self {
        Self { key: SipHasher13::new_with_key(seed), drawn: 0 }
    }

    pub fn u64(&mut self) -> u64 {
        self.drawn += 1;
        self.key.hash(&self.drawn.to_le_bytes())
    }

    pub fn u32(&mut self) -> u32 {
        self.u64() as u32
    }
}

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
