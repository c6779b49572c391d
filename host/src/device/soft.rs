//! Opens the software device on a UDP socket or on raw Ethernet.

use std::fmt::Display;

use verbcore_core::soft::{Limits, Link, SoftConfig, SoftDevice};
use verbcore_core::types::ROCE_UDP_PORT;

use super::backend::{Backend, HostedDevice, Opened};
use super::ports::{self, PortInfo};
use crate::link::pcap::Capture;
use crate::link::socket::Claim;
use crate::link::{OpenLink, ethernet, udp};
use crate::{Options, Result, memory, os};

/// Several full windows on a local network.
const EARLY_PACKETS: u32 = 1024;

/// `because` says why it is not an RDMA device.
pub(crate) fn open(options: &Options, because: Option<&dyn Display>) -> Result<Opened> {
    let OpenLink { descriptor, mut link, inherited } = open_link(options, Claim::StandardPort)?;
    note!(Info, "the software device has UDP port {}, MTU {}", link.port().udp_port, link.port().mtu);
    if let Some(path) = &options.pcap {
        link = Box::new(Capture::create(path, link)?);
    }
    let mut limits = options.limits;
    (limits.peers, limits.early_packets) = (limits.peers.max(limits.qps), limits.early_packets.max(EARLY_PACKETS));
    let device = Backend::Soft(create(link, limits, options)?);
    let description = describe(&device, because);
    Ok(Opened::new(device, descriptor, description, Some(inherited)))
}

pub(crate) fn describe(device: &Backend, because: Option<&dyn Display>) -> String {
    let address = ports::of_device(&**device).into_iter().flatten().flat_map(|port| port.gids).next();
    let address = address.map(|entry| format!(" on {}", entry.slot.gid.to_ip())).unwrap_or_default();
    format!("the software device{address}{}", because.map(|reason| format!(" ({reason})")).unwrap_or_default())
}

/// Describes its port without taking UDP port 4791 from a program that is starting.
pub(crate) fn survey(options: &Options) -> Result<Vec<PortInfo>> {
    let OpenLink { link, .. } = open_link(options, Claim::AnyPort)?;
    let mut ports = ports::of_device(&create(link, Limits::new(0, 0), options)?)?;
    for port in &mut ports {
        // Each device draws a new one.
        (port.node_guid, port.udp_port) = (None, ROCE_UDP_PORT);
    }
    Ok(ports)
}

fn create(link: Box<dyn Link + Send>, limits: Limits, options: &Options) -> Result<HostedDevice> {
    let mut config = SoftConfig::new(limits, os::random()?);
    (config.crc, config.hold_acks) = (udp::crc32, options.hold_acks);
    Ok(SoftDevice::in_memory(memory::reserve(limits.storage_size())?, &config, link)?)
}

fn open_link(options: &Options, claim: Claim) -> Result<OpenLink> {
    ethernet::open(&options.device).unwrap_or_else(|| udp::open(options, claim))
}
