//! The side that waits for connections: one node with a listener.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{fmt, mem};

use verbcore_core::connect::{Identity, PeerId};

use super::connection::{Connection, Established};
use super::driver::{Kind, NodeDriver};
use super::handle::{Attempt, NodeHandle};
use super::start;
use crate::bootstrap::missed;
use crate::reactor::{Handle, Io};
use crate::{Canceller, Error, Options, Reactor, Result};

/// Waits for [`Connection`]s. A stranger, a silent caller or one that fails neither ends the wait nor delays a real peer.
///
/// Its reactor connects callers while the program does something else. On TCP up to 256 of them wait for
/// [`Acceptor::accept`], or a quarter of the process's descriptors, and further ones wait their turn.
pub struct Acceptor {
    pub(crate) node: NodeHandle,
    address: SocketAddr,
    /// The first timeout of each connection.
    timeout: Duration,
}

impl Acceptor {
    /// Listens on `HOST[:PORT]`, in the way that [`Options::via`] names. Port 0 takes any free one.
    pub fn bind(address: &str, options: &Options) -> Result<Self> {
        let (reactor, timeout) = (options.choose_reactor(true)?, options.timeout);
        let (handle, options) = (Handle::new(&reactor, timeout)?, start::fit(options, true));
        let (way, address) = start::listen(&reactor, address, &options)?;
        let set_topic = |node: &mut NodeDriver, _: &mut Io| Ok(node.topic.replace(handle.topic));
        let (driver, _) = start::start(&reactor, (Kind::Acceptor, Identity::default()), way, options, set_topic)?;
        Ok(Self { node: NodeHandle { handle, driver }, address, timeout })
    }

    /// The same as [`Acceptor::bind`].
    pub fn bind_attended(address: &str, options: &Options) -> Result<Self> {
        Self::bind(address, options)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The reactor that connects its callers, and moves their packets.
    pub fn reactor(&self) -> &Reactor {
        &self.node.handle.reactor
    }

    /// Sets how long [`Acceptor::accept`] waits for a caller. It starts as [`Options::timeout`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.node.handle.timeout = timeout;
    }

    /// Lets another thread end the wait for a caller.
    pub fn canceller(&self) -> Canceller {
        self.node.handle.canceller()
    }

    /// For an event loop, with a timeout of zero. It is readable when [`Acceptor::accept`] is worth calling.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.node.handle.descriptor()
    }

    /// Waits for a peer with the job's key, and connects to it.
    ///
    /// After [`Error::Timeout`] or any other error, call it again: the callers who were on their way
    /// go on. So with a timeout of zero it can be polled.
    pub fn accept(&mut self) -> Result<Connection> {
        let handle = self.new_handle()?;
        match self.node.wait(None, self.try_accept(&handle)) {
            Err(Error::Stalled { after, .. }) => {
                Err(missed(self.address, after, self.node.call(|node, _| Ok(node.last_refusal.take()))?))
            }
            accepted => Ok(self.connection(handle, accepted?)),
        }
    }

    pub(crate) fn new_handle(&self) -> Result<Handle> {
        Handle::new(self.reactor(), self.timeout)
    }

    /// `handle` is for the connection.
    pub(crate) fn try_accept(&self, handle: &Handle) -> impl Attempt<(PeerId, Established)> {
        |node: &mut NodeDriver, io: &mut Io| {
            let peer = node.listed.pop_front();
            if node.listed.is_empty() && (peer.is_none() || node.failure.is_none()) {
                self.node.handle.clear_descriptor();
            }
            let Some(peer) = peer else { return node.failure.take().map_or(Ok(None), Err) };
            node.host.peers.entry(peer).topic = Some(handle.topic);
            Ok(Some((peer, Established::new(node, io, handle, peer))))
        }
    }

    pub(crate) fn connection(&self, handle: Handle, (peer, established): (PeerId, Established)) -> Connection {
        Connection { node: NodeHandle { handle, driver: self.node.driver }, peer, established: Some(established) }
    }
}

/// The connections that it has handed out keep the driver alive, which must take no more.
impl Drop for Acceptor {
    fn drop(&mut self) {
        self.node.update(|node, io| {
            node.topic = None;
            node.host.bootstrap.stop_listening();
            mem::take(&mut node.listed).into_iter().for_each(|peer| node.abandon(io, peer));
        });
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("address", &self.address).finish_non_exhaustive()
    }
}
