//! The choice of ports and GIDs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verbcore_fuzz::gid_policy::check(bytes));
