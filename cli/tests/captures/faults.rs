//! One fault in a real capture gives one finding.

use pcap_file::DataLink;
use verbcore_cli::capture::Code::*;
use verbcore_core::types::{PKey, Qpn};
use verbcore_core::wire::{Opcode, Syndrome};

use crate::support::{Explained, Frame, check, frames, pcap, planted, read, snapped};

fn without(name: &str, frame: usize) -> Vec<Frame> {
    let mut frames = frames(name);
    frames.remove(frame - 1);
    frames
}

#[test]
fn a_missing_packet_is_a_gap() {
    for (name, frame) in [("v4-rc-write", 4), ("v4-rc-write", 5), ("v4-rc-write", 6), ("v4-uc-write", 8)] {
        check(&without(name, frame)).assert_only(PsnGap, frame as u64, "1 missing");
        snapped(&without(name, frame), 96).assert_only(PsnGap, frame as u64, "1 missing");
    }
    check(&without("v4-rc-fetch-add", 3)).assert_only(PsnGap, 4, "PSN 14565767 was due");
    check(&without("v4-rc-read", 2)).assert_only(PsnGap, 2, "READ of 2501 bytes at PSN 9092724");
    for frame in [9, 10, 11] {
        check(&without("v4-rc-read", frame)).assert_only(PsnGap, frame as u64, "READ data is missing");
    }
}

#[test]
fn read_data_shows_the_mtu_of_its_requests() {
    // At MTU 512 the second request would follow the first.
    let mut frames = frames("v4-rc-read");
    frames[1].edit(|headers, _| headers.bth.psn = headers.bth.psn.plus(2));
    check(&[0, 1].map(|index| frames[index].clone())).assert_clean(2, &[]);
    check(&[0, 5, 6, 7, 1].map(|index| frames[index].clone())).assert_only(PsnGap, 5, "2 missing");
}

#[test]
fn psns_wrap() {
    let mut frames = frames("v4-uc-write");
    frames.iter_mut().for_each(|frame| frame.edit(|headers, _| headers.bth.psn = headers.bth.psn.minus(7_102_420)));
    check(&frames).assert_clean(15, &[]);
    frames.remove(5);
    check(&frames).assert_only(PsnGap, 6, "PSN 0 was due");
}

#[test]
fn a_run_of_resent_packets_is_one_finding() {
    for (name, again) in [("v4-rc-write", 1..6), ("v4-rc-write", 5..6), ("v4-rc-read", 1..3), ("v4-rc-read", 6..9)] {
        let mut frames = frames(name);
        frames.splice(again.end..again.end, frames[again.clone()].to_vec());
        let explained = check(&frames);
        explained.assert_only(Retransmission, again.end as u64 + 1, "sent again");
        assert_eq!(
            explained.summary.flows.iter().map(|flow| flow.traffic.retransmits).sum::<u64>(),
            again.len() as u64
        );
    }
}

#[test]
fn a_sender_that_starts_again_is_followed_from_there() {
    let mut frames = frames("v4-uc-write");
    frames[6..]
        .iter_mut()
        .for_each(|frame| frame.edit(|headers, _| headers.bth.psn = headers.bth.psn.minus(7_000_000)));
    check(&frames).assert_only(PsnGap, 7, "jumps back");
}

#[test]
fn a_queue_pair_may_serve_a_second_connection() {
    let frames = [frames("v4-cm-rping"), frames("v4-cm-rping")].concat();
    check(&frames).assert_clean(frames.len(), &[]);
}

#[test]
fn each_refusal_is_named() {
    for (syndrome, code, words) in [
        (0x60, Nak, "sequence"),
        (0x61, Nak, "invalid request"),
        (0x62, Nak, "rkey"),
        (0x63, Nak, "operation"),
        (0x7f, Nak, "means nothing"),
        (0x20, Rnr, "655.36ms"),
    ] {
        let refuse = |frame: &mut Frame| {
            frame.edit(|headers, _| headers.aeth.as_mut().unwrap().syndrome = Syndrome::from_byte(syndrome));
        };
        planted("v6-rc-write", 5, refuse).assert_only(code, 5, words);
    }
    planted("v4-cm-sidr-udaddy", 2, |frame| frame.edit(|_, mad| mad[28] = 2)).assert_only(Rejected, 2, "status 2");
}

#[test]
fn opcodes_must_come_in_order() {
    let with_opcode = |name, frame, opcode| planted(name, frame, |frame| frame.edit_bytes(|bytes| bytes[0] = opcode));
    with_opcode("v4-rc-send", 9, 0x01).assert_only(OpcodeOrder, 9, "SEND MIDDLE has no FIRST");
    with_opcode("v4-rc-send", 10, 0x00).assert_only(OpcodeOrder, 10, "SEND FIRST comes inside a SEND");
    with_opcode("v4-rc-send", 11, 0x04).assert_only(OpcodeOrder, 11, "SEND ONLY comes inside a SEND");
    with_opcode("v4-uc-write", 5, 0x21).assert_only(OpcodeOrder, 5, "SEND MIDDLE comes inside a WRITE");
    with_opcode("v4-rc-read", 11, 0x10).assert_only(OpcodeOrder, 11, "READ response ONLY comes inside");
    with_opcode("v4-rc-send", 10, 0x1f).assert_only(BadOpcode, 10, "no opcode 0x1f");
    with_opcode("v4-rc-send", 10, 0x21).assert_only(BadOpcode, 10, "for UC, and those before for RC");
    with_opcode("v4-rc-send", 10, 0xa1).assert_clean(24, &["unchecked-opcode"]);
}

#[test]
fn lengths_must_suit_the_opcode_the_mtu_and_the_reth() {
    for (name, frame, length, words) in [
        ("v4-rc-send", 1, 1000, "exactly one MTU"),
        ("v4-rc-send", 2, 1040, "exactly one MTU"),
        ("v4-rc-write", 5, 512, "show an MTU of 1024"),
        ("v4-rc-send", 3, 0, "no empty one"),
        ("v4-rc-send", 3, 1028, "at most 1024"),
        ("v4-ud-send", 1, 4100, "at most 4096"),
        ("v4-rc-write", 6, 400, "to 2448 bytes, and the RETH has 2501"),
        ("v4-rc-read", 8, 500, "to 2548 bytes, and the RETH has 2501"),
        ("v4-rc-send", 4, 8, "may have none"),
        ("v4-rc-read", 2, 4, "may have none"),
        ("v4-cm-rping", 3, 200, "256 bytes, not 200"),
    ] {
        planted(name, frame, |frame| frame.edit(|_, payload| payload.resize(length, 0))).assert_only(
            BadLength,
            frame as u64,
            words,
        );
    }
    for (length, frame, words) in [(2048, 5, "more to come"), (3000, 6, "RETH has 3000"), (u32::MAX, 4, "limit")] {
        planted("v4-rc-write", 4, |frame| frame.edit(|headers, _| headers.reth.as_mut().unwrap().length = length))
            .assert_only(BadLength, frame, words);
    }
    planted("v4-rc-read", 2, |frame| frame.edit_bytes(|bytes| bytes.truncate(20))).assert_only(BadLength, 2, "take 32");
    for length in [0, 11] {
        planted("v4-rc-send", 4, |frame| frame.bytes.truncate(length)).assert_only(BadLength, 4, "alone take 16");
    }
}

#[test]
fn a_pad_must_be_there_be_counted_and_be_zeros() {
    let edited = |name, frame, edit: fn(&mut Vec<u8>)| planted(name, frame, |frame| frame.edit_bytes(edit));
    edited("v4-rc-send", 3, |bytes| bytes.truncate(12 + 453)).assert_only(BadPadding, 3, "453 bytes");
    edited("v4-rc-send", 3, |bytes| bytes[12 + 455] = 1).assert_only(BadPadding, 3, "not zeros");
    edited("v4-rc-send", 2, |bytes| bytes[1] |= 0x10).assert_only(BadPadding, 2, "can have no pad");
    edited("v4-rc-send", 4, |bytes| bytes[1] |= 0x30).assert_only(BadPadding, 4, "can have no pad");
    edited("v4-rc-write", 3, |bytes| bytes[1] &= !0x30).assert_only(BadPadding, 3, "calls for 3");
}

#[test]
fn the_bth_must_be_valid() {
    planted("v4-rc-send", 2, |frame| frame.edit(|headers, _| headers.bth.version = 1))
        .assert_only(BadHeader, 2, "version");
    planted("v4-rc-send", 2, |frame| frame.edit(|headers, _| headers.bth.pkey = PKey(0)))
        .assert_only(BadHeader, 2, "P_Key");
    planted("v4-ud-send", 2, |frame| frame.edit(|headers, _| headers.bth.destination = Qpn::new(0))).assert_only(
        BadHeader,
        2,
        "queue pair 0",
    );
}

#[test]
fn a_congestion_notification_is_counted() {
    let mut frames = frames("v4-rc-write");
    frames.insert(16, frames[15].clone());
    frames[16].edit(|headers, payload| (headers.bth.opcode, headers.aeth, *payload) = (Opcode::CNP, None, vec![0; 16]));
    let explained = check(&frames);
    explained.assert_clean(21, &[]);
    assert_eq!(explained.summary.flows[1].traffic.cnps, 1);
}

/// Changes the second IP packet. Its IPv4 checksum is then mended, unless that is what was changed.
fn in_ip_packet(name: &str, edit: fn(&mut Vec<u8>)) -> Explained {
    let mut packets: Vec<_> = frames(name).iter().map(Frame::ip).collect();
    let (packet, checksum) = (&mut packets[1], frames(name)[1].ip()[10..12].to_vec());
    edit(packet);
    if name.starts_with("v4") && packet[10..12] == checksum {
        packet[10..12].fill(0);
        let sum: u32 = packet[..20].as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
        packet[10..12].copy_from_slice(&(!(sum % 0xffff) as u16).to_be_bytes());
    }
    read(&pcap(DataLink::RAW, packets))
}

#[test]
fn the_ip_and_udp_headers_must_be_valid() {
    in_ip_packet("v4-rc-send", |packet| packet[10] ^= 1).assert_only(BadHeader, 2, "checksum");
    in_ip_packet("v4-rc-send", |packet| packet[3] += 4).assert_only(BadLength, 2, "IP header gives the packet 1072");
    in_ip_packet("v4-rc-send", |packet| packet[25] -= 4).assert_only(BadLength, 2, "UDP length is 1044");
    in_ip_packet("v4-rc-send", |packet| packet[6] = 0x20).assert_only(Fragmented, 2, "path MTU");
    let add_options = |packet: &mut Vec<u8>| {
        packet.splice(20..20, [1; 4]);
        (packet[0], packet[3]) = (0x46, packet[3] + 4);
    };
    in_ip_packet("v4-rc-send", add_options).assert_only(BadHeader, 2, "options");
    let add_fragment_header = |packet: &mut Vec<u8>| {
        packet.splice(40..40, [17, 0, 0, 1, 0, 0, 0, 7]);
        (packet[5], packet[6]) = (packet[5] + 8, 44);
    };
    in_ip_packet("v6-rc-send", add_fragment_header).assert_only(Fragmented, 2, "path MTU");
    let allow_fragments = |frame: &mut Frame| {
        frame.envelope.dont_fragment = false;
        frame.seal();
    };
    planted("v4-rc-send", 2, allow_fragments).assert_only(BadHeader, 2, "Don't Fragment");
}
