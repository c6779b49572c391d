//! Path MTUs.

use core::fmt;

/// The most payload that one packet carries. The discriminant is the code that verbs uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_mtu")]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1,024 bytes: the largest that fits a 1,500-byte Ethernet frame.
    #[default]
    B1024,
    /// 2,048 bytes.
    B2048,
    /// 4,096 bytes.
    B4096,
}

impl Mtu {
    pub(crate) const LARGEST_FIRST: [Self; 5] = [Self::B4096, Self::B2048, Self::B1024, Self::B512, Self::B256];

    /// IPv6, UDP, BTH, RETH, immediate data and ICRC: the most that surrounds a payload.
    const LARGEST_OVERHEAD: u32 = 40 + 8 + 12 + 16 + 4 + 4;

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The MTU of exactly this size.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        Self::LARGEST_FIRST.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The largest MTU whose packets fit a network interface with this IP MTU.
    pub fn for_interface(ip_mtu: u32) -> Option<Self> {
        Self::LARGEST_FIRST.into_iter().find(|mtu| mtu.bytes() + Self::LARGEST_OVERHEAD <= ip_mtu)
    }

    /// How many packets a message takes. An empty one still takes a packet.
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self as u32)) + 1
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.bytes(), f)
    }
}
