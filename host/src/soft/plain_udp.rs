//! A link that any system can run: one packet to a system call.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use socket2::SockRef;
use verbcore_core::soft::{Link, Transmit};
use verbcore_core::types::{GidEntry, Instant, Port};
use verbcore_core::wire::{Datagram, Envelope, MAX_PACKET};

const RECEIVE_BUDGET: usize = 32;

pub(super) struct PlainUdp {
    socket: UdpSocket,
    local: SocketAddr,
    port: Port,
    entry: GidEntry,
    buffer: Box<[u8]>,
    /// The traffic class and the hop limit that the socket has now.
    marks: Option<(u8, u8)>,
    errors: u64,
}

impl PlainUdp {
    pub fn new(socket: UdpSocket, port: Port, entry: GidEntry) -> io::Result<Self> {
        let (local, buffer) = (socket.local_addr()?, vec![0; MAX_PACKET].into());
        Ok(Self { socket, local, port, entry, buffer, marks: None, errors: 0 })
    }

    fn try_send(&mut self, packet: &Transmit<'_>) -> io::Result<()> {
        let envelope = packet.envelope();
        let (class, hops) = (envelope.traffic_class, envelope.hop_limit);
        if self.marks != Some((class, hops)) {
            let socket = SockRef::from(&self.socket);
            if self.local.is_ipv4() {
                socket.set_tos_v4(class.into()).and(socket.set_ttl_v4(hops.into()))?;
            } else {
                socket.set_tclass_v6(class.into()).and(socket.set_unicast_hops_v6(hops.into()))?;
            }
            self.marks = Some((class, hops));
        }
        let length = packet.write(&envelope, &mut self.buffer).map_err(|_| ErrorKind::InvalidInput)?;
        // Starting from the local address keeps its scope, which a link-local peer needs.
        let mut to = self.local;
        to.set_ip(envelope.destination.to_ip());
        to.set_port(envelope.destination_port);
        self.socket.send_to(&self.buffer[..length], to).map(drop)
    }

    fn count(&mut self, error: &io::Error) {
        self.errors += 1;
        super::report(error);
    }
}

impl Link for PlainUdp {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == self.entry.slot.index).then(|| self.entry.clone())
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        for _ in 0..RECEIVE_BUDGET {
            match self.socket.recv_from(&mut self.buffer) {
                Ok((length, from)) => {
                    let mut envelope = Envelope::new(from.ip().into(), self.entry.slot.gid);
                    (envelope.source_port, envelope.destination_port) = (from.port(), self.local.port());
                    deliver(&Datagram::from_socket(envelope, &self.buffer[..length]));
                }
                Err(error) => {
                    if error.kind() != ErrorKind::WouldBlock {
                        self.count(&error);
                    }
                    return false;
                }
            }
        }
        true
    }

    fn is_ready(&mut self) -> bool {
        let mut writable = [rustix::event::PollFd::new(&self.socket, rustix::event::PollFlags::OUT)];
        crate::os::sleep_on(&mut writable, std::time::Duration::ZERO);
        !writable[0].revents().is_empty()
    }

    fn send(&mut self, _now: Instant, packet: &Transmit<'_>) {
        if let Err(error) = self.try_send(packet) {
            self.count(&error);
        }
    }

    fn errors(&self) -> u64 {
        self.errors
    }
}
