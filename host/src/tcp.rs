//! A byte stream, usually TCP, on which every wait has a deadline.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::SockRef;
use verbcore_core::connect::{FrameHeader, FrameKind, HandshakeError};
use verbcore_core::verbs::{self, Cause};

use crate::time::Deadline;
use crate::{Error, Result, address, os};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// A descriptor that stays open while a thread sleeps on it, whoever else closes it.
pub(crate) type Watched = Arc<dyn AsFd + Send + Sync>;

trait Bytes: Read + Write + Send {}

impl<T: Read + Write + Send> Bytes for T {}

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
    pub(crate) descriptor: Watched,
    /// This end's address.
    pub local: SocketAddr,
    /// The other end's.
    pub peer: SocketAddr,
    /// Bytes of the next message, so that a wait which times out loses none.
    pub(crate) received: Vec<u8>,
}

impl Stream {
    pub(crate) fn new(socket: impl Into<Arc<TcpStream>>) -> io::Result<Self> {
        let socket = socket.into();
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        // A listener on `::` sees IPv4 callers as mapped addresses.
        let canonical = |mut address: SocketAddr| {
            address.set_ip(address.ip().to_canonical());
            address
        };
        let (local, peer) = (canonical(socket.local_addr()?), canonical(socket.peer_addr()?));
        Ok(Self {
            socket: Box::new(SharedSocket(socket.clone())),
            descriptor: socket,
            local,
            peer,
            received: Vec::new(),
        })
    }

    /// The embedder's own stream, whose other end has no address.
    pub(crate) fn foreign(stream: impl Read + Write + AsFd + Send + 'static, local: SocketAddr) -> io::Result<Self> {
        SockRef::from(&stream).set_nonblocking(true)?;
        let (descriptor, peer) = (Arc::new(stream.as_fd().try_clone_to_owned()?), (Ipv4Addr::UNSPECIFIED, 0).into());
        Ok(Self { socket: Box::new(stream), descriptor, local, peer, received: Vec::new() })
    }

    /// The next frame, if all of it has come.
    pub(crate) fn next_frame(&mut self) -> Result<Option<(FrameKind, Vec<u8>)>> {
        if !self.fill(FrameHeader::LENGTH)? {
            return Ok(None);
        }
        let header = self.received.first_chunk().copied().unwrap_or_default();
        let header = FrameHeader::parse(header).map_err(|error| self.refuse(error))?;
        let is_whole = self.fill(FrameHeader::LENGTH + header.body_length())?;
        Ok(is_whole.then(|| (header.kind(), std::mem::take(&mut self.received).split_off(FrameHeader::LENGTH))))
    }

    pub(crate) fn send_frame(&mut self, kind: FrameKind, body: &[u8], deadline: Deadline) -> Result<()> {
        let (value, limit) = (body.len() as u64, FrameHeader::MAX_BODY as u64);
        let too_long = verbs::Error::new("send to the peer", Cause::TooLarge { what: "the length", value, limit });
        let header = FrameHeader::new(kind, body.len()).ok_or(too_long)?;
        self.write_by(&[&header.to_bytes(), body].concat(), deadline)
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
            if let Some(stream) = take_call(&listener, address)? {
                return Ok(stream);
            }
            let left = deadline.left().ok_or_else(|| deadline.missed(format!("no peer connected to {address}")))?;
            os::sleep_on(&mut [os::readable(listener.as_fd())], left);
        }
    }

    /// The next `length` bytes.
    pub fn take_by(&mut self, length: usize, deadline: Deadline) -> Result<Vec<u8>> {
        self.fill_by(length, deadline)?;
        Ok(std::mem::take(&mut self.received))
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
        self.sleep(PollFlags::IN, deadline, "did not answer")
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
                    self.sleep(PollFlags::OUT, deadline, "did not read").inspect_err(give_up)?;
                }
                Err(error) => return Err(self.broken(error)),
            }
        }
        self.socket.flush().map_err(|error| self.broken(error))
    }

    fn sleep(&self, until: PollFlags, deadline: Deadline, failure: &str) -> Result<()> {
        let left = deadline.left().ok_or_else(|| deadline.missed(format!("the peer at {} {failure}", self.peer)))?;
        os::sleep_on(&mut [PollFd::from_borrowed_fd(self.descriptor.as_fd(), until)], left);
        Ok(())
    }

    fn broken(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
                Error::Closed { peer: self.peer }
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

/// A caller that is waiting, and has not already gone.
pub(crate) fn take_call(listener: &TcpListener, address: SocketAddr) -> Result<Option<Stream>> {
    match listener.accept() {
        Ok((socket, _)) => Ok(Stream::new(socket).ok()),
        Err(error) => match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted | ErrorKind::ConnectionAborted => Ok(None),
            _ => Err(Error::io(format_args!("accept on {address}"))(error)),
        },
    }
}

/// Tries each address in turn, for as long as one of them may yet answer.
fn dial(addresses: &[SocketAddr], deadline: Deadline, retries: bool) -> Result<Stream> {
    let mut last = io::Error::from(ErrorKind::TimedOut);
    while let Some(left) = deadline.left() {
        let mut may_answer = false;
        for address in addresses {
            // A silent address must leave time for the others.
            let patience = (left / addresses.len() as u32).max(Duration::from_millis(1));
            last = match TcpStream::connect_timeout(address, patience).and_then(Stream::new) {
                // With nobody listening, TCP can connect a socket to itself.
                Ok(stream) if stream.local == stream.peer => ErrorKind::ConnectionRefused.into(),
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            may_answer |= matches!(
                last.kind(),
                ErrorKind::ConnectionRefused
                    | ErrorKind::ConnectionReset
                    | ErrorKind::TimedOut
                    | ErrorKind::HostUnreachable
            );
        }
        if !(may_answer && retries) {
            return Err(Error::io(format_args!("connect to {}", addresses[0]))(last));
        }
        std::thread::sleep(RETRY_PAUSE.min(left));
    }
    Err(deadline
        .missed(format!("nobody listens at {}: {last}; start the other side, or check the address", addresses[0])))
}
