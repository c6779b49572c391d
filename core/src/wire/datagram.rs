//! A UDP datagram as a link received it.

use super::{Crc32, Envelope, HiddenFields, IcrcSeeds, Sender, WireError, icrc, ipv4, ipv6, udp};
use crate::features::IPV6;

/// A UDP payload and the headers that it came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The IP and UDP headers.
    pub envelope: Envelope,
    /// Whether the link saw the IP header. A UDP socket does not, so its [`HiddenFields`] are a guess.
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
            6 if IPV6 => ipv6::parse(ip_packet)?,
            _ => return Err(WireError::NotPlainUdp),
        };
        let payload = udp::parse(udp, &mut envelope)?;
        Ok(Self::new(envelope, payload))
    }

    /// Checks the ICRC of a sender of which nothing is known, and returns the IPv4 ID that it used.
    ///
    /// If the header is only a guess, any ID is accepted that makes the ICRC right.
    /// That leaves 16 bits of check. A queue pair knows more of its peer, and checks more.
    pub fn verify(&self, crc: Crc32) -> Result<u16, WireError> {
        let fields = self.verify_from(Sender::UNKNOWN, crc, None)?;
        self.check_flag(fields).map(|()| fields.ipv4_id)
    }

    /// RoCEv2 demands Don't Fragment. Where it is hidden, accepting both values would let two single
    /// flipped bits pass the ICRC, at bytes 161 and 1,822 after the BTH.
    #[inline]
    pub(crate) fn check_flag(&self, fields: HiddenFields) -> Result<(), WireError> {
        if fields.dont_fragment || self.header_known { Ok(()) } else { Err(WireError::DontFragmentClear) }
    }

    /// The fields that make the ICRC right, if `sender` can have used them.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn verify_from(
        &self,
        sender: Sender,
        crc: Crc32,
        seeds: Option<&mut IcrcSeeds>,
    ) -> Result<HiddenFields, WireError> {
        let (covered, trailer) = self.payload.split_last_chunk().ok_or(WireError::Truncated)?;
        let guess = if sender == Sender::Fixed { HiddenFields::FIXED } else { HiddenFields::of(&self.envelope) };
        let computed = match seeds {
            Some(seeds) => seeds.compute(&self.envelope, guess, self.payload, crc),
            None => icrc::compute(&self.envelope, guess, covered, &[], crc),
        };
        let difference = computed? ^ u32::from_le_bytes(*trailer);
        if difference == 0 {
            return Ok(guess);
        }
        if self.header_known || !self.envelope.is_ipv4() {
            return Err(WireError::BadIcrc);
        }
        let solved = icrc::solve(guess, difference, covered.len());
        solved.filter(|fields| sender.can_use(*fields, self.payload.len())).ok_or(WireError::BadIcrc)
    }
}
