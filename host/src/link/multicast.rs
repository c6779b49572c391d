//! The multicast groups of a software device on UDP.
//!
//! Towards a network they are IP multicast to port 4791, as RoCEv2 has it. The devices of one host also get each
//! other's packets inside one group on loopback, whatever the groups' families. That needs no port 4791, and tells no switch.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};

use socket2::{Domain, Socket, Type};
use verbcore_core::soft::Transmit;
use verbcore_core::types::{Gid, ProcessSlot, ROCE_UDP_PORT};
use verbcore_core::wire::{Datagram, Envelope, MAX_PACKET};

use super::socket::{HostAddresses, interface_index};

const ON_HOST: (Ipv4Addr, u16) = (Ipv4Addr::new(239, 255, 97, 255), ProcessSlot::SPARE_PORT);
/// On this host a packet follows its source, its group, its source port and its traffic class.
const PREFIX: usize = 16 + 16 + 2 + 1;
const LONGEST: usize = PREFIX + MAX_PACKET;
/// The datagrams that one call takes from each socket.
const BUDGET: usize = 64;
const RECEIVE_BUFFER: usize = 4 << 20;

pub(super) struct Multicast {
    /// The device's address, if its packets may leave this host.
    on_network: Option<IpAddr>,
    host: HostAddresses,
    sender: UdpSocket,
    /// It is open while the device is in any group.
    on_host: Option<UdpSocket>,
    groups: HashMap<Gid, Option<UdpSocket>>,
}

fn member_socket(group: SocketAddr, interface: IpAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(group), Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // A system that refuses the size keeps its own.
    _ = socket.set_recv_buffer_size(RECEIVE_BUFFER);
    match (group, interface) {
        (SocketAddr::V4(group), IpAddr::V4(own)) => {
            socket.bind(&group.into()).and_then(|()| socket.join_multicast_v4(group.ip(), &own))?
        }
        (SocketAddr::V6(group), _) => {
            let index = interface_index(interface);
            socket.bind(&SocketAddrV6::new(*group.ip(), group.port(), 0, index).into())?;
            socket.join_multicast_v6(group.ip(), index)?;
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    }
    Ok(socket.into())
}

impl Multicast {
    pub fn new(on_network: Option<IpAddr>) -> io::Result<Self> {
        let sender = Socket::from(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
        sender.set_multicast_if_v4(&Ipv4Addr::LOCALHOST)?;
        sender.set_nonblocking(true)?;
        Ok(Self {
            on_network,
            host: HostAddresses::read(),
            sender: sender.into(),
            on_host: None,
            groups: HashMap::new(),
        })
    }

    /// Whether the group's packets go to the network too.
    pub fn is_on_network(&self, group: Gid) -> bool {
        self.on_network.is_some_and(|own| own.is_ipv4() == group.is_ipv4())
    }

    /// Returns the sockets that it has opened.
    pub fn join(&mut self, group: Gid) -> io::Result<impl Iterator<Item = &UdpSocket>> {
        let own = self.on_network.filter(|_| self.is_on_network(group));
        let socket = own.map(|own| member_socket((group.to_ip(), ROCE_UDP_PORT).into(), own)).transpose()?;
        let is_first = self.on_host.is_none();
        if is_first {
            self.on_host = Some(member_socket(ON_HOST.into(), Ipv4Addr::LOCALHOST.into())?);
        }
        Ok(self.groups.entry(group).or_insert(socket).iter().chain(self.on_host.iter().filter(move |_| is_first)))
    }

    pub fn leave(&mut self, group: Gid) {
        self.groups.remove(&group);
        self.on_host.take_if(|_| self.groups.is_empty());
    }

    pub fn send_on_host(&self, packet: &Transmit<'_>) -> io::Result<()> {
        let (Envelope { source, destination, source_port, traffic_class, .. }, mut bytes) =
            (packet.envelope(), [0; LONGEST]);
        let (prefix, rest) = bytes.split_at_mut(PREFIX);
        let [high, low] = source_port.to_be_bytes();
        prefix.copy_from_slice(&[&source.octets()[..], &destination.octets(), &[high, low, traffic_class]].concat());
        let envelope = parse_on_host(prefix).ok_or(io::ErrorKind::InvalidInput)?.envelope;
        let length = packet.write(&envelope, rest).map_err(io::Error::other)?;
        self.sender.send_to(&bytes[..PREFIX + length], ON_HOST).map(drop)
    }

    /// Returns whether more may wait.
    pub fn receive(&self, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let Some(on_host) = &self.on_host else { return false };
        let mut has_more = drain(on_host, |from, bytes| {
            let datagram = parse_on_host(bytes).filter(|_| from.ip().is_loopback());
            datagram
                .filter(|datagram| self.groups.contains_key(&datagram.envelope.destination))
                .iter()
                .for_each(&mut *deliver);
        });
        for (group, socket) in self.groups.iter().filter_map(|(group, socket)| Some((*group, socket.as_ref()?))) {
            has_more |= drain(socket, |from, bytes| {
                let mut envelope = Envelope::new(from.ip().into(), group);
                envelope.source_port = from.port();
                // This host's own have come the other way.
                if !self.host.contains(from.ip()) {
                    deliver(&Datagram::from_socket(envelope, bytes));
                }
            });
        }
        has_more
    }
}

fn parse_on_host(bytes: &[u8]) -> Option<Datagram<'_>> {
    let (source, rest) = bytes.split_first_chunk()?;
    let (group, rest) = rest.split_first_chunk()?;
    let (&[high, low, traffic_class], packet) = rest.split_first_chunk()?;
    let mut envelope = Envelope::new(Gid::new(*source), Gid::new(*group));
    (envelope.source_port, envelope.traffic_class) = (u16::from_be_bytes([high, low]), traffic_class);
    Some(Datagram::new(envelope, packet))
}

fn drain(socket: &UdpSocket, mut take: impl FnMut(SocketAddr, &[u8])) -> bool {
    let mut bytes = [0; LONGEST];
    (0..BUDGET).all(|_| socket.recv_from(&mut bytes).map(|(length, from)| take(from, &bytes[..length])).is_ok())
}
