//! The reader of capture files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::explain::check(bytes));
