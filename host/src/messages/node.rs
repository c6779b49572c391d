//! Messages to many peers, which are connected on first use.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, Liveness, Next};
use verbcore_core::connect::{Identity, PeerId, Stage};

use super::Canceller;
use super::carrier::Carrier;
use super::connection::FAREWELL;
use super::engine::Engine;
use super::lines::Lines;
use super::managed::Managed;
use super::shared::{Running, Waiter};
use super::site::Parcel;
use crate::cm::Manager;
use crate::{Context, DEFAULT_PORT, Error, Options, Result, Via, logging, tcp};

/// Ordered messages to and from any number of peers. Sending to one connects to it if needed.
///
/// A thread of its own accepts peers and answers them while the program computes. No message is
/// repeated, and each that may not have been received comes back once, as [`Error::Undelivered`]
/// from `receive` or `flush`. So flush before you drop it.
///
/// ```
/// use verbcore::{Node, Options};
///
/// let options = Options::from_env()?;
/// let first = Node::bind("127.0.0.1:0", 0.into(), &options)?;
/// let second = Node::bind("127.0.0.1:0", 1.into(), &options)?;
/// second.add_peer(0.into(), first.address())?;
/// second.send(0.into(), b"ping")?;
///
/// let (caller, message) = first.receive()?; // It had never heard of this peer.
/// first.send(caller, &message)?;
/// assert_eq!(second.receive()?, (0.into(), b"ping".to_vec()));
/// first.flush()?;
/// # Ok::<(), verbcore::Error>(())
/// ```
pub struct Node {
    waiter: Waiter,
    address: SocketAddr,
}

impl Node {
    /// Opens a device, and listens on `HOST[:PORT]` for any peer with the job's key, in the way that
    /// [`Options::via`] names. The software device takes that address, so it cannot be a wildcard.
    pub fn bind(address: &str, identity: Identity, options: &Options) -> Result<Self> {
        Self::bind_admitting(address, identity, options, |_| true)
    }

    /// The same, but `admit` decides on each caller that is not known. It runs on any thread with
    /// the node locked, so it must neither wait nor call the node.
    pub fn bind_admitting(
        address: &str,
        identity: Identity,
        options: &Options,
        admit: impl FnMut(Identity) -> bool + Send + 'static,
    ) -> Result<Self> {
        logging::enable(options.log);
        let mut options = Options { progress_thread: false, ..options.clone() };
        let (context, address, carrier): (_, _, Box<dyn Carrier>) = if options.via == Via::Cm {
            let manager = Manager::listen(address, DEFAULT_PORT, &options)?;
            (manager.context().clone(), manager.address(), Box::new(Managed::new(manager)?))
        } else {
            let (listener, address) = tcp::listen(address, DEFAULT_PORT, options.timeout)?;
            options.address.set_ip(address.ip());
            (Context::open(&options)?, address, Box::new(Lines::listening(listener, address, &options)))
        };
        let mut engine = Engine::new(context, carrier, identity, true, &options)?;
        engine.site.admit = Box::new(admit);
        Ok(Self { waiter: Waiter::new(Running::start(engine)?, options.timeout), address })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Says where a peer listens, or where it does now. Nothing is sent.
    pub fn add_peer(&self, identity: Identity, address: SocketAddr) -> Result<()> {
        self.waiter.running.call(|engine| engine.add_peer(identity, Some(address)).map(drop))
    }

    /// Sets how long each call may wait. It starts as [`Options::timeout`]. With zero no call waits.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.waiter.timeout = timeout;
    }

    /// Lets another thread end a wait.
    pub fn canceller(&self) -> Canceller {
        self.waiter.canceller()
    }

    /// As [`Connection::descriptor`](super::Connection::descriptor).
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.waiter.running.descriptor()
    }

    /// What is known of a peer, if it is connected.
    pub fn liveness(&self, peer: Identity) -> Option<Liveness> {
        self.waiter.running.call(|engine| find(engine, peer).map(|peer| engine.liveness(peer))).ok().flatten()
    }

    /// Sends a copy of `message` to a peer that was added, or that has called.
    ///
    /// It waits only while 4 MiB or 1,024 messages to that peer are not yet delivered. After an
    /// error the message is not sent.
    pub fn send(&self, to: Identity, message: &[u8]) -> Result<()> {
        let peer = self.waiter.running.call(|engine| find(engine, to))?;
        self.waiter.wait(Some(peer), |engine| Ok(engine.send(peer, || Parcel::Bytes(message.to_vec()))))
    }

    /// Waits for the next message from any peer. The peers take turns.
    pub fn receive(&self) -> Result<(Identity, Vec<u8>)> {
        self.waiter.wait(None, |engine| {
            engine.undelivered.pop_front().map_or(Ok(()), Err)?;
            while let Some(peer) = engine.listed.pop_front() {
                let next = engine.receive(peer);
                if let Ok(Next::Ready(message)) = next {
                    engine.listed.push_back(peer);
                    return Ok(Some((engine.identity(peer), message)));
                }
                engine.talks.entry(peer).and_modify(|talk| talk.is_listed = false);
                // The sender hears of what it could not deliver.
                if !matches!(next, Ok(Next::Pending)) && engine.liveness(peer).is_some() {
                    engine.disconnect(peer);
                }
            }
            self.waiter.running.clear_descriptor();
            Ok(None)
        })
    }

    /// Waits until the peers have received every message. A peer receives only when its program
    /// does, so two that flush before they receive wait for each other.
    pub fn flush(&self) -> Result<()> {
        self.waiter
            .wait(None, |engine| engine.undelivered.pop_front().map_or(Ok((engine.messages == 0).then_some(())), Err))
    }

    /// Ends the connection to a peer, and frees its queue pair. The peer stays known.
    pub fn disconnect(&self, peer: Identity) -> Result<()> {
        let peer = self.waiter.running.call(|engine| find(engine, peer).inspect(|peer| engine.disconnect(*peer)))?;
        self.waiter.wait(Some(peer), |engine| Ok(has_left(engine, peer).then_some(())))
    }
}

fn find(engine: &Engine, identity: Identity) -> Result<PeerId> {
    let unknown = ChannelError::Misuse("that peer is not known; give its address to add_peer first");
    engine.core.node.table().find(identity).ok_or(Error::Channel(unknown))
}

/// A channel that is well again is a new one, which the peer has made since.
fn has_left(engine: &mut Engine, peer: PeerId) -> bool {
    engine.core.node.table().stage(peer) != Some(Stage::Connected) || engine.liveness(peer) != Some(Liveness::Dead)
}

/// It waits up to a second to tell the peers.
impl Drop for Node {
    fn drop(&mut self) {
        let peers = self.waiter.running.call(|engine| {
            let peers: Vec<_> = engine.talks.keys().copied().collect();
            peers.iter().for_each(|peer| engine.disconnect(*peer));
            Ok(peers)
        });
        let (peers, waiter) = (peers.unwrap_or_default(), Waiter::new(self.waiter.running.clone(), FAREWELL));
        _ = waiter.wait(None, |engine| Ok(peers.iter().all(|peer| has_left(engine, *peer)).then_some(())));
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("address", &self.address).finish_non_exhaustive()
    }
}
