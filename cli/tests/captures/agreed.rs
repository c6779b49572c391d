//! What two verbcore ends agree on, and what a host's own capture shows, is no fault.

use pcap_file::DataLink;
use verbcore_cli::capture::Code::*;
use verbcore_core::wire::{NakCode, Syndrome};

use crate::support::{Frame, check, frames, pcap, planted, read, snapped, try_read};

#[test]
fn the_icrc_may_be_for_the_ipv4_id_0() {
    let mut frames = frames("v4-rc-send");
    for frame in &mut frames {
        let id = std::mem::take(&mut frame.envelope.ipv4_id);
        frame.seal();
        frame.envelope.ipv4_id = id;
    }
    check(&frames).assert_clean(24, &["fixed-ipv4-id"]);
}

#[test]
fn a_write_may_have_a_filler_of_zeros() {
    let fill = |byte| move |frame: &mut Frame| frame.edit(|_, payload| payload.extend([byte; 16]));
    planted("v4-rc-write", 2, fill(0)).assert_clean(20, &["write-filler"]);
    planted("v4-rc-write", 2, fill(1)).assert_only(BadLength, 2, "1040 bytes");
    planted("v4-rc-write", 1, fill(0)).assert_only(BadLength, 1, "1040 bytes");
}

#[test]
fn a_list_of_holes_and_selective_resends_show_only_the_loss() {
    let mut frames = frames("v4-rc-write");
    frames[15].edit(|headers, payload| {
        headers.aeth.as_mut().unwrap().syndrome = Syndrome::Nak(NakCode::Sequence);
        *payload = vec![0, 0, 0, 1, 0, 3, 0, 4];
    });
    let explained = check(&[0, 1, 2, 3, 4, 5, 6, 7, 15, 3, 6, 8, 9].map(|index| frames[index].clone()));
    assert_eq!(explained.faults(), [(Nak, 9), (Retransmission, 10), (Retransmission, 11)]);
    assert_eq!(explained.notes(), ["hole-list"]);
}

#[test]
fn the_datagrams_of_the_drop_in_are_skipped() {
    let mut frames = frames("v4-rc-send");
    let mut envelope = frames[0].envelope;
    frames.push(Frame { envelope, bytes: b"\xffvc\x01\0\0\0\0\0\0\0\0".into() });
    (envelope.source, envelope.source_port, envelope.destination_port) = (envelope.destination, 4791, 24833);
    frames.push(Frame { envelope, bytes: frames[0].ip() });
    check(&frames).assert_clean(24, &["drop-in"]);
}

#[test]
fn roce_is_found_on_any_port_and_other_udp_is_left_alone() {
    let mut frames = frames("v4-rc-send");
    for frame in &mut frames {
        frame.envelope.destination_port = 5000;
        frame.seal();
    }
    frames[0].bytes[20] ^= 1;
    frames[9].edit_bytes(|bytes| bytes[0] = 0x1f);
    frames.push(Frame { bytes: vec![0; 8], ..frames[0] });
    frames.push(Frame { bytes: vec![0; 100], ..frames[0] });
    let explained = check(&frames);
    assert_eq!((explained.faults(), explained.summary.packets), (vec![(BadIcrc, 1), (BadOpcode, 10)], 24));
    let named = try_read(&pcap(DataLink::RAW, frames.iter().map(Frame::ip)), &[5000]).unwrap();
    assert!(named.summary.packets == 26 && named.faults().contains(&(BadLength, 25)), "{named:#?}");
}

#[test]
fn another_port_is_noted_unless_a_socket_sent_to_it() {
    for (checksum, notes) in [(0, &["other-port"][..]), (1, &["udp-checksum"])] {
        let mut frames = frames("v4-rc-send");
        (frames[0].envelope.destination_port, frames[0].envelope.udp_checksum) = (4791u16.swap_bytes(), checksum);
        frames[0].seal();
        let explained = check(&frames);
        explained.assert_clean(24, notes);
        assert_eq!(explained.summary.notes[0].needs_verbcore_ends(), checksum == 0);
    }
}

#[test]
fn a_frame_that_is_skipped_is_counted_with_the_reason() {
    for (at, bytes, reason) in [
        (12, [0x00, 0x08], "EtherType"),
        (14, [0x54, 0x00], "IP version"),
        (20, [0x00, 0x40], "fragment offset"),
        (22, [64, 6], "another IP protocol"),
    ] {
        let mut frame = frames("v4-rc-send")[0].ethernet();
        frame[at..at + 2].copy_from_slice(&bytes);
        let skipped = Vec::from_iter(read(&pcap(DataLink::ETHERNET, [frame])).summary.skipped);
        assert!(matches!(skipped[..], [(what, 1)] if what.contains(reason)), "{skipped:?}");
    }
}

#[test]
fn a_damaged_packet_excuses_only_its_own_psn() {
    let mut frames = frames("v4-rc-send");
    frames[1].bytes[20] ^= 1;
    assert_eq!(check(&frames).faults(), [(BadIcrc, 2)]);
    frames.drain(2..4);
    assert_eq!(check(&frames).faults(), [(BadIcrc, 2), (PsnGap, 7)]);
}

#[test]
fn only_a_udp_checksum_that_is_wrong_earns_a_note() {
    for name in ["v4-ud-send", "v6-ud-send"] {
        let frame = &frames(name)[0];
        let (packet, addresses) = (frame.ip(), if frame.envelope.is_ipv4() { 12 } else { 8 });
        let words = packet[addresses..].as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
        let right = !((words.sum::<u32>() + 17 + 8 + frame.bytes.len() as u32) % 0xffff) as u16;
        planted(name, 1, |frame| frame.envelope.udp_checksum = right).assert_clean(6, &[]);
        planted(name, 1, |frame| frame.envelope.udp_checksum = right ^ 1).assert_clean(6, &["udp-checksum"]);
    }
}

/// Each SEND as one datagram, whose packets have ICRCs for these IDs.
fn coalesced(name: &str, ids: [u16; 3]) -> Vec<Frame> {
    let join = |frames: &[Frame]| {
        let mut whole = Frame { bytes: Vec::new(), ..frames[0] };
        (whole.envelope.ipv4_id, whole.envelope.udp_checksum) = (9, 1);
        for (mut frame, id) in frames[..3].iter().cloned().zip(ids) {
            frame.envelope.ipv4_id = id;
            frame.seal();
            whole.bytes.extend(frame.bytes);
        }
        [whole, frames[3].clone()]
    };
    frames(name).chunks(4).flat_map(join).collect()
}

#[test]
fn a_gso_or_gro_datagram_is_cut_into_its_packets() {
    check(&coalesced("v4-rc-send", [9, 10, 11])).assert_clean(24, &["coalesced"]);
    check(&coalesced("v4-rc-send", [9; 3])).assert_clean(24, &["coalesced"]);
    check(&coalesced("v4-rc-send", [0; 3])).assert_clean(24, &["coalesced", "fixed-ipv4-id"]);
    check(&coalesced("v6-rc-send", [0; 3])).assert_clean(24, &["coalesced"]);
    snapped(&coalesced("v4-rc-send", [0; 3]), 128).assert_clean(12, &["snap-length"]);

    for (at, psn) in [(100, "PSN 12708126:"), (1040 + 100, "PSN 12708127:"), (2080 + 100, "PSN 12708128:")] {
        let mut frames = coalesced("v4-rc-send", [9, 10, 11]);
        frames[4].bytes[at] ^= 1;
        check(&frames).assert_only(BadIcrc, 5, psn);
    }
}

#[test]
fn a_packet_on_two_interfaces_counts_once_and_a_resend_still_shows() {
    let first = |frame: &Frame, _, direction| [&[0, direction], &[0; 12][..], frame.ether_type(), &frame.ip()].concat();
    let second = |frame: &Frame, interface, direction| {
        [frame.ether_type(), &[0, 0, 0, 0, 0, interface, 0, 1, direction], &[0; 9], &frame.ip()].concat()
    };
    type Cook = fn(&Frame, u8, u8) -> Vec<u8>;
    let links: [(_, Cook); 2] = [(DataLink::LINUX_SLL, first), (DataLink::LINUX_SLL2, second)];
    for (link, cook) in links {
        // Out of one end of a veth pair and into the other; into a port and into its bridge.
        for taps in [[(2, 4), (3, 0)], [(2, 0), (3, 0)]] {
            let twice = |frames: &[Frame]| {
                let records =
                    frames.iter().flat_map(|frame| taps.map(|(index, direction)| cook(frame, index, direction)));
                read(&pcap(link, records))
            };
            let mut frames = frames("v4-rc-write");
            twice(&frames).assert_clean(20, &["captured-twice"]);
            frames.push(frames[14].clone());
            twice(&frames).assert_only(Retransmission, 41, "sent again");
        }
    }
    let packet = &frames("v4-rc-write")[0];
    let resent_on_one = [2, 3, 3].map(|interface| second(packet, interface, 0));
    read(&pcap(DataLink::LINUX_SLL2, resent_on_one)).assert_only(Retransmission, 3, "sent again");
}
