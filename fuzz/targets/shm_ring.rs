//! A peer's ring, as the shm link and the engine read it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    verbcore_fuzz::shm_ring::check(bytes);
});
