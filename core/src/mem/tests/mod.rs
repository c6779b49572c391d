//! Each container runs seeded random operations beside a model from `std`.

mod arena;
mod heap;
mod list;
mod memory;
mod pool;
mod slab;

use core::mem::MaybeUninit;
use std::vec::Vec;

use proptest::test_runner::{Config, RngSeed};

use super::Footprint;

/// The same cases on every run, so a failure needs no file to be repeated.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..Config::default() }
}

/// No more than the container asks for, and dirty, so that it cannot rely on zeros.
fn storage(footprint: Footprint) -> Vec<MaybeUninit<u8>> {
    std::vec![MaybeUninit::new(0xa5); footprint.bytes()]
}
