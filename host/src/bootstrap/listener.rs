//! The side that waits.

use std::collections::VecDeque;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::PollFd;
use rustix::process::{Resource, getrlimit};
use verbcore_core::connect::{HandshakeError, Role};

use super::greeting::Greeting;
use super::peer::Peer;
use super::readiness::Readiness;
use super::tcp::{self, DEFAULT_PORT, Stream};
use crate::fork::CloseInChild;
use crate::time::Deadline;
use crate::{Error, Options, Result, logging, os};

/// Beyond this many callers that have not finished their greeting, the oldest is dropped.
pub(crate) fn most_callers() -> usize {
    // They must not use up the descriptors that a real peer needs, of which macOS allows only 256.
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |descriptors| descriptors / 4).clamp(1, 256) as usize
}

/// A caller that has yet to prove that it has the key.
struct Caller {
    _inherited: CloseInChild,
    stream: Stream,
    greeting: Greeting,
}

/// Waits for peers on a TCP port.
pub struct Listener {
    pub(crate) socket: TcpListener,
    address: SocketAddr,
    callers: VecDeque<Caller>,
    options: Options,
    /// What a caller with another key is told before its stream is closed.
    pub(crate) after_wrong_key: Vec<u8>,
    pub(crate) last_refusal: Option<Error>,
    /// Whether the last `poll` left work undone.
    pub(crate) has_more: bool,
    /// It is made when the program asks for a descriptor.
    readiness: Option<Readiness>,
}

impl Listener {
    /// Listens on `HOST[:PORT]`. Port 0 takes any free one.
    pub fn bind(address: &str, options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let (socket, address) = tcp::listen(address, DEFAULT_PORT, options.timeout)?;
        let (callers, after_wrong_key, last_refusal, has_more, readiness) = Default::default();
        Ok(Self {
            socket,
            address,
            callers,
            options: options.clone(),
            after_wrong_key,
            last_refusal,
            has_more,
            readiness,
        })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits for a peer with the job's key, for at most [`Options::timeout`].
    ///
    /// A stranger or a silent caller neither ends the wait nor delays a real peer.
    pub fn accept(&mut self) -> Result<Peer> {
        self.accept_within(self.options.timeout)
    }

    /// The same, with a deadline of its own.
    pub fn accept_within(&mut self, timeout: Duration) -> Result<Peer> {
        let accepted = self.await_peer(timeout);
        if let (Ok(peer), Some(readiness)) = (&accepted, &self.readiness) {
            readiness.forget(&peer.stream.descriptor);
        }
        self.watch_callers().and(accepted)
    }

    /// For an event loop. It is readable when [`Listener::accept_within`] is worth calling, with a timeout of zero.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        if self.readiness.is_none() {
            self.readiness = Some(Readiness::new().map_err(Error::io("create a poller"))?);
        }
        self.watch_callers()?;
        Ok(self.readiness.as_ref().expect("it was just made").as_fd())
    }

    fn watch_callers(&mut self) -> Result<()> {
        let Some(mut readiness) = self.readiness.take() else { return Ok(()) };
        let watched = readiness.watch(&self.descriptors().collect::<Vec<_>>());
        self.readiness = Some(readiness);
        watched.map_err(Error::io("watch a descriptor"))
    }

    fn await_peer(&mut self, timeout: Duration) -> Result<Peer> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(peer) = self.poll(&mut |_| Ok(()))? {
                return Ok(peer);
            }
            let left = deadline.left().ok_or_else(|| missed(self.address, timeout, self.last_refusal.take()))?;
            os::sleep_on(&mut self.descriptors().collect::<Vec<_>>(), left);
        }
    }

    /// Takes some calls and reads each caller, without waiting. `watch` gets each new caller's descriptor.
    pub(crate) fn poll(&mut self, watch: &mut dyn FnMut(BorrowedFd<'_>) -> Result<()>) -> Result<Option<Peer>> {
        // Those who have been greeted go first, or in a burst new calls would push them out.
        let greeted = self.read_callers();
        if greeted.is_some() { Ok(greeted) } else { self.take_calls(watch).map(|()| self.read_callers()) }
    }

    fn read_callers(&mut self) -> Option<Peer> {
        for _ in 0..self.callers.len() {
            let Some(mut caller) = self.callers.pop_front() else { break };
            match caller.greeting.advance(&mut caller.stream, &self.options.key) {
                Ok(true) => {
                    self.has_more = true;
                    return Some(Peer::new(caller.stream, Role::Listener, &self.options));
                }
                Ok(false) => self.callers.push_back(caller),
                Err(error) => {
                    if matches!(error, Error::Handshake { error: HandshakeError::WrongKey, .. }) {
                        _ = caller.stream.write_by(&self.after_wrong_key, Deadline::after(Duration::ZERO));
                    }
                    note!(Warn, "refused a caller: {error}");
                    self.last_refusal = Some(error);
                }
            }
        }
        None
    }

    /// One of them is readable when `poll` has work.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollFd<'_>> {
        let streams = self.callers.iter().map(|caller| caller.stream.descriptor.as_fd());
        streams.chain([self.socket.as_fd()]).map(os::readable)
    }

    /// It takes few at a time, so that a real peer's greeting is read before a flood pushes it out.
    fn take_calls(&mut self, watch: &mut dyn FnMut(BorrowedFd<'_>) -> Result<()>) -> Result<()> {
        let most = most_callers();
        for _ in 0..most.div_ceil(16) {
            let call = tcp::take_call(&self.socket, self.address).inspect_err(|_| _ = self.callers.pop_front())?;
            self.has_more = call.is_some();
            let Some(call) = call else { break };
            let Some(stream) = call else { continue };
            watch(stream.descriptor.as_fd())?;
            let greeting = Greeting::new(Role::Listener)?;
            self.callers.push_back(Caller { _inherited: CloseInChild::new(&stream.descriptor), stream, greeting });
            self.callers.drain(..self.callers.len().saturating_sub(most));
        }
        Ok(())
    }
}

/// The error for a listener that has waited in vain.
pub(crate) fn missed(address: SocketAddr, after: Duration, last_refusal: Option<Error>) -> Error {
    let refusal = last_refusal.map(|error| format!(", and the last caller was refused ({error})"));
    Error::Timeout { after, reason: format!("no peer connected to {address}{}", refusal.unwrap_or_default()) }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}
