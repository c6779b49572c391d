//! The UDP link of a process that shares its address with others. A GID and a QPN are enough to reach it.
//!
//! Each process has a [`ProcessSlot`], which is in its QPNs and gives its UDP port. On one host packets go straight
//! there. From other hosts they come to port 4791, whose holder [forwards](forwarder) them.

mod direct;
mod directory;
mod forwarder;
mod greeting;
mod site;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use direct::DirectPeers;
pub use directory::PortClaim;
use forwarder::Forwarder;
use greeting::Greeting;
pub use greeting::PeerWatch;
pub use site::{Reach, Site};
use verbcore_core::qp::Path;
use verbcore_core::soft::{Link, Payloads, Transmit, UnreachableSink};
use verbcore_core::types::{Gid, GidEntry, Instant, Mtu, Port, ProcessSlot, Qpn, ROCE_UDP_PORT, Transport};
use verbcore_core::wire::{Datagram, MAX_PACKET};
use verbcore_linux::BatchedUdp;

use super::socket::{self, Claim, HostAddresses};
use super::udp::crc32;
use super::{OpenLink, plain_udp};
use crate::fork::CloseInChild;
use crate::{Error, Options, Result, os};

struct SharedLink {
    udp: BatchedUdp,
    neighbours: Neighbours,
    slot: ProcessSlot,
    /// Tells this process from the next in its slot.
    incarnation: u64,
    /// Packets for other hosts, which a closed process does not send.
    refused: u64,
    _forwarder: Option<Forwarder>,
}

/// Whom the link hears, and how it reaches them.
struct Neighbours {
    own: Gid,
    host: HostAddresses,
    reach: Reach,
    direct: DirectPeers,
    /// What the packets of one batch have earned.
    greetings: Vec<(Greeting, SocketAddr)>,
}

pub(crate) fn open(options: &Options, site: &Site) -> Result<(OpenLink, ProcessSlot)> {
    let ((socket, mut port, entry), slot) = take_slot(options, site.address)?;
    let set_up = || Error::io("set up the software device's socket");
    let (descriptor, inherited) = (socket.try_clone().map_err(set_up())?.into(), CloseInChild::new(&socket));
    verbcore_linux::prepare_socket(&socket).map_err(set_up())?;
    if site.reach == Reach::Host {
        // A sandbox may lack filters. The check of each packet's source remains.
        _ = verbcore_linux::admit_only_loopback(&socket);
        port.mtu = os::interface_mtu(&socket, "lo").ok().and_then(Mtu::for_interface).unwrap_or(port.mtu);
    }
    let forwarder = (site.reach == Reach::Network).then(|| Forwarder::start(site.address, slot)).transpose()?;
    let link = SharedLink {
        neighbours: Neighbours {
            own: entry.slot.gid,
            host: HostAddresses::read(),
            reach: site.reach,
            direct: DirectPeers::default(),
            greetings: Vec::new(),
        },
        udp: BatchedUdp::new(socket, port, entry, crc32, plain_udp::report).map_err(set_up())?,
        slot,
        incarnation: u64::from_ne_bytes(os::random()?),
        refused: 0,
        _forwarder: forwarder,
    };
    Ok((OpenLink { inherited, link: Box::new(link), descriptor }, slot))
}

/// It starts at a random one, so that a new process seldom gets the packets of one that has just ended.
fn take_slot(options: &Options, address: IpAddr) -> Result<((UdpSocket, Port, GidEntry), ProcessSlot)> {
    let (mut options, [first]) = (options.clone(), os::random()?);
    for slot in (0..=u8::MAX).filter_map(|step| ProcessSlot::new(step.wrapping_add(first))) {
        options.address = (address, slot.udp_port()).into();
        match socket::bind(&options, Claim::AnyPort) {
            Err(Error::Io { error, .. }) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return Ok((bound?, slot)),
        }
    }
    let full = format!("{} processes have the device open, which is all that one address allows", ProcessSlot::COUNT);
    Err(Error::io(format_args!("open the device on {address}"))(io::Error::new(ErrorKind::ResourceBusy, full)))
}

impl Neighbours {
    #[inline]
    fn is_on_host(&self, gid: Gid) -> bool {
        gid == self.own || self.host.contains(gid.to_ip())
    }

    #[inline]
    fn admit(&mut self, now: Instant, datagram: &Datagram<'_>, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        let (source, port) = (datagram.envelope.source, datagram.envelope.source_port);
        if source != self.own || port == ROCE_UDP_PORT || Greeting::is_one(datagram.payload) {
            self.admit_other(now, datagram, deliver);
        } else {
            deliver(datagram);
        }
    }

    #[inline(never)]
    fn admit_other(&mut self, now: Instant, datagram: &Datagram<'_>, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        let is_forwarded = (datagram.envelope.source, datagram.envelope.source_port) == (self.own, ROCE_UDP_PORT);
        let Some(datagram) = (if is_forwarded { forwarder::unwrap(datagram.payload) } else { Some(*datagram) }) else {
            return;
        };
        let is_on_host = self.is_on_host(datagram.envelope.source);
        if !is_on_host && self.reach == Reach::Host {
            return;
        }
        let from = SocketAddr::new(datagram.envelope.source.to_ip(), datagram.envelope.source_port);
        match Greeting::parse(datagram.payload) {
            Some((Greeting::Hello, _)) => self.greetings.push((Greeting::Welcome, from)),
            Some((Greeting::Welcome, _)) => self.direct.welcomed_by(from, now),
            None => {
                let greets = !is_on_host && self.reach == Reach::Network && self.direct.heard_from(from, now);
                self.greetings.extend(greets.then_some((Greeting::Hello, from)));
                deliver(&datagram);
            }
        }
    }
}

impl SharedLink {
    /// `None` for a packet that must not leave, or that no process could take.
    #[inline(never)]
    fn port_for(&mut self, now: Instant, packet: &Transmit<'_>) -> Option<u16> {
        let (envelope, receiver) = (packet.envelope(), packet.receiver());
        if self.neighbours.is_on_host(envelope.destination) {
            if envelope.destination_port != ROCE_UDP_PORT {
                return Some(envelope.destination_port);
            }
            if receiver != Qpn::MANAGEMENT {
                // Soft-RoCE's QPNs are below those of any slot.
                return Some(ProcessSlot::of_qpn(receiver).map_or(ROCE_UDP_PORT, ProcessSlot::udp_port));
            }
            let mut bytes = [0; MAX_PACKET];
            let length = packet.write(&envelope, &mut bytes).ok()?;
            return directory::process_for(&bytes[..length], envelope.destination.to_ip(), self.slot)
                .map(ProcessSlot::udp_port);
        }
        if self.neighbours.reach == Reach::Host {
            if self.refused == 0 {
                let peer = envelope.destination.to_ip();
                note!(
                    Warn,
                    "the device is closed to other hosts, such as {peer}; open it with `verbcore run --interface NAME`"
                );
            }
            self.refused += 1;
            return None;
        }
        // A packet that takes the shorter way may pass the one before it, which UC would not repair.
        let slot = ProcessSlot::of_qpn(receiver).filter(|_| packet.transport() != Some(Transport::Uc));
        let direct = slot.map(|slot| SocketAddr::new(envelope.destination.to_ip(), slot.udp_port()));
        Some(
            direct
                .filter(|peer| self.neighbours.direct.reaches(*peer, now))
                .map_or(envelope.destination_port, |peer| peer.port()),
        )
    }
}

impl Link for SharedLink {
    fn port(&self) -> Port {
        self.udp.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.udp.gid(index)
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let has_more = self.udp.receive(now, &mut |datagram| self.neighbours.admit(now, datagram, deliver));
        while let Some((greeting, to)) = self.neighbours.greetings.pop() {
            self.udp.send_datagram(&greeting.to_bytes(self.incarnation), to);
        }
        has_more
    }

    fn report_unreachable(&mut self, now: Instant, sink: UnreachableSink<'_, '_>) {
        self.udp.report_unreachable(now, sink);
    }

    fn is_ready(&mut self) -> bool {
        self.udp.is_ready()
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        let envelope = packet.envelope();
        if envelope.destination == self.neighbours.own && envelope.destination_port != ROCE_UDP_PORT {
            self.udp.send(now, packet);
        } else if let Some(port) = self.port_for(now, packet) {
            self.udp.send(now, &packet.to_port(port));
        }
    }

    fn is_mid_batch(&self) -> bool {
        self.udp.is_mid_batch()
    }

    fn room_in_batch(&self) -> u32 {
        self.udp.room_in_batch()
    }

    fn flush(&mut self, now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        self.udp.flush(now, payloads)
    }

    fn errors(&self) -> u64 {
        self.udp.errors() + self.refused
    }

    /// A process on this host is like this one, so both do all that a handshake would agree on.
    fn complete_path(&self, mut path: Path, peer: Qpn) -> Path {
        if let Some(slot) = ProcessSlot::of_qpn(peer).filter(|_| self.neighbours.is_on_host(path.destination)) {
            (path.udp_port, path.fixed_ipv4_id) = (slot.udp_port(), true);
            path.receive_buffer = self.udp.port().receive_buffer;
        }
        path
    }
}
