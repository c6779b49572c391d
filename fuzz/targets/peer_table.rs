//! The peer table.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::peer_table::check(bytes));
