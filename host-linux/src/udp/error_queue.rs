//! Reads a socket's ICMP errors, which tell that a peer's process has ended.
//!
//! With `IP_RECVERR`, Linux queues each ICMP error, and fails the socket's next send or receive with it,
//! whichever peer that call is about. `poll` reports `POLLERR` until the queue is empty. So a failed call is
//! the only sign that is needed, and traffic without errors makes no further system call.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use verbcore_core::soft::{Unreachable, UnreachableSink};
use verbcore_core::types::Instant;
use verbcore_core::wire::Envelope;

use super::sys;
use crate::socket::set_option;

/// Errors are collected for this long, so that the device searches its queue pairs once for all of them.
const COLLECTING: Duration = Duration::from_millis(20);
/// Further errors are dropped. A request that is resent earns another.
const MAX_HELD: usize = 4096;
/// The errors that one call reads, so that a flood of them leaves time for packets.
const READ_BUDGET: usize = 256;
/// A socket that is never empty has turned its buffer over after this many batches.
const MAX_BATCHES_BEFORE_REPORT: u32 = 1024;
/// Each further try is needed only if another error has arrived since the last.
const SEND_TRIES: usize = 8;

/// The ICMP errors of one socket, from the kernel's queue to the software device.
#[derive(Debug)]
pub struct ErrorQueue {
    local: SocketAddr,
    /// Whether the kernel's queue may hold an error.
    is_signalled: bool,
    /// Whether the last receive left no datagram waiting.
    is_socket_empty: bool,
    held: Vec<Unreachable>,
    /// When `held` is to be reported.
    due: Option<Instant>,
    /// Whether the device has yet to hear that `held` has begun to fill.
    is_new: bool,
    batches_since_due: u32,
}

impl ErrorQueue {
    /// Asks for the socket's ICMP errors. From now on every send must go through [`ErrorQueue::send`].
    pub fn new(socket: &UdpSocket) -> io::Result<Self> {
        let local = socket.local_addr()?;
        let (level, name) = sys::receive_errors_option(local);
        // A sandbox may lack the option. A peer that has ended then counts as silent.
        let _ = set_option(socket, level, name, 1);
        Ok(Self {
            local,
            is_signalled: false,
            is_socket_empty: false,
            held: Vec::new(),
            due: None,
            is_new: false,
            batches_since_due: 0,
        })
    }

    /// Makes a call that sends. If that fails, the error may be about an earlier packet, so it tries again.
    #[inline]
    pub fn send<T>(&mut self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut outcome = call();
        for _ in 1..SEND_TRIES {
            if !outcome.as_ref().is_err_and(may_be_icmp) {
                break;
            }
            self.is_signalled = true;
            outcome = call();
        }
        outcome
    }

    /// `sendmmsg` has stopped early. It then swallows the error that stopped it.
    pub(super) fn note_short_send(&mut self) {
        self.is_signalled = true;
    }

    /// Comes before each batch of receives.
    #[inline]
    pub fn start_receiving(&mut self, socket: &UdpSocket, now: Instant) {
        self.is_socket_empty = false;
        if self.is_signalled {
            self.read(socket, now);
        }
    }

    /// Takes the error that ended a batch of receives. Returns it if it is a failure of the socket.
    #[inline]
    pub fn receive_failed(&mut self, socket: &UdpSocket, now: Instant, error: io::Error) -> Option<io::Error> {
        match error.kind() {
            ErrorKind::WouldBlock => self.is_socket_empty = true,
            ErrorKind::Interrupted => {}
            // The signal brings the next receive at once, for the datagrams that this one has left.
            ErrorKind::ConnectionRefused => self.is_signalled = true,
            _ if self.read(socket, now) > 0 => self.is_signalled = true,
            _ => return Some(error),
        }
        None
    }

    /// For [`Link::report_unreachable`](verbcore_core::soft::Link::report_unreachable).
    #[inline]
    pub fn report(&mut self, now: Instant, mut sink: UnreachableSink<'_, '_>) {
        if std::mem::take(&mut self.is_new) {
            sink.start_collecting();
        }
        if self.due.is_none_or(|due| now < due) {
            return;
        }
        self.batches_since_due += 1;
        if self.is_socket_empty || self.batches_since_due == MAX_BATCHES_BEFORE_REPORT {
            sink.report(&mut self.held);
            self.held.clear();
            (self.due, self.batches_since_due) = (None, 0);
        }
    }

    /// When the link must next receive, if errors wait to be read or reported.
    #[inline]
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.is_signalled { Some(now) } else { self.due }
    }

    /// Returns how many errors it has taken from the kernel.
    #[cold]
    fn read(&mut self, socket: &UdpSocket, now: Instant) -> usize {
        // Room for the BTH. The kernel cuts off the rest.
        let mut quoted = [0; 16];
        for count in 0..READ_BUDGET {
            let Ok(error) = sys::receive_error(socket, &mut quoted) else {
                self.is_signalled = false;
                return count;
            };
            let mut envelope = Envelope::new(self.local.ip().into(), error.to.ip().into());
            (envelope.source_port, envelope.destination_port) = (self.local.port(), error.to.port());
            if error.is_port_unreachable
                && self.held.len() < MAX_HELD
                && let Some(unreachable) = Unreachable::new(&envelope, &quoted[..error.length])
            {
                self.is_new |= self.held.is_empty();
                self.held.push(unreachable);
                self.due.get_or_insert(now + COLLECTING);
            }
        }
        READ_BUDGET
    }
}

/// Whether it is one of the numbers that Linux turns ICMP and ICMPv6 errors into.
fn may_be_icmp(error: &io::Error) -> bool {
    use libc::{
        EACCES, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EMSGSIZE, ENETUNREACH, ENONET, ENOPROTOOPT, EOPNOTSUPP, EPROTO,
    };
    let numbers =
        [ECONNREFUSED, EHOSTUNREACH, ENETUNREACH, EHOSTDOWN, ENONET, ENOPROTOOPT, EMSGSIZE, EOPNOTSUPP, EPROTO, EACCES];
    error.raw_os_error().is_some_and(|number| numbers.contains(&number))
}
