//! A TCP stream on which every wait has a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use verbcore_core::connect::handshake::HandshakeError;

use crate::{Error, Result, os};

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    pub fn after(length: Duration) -> Self {
        Self { start: Instant::now(), length }
    }

    /// `None` once it has passed.
    pub fn left(self) -> Option<Duration> {
        self.length.checked_sub(self.start.elapsed()).filter(|left| !left.is_zero())
    }

    pub fn missed(self, reason: String) -> Error {
        Error::Timeout { after: self.length, reason }
    }
}

#[derive(Debug)]
pub(super) struct Stream {
    pub socket: TcpStream,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Bytes of the next message, so that a wait which times out loses none.
    pub received: Vec<u8>,
}

impl Stream {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        // A listener on `::` sees IPv4 callers as mapped addresses.
        let canonical = |mut address: SocketAddr| {
            address.set_ip(address.ip().to_canonical());
            address
        };
        let (local, peer) = (canonical(socket.local_addr()?), canonical(socket.peer_addr()?));
        Ok(Self { socket, local, peer, received: Vec::new() })
    }

    pub fn refuse(&self, error: HandshakeError) -> Error {
        Error::Handshake { peer: self.peer, error }
    }

    /// Reads what has come, until `received` has `length` bytes. Returns whether it has.
    pub fn fill(&mut self, length: usize) -> Result<bool> {
        let missing = length.saturating_sub(self.received.len());
        match (&self.socket).take(missing as u64).read_to_end(&mut self.received) {
            Ok(count) if count == missing => Ok(true),
            Ok(_) => Err(Error::Closed { peer: self.peer }),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(self.broken(error)),
        }
    }

    pub fn fill_by(&mut self, length: usize, deadline: Deadline) -> Result<()> {
        while !self.fill(length)? {
            self.await_input(deadline)?;
        }
        Ok(())
    }

    pub fn await_input(&self, deadline: Deadline) -> Result<()> {
        self.sleep(PollFlags::IN, deadline, "did not answer")
    }

    pub fn write_by(&mut self, mut bytes: &[u8], deadline: Deadline) -> Result<()> {
        while !bytes.is_empty() {
            match self.socket.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // Half a message would garble all that follows.
                    let give_up = |_: &Error| drop(self.socket.shutdown(std::net::Shutdown::Write));
                    self.sleep(PollFlags::OUT, deadline, "did not read").inspect_err(give_up)?;
                }
                Err(error) => return Err(self.broken(error)),
            }
        }
        Ok(())
    }

    fn sleep(&self, until: PollFlags, deadline: Deadline, failure: &str) -> Result<()> {
        let left = deadline.left().ok_or_else(|| deadline.missed(format!("the peer at {} {failure}", self.peer)))?;
        os::sleep_on(&mut [PollFd::new(&self.socket, until)], left);
        Ok(())
    }

    fn broken(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
                Error::Closed { peer: self.peer }
            }
            _ => Error::io(format_args!("talk to {}", self.peer))(error),
        }
    }
}
