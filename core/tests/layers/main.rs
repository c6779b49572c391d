//! The layers below a device, through the public API.

mod connect;
mod qp;
mod types;
mod wire;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so a failure needs no file to be repeated.
fn seeded() -> Config {
    Config { cases: 1024, rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..Config::default() }
}
