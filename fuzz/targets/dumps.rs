//! The readers of saved GID tables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::dumps::check(bytes));
