//! IPv6 neighbour solicitations and advertisements (RFC 4861), with their IP header.

use core::net::Ipv6Addr;

use super::{MacAddress, Reader, WireError, Writer, checksum, ipv6};

pub(crate) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// A router lowers it, so this value proves that the sender is on the link.
const HOP_LIMIT: u8 = 255;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
const OPTION_UNIT: usize = 8;
const LENGTH_WITHOUT_OPTIONS: usize = 24;
const ADDRESSES_OFFSET: usize = 8;

/// The multicast group in which an address is asked for.
pub(crate) const fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiscoveryKind {
    Solicitation,
    Advertisement { solicited: bool },
}

pub(crate) struct Discovery {
    pub kind: DiscoveryKind,
    /// Unspecified in a probe for a duplicate address.
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub target: Ipv6Addr,
    /// The source's in a solicitation, and the target's in an advertisement.
    pub mac: Option<MacAddress>,
}

impl Discovery {
    /// Whether an IPv6 packet claims to be one of the two messages.
    #[inline]
    pub fn is_in(packet: &[u8]) -> bool {
        packet.get(6) == Some(&ICMPV6) && matches!(packet.get(ipv6::LENGTH), Some(&(SOLICITATION | ADVERTISEMENT)))
    }

    /// Makes the checks of sections 7.1.1 and 7.1.2, on a packet for which `is_in` holds.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let mut reader = Reader(packet);
        let [version, _, _, _, length_high, length_low, _, hop_limit] = reader.take().ok()?;
        let (source, destination) = (read_address(&mut reader)?, read_address(&mut reader)?);
        reader.0 = reader.0.get(..u16::from_be_bytes([length_high, length_low]).into())?;
        let packet = packet.get(..ipv6::LENGTH + reader.0.len())?;
        let [message_type, code, _, _, flags, _, _, _] = reader.take().ok()?;
        let target = read_address(&mut reader)?;
        let kind = match message_type {
            SOLICITATION => DiscoveryKind::Solicitation,
            _ => DiscoveryKind::Advertisement { solicited: flags & SOLICITED != 0 },
        };

        let (mut mac, mut options) = (None, reader.0);
        while !options.is_empty() {
            let units = options.get(1).filter(|units| **units != 0)?;
            let option = options.split_off(..usize::from(*units) * OPTION_UNIT)?;
            if option[0] == kind.mac_option() {
                mac = Some(MacAddress(option[2..].try_into().ok()?));
            }
        }

        let fits_its_kind = match kind {
            DiscoveryKind::Solicitation if source.is_unspecified() => {
                mac.is_none() && destination == solicited_node(target)
            }
            DiscoveryKind::Solicitation => true,
            DiscoveryKind::Advertisement { solicited } => !(solicited && destination.is_multicast()),
        };
        let is_intact = version >> 4 == 6 && hop_limit == HOP_LIMIT && code == 0 && checksum(packet) == 0;
        let names_hosts = !source.is_multicast() && !target.is_multicast() && mac.is_none_or(MacAddress::is_unicast);
        (fits_its_kind && is_intact && names_hosts).then_some(Self { kind, source, destination, target, mac })
    }

    pub fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        let length = LENGTH_WITHOUT_OPTIONS + self.mac.map_or(0, |_| OPTION_UNIT);
        let (message_type, flags) = match self.kind {
            DiscoveryKind::Solicitation => (SOLICITATION, 0),
            DiscoveryKind::Advertisement { solicited } => {
                (ADVERTISEMENT, OVERRIDE | if solicited { SOLICITED } else { 0 })
            }
        };
        let packet = writer.skip(ipv6::LENGTH + length)?;
        let mut writer = Writer(packet);
        writer.put(&[6 << 4, 0, 0, 0, 0, length as u8, ICMPV6, HOP_LIMIT])?;
        writer.put(&self.source.octets())?;
        writer.put(&self.destination.octets())?;
        writer.put(&[message_type, 0, 0, 0, flags, 0, 0, 0])?;
        writer.put(&self.target.octets())?;
        if let Some(mac) = self.mac {
            writer.put(&[self.kind.mac_option(), 1])?;
            writer.put(&mac.0)?;
        }
        let sum = checksum(packet);
        packet[ipv6::LENGTH + 2..][..2].copy_from_slice(&sum.to_be_bytes());
        Ok(())
    }
}

impl DiscoveryKind {
    const fn mac_option(self) -> u8 {
        if matches!(self, Self::Solicitation) { SOURCE_MAC_OPTION } else { TARGET_MAC_OPTION }
    }
}

/// A mapped address would pass for an IPv4 neighbour.
fn read_address(reader: &mut Reader<'_>) -> Option<Ipv6Addr> {
    reader.take::<16>().ok().map(Ipv6Addr::from).filter(|address| address.to_ipv4_mapped().is_none())
}

/// Covers both addresses, the protocol, and the message with its length, which is always even.
fn checksum(packet: &[u8]) -> u16 {
    checksum::of(u32::from(ICMPV6) + (packet.len() - ipv6::LENGTH) as u32, &packet[ADDRESSES_OFFSET..])
}
