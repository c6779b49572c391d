//! Carries handshakes over byte streams: one for each attempt, or one for all.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use socket2::{Domain, Socket, Type};
use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::{FrameKind, HandshakeError, PeerId, Role, Step};

use super::carrier::{Arrival, Carrier, no_address};
use crate::handshake::{Greeting, most_callers};
use crate::tcp::{self, Stream, Watched};
use crate::time::Deadline;
use crate::words::printable;
use crate::{Error, Options, Result};

/// How long the listener rests when the process has no descriptor left.
const REST: Duration = Duration::from_millis(50);

enum State {
    Dialling(Arc<TcpStream>, SocketAddr),
    Greeting(Stream, Greeting),
    Open(Stream),
    Closed,
}

struct Line {
    state: State,
    peer: Option<PeerId>,
    /// The call that a dialled line sends once it is open.
    call: Option<Vec<u8>>,
    is_dialled: bool,
    /// It applies until a peer's attempt takes the line over.
    patience: Deadline,
}

impl Line {
    fn new(state: State, peer: Option<PeerId>, call: Option<Vec<u8>>, patience: Duration) -> Self {
        Self { state, peer, is_dialled: call.is_some(), call, patience: Deadline::after(patience) }
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        let State::Open(stream) = &mut self.state else { return Ok(()) };
        // The two sides take turns, so the socket has room.
        stream.send_frame(FrameKind::Signal, message, Deadline::after(Duration::ZERO))
    }

    fn receive(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let State::Dialling(socket, address) = &self.state {
            let failed = || Error::io(format!("connect to {address}"));
            if let Some(error) = socket.take_error().map_err(failed())? {
                return Err(failed()(error));
            }
            // It has no peer address until it is connected.
            let Ok(mut stream) = Stream::new(socket.clone()) else { return Ok(None) };
            if stream.local == stream.peer {
                return Err(failed()(ErrorKind::ConnectionRefused.into()));
            }
            let greeting = Greeting::start(&mut stream, Role::Caller)?;
            self.state = State::Greeting(stream, greeting);
        }
        if let State::Greeting(stream, greeting) = &mut self.state
            && greeting.advance(stream, key)?
            && let State::Greeting(stream, _) = std::mem::replace(&mut self.state, State::Closed)
        {
            self.state = State::Open(stream);
            self.call.take().map_or(Ok(()), |call| self.send(&call))?;
        }
        let State::Open(stream) = &mut self.state else { return Ok(None) };
        match stream.next_frame()? {
            None => Ok(None),
            Some((FrameKind::Signal, message)) => Ok(Some(message)),
            Some((FrameKind::Reject, words)) => Err(Error::Rejected { peer: stream.peer, reason: printable(&words) }),
            Some(_) => Err(stream.refuse(HandshakeError::OutOfStep)),
        }
    }
}

pub(super) struct Lines {
    /// Without one, the only line serves every attempt.
    listener: Option<(Arc<TcpListener>, SocketAddr)>,
    rest: Option<Deadline>,
    /// Only those whose handshake is going on, oldest first.
    lines: VecDeque<Line>,
    /// The line that the present pass reads next.
    next: usize,
    /// The line whose message is being handled.
    current: Option<usize>,
    key: Vec<u8>,
    patience: Duration,
    most_strangers: usize,
}

impl Lines {
    pub fn listening(listener: TcpListener, address: SocketAddr, options: &Options) -> Self {
        Self { listener: Some((Arc::new(listener), address)), ..Self::empty(options) }
    }

    pub fn only(stream: Stream, peer: PeerId, options: &Options) -> Self {
        Self {
            lines: [Line::new(State::Open(stream), Some(peer), None, options.timeout)].into(),
            ..Self::empty(options)
        }
    }

    pub fn empty(options: &Options) -> Self {
        let (key, patience, most_strangers) = (options.key.clone(), options.timeout, most_callers());
        Self {
            listener: None,
            rest: None,
            lines: VecDeque::new(),
            next: 0,
            current: None,
            key,
            patience,
            most_strangers,
        }
    }

    fn dial(&mut self, peer: PeerId, address: SocketAddr, call: &[u8]) -> Result<()> {
        let dialled = Socket::new(Domain::for_address(address), Type::STREAM, None).and_then(|socket| {
            socket.set_nonblocking(true)?;
            match socket.connect(&address.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                _ => Ok(Arc::new(TcpStream::from(socket))),
            }
        });
        let state = State::Dialling(dialled.map_err(Error::io(format_args!("connect to {address}")))?, address);
        self.lines.push_back(Line::new(state, Some(peer), Some(call.to_vec()), self.patience));
        Ok(())
    }

    /// It takes few at a time, so that a real peer's greeting is read before a flood pushes it out.
    fn take_calls(&mut self) {
        self.rest = self.rest.filter(|rest| rest.left().is_some());
        let Some((listener, address)) = self.listener.clone().filter(|_| self.rest.is_none()) else { return };
        for _ in 0..self.most_strangers.div_ceil(16) {
            match tcp::take_call(&listener, address) {
                Ok(None) => return,
                Ok(Some(mut stream)) => {
                    if self.lines.iter().filter(|line| line.peer.is_none()).count() >= self.most_strangers {
                        self.drop_oldest_stranger();
                    }
                    if let Ok(greeting) = Greeting::start(&mut stream, Role::Listener) {
                        self.lines.push_back(Line::new(State::Greeting(stream, greeting), None, None, self.patience));
                    }
                }
                Err(error) => {
                    note!(Warn, "{error}");
                    self.drop_oldest_stranger();
                    self.rest = Some(Deadline::after(REST));
                    return;
                }
            }
        }
    }

    fn drop_oldest_stranger(&mut self) {
        self.lines.iter().position(|line| line.peer.is_none()).map(|place| self.lines.remove(place));
    }

    /// It stays in the list until the next pass, so that the others keep their places.
    fn close(&mut self, peer: PeerId) {
        for line in self.lines.iter_mut().filter(|line| line.peer == Some(peer)) {
            (line.state, line.peer) = (State::Closed, None);
        }
    }
}

impl Carrier for Lines {
    fn send(&mut self, letter: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()> {
        let peer = letter.to.map(|(peer, _)| peer);
        if let (Some(peer), Step::Call { .. }, Some(_)) = (peer, letter.step, &self.listener) {
            return self.dial(peer, address.ok_or_else(no_address)?, letter.bytes);
        }
        let own = peer.and_then(|_| self.lines.iter().position(|line| line.peer == peer));
        let Some(line) = own.or(self.current).and_then(|place| self.lines.get_mut(place)) else { return Ok(()) };
        if letter.step == Step::Answer {
            line.peer = peer;
        }
        line.send(letter.bytes)
    }

    fn receive(&mut self) -> Result<Option<Arrival>> {
        if self.next == 0 {
            let is_wanted = |line: &Line| line.peer.is_some() || line.patience.left().is_some();
            self.lines.retain(|line| is_wanted(line) && !matches!(line.state, State::Closed));
            self.take_calls();
        }
        self.current = None;
        // One message a line in each pass, so that no line can hold the others up.
        while let Some(line) = self.lines.get_mut(self.next) {
            self.next += 1;
            match line.receive(&self.key) {
                Ok(None) => {}
                Ok(Some(message)) => {
                    self.current = Some(self.next - 1);
                    return Ok(Some(Arrival::Message(message, line.peer.filter(|_| line.is_dialled))));
                }
                Err(error) => {
                    line.state = State::Closed;
                    match line.peer.take() {
                        Some(peer) => return Ok(Some(Arrival::Lost(peer, error))),
                        None if matches!(error, Error::Closed { .. }) => {}
                        None => note!(Warn, "refused a caller: {error}"),
                    }
                }
            }
        }
        self.next = 0;
        Ok(None)
    }

    fn settle(&mut self, peer: PeerId) {
        self.close(peer);
    }

    fn hang_up(&mut self, peer: PeerId) {
        if self.listener.is_some() {
            self.close(peer);
        }
    }

    fn is_spent(&self) -> bool {
        self.listener.is_none() && self.lines.iter().all(|line| matches!(line.state, State::Closed))
    }

    fn watch(&self, descriptors: &mut Vec<(Watched, PollFlags)>) -> Option<Duration> {
        if let Some((listener, _)) = self.listener.as_ref().filter(|_| self.rest.is_none()) {
            descriptors.push((listener.clone(), PollFlags::IN));
        }
        descriptors.extend(self.lines.iter().filter_map(|line| match &line.state {
            State::Dialling(socket, _) => Some((socket.clone() as Watched, PollFlags::OUT)),
            State::Greeting(stream, _) | State::Open(stream) => Some((stream.descriptor.clone(), PollFlags::IN)),
            State::Closed => None,
        }));
        let strangers = self.lines.iter().filter(|line| line.peer.is_none() && !matches!(line.state, State::Closed));
        strangers.map(|line| line.patience).chain(self.rest).map(|end| end.left().unwrap_or_default()).min()
    }
}
