//! Outgoing connections. Those with equal options share a driver.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, mem};

use verbcore_core::channel::ChannelError;
use verbcore_core::connect::{Identity, Reason, Role};

use super::connection::{Connection, Established};
use super::driver::{Kind, NodeDriver};
use super::handle::{Attempt, NodeHandle};
use super::start::{self, Way};
use crate::bootstrap::cm::open;
use crate::bootstrap::{address, tcp};
use crate::fork::ForkGuard;
use crate::reactor::{Handle, Io};
use crate::signal::Signal;
use crate::thread::Thread;
use crate::{DEFAULT_PORT, Error, Options, Peer, Result, Via};

/// How many connections the first driver for some options takes. Each further one takes as many times more.
const FIRST_DRIVER: u32 = 16;

pub(crate) enum Target {
    Addresses(Vec<SocketAddr>),
    Met(Box<Peer>),
}

impl Target {
    /// It waits only if `address` has a name.
    pub fn resolve(address: &str, options: &Options) -> Result<Self> {
        Ok(Self::Addresses(match options.via {
            Via::Cm => vec![open::resolve(address, DEFAULT_PORT, options)?],
            _ => address::resolve(address, DEFAULT_PORT, options.timeout)?,
        }))
    }
}

impl Connection {
    /// Calls the [`Acceptor`](super::Acceptor) at `HOST[:PORT]`, in the way that [`Options::via`]
    /// names. It retries a refusal until [`Options::timeout`], so the two may start in either order.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        Self::dial(Target::resolve(address, options)?, options)?.establish()
    }

    /// Connects to a peer that was met in any way, such as [`Peer::over`] a stream of your own. The
    /// other side makes the same call. A stream of your own is closed when traffic flows, unless it is the tcp link.
    pub fn over(met: Peer) -> Result<Self> {
        let options = Options { via: Via::Tcp, ..met.options.clone() };
        Self::dial(Target::Met(met.into()), &options)?.establish()
    }

    /// As [`Connection::connect`], but it does not wait for the peer.
    pub fn start_connect(address: &str, options: &Options) -> Result<Connecting> {
        let (signal, progress) = (Signal::new()?, Arc::new(Mutex::new(Progress::Resolving)));
        let connecting =
            Connecting { signal: signal.clone(), progress: progress.clone(), fork_guard: ForkGuard::new() };
        let (is_numeric, address, options) =
            (address::numeric_address(address, 0).is_ok(), address.to_owned(), options.clone());
        let start = move || {
            let target = Target::resolve(&address, &options);
            let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
            let call = target.and_then(|target| Self::dial(target, &options)).and_then(|call| call.announce(&signal));
            *progress = Progress::Started(call.inspect_err(|_| signal.set()));
        };
        if is_numeric {
            start()
        } else {
            drop(Thread::spawn(start).map_err(Error::io("start a name's look-up"))?)
        }
        Ok(connecting)
    }

    /// Has the outcome of the attempts set `signal`.
    fn announce(self, signal: &Arc<Signal>) -> Result<Self> {
        let announced = self.node.call(|node, io| {
            io.waiters.set_signal(self.node.handle.topic, Some(signal.clone()));
            let state = node.host.peers.entry(self.peer);
            (state.is_open || state.ending.is_some()).then(|| signal.set());
            Ok(())
        });
        announced.map(|()| self)
    }

    /// Starts the attempts. The connection is of no use until it has had the outcome of [`Connection::try_establish`].
    pub(crate) fn dial(target: Target, options: &Options) -> Result<Self> {
        let reactor = options.choose_reactor(true)?;
        let managed = match &target {
            Target::Addresses(addresses) if options.via == Via::Cm => Some(addresses[0]),
            _ => None,
        };
        let source = managed.map(|peer| open::source(peer, options)).transpose()?;
        let (handle, options) = (Handle::new(&reactor, options.timeout)?, start::fit(options, true));
        let topic = handle.topic;
        let add_peer = |node: &mut NodeDriver, io: &mut Io| {
            let (peer, mut role) = (node.add_unnamed()?, Role::Caller);
            match target {
                Target::Addresses(addresses) => {
                    let state = node.host.peers.entry(peer);
                    (state.tcp_address, state.addresses) = (Some(addresses[0]), addresses.into());
                }
                Target::Met(met) => {
                    role = met.role;
                    node.host.bootstrap.adopt(io, peer, *met).inspect_err(|_| node.tidy(io, peer))?;
                }
            }
            node.host.peers.entry(peer).topic = Some(topic);
            if role == Role::Caller {
                node.call(io, |node, environment, now| node.connect(environment, now, peer));
            }
            Ok(peer)
        };
        let mut state = reactor.lock()?;
        // Each driver reserves its tables, so the first is small. One for a manager has a device of its own.
        let mut connections = if source.is_some() { options.max_connections } else { FIRST_DRIVER };
        let has_room = |node: &NodeDriver| match node.kind {
            Kind::Dialler { connections: most, source: its } if (its, &node.options) == (source, &options) => {
                connections = connections.max(most.saturating_mul(FIRST_DRIVER));
                node.host.peers.count < most && node.device_error.is_none() && !node.host.devices.has_failed(&state.io)
            }
            _ => false,
        };
        let (driver, peer) = match state.drivers.find(has_room) {
            Some(driver) => (driver, state.with_driver(driver, add_peer)?),
            None => {
                let kind = Kind::Dialler { connections: connections.min(options.max_connections), source };
                drop(state);
                let manager = managed.map(|peer| open::towards(peer, &start::on_reactor(&options, &reactor)));
                let way = manager.transpose()?.map_or(Way::Tcp(None), Way::Cm);
                start::start(&reactor, (kind, Identity::default()), way, options, add_peer)?
            }
        };
        Ok(Self { node: NodeHandle { handle, driver }, peer, established: None })
    }

    pub(crate) fn try_establish(&self) -> impl Attempt<Established> {
        |node: &mut NodeDriver, io: &mut Io| {
            let (state, after) = (node.host.peers.entry(self.peer), node.options.timeout);
            let Some(ending) = state.ending.clone().filter(|_| !state.is_open) else {
                return Ok(state.is_open.then(|| Established::new(node, io, &self.node.handle, self.peer)));
            };
            Err(match (state.error.take(), ending.reason, state.tcp_address) {
                (Some(last), Reason::TimedOut, Some(address)) => tcp::nobody_listens(address, &last, after),
                (None, Reason::TimedOut, Some(address)) => {
                    Error::Timeout { after, reason: format!("the peer at {address} did not answer") }
                }
                (Some(error), Reason::Closed, _) => error,
                _ => ending.into(),
            })
        }
    }

    fn establish(mut self) -> Result<Self> {
        // The attempts have deadlines of their own.
        let established = self.node.wait_within(Duration::MAX, self.try_establish())?;
        self.established = Some(established.ok_or(Error::Cancelled)?);
        Ok(self)
    }
}

enum Progress {
    Resolving,
    Started(Result<Connection>),
    Over,
}

/// A connection on its way, from [`Connection::start_connect`]. Dropping it ends the attempts, and does not wait.
pub struct Connecting {
    signal: Arc<Signal>,
    progress: Arc<Mutex<Progress>>,
    fork_guard: ForkGuard,
}

impl Connecting {
    /// The connection or the error, once, and `None` before that. It does not wait.
    pub fn poll(&mut self) -> Result<Option<Connection>> {
        self.fork_guard.check()?;
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let mut call = match mem::replace(&mut *progress, Progress::Over) {
            Progress::Started(call) => call?,
            Progress::Over => return Err(ChannelError::Misuse("this call has had its outcome; start another").into()),
            Progress::Resolving => {
                *progress = Progress::Resolving;
                return Ok(None);
            }
        };
        // With a thread, a turn here would only make that stand back while the program sleeps.
        let established = match call.reactor().has_thread() {
            true => call.node.call(call.try_establish())?,
            false => call.node.wait_within(Duration::ZERO, call.try_establish())?,
        };
        if established.is_none() {
            *progress = Progress::Started(Ok(call));
            return Ok(None);
        }
        call.established = established;
        call.node.update(|_, io| io.waiters.set_signal(call.node.handle.topic, None));
        Ok(Some(call))
    }

    /// For an event loop. It is readable once [`Connecting::poll`] has an outcome.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting").finish_non_exhaustive()
    }
}
