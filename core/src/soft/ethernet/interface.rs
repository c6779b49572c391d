//! Builds the link's frames in the driver's buffer.

use core::net::IpAddr;

use super::incoming::Asker;
use super::{EthernetConfig, Frames};
use crate::features::IPV6;
use crate::types::Gid;
use crate::wire::arp::Arp;
use crate::wire::discovery::{ALL_NODES, Discovery, DiscoveryKind, solicited_node};
use crate::wire::ethernet::{self, EthernetHeader};
use crate::wire::{MacAddress, WireError, Writer};

/// A driver and its addresses. Each sending method returns `false` if the driver has no room now.
pub(super) struct Interface<F> {
    pub frames: F,
    pub config: EthernetConfig,
    /// Frames that did not fit the driver's buffer.
    pub oversized: u64,
}

impl<F: Frames> Interface<F> {
    #[inline]
    pub fn send_ip(
        &mut self,
        next_hop: Gid,
        to: MacAddress,
        packet: &dyn Fn(&mut Writer<'_>) -> Result<(), WireError>,
    ) -> bool {
        self.send(to, if !IPV6 || next_hop.is_ipv4() { ethernet::IPV4 } else { ethernet::IPV6 }, packet)
    }

    /// Asks `only` for a neighbour's MAC address, or else everyone.
    pub fn ask(&mut self, neighbour: Gid, only: Option<MacAddress>) -> bool {
        let mac = self.config.mac;
        match (self.config.address_for(neighbour).map(|own| own.address()), neighbour.to_ip()) {
            (Some(IpAddr::V4(sender)), IpAddr::V4(target)) => {
                let request =
                    Arp { is_request: true, sender_mac: mac, sender, target_mac: MacAddress::UNKNOWN, target };
                self.send(only.unwrap_or(MacAddress::BROADCAST), ethernet::ARP, &|writer| request.emit(writer))
            }
            (Some(IpAddr::V6(source)), IpAddr::V6(target)) if IPV6 => {
                let group = solicited_node(target);
                let (to, destination) = only.map_or((MacAddress::of_group(group), group), |only| (only, target));
                let message =
                    Discovery { kind: DiscoveryKind::Solicitation, source, destination, target, mac: Some(mac) };
                self.send(to, ethernet::IPV6, &|writer| message.emit(writer))
            }
            // The link has no address of that family to ask from.
            _ => true,
        }
    }

    pub fn answer(&mut self, asker: Asker) -> bool {
        let mac = self.config.mac;
        match (self.config.address_for(asker.address).map(|own| own.address()), asker.address.to_ip()) {
            (Some(IpAddr::V4(sender)), IpAddr::V4(target)) => {
                let reply = Arp { is_request: false, sender_mac: mac, sender, target_mac: asker.mac, target };
                self.send(asker.mac, ethernet::ARP, &|writer| reply.emit(writer))
            }
            (Some(IpAddr::V6(source)), IpAddr::V6(address)) if IPV6 => {
                // A host that probes has no address yet.
                let solicited = !address.is_unspecified();
                let (to, destination) =
                    if solicited { (asker.mac, address) } else { (MacAddress::of_group(ALL_NODES), ALL_NODES) };
                let kind = DiscoveryKind::Advertisement { solicited };
                let message = Discovery { kind, source, destination, target: source, mac: Some(mac) };
                self.send(to, ethernet::IPV6, &|writer| message.emit(writer))
            }
            _ => true,
        }
    }

    fn send(
        &mut self,
        destination: MacAddress,
        ether_type: u16,
        payload: &dyn Fn(&mut Writer<'_>) -> Result<(), WireError>,
    ) -> bool {
        let Some(buffer) = self.frames.send_buffer() else { return false };
        let header = EthernetHeader { destination, source: self.config.mac, vlan: self.config.vlan, ether_type };
        match header.emit_frame(buffer, payload) {
            Ok(length) => self.frames.send(length),
            Err(_) => self.oversized += 1,
        }
        true
    }
}
