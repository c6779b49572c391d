//! Numbers that a peer cannot predict, stretched from the caller's seed.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

pub(crate) struct Entropy {
    seed: [u8; 16],
    drawn: u64,
}

impl Entropy {
    pub fn for_device(seed: &[u8; 16]) -> Self {
        Self { seed: *seed, drawn: 0 }
    }

    /// Its numbers are not those of a device with the same seed.
    pub fn for_manager(seed: &[u8; 16]) -> Self {
        Self { seed: *seed, drawn: 1 << 63 }
    }

    #[inline(never)]
    pub fn u64(&mut self) -> u64 {
        self.drawn += 1;
        let mut hasher = SipHasher13::new_with_key(&self.seed);
        hasher.write_u64(self.drawn);
        hasher.finish()
    }

    pub fn u32(&mut self) -> u32 {
        self.u64() as u32
    }
}
