//! The ACK extended transport header.

use super::{Extension, Reader, WireError, Writer};
use crate::types::{Msn, RnrTimer};

/// Why a responder refused a request. The discriminant is the syndrome on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum NakCode {
    /// A packet is missing. The requester resends from the NAK's PSN.
    Sequence = 0x60,
    /// The request breaks the protocol, or the queue pair does not allow it.
    InvalidRequest,
    /// The key, the range or the region's rights are wrong.
    RemoteAccess,
    /// The responder failed through no fault of the request.
    RemoteOperation,
}

/// What a responder answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Syndrome {
    /// Success, with a five-bit code for the number of receives that are posted.
    Ack(u8),
    /// No receive is posted. The requester resends after this wait.
    ReceiverNotReady(RnrTimer),
    /// A refusal.
    Nak(NakCode),
    /// A byte that means nothing to RC.
    Reserved(u8),
}

impl Syndrome {
    /// An ACK that advertises no credits.
    pub const ACK: Self = Self::Ack(31);

    /// Decodes the header's first byte.
    #[inline]
    pub const fn from_byte(byte: u8) -> Self {
        match byte {
            0x00..=0x1f => Self::Ack(byte),
            0x20..=0x3f => Self::ReceiverNotReady(RnrTimer::from_low_bits(byte)),
            0x60 => Self::Nak(NakCode::Sequence),
            0x61 => Self::Nak(NakCode::InvalidRequest),
            0x62 => Self::Nak(NakCode::RemoteAccess),
            0x63 => Self::Nak(NakCode::RemoteOperation),
            _ => Self::Reserved(byte),
        }
    }

    /// The header's first byte.
    #[inline]
    pub const fn to_byte(self) -> u8 {
        match self {
            Self::Ack(credits) => credits & 0x1f,
            Self::ReceiverNotReady(timer) => 0x20 | timer.get(),
            Self::Nak(code) => code as u8,
            Self::Reserved(byte) => byte,
        }
    }
}

/// A responder's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Aeth {
    /// Success, or why not.
    pub syndrome: Syndrome,
    /// How many messages the responder has executed.
    pub msn: Msn,
}

impl Aeth {
    pub(super) const LENGTH: usize = 4;

    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let word = reader.u32()?;
        Ok(Self { syndrome: Syndrome::from_byte((word >> 24) as u8), msn: Msn::new(word) })
    }
}

impl Extension for Aeth {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u32(u32::from(self.syndrome.to_byte()) << 24 | self.msn.get())
    }
}
