//! One of a node's TCP streams, from its dial until it carries handshake messages.

use std::ops::Range;
use std::time::Duration;

use verbcore_core::connect::{FrameKind, HandshakeError, PeerId, Reason, Role};
use verbcore_core::types::Instant;

use super::greeting::Greeting;
use super::node_devices::NodeDevices;
use super::path_check::{CheckStep, Obstacle, PathCheck, Route, announce};
use super::peer::rejected;
use super::tcp::Stream;
use crate::device::ports;
use crate::fork::CloseInChild;
use crate::link::Lane;
use crate::reactor::{DeviceId, Io};
use crate::time::{self, Deadline};
use crate::words::printable;
use crate::{Error, PortInfo, Qp, Result};

pub(super) enum Stage {
    Greeting(Greeting),
    Greeted,
    /// It waits for the other side's ports. A caller has sent its own, and these are they.
    Choosing(Option<(Vec<PortInfo>, Range<usize>)>),
    /// It finds the link and the MTU for these of the node's devices.
    Checking(Range<usize>),
    /// It carries attempts, on these of the node's devices.
    Open(Range<usize>),
    /// It only stays so that its end tells of the peer's.
    Connected,
}

pub(super) enum Input {
    /// The check of the path has nothing to do until then.
    Paused(Instant),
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
    /// While it is [`Stage::Checking`].
    pub check: Option<(DeviceId, Box<PathCheck>)>,
    /// What that has found, and for which device.
    pub route: Option<(DeviceId, Route)>,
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
            check: None,
            route: None,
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
        if let Stage::Checking(chosen) = &self.stage {
            return self.check_path(io, chosen.clone());
        }
        let Some((kind, body)) = self.stream.next_frame()? else { return Ok(None) };
        Ok(Some(match (kind, &mut self.stage) {
            (FrameKind::Reject, _) => return Err(rejected(&self.stream, &body)),
            (FrameKind::Ports, Stage::Choosing(offer)) => {
                let (offer, theirs) = (offer.take(), ports::parse(&body).map_err(|error| self.stream.refuse(error))?);
                let ours = offer.map_or_else(|| self.offer(io, devices), Ok)?;
                let chosen = devices.choose(io, self.stream.local, ours, &theirs);
                let chosen = chosen.inspect_err(|error| self.explain(error))?;
                let spec = devices.path_spec(io, chosen.clone(), &theirs, (self.role, self.stream.ends()));
                let (device, spec) = spec.inspect_err(|error| self.explain(error))?;
                self.check = Some((device, PathCheck::new(io.device(device), spec).into()));
                self.stage = Stage::Checking(chosen.clone());
                return self.check_path(io, chosen);
            }
            (FrameKind::Signal, Stage::Open(_) | Stage::Connected) => Input::Signal(body),
            (FrameKind::Detach, Stage::Open(_) | Stage::Connected) => Input::Detached,
            _ => return Err(self.stream.refuse(HandshakeError::OutOfStep)),
        }))
    }

    fn check_path(&mut self, io: &mut Io, chosen: Range<usize>) -> Result<Option<Input>> {
        let Some((device, check)) = &mut self.check else { return Ok(None) };
        let (device, stream) = (*device, &mut self.stream);
        let route = loop {
            match check.poll(io.device(device), time::now()) {
                CheckStep::Send(message) => {
                    stream.send_frame(FrameKind::Path, &message, Deadline::after(Duration::ZERO))?
                }
                CheckStep::Receive => match stream.next_frame()? {
                    Some((FrameKind::Path, body)) => {
                        check.handle(io.device(device), time::now(), &body).map_err(|error| stream.refuse(error))?;
                    }
                    Some((FrameKind::Reject, body)) => return Err(rejected(stream, &body)),
                    Some(_) => return Err(stream.refuse(HandshakeError::OutOfStep)),
                    None => return Ok(None),
                },
                CheckStep::Wait(until) => return Ok(Some(Input::Paused(until))),
                CheckStep::Done(route) => break route,
            }
        };
        self.check.take().into_iter().for_each(|(_, check)| check.destroy(io.device(device)));
        announce(route, self.stream.peer);
        if let (Route::Blocked(Obstacle::Setting), Some(explanation)) = (route, route.failure()) {
            return Err(Error::Disconnected { reason: Reason::SetupFailed, explanation, abort_code: None });
        }
        if let Route::Tcp(_) = route {
            self.stream.tunnel().inspect_err(|error| self.explain(error))?;
        }
        (self.stage, self.route) = (Stage::Open(chosen), Some((device, route)));
        Ok(Some(Input::Opened))
    }

    /// Gives an attempt's queue pair its link, before the other side can send to it.
    pub fn route_queue_pair(&mut self, io: &mut Io, qp: Qp) -> Result<()> {
        let Some((device, Route::Tcp(_))) = self.route else { return Ok(()) };
        io.attach(device, qp, &self.stream.tunnel()?, Lane::default())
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
