//! Binds the software device's socket, and describes it as a port.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;

use if_addrs::{IfAddr, Interface};
use socket2::SockRef;
use verbcore_core::types::{GidEntry, LinkLayer, Mtu, Name, Port, ROCE_UDP_PORT, RoceVersion};

use crate::{DeviceChoice, Error, Options, Result, os};

/// That of a packet which names none.
const HOP_LIMIT: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claim {
    StandardPort,
    AnyPort,
}

pub(super) fn bind(options: &Options, claim: Claim) -> Result<(UdpSocket, Port, GidEntry)> {
    let mut address = options.address;
    let ip = if let DeviceChoice::SoftAt(ip) = options.device { ip } else { address.ip() };
    address.set_ip(ip.to_canonical());
    if address.ip().is_unspecified() || address.ip().is_multicast() || is_broadcast(address.ip()) {
        // The ICRC covers the source address, so the kernel cannot be left to choose it.
        let (value, expected) = (address.ip().to_string(), "one address of this machine");
        return Err(Error::Setting { name: "the software device's address", value, expected });
    }
    let socket = match options.udp_ports.clone().filter(|_| address.port() == 0 && claim == Claim::StandardPort) {
        Some(ports) => {
            let (first, last, ip) = (*ports.start(), *ports.end(), address.ip());
            let with_port = |port| {
                address.set_port(port);
                address
            };
            let bound = UdpSocket::bind(ports.map(with_port).collect::<Vec<_>>().as_slice());
            bound.map_err(Error::io(format_args!(
                "bind a UDP port from {first} to {last} (VERBCORE_UDP_PORT) on {ip}"
            )))?
        }
        None => bind_port(address, claim).map_err(Error::io(format_args!("bind UDP {address}")))?,
    };
    describe(&socket, options).map(|(port, entry)| (socket, port, entry)).map_err(Error::io("set up a UDP socket"))
}

/// A socket can bind one, and then sends from some other address.
fn is_broadcast(address: IpAddr) -> bool {
    let IpAddr::V4(address) = address else { return false };
    let ends_its_subnet = |interface: &Interface| match &interface.addr {
        IfAddr::V4(own) => own.prefixlen < 31 && own.ip | !own.netmask == address,
        IfAddr::V6(_) => false,
    };
    address.is_broadcast() || if_addrs::get_if_addrs().is_ok_and(|interfaces| interfaces.iter().any(ends_its_subnet))
}

fn bind_port(address: SocketAddr, claim: Claim) -> io::Result<UdpSocket> {
    if address.port() != 0 || claim == Claim::AnyPort || is_on_roce_nic(address.ip()) {
        return UdpSocket::bind(address);
    }
    let mut standard = address;
    standard.set_port(ROCE_UDP_PORT);
    match UdpSocket::bind(standard) {
        Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
            UdpSocket::bind(address)
        }
        other => other,
    }
}

/// Such a NIC takes packets for port 4791 in hardware, though the kernel lets a socket bind it.
fn is_on_roce_nic(address: IpAddr) -> bool {
    interface_of(address).is_some_and(|(name, _)| has_rdma_below(&Path::new("/sys/class/net").join(name), 4))
}

/// VLANs, bonds and bridges link to the interfaces that they are made of as `lower_NAME`.
fn has_rdma_below(interface: &Path, depth: u32) -> bool {
    let entries = || interface.read_dir().into_iter().flatten().flatten();
    let is_lower = |entry: &std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"lower_");
    interface.join("device/infiniband").exists()
        || (depth > 0 && entries().filter(is_lower).any(|lower| has_rdma_below(&lower.path(), depth - 1)))
}

fn describe(socket: &UdpSocket, options: &Options) -> io::Result<(Port, GidEntry)> {
    socket.set_nonblocking(true)?;
    let local = socket.local_addr()?;
    let mut entry = GidEntry::new(0, local.ip().into());
    entry.slot.version = Some(RoceVersion::V2);
    let mut mtu = Mtu::default();
    // A sandbox may hide the interfaces. The default MTU fits any Ethernet.
    if let Some((interface, prefix_length)) = interface_of(local.ip()) {
        mtu = os::interface_mtu(socket, &interface).map_or(mtu, |bytes| Mtu::for_interface(bytes).unwrap_or(Mtu::B256));
        (entry.interface, entry.prefix_length) = (Some(Name::new(&interface)), Some(prefix_length));
    }
    // Only multicast needs these.
    _ = match local {
        SocketAddr::V4(_) => socket.set_multicast_ttl_v4(HOP_LIMIT),
        SocketAddr::V6(_) => {
            let socket = SockRef::from(socket);
            socket.set_multicast_if_v6(interface_index(local.ip())).and(socket.set_multicast_hops_v6(HOP_LIMIT))
        }
    };
    let mut port = Port::new(LinkLayer::Ethernet, mtu);
    port.udp_port = local.port();
    port.receive_buffer = Some(size_buffers(&SockRef::from(socket), options.socket_buffer)?);
    Ok((port, entry))
}

/// Returns how many bytes of packets the receive buffer holds.
fn size_buffers(socket: &SockRef<'_>, wanted: usize) -> io::Result<u32> {
    // Linux caps a size that is too large, and macOS refuses it.
    let sizes = || std::iter::successors(Some(wanted.min(1 << 30)), |size| (*size > 4096).then_some(size / 2));
    sizes().find(|size| socket.set_recv_buffer_size(*size).is_ok());
    sizes().find(|size| socket.set_send_buffer_size(*size).is_ok());
    // The kernel charges a packet up to twice its size.
    Ok(u32::try_from(socket.recv_buffer_size()? / 2).unwrap_or(u32::MAX))
}

/// The name of the interface that has an address, and the length of its subnet's prefix.
fn interface_of(address: IpAddr) -> Option<(String, u8)> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    // All of 127/8 can be bound, though only 127.0.0.1 is listed.
    let is_its_loopback =
        |interface: &&Interface| address.is_loopback() && interface.is_loopback() && interface.ip().is_ipv4();
    let interface = interfaces.iter().find(|interface| interface.ip() == address);
    let interface = interface.or_else(|| interfaces.iter().find(is_its_loopback))?;
    let prefix_length = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    Some((interface.name.clone(), prefix_length))
}

/// 0 if no interface has the address.
pub(super) fn interface_index(address: IpAddr) -> u32 {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.iter().find(|interface| interface.ip() == address).and_then(|interface| interface.index).unwrap_or(0)
}

/// This host's addresses, as they were when it was read.
#[derive(Debug)]
pub struct HostAddresses(Vec<IpAddr>);

impl HostAddresses {
    /// A sandbox may hide all but loopback.
    pub fn read() -> Self {
        Self(if_addrs::get_if_addrs().unwrap_or_default().iter().map(Interface::ip).collect())
    }

    /// Whether packets to this address stay here.
    pub fn contains(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.0.contains(&address)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_rdma_nic_is_found_below_a_vlan_on_a_bond() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        for path in
            ["vlan/lower_bond/lower_nic/device/infiniband", "plain/device/net", "plain/upper_x/device/infiniband"]
        {
            std::fs::create_dir_all(at(path)).unwrap();
        }
        assert_eq!(["vlan", "plain", "absent"].map(|name| super::has_rdma_below(&at(name), 4)), [true, false, false]);
    }
}
