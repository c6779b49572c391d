//! The IPv4 fields that the ICRC covers and a UDP socket hides.
//!
//! A receiver can solve the ICRC for them. But each further value that it accepts is a pattern of
//! errors that it misses, so it accepts only what the sender can have used.

use super::Envelope;
use crate::types::{Psn, ROCE_UDP_PORT};

/// The most packets in one segmented send. Linux numbers them from 0, and before 6.9 takes no more.
pub const MAX_SEGMENTS: u16 = 64;

/// How many IDs of 0 show a socket. A NIC's requester and responder may each count from 0 once.
const ZEROS_OF_A_SOCKET: u8 = 4;

/// The values for which a packet's ICRC was computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct HiddenFields {
    /// The IPv4 ID.
    pub ipv4_id: u16,
    /// The Don't Fragment flag.
    pub dont_fragment: bool,
}

impl HiddenFields {
    /// What two ends that have agreed on it use in place of the true values.
    pub(crate) const FIXED: Self = Self { ipv4_id: 0, dont_fragment: true };

    #[inline]
    pub(crate) fn of(envelope: &Envelope) -> Self {
        Self { ipv4_id: envelope.ipv4_id, dont_fragment: envelope.dont_fragment }
    }

    /// `envelope` with these values.
    #[inline]
    pub fn apply_to(self, envelope: &Envelope) -> Envelope {
        Envelope { ipv4_id: self.ipv4_id, dont_fragment: self.dont_fragment, ..*envelope }
    }
}

/// What a receiver knows of the hidden fields in one sender's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    /// It may be any of the next two. `zeros` packets have had the ID 0, the last of them with a PSN
    /// that ends in `last_psn`.
    Unknown { zeros: u8, last_psn: u8 },
    /// A NIC or Soft-RoCE, which may use any ID. That leaves 16 bits of check.
    Unpredictable,
    /// A software device's socket, whose IDs count the packets of one send: 26 bits or more.
    Socket,
    /// It has agreed on [`HiddenFields::FIXED`]: all 32 bits.
    Fixed,
}

impl Sender {
    pub const UNKNOWN: Self = Self::Unknown { zeros: 0, last_psn: 0 };

    /// A peer that receives on `udp_port`, before its first packet.
    pub fn at(udp_port: u16, fixed_ipv4_id: bool) -> Self {
        if fixed_ipv4_id {
            Self::Fixed
        } else if udp_port != ROCE_UDP_PORT {
            Self::Socket
        } else {
            Self::UNKNOWN
        }
    }

    /// Whether it can send a packet of `length` bytes with these fields.
    #[inline]
    pub fn can_use(self, fields: HiddenFields, length: usize) -> bool {
        let HiddenFields { ipv4_id, dont_fragment } = fields;
        match self {
            Self::Unknown { .. } | Self::Unpredictable => true,
            // The packets before it in its send are no shorter, and all fit one datagram.
            Self::Socket => dont_fragment && ipv4_id < MAX_SEGMENTS && usize::from(ipv4_id + 1) * length < 1 << 16,
            Self::Fixed => fields == HiddenFields::FIXED,
        }
    }

    /// Learns from one of its packets that has passed.
    #[inline(always)]
    pub fn observe(&mut self, fields: HiddenFields, source_port: u16, psn: Psn) {
        if let Self::Unknown { zeros, last_psn } = *self {
            self.learn(zeros, last_psn, fields, source_port, psn);
        }
    }

    #[cold]
    fn learn(&mut self, zeros: u8, last_psn: u8, fields: HiddenFields, source_port: u16, psn: Psn) {
        let psn = psn.get() as u8;
        // A socket sends from the port on which it receives, and a NIC from one above 49151.
        if source_port != ROCE_UDP_PORT || fields.ipv4_id >= MAX_SEGMENTS {
            *self = Self::Unpredictable;
        } else if fields.ipv4_id == 0 && (zeros == 0 || psn != last_psn) {
            let zeros = zeros + 1;
            *self = if zeros == ZEROS_OF_A_SOCKET { Self::Socket } else { Self::Unknown { zeros, last_psn: psn } };
        }
    }
}
