//! The side that waits.

use std::collections::VecDeque;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::PollFd;
use rustix::process::{Resource, getrlimit};
use verbcore_core::connect::{HandshakeError, Role};

use super::{DEFAULT_PORT, Greeting, Peer};
use crate::tcp::{self, Stream};
use crate::time::Deadline;
use crate::{Error, Options, Result, logging, os};

/// Beyond this many callers that have not finished their greeting, the oldest is dropped.
pub(crate) fn most_callers() -> usize {
    // They must not use up the descriptors that a real peer needs, of which macOS allows only 256.
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |descriptors| descriptors / 4).clamp(1, 256) as usize
}

/// A caller that has yet to prove that it has the key.
struct Caller {
    stream: Stream,
    greeting: Greeting,
}

/// Waits for peers on a TCP port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    callers: VecDeque<Caller>,
    options: Options,
    /// What a caller with another key is told before its stream is closed.
    pub(crate) after_wrong_key: Vec<u8>,
}

impl Listener {
    /// Listens on `HOST[:PORT]`. Port 0 takes any free one.
    pub fn bind(address: &str, options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let (socket, address) = tcp::listen(address, DEFAULT_PORT, options.timeout)?;
        Ok(Self { socket, address, callers: VecDeque::new(), options: options.clone(), after_wrong_key: Vec::new() })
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
        let (deadline, mut last_refusal) = (Deadline::after(timeout), None);
        loop {
            if let Some(peer) = self.poll(&mut last_refusal)? {
                return Ok(peer);
            }
            let left = deadline.left().ok_or_else(|| Self::missed(self.address, deadline, last_refusal.take()))?;
            os::sleep_on(&mut self.descriptors().collect::<Vec<_>>(), left);
        }
    }

    /// Takes one call and reads each caller, without waiting.
    pub(crate) fn poll(&mut self, last_refusal: &mut Option<Error>) -> Result<Option<Peer>> {
        self.take_call()?;
        for _ in 0..self.callers.len() {
            let Some(mut caller) = self.callers.pop_front() else { break };
            match caller.greeting.advance(&mut caller.stream, &self.options.key) {
                Ok(true) => return Ok(Some(Peer::new(caller.stream, Role::Listener, &self.options))),
                Ok(false) => self.callers.push_back(caller),
                Err(error) => {
                    if matches!(error, Error::Handshake { error: HandshakeError::WrongKey, .. }) {
                        _ = caller.stream.write_by(&self.after_wrong_key, Deadline::after(Duration::ZERO));
                    }
                    Self::refuse(error, last_refusal);
                }
            }
        }
        Ok(None)
    }

    /// One of them is readable when `poll` has work.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollFd<'_>> {
        let streams = self.callers.iter().map(|caller| caller.stream.descriptor.as_fd());
        streams.chain([self.socket.as_fd()]).map(os::readable)
    }

    pub(crate) fn refuse(error: Error, last_refusal: &mut Option<Error>) {
        note!(Warn, "refused a caller: {error}");
        *last_refusal = Some(error);
    }

    pub(crate) fn missed(address: SocketAddr, deadline: Deadline, last_refusal: Option<Error>) -> Error {
        let refusal = last_refusal.map(|error| format!(", and the last caller was refused ({error})"));
        deadline.missed(format!("no peer connected to {address}{}", refusal.unwrap_or_default()))
    }

    fn take_call(&mut self) -> Result<()> {
        let Some(mut stream) = tcp::take_call(&self.socket, self.address)? else { return Ok(()) };
        // It fails only if the caller has already gone.
        if let Ok(greeting) = Greeting::start(&mut stream, Role::Listener) {
            if self.callers.len() >= most_callers() {
                self.callers.pop_front();
            }
            self.callers.push_back(Caller { stream, greeting });
        }
        Ok(())
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}
