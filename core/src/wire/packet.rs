//! A whole transport packet: the UDP payload, from the BTH to the ICRC.

use super::{Aeth, AtomicEth, Bth, Crc32, Deth, Envelope, Opcode, PacketKind, Reader, Reth, WireError, Writer, icrc};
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
    /// In the last packet of a message with immediate data.
    pub immediate: Option<u32>,
}

impl Headers {
    /// Only a base transport header.
    pub const fn new(bth: Bth) -> Self {
        Self { bth, deth: None, reth: None, atomic: None, aeth: None, atomic_ack: None, immediate: None }
    }

    /// The length of a packet with these headers and `payload` bytes, with its padding and ICRC.
    #[inline]
    pub(crate) fn packet_length(&self, payload: usize) -> usize {
        Bth::LENGTH
            + self.deth.map_or(0, |_| Deth::LENGTH)
            + self.reth.map_or(0, |_| Reth::LENGTH)
            + self.atomic.map_or(0, |_| AtomicEth::LENGTH)
            + self.aeth.map_or(0, |_| Aeth::LENGTH)
            + self.atomic_ack.map_or(0, |_| size_of::<u64>())
            + self.immediate.map_or(0, |_| size_of::<u32>())
            + payload.next_multiple_of(4)
            + icrc::LENGTH
    }

    /// Writes a packet whose `payload` bytes come from `fill`, and returns its length.
    #[inline]
    pub(crate) fn emit_packet(
        &self,
        payload: usize,
        fill: impl FnOnce(&mut [u8]),
        envelope: &Envelope,
        crc: Crc32,
        buffer: &mut [u8],
    ) -> Result<usize, WireError> {
        let packet = buffer.get_mut(..self.packet_length(payload)).ok_or(WireError::NoRoom)?;
        let pad = payload.wrapping_neg() % 4;
        let mut writer = Writer(packet);
        self.bth.emit(pad, &mut writer)?;
        self.deth.map_or(Ok(()), |header| header.emit(&mut writer))?;
        self.reth.map_or(Ok(()), |header| header.emit(&mut writer))?;
        self.atomic.map_or(Ok(()), |header| header.emit(&mut writer))?;
        self.aeth.map_or(Ok(()), |header| header.emit(&mut writer))?;
        self.atomic_ack.map_or(Ok(()), |value| writer.u64(value))?;
        self.immediate.map_or(Ok(()), |value| writer.u32(value))?;
        fill(writer.skip(payload)?);
        // The ICRC follows the padding and overwrites the surplus.
        writer.u32(0)?;
        envelope.seal(crc, packet)?;
        Ok(packet.len())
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
        let (covered, _) = bytes.split_last_chunk::<{ icrc::LENGTH }>().ok_or(WireError::Truncated)?;
        let reader = &mut Reader(covered);
        let (bth, pad) = Bth::parse(reader)?;
        let mut headers = Headers::new(bth);
        if let Some(info) = bth.opcode.info() {
            headers.deth = info.has_deth().then(|| Deth::parse(reader)).transpose()?;
            headers.reth = info.has_reth().then(|| Reth::parse(reader)).transpose()?;
            headers.atomic = info.has_atomic_eth().then(|| AtomicEth::parse(reader)).transpose()?;
            headers.aeth = info.has_aeth().then(|| Aeth::parse(reader)).transpose()?;
            headers.atomic_ack = (info.kind == PacketKind::AtomicAcknowledge).then(|| reader.u64()).transpose()?;
            headers.immediate = info.immediate.then(|| reader.u32()).transpose()?;
        }
        let padded = reader.0;
        match padded.len().checked_sub(pad) {
            Some(length) if padded.len() % 4 == 0 => Ok(Self { headers, payload: &padded[..length] }),
            _ => Err(WireError::BadLength),
        }
    }

    /// Writes the UDP payload, with the ICRC that it needs inside `envelope`. Returns its length.
    pub fn emit(&self, envelope: &Envelope, crc: Crc32, buffer: &mut [u8]) -> Result<usize, WireError> {
        let fill = |payload: &mut [u8]| payload.copy_from_slice(self.payload);
        self.headers.emit_packet(self.payload.len(), fill, envelope, crc, buffer)
    }
}
