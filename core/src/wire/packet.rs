//! A whole transport packet: the UDP payload, from the BTH to the ICRC.

use super::{Aeth, AtomicEth, Bth, Crc32, Deth, Envelope, HeaderBytes, Opcode, Reth, View, WireError};
use crate::types::{Psn, Qpn};

/// The transport headers of a packet, in their order on the wire.
///
/// Parsing fills those that the opcode calls for. Emitting writes those that are present, so a
/// test can forge a packet that contradicts its opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Headers {
    /// In every packet.
    pub bth: Bth,
    /// In UD packets.
    pub deth: Option<Deth>,
    /// In a READ request, and the first packet of a WRITE.
    pub reth: Option<Reth>,
    /// In an atomic request.
    pub atomic: Option<AtomicEth>,
    /// In every response but a READ's middle packets.
    pub aeth: Option<Aeth>,
    /// In an atomic's response: the value that it found.
    pub atomic_ack: Option<u64>,
    /// In the last packet of a message with immediate data. A key to invalidate takes its place.
    pub immediate: Option<u32>,
}

impl Headers {
    /// Only a base transport header.
    pub const fn new(bth: Bth) -> Self {
        Self { bth, deth: None, reth: None, atomic: None, aeth: None, atomic_ack: None, immediate: None }
    }
}

/// A transport packet, which borrows its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Packet<'a> {
    /// The headers.
    pub headers: Headers,
    /// The data, without padding. With an unknown opcode, all that follows the BTH.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The congestion notification that asks the queue pair `sender` to slow down.
    pub const fn congestion_notification(sender: Qpn) -> Self {
        const BACKWARD_CONGESTION: u8 = 0x40;
        let mut bth = Bth::new(Opcode::CNP, sender, Psn::new(0));
        bth.congestion = BACKWARD_CONGESTION;
        Self { headers: Headers::new(bth), payload: &[0; 16] }
    }

    /// Reads a UDP payload. [`Datagram::verify`](super::Datagram::verify) checks its ICRC.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, WireError> {
        let view = View::of(bytes)?;
        let headers = Headers {
            bth: view.bth(),
            deth: view.deth(),
            reth: view.reth(),
            atomic: view.atomic(),
            aeth: view.aeth(),
            atomic_ack: view.atomic_ack(),
            immediate: view.immediate(),
        };
        Ok(Self { headers, payload: view.payload })
    }

    /// Writes the UDP payload, with the ICRC that it needs inside `envelope`. Returns its length.
    pub fn emit(&self, envelope: &Envelope, crc: Crc32, buffer: &mut [u8]) -> Result<usize, WireError> {
        let (Headers { bth, deth, reth, atomic, aeth, atomic_ack, immediate }, mut bytes) =
            (self.headers, HeaderBytes::EMPTY);
        bytes.start(&bth, self.payload.len());
        bytes.push(deth);
        bytes.push(reth);
        bytes.push(atomic);
        bytes.push(aeth);
        bytes.push(atomic_ack);
        bytes.push(immediate);
        bytes.write(
            |payload| payload.copy_from_slice(self.payload),
            envelope,
            super::HiddenFields::of(envelope),
            crc,
            buffer,
        )
    }
}
