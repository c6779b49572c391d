//! The stream to a peer that has the job's key.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::time::Duration;

use verbcore_core::connect::{FrameKind, HandshakeError, Role};

use super::greeting::Greeting;
use super::queue_pair::{Finding, RouteQuestion};
use super::readiness::Readiness;
use super::tcp::{DEFAULT_PORT, Stream};
use crate::device::ports;
use crate::device::select::{self, Preferred};
use crate::fork::CloseInChild;
use crate::link::Lane;
use crate::time::Deadline;
use crate::words::{LONGEST_REASON, printable};
use crate::{Context, Error, Options, PortInfo, Result, logging};

/// The most frames that may come ahead of the ports that `open_device` waits for.
const MOST_UNREAD: usize = 64;

/// A byte stream to another verbcore program, which connects queue pairs and carries small messages.
///
/// Both sides make the same calls in the same order. Each waits at most [`Options::timeout`].
#[derive(Debug)]
pub struct Peer {
    /// It is dropped before the stream.
    inherited: Option<CloseInChild>,
    pub(crate) stream: Stream,
    pub(crate) role: Role,
    pub(crate) options: Options,
    /// That of the last queue pair on the tcp link.
    pub(super) last_lane: Lane,
    pub(super) last_route: Option<(RouteQuestion, Finding)>,
    /// It is made when the program asks for a descriptor.
    readiness: OnceLock<Option<Readiness>>,
}

impl Peer {
    pub(crate) fn new(stream: Stream, role: Role, options: &Options) -> Self {
        note!(Info, "met the peer at {}", stream.peer);
        stream.limit_silence(options.peer_timeout);
        Self {
            inherited: None,
            stream,
            role,
            options: options.clone(),
            last_lane: Lane::default(),
            last_route: None,
            readiness: OnceLock::new(),
        }
    }

    /// Calls the [`Listener`](super::Listener) at `HOST[:PORT]`. It retries a refusal until the
    /// timeout, so the two may start in either order.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let deadline = Deadline::after(options.timeout);
        let dial = if options.waits_for_listener { Stream::dial } else { Stream::dial_once };
        Self::greet(dial(address, DEFAULT_PORT, deadline)?, Role::Caller, options, deadline)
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
        let mut greeting = Greeting::new(role)?;
        while !greeting.advance(&mut stream, &options.key)? {
            stream.await_input(deadline)?;
        }
        Ok(Self::new(stream, role, options))
    }

    /// Makes a forked child close the stream, so that it ends with this process.
    #[doc(hidden)]
    pub fn close_in_children(&mut self) {
        self.inherited.get_or_insert_with(|| CloseInChild::new(&self.stream.descriptor));
    }

    /// The other side's TCP address, or `None` on a stream of your own.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        Some(self.stream.peer).filter(|_| !self.stream.is_foreign())
    }

    /// For an event loop. When it is readable, call [`Peer::receive_within`] with a timeout of zero until that
    /// finds nothing. Do the same after `open_device`, which may have read ahead.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // On the tcp link a device may take a message from the socket, so that alone would not do.
        let create = || {
            let mut readiness = Readiness::new().ok()?;
            readiness.watch(&self.stream.descriptors().collect::<Vec<_>>()).ok().map(|()| readiness)
        };
        let readiness = self.options.links.tcp.then(|| self.readiness.get_or_init(create).as_ref()).flatten();
        readiness.map_or(self.stream.descriptor.as_fd(), Readiness::as_fd)
    }

    /// Makes the program's descriptor show what is left to read.
    fn refresh_descriptor(&mut self) -> Result<()> {
        let Some(Some(readiness)) = self.readiness.get_mut() else { return Ok(()) };
        readiness.watch(&self.stream.descriptors().collect::<Vec<_>>()).map_err(Error::io("watch a descriptor"))
    }

    /// Opens the device that best reaches this peer, which makes the same call or brings a device of its own.
    ///
    /// The software device takes the stream's local address. With
    /// [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) it is also used where the two hosts' RDMA
    /// ports cannot pair.
    pub fn open_device(&mut self) -> Result<Context> {
        let mut options = self.options.clone();
        options.address = self.stream.local;
        options.address.set_port(self.options.address.port());
        let preferred = Preferred::find(&options).and_then(|preferred| Ok((preferred.offer(&options)?, preferred)));
        // Each side sends one frame and reads one whatever happens, so the stream stays usable.
        let sent = match &preferred {
            Ok((ports, _)) => self.send_frame(FrameKind::Ports, &ports::to_bytes(ports)),
            Err(error) => self.reject(&error.to_string()),
        };
        let theirs = self.receive_ports();
        let ((_, preferred), theirs, ()) = (preferred?, theirs?, sent?);
        options.address = select::address_towards(options.address, &theirs, &options);
        Context::new(preferred.open(Some(&*theirs).filter(|ports| !ports.is_empty()), &options)?, &options)
    }

    /// A peer that has its device already may go on with other frames before it reads the question.
    fn receive_ports(&mut self) -> Result<Vec<PortInfo>> {
        let (stream, deadline) = (&mut self.stream, Deadline::after(self.options.timeout));
        loop {
            match stream.read_frame()? {
                Some((FrameKind::Ports | FrameKind::PortsAnswer, body)) => {
                    return ports::parse(&body).map_err(|error| stream.refuse(error));
                }
                Some((FrameKind::Reject, body)) => return Err(rejected(stream, &body)),
                Some(frame @ (FrameKind::Signal | FrameKind::Message | FrameKind::Path, _))
                    if stream.unread.len() < MOST_UNREAD =>
                {
                    stream.unread.push_back(frame);
                }
                Some(_) => return Err(stream.refuse(HandshakeError::OutOfStep)),
                None => stream.await_input(deadline)?,
            }
        }
    }

    /// Sends a message of at most 1 MiB, such as a region's address.
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.send_frame(FrameKind::Message, message)
    }

    /// Waits for the other side's next message.
    pub fn receive(&mut self) -> Result<Vec<u8>> {
        self.receive_frame(FrameKind::Message, self.options.timeout, &[])
    }

    /// The other side's next message, if it comes within `timeout`. A peer that has gone is an error.
    pub fn receive_within(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        match self.receive_frame(FrameKind::Message, timeout, &[]) {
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

    /// `ports` is the answer for a peer that is in `open_device`.
    pub(super) fn receive_frame(
        &mut self,
        expected: FrameKind,
        timeout: Duration,
        ports: &[PortInfo],
    ) -> Result<Vec<u8>> {
        let received = self.await_frame(expected, timeout, ports);
        self.refresh_descriptor().and(received)
    }

    fn await_frame(&mut self, expected: FrameKind, timeout: Duration, ports: &[PortInfo]) -> Result<Vec<u8>> {
        let deadline = Deadline::after(timeout);
        loop {
            match self.stream.next_frame()? {
                Some((kind, body)) if kind == expected => return Ok(body),
                Some((FrameKind::Ports, _)) => self.send_frame(FrameKind::PortsAnswer, &ports::to_bytes(ports))?,
                Some((FrameKind::Reject, body)) => return Err(rejected(&self.stream, &body)),
                Some(_) => return Err(self.stream.refuse(HandshakeError::OutOfStep)),
                None => self.stream.await_input(deadline)?,
            }
        }
    }
}

pub(super) fn rejected(stream: &Stream, words: &[u8]) -> Error {
    Error::Rejected { peer: stream.peer, reason: printable(words) }
}
