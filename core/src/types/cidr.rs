//! IP addresses with the length of their subnet's prefix.

use core::fmt;
use core::net::IpAddr;
use core::str::FromStr;

/// An address and a prefix length, such as `10.0.0.7/24`. The host bits are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cidr {
    address: IpAddr,
    prefix_length: u8,
}

/// Text that is not an address, a slash and a prefix length that fits the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("expected an address and a prefix length, such as 10.0.0.7/24 or fd00::7/64")]
#[non_exhaustive]
pub struct ParseCidrError;

impl Cidr {
    /// `None` if the prefix is longer than the address.
    pub const fn new(address: IpAddr, prefix_length: u8) -> Option<Self> {
        let longest = if address.is_ipv4() { 32 } else { 128 };
        if prefix_length <= longest { Some(Self { address, prefix_length }) } else { None }
    }

    /// The address as it was given.
    pub const fn address(self) -> IpAddr {
        self.address
    }

    /// How many leading bits name the subnet.
    pub const fn prefix_length(self) -> u8 {
        self.prefix_length
    }

    /// Whether `address` is in this subnet. One of the other family never is.
    #[inline(always)]
    pub const fn contains(self, address: IpAddr) -> bool {
        let common_bits = match (self.address, address) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix_length as u32
    }
}

impl FromStr for Cidr {
    type Err = ParseCidrError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (address, prefix_length) = text.split_once('/').ok_or(ParseCidrError)?;
        let address = address.parse().map_err(|_| ParseCidrError)?;
        let prefix_length = prefix_length.parse().map_err(|_| ParseCidrError)?;
        Self::new(address, prefix_length).ok_or(ParseCidrError)
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_length)
    }
}
