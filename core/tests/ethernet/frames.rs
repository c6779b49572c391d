//! Single frames: what the link answers, byte for byte, and what it refuses.

use std::fs::{self, File};

use pcap_file::pcap::PcapReader;
use verbcore_core::wire::portable_crc32;

use crate::harness::*;
use crate::samples::*;

#[test]
fn questions_from_linux_get_the_answers_that_it_accepts() {
    for (question, answer) in [(ARP_REQUEST, ARP_REPLY), (SOLICITATION, ADVERTISEMENT), (PROBE, DEFENCE)] {
        assert_eq!(Host::new(9).feed(&hex(question)), [hex(answer)]);
    }
}

#[test]
fn it_asks_exactly_as_linux_does() {
    for (peer, question, answer) in [(v4(9), ARP_REQUEST, ARP_REPLY), (v6(9), SOLICITATION, ADVERTISEMENT)] {
        let (mut host, mut padded) = (Host::new(1), hex(question));
        padded.resize(padded.len().max(60), 0);
        host.post(peer, 0);
        assert_eq!(host.output(), [padded]);
        let sent = host.feed(&hex(answer));
        assert!(matches!(&sent[..], [frame] if is_roce(frame) && destination_of(frame) == mac(9)));
    }
}

#[test]
fn an_arp_probe_is_answered() {
    assert_eq!(Host::new(9).feed(&edited(ARP_REQUEST, 28, &[0; 4])), [edited(ARP_REPLY, 38, &[0; 4])]);
}

#[test]
fn a_solicitation_without_options_is_answered_at_its_source() {
    let mut frame = edited(SOLICITATION, 38, &v6(9).octets());
    frame[..6].copy_from_slice(&mac(9).0);
    frame.truncate(78);
    assert_eq!(Host::new(9).feed(&resealed(frame)), [hex(ADVERTISEMENT)]);
}

#[test]
fn only_the_links_vlan_is_heard() {
    let mut config = config(9);
    config.vlan = Some(0x123);
    let (mut member, mut plain, question) = (Host::with(config, ROOMY), Host::new(9), hex(SOLICITATION));
    assert_eq!(member.feed(&tagged(&question, 0xa123)), [tagged(&hex(ADVERTISEMENT), 0x123)]);
    assert_eq!(plain.feed(&tagged(&question, 0xa000)), [hex(ADVERTISEMENT)], "a priority alone is no VLAN");
    let answers =
        [member.feed(&question), member.feed(&tagged(&question, 0x124)), plain.feed(&tagged(&question, 0x123))];
    assert!(answers.iter().all(Vec::is_empty));
    assert_eq!((member.counters().unrelated, plain.counters().unrelated), (2, 1));
}

#[test]
fn invalid_messages_are_counted_and_not_answered() {
    let icmp = |sample, at, bytes: &[u8]| resealed(edited(sample, at, bytes));
    let cases = [
        ("an ARP hardware type", edited(ARP_REQUEST, 15, &[6])),
        ("an ARP operation", edited(ARP_REQUEST, 21, &[3])),
        ("a group as the ARP sender", edited(ARP_REQUEST, 22, &[0xff; 6])),
        ("a group as the source", edited(ARP_REQUEST, 6, &[1])),
        ("a hop limit", edited(SOLICITATION, 21, &[254])),
        ("a checksum", edited(SOLICITATION, 57, &[0])),
        ("a code", icmp(SOLICITATION, 55, &[1])),
        ("an empty option", icmp(SOLICITATION, 79, &[0])),
        ("an option past the end", icmp(SOLICITATION, 79, &[2])),
        ("half an option", resealed([hex(SOLICITATION), vec![1]].concat())),
        ("a group in the option", icmp(SOLICITATION, 80, &[0x33])),
        ("a group as the target", icmp(SOLICITATION, 62, &[0xff])),
        ("an IPv4 source", icmp(SOLICITATION, 22, &v4(1).octets())),
        ("a probe with a source option", icmp(SOLICITATION, 22, &[0; 16])),
        ("a probe to one host", icmp(PROBE, 38, &v6(9).octets())),
        ("a solicited answer to a group", icmp(DEFENCE, 58, &[0x60])),
    ];
    let short = [ARP_REQUEST, SOLICITATION].map(|sample| ("a length", hex(sample).split_last().unwrap().1.to_vec()));
    for (fault, frame) in cases.into_iter().chain(short) {
        let mut host = Host::new(9);
        assert_eq!((host.feed(&frame).len(), host.counters().malformed), (0, 1), "{fault}");
    }
}

#[test]
fn only_roce_to_the_links_own_addresses_reaches_the_device() {
    let mut sender = Host::new(1);
    sender.post(v6(9), 5);
    let frame = sender.output().iter().chain(&sender.feed(&hex(ADVERTISEMENT))).next_back().unwrap().clone();
    // The destination's MAC address, the type, the protocol, the destination's IP address, and its port.
    for at in [5, 12, 20, 53, 57] {
        let (mut host, mut other) = (Host::new(9), frame.clone());
        other[at] ^= 2;
        host.feed(&other);
        assert_eq!((host.counters().unrelated, host.device.counters().unwrap().packets_received), (1, 0), "byte {at}");
    }
    let mut host = Host::new(9);
    host.feed(&[frame, vec![0xcc; 4]].concat());
    assert_eq!(host.labels(), [5]);
}

#[test]
fn a_claim_to_the_links_address_is_counted_unless_it_is_an_echo() {
    let mut host = Host::new(9);
    host.feed(&hex(DEFENCE));
    assert_eq!(host.counters().address_conflicts, 0);
    host.feed(&resealed(edited(DEFENCE, 80, &mac(7).0)));
    host.feed(&edited(ARP_REQUEST, 31, &[9]));
    assert_eq!(host.counters().address_conflicts, 2);
}

#[test]
fn every_captured_frame_reaches_its_destination_with_a_known_header() {
    let mut links = [1, 2, 3].map(|host| EthernetLink::new(Driver::new(4200), &config(host), vec![0; ROOMY]).unwrap());
    let mut captured = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "pcap") {
            let mut reader = PcapReader::new(File::open(&path).unwrap()).unwrap();
            while let Some(packet) = reader.next_packet() {
                let (frame, mut delivered) = (packet.unwrap().data().to_vec(), 0);
                for link in &mut links {
                    link.frames_mut().inbox.push_back(frame.clone());
                    link.receive(Instant::default(), &mut |datagram| {
                        assert!(datagram.header_known && datagram.verify(portable_crc32).is_ok());
                        delivered += 1;
                    });
                }
                assert_eq!(delivered, 1, "{path:?}: {:02x?}", &frame[..42]);
                captured += 1;
            }
        }
    }
    assert!(captured >= 228);
}

#[test]
fn a_flood_is_read_in_bounded_steps() {
    let mut host = Host::new(9);
    host.driver().inbox.extend(vec![vec![0; 60]; 1000]);
    assert_eq!(host.device.progress(host.now), Some(host.now));
    assert_eq!(host.driver().inbox.len(), 1000 - 64);
}
