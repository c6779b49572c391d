//! Opens the software device on a UDP socket or on raw Ethernet.

mod ethernet;
mod pcap;
mod plain_udp;
mod socket;

use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI32, Ordering};

use pcap::Capture;
use plain_udp::PlainUdp;
use socket::Claim;
use verbcore_core::soft::{Limits, Link, SoftConfig, SoftDevice};
use verbcore_core::types::{GidEntry, Port, ROCE_UDP_PORT};

use crate::{Error, Options, PortInfo, Result, allocate, os, ports};

pub(crate) type HostedDevice = SoftDevice<'static, Box<dyn Link + Send>>;

/// A link, and a descriptor that is readable when packets wait on it.
type Connected = (Box<dyn Link + Send>, OwnedFd);

pub(crate) fn open(options: &Options) -> Result<(HostedDevice, OwnedFd)> {
    let (mut link, descriptor) = connect(options, Claim::StandardPort)?;
    note!(Info, "the software device has UDP port {}, MTU {}", link.port().udp_port, link.port().mtu);
    if let Some(path) = &options.pcap {
        link = Box::new(Capture::create(path, link)?);
    }
    Ok((create(link, options.limits, options)?, descriptor))
}

/// Describes its port without taking UDP port 4791 from a program that is starting.
pub(crate) fn survey(options: &Options) -> Result<Vec<PortInfo>> {
    let mut ports = ports::of_device(&create(connect(options, Claim::AnyPort)?.0, Limits::new(0, 0), options)?)?;
    for port in &mut ports {
        // Each device draws a new one.
        (port.node_guid, port.udp_port) = (None, ROCE_UDP_PORT);
    }
    Ok(ports)
}

fn create(link: Box<dyn Link + Send>, limits: Limits, options: &Options) -> Result<HostedDevice> {
    let mut config = SoftConfig::new(limits, os::random()?);
    (config.crc, config.hold_acks) = (crc32, options.hold_acks);
    Ok(SoftDevice::in_memory(allocate(limits.storage_size())?, &config, link)?)
}

fn connect(options: &Options, claim: Claim) -> Result<Connected> {
    if let Some(outcome) = ethernet::open(&options.device) {
        return outcome;
    }
    let (socket, port, entry) = socket::bind(options, claim)?;
    let set_up = || Error::io("set up the software device's socket");
    let descriptor = socket.try_clone().map_err(set_up())?.into();
    Ok((udp_link(socket, port, entry, options).map_err(set_up())?, descriptor))
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn udp_link(socket: UdpSocket, port: Port, entry: GidEntry, options: &Options) -> io::Result<Box<dyn Link + Send>> {
    #[cfg(target_os = "linux")]
    {
        verbcore_linux::prepare_socket(&socket)?;
        if options.batching {
            return Ok(Box::new(verbcore_linux::BatchedUdp::new(socket, port, entry, crc32, report)?));
        }
    }
    #[cfg(target_os = "macos")]
    os::forbid_fragments(&socket)?;
    Ok(Box::new(PlainUdp::new(socket, port, entry)?))
}

/// It uses the processor's carry-less multiply or CRC instructions, if it finds them at run time.
pub fn crc32(so_far: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    hasher.update(bytes);
    hasher.finalize()
}

/// A failure tends to repeat for every packet, so only a new kind is a warning.
fn report(error: &io::Error) {
    static LAST: AtomicI32 = AtomicI32::new(0);
    let code = error.raw_os_error().unwrap_or(-1);
    if LAST.swap(code, Ordering::Relaxed) == code {
        note!(Debug, "the software device's socket failed again: {error}");
    } else {
        note!(Warn, "the software device's socket failed: {error}");
    }
}
