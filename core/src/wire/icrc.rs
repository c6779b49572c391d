//! The invariant CRC, which covers all of a packet that routers leave alone.

use super::{Bth, Envelope, HiddenFields, WireError, ipv4};
use crate::features::CRC_TABLE;

pub(super) const LENGTH: usize = 4;
/// The byte of the BTH that counts as all ones.
pub(super) const CONGESTION_BYTE: usize = 4;
/// They stand in for InfiniBand's local route header.
const ONES: usize = 8;
const BTH_AT: usize = ONES + Envelope::MAX_LENGTH;

/// Continues a CRC-32 as zlib's `crc32` does: from the CRC so far, or 0, over more bytes.
pub type Crc32 = fn(u32, &[u8]) -> u32;

/// A [`Crc32`] that needs neither SIMD nor an FPU. Its table has 1 KiB, or without the cargo feature `crc-table` 64 bytes.
pub fn portable_crc32(so_far: u32, bytes: &[u8]) -> u32 {
    if !CRC_TABLE {
        return crc32_by_nibbles(so_far, bytes);
    }
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    // The crate takes its initial value unreflected.
    let mut digest = CRC.digest_with_initial((!so_far).reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

/// The crate has only a table of bytes, or none at a quarter of this speed.
fn crc32_by_nibbles(so_far: u32, bytes: &[u8]) -> u32 {
    const TABLE: [u32; 16] = {
        let (mut table, mut nibble) = ([0; 16], 0);
        while nibble < 16 {
            table[nibble] = multiply(nibble as u32, X_TO_THE_FOURTH);
            nibble += 1;
        }
        table
    };
    const X_TO_THE_FOURTH: u32 = 1 << 27;
    let step = |register: u32| register >> 4 ^ TABLE[register as usize % 16];
    !bytes.iter().fold(!so_far, |register, byte| step(step(register ^ u32::from(*byte))))
}

#[test]
fn nibbles_give_the_standard_crc() {
    assert_eq!(crc32_by_nibbles(crc32_by_nibbles(0, b"1234"), b"56789"), 0xcbf4_3926);
}

/// The ICRC of a packet that is `head`, `tail` and four more bytes. The BTH is in `head`.
/// `hidden` stands for those fields of `envelope`.
#[inline]
pub(super) fn compute(
    envelope: &Envelope,
    hidden: HiddenFields,
    head: &[u8],
    tail: &[u8],
    crc: Crc32,
) -> Result<u32, WireError> {
    /// Up to here, a copy behind the masked headers is cheaper than a second call of a vectorised CRC.
    const SHORT: usize = if cfg!(target_os = "none") { Bth::LENGTH } else { 120 };

    let (bth, rest) = head.split_first_chunk::<{ Bth::LENGTH }>().ok_or(WireError::Truncated)?;
    let mut bytes = [0xff; BTH_AT + SHORT];
    let (before, packet) = bytes.split_at_mut(BTH_AT);
    let start = envelope.emit_masked(hidden, head.len() + tail.len() + LENGTH, before)? - ONES;
    let (copied, rest) = if SHORT > Bth::LENGTH
        && let Some(place) = packet.get_mut(..head.len())
    {
        place.copy_from_slice(head);
        (head.len(), &[][..])
    } else {
        packet[..Bth::LENGTH].copy_from_slice(bth);
        (Bth::LENGTH, rest)
    };
    packet[CONGESTION_BYTE] = 0xff;
    let extend = |so_far, bytes: &[u8]| if bytes.is_empty() { so_far } else { crc(so_far, bytes) };
    Ok(extend(extend(crc(0, &bytes[start..BTH_AT + copied]), rest), tail))
}

/// The CRC that, continued over a packet whose congestion byte is 0, gives its ICRC.
#[cold]
pub(super) fn seed(
    envelope: &Envelope,
    hidden: HiddenFields,
    packet_length: usize,
    crc: Crc32,
) -> Result<u32, WireError> {
    /// A CRC is linear, so masking that byte equals this change to the register four bytes before it.
    const MASK: u32 = multiply(0xff, BACKWARD_STEPS[2]);
    let mut bytes = [0xff; BTH_AT];
    let start = envelope.emit_masked(hidden, packet_length, &mut bytes)? - ONES;
    Ok(crc(0, &bytes[start..]) ^ MASK)
}

/// The hidden fields that make the ICRC of `covered_length` bytes right, if with `guess` it is off by `difference`.
///
/// A CRC is linear, so running it backwards from the packet's end to the ID leaves the change to 32
/// bits: the ID, the flags and the fragment offset.
#[inline(never)]
pub(super) fn solve(guess: HiddenFields, difference: u32, covered_length: usize) -> Option<HiddenFields> {
    let distance = ipv4::LENGTH - ipv4::ID_OFFSET + super::udp::LENGTH + covered_length;
    let steps = BACKWARD_STEPS.iter().enumerate().filter(|(bit, _)| distance >> bit & 1 == 1);
    // The register holds the first byte lowest, and the fields are big-endian.
    let change = steps.fold(difference, |state, (_, step)| multiply(state, *step)).swap_bytes();
    let (id_change, flags_change) = ((change >> 16) as u16, change as u16);
    (flags_change & !ipv4::DONT_FRAGMENT == 0).then_some(HiddenFields {
        ipv4_id: guess.ipv4_id ^ id_change,
        dont_fragment: guess.dont_fragment ^ (flags_change != 0),
    })
}

/// The polynomial, reflected: bit 31 is x^0.
const POLYNOMIAL: u32 = 0xedb8_8320;

/// Entry k is x^(-8 × 2^k), which moves the register 2^k bytes back. An IP packet is below 2^16.
const BACKWARD_STEPS: [u32; 16] = {
    let inverse_of_x = POLYNOMIAL << 1 | 1;
    let square = multiply(inverse_of_x, inverse_of_x);
    let fourth = multiply(square, square);
    let mut steps = [multiply(fourth, fourth); 16];
    let mut k = 1;
    while k < steps.len() {
        steps[k] = multiply(steps[k - 1], steps[k - 1]);
        k += 1;
    }
    steps
};

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        left <<= 1;
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
    }
    product
}
