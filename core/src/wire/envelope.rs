//! The IP and UDP headers around a packet, as values.

use super::{Crc32, HiddenFields, WireError, Writer, icrc, ipv4, ipv6, udp};
use crate::features::IPV6;
use crate::types::{Gid, ROCE_UDP_PORT};

/// The IP and UDP headers around a packet. It is IPv4 if both addresses are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's address.
    pub source: Gid,
    /// The receiver's address.
    pub destination: Gid,
    /// It only spreads flows over routes, and identifies nothing.
    pub source_port: u16,
    /// The receiver's UDP port.
    pub destination_port: u16,
    /// DSCP and ECN. IPv4 calls it the type of service.
    pub traffic_class: u8,
    /// IPv4 calls it the time to live.
    pub hop_limit: u8,
    /// IPv6 only, in 20 bits.
    pub flow_label: u32,
    /// IPv4 only. The ICRC covers it.
    pub ipv4_id: u16,
    /// IPv4 only. The ICRC covers it.
    pub dont_fragment: bool,
    /// RoCEv2 leaves it 0, which means none, because the ICRC covers the packet.
    pub udp_checksum: u16,
}

impl Envelope {
    /// The longest IP and UDP headers together.
    pub const MAX_LENGTH: usize = ipv6::LENGTH + udp::LENGTH;

    /// Standard headers between two addresses, with the RoCEv2 port at both ends.
    pub const fn new(source: Gid, destination: Gid) -> Self {
        Self {
            source,
            destination,
            source_port: ROCE_UDP_PORT,
            destination_port: ROCE_UDP_PORT,
            traffic_class: 0,
            hop_limit: 64,
            flow_label: 0,
            ipv4_id: 0,
            dont_fragment: true,
            udp_checksum: 0,
        }
    }

    /// Whether the IP header is IPv4's. Without the cargo feature `ipv6` there is no other.
    #[inline]
    pub const fn is_ipv4(&self) -> bool {
        !IPV6 || (self.source.is_ipv4() && self.destination.is_ipv4())
    }

    /// The length of the IP and UDP headers together: 28 or 48.
    #[inline]
    pub const fn length(&self) -> usize {
        udp::LENGTH + if self.is_ipv4() { ipv4::LENGTH } else { ipv6::LENGTH }
    }

    /// Writes the IP and UDP headers for a packet of `packet_length` bytes. Returns their length.
    pub fn emit(&self, packet_length: usize, buffer: &mut [u8]) -> Result<usize, WireError> {
        let (udp_length, writer) = (udp_length(packet_length)?, &mut Writer(buffer));
        if self.is_ipv4() {
            ipv4::emit(self, udp_length, 0, writer)?;
        } else {
            ipv6::emit(self, udp_length, writer)?;
        }
        udp::emit(self, udp_length, writer)?;
        if self.is_ipv4() {
            ipv4::fill_checksum(buffer);
        }
        Ok(self.length())
    }

    /// Writes the headers at the end of `buffer`, with ones in the fields that routers may change.
    /// Returns where they start.
    #[inline(always)]
    pub(super) fn emit_masked(
        &self,
        hidden: HiddenFields,
        packet_length: usize,
        buffer: &mut [u8],
    ) -> Result<usize, WireError> {
        let masked =
            Self { traffic_class: !0, hop_limit: !0, flow_label: !0, udp_checksum: !0, ..hidden.apply_to(self) };
        let (udp_length, udp_at) = (udp_length(packet_length)?, buffer.len() - udp::LENGTH);
        udp::emit(&masked, udp_length, &mut Writer(&mut buffer[udp_at..]))?;
        if self.is_ipv4() {
            let start = udp_at - ipv4::LENGTH;
            ipv4::emit(&masked, udp_length, !0, &mut Writer(&mut buffer[start..])).map(|()| start)
        } else {
            let start = udp_at - ipv6::LENGTH;
            ipv6::emit(&masked, udp_length, &mut Writer(&mut buffer[start..])).map(|()| start)
        }
    }

    /// Rewrites the last four bytes of `packet` with the ICRC that it needs inside this envelope.
    #[inline]
    pub fn seal(&self, crc: Crc32, packet: &mut [u8]) -> Result<(), WireError> {
        self.seal_with(HiddenFields::of(self), crc, packet)
    }

    #[inline]
    pub(super) fn seal_with(&self, hidden: HiddenFields, crc: Crc32, packet: &mut [u8]) -> Result<(), WireError> {
        let (covered, trailer) = packet.split_last_chunk_mut().ok_or(WireError::Truncated)?;
        *trailer = icrc::compute(self, hidden, covered, &[], crc)?.to_le_bytes();
        Ok(())
    }
}

#[inline]
fn udp_length(packet_length: usize) -> Result<u16, WireError> {
    u16::try_from(packet_length.saturating_add(udp::LENGTH)).map_err(|_| WireError::BadLength)
}
