//! The Ethernet header, with at most one 802.1Q tag.

use core::fmt;
use core::net::Ipv6Addr;

use super::{Reader, WireError, Writer};

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const ARP: u16 = 0x0806;
pub(crate) const IPV6: u16 = 0x86dd;

const TAGGED: u16 = 0x8100;
const VLAN_ID: u16 = 0x0fff;
/// The shortest frame that a receiver must accept, without its checksum.
const SHORTEST_FRAME: usize = 60;

/// The address of an Ethernet interface, or of a group of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    pub(crate) const BROADCAST: Self = Self([0xff; 6]);
    pub(crate) const UNKNOWN: Self = Self([0; 6]);

    /// Whether it can belong to one interface: it is not a group's, and not all zeros.
    pub fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self != Self::UNKNOWN
    }

    pub(crate) const fn of_group(group: Ipv6Addr) -> Self {
        let [.., a, b, c, d] = group.octets();
        Self([0x33, 0x33, a, b, c, d])
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

impl fmt::Debug for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) struct EthernetHeader {
    pub destination: MacAddress,
    pub source: MacAddress,
    pub vlan: Option<u16>,
    pub ether_type: u16,
}

impl EthernetHeader {
    /// Also returns the payload, with any padding.
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<(Self, &[u8]), WireError> {
        let mut reader = Reader(frame);
        let (destination, source) = (MacAddress(reader.take()?), MacAddress(reader.take()?));
        let (mut vlan, mut ether_type) = (None, reader.u16()?);
        if ether_type == TAGGED {
            // A tag with id 0 only carries a priority.
            vlan = Some(reader.u16()? & VLAN_ID).filter(|id| *id != 0);
            ether_type = reader.u16()?;
        }
        Ok((Self { destination, source, vlan, ether_type }, reader.0))
    }

    /// Writes a whole frame, padded if it is short, and returns its length.
    pub fn emit_frame(
        &self,
        buffer: &mut [u8],
        payload: &dyn Fn(&mut Writer<'_>) -> Result<(), WireError>,
    ) -> Result<usize, WireError> {
        let room = buffer.len();
        let mut writer = Writer(buffer);
        writer.put(&self.destination.0)?;
        writer.put(&self.source.0)?;
        if let Some(id) = self.vlan {
            writer.u16(TAGGED)?;
            writer.u16(id)?;
        }
        writer.u16(self.ether_type)?;
        payload(&mut writer)?;
        let length = room - writer.0.len();
        // The buffer still holds an earlier frame, which must not leak.
        writer.skip(SHORTEST_FRAME.saturating_sub(length))?.fill(0);
        Ok(length.max(SHORTEST_FRAME))
    }
}
