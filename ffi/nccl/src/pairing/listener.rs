//! The side that accepts. NCCL has a listener for each connection, so those of a port share a TCP port and a thread.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use verbcore::internal::{Thread, random};
use verbcore::{ConnectOptions, Error, Peer};

use super::workers::Workers;
use crate::failure::{Failure, Result, Status};
use crate::link::{Direction, Link};
use crate::nic::Nic;
use crate::rendezvous::{Rendezvous, Secret};
use crate::sync::lock;

/// A port that cannot take its callers, as with no descriptors left, stays readable.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

static ANSWERERS: Workers = Workers::new();

/// What the threads know of the open listeners.
#[derive(Default)]
struct Listeners {
    open: BTreeMap<u64, Backlog>,
    last_number: u64,
    /// Why the TCP port could not take a caller, until an `accept` has said so.
    failure: Option<Failure>,
}

struct Backlog {
    connect: ConnectOptions,
    arrivals: VecDeque<Result<Link>>,
}

struct Server {
    address: SocketAddr,
    secret: Secret,
    listeners: Arc<Mutex<Listeners>>,
    /// The thread ends when this is shut down.
    stop: UnixStream,
    thread: Option<Thread>,
}

impl Server {
    fn start(nic: Arc<Nic>, address: IpAddr) -> Result<Self> {
        let (mut options, secret) = (nic.settings.options.clone(), random()?);
        options.key.extend(secret);
        let socket = verbcore::Listener::bind(&SocketAddr::new(address, 0).to_string(), &options)?;
        let failed = |error| Failure::new(Status::SystemError, error).of("cannot start a listener's thread");
        let ((stop, stopped), listeners) = (UnixStream::pair().map_err(failed)?, Arc::<Mutex<Listeners>>::default());
        let (address, shared) = (socket.address(), listeners.clone());
        let thread = Thread::spawn(move || serve(socket, &stopped, &nic, &shared)).map_err(failed)?;
        Ok(Self { address, secret, listeners, stop, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.stop.shutdown(Shutdown::Both).is_ok() {
            self.thread.take().into_iter().for_each(Thread::join);
        }
    }
}

fn serve(mut socket: verbcore::Listener, stopped: &UnixStream, nic: &Arc<Nic>, listeners: &Arc<Mutex<Listeners>>) {
    let mut turn = || match socket.accept_within(Duration::ZERO) {
        Ok(stream) => {
            let (nic, listeners) = (nic.clone(), listeners.clone());
            ANSWERERS.run(move || answer(nic, stream, &listeners))
        }
        Err(Error::Timeout { .. }) => {
            let callers = socket.descriptor()?;
            // Only a signal makes it fail.
            _ = poll(&mut [PollFd::new(&callers, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)], None);
            Ok(())
        }
        Err(error) => Err(error.into()),
    };
    while poll(&mut [PollFd::new(stopped, PollFlags::IN)], Some(&Default::default())) != Ok(1) {
        if let Err(failure) = turn() {
            lock(listeners).failure = Some(failure);
            std::thread::sleep(PAUSE_AFTER_ERROR);
        }
    }
}

/// A caller's first message is the number of its listener.
fn answer(nic: Arc<Nic>, mut stream: Peer, listeners: &Mutex<Listeners>) {
    let number = stream.receive().ok().and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
    let Some(connect) = lock(listeners).open.get(&number).map(|backlog| backlog.connect) else {
        _ = stream.reject("the call is refused, because its listener has closed");
        return;
    };
    let outcome = Link::connect(nic, stream, Direction::Receive, connect);
    if let Some(backlog) = lock(listeners).open.get_mut(&number) {
        backlog.arrivals.push_back(outcome);
    }
}

/// A port's server, which runs for as long as it has a listener.
#[derive(Default)]
pub struct SharedServer(Mutex<Weak<Server>>);

impl SharedServer {
    pub fn listen(&self, nic: Arc<Nic>, address: IpAddr, connect: ConnectOptions) -> Result<Listener> {
        let mut current = lock(&self.0);
        let server = current.upgrade().map_or_else(|| Server::start(nic, address).map(Arc::new), Ok)?;
        *current = Arc::downgrade(&server);
        let mut listeners = lock(&server.listeners);
        listeners.last_number += 1;
        let number = listeners.last_number;
        listeners.open.insert(number, Backlog { connect, arrivals: VecDeque::new() });
        drop(listeners);
        Ok(Listener { server, number })
    }
}

pub struct Listener {
    server: Arc<Server>,
    number: u64,
}

impl Listener {
    pub fn rendezvous(&self) -> Rendezvous {
        Rendezvous { address: self.server.address, secret: self.server.secret, listener: self.number }
    }

    /// A connection that its sender has chosen, or that has ended, which its first request reports.
    pub fn accept(&self) -> Result<Option<Link>> {
        let Listeners { open, failure, .. } = &mut *lock(&self.server.listeners);
        let Some(Backlog { arrivals, .. }) = open.get_mut(&self.number) else { return Ok(None) };
        match arrivals.iter_mut().position(|arrival| arrival.as_mut().map_or(true, Link::is_decided)) {
            Some(place) => arrivals.remove(place).transpose(),
            None => failure.take().map_or(Ok(None), Err),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let backlog = lock(&self.server.listeners).open.remove(&self.number);
        // Closing its connections takes a moment, so the lock has been released.
        drop(backlog);
    }
}
