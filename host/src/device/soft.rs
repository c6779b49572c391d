//! Opens the software device on a UDP socket or on raw Ethernet.

use std::fmt::Display;
use std::net::Ipv4Addr;

use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};
use verbcore_core::types::ROCE_UDP_PORT;
#[cfg(target_os = "linux")]
use {
    crate::link::shared::{self, Reach, Site},
    verbcore_core::types::ProcessSlot,
};

use super::backend::{Backend, HostedDevice, Opened};
use super::ports::{self, PortInfo};
use crate::link::pcap::Capture;
use crate::link::socket::Claim;
use crate::link::{LinkSelector, OpenLink, ethernet, udp};
use crate::{DeviceChoice, Faults, Links, Options, Reactor, Result, memory, os};

/// The window of 1 Gbit/s at 60 ms. Memory is touched only as it is used.
const EARLY_PACKETS: u32 = 8192;

/// `because` says why it is not an RDMA device.
pub(crate) fn open(options: &Options, because: Option<&dyn Display>) -> Result<Opened> {
    open_on(open_link(options, Claim::StandardPort)?, options, because, |_, _| ())
}

/// One that may use only the shm link. Its UDP port on loopback gives it an address, and carries nothing.
pub(crate) fn open_for_shm(options: &Options) -> Result<Opened> {
    let (address, links) = ((Ipv4Addr::LOCALHOST, 0).into(), Links::SHM);
    let options = &Options { device: DeviceChoice::Soft, address, links, ..options.clone() };
    open_on(open_link(options, Claim::AnyPort)?, options, Some(&"for shared memory on this host"), |_, _| ())
}

#[cfg(target_os = "linux")]
pub(crate) fn open_shared(options: &Options, site: &Site) -> Result<(Opened, ProcessSlot)> {
    let (link, slot) = shared::open(options, site)?;
    let opened = open_on(link, options, None, |link, config| {
        link.is_on_network &= site.reach != Reach::Host;
        link.shm.iter_mut().for_each(|shm| shm.has_process_slots = true);
        (config.process_slot, config.acts_as_nic) = (Some(slot), true);
    });
    Ok((opened?, slot))
}

fn open_on(
    OpenLink { descriptor, link, inherited }: OpenLink,
    options: &Options,
    because: Option<&dyn Display>,
    adjust: impl FnOnce(&mut LinkSelector, &mut SoftConfig),
) -> Result<Opened> {
    note!(Info, "the software device has UDP port {}, MTU {}", link.port().udp_port, link.port().mtu);
    let capture = options.pcap.as_deref().map(Capture::create).transpose()?;
    // Raw frames are asked for by name, so no other link stands in for them.
    let is_raw = matches!(options.device, DeviceChoice::SoftEthernet { .. });
    let mut link = LinkSelector::new(link, if is_raw { Links::DIRECT } else { options.links }, capture, options.faults);
    let mut config = software_config(options, os::random()?);
    if !link.has_multicast() {
        config.limits.attachments = 0;
    }
    adjust(&mut link, &mut config);
    let device = Backend::Soft(create(link, &config)?);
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
    let config = SoftConfig::new(Limits::new(0, 0), os::random()?);
    let mut ports =
        ports::of_device(&create(LinkSelector::new(link, Links::DIRECT, None, Faults::default()), &config)?)?;
    for port in &mut ports {
        // Each device draws a new one.
        (port.node_guid, port.udp_port) = (None, ROCE_UDP_PORT);
    }
    Ok(ports)
}

/// The settings that a hosted software device has.
pub fn software_config(options: &Options, seed: [u8; 16]) -> SoftConfig {
    let mut limits = options.limits;
    (limits.peers, limits.early_packets) = (limits.peers.max(limits.qps), limits.early_packets.max(EARLY_PACKETS));
    let mut config = SoftConfig::new(limits, seed);
    (config.crc, config.hold_acks) = (udp::crc32, options.hold_acks);
    // The progress thread sends what is still held when the program turns to other work.
    config.hold_posts = options.batching
        && options.hold_acks
        && options.reactor.as_ref().map_or(options.progress_thread, Reactor::has_thread);
    config
}

fn create(link: LinkSelector, config: &SoftConfig) -> Result<HostedDevice> {
    Ok(SoftDevice::in_memory(memory::reserve(config.limits.storage_size())?, config, link)?)
}

fn open_link(options: &Options, claim: Claim) -> Result<OpenLink> {
    ethernet::open(&options.device).unwrap_or_else(|| udp::open(options, claim))
}
