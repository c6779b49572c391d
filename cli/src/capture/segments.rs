//! Cuts a datagram into its packets. A host's own capture shows those that GSO or GRO has joined as one.

use verbcore_core::wire::{Envelope, MAX_PACKET, Opcode};

use super::icrc::{self, Verdict};
use super::packet::{Head, SHORTEST_PACKET};
use super::udp::Udp;

pub struct Segment<'a> {
    pub envelope: &'a Envelope,
    /// Its place in the datagram.
    pub index: u16,
    /// As much as was captured.
    pub bytes: &'a [u8],
    /// Its length on the wire, as far as the datagram tells.
    pub length: usize,
    /// Whether `length` is surely that of one packet.
    pub is_length_known: bool,
    /// Whether the part that was not captured may hold further packets.
    pub hides_packets: bool,
    /// `None` if it cannot be checked.
    pub icrc: Option<Verdict>,
}

pub fn split<'a>(udp: &'a Udp<'a>) -> impl Iterator<Item = Segment<'a>> {
    let judge = |bytes: &[u8], index| udp.is_whole().then(|| icrc::judge(&udp.envelope, bytes, index)).flatten();
    // Linux joins only datagrams that have a UDP checksum, which a NIC's do not.
    let hides_packets = udp.payload.len() < udp.length && udp.envelope.udp_checksum != 0;
    let whole = Segment {
        envelope: &udp.envelope,
        index: 0,
        bytes: udp.payload,
        length: udp.length,
        is_length_known: udp.flaw.is_none() && !hides_packets,
        hides_packets,
        icrc: judge(udp.payload, 0),
    };
    let size = if whole.icrc == Some(Verdict::Wrong) { segment_size(udp) } else { None };
    let parts = size
        .into_iter()
        .flat_map(|size| udp.payload.chunks(size).zip(0..))
        .map(move |(bytes, index)| Segment { index, bytes, length: bytes.len(), icrc: judge(bytes, index), ..whole });
    size.is_none().then_some(Segment { ..whole }).into_iter().chain(parts)
}

/// All packets but the last have one size, and a BTH starts each.
fn segment_size(udp: &Udp<'_>) -> Option<usize> {
    let first = Head::read(udp.payload)?.headers.bth;
    let pkey = first.pkey.0.to_be_bytes();
    let starts_with_bth = |bytes: &[u8]| {
        bytes.len() >= SHORTEST_PACKET
            && bytes[2..4] == pkey
            && (Opcode(bytes[0]).info().is_some() || Opcode(bytes[0]) == Opcode::CNP)
    };
    // Data can look like a BTH too, so the second packet must continue the first, or one of them have a right ICRC.
    let is_confirmed = |size: usize| {
        let second = Head::read(&udp.payload[size..]).map(|head| head.headers.bth);
        let is_right = |(bytes, index)| icrc::judge(&udp.envelope, bytes, index) != Some(Verdict::Wrong);
        second.is_some_and(|second| (second.destination, second.psn) == (first.destination, first.psn.plus(1)))
            || udp.payload.chunks(size).zip(0..2).any(is_right)
    };
    (SHORTEST_PACKET..udp.length.min(MAX_PACKET + 1))
        .step_by(4)
        .find(|size| udp.payload.chunks(*size).skip(1).all(starts_with_bth) && is_confirmed(*size))
}
