//! The stream to a peer that has the job's key.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use verbcore_core::connect::{FrameKind, HandshakeError, Role};

use super::{DEFAULT_PORT, Greeting};
use crate::select::Preferred;
use crate::tcp::Stream;
use crate::time::Deadline;
use crate::words::{LONGEST_REASON, printable};
use crate::{Context, Error, Options, Result, logging, ports};

/// A byte stream to another verbcore program, which connects queue pairs and carries small messages.
///
/// Both sides make the same calls in the same order. Each waits at most [`Options::timeout`].
#[derive(Debug)]
pub struct Peer {
    pub(crate) stream: Stream,
    pub(crate) role: Role,
    pub(crate) options: Options,
}

impl Peer {
    pub(crate) fn new(stream: Stream, role: Role, options: &Options) -> Self {
        note!(Info, "met the peer at {}", stream.peer);
        Self { stream, role, options: options.clone() }
    }

    /// Calls the [`Listener`](super::Listener) at `HOST[:PORT]`. It retries a refusal until the
    /// timeout, so the two may start in either order.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        Self::connect_to(address, DEFAULT_PORT, options)
    }

    pub(crate) fn connect_to(address: &str, default_port: u16, options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let deadline = Deadline::after(options.timeout);
        let dial = if options.waits_for_listener { Stream::dial } else { Stream::dial_once };
        Self::greet(dial(address, default_port, deadline)?, Role::Caller, options, deadline)
    }

    /// Meets a peer over a stream of your own, such as a Unix socket or TLS. The two sides pass
    /// different roles.
    ///
    /// The stream's descriptor is made non-blocking, and must be readable when a read that would
    /// have blocked can go on. The software device takes its address from [`Options::address`].
    pub fn over(stream: impl Read + Write + AsFd + Send + 'static, role: Role, options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let stream = Stream::foreign(stream, options.address).map_err(Error::io("set up the stream"))?;
        Self::greet(stream, role, options, Deadline::after(options.timeout))
    }

    fn greet(mut stream: Stream, role: Role, options: &Options, deadline: Deadline) -> Result<Self> {
        let mut greeting = Greeting::start(&mut stream, role)?;
        while !greeting.advance(&mut stream, &options.key)? {
            stream.await_input(deadline)?;
        }
        Ok(Self::new(stream, role, options))
    }

    /// The other side's TCP address, or `None` on a stream of your own.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        Some(self.stream.peer).filter(|address| !address.ip().is_unspecified())
    }

    /// Opens the device that best reaches this peer, which makes the same call.
    ///
    /// The software device takes the stream's local address. With
    /// [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) it is also used where the two hosts' RDMA
    /// ports cannot pair.
    pub fn open_device(&mut self) -> Result<Context> {
        self.open_devices(1).map(|mut devices| devices.swap_remove(0))
    }

    /// The devices of this many attempts, the best first.
    pub(crate) fn open_devices(&mut self, attempts: u8) -> Result<Vec<Context>> {
        let mut options = self.options.clone();
        options.address = self.stream.local;
        options.address.set_port(self.options.address.port());
        let preferred = Preferred::find(&options).and_then(|preferred| Ok((preferred.offer(&options)?, preferred)));
        // Each side sends one frame and reads one whatever happens, so the stream stays usable.
        let sent = match &preferred {
            Ok((ports, _)) => self.send_frame(FrameKind::Ports, &ports::to_bytes(ports)),
            Err(error) => self.reject(&error.to_string()),
        };
        let body = self.receive_frame(FrameKind::Ports, self.options.timeout);
        let ((_, preferred), body, ()) = (preferred?, body?, sent?);
        let theirs = ports::parse(&body).map_err(|error| self.stream.refuse(error))?;
        preferred.open_for(attempts, Some(&theirs), &options)
    }

    /// Sends a message of at most 1 MiB, such as a region's address.
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.send_frame(FrameKind::Message, message)
    }

    /// Waits for the other side's next message.
    pub fn receive(&mut self) -> Result<Vec<u8>> {
        self.receive_frame(FrameKind::Message, self.options.timeout)
    }

    /// The other side's next message, if it comes within `timeout`. A peer that has gone is an error.
    pub fn receive_within(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        match self.receive_frame(FrameKind::Message, timeout) {
            Err(Error::Timeout { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Makes the other side's next call fail with `reason`, or with its first 500 characters.
    pub fn reject(&mut self, reason: &str) -> Result<()> {
        // A reason that is too long for a frame must not leave the other side waiting.
        let shown: String = reason.chars().take(LONGEST_REASON).collect();
        self.send_frame(FrameKind::Reject, shown.as_bytes())
    }

    pub(super) fn send_frame(&mut self, kind: FrameKind, body: &[u8]) -> Result<()> {
        self.stream.send_frame(kind, body, Deadline::after(self.options.timeout))
    }

    pub(super) fn receive_frame(&mut self, expected: FrameKind, timeout: Duration) -> Result<Vec<u8>> {
        let (stream, deadline) = (&mut self.stream, Deadline::after(timeout));
        loop {
            return match stream.next_frame()? {
                Some((kind, body)) if kind == expected => Ok(body),
                Some((FrameKind::Reject, body)) => Err(Error::Rejected { peer: stream.peer, reason: printable(&body) }),
                Some(_) => Err(stream.refuse(HandshakeError::OutOfStep)),
                None => {
                    stream.await_input(deadline)?;
                    continue;
                }
            };
        }
    }
}
