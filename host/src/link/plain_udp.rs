//! A link that any system can run: one packet to a system call.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicI32, Ordering};

use socket2::SockRef;
use verbcore_core::soft::{Link, Payloads, Transmit, UnreachableSink};
use verbcore_core::types::{GidEntry, Instant, Port};
use verbcore_core::wire::{Datagram, Envelope, MAX_PACKET};
#[cfg(target_os = "linux")]
use verbcore_linux::ErrorQueue;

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
    icmp: ErrorQueue,
}

impl PlainUdp {
    pub fn new(socket: UdpSocket, port: Port, entry: GidEntry) -> io::Result<Self> {
        let (local, buffer) = (socket.local_addr()?, vec![0; MAX_PACKET].into());
        Ok(Self { icmp: ErrorQueue::new(&socket)?, socket, local, port, entry, buffer, marks: None, errors: 0 })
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
        let packet = &self.buffer[..length];
        let mut send = || self.icmp.send(|| self.socket.send_to(packet, to)).map(drop);
        match send() {
            #[cfg(target_os = "linux")]
            Err(error) if verbcore_linux::needs_fragments(&error, packet) => {
                report(&verbcore_linux::fragmented());
                verbcore_linux::send_in_fragments(&self.socket, send)
            }
            outcome => outcome,
        }
    }

    fn count(&mut self, error: &io::Error) {
        self.errors += 1;
        report(error);
    }
}

impl Link for PlainUdp {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == self.entry.slot.index).then(|| self.entry.clone())
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.icmp.start_receiving(&self.socket, now);
        for _ in 0..RECEIVE_BUDGET {
            match self.socket.recv_from(&mut self.buffer) {
                Ok((length, from)) => {
                    let mut envelope = Envelope::new(from.ip().into(), self.entry.slot.gid);
                    (envelope.source_port, envelope.destination_port) = (from.port(), self.local.port());
                    deliver(&Datagram::from_socket(envelope, &self.buffer[..length]));
                }
                Err(error) => {
                    if let Some(error) = self.icmp.receive_failed(&self.socket, now, error) {
                        self.count(&error);
                    }
                    return false;
                }
            }
        }
        true
    }

    fn report_unreachable(&mut self, now: Instant, sink: UnreachableSink<'_, '_>) {
        self.icmp.report(now, sink);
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

    fn flush(&mut self, now: Instant, _payloads: Payloads<'_>) -> Option<Instant> {
        self.icmp.deadline(now)
    }

    fn errors(&self) -> u64 {
        self.errors
    }
}

/// Other systems tell an unconnected socket of no ICMP error.
#[cfg(not(target_os = "linux"))]
struct ErrorQueue;

#[cfg(not(target_os = "linux"))]
impl ErrorQueue {
    fn new(_: &UdpSocket) -> io::Result<Self> {
        Ok(Self)
    }

    fn send<T>(&mut self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        call()
    }

    fn start_receiving(&mut self, _: &UdpSocket, _: Instant) {}

    fn receive_failed(&mut self, _: &UdpSocket, _: Instant, error: io::Error) -> Option<io::Error> {
        (error.kind() != ErrorKind::WouldBlock).then_some(error)
    }

    fn report(&mut self, _: Instant, _: UnreachableSink<'_, '_>) {}

    fn deadline(&self, _: Instant) -> Option<Instant> {
        None
    }
}

/// A failure tends to repeat for every packet, so only a new kind is a warning.
pub(super) fn report(error: &io::Error) {
    static LAST: AtomicI32 = AtomicI32::new(0);
    let code = error.raw_os_error().unwrap_or(-1);
    if code == libc::EMSGSIZE {
        // That is how a probe finds the MTU.
        note!(Debug, "a packet was longer than the MTU of its path");
    } else if LAST.swap(code, Ordering::Relaxed) == code {
        note!(Debug, "the software device's socket failed again: {error}");
    } else {
        note!(Warn, "the software device's socket failed: {error}");
    }
}
