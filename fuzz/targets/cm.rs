//! The connection manager.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::cm::check(bytes));
