//! Random choices that a seed repeats.

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length.next_multiple_of(8)];
        bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = self.next().to_le_bytes());
        bytes.truncate(length);
        bytes
    }
}

/// Runs `count` seeds, or those that `ENGINE_SEEDS=FROM..TO` names.
pub fn for_each_seed(count: u64, run: impl Fn(&mut Random)) {
    let seeds = std::env::var("ENGINE_SEEDS").map_or(0..count, |range| {
        let (from, to) = range.split_once("..").expect("ENGINE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in seeds {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&mut Random::new(seed))));
        assert!(outcome.is_ok(), "repeat this failure with ENGINE_SEEDS={seed}..{}", seed + 1);
    }
}
