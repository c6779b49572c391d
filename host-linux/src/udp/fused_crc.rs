//! Copies a payload and computes its CRC in one pass, so that the multiplications hide the cache misses of the copy.

#![allow(unsafe_code)]

use verbcore_core::wire::Crc32;

/// Continues the CRC `so_far` over `from`, and copies that to `to`. `None` if it has done neither.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn copy_with_crc(crc: Crc32, so_far: u32, from: &[u8], to: &mut [u8]) -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    if let (([first, rest @ ..], []), (to, [])) = (from.as_chunks(), to.as_chunks_mut())
        && to.len() == rest.len() + 1
        && is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("avx2")
    {
        // SAFETY: the processor has both features.
        return Some(crc(!0, &unsafe { x86::copy_and_fold(!so_far, first, rest, to) }));
    }
    None
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    const VECTOR: usize = 32;
    const BLOCK: usize = 4 * VECTOR;
    /// A line that the receiver's processor had last takes about as long to come as these bytes take to fold.
    const PREFETCH_DISTANCE: usize = 2048;

    /// x to that power, modulo the polynomial, reflected as a carry-less product needs it.
    const fn power(exponent: usize) -> i64 {
        let (mut value, mut step) = (1_u32 << 31, 0);
        while step < exponent {
            (value, step) = ((value >> 1) ^ (0xedb8_8320 * (value & 1)), step + 1);
        }
        (value as i64) << 1
    }

    /// What stands for `value` in the vector that is `BYTES` further on.
    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn advance<const BYTES: usize>(value: __m256i) -> __m256i {
        let (low, high) = const { (power(8 * BYTES + 32), power(8 * BYTES - 32)) };
        let factors = _mm256_set_epi64x(high, low, high, low);
        _mm256_xor_si256(_mm256_clmulepi64_epi128(value, factors, 0x00), _mm256_clmulepi64_epi128(value, factors, 0x11))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn copy(from: &[u8; BLOCK], to: &mut [u8; BLOCK]) -> [__m256i; 4] {
        let (from, to) = (from.as_ptr().cast::<[__m256i; 4]>(), to.as_mut_ptr());
        // SAFETY: both blocks hold four vectors. A prefetch changes nothing, at any address, and every x86-64 processor
        // that lacks the instruction ignores it.
        unsafe {
            let ahead = to.wrapping_add(PREFETCH_DISTANCE);
            std::arch::asm!("prefetchw [{0}]", "prefetchw [{0} + 64]", in(reg) ahead, options(nostack, readonly, preserves_flags));
            let vectors = from.read_unaligned();
            to.cast::<[__m256i; 4]>().write_unaligned(vectors);
            vectors
        }
    }

    /// Returns bytes that take a CRC's register from 0 to where the blocks take it from `register`.
    #[target_feature(enable = "avx2,vpclmulqdq")]
    pub fn copy_and_fold(
        register: u32,
        first: &[u8; BLOCK],
        rest: &[[u8; BLOCK]],
        to: &mut [[u8; BLOCK]],
    ) -> [u8; VECTOR] {
        let mut sums = copy(first, &mut to[0]);
        sums[0] = _mm256_xor_si256(sums[0], _mm256_set_epi64x(0, 0, 0, register.into()));
        for (from, to) in rest.iter().zip(&mut to[1..]) {
            for (sum, vector) in sums.iter_mut().zip(copy(from, to)) {
                *sum = _mm256_xor_si256(advance::<BLOCK>(*sum), vector);
            }
        }
        let early = _mm256_xor_si256(advance::<{ 3 * VECTOR }>(sums[0]), advance::<{ 2 * VECTOR }>(sums[1]));
        let sum = _mm256_xor_si256(early, _mm256_xor_si256(advance::<VECTOR>(sums[2]), sums[3]));
        // SAFETY: any 32 bytes are both.
        unsafe { std::mem::transmute(sum) }
    }
}

#[test]
fn it_agrees_with_the_portable_crc_or_leaves_all_alone() {
    use verbcore_core::wire::portable_crc32;
    #[cfg(target_arch = "x86_64")]
    let can_fuse = is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let can_fuse = false;
    let mut random = fastrand::Rng::with_seed(1);
    for length in [0_usize, 127, 128, 132, 256, 1024, 4096] {
        let (from, mut to): (Vec<_>, _) = ((0..=length).map(|_| random.u8(..)).collect(), vec![0; length + 3]);
        let (from, so_far) = (&from[1..], random.u32(..));
        let expected = (can_fuse && length > 0 && length.is_multiple_of(128)).then(|| portable_crc32(so_far, from));
        assert_eq!(copy_with_crc(portable_crc32, so_far, from, &mut to[3..]), expected, "{length} bytes");
        assert!(if expected.is_some() { to[3..] == *from } else { to.iter().all(|byte| *byte == 0) });
    }
}
