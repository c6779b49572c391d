//! A UDP datagram as a link received it.

use super::{Crc32, Envelope, WireError, icrc, ipv4, ipv6, udp};

/// A UDP payload and the headers that it came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The IP and UDP headers.
    pub envelope: Envelope,
    /// Whether the link saw the IP header. A UDP socket does not, so its IPv4 ID is a guess.
    pub header_known: bool,
    /// The transport packet, with its ICRC.
    pub payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// A payload whose IP header the link saw, so that all of `envelope` is true.
    #[inline]
    pub const fn new(envelope: Envelope, payload: &'a [u8]) -> Self {
        Self { envelope, header_known: true, payload }
    }

    /// A payload from a UDP socket, which hides the IPv4 ID.
    #[inline]
    pub const fn from_socket(envelope: Envelope, payload: &'a [u8]) -> Self {
        Self { envelope, header_known: false, payload }
    }

    /// Reads an IPv4 or IPv6 packet. Bytes after its stated length are ignored.
    pub fn parse(ip_packet: &'a [u8]) -> Result<Self, WireError> {
        let (mut envelope, udp) = match ip_packet.first().ok_or(WireError::Truncated)? >> 4 {
            4 => ipv4::parse(ip_packet)?,
            6 => ipv6::parse(ip_packet)?,
            _ => return Err(WireError::NotPlainUdp),
        };
        let payload = udp::parse(udp, &mut envelope)?;
        Ok(Self::new(envelope, payload))
    }

    /// Checks the ICRC, and returns the IPv4 ID that the sender used.
    ///
    /// If the ID is only a guess, any ID is accepted that makes the ICRC right. That leaves 16
    /// bits of check instead of 32.
    #[inline]
    pub fn verify(&self, crc: Crc32) -> Result<u16, WireError> {
        let (covered, trailer) = self.payload.split_last_chunk().ok_or(WireError::Truncated)?;
        let difference = icrc::compute(&self.envelope, covered, &[], crc)? ^ u32::from_le_bytes(*trailer);
        if difference == 0 {
            return Ok(self.envelope.ipv4_id);
        }
        if self.header_known || !self.envelope.is_ipv4() {
            return Err(WireError::BadIcrc);
        }
        let change = icrc::ipv4_id_change(difference, covered.len()).ok_or(WireError::BadIcrc)?;
        Ok(self.envelope.ipv4_id ^ change)
    }
}
