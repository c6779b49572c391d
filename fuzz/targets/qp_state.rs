//! Any sequence of verbs calls, legal or not.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::scripts::qp_state(bytes));
