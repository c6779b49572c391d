//! The packet parsers. An input's first byte chooses the layer that gets the rest.

use std::collections::HashSet;

use verbcore_core::types::Gid;
use verbcore_core::wire::{Datagram, Envelope, Packet, WireError, portable_crc32};
use verbcore_sim::Simulator;
use verbcore_sim::traffic::{self, Traffic};

use crate::{Corpus, frames, scripts};

const TRANSPORT: u8 = 0;
const IP: u8 = 1;
const ETHERNET: u8 = 2;

pub fn check(bytes: &[u8]) {
    let Some((layer, rest)) = bytes.split_first() else { return };
    match layer % 3 {
        TRANSPORT => check_transport(&Envelope::new(frames::PEER_V4.into(), frames::OWN_V4.into()), rest),
        IP => [rest.to_vec(), repaired_ip(rest)].iter().for_each(|packet| check_ip(packet)),
        _ => frames::check(rest),
    }
}

/// What parses must come out again as it went in, but for its padding and one reserved byte.
fn check_transport(envelope: &Envelope, bytes: &[u8]) {
    let mut sealed = bytes.to_vec();
    if envelope.seal(portable_crc32, &mut sealed).is_ok() {
        check_icrc(envelope, &sealed);
    }
    let Ok(packet) = Packet::parse(&sealed) else { return };
    let mut emitted = vec![0; sealed.len()];
    match packet.emit(envelope, portable_crc32, &mut emitted) {
        Err(WireError::BadLength) => return assert!(sealed.len() > 65_000, "only IP limits the length"),
        outcome => assert_eq!(outcome, Ok(sealed.len())),
    }
    assert_eq!(Packet::parse(&emitted), Ok(packet));
    let before_padding = sealed.len() - 4 - packet.payload.len().wrapping_neg() % 4;
    if packet.headers.deth.is_some() {
        const RESERVED_IN_DETH: usize = 16;
        emitted[RESERVED_IN_DETH] = sealed[RESERVED_IN_DETH];
    }
    assert_eq!(emitted[..before_padding], sealed[..before_padding]);
    assert_eq!(packet.emit(envelope, portable_crc32, &mut emitted[1..]), Err(WireError::NoRoom));
}

/// A sealed packet passes, also behind a socket that hides its IPv4 ID if it has Don't Fragment. A changed one does not.
fn check_icrc(envelope: &Envelope, sealed: &[u8]) {
    let datagram = Datagram::new(*envelope, sealed);
    assert_eq!(datagram.verify(portable_crc32), Ok(envelope.ipv4_id));
    if envelope.is_ipv4() {
        let mut guess = Datagram::from_socket(*envelope, sealed);
        guess.envelope.ipv4_id ^= u16::from_be_bytes([sealed[2], sealed[11]]);
        let expected = if envelope.dont_fragment { Ok(envelope.ipv4_id) } else { Err(WireError::DontFragmentClear) };
        assert_eq!(guess.verify(portable_crc32), expected);
    }
    let changed = [&[!sealed[0]], &sealed[1..]].concat();
    assert_eq!(Datagram::new(*envelope, &changed).verify(portable_crc32), Err(WireError::BadIcrc));
}

fn check_ip(bytes: &[u8]) {
    let Ok(datagram) = Datagram::parse(bytes) else { return };
    let mut emitted = [&vec![0; datagram.envelope.length()], datagram.payload].concat();
    assert_eq!(datagram.envelope.emit(datagram.payload.len(), &mut emitted), Ok(datagram.envelope.length()));
    assert_eq!(Datagram::parse(&emitted), Ok(datagram));
    check_transport(&datagram.envelope, datagram.payload);
}

/// The packet with right checksums and a right ICRC, which a mutation would nearly always spoil.
pub(crate) fn repaired_ip(bytes: &[u8]) -> Vec<u8> {
    const ICMPV6: u8 = 58;
    let mut bytes = bytes.to_vec();
    match bytes.first().map(|first| first >> 4) {
        Some(4) if bytes.len() >= 20 => fill_checksum(&mut bytes[..20], 10, 0),
        Some(6) if bytes.len() >= 44 && bytes[6] == ICMPV6 => {
            let length = u16::from_be_bytes([bytes[4], bytes[5]]);
            let end = (40 + usize::from(length)).clamp(44, bytes.len());
            fill_checksum(&mut bytes[8..end], 34, u64::from(length) + u64::from(ICMPV6));
        }
        _ => {}
    }
    if let Ok((envelope, length)) = Datagram::parse(&bytes).map(|found| (found.envelope, found.payload.len())) {
        // One that is too short to have an ICRC stays as it is.
        let _ = envelope.seal(portable_crc32, &mut bytes[envelope.length()..][..length]);
    }
    bytes
}

/// The Internet checksum of `covered`, which holds it at `offset`.
fn fill_checksum(covered: &mut [u8], offset: usize, start: u64) {
    covered[offset..][..2].fill(0);
    let words = covered.as_chunks().0.iter().map(|word| u64::from(u16::from_be_bytes(*word)));
    let sum = (start + words.sum::<u64>() + 0xfffe) % 0xffff + 1;
    covered[offset..][..2].copy_from_slice(&(!sum as u16).to_be_bytes());
}

/// One short packet of each opcode, a few in IP, and a few conversations in Ethernet.
pub fn corpus() -> Corpus {
    let (mut corpus, mut opcodes) = (Corpus::new(), HashSet::new());
    for bytes in scripts::corpus(scripts::ENGINE_PAIR_SEEDS) {
        let script = Traffic::from_bytes(&bytes).expect("any bytes are a script");
        let mut sim = Simulator::new(script.seed);
        // Only its packets matter here. The target `engine_pair` judges it.
        let _ = traffic::run(&script, &mut sim);
        for mut packet in sim.capture().0.iter().filter_map(|sent| sent.packet()) {
            if opcodes.insert(packet.headers.bth.opcode) {
                packet.payload = &packet.payload[..packet.payload.len().min(9)];
                corpus.push(
                    [&[TRANSPORT], &in_ip(&packet, frames::PEER_V4.into(), frames::OWN_V4.into())[28..]].concat(),
                );
            }
        }
    }
    let notification = Packet::congestion_notification(frames::PEER_QPN);
    corpus.push([&[IP], &*in_ip(&notification, frames::PEER_V4.into(), frames::OWN_V4.into())].concat());
    corpus.push([&[IP], &*in_ip(&notification, frames::PEER_V6.into(), frames::OWN_V6.into())].concat());
    let mut may_fragment = in_ip(&notification, frames::PEER_V4.into(), frames::OWN_V4.into());
    may_fragment[6] = 0;
    corpus.push([&[IP], &*may_fragment].concat());
    corpus.extend(frames::conversations().iter().map(|input| [&[ETHERNET], &**input].concat()));
    corpus
}

pub(crate) fn in_ip(packet: &Packet<'_>, source: Gid, destination: Gid) -> Vec<u8> {
    let (envelope, mut bytes) = (Envelope::new(source, destination), vec![0; 200]);
    let length = packet.emit(&envelope, portable_crc32, &mut bytes[envelope.length()..]).expect("a short packet");
    envelope.emit(length, &mut bytes).expect("room for the headers");
    bytes.truncate(envelope.length() + length);
    bytes
}
