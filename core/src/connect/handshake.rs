//! How two programs meet over a byte stream.
//!
//! Both sides send a [`Hello`] at once, and then a proof that they know the job's key. After that
//! the stream carries frames: a [`FrameHeader`] and a body. docs/protocols/handshake.md has the bytes.

use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use crate::wire::{Reader, WireError};

const MAGIC: [u8; 8] = *b"verbcore";
const VERSION: u16 = super::signal::VERSION as u16;

/// Why the other side's bytes were refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum HandshakeError {
    /// The stream does not start with verbcore's greeting.
    #[error("the other side is not a verbcore program; check the address and the port")]
    NotVerbcore,
    /// The two sides have no version in common.
    #[error("the other side speaks handshake version {newest}, and this side version {VERSION}; upgrade the older")]
    Version {
        /// The other side's oldest version.
        oldest: u16,
        /// The other side's newest version.
        newest: u16,
    },
    /// The proof does not fit this side's key.
    #[error("the other side has a different job key; give both the same VERBCORE_KEY")]
    WrongKey,
    /// A message is cut short, too long, or holds an impossible value.
    #[error("the other side sent a malformed message")]
    Malformed,
    /// One side connects a queue pair while the other sends or receives a message.
    #[error("the two sides are out of step; both must make the same calls in the same order")]
    OutOfStep,
}

impl From<WireError> for HandshakeError {
    fn from(_: WireError) -> Self {
        Self::Malformed
    }
}

/// Which end of the stream a side is. A proof names it, so that it cannot be sent back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// It opened the stream.
    Caller,
    /// It accepted the stream.
    Listener,
}

/// The first message: a greeting, a range of versions, and a nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Hello([u8; Self::LENGTH]);

impl Hello {
    /// Its length in every version.
    pub const LENGTH: usize = 28;

    /// This side's hello. Draw `nonce` at random for each stream.
    pub fn new(nonce: [u8; 16]) -> Self {
        let mut bytes = [0; Self::LENGTH];
        bytes[..8].copy_from_slice(&MAGIC);
        bytes[8..12].copy_from_slice([VERSION.to_be_bytes(); 2].as_flattened());
        bytes[12..].copy_from_slice(&nonce);
        Self(bytes)
    }

    /// Reads as much of the other side's hello as has come. `None` means that more is needed.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, HandshakeError> {
        if bytes.iter().zip(MAGIC).any(|(byte, expected)| *byte != expected) {
            return Err(HandshakeError::NotVerbcore);
        }
        let Some(hello) = bytes.first_chunk::<{ Self::LENGTH }>() else { return Ok(None) };
        let mut reader = Reader(&hello[MAGIC.len()..]);
        let (oldest, newest) = (reader.u16()?, reader.u16()?);
        if !(oldest..=newest).contains(&VERSION) {
            return Err(HandshakeError::Version { oldest, newest });
        }
        Ok(Some(Self(*hello)))
    }

    /// The bytes to send.
    pub const fn as_bytes(&self) -> &[u8; Self::LENGTH] {
        &self.0
    }
}

/// Shows that a side knows the job's key, without sending the key.
///
/// It keeps jobs apart and strangers out. It does not protect what follows on the stream, and an
/// eavesdropper can test guesses of a weak key against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Proof(pub [u8; Self::LENGTH]);

impl Proof {
    /// Its length.
    pub const LENGTH: usize = 16;

    /// The proof that the side in `role` sends. A job without a key has an empty one.
    pub fn new(key: &[u8], role: Role, caller: &Hello, listener: &Hello) -> Self {
        let mut hasher = SipHasher24::new_with_key(&SipHasher24::new().hash(key).as_bytes());
        hasher.write(&[role as u8]);
        hasher.write(caller.as_bytes());
        hasher.write(listener.as_bytes());
        Self(hasher.finish128().as_bytes())
    }

    /// Compares in constant time.
    pub fn check(&self, expected: &Self) -> Result<(), HandshakeError> {
        let same = u128::from_ne_bytes(self.0) ^ u128::from_ne_bytes(expected.0) == 0;
        if same { Ok(()) } else { Err(HandshakeError::WrongKey) }
    }
}

/// What a frame's body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FrameKind {
    /// A message of the peer table: a [`Signal`](super::Signal) and its body.
    Signal = 1,
    /// Why the sender gives up, as UTF-8.
    Reject = 3,
    /// The application's own bytes.
    Message,
    /// The sender's ports and their GID tables: see [`emit_ports`](super::emit_ports).
    Ports,
    /// The same, from a side that has its device already, and wants none back.
    PortsAnswer,
    /// The sender closes the stream, which does not mean that it has ended.
    Detach,
    /// A message of the check that finds the link and the MTU.
    Path,
    /// A packet of the tcp link: its lane, and an IP packet.
    Packet,
    /// The sender will send only packets from now on.
    Close,
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct FrameHeader {
    kind: FrameKind,
    body_length: u32,
}

impl FrameHeader {
    /// Its length.
    pub const LENGTH: usize = 4;
    /// The longest body: 1 MiB.
    pub const MAX_BODY: usize = 1 << 20;

    /// `None` if the body is too long.
    pub fn new(kind: FrameKind, body_length: usize) -> Option<Self> {
        (body_length <= Self::MAX_BODY).then_some(Self { kind, body_length: body_length as u32 })
    }

    /// Reads a header.
    pub fn parse(bytes: [u8; Self::LENGTH]) -> Result<Self, HandshakeError> {
        let kinds = [
            FrameKind::Signal,
            FrameKind::Reject,
            FrameKind::Message,
            FrameKind::Ports,
            FrameKind::PortsAnswer,
            FrameKind::Detach,
            FrameKind::Path,
            FrameKind::Packet,
            FrameKind::Close,
        ];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == bytes[0]);
        let length = u32::from_be_bytes(bytes) & 0x00ff_ffff;
        kind.and_then(|kind| Self::new(kind, length as usize)).ok_or(HandshakeError::Malformed)
    }

    /// The bytes to send.
    pub const fn to_bytes(self) -> [u8; Self::LENGTH] {
        ((self.kind as u32) << 24 | self.body_length).to_be_bytes()
    }

    /// What the body holds.
    pub const fn kind(self) -> FrameKind {
        self.kind
    }

    /// How many bytes follow.
    pub const fn body_length(self) -> usize {
        self.body_length as usize
    }
}
