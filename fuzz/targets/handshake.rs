//! The handshake's messages.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::handshake::check(bytes));
