//! Two channels under any calls, lost packets and altered frames.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::channel::check(bytes));
