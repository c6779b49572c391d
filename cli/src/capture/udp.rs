//! Reads IP and UDP headers. Unlike the core's reader, it goes on past what is wrong or was not captured.

use std::net::{IpAddr, Ipv4Addr};

use verbcore_core::types::Gid;
use verbcore_core::wire::{Datagram, Envelope, WireError};

use super::findings::{Code, Findings, Remark};

const UDP: u8 = 17;
const UDP_HEADER: usize = 8;
const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const IPV6_FRAGMENT: u8 = 44;

pub struct Udp<'a> {
    pub envelope: Envelope,
    /// As much as was captured.
    pub payload: &'a [u8],
    /// The payload's length on the wire.
    pub length: usize,
    /// With one, it is not known where the packet ends, or what its ICRC covers.
    pub flaw: Option<Flaw>,
    ip_packet: &'a [u8],
    header: &'a [u8; UDP_HEADER],
}

#[derive(Clone, Copy)]
pub enum Flaw {
    Fragment,
    Options,
    IpLength { stated: usize, actual: usize },
    UdpLength { stated: usize, actual: usize },
}

struct IpHeader {
    envelope: Envelope,
    length: usize,
    total_length: usize,
    flaw: Option<Flaw>,
}

impl<'a> Udp<'a> {
    /// `None` for any other protocol, and for a fragment after the first. `missing` bytes were not captured.
    pub fn parse(ip_packet: &'a [u8], missing: usize) -> Option<Self> {
        let ip = match ip_packet.first()? >> 4 {
            4 => read_ipv4(ip_packet)?,
            6 => read_ipv6(ip_packet)?,
            _ => return None,
        };
        let (header, rest) = ip_packet.get(ip.length..)?.split_first_chunk::<UDP_HEADER>()?;
        let mut envelope = ip.envelope;
        (envelope.source_port, envelope.destination_port) = (word(header, 0), word(header, 2));
        envelope.udp_checksum = word(header, 6);

        let (headers, on_wire) = (ip.length + UDP_HEADER, ip_packet.len().saturating_add(missing));
        let (length, flaw) = if (headers..=on_wire).contains(&ip.total_length) {
            let (stated, actual) = (word(header, 4).into(), ip.total_length - ip.length);
            (ip.total_length - headers, (stated != actual).then_some(Flaw::UdpLength { stated, actual }))
        } else {
            (rest.len(), Some(Flaw::IpLength { stated: ip.total_length, actual: on_wire }))
        };
        let payload = &rest[..length.min(rest.len())];
        Some(Self { envelope, payload, length, flaw: ip.flaw.or(flaw), ip_packet, header })
    }

    pub fn is_whole(&self) -> bool {
        self.flaw.is_none() && self.payload.len() == self.length
    }

    pub fn check(&self, is_one_packet: bool, findings: &mut Findings) {
        match self.flaw {
            Some(Flaw::Fragment) => findings.add(
                Code::Fragmented,
                "it is cut into IP fragments, which a NIC drops; lower the path MTU until its packets fit the route",
            ),
            Some(Flaw::Options) => findings.add(Code::BadHeader, "it has IPv4 options, which RoCEv2 forbids"),
            Some(Flaw::IpLength { stated, actual }) => findings.add(
                Code::BadLength,
                format_args!("its IP header gives the packet {stated} bytes, and the frame has {actual} for it"),
            ),
            Some(Flaw::UdpLength { stated, actual }) => findings.add(
                Code::BadLength,
                format_args!(
                    "its UDP length is {stated}, and the IP header leaves {actual}; both must count the pad and the ICRC"
                ),
            ),
            None if self.envelope.is_ipv4() && !self.envelope.dont_fragment => {
                findings.add(Code::BadHeader, "IPv4's Don't Fragment is clear, which RoCEv2 forbids");
            }
            None => {}
        }
        let is_from_socket = self.envelope.udp_checksum != 0;
        // macOS leaves this one to the NIC too.
        let is_offloaded = is_from_socket && word(self.ip_packet, 10) == 0;
        if !is_offloaded && Datagram::parse(self.ip_packet) == Err(WireError::BadChecksum) {
            findings.add(Code::BadHeader, WireError::BadChecksum);
        }
        if is_from_socket && is_one_packet && self.is_whole() && !self.has_right_checksum() {
            findings.note(Remark::UdpChecksum);
        }
    }

    fn has_right_checksum(&self) -> bool {
        let sum = |bytes: &[u8]| -> u64 {
            let (words, odd) = bytes.as_chunks();
            let last = odd.first().map_or(0, |byte| u64::from(*byte) << 8);
            words.iter().map(|word| u64::from(u16::from_be_bytes(*word))).sum::<u64>() + last
        };
        let address = |gid: Gid| match gid.to_ip() {
            IpAddr::V4(address) => sum(&address.octets()),
            IpAddr::V6(address) => sum(&address.octets()),
        };
        let addresses = address(self.envelope.source) + address(self.envelope.destination);
        let pseudo_header = addresses + u64::from(UDP) + u64::from(word(self.header, 4));
        (pseudo_header + sum(self.header) + sum(self.payload)).is_multiple_of(0xffff)
    }
}

/// Why [`Udp::parse`] has refused a packet.
pub fn what_else(ip_packet: &[u8]) -> &'static str {
    match *ip_packet {
        [0x45..=0x4f, _, _, _, _, _, high, low, _, UDP, ..] if high & 0x1f != 0 || low != 0 => "with a fragment offset",
        [0x45..=0x4f, _, _, _, _, _, _, _, _, protocol, ..] | [0x60..=0x6f, _, _, _, _, _, protocol, ..]
            if protocol != UDP =>
        {
            "of another IP protocol than UDP"
        }
        [] | [0x45..=0x4f | 0x60..=0x6f, ..] => "cut short before the end of the UDP header",
        _ => "with a wrong IP version or header length",
    }
}

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn read_ipv4(packet: &[u8]) -> Option<IpHeader> {
    const DONT_FRAGMENT: u16 = 0x4000;
    const MORE_FRAGMENTS: u16 = 0x2000;
    const OFFSET: u16 = 0x1fff;
    let header = packet.first_chunk::<IPV4_HEADER>()?;
    let (length, fragment) = (usize::from(header[0] & 0x0f) * 4, word(header, 6));
    if header[9] != UDP || fragment & OFFSET != 0 || length < IPV4_HEADER {
        return None;
    }
    let address = |at: usize| Some(Gid::from(Ipv4Addr::from(*header[at..].first_chunk::<4>()?)));
    let mut envelope = Envelope::new(address(12)?, address(16)?);
    (envelope.traffic_class, envelope.hop_limit) = (header[1], header[8]);
    (envelope.ipv4_id, envelope.dont_fragment) = (word(header, 4), fragment & DONT_FRAGMENT != 0);
    let options = (length > IPV4_HEADER).then_some(Flaw::Options);
    let flaw = if fragment & MORE_FRAGMENTS != 0 { Some(Flaw::Fragment) } else { options };
    Some(IpHeader { envelope, length, total_length: word(header, 2).into(), flaw })
}

fn read_ipv6(packet: &[u8]) -> Option<IpHeader> {
    let (header, rest) = packet.split_first_chunk::<IPV6_HEADER>()?;
    let (length, flaw) = match (header[6], rest) {
        (UDP, _) => (IPV6_HEADER, None),
        (IPV6_FRAGMENT, [UDP, _, 0, 0..8, ..]) => (IPV6_HEADER + 8, Some(Flaw::Fragment)),
        _ => return None,
    };
    // A mapped address would pass for IPv4.
    let address = |at: usize| Some(Gid::new(*header[at..].first_chunk()?)).filter(|gid| !gid.is_ipv4());
    let mut envelope = Envelope::new(address(8)?, address(24)?);
    let first_word = u32::from_be_bytes(*header.first_chunk()?);
    (envelope.traffic_class, envelope.flow_label) = ((first_word >> 20) as u8, first_word & 0x000f_ffff);
    envelope.hop_limit = header[7];
    Some(IpHeader { envelope, length, total_length: IPV6_HEADER + usize::from(word(header, 4)), flaw })
}
