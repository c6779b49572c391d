//! RoCEv2 on the wire.
//!
//! A packet is an IP header, a UDP header, the base transport header (BTH), the extended headers
//! that its opcode calls for, a payload padded to four bytes, and the ICRC. A [`Link`](crate::soft::Link)
//! deals with the first two, as an [`Envelope`], and hands the device a [`Datagram`].

mod aeth;
pub(crate) mod arp;
mod atomic;
mod bth;
mod checksum;
// For tests and fuzzers. It is not part of the API.
#[doc(hidden)]
#[allow(missing_docs)] // The fields have the specification's names.
pub mod cm;
mod datagram;
mod deth;
pub(crate) mod discovery;
mod envelope;
pub(crate) mod ethernet;
mod fields;
mod header_bytes;
mod hidden;
mod icrc;
mod icrc_seeds;
mod ipv4;
mod ipv6;
mod opcode;
mod packet;
mod reth;
mod udp;
mod view;

pub use datagram::Datagram;
pub use envelope::Envelope;
pub use ethernet::MacAddress;
pub use hidden::{HiddenFields, MAX_SEGMENTS};
pub use icrc::{Crc32, portable_crc32};
// The transport headers, for the simulator, tests and fuzzers.
#[doc(hidden)]
pub use {
    aeth::{Aeth, NakCode, Syndrome},
    atomic::AtomicEth,
    bth::Bth,
    deth::Deth,
    icrc_seeds::IcrcSeeds,
    opcode::{Opcode, OpcodeInfo, PacketKind, Position},
    packet::{Headers, Packet},
    reth::Reth,
};

pub(crate) use fields::{Reader, Writer};
use header_bytes::Extension;
pub(crate) use header_bytes::{HeaderBytes, WRITE_FILLER};
pub(crate) use hidden::Sender;
pub use view::Pull;
pub(crate) use view::{ShmParts, View, split_after_bth};

/// The longest UDP payload that a RoCEv2 packet has: 4,096 bytes with the longest headers.
pub const MAX_PACKET: usize = 12 + 16 + 4 + 4096 + 4;

/// Why bytes are not a packet, or a packet could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WireError {
    /// The bytes end inside a header, or before the length that one states.
    #[error("the packet is cut short")]
    Truncated,
    /// Two lengths disagree, or a payload is not padded to four bytes.
    #[error("the packet's lengths do not add up")]
    BadLength,
    /// The IPv4 header's checksum is wrong.
    #[error("the IPv4 header's checksum is wrong")]
    BadChecksum,
    /// It is not one whole UDP datagram in plain IPv4 or IPv6.
    #[error("the packet is not UDP, or is a fragment, or has IP options")]
    NotPlainUdp,
    /// The invariant CRC is wrong.
    #[error("the packet's ICRC is wrong")]
    BadIcrc,
    /// The ICRC is right only for an IPv4 header without Don't Fragment, and the link hides that header.
    #[error("the packet was sent with Don't Fragment clear, which RoCEv2 forbids")]
    DontFragmentClear,
    /// The buffer to write into is too short.
    #[error("the buffer is too short for the packet")]
    NoRoom,
}
