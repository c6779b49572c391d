//! Transport headers as they go on the wire, and the packet around them.

use super::{
    Aeth, AtomicEth, Bth, Crc32, Deth, Envelope, HiddenFields, IcrcSeeds, Opcode, PacketKind, Position, Reth,
    WireError, Writer, icrc,
};

/// The zeros that may follow a full packet of a WRITE in place of the RETH that it lacks.
pub(crate) const WRITE_FILLER: usize = Reth::LENGTH;

/// Every header at once, as only a forged packet has them.
const LONGEST: usize = Bth::LENGTH + Deth::LENGTH + Reth::LENGTH + AtomicEth::LENGTH + Aeth::LENGTH + 8 + 4;

/// A shorter payload gains less from one pass than its headers' own CRC costs.
const SHORTEST_FUSED: usize = 512;

const PADS: bool = cfg!(feature = "batching");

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
    /// The payload of a full packet, if those that lack a RETH get as many zeros after it.
    padded_at: [u16; PADS as usize],
}

impl HeaderBytes {
    pub const EMPTY: Self = Self { bytes: [0; LONGEST], length: Bth::LENGTH, payload: 0, padded_at: [0; _] };

    /// Begins a packet with `payload` bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn start(&mut self, bth: &Bth, payload: usize) {
        self.bytes[..Bth::LENGTH].copy_from_slice(&bth.to_bytes(payload.wrapping_neg() % 4));
        (self.length, self.payload) = (Bth::LENGTH, payload);
        self.padded_at = [0; _];
    }

    /// Makes a WRITE's packets of `mtu` bytes as long as its first. Only a peer that has agreed on a fixed IPv4 ID takes that.
    #[inline]
    pub fn pad_to_first(&mut self, mtu: u32) {
        self.padded_at = [mtu as u16; _];
    }

    #[inline]
    fn filler(&self) -> usize {
        let is_padded = |mtu: &u16| *mtu > 0 && usize::from(*mtu) == self.payload && self.length == Bth::LENGTH;
        if self.padded_at.first().is_some_and(is_padded) { WRITE_FILLER } else { 0 }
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

    /// Becomes packet `index` of those that `whole` stands for, each with `mtu` bytes of a SEND, a WRITE or READ data.
    pub fn cut_from(&mut self, whole: &Self, index: u32, mtu: u32) {
        let bth = whole.bth();
        let Some(info) = bth.opcode.info() else { return };
        let rest = whole.payload - (index * mtu) as usize;
        let is_last = rest <= mtu as usize;
        let position = Position::new(info.position.starts() && index == 0, info.position.ends() && is_last);
        let opcode = if bth.opcode.invalidates() && is_last {
            Opcode::invalidating(position)
        } else {
            Opcode::new(info.transport, info.kind, position, info.immediate && is_last)
        };
        let (solicited, ack_request) = (bth.solicited && is_last, bth.ack_request && is_last);
        self.start(&Bth { opcode, solicited, ack_request, psn: bth.psn.plus(index), ..bth }, rest.min(mtu as usize));
        self.padded_at = whole.padded_at;

        let (reth, others) = whole.bytes()[Bth::LENGTH..].split_at(if info.has_reth() { Reth::LENGTH } else { 0 });
        // READ data has an AETH at both ends. Immediate data and a key to invalidate come last.
        let has_others = position.ends() || (position.starts() && info.kind == PacketKind::ReadResponse);
        for (header, is_present) in [(reth, position.starts()), (others, has_others)] {
            if is_present {
                self.bytes[self.length..][..header.len()].copy_from_slice(header);
                self.length += header.len();
            }
        }
    }

    /// Turns a packet in the middle of its message into the next.
    #[inline]
    pub fn advance_psn(&mut self) {
        let bth = self.bth();
        self.bytes[..Bth::LENGTH].copy_from_slice(&Bth { psn: bth.psn.plus(1), ..bth }.to_bytes(0));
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
        self.length + ((self.payload + 3) & !3) + self.filler() + icrc::LENGTH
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
        self.fill_payload(fill, packet)?;
        envelope.seal_with(hidden, crc, packet)?;
        Ok(packet.len())
    }

    /// The same, faster in a stream. `copy` may put the payload in its place while it continues a CRC over that.
    #[inline(always)]
    pub fn write_in_stream(
        &self,
        (copy, fill): (impl FnOnce(u32, &mut [u8]) -> Option<u32>, impl FnOnce(&mut [u8])),
        (envelope, hidden): (&Envelope, HiddenFields),
        (crc, seeds): (Crc32, &mut IcrcSeeds),
        buffer: &mut [u8],
    ) -> Result<usize, WireError> {
        let (packet, mut icrc) = (self.write_headers(buffer)?, None);
        if self.payload >= SHORTEST_FUSED
            && self.payload.is_multiple_of(4)
            && let Some(seed) = seeds.get(envelope, hidden, packet, crc)
        {
            icrc = copy(crc(seed, self.bytes()), &mut packet[self.payload()]);
        }
        let icrc = match icrc {
            Some(so_far) if self.filler() > 0 => {
                packet[self.payload().end..][..WRITE_FILLER].fill(0);
                crc(so_far, &[0; WRITE_FILLER])
            }
            Some(icrc) => icrc,
            None => self.fill_payload(fill, packet).and_then(|()| seeds.compute(envelope, hidden, packet, crc))?,
        };
        *packet.last_chunk_mut().ok_or(WireError::NoRoom)? = icrc.to_le_bytes();
        Ok(packet.len())
    }

    #[inline(always)]
    fn fill_payload(&self, fill: impl FnOnce(&mut [u8]), packet: &mut [u8]) -> Result<(), WireError> {
        if self.payload > 0 {
            let mut writer = Writer(&mut packet[self.length..]);
            fill(writer.skip(self.payload)?);
            // The ICRC follows the padding and overwrites the surplus.
            if self.filler() > 0 { writer.put(&[0; WRITE_FILLER]) } else { writer.u32(0) }?;
        }
        Ok(())
    }

    /// Whether nothing stands between the payload and the ICRC.
    #[inline]
    pub fn is_unpadded(&self) -> bool {
        self.payload.is_multiple_of(4) && self.filler() == 0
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
