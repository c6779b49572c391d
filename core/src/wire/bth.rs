//! The base transport header.

use super::Opcode;
use crate::types::{PKey, Psn, Qpn};

/// The base transport header, which starts every packet.
///
/// Its pad count is not here: it follows from the payload's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Bth {
    /// What the packet is.
    pub opcode: Opcode,
    /// Asks the receiver to raise a solicited completion event.
    pub solicited: bool,
    /// The sender's path migration state: set unless migration is armed.
    pub migrated: bool,
    /// The header's version, in four bits. Only 0 exists.
    pub version: u8,
    /// The sender's partition.
    pub pkey: PKey,
    /// The two congestion bits and six reserved ones, which the ICRC does not cover.
    pub congestion: u8,
    /// The queue pair that it is for.
    pub destination: Qpn,
    /// Asks the responder for an ACK.
    pub ack_request: bool,
    /// The seven reserved bits before the PSN.
    pub reserved: u8,
    /// Its place in the sequence.
    pub psn: Psn,
}

impl Bth {
    pub(crate) const LENGTH: usize = 12;

    /// A header in the default partition, with every flag clear.
    pub const fn new(opcode: Opcode, destination: Qpn, psn: Psn) -> Self {
        Self {
            opcode,
            solicited: false,
            migrated: false,
            version: 0,
            pkey: PKey::DEFAULT,
            congestion: 0,
            destination,
            ack_request: false,
            reserved: 0,
            psn,
        }
    }

    /// Whom a packet names, before anything of it has been checked.
    #[inline]
    #[doc(hidden)]
    pub fn destination(packet: &[u8]) -> Option<Qpn> {
        Self::at_start_of(packet).map(|bth| bth.destination)
    }

    /// The header of a packet that may have been cut short after it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn at_start_of(packet: &[u8]) -> Option<Self> {
        Some(Self::from_bytes(packet.first_chunk()?))
    }

    /// How many bytes pad the payload.
    #[inline]
    pub(super) fn pad(bytes: &[u8; Self::LENGTH]) -> usize {
        usize::from(bytes[1] >> 4 & 3)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn from_bytes(bytes: &[u8; Self::LENGTH]) -> Self {
        let word = |at: usize| u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        Self {
            opcode: Opcode(bytes[0]),
            solicited: bytes[1] & 0x80 != 0,
            migrated: bytes[1] & 0x40 != 0,
            version: bytes[1] & 0x0f,
            pkey: PKey(u16::from_be_bytes([bytes[2], bytes[3]])),
            congestion: bytes[4],
            destination: Qpn::new(word(4)),
            ack_request: bytes[8] & 0x80 != 0,
            reserved: bytes[8] & 0x7f,
            psn: Psn::new(word(8)),
        }
    }

    #[inline]
    pub(super) fn to_bytes(self, pad: usize) -> [u8; Self::LENGTH] {
        let flags = u8::from(self.solicited) << 7 | u8::from(self.migrated) << 6;
        let first = u16::from_be_bytes([self.opcode.0, flags | (pad as u8) << 4 | self.version & 0x0f]);
        let words = [
            u32::from(first) << 16 | u32::from(self.pkey.0),
            u32::from(self.congestion) << 24 | self.destination.get(),
            u32::from(self.ack_request) << 31 | u32::from(self.reserved & 0x7f) << 24 | self.psn.get(),
        ];
        let mut bytes = [0; Self::LENGTH];
        bytes.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        bytes
    }
}
