//! ARP for IPv4 on Ethernet (RFC 826).

use core::net::Ipv4Addr;

use super::{MacAddress, Reader, WireError, Writer};

/// The hardware and protocol types, and the lengths of their addresses.
const IPV4_ON_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];
const LENGTH: usize = 28;
const REQUEST: u16 = 1;
const REPLY: u16 = 2;

pub(crate) struct Arp {
    pub is_request: bool,
    pub sender_mac: MacAddress,
    /// Unspecified in a probe for a duplicate address.
    pub sender: Ipv4Addr,
    pub target_mac: MacAddress,
    pub target: Ipv4Addr,
}

impl Arp {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes.first_chunk::<LENGTH>()?);
        let (kind, operation) = (reader.take().ok()?, reader.u16().ok()?);
        let (sender_mac, sender) = (MacAddress(reader.take().ok()?), Ipv4Addr::from_bits(reader.u32().ok()?));
        let (target_mac, target) = (MacAddress(reader.take().ok()?), Ipv4Addr::from_bits(reader.u32().ok()?));
        let is_one_host = sender_mac.is_unicast() && !sender.is_multicast() && !sender.is_broadcast();
        let is_valid = kind == IPV4_ON_ETHERNET && matches!(operation, REQUEST | REPLY) && is_one_host;
        is_valid.then_some(Self { is_request: operation == REQUEST, sender_mac, sender, target_mac, target })
    }

    pub fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.put(&IPV4_ON_ETHERNET)?;
        writer.u16(if self.is_request { REQUEST } else { REPLY })?;
        writer.put(&self.sender_mac.0)?;
        writer.put(&self.sender.octets())?;
        writer.put(&self.target_mac.0)?;
        writer.put(&self.target.octets())
    }
}
