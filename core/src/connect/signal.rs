//! The 56 bytes that start every message of the handshake.

use siphasher::sip::SipHasher24;

use super::handshake::HandshakeError;
use super::{Identity, Reason};
use crate::wire::{Reader, WireError, Writer};

pub(super) const VERSION: u8 = 2;
const TAGGED_LENGTH: usize = Signal::LENGTH - size_of::<u64>();

/// The four steps of the handshake, and its refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Step {
    /// The caller's hello. Its body is the caller's ports.
    Call {
        /// How many pairs of GIDs have failed, and are to be passed over.
        pair: u8,
    },
    /// The listener has a queue pair. Its body has the chosen GIDs and that endpoint.
    Answer,
    /// The caller's queue pair is in RTS. Its body has that endpoint.
    Offer,
    /// The listener's is too. It has no body.
    Ready,
    /// The sender gives up. Its body may say more, in UTF-8.
    Reject(Reason),
}

/// One side's name for one attempt. A later attempt, or a later incarnation, has a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) struct Mark {
    pub incarnation: u64,
    pub attempt: u32,
}

impl Mark {
    fn emit(self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u64(self.incarnation).and(writer.u32(self.attempt))
    }

    /// It is the same whichever side asks.
    pub fn number_with(self, other: Self, key: &[u8; 16]) -> u32 {
        let both: [u8; 24] = Writer::fixed(|writer| self.min(other).emit(writer).and(self.max(other).emit(writer)));
        SipHasher24::new_with_key(key).hash(&both) as u32
    }
}

/// Says who sends a message, and which step of which attempt it is. It fits rdma_cm's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Signal {
    pub(super) version: u8,
    pub(super) step: Step,
    pub(super) sender: Identity,
    /// The refusal of a message has here the highest mark that its sender has heard.
    pub(super) from: Mark,
    /// A call has here the digest of the identity that it is meant for, and its sender's terms.
    pub(super) to: Mark,
    pub(super) tag: u64,
}

impl Signal {
    /// Its length in every version.
    pub const LENGTH: usize = 56;

    /// Which step this is.
    pub const fn step(&self) -> Step {
        self.step
    }

    /// Who claims to have sent it.
    pub const fn sender(&self) -> Identity {
        self.sender
    }

    pub(crate) const fn version(&self) -> u8 {
        self.version
    }

    /// The error to show, if its sender speaks another version.
    pub(crate) fn version_error(&self) -> Option<HandshakeError> {
        let version = self.version.into();
        (self.version != VERSION).then_some(HandshakeError::Version { oldest: version, newest: version })
    }

    /// What a caller will run on the queue pair. A connection manager has no room for it in a body.
    pub(crate) const fn terms(&self) -> [u8; 4] {
        self.to.attempt.to_be_bytes()
    }

    /// Splits a message into its signal and its body. The table checks the version and the tag.
    pub fn parse(message: &[u8]) -> Result<(Self, &[u8]), HandshakeError> {
        let mut reader = Reader(message);
        let [version, step, detail, length] = reader.take()?;
        let step = match step {
            1 => Step::Call { pair: detail },
            2 => Step::Answer,
            3 => Step::Offer,
            4 => Step::Ready,
            5 => Step::Reject(Reason::from_code(detail)),
            _ => return Err(HandshakeError::Malformed),
        };
        let mut mark = || Ok::<_, WireError>(Mark { incarnation: reader.u64()?, attempt: reader.u32()? });
        let (from, to) = (mark()?, mark()?);
        let padded: [u8; Identity::MAX_LENGTH] = reader.take()?;
        let sender = padded.get(..length.into()).and_then(Identity::new).ok_or(HandshakeError::Malformed)?;
        Ok((Self { version, step, sender, from, to, tag: reader.u64()? }, reader.0))
    }

    /// The bytes to send, before the body.
    pub fn to_bytes(&self) -> [u8; Self::LENGTH] {
        Writer::fixed(|writer| self.emit(writer))
    }

    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        let (step, detail) = match self.step {
            Step::Call { pair } => (1, pair),
            Step::Answer => (2, 0),
            Step::Offer => (3, 0),
            Step::Ready => (4, 0),
            Step::Reject(reason) => (5, reason as u8),
        };
        writer.put(&[self.version, step, detail, self.sender.as_bytes().len() as u8])?;
        self.from.emit(writer)?;
        self.to.emit(writer)?;
        writer.put(self.sender.padded())?;
        writer.u64(self.tag)
    }

    /// It leaves out the detail, which a later version may have put there and this one has not kept.
    pub(super) fn tag_under(&self, key: &[u8; 16]) -> u64 {
        let mut bytes = self.to_bytes();
        bytes[2] = 0;
        SipHasher24::new_with_key(key).hash(&bytes[..TAGGED_LENGTH])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SipHash-2-4 of the bytes 0 to 23 under the key 0 to 15, from a second implementation.
    #[test]
    fn the_first_frame_number_is_fixed() {
        let low = Mark { incarnation: 0x0001_0203_0405_0607, attempt: 0x0809_0a0b };
        let high = Mark { incarnation: 0x0c0d_0e0f_1011_1213, attempt: 0x1415_1617 };
        let key = core::array::from_fn(|index| index as u8);
        assert_eq!([low.number_with(high, &key), high.number_with(low, &key)], [0xf649_af94; 2]);
    }
}
