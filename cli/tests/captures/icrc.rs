//! A wrong ICRC, the right value and the mistake.

use verbcore::internal::crc32;
use verbcore_cli::capture::Code::{BadIcrc, BadLength, PsnGap};

use crate::support::{Frame, check, frames, planted};

fn icrc(frame: &Frame) -> u32 {
    u32::from_le_bytes(*frame.bytes.last_chunk().unwrap())
}

fn set_icrc(frame: &mut Frame, value: u32) {
    *frame.bytes.last_chunk_mut().unwrap() = value.to_le_bytes();
}

/// What the ICRC covers, with the bytes at these places in the IP packet masked.
fn covered(frame: &Frame, masked: &[usize], with: u8) -> Vec<u8> {
    let mut packet = frame.ip();
    masked.iter().for_each(|at| packet[*at] = with);
    [&[0xff; 8], &packet[..packet.len() - 4]].concat()
}

const IPV4_MASK: [usize; 7] = [1, 8, 10, 11, 26, 27, 32];

#[test]
fn each_usual_mistake_is_named_with_the_right_value() {
    let frame = &frames("v4-rc-send")[2];
    let (right, whole) = (icrc(frame), covered(frame, &IPV4_MASK, 0xff));
    assert_eq!(crc32(0, &whole), right);
    let masking = |places: &[usize]| crc32(0, &covered(frame, places, 0xff));
    for (wrong, words) in [
        (right.swap_bytes(), ": its byte order is reversed"),
        (!right, ": the final inversion was left out"),
        (right.reverse_bits(), ": its 32 bits are reversed"),
        (right.swap_bytes().reverse_bits(), ": the bits of each byte are reversed"),
        (0, "not filled it in"),
        (masking(&[8, 10, 11, 26, 27, 32]), ": the type of service was not masked"),
        (masking(&[1, 10, 11, 26, 27, 32]), ": the TTL was not masked"),
        (masking(&[1, 8, 26, 27, 32]), ": the IPv4 checksum was not masked"),
        (masking(&[1, 8, 10, 11, 32]), ": the UDP checksum was not masked"),
        (
            masking(&[1, 8, 10, 11, 26, 27]).swap_bytes(),
            ": byte 4 of the BTH was not masked with ones, and its byte order",
        ),
        (masking(&[]), "the TTL and the IPv4 checksum and the UDP checksum and byte 4 of the BTH were not"),
        (crc32(0, &covered(frame, &IPV4_MASK, 0)), "masked with zeros"),
        (crc32(0, &whole[8..]), ": the eight 0xff bytes"),
        (crc32(!0, &whole), "started at 0"),
        (crc32(0, &whole[..whole.len() - 3]), ": the pad was left out"),
        (crc32(0, &frame.bytes[..frame.bytes.len() - 4]), "only the UDP payload"),
        (right ^ 0x1234_5678, "damaged"),
    ] {
        let explained = planted("v4-rc-send", 3, |frame| set_icrc(frame, wrong));
        explained.assert_only(BadIcrc, 3, words);
        explained.assert_only(BadIcrc, 3, &format!("should be {:08x} ({right:#010x},", right.swap_bytes()));
    }
}

#[test]
fn the_fields_of_ipv6_are_named() {
    let plant = |frame: &mut Frame| {
        let mut whole = covered(frame, &[1, 2, 3, 46, 47, 52], 0xff);
        whole[8] = 0x6f;
        set_icrc(frame, crc32(0, &whole));
    };
    planted("v6-rc-send", 2, plant).assert_only(BadIcrc, 2, ": the hop limit was not masked");
}

#[test]
fn an_id_that_the_ip_stack_chose_later_is_found() {
    let explained = planted("v4-rc-send", 2, |frame| frame.envelope.ipv4_id = 7);
    explained.assert_only(BadIcrc, 2, "for the IPv4 ID 0x0ce4, and the header has 0x0007");
}

#[test]
fn a_packet_with_no_icrc_is_recognised() {
    let explained = planted("v4-rc-send", 2, |frame| frame.bytes.truncate(12 + 1024));
    explained.assert_only(BadIcrc, 2, "no ICRC");
    let explained = planted("v4-rc-send", 4, |frame| frame.bytes.truncate(16));
    assert_eq!(explained.faults(), [(BadIcrc, 4), (BadLength, 4)]);
}

#[test]
fn damage_is_blamed_on_its_own_frame_alone() {
    for name in ["v4-rc-write", "v4-rc-read", "v6-rc-send"] {
        for (frame, length) in frames(name).iter().map(|frame| frame.bytes.len()).enumerate() {
            // In the PSN, after the BTH, and in the ICRC.
            for at in [10, 11, 12, length - 1] {
                planted(name, frame + 1, |frame| frame.bytes[at] ^= 0x10).assert_only(
                    BadIcrc,
                    frame as u64 + 1,
                    "ICRC",
                );
            }
        }
    }
}

#[test]
fn a_sender_whose_every_icrc_is_wrong_still_has_its_psns_checked() {
    let mut frames = frames("v4-uc-write");
    frames.iter_mut().for_each(|frame| set_icrc(frame, icrc(frame).swap_bytes()));
    frames.remove(7);
    let explained = check(&frames);
    assert_eq!(Vec::from_iter(explained.summary.faults.clone()), [(BadIcrc, 14), (PsnGap, 1)]);
    assert!(explained.faults().contains(&(PsnGap, 8)));
}
