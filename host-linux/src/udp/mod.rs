//! RoCEv2 over an unprivileged UDP socket, many packets to a system call.

mod error_queue;
mod fused_crc;
mod incoming;
mod outgoing;
mod ring;
mod splice;
mod sys;

use std::net::{SocketAddr, UdpSocket};
use std::{fmt, io};

pub use error_queue::ErrorQueue;
use incoming::Incoming;
use outgoing::Outgoing;
use socket2::{SockFilter, SockRef};
use verbcore_core::soft::{Link, Payloads, Transmit, UnreachableSink};
use verbcore_core::types::{GidEntry, Instant, Port, Transport};
use verbcore_core::wire::{Crc32, Datagram, Opcode};

use crate::socket::set_option;

/// Sets the options without which a socket cannot talk to other RoCEv2 devices.
///
/// The socket must also stay unconnected, or its IPv4 IDs cannot be predicted.
pub fn prepare_socket(socket: &UdpSocket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv4() {
        // The ICRC covers the ID. This makes it 0, counting up within a segmented send.
        set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)
    } else {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)?;
        // RoCEv2 sends no UDP checksum. A sandbox may lack the option, and verbcore's own packets pass without it.
        let _ = set_option(socket, libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, 1);
        Ok(())
    }
}

/// Makes the kernel drop all that has not come through the loopback interface, whatever its source address says.
pub fn admit_only_loopback(socket: &UdpSocket) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, if_not: u8, value: u32| SockFilter::new(code as u16, 0, if_not, value);
    SockRef::from(socket).attach_filter(&[
        step(BPF_LD | BPF_W | BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_HATYPE) as u32),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::ARPHRD_LOOPBACK.into()),
        step(BPF_RET | BPF_K, 0, u32::MAX),
        step(BPF_RET | BPF_K, 0, 0),
    ])
}

/// Sends a packet that the path's MTU has become too small for, as IP fragments. A software device's socket puts them
/// together again. Any other receiver drops them, and is no worse off.
#[cold]
pub fn send_in_fragments<T>(socket: &UdpSocket, send: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (level, name, [allow, forbid]) = match socket.local_addr()? {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, [libc::IP_PMTUDISC_WANT, libc::IP_PMTUDISC_DO]),
        SocketAddr::V6(_) => {
            (libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, [libc::IPV6_PMTUDISC_WANT, libc::IPV6_PMTUDISC_DO])
        }
    };
    set_option(socket, level, name, allow)?;
    let outcome = send();
    set_option(socket, level, name, forbid).and(outcome)
}

/// Whether a packet that has failed with `error` is one for [`send_in_fragments`]. A datagram is not: it may be
/// a probe of the MTU, and no connection depends on it.
pub fn needs_fragments(error: &io::Error, packet: &[u8]) -> bool {
    error.raw_os_error() == Some(libc::EMSGSIZE)
        && packet.first().is_some_and(|opcode| Opcode(*opcode).transport() != Some(Transport::Ud))
}

/// What to tell the user when it has.
pub fn fragmented() -> io::Error {
    io::Error::other("a path's MTU has shrunk below its connection's, so packets go as IP fragments; connect again")
}

/// Counts what a socket refused, and tells its owner.
struct Failures {
    icmp: ErrorQueue,
    count: u64,
    report: fn(&io::Error),
}

impl Failures {
    fn add(&mut self, packets: usize, error: &io::Error) {
        self.count += packets as u64;
        (self.report)(error);
    }
}

/// A [`Link`] that segments its sends and coalesces its receives in the kernel (GSO and GRO).
/// Where the kernel or the route cannot, it still passes several packets to each call.
pub struct BatchedUdp {
    socket: UdpSocket,
    port: Port,
    entry: GidEntry,
    outgoing: Outgoing,
    incoming: Incoming,
    failures: Failures,
}

impl BatchedUdp {
    /// `socket` is bound to the address in `entry`, and has been through [`prepare_socket`].
    /// `report` hears of each failure to send or receive.
    pub fn new(socket: UdpSocket, port: Port, entry: GidEntry, crc: Crc32, report: fn(&io::Error)) -> io::Result<Self> {
        let local = socket.local_addr()?;
        let segments = set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        // Without it, the kernel splits what was sent as one, and all else stays the same.
        let _ = set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, 1);
        let (outgoing, incoming) = (Outgoing::new(local, segments, crc), Incoming::new(local));
        let failures = Failures { icmp: ErrorQueue::new(&socket)?, count: 0, report };
        Ok(Self { socket, port, entry, outgoing, incoming, failures })
    }

    /// Whether the last long run of a stream went to the kernel without a copy.
    #[doc(hidden)]
    pub fn is_splicing(&self) -> bool {
        self.outgoing.is_splicing()
    }

    /// Sends something that is no packet, at once or not at all.
    pub fn send_datagram(&mut self, bytes: &[u8], to: SocketAddr) {
        _ = self.failures.icmp.send(|| self.socket.send_to(bytes, to));
    }
}

impl Link for BatchedUdp {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == self.entry.slot.index).then(|| self.entry.clone())
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.incoming.receive(&self.socket, now, deliver, &mut self.failures)
    }

    fn report_unreachable(&mut self, now: Instant, sink: UnreachableSink<'_, '_>) {
        self.failures.icmp.report(now, sink);
    }

    fn is_ready(&mut self) -> bool {
        self.outgoing.has_room() || self.outgoing.flush(&self.socket, &mut self.failures)
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.outgoing.push(now, packet, &self.socket, &mut self.failures);
    }

    fn is_mid_batch(&self) -> bool {
        self.outgoing.is_mid_run()
    }

    fn room_in_batch(&self) -> u32 {
        self.outgoing.room_in_run()
    }

    fn flush(&mut self, now: Instant, _payloads: Payloads<'_>) -> Option<Instant> {
        const SOCKET_FULL: std::time::Duration = std::time::Duration::from_micros(50);
        if self.outgoing.flush(&self.socket, &mut self.failures) {
            self.failures.icmp.deadline(now)
        } else {
            Some(now + SOCKET_FULL)
        }
    }

    fn errors(&self) -> u64 {
        self.failures.count
    }
}

impl fmt::Debug for BatchedUdp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchedUdp").field("socket", &self.socket).finish_non_exhaustive()
    }
}
