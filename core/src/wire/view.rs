//! A received packet whose lengths are checked, and whose fields are read only when they are needed.

use super::{Aeth, AtomicEth, Bth, Deth, Opcode, OpcodeInfo, PacketKind, Reader, Reth, WireError, icrc};

/// Each header is `None` unless the opcode calls for it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    bth: &'a [u8; Bth::LENGTH],
    extensions: &'a [u8],
    /// `None` for an opcode that is not supported.
    pub info: Option<OpcodeInfo>,
    /// Without its padding.
    pub payload: &'a [u8],
}

impl<'a> View<'a> {
    #[inline(always)]
    pub fn of(packet: &'a [u8]) -> Result<Self, WireError> {
        let (covered, _) = packet.split_last_chunk::<{ icrc::LENGTH }>().ok_or(WireError::Truncated)?;
        let (bth, rest) = covered.split_first_chunk::<{ Bth::LENGTH }>().ok_or(WireError::Truncated)?;
        let (info, extension_length) = Opcode(bth[0]).look_up();
        let (extensions, padded) = rest.split_at_checked(extension_length.into()).ok_or(WireError::Truncated)?;
        match padded.len().checked_sub(Bth::pad(bth)) {
            Some(length) if padded.len() % 4 == 0 => Ok(Self { bth, extensions, info, payload: &padded[..length] }),
            _ => Err(WireError::BadLength),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn bth(&self) -> Bth {
        Bth::from_bytes(self.bth)
    }

    /// No opcode has two of the headers that come first.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn first<T>(
        &self,
        is_present: impl FnOnce(OpcodeInfo) -> bool,
        parse: impl FnOnce(&mut Reader<'_>) -> Result<T, WireError>,
    ) -> Option<T> {
        if self.info.is_some_and(is_present) { parse(&mut Reader(self.extensions)).ok() } else { None }
    }

    #[inline]
    pub fn deth(&self) -> Option<Deth> {
        self.first(OpcodeInfo::has_deth, Deth::parse)
    }

    #[inline]
    pub fn reth(&self) -> Option<Reth> {
        self.first(OpcodeInfo::has_reth, Reth::parse)
    }

    #[inline]
    pub fn atomic(&self) -> Option<AtomicEth> {
        self.first(OpcodeInfo::has_atomic_eth, AtomicEth::parse)
    }

    #[inline]
    pub fn aeth(&self) -> Option<Aeth> {
        self.first(OpcodeInfo::has_aeth, Aeth::parse)
    }

    #[inline]
    pub fn atomic_ack(&self) -> Option<u64> {
        self.info.filter(|info| info.kind == PacketKind::AtomicAcknowledge)?;
        self.extensions.last_chunk().copied().map(u64::from_be_bytes)
    }

    /// Or the key to invalidate, which takes its place.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.info.filter(|info| info.immediate || info.invalidate)?;
        self.extensions.last_chunk().copied().map(u32::from_be_bytes)
    }
}
