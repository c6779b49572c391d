//! The keys that packets must present.

/// Grants a peer access to one memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "rkey")]
pub struct RemoteKey(pub u32);

impl RemoteKey {
    /// The key that a memory window has once it is bound with this tag, which is its low byte.
    #[must_use]
    #[doc(alias = "ibv_inc_rkey")]
    pub const fn with_tag(self, tag: u8) -> Self {
        Self(self.0 & !0xff | tag as u32)
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RemoteAddress {
    /// The address that the peer's device knows the byte by. It need not be a pointer.
    pub address: u64,
    /// The key of the region that holds it.
    pub key: RemoteKey,
}

impl RemoteAddress {
    /// The place `bytes` further on in the same region.
    #[must_use]
    pub const fn plus(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), key: self.key }
    }

    /// The address and then the key, big-endian, to send to a peer.
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..].copy_from_slice(&self.key.0.to_be_bytes());
        bytes
    }

    /// The inverse of `to_bytes`. `None` unless there are exactly 12.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (address, key) = bytes.split_first_chunk()?;
        Some(Self { address: u64::from_be_bytes(*address), key: RemoteKey(u32::from_be_bytes(key.try_into().ok()?)) })
    }
}

/// Admits a datagram to a UD queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct QKey(pub u32);

impl QKey {
    /// The key of [`Qpn::MANAGEMENT`](super::Qpn::MANAGEMENT).
    pub const MANAGEMENT: Self = Self(0x8001_0000);

    /// In a send request, a key with its top bit set stands for the queue pair's own.
    pub(crate) const fn or_own(self, own: Self) -> Self {
        if self.0 >> 31 == 1 { own } else { self }
    }
}

/// Names a partition of the fabric. The top bit marks a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PKey(pub u16);

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// Two keys match if they name one valid partition, and at least one is a full member.
    pub const fn matches(self, other: Self) -> bool {
        let partition = self.0 & 0x7fff;
        partition != 0 && partition == other.0 & 0x7fff && (self.0 | other.0) >> 15 == 1
    }
}
