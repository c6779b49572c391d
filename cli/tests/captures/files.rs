//! File formats and link types, whole and damaged.

use pcap_file::pcap::{PcapHeader, PcapTsResolution};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::simple_packet::SimplePacketBlock;
use pcap_file::{DataLink, Endianness};
use proptest::prelude::*;
use verbcore_cli::capture::{Code, Error};

use crate::support::{Frame, file, frames, pcap, pcap_with, read, try_read};

/// The second frame has a wrong ICRC, so a reader that skips or miscounts frames fails.
fn damaged(name: &str) -> Vec<Frame> {
    let mut frames = frames(name);
    frames[1].bytes[12] ^= 1;
    frames
}

#[test]
fn every_link_type_is_read() {
    type Wrap = fn(&Frame) -> Vec<u8>;
    let links: [(u32, Wrap); 8] = [
        (1, |frame| [&[2; 12][..], &[0x81, 0, 0x60, 5], frame.ether_type(), &frame.ip()].concat()),
        (1, |frame| [&[2; 12][..], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 5], frame.ether_type(), &frame.ip()].concat()),
        (0x2400_0001, |frame| [frame.ethernet(), vec![0xfc; 4]].concat()),
        (113, |frame| [&[0; 14], frame.ether_type(), &frame.ip()].concat()),
        (113, |frame| [&[0; 14][..], &[0x81, 0, 0, 5], frame.ether_type(), &frame.ip()].concat()),
        (276, |frame| [frame.ether_type(), &[0; 18], &frame.ip()].concat()),
        (101, Frame::ip),
        (0, |frame| [vec![2, 0, 0, 0], frame.ip()].concat()),
    ];
    for (link, wrap) in links {
        for frames in ["v4-rc-send", "v6-rc-send"].map(damaged) {
            let explained = read(&pcap(link.into(), frames.iter().map(wrap)));
            explained.assert_only(Code::BadIcrc, 2, "damaged");
            assert_eq!(explained.summary.packets, 24);
        }
    }
}

#[test]
fn what_cannot_be_checked_is_said() {
    read(&pcap(DataLink::INFINIBAND, [vec![0; 60]])).assert_clean(0, &["unknown-link"]);
    read(&pcap(DataLink::ETHERNET, [[&[2; 12][..], &[0x89, 0x15], &[0; 60]].concat()])).assert_clean(0, &["roce-v1"]);
}

#[test]
fn frames_of_other_protocols_keep_their_numbers() {
    let arp = [&[2; 12][..], &[8, 6], &[0; 46]].concat();
    let explained =
        read(&pcap(DataLink::ETHERNET, damaged("v4-ud-send").iter().flat_map(|frame| [arp.clone(), frame.ethernet()])));
    explained.assert_only(Code::BadIcrc, 4, "damaged");
    assert_eq!((explained.summary.frames, explained.summary.packets), (12, 6));
}

/// Frames take turns on an Ethernet and a raw interface, and every fourth is a simple block.
fn pcapng(endianness: Endianness, frames: &[Frame]) -> Vec<u8> {
    let mut writer = PcapNgWriter::with_endianness(Vec::new(), endianness).unwrap();
    for linktype in [DataLink::ETHERNET, DataLink::RAW] {
        writer.write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen: 0, options: vec![] }).unwrap();
    }
    for (frame, index) in frames.iter().zip(0..) {
        let data = if index % 2 == 0 { frame.ethernet() } else { frame.ip() };
        let (interface_id, original_len, data) = (index % 2, data.len() as u32, data.into());
        match index % 4 {
            0 => writer.write_pcapng_block(SimplePacketBlock { original_len, data }),
            _ => writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                original_len,
                data,
                ..Default::default()
            }),
        }
        .unwrap();
    }
    writer.into_inner()
}

#[test]
fn both_formats_are_read_in_both_byte_orders() {
    let frames = damaged("v4-rc-send");
    for (endianness, other) in [(Endianness::Big, Endianness::Little), (Endianness::Little, Endianness::Big)] {
        let header = PcapHeader { endianness, ts_resolution: PcapTsResolution::NanoSecond, ..PcapHeader::default() };
        let two_sections = [pcapng(endianness, &frames[..9]), pcapng(other, &frames[9..])].concat();
        for explained in [read(&pcap_with(header, frames.iter().map(Frame::ethernet))), read(&two_sections)] {
            explained.assert_only(Code::BadIcrc, 2, "damaged");
            assert_eq!((explained.summary.packets, explained.notes()), (24, vec![]));
        }
    }
}

#[test]
fn a_file_that_is_cut_anywhere_has_no_fault() {
    for (whole, header, other_blocks) in
        [(file("v4-ud-send"), 24, 0), (pcapng(Endianness::Big, &frames("v4-ud-send")), 28, 2)]
    {
        let mut clean_cuts = 0;
        for length in header..whole.len() {
            let explained = read(&whole[..length]);
            assert!(explained.findings.is_empty() && explained.summary.packets < 6, "{explained:#?}");
            match &explained.summary.notes[..] {
                [] => clean_cuts += 1,
                notes => assert_eq!((notes[0].code, notes[0].frame), ("cut-file", explained.summary.frames + 1)),
            }
        }
        assert_eq!(clean_cuts, 6 + other_blocks);
        assert!((4..header).all(|length| matches!(try_read(&whole[..length], &[]), Err(Error::BadHeader))));
    }
}

#[test]
fn damage_to_the_file_is_said() {
    let mut long = [file("v4-ud-send"), vec![0xff; 9 << 20]].concat();
    read(&long).assert_clean(6, &["damaged-file"]);
    long = [pcapng(Endianness::Big, &frames("v4-ud-send")), vec![1; 100]].concat();
    read(&long).assert_clean(6, &["damaged-file"]);

    // The second packet names an interface that does not exist.
    let frames = frames("v4-rc-write");
    let mut file = pcapng(Endianness::Big, &frames);
    file[pcapng(Endianness::Big, &frames[..1]).len() + 11] = 9;
    read(&file).assert_clean(19, &["unreadable-frame"]);
}

#[test]
fn another_kind_of_file_is_refused() {
    assert!(matches!(try_read(b"", &[]), Err(Error::Empty)));
    assert!(matches!(try_read(b"\x1f\x8b\x08\x00....", &[]), Err(Error::Compressed)));
    assert!(matches!(try_read(b"12:00:00.000001 IP 192.0.2.1.4791 >", &[]), Err(Error::NotACapture)));
}

proptest! {
    #[test]
    fn any_changed_bytes_give_findings_within_the_file(
        is_pcapng: bool,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..40),
    ) {
        let mut file = if is_pcapng { pcapng(Endianness::Little, &frames("v4-cm-rping")) } else { file("v4-cm-rping") };
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file[28..]) = byte);
        let explained = read(&file);
        let frames = 1..=explained.summary.frames;
        prop_assert!(explained.findings.iter().all(|finding| frames.contains(&finding.frame)));
    }
}
