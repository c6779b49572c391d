//! Transport headers as they go on the wire, and the packet around them.

use super::{Aeth, AtomicEth, Bth, Crc32, Deth, Envelope, HiddenFields, Reth, WireError, Writer, icrc};

/// Every header at once, as only a forged packet has them.
const LONGEST: usize = Bth::LENGTH + Deth::LENGTH + Reth::LENGTH + AtomicEth::LENGTH + Aeth::LENGTH + 8 + 4;

/// A header that may follow the BTH.
pub(crate) trait Extension {
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError>;
}

/// Immediate data.
impl Extension for u32 {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u32(*self)
    }
}

/// The value that an atomic found.
impl Extension for u64 {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u64(*self)
    }
}

/// The headers of one packet, and the length of its payload. One value serves packet after packet.
#[derive(Clone, Copy)]
pub(crate) struct HeaderBytes {
    bytes: [u8; LONGEST],
    length: usize,
    payload: usize,
}

impl HeaderBytes {
    pub const EMPTY: Self = Self { bytes: [0; LONGEST], length: Bth::LENGTH, payload: 0 };

    /// Begins a packet with `payload` bytes.
    #[inline]
    pub fn start(&mut self, bth: &Bth, payload: usize) {
        self.bytes[..Bth::LENGTH].copy_from_slice(&bth.to_bytes(payload.wrapping_neg() % 4));
        (self.length, self.payload) = (Bth::LENGTH, payload);
    }

    /// Appends the header, if there is one. Each kind comes at most once.
    #[inline]
    pub fn push(&mut self, header: Option<impl Extension>) {
        if let Some(header) = header {
            let mut writer = Writer(&mut self.bytes[self.length..]);
            let written = header.emit(&mut writer);
            debug_assert!(written.is_ok());
            self.length = LONGEST - writer.0.len();
        }
    }

    #[inline]
    pub fn bth(&self) -> Bth {
        Bth::from_bytes(&core::array::from_fn(|index| self.bytes[index]))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// Where in the packet its payload is.
    #[inline]
    pub fn payload(&self) -> core::ops::Range<usize> {
        self.length..self.length + self.payload
    }

    /// With the padding and the ICRC.
    #[inline]
    pub fn packet_length(&self) -> usize {
        self.length + ((self.payload + 3) & !3) + icrc::LENGTH
    }

    /// Writes a packet whose payload comes from `fill`, and returns its length.
    #[inline]
    pub fn write(
        &self,
        fill: impl FnOnce(&mut [u8]),
        envelope: &Envelope,
        hidden: HiddenFields,
        crc: Crc32,
        buffer: &mut [u8],
    ) -> Result<usize, WireError> {
        let packet = self.write_headers(buffer)?;
        if self.payload > 0 {
            let mut writer = Writer(&mut packet[self.length..]);
            fill(writer.skip(self.payload)?);
            // The ICRC follows the padding and overwrites the surplus.
            writer.u32(0)?;
        }
        envelope.seal_with(hidden, crc, packet)?;
        Ok(packet.len())
    }

    /// Writes all of a packet but its `payload`, which must need no padding.
    #[inline]
    pub fn write_around(
        &self,
        payload: &[u8],
        envelope: &Envelope,
        hidden: HiddenFields,
        crc: Crc32,
        buffer: &mut [u8],
    ) -> Result<(), WireError> {
        let (_, trailer) = self.write_headers(buffer)?.split_last_chunk_mut().ok_or(WireError::NoRoom)?;
        *trailer = icrc::compute(envelope, hidden, &self.bytes[..self.length], payload, crc)?.to_le_bytes();
        Ok(())
    }

    /// Returns the part of `buffer` that the packet takes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn write_headers<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b mut [u8], WireError> {
        /// No packet is shorter, and most have no more headers. A copy of a fixed size needs no call.
        const USUAL: usize = Bth::LENGTH + icrc::LENGTH;
        let packet = buffer.get_mut(..self.packet_length()).ok_or(WireError::NoRoom)?;
        if self.length <= USUAL {
            Writer(packet).put(&self.bytes[..USUAL])?;
        } else {
            Writer(packet).put(&self.bytes[..self.length])?;
        }
        Ok(packet)
    }
}
