//! Two engines under faults, starting near the PSN wrap.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::scripts::engine_pair(bytes));
