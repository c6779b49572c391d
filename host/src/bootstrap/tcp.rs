//! A byte stream, usually TCP, on which every wait has a deadline.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use verbcore_core::connect::{FrameHeader, FrameKind, HandshakeError, Reason};
use verbcore_core::verbs::{self, Cause};

use super::address;
use crate::fork::ForkGuard;
use crate::link::{Bytes, Tunnel, TunnelEnd};
use crate::signal::Signal;
use crate::time::Deadline;
use crate::{Error, Result, os};

/// The TCP port of an address that names none.
pub const DEFAULT_PORT: u16 = 18510;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_secs(2);

struct SharedSocket(Arc<TcpStream>);

impl Read for SharedSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A connected stream that never blocks.
pub struct Stream {
    socket: Box<dyn Bytes>,
    pub(crate) descriptor: Arc<dyn AsFd + Send + Sync>,
    /// This end's address.
    pub local: SocketAddr,
    /// The other end's.
    pub peer: SocketAddr,
    /// Bytes of the next message, so that a wait which times out loses none.
    pub(crate) received: Vec<u8>,
    /// Frames that came before their turn.
    pub(crate) unread: VecDeque<(FrameKind, Vec<u8>)>,
    pub(crate) is_dialling: bool,
    /// It has the socket, once the stream carries packets too.
    tunnel: Option<Owned>,
}

struct Owned {
    tunnel: Arc<Tunnel>,
    guard: ForkGuard,
    /// That of the last frame that a program has waited to send over TCP.
    last_mark: u64,
    /// A frame that timed out is still queued, so sending it again would deliver it twice.
    has_timed_out: bool,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // In a forked child another thread may have left it locked.
        if self.guard.check().is_err() {
            return;
        }
        // A packet that comes after the socket has closed resets it, and what it has yet to deliver is lost.
        let patience = Deadline::after(LINGER);
        while self.tunnel.is_delivering(self.last_mark) && patience.left().is_some() {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.tunnel.disown();
    }
}

/// A listener on `::` sees IPv4 callers as mapped addresses.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

impl Stream {
    fn new(socket: TcpStream, peer: SocketAddr) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let (local, socket) = (canonical(socket.local_addr()?), Arc::new(socket));
        Ok(Self::of(Box::new(SharedSocket(socket.clone())), socket, local, canonical(peer)))
    }

    fn of(
        socket: Box<dyn Bytes>,
        descriptor: Arc<dyn AsFd + Send + Sync>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Self {
        Self {
            socket,
            descriptor,
            local,
            peer,
            received: Vec::new(),
            unread: VecDeque::new(),
            is_dialling: false,
            tunnel: None,
        }
    }

    /// The embedder's own stream, whose other end has no address.
    pub(crate) fn foreign(stream: impl Read + Write + AsFd + Send + 'static, local: SocketAddr) -> io::Result<Self> {
        SockRef::from(&stream).set_nonblocking(true)?;
        let descriptor = Arc::new(stream.as_fd().try_clone_to_owned()?);
        Ok(Self::of(Box::new(stream), descriptor, local, (Ipv4Addr::UNSPECIFIED, 0).into()))
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.peer.ip().is_unspecified()
    }

    /// Its two addresses, this end's first.
    pub(crate) fn ends(&self) -> Option<[IpAddr; 2]> {
        (!self.is_foreign()).then(|| [self.local.ip(), self.peer.ip()])
    }

    /// Lets it carry packets beside its frames. The other side must do the same before the first is sent.
    pub(crate) fn tunnel(&mut self) -> Result<Arc<Tunnel>> {
        if let Some(Owned { tunnel, .. }) = &self.tunnel {
            return Ok(tunnel.clone());
        }
        let (has_frames, socket) = (Signal::new()?, mem::replace(&mut self.socket, Box::new(io::empty())));
        let tunnel = Tunnel::new(socket, self.descriptor.clone(), mem::take(&mut self.received), has_frames);
        self.tunnel =
            Some(Owned { tunnel: tunnel.clone(), guard: ForkGuard::new(), last_mark: 0, has_timed_out: false });
        Ok(tunnel)
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        self.tunnel.is_some()
    }

    fn current_tunnel(&self) -> Result<Option<&Tunnel>> {
        Ok(self.tunnel.as_ref().map(|owned| owned.guard.check().map(|()| &*owned.tunnel)).transpose()?)
    }

    /// One of them becomes readable when a frame comes. A device may take it from the socket first.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let has_frames = self.tunnel.as_ref().map(|owned| owned.tunnel.has_frames.as_fd());
        [self.descriptor.as_fd()].into_iter().chain(has_frames)
    }

    /// Starts a call, and does not wait for it. See [`Stream::is_connected`].
    pub(crate) fn start_dial(peer: SocketAddr) -> Result<Self> {
        let dialled = Socket::new(Domain::for_address(peer), Type::STREAM, None).and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.set_tcp_nodelay(true)?;
            match socket.connect(&peer.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                _ => Ok(Arc::new(TcpStream::from(socket))),
            }
        });
        let socket = dialled.map_err(Error::io(format_args!("connect to {peer}")))?;
        Ok(Self { is_dialling: true, ..Self::of(Box::new(SharedSocket(socket.clone())), socket, peer, peer) })
    }

    /// Whether the call has been answered. Until then, `local` is not known.
    pub(crate) fn is_connected(&mut self) -> Result<bool> {
        if self.is_dialling {
            let descriptor = self.descriptor.as_fd();
            let (socket, failed) = (SockRef::from(&descriptor), Error::io(format!("connect to {}", self.peer)));
            if let Ok(Some(error)) | Err(error) = socket.take_error() {
                return Err(failed(error));
            }
            let (Ok(peer), Ok(local)) = (socket.peer_addr(), socket.local_addr()) else { return Ok(false) };
            // With nobody listening, TCP can connect a socket to itself.
            let Some((peer, local)) = peer.as_socket().zip(local.as_socket()).filter(|(peer, local)| peer != local)
            else {
                return Err(failed(ErrorKind::ConnectionRefused.into()));
            };
            (self.peer, self.local, self.is_dialling) = (canonical(peer), canonical(local), false);
        }
        Ok(true)
    }

    /// It is ready when the call has an outcome, and after that when bytes have come.
    pub(crate) fn to_poll(&self) -> PollFd<'_> {
        PollFd::from_borrowed_fd(self.descriptor.as_fd(), if self.is_dialling { PollFlags::OUT } else { PollFlags::IN })
    }

    /// Makes the stream fail once the other host has not answered for about this long.
    pub(crate) fn limit_silence(&self, silence: Duration) {
        // The kernel takes whole seconds, and not many.
        let interval = (silence / 3).clamp(Duration::from_secs(1), Duration::from_secs(i16::MAX as u64));
        let descriptor = self.descriptor.as_fd();
        // Both fail only on a stream that is not TCP.
        let socket = SockRef::from(&descriptor);
        _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(2));
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_user_timeout(Some(silence.min(3 * interval + Duration::from_secs(1))));
    }

    /// The next frame, if all of it has come.
    pub(crate) fn next_frame(&mut self) -> Result<Option<(FrameKind, Vec<u8>)>> {
        self.unread.pop_front().map_or_else(|| self.read_frame(), |frame| Ok(Some(frame)))
    }

    /// The same, but it passes over those in `unread`.
    pub(crate) fn read_frame(&mut self) -> Result<Option<(FrameKind, Vec<u8>)>> {
        if let Some(tunnel) = self.current_tunnel()? {
            return tunnel.next_frame().map_err(|end| self.ended(end));
        }
        if !self.fill(FrameHeader::LENGTH)? {
            return Ok(None);
        }
        let header = self.received.first_chunk().copied().unwrap_or_default();
        let header = FrameHeader::parse(header).map_err(|error| self.refuse(error))?;
        let is_whole = self.fill(FrameHeader::LENGTH + header.body_length())?;
        Ok(is_whole.then(|| (header.kind(), mem::take(&mut self.received).split_off(FrameHeader::LENGTH))))
    }

    pub(crate) fn send_frame(&mut self, kind: FrameKind, body: &[u8], deadline: Deadline) -> Result<()> {
        let (value, limit) = (body.len() as u64, FrameHeader::MAX_BODY as u64);
        let too_long = verbs::Error::new("send to the peer", Cause::TooLarge { what: "the length", value, limit });
        let header = FrameHeader::new(kind, body.len()).ok_or(too_long)?;
        let Some(tunnel) = self.current_tunnel()? else {
            return self.write_by(&[&header.to_bytes(), body].concat(), deadline);
        };
        if tunnel.is_disowned() || self.tunnel.as_ref().is_some_and(|owned| owned.has_timed_out) {
            return Err(Error::Closed { peer: self.peer });
        }
        // A reactor cannot wait, and its device writes the rest.
        let (mark, waits, mut outcome) = (tunnel.send_frame(header, body), !deadline.length.is_zero(), Ok(()));
        while outcome.is_ok() && !tunnel.has_written(mark).map_err(|end| self.ended(end))? && waits {
            outcome = self.sleep(&mut [self.to_write()], deadline, "did not read");
        }
        let lingers = waits && outcome.is_ok() && !self.is_foreign();
        if let Some(owned) = &mut self.tunnel {
            (owned.last_mark, owned.has_timed_out) = (if lingers { mark } else { 0 }, outcome.is_err());
        }
        outcome
    }

    /// Calls `HOST[:PORT]`, and retries a refusal.
    pub fn dial(address: &str, default_port: u16, deadline: Deadline) -> Result<Self> {
        dial(&address::resolve(address, default_port, deadline.length)?, deadline, true)
    }

    /// The same, but each of the host's addresses gets one try.
    pub(crate) fn dial_once(address: &str, default_port: u16, deadline: Deadline) -> Result<Self> {
        dial(&address::resolve(address, default_port, deadline.length)?, deadline, false)
    }

    /// Listens on `HOST[:PORT]` for one caller, whoever that is.
    pub fn accept_one(address: &str, default_port: u16, deadline: Deadline) -> Result<Self> {
        let (listener, address) = listen(address, default_port, deadline.length)?;
        loop {
            if let Some(Some(stream)) = take_call(&listener, address)? {
                return Ok(stream);
            }
            let left = deadline.left().ok_or_else(|| deadline.missed(format!("no peer connected to {address}")))?;
            os::sleep_on(&mut [os::readable(listener.as_fd())], left);
        }
    }

    /// The next `length` bytes.
    pub fn take_by(&mut self, length: usize, deadline: Deadline) -> Result<Vec<u8>> {
        self.fill_by(length, deadline)?;
        Ok(mem::take(&mut self.received))
    }

    pub(crate) fn refuse(&self, error: HandshakeError) -> Error {
        Error::Handshake { peer: self.peer, error }
    }

    /// Reads what has come, until `received` has `length` bytes. Returns whether it has.
    pub(crate) fn fill(&mut self, length: usize) -> Result<bool> {
        let missing = length.saturating_sub(self.received.len());
        match (&mut self.socket).take(missing as u64).read_to_end(&mut self.received) {
            Ok(count) if count == missing => Ok(true),
            Ok(_) => Err(Error::Closed { peer: self.peer }),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(self.broken(error)),
        }
    }

    fn fill_by(&mut self, length: usize, deadline: Deadline) -> Result<()> {
        while !self.fill(length)? {
            self.await_input(deadline)?;
        }
        Ok(())
    }

    pub(crate) fn await_input(&self, deadline: Deadline) -> Result<()> {
        self.sleep(&mut self.descriptors().map(os::readable).collect::<Vec<_>>(), deadline, "did not answer")
    }

    /// Sends all of `bytes`.
    pub fn write_by(&mut self, mut bytes: &[u8], deadline: Deadline) -> Result<()> {
        while !bytes.is_empty() {
            match self.socket.write(bytes) {
                Ok(0) => return Err(Error::Closed { peer: self.peer }),
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // Half a message would garble all that follows.
                    let give_up = |_: &Error| drop(SockRef::from(&self.descriptor.as_fd()).shutdown(Shutdown::Write));
                    self.sleep(&mut [self.to_write()], deadline, "did not read").inspect_err(give_up)?;
                }
                Err(error) => return Err(self.broken(error)),
            }
        }
        self.socket.flush().map_err(|error| self.broken(error))
    }

    fn to_write(&self) -> PollFd<'_> {
        PollFd::from_borrowed_fd(self.descriptor.as_fd(), PollFlags::OUT)
    }

    fn ended(&self, end: TunnelEnd) -> Error {
        match end {
            TunnelEnd::Closed => Error::Closed { peer: self.peer },
            TunnelEnd::Malformed(error) => self.refuse(error),
            TunnelEnd::Broken(kind, code) => {
                self.broken(code.map_or_else(|| kind.into(), io::Error::from_raw_os_error))
            }
        }
    }

    fn sleep(&self, until: &mut [PollFd<'_>], deadline: Deadline, failure: &str) -> Result<()> {
        let left = deadline.left().ok_or_else(|| deadline.missed(format!("the peer at {} {failure}", self.peer)))?;
        os::sleep_on(until, left);
        Ok(())
    }

    fn broken(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
                Error::Closed { peer: self.peer }
            }
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                let cure = "check that it is up and the link too, or raise VERBCORE_PEER_TIMEOUT";
                let explanation = format!("the host of the peer at {} has stopped answering; {cure}", self.peer);
                Error::Disconnected { reason: Reason::Broken, explanation, abort_code: None }
            }
            // macOS also has these for a write that meets the peer's close.
            _ if matches!(error.raw_os_error(), Some(libc::ENOTCONN | libc::EPROTOTYPE)) => {
                Error::Closed { peer: self.peer }
            }
            _ => Error::io(format_args!("talk to {}", self.peer))(error),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("local", &self.local).field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// A listener that does not block, and its address.
pub(crate) fn listen(address: &str, default_port: u16, timeout: Duration) -> Result<(TcpListener, SocketAddr)> {
    let addresses = address::resolve(address, default_port, timeout)?;
    let bound = TcpListener::bind(addresses.as_slice()).and_then(|listener| {
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    });
    bound.map_err(Error::io(format_args!("listen on {}", addresses[0])))
}

/// The next caller. The inner `None` is one that has already gone.
pub(crate) fn take_call(listener: &TcpListener, address: SocketAddr) -> Result<Option<Option<Stream>>> {
    match listener.accept() {
        Ok((socket, peer)) => Ok(Some(Stream::new(socket, peer).ok())),
        Err(error) => match error.kind() {
            ErrorKind::WouldBlock => Ok(None),
            ErrorKind::Interrupted | ErrorKind::ConnectionAborted => Ok(Some(None)),
            _ => Err(Error::io(format_args!("accept on {address}"))(error)),
        },
    }
}

/// Whether a call that failed in this way may succeed once the other side has started.
pub(crate) fn may_answer(error: &Error) -> bool {
    use ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut};
    matches!(error, Error::Io { error, .. } if matches!(error.kind(), ConnectionRefused | ConnectionReset | HostUnreachable | TimedOut))
}

pub(crate) fn nobody_listens(address: SocketAddr, last: &Error, after: Duration) -> Error {
    let last = if let Error::Io { error, .. } = last { error.to_string() } else { last.to_string() };
    Error::Timeout {
        after,
        reason: format!("nobody listens at {address}: {last}; start the other side, or check the address"),
    }
}

/// Tries each address in turn, for as long as one of them may yet answer.
fn dial(addresses: &[SocketAddr], deadline: Deadline, retries: bool) -> Result<Stream> {
    let try_one = |address: SocketAddr, patience: Deadline| {
        let mut stream = Stream::start_dial(address)?;
        while !stream.is_connected()? {
            let timed_out = || Error::io(format!("connect to {address}"))(ErrorKind::TimedOut.into());
            os::sleep_on(&mut [stream.to_poll()], patience.left().ok_or_else(timed_out)?);
        }
        Ok(stream)
    };
    loop {
        // A silent address must leave time for the others.
        let patience = (deadline.left().unwrap_or_default() / addresses.len() as u32).max(Duration::from_millis(1));
        let mut errors = Vec::new();
        for address in addresses {
            match try_one(*address, Deadline::after(patience)) {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(error),
            }
        }
        if !(retries && errors.iter().any(may_answer)) {
            return Err(errors.swap_remove(0));
        }
        std::thread::sleep(RETRY_PAUSE.min(deadline.left().unwrap_or_default()));
        deadline.left().ok_or_else(|| nobody_listens(addresses[0], &errors[0], deadline.length))?;
    }
}
