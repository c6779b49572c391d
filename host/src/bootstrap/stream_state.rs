//! One of a node's TCP streams, from its dial until it carries handshake messages.

use std::ops::Range;
use std::time::Duration;

use verbcore_core::connect::{FrameKind, HandshakeError, PeerId, Role};

use super::greeting::Greeting;
use super::node_devices::NodeDevices;
use super::peer::rejected;
use super::tcp::Stream;
use crate::device::ports;
use crate::fork::CloseInChild;
use crate::reactor::Io;
use crate::time::Deadline;
use crate::words::printable;
use crate::{Error, PortInfo, Result};

pub(super) enum Stage {
    Greeting(Greeting),
    Greeted,
    /// It waits for the other side's ports. A caller has sent its own, and these are they.
    Choosing(Option<(Vec<PortInfo>, Range<usize>)>),
    /// It carries attempts, on these of the node's devices.
    Open(Range<usize>),
    /// It only stays so that its end tells of the peer's.
    Connected,
}

pub(super) enum Input {
    Opened,
    Signal(Vec<u8>),
    /// The other side closes the stream, and lives on.
    Detached,
}

pub(super) struct StreamState {
    _inherited: CloseInChild,
    pub stream: Stream,
    pub stage: Stage,
    pub role: Role,
    pub peer: Option<PeerId>,
    /// Whether it has failed for a cause on this side.
    pub has_own_failure: bool,
}

impl StreamState {
    pub fn new(stream: Stream, stage: Stage, role: Role) -> Self {
        Self {
            _inherited: CloseInChild::new(&stream.descriptor),
            stream,
            stage,
            role,
            peer: None,
            has_own_failure: false,
        }
    }

    /// The two sides take turns, so the socket has room.
    pub fn send(&mut self, kind: FrameKind, body: &[u8]) -> Result<()> {
        self.stream.send_frame(kind, body, Deadline::after(Duration::ZERO))
    }

    /// `None` when the stream would block.
    pub fn receive(&mut self, io: &mut Io, devices: &mut NodeDevices, key: &[u8]) -> Result<Option<Input>> {
        if let Stage::Greeting(greeting) = &mut self.stage
            && !greeting.advance(&mut self.stream, key)?
        {
            return Ok(None);
        }
        if matches!(self.stage, Stage::Greeting(_) | Stage::Greeted) {
            // A caller that says nothing gets no device opened for it.
            self.stage = Stage::Choosing((self.role == Role::Caller).then(|| self.offer(io, devices)).transpose()?);
        }
        let Some((kind, body)) = self.stream.next_frame()? else { return Ok(None) };
        Ok(Some(match (kind, &mut self.stage) {
            (FrameKind::Reject, _) => return Err(rejected(&self.stream, &body)),
            (FrameKind::Ports, Stage::Choosing(offer)) => {
                let (offer, theirs) = (offer.take(), ports::parse(&body).map_err(|error| self.stream.refuse(error))?);
                let ours = offer.map_or_else(|| self.offer(io, devices), Ok)?;
                let chosen = devices.choose(io, self.stream.local, ours, &theirs);
                self.stage = Stage::Open(chosen.inspect_err(|error| self.explain(error))?);
                Input::Opened
            }
            (FrameKind::Signal, Stage::Open(_) | Stage::Connected) => Input::Signal(body),
            (FrameKind::Detach, Stage::Open(_) | Stage::Connected) => Input::Detached,
            _ => return Err(self.stream.refuse(HandshakeError::OutOfStep)),
        }))
    }

    fn offer(&mut self, io: &mut Io, devices: &mut NodeDevices) -> Result<(Vec<PortInfo>, Range<usize>)> {
        let offer = devices.offer(io, self.stream.local).inspect_err(|error| self.explain(error))?;
        self.send(FrameKind::Ports, &ports::to_bytes(&offer.0)).map(|()| offer)
    }

    fn explain(&mut self, error: &Error) {
        self.has_own_failure = true;
        // The first failure is the one to report.
        _ = self.send(FrameKind::Reject, printable(error.to_string().as_bytes()).as_bytes());
    }
}
