//! What `verbcore::Context` gives its software device, for work that needs a link of its own.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::Result;
use socket2::SockRef;
use verbcore::allocate;
use verbcore::internal::{crc32, software_config};
use verbcore_core::soft::{Link, SoftDevice};
use verbcore_core::types::{GidEntry, LinkLayer, Mtu, Port, RoceVersion};
use verbcore_linux::BatchedUdp;

use super::meeting::options;

pub fn device<L: Link>(link: L, seed: u8) -> Result<SoftDevice<'static, L>> {
    let config = software_config(&options(), [seed; 16]);
    Ok(SoftDevice::in_memory(allocate(config.limits.storage_size())?, &config, link)?)
}

pub fn port() -> Port {
    Port::new(LinkLayer::Ethernet, Mtu::B4096)
}

pub fn gid(address: Ipv4Addr) -> GidEntry {
    let mut entry = GidEntry::new(0, std::net::IpAddr::from(address).into());
    entry.slot.version = Some(RoceVersion::V2);
    entry
}

/// A socket on loopback with the default buffers, and how many bytes of packets it holds.
pub fn socket() -> Result<(UdpSocket, usize)> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_nonblocking(true)?;
    // It also spares the kernel the choice of an IPv4 ID, which bare UDP must not pay for alone.
    verbcore_linux::prepare_socket(&socket)?;
    let settings = SockRef::from(&socket);
    settings.set_recv_buffer_size(options().socket_buffer)?;
    settings.set_send_buffer_size(options().socket_buffer)?;
    let room = settings.recv_buffer_size()? / 2;
    Ok((socket, room))
}

pub fn udp_link() -> Result<BatchedUdp> {
    let ((socket, room), mut port) = (socket()?, port());
    (port.udp_port, port.receive_buffer) = (socket.local_addr()?.port(), Some(room.try_into()?));
    Ok(BatchedUdp::new(socket, port, gid(Ipv4Addr::LOCALHOST), crc32, |error| eprintln!("the socket failed: {error}"))?)
}

#[test]
fn every_socket_has_the_options_of_the_device() {
    use rustix::net::sockopt::{Ipv4PathMtuDiscovery, ip_mtu_discover};
    assert_eq!(ip_mtu_discover(socket().unwrap().0), Ok(Ipv4PathMtuDiscovery::DO));
}
