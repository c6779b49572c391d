//! Every packet and frame parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::wire::check(bytes));
