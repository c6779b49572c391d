//! A received packet whose lengths are checked, and whose fields are read only when they are needed.

use super::{Aeth, AtomicEth, Bth, Deth, Opcode, OpcodeInfo, PacketKind, Reader, Reth, WireError, icrc};

const SHM: bool = cfg!(feature = "shm");

/// Each header is `None` unless the opcode calls for it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    bth: &'a [u8; Bth::LENGTH],
    extensions: &'a [u8],
    /// `None` for an opcode that is not supported.
    pub info: Option<OpcodeInfo>,
    /// Without its padding.
    pub payload: &'a [u8],
    /// Only a packet from shared memory has them.
    shm: [Option<ShmParts<'a>>; SHM as usize],
}

/// As in a [`ShmPacket`](crate::soft::ShmPacket).
#[derive(Clone, Copy)]
pub(crate) struct ShmParts<'a> {
    pub span: u32,
    pub is_intact: &'a dyn Fn() -> bool,
    pub pull: Option<Pull<'a>>,
}

/// A payload's length, and a call that copies it in any order, or else returns false.
#[doc(hidden)]
pub type Pull<'a> = (usize, &'a dyn Fn(&mut [u8]) -> bool);

/// A packet's BTH, and all between that and its padding.
#[inline(always)]
pub(crate) fn split_after_bth(packet: &[u8]) -> Option<(Bth, &[u8])> {
    let (covered, _) = packet.split_last_chunk::<{ icrc::LENGTH }>()?;
    let (bth, padded) = covered.split_first_chunk().filter(|(_, padded)| padded.len() % 4 == 0)?;
    Some((Bth::from_bytes(bth), &padded[..padded.len().checked_sub(Bth::pad(bth))?]))
}

impl<'a> View<'a> {
    #[inline(always)]
    pub fn of(packet: &'a [u8]) -> Result<Self, WireError> {
        let (covered, _) = packet.split_last_chunk::<{ icrc::LENGTH }>().ok_or(WireError::Truncated)?;
        let (bth, rest) = covered.split_first_chunk::<{ Bth::LENGTH }>().ok_or(WireError::Truncated)?;
        let (info, extension_length) = Opcode(bth[0]).look_up();
        let (extensions, padded) = rest.split_at_checked(extension_length.into()).ok_or(WireError::Truncated)?;
        match padded.len().checked_sub(Bth::pad(bth)) {
            Some(length) if padded.len() % 4 == 0 => {
                Ok(Self { bth, extensions, info, payload: &padded[..length], shm: [None; _] })
            }
            _ => Err(WireError::BadLength),
        }
    }

    #[inline(always)]
    pub fn of_parts(headers: &'a [u8], payload: &'a [u8], parts: ShmParts<'a>) -> Result<Self, WireError> {
        let (bth, rest) = headers.split_first_chunk::<{ Bth::LENGTH }>().ok_or(WireError::Truncated)?;
        let (info, extension_length) = Opcode(bth[0]).look_up();
        let extensions = rest.get(..extension_length.into()).ok_or(WireError::Truncated)?;
        let is_too_wide = !info.is_some_and(|info| info.kind.has_payload()) || parts.span > u8::MAX.into();
        let is_read_data = || info.is_some_and(|info| info.kind == PacketKind::ReadResponse);
        if parts.span == 0 || (parts.span > 1 && is_too_wide) || (parts.pull.is_some() && !is_read_data()) {
            return Err(WireError::BadLength);
        }
        Ok(Self { bth, extensions, info, payload, shm: [Some(parts); _] })
    }

    #[inline(always)]
    pub fn pull(&self) -> Option<Pull<'a>> {
        self.shm()?.pull
    }

    #[inline(always)]
    fn shm(&self) -> Option<ShmParts<'a>> {
        self.shm.first().copied().flatten()
    }

    #[inline(always)]
    pub fn is_from_shm(&self) -> bool {
        self.shm().is_some()
    }

    /// How many PSNs it stands for.
    #[inline(always)]
    pub fn span(&self) -> u32 {
        self.shm().map_or(1, |shm| shm.span)
    }

    /// Whether what has been copied of its payload is what was sent.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        self.shm().is_none_or(|shm| (shm.is_intact)())
    }

    /// Its length as a UDP payload.
    pub fn length(&self) -> usize {
        Bth::LENGTH + self.extensions.len() + self.payload.len().next_multiple_of(4) + icrc::LENGTH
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
        self.info.filter(|info| info.immediate || Opcode(self.bth[0]).invalidates())?;
        self.extensions.last_chunk().copied().map(u32::from_be_bytes)
    }
}
