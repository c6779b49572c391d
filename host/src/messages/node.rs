//! Messages to many peers, which are connected on first use.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, mem};

use verbcore_core::channel::{Buffer, ChannelError, Liveness, Next};
use verbcore_core::connect::{Identity, PeerId, Reason, Stage};
use verbcore_core::verbs::{Memory, RegionSource};

use super::driver::{Kind, NodeDriver};
use super::environment::Queued;
use super::handle::{Attempt, NodeHandle};
use super::sending::reserve;
use super::start;
use crate::bootstrap::MOST_DEVICES;
use crate::reactor::{FAREWELL, Handle, Io};
use crate::transfer::engine::Owner;
use crate::{Canceller, Context, Error, Mr, Options, Reactor, Result, Statistics};

/// Ordered messages to and from any number of peers. Sending to one connects to it if needed.
///
/// Its [`Reactor`] accepts peers and answers them while the program computes. No message is
/// repeated, and each that may not have been received comes back once, as [`Error::Undelivered`]
/// from `receive` or `drain`. [`Node::close`] fails if any is left.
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
/// first.drain()?;
/// # Ok::<(), verbcore::Error>(())
/// ```
pub struct Node {
    /// By device, each once the program has asked for it.
    contexts: Vec<OnceLock<Context>>,
    pub(crate) node: NodeHandle,
    address: SocketAddr,
    is_closed: bool,
}

impl Node {
    /// Listens on `HOST[:PORT]` for any peer with the job's key, in the way that [`Options::via`] names.
    ///
    /// On TCP, [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) spans all RDMA devices, and each peer gets the one that best
    /// reaches it. On a wildcard address, the software device takes the address of each peer's stream.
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
        // With no thread, a wait on one of the process's nodes must move the others too.
        let reactor = options.choose_reactor(!options.progress_thread)?;
        let (handle, options) = (Handle::new(&reactor, options.timeout)?, start::fit(options, false));
        let (way, address) = start::listen(&reactor, address, &options)?;
        let (driver, ()) = start::start(&reactor, (Kind::Node, identity), way, options, |node, _| {
            (node.topic, node.host.admit) = (Some(handle.topic), Box::new(admit));
            Ok(())
        })?;
        let contexts = vec![OnceLock::new(); MOST_DEVICES.into()];
        Ok(Self { contexts, node: NodeHandle { handle, driver }, address, is_closed: false })
    }

    /// The reactor that moves its packets.
    pub fn reactor(&self) -> &Reactor {
        &self.node.handle.reactor
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Says where a peer listens, or where it does now. Nothing is sent.
    pub fn add_peer(&self, identity: Identity, address: SocketAddr) -> Result<()> {
        self.node.call(|node, _| {
            let peer = node.core.with(|node| node.add(identity))?;
            *node.host.peers.address(peer) = Some(address);
            Ok(())
        })
    }

    /// Sets how long each call may wait. It starts as [`Options::timeout`]. With zero no call waits.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.node.handle.timeout = timeout;
    }

    /// Lets another thread end a wait.
    pub fn canceller(&self) -> Canceller {
        self.node.handle.canceller()
    }

    /// As [`Connection::descriptor`](super::Connection::descriptor), but only [`Node::receive`] makes it unreadable.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.node.handle.descriptor()
    }

    /// What is known of a peer, if it is connected.
    pub fn liveness(&self, peer: Identity) -> Option<Liveness> {
        self.node.call(|node, _| find(node, peer).map(|peer| node.liveness(peer))).ok().flatten()
    }

    /// How the connection to a peer is doing, if there is one.
    pub fn statistics(&self, peer: Identity) -> Result<Option<Statistics>> {
        self.node.call(|node, io| node.core.node().find(peer).map_or(Ok(None), |peer| node.statistics(io, peer)))
    }

    /// The peers that are connected now.
    pub fn connected_peers(&self) -> Result<Vec<Identity>> {
        self.node.call(|node, _| {
            let mut peers = node.host.peers.ids();
            peers.retain(|peer| node.host.peers.entry(*peer).is_open);
            Ok(peers.into_iter().map(|peer| node.identity(peer)).collect())
        })
    }

    /// Sends a copy of `message` to a peer that was added, or that has called.
    ///
    /// It waits only while too much is not yet delivered: 4 MiB or 1,024 messages to that peer, or
    /// 65,536 to all. After an error the message is not sent. It is refused while an earlier one to
    /// that peer has yet to come back as undelivered, so no gap goes unnoticed.
    pub fn send(&self, to: Identity, message: &[u8]) -> Result<()> {
        self.wait_for(to, try_send(to, message)?)
    }

    /// Waits for the next message from any peer. The peers take turns.
    pub fn receive(&self) -> Result<(Identity, Vec<u8>)> {
        self.receive_at_most(u64::MAX)
    }

    /// The same, but a message of more than `limit` bytes fails with [`Error::TooLong`]. It is then still
    /// next, and not delivered. That holds for one that comes back as undelivered too.
    pub fn receive_at_most(&self, limit: u64) -> Result<(Identity, Vec<u8>)> {
        self.node.wait(None, self.try_receive(limit))
    }

    pub(crate) fn try_receive(&self, limit: u64) -> impl Attempt<(Identity, Vec<u8>)> {
        move |node: &mut NodeDriver, io: &mut Io| {
            if let Some((_, Error::Undelivered { peer, message, .. })) = node.undelivered.front()
                && message.len() as u64 > limit
            {
                return Err(Error::TooLong { peer: *peer, length: message.len() as u64, limit });
            }
            take_undelivered(node)?;
            while let Some(peer) = node.listed.pop_front() {
                let next = node.with_channel(io, peer, |channel, device, state| match state.inbox.is_filling() {
                    true => Ok(Next::Pending),
                    false => state.inbox.receive(channel, device, limit),
                });
                match next {
                    Ok(Next::Ready(message)) => {
                        node.listed.push_back(peer);
                        return Ok(Some((node.identity(peer), message)));
                    }
                    Err(Error::Channel(ChannelError::TooLong { length, .. })) if length > limit => {
                        node.listed.push_front(peer);
                        return Err(Error::TooLong { peer: node.identity(peer), length, limit });
                    }
                    _ => {}
                }
                node.host.peers.get(peer).into_iter().for_each(|state| state.is_listed = false);
                // The sender hears of what it could not deliver.
                if !matches!(next, Ok(Next::Pending)) && node.liveness(peer).is_some() {
                    disconnect(node, io, peer);
                }
            }
            self.node.handle.clear_descriptor();
            Ok(None)
        }
    }

    /// Waits until the peers have received every message. A peer receives only when its program
    /// does, so two that drain before they receive wait for each other.
    pub fn drain(&self) -> Result<()> {
        self.node.wait(None, try_drain)
    }

    /// Ends the connection to a peer, and frees its queue pair. The peer stays known.
    pub fn disconnect(&self, peer: Identity) -> Result<()> {
        let peer = self.node.call(|node, io| find(node, peer).inspect(|peer| dismiss(node, io, *peer)))?;
        self.node.wait(Some(peer), |node, _| Ok(has_left(node, peer).then_some(())))
    }

    /// Disconnects a peer and forgets it, which frees its place among [`Options::max_peers`].
    pub fn remove_peer(&self, peer: Identity) -> Result<()> {
        self.wait_for(peer, |node, io| {
            let peer = find(node, peer)?;
            dismiss(node, io, peer);
            Ok(node.core.with(|node| node.forget(peer)).then(|| drop(node.host.peers.remove(peer))))
        })
    }

    /// Waits up to a second for the peers to receive what is left, and as long to tell them. It fails
    /// if a message may not have arrived. To wait longer, or to get such messages back, drain first.
    ///
    /// Dropping a node does the same, and logs that failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// [`Node::close`], for the C library, which shares its nodes.
    #[doc(hidden)]
    pub fn shut_down(&mut self) -> Result<()> {
        if mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        _ = self.node.wait_within(FAREWELL, |node, _| Ok((node.messages == 0).then_some(())));
        let left = self.node.call(|node, io| {
            let (lost, peers) = (node.messages as usize + node.undelivered.len(), node.host.peers.ids());
            node.host.bootstrap.stop_listening();
            peers.iter().for_each(|peer| disconnect(node, io, *peer));
            Ok((lost, peers))
        });
        // In a forked child, the messages are the parent's.
        let (lost, peers) = left.unwrap_or_default();
        _ = self.node.wait_within(FAREWELL, |node, _| Ok(peers.iter().all(|peer| has_left(node, *peer)).then_some(())));
        if lost == 0 {
            return Ok(());
        }
        let explanation =
            format!("the node has closed, and {lost} of its messages may not have arrived; drain it first");
        Err(Error::Disconnected { reason: Reason::Closed, explanation, abort_code: None })
    }

    fn wait_for<T>(&self, identity: Identity, attempt: impl Attempt<T>) -> Result<T> {
        self.node.wait(None, attempt).map_err(|error| match error {
            Error::Stalled { after, memory, .. } => Error::Stalled { after, liveness: self.liveness(identity), memory },
            other => other,
        })
    }
}

/// Messages between registered buffers, as on a [`Connection`](super::Connection). A region belongs
/// to one device, so each of these first waits for the peer's connection, and fails if that does.
impl Node {
    /// Connects now. The device that reaches the peer is for the bytes of regions and to deregister
    /// them. Do not poll it or wait on it.
    ///
    /// After a timeout the attempts go on, so with a timeout of zero, call again until there is an outcome.
    pub fn connect(&self, peer: Identity) -> Result<&Context> {
        let (index, context) = self.with_peer(peer, |node, io, peer| {
            let index = node.host.peers.entry(peer).device;
            Ok(Some((index, node.context(self.reactor(), io, peer))))
        })?;
        Ok(self.contexts[index].get_or_init(|| context))
    }

    /// Registers memory for this peer, and for any other on the same device. No peer can read it until part
    /// of it is sent, and the receiver can then read all of it. On iWARP the peers can write it.
    ///
    /// After a failure, a timeout or a cancellation, [`Error::into_memory`] gives the memory back.
    pub fn register(&self, peer: Identity, memory: Memory) -> Result<Mr> {
        self.register_with(peer, memory.into())
    }

    /// The same for any kind of memory, as [`Connection::register_with`](super::Connection::register_with).
    pub fn register_with(&self, peer: Identity, source: RegionSource) -> Result<Mr> {
        let mut place = Some(source);
        let outcome = self.with_peer(peer, |node, io, peer| node.register(io, peer, &mut place).map(Some));
        outcome.map_err(|error| error.with_memory(place.map(RegionSource::into_memory)))
    }

    /// Sends a buffer as one message. Leave it alone until [`Node::drain`] has succeeded. If it comes
    /// back as undelivered, the error's `message` is empty.
    pub fn send_from(&self, to: Identity, buffer: Buffer) -> Result<()> {
        self.with_peer(to, |node, io, peer| {
            node.check_source(io, peer, buffer)?;
            Ok(may_send(node, peer)?.then(|| node.queue(io, peer, Queued::Registered(buffer, 0))))
        })
    }

    /// Waits for one peer's next message to be in `buffer`, and returns its length.
    ///
    /// After a timeout or a cancellation, leave the buffer alone and call again with the same one. The
    /// message counts as delivered only once a call has returned it.
    pub fn receive_into(&self, from: Identity, buffer: Buffer) -> Result<usize> {
        let mut losses = None;
        self.wait_for(from, |node, io| {
            let peer = find(node, from)?;
            let next = match node.take_filled(io, peer, buffer) {
                Some(length) => Ok(Next::Ready(length)),
                None if !need(node, io, peer, &mut losses)? => return Ok(None),
                None => node
                    .with_channel(io, peer, |channel, device, state| state.inbox.receive_into(channel, device, buffer)),
            };
            match next {
                Ok(Next::Ready(length)) => {
                    // `receive` has passed over the messages behind it.
                    node.list(peer);
                    node.wake(io, peer);
                    return Ok(Some(length));
                }
                Ok(Next::Pending) => {}
                Err(error @ Error::Channel(_)) => return Err(error),
                // The queue pair may fill the buffer until it is gone, so the error waits for that.
                _ => disconnect(node, io, peer),
            }
            Ok(None)
        })
    }

    /// Connects if that is needed, and then waits for `attempt`.
    fn with_peer<T>(
        &self,
        identity: Identity,
        mut attempt: impl FnMut(&mut NodeDriver, &mut Io, PeerId) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut losses = None;
        self.wait_for(identity, |node, io| {
            let peer = find(node, identity)?;
            if need(node, io, peer, &mut losses)? { attempt(node, io, peer) } else { Ok(None) }
        })
    }
}

/// The message is copied here, without the lock. It is kept whole, so that it can come back.
pub(crate) fn try_send(to: Identity, message: &[u8]) -> Result<impl Attempt<()> + use<>> {
    let mut copy = reserve(message.len())?;
    copy.extend_from_slice(message);
    Ok(move |node: &mut NodeDriver, io: &mut Io| {
        let peer = find(node, to)?;
        Ok(may_send(node, peer)?.then(|| node.queue(io, peer, Queued::Bytes(mem::take(&mut copy)))))
    })
}

pub(crate) fn try_drain(node: &mut NodeDriver, _: &mut Io) -> Result<Option<()>> {
    take_undelivered(node).map(|()| (node.messages == 0).then_some(()))
}

fn may_send(node: &mut NodeDriver, peer: PeerId) -> Result<bool> {
    // The messages on a channel that has failed are about to come back.
    if node.liveness(peer) == Some(Liveness::Dead) && node.host.peers.entry(peer).messages > 0 {
        return Ok(false);
    }
    match node.undelivered.iter().find(|(to, _)| *to == peer) {
        Some((_, earlier @ Error::Undelivered { reason, .. })) => Err(Error::Disconnected {
            reason: *reason,
            explanation: format!("{earlier}; take it back with receive or drain before you send more"),
            abort_code: None,
        }),
        _ => Ok(node.has_room(peer)),
    }
}

/// Whether a peer is connected. If not, it connects. `losses` is what the same call saw before.
fn need(node: &mut NodeDriver, io: &mut Io, peer: PeerId, losses: &mut Option<u32>) -> Result<bool> {
    let (is_connected, state) = (node.liveness(peer).is_some(), node.host.peers.entry(peer));
    let is_lost = *losses.get_or_insert(state.losses) != state.losses;
    if (mem::take(&mut state.is_owed) || is_lost)
        && let Some(ending) = &state.ending
    {
        return Err(ending.clone().into());
    }
    if !is_connected {
        state.is_connecting = true;
        node.call(io, |node, environment, now| node.connect(environment, now, peer));
    }
    Ok(is_connected)
}

fn disconnect(node: &mut NodeDriver, io: &mut Io, peer: PeerId) {
    node.call(io, |node, environment, now| node.disconnect(environment, now, peer));
}

/// Also ends the transfers that would outlive the connection.
fn dismiss(node: &mut NodeDriver, io: &mut Io, peer: PeerId) {
    disconnect(node, io, peer);
    // What was not delivered comes back while its peer still has an identity.
    node.settle(io, crate::time::now());
    node.end_orphan(io, peer);
}

fn take_undelivered(node: &mut NodeDriver) -> Result<()> {
    node.undelivered.pop_front().map_or(Ok(()), |(_, error)| Err(error))
}

/// Each attempt looks its peer up again, because another thread may remove it.
pub(super) fn find(node: &NodeDriver, identity: Identity) -> Result<PeerId> {
    let unknown = ChannelError::Misuse("that peer is not known; give its address to add_peer first");
    node.core.node().find(identity).ok_or(Error::Channel(unknown))
}

/// A channel that is well again is a new one, which the peer has made since.
fn has_left(node: &mut NodeDriver, peer: PeerId) -> bool {
    node.core.node().table().stage(peer) != Some(Stage::Connected) || node.liveness(peer) != Some(Liveness::Dead)
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            note!(Warn, "{error}");
        }
        // It fails only in a forked child.
        _ = self.node.call(|node, io| {
            let (peers, regions) = (node.host.peers.ids(), mem::take(&mut node.regions));
            node.deregister(io, &peers, regions);
            node.release_transfers(io, Owner::Node, &peers);
            node.topic = None;
            io.waiters.discarded.push(Box::new(mem::replace(&mut node.host.admit, Box::new(|_| false))));
            Ok(())
        });
        self.reactor().pay_debts();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("address", &self.address).finish_non_exhaustive()
    }
}
