//! Decides what a received frame means to the link.

use core::net::IpAddr;

use super::EthernetConfig;
use crate::features::IPV6;
use crate::types::{Gid, ROCE_UDP_PORT};
use crate::wire::arp::Arp;
use crate::wire::discovery::{ALL_NODES, Discovery, DiscoveryKind, solicited_node};
use crate::wire::ethernet::{self, EthernetHeader};
use crate::wire::{Datagram, MacAddress, WireError};

/// Someone who asked for the link's MAC address.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    /// Unspecified if it only wants to know whether the address is taken.
    pub address: Gid,
    pub mac: MacAddress,
}

pub(super) enum Incoming<'a> {
    Roce(Datagram<'a>),
    Question(Asker),
    Answer(Gid, Option<MacAddress>),
    /// A claim that was not meant as an answer to this link.
    Overheard(Gid, MacAddress),
    /// Another interface claims the link's IP address.
    Conflict(MacAddress),
    Unrelated,
    Malformed,
}

/// The multicast groups that neighbour discovery needs.
pub(super) fn groups(config: &EthernetConfig) -> impl Iterator<Item = MacAddress> {
    let ipv6 = config.addresses().filter_map(|own| match own.address() {
        IpAddr::V6(address) if IPV6 => Some(address),
        _ => None,
    });
    ipv6.flat_map(|address| [ALL_NODES, solicited_node(address)]).map(MacAddress::of_group)
}

#[inline]
pub(super) fn classify<'a>(config: &EthernetConfig, frame: &'a [u8]) -> Incoming<'a> {
    let Ok((header, payload)) = EthernetHeader::parse(frame) else { return Incoming::Malformed };
    let to = header.destination;
    let is_direct = to == config.mac;
    let is_for_us = is_direct || to == MacAddress::BROADCAST || (IPV6 && groups(config).any(|group| group == to));
    if !is_for_us || header.vlan != config.vlan {
        return Incoming::Unrelated;
    }
    match header.ether_type {
        _ if !header.source.is_unicast() => Incoming::Malformed,
        ethernet::ARP => Arp::parse(payload).map_or(Incoming::Malformed, |message| of_arp(config, &message)),
        ethernet::IPV6 if !IPV6 => Incoming::Unrelated,
        ethernet::IPV6 if Discovery::is_in(payload) => Discovery::parse(payload)
            .map_or(Incoming::Malformed, |message| of_discovery(config, &message, header.source)),
        ethernet::IPV4 | ethernet::IPV6 if is_direct => of_ip(config, payload, header.ether_type == ethernet::IPV4),
        _ => Incoming::Unrelated,
    }
}

#[inline]
fn of_ip<'a>(config: &EthernetConfig, packet: &'a [u8], is_ipv4: bool) -> Incoming<'a> {
    match Datagram::parse(packet) {
        Ok(Datagram { envelope, .. }) if envelope.is_ipv4() != is_ipv4 => Incoming::Malformed,
        Ok(datagram @ Datagram { envelope, .. })
            if envelope.destination_port == ROCE_UDP_PORT && config.has_address(envelope.destination) =>
        {
            Incoming::Roce(datagram)
        }
        Ok(_) | Err(WireError::NotPlainUdp) => Incoming::Unrelated,
        Err(_) => Incoming::Malformed,
    }
}

fn of_arp(config: &EthernetConfig, message: &Arp) -> Incoming<'static> {
    let (address, mac) = (message.sender.into(), message.sender_mac);
    match (config.has_address(message.target.into()), message.is_request) {
        _ if config.has_address(address) => of_claim_to_own_address(config, mac),
        (true, true) => Incoming::Question(Asker { address, mac }),
        (true, false) => Incoming::Answer(address, Some(mac)),
        (false, _) => Incoming::Overheard(address, mac),
    }
}

fn of_discovery(config: &EthernetConfig, message: &Discovery, sender: MacAddress) -> Incoming<'static> {
    let (target, mac) = (message.target.into(), message.mac.unwrap_or(sender));
    let is_direct = config.has_address(message.destination.into());
    match (message.kind, config.has_address(target)) {
        (DiscoveryKind::Solicitation, true) if config.has_address(message.source.into()) => {
            of_claim_to_own_address(config, mac)
        }
        (DiscoveryKind::Solicitation, true) if is_direct || message.destination == solicited_node(message.target) => {
            Incoming::Question(Asker { address: message.source.into(), mac })
        }
        (DiscoveryKind::Solicitation, _) => Incoming::Unrelated,
        (DiscoveryKind::Advertisement { .. }, true) => of_claim_to_own_address(config, mac),
        (DiscoveryKind::Advertisement { solicited: true }, false) if is_direct => Incoming::Answer(target, message.mac),
        (DiscoveryKind::Advertisement { .. }, false) => Incoming::Overheard(target, mac),
    }
}

/// A hub or a hairpin port sends the link's own frames back.
fn of_claim_to_own_address(config: &EthernetConfig, claimant: MacAddress) -> Incoming<'static> {
    if claimant == config.mac { Incoming::Unrelated } else { Incoming::Conflict(claimant) }
}
