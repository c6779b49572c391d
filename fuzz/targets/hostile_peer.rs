//! Forged packets against an engine with work under way.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::scripts::hostile_peer(bytes));
