//! Messages to many peers, which are connected on first use.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::channel::{Buffer, ChannelError, Liveness, Next};
use verbcore_core::connect::{Identity, PeerId, Reason, Stage};
use verbcore_core::verbs::Memory;

use super::Canceller;
use super::carrier::Carrier;
use super::connection::FAREWELL;
use super::engine::{Engine, Owner};
use super::lines::Lines;
use super::managed::Managed;
use super::shared::Running;
use super::site::Parcel;
use super::waiter::Waiter;
use crate::cm::Manager;
use crate::{Context, DEFAULT_PORT, Error, Mr, Options, Result, Via, logging, select, tcp};

/// Ordered messages to and from any number of peers. Sending to one connects to it if needed.
///
/// A thread of its own accepts peers and answers them while the program computes. No message is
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
    waiter: Waiter,
    address: SocketAddr,
    is_closed: bool,
}

impl Node {
    /// Listens on `HOST[:PORT]` for any peer with the job's key, in the way that [`Options::via`] names.
    ///
    /// On TCP, [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) spans all RDMA devices, and each peer gets the one that best
    /// reaches it. The software device takes that address, so it cannot be a wildcard.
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
        let (devices, address, carrier): (_, _, Box<dyn Carrier>) = if options.via == Via::Cm {
            let manager = Manager::bind(address, DEFAULT_PORT, &options)?;
            (vec![manager.context().clone()], manager.address(), Box::new(Managed::new(manager, &options)?))
        } else {
            let (listener, address) = tcp::listen(address, DEFAULT_PORT, options.timeout)?;
            options.address.set_ip(address.ip());
            (select::open_all(&options)?, address, Box::new(Lines::listening(listener, address, &options)))
        };
        let mut engine = Engine::new(devices, carrier, identity, Owner::Node, &options)?;
        engine.site.admit = Box::new(admit);
        Ok(Self { waiter: Waiter::new(Running::start(engine)?, options.timeout), address, is_closed: false })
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

    /// As [`Connection::descriptor`](super::Connection::descriptor), but only [`Node::receive`] makes it unreadable.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.waiter.descriptor(None)
    }

    /// What is known of a peer, if it is connected.
    pub fn liveness(&self, peer: Identity) -> Option<Liveness> {
        self.waiter.running.call(|engine| find(engine, peer).map(|peer| engine.liveness(peer))).ok().flatten()
    }

    /// Sends a copy of `message` to a peer that was added, or that has called.
    ///
    /// It waits only while too much is not yet delivered: 4 MiB or 1,024 messages to that peer, or
    /// 65,536 to all. After an error the message is not sent. It is refused while an earlier one to
    /// that peer has yet to come back as undelivered, so no gap goes unnoticed.
    pub fn send(&self, to: Identity, message: &[u8]) -> Result<()> {
        self.wait_for(to, |engine, peer| queue(engine, peer, || Parcel::Bytes(message.to_vec())))
    }

    /// Waits for the next message from any peer. The peers take turns.
    pub fn receive(&self) -> Result<(Identity, Vec<u8>)> {
        self.receive_at_most(u64::MAX)
    }

    /// The same, but a message of more than `limit` bytes fails with [`Error::TooLong`]. It is then still
    /// next, and not delivered. That holds for one that comes back as undelivered too.
    pub fn receive_at_most(&self, limit: u64) -> Result<(Identity, Vec<u8>)> {
        self.waiter.wait(None, |engine| {
            if let Some((_, Error::Undelivered { peer, message, .. })) = engine.undelivered.front()
                && message.len() as u64 > limit
            {
                return Err(Error::TooLong { peer: *peer, length: message.len() as u64, limit });
            }
            take_undelivered(engine)?;
            while let Some(peer) = engine.listed.pop_front() {
                let next = engine.with_inbox(peer, |inbox, channel, device| {
                    if inbox.is_filling() { Ok(Next::Pending) } else { inbox.receive(channel, device, limit) }
                });
                match next {
                    Ok(Next::Ready(message)) => {
                        engine.listed.push_back(peer);
                        return Ok(Some((engine.identity(peer), message)));
                    }
                    Err(Error::Channel(ChannelError::TooLong { length, .. })) if length > limit => {
                        engine.listed.push_front(peer);
                        return Err(Error::TooLong { peer: engine.identity(peer), length, limit });
                    }
                    _ => {}
                }
                engine.talks.entry(peer).and_modify(|talk| talk.is_listed = false);
                // The sender hears of what it could not deliver.
                if !matches!(next, Ok(Next::Pending)) && engine.liveness(peer).is_some() {
                    engine.disconnect(peer);
                }
            }
            self.waiter.clear_descriptor();
            Ok(None)
        })
    }

    /// Waits until the peers have received every message. A peer receives only when its program
    /// does, so two that drain before they receive wait for each other.
    pub fn drain(&self) -> Result<()> {
        self.waiter.wait(None, |engine| take_undelivered(engine).map(|()| (engine.messages == 0).then_some(())))
    }

    /// Ends the connection to a peer, and frees its queue pair. The peer stays known.
    pub fn disconnect(&self, peer: Identity) -> Result<()> {
        let peer = self.waiter.running.call(|engine| find(engine, peer).inspect(|peer| engine.disconnect(*peer)))?;
        self.waiter.wait(Some(peer), |engine| Ok(has_left(engine, peer).then_some(())))
    }

    /// Disconnects a peer and forgets it, which frees its place among [`Options::max_peers`].
    pub fn remove_peer(&self, peer: Identity) -> Result<()> {
        self.wait_for(peer, |engine, peer| {
            engine.disconnect(peer);
            // What was not delivered comes back while its peer still has an identity.
            engine.settle()?;
            Ok(engine.forget(peer).then_some(()))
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
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        // It has no canceller, and its deadline holds whatever the node's timeout is.
        let waiter = Waiter::new(self.waiter.running.clone(), FAREWELL);
        _ = waiter.wait(None, |engine| Ok((engine.messages == 0).then_some(())));
        let left = waiter.running.call(|engine| {
            let lost = engine.messages as usize + engine.undelivered.len();
            let peers: Vec<_> = engine.talks.keys().copied().collect();
            peers.iter().for_each(|peer| engine.disconnect(*peer));
            Ok((lost, peers))
        });
        // In a forked child, the messages are the parent's.
        let (lost, peers) = left.unwrap_or_default();
        _ = waiter.wait(None, |engine| Ok(peers.iter().all(|peer| has_left(engine, *peer)).then_some(())));
        if lost == 0 {
            return Ok(());
        }
        let explanation =
            format!("the node has closed, and {lost} of its messages may not have arrived; drain it first");
        Err(Error::Disconnected { reason: Reason::Closed, explanation, abort_code: None })
    }

    /// It looks the peer up each time, because another thread may remove it.
    fn wait_for<T>(
        &self,
        identity: Identity,
        mut attempt: impl FnMut(&mut Engine, PeerId) -> Result<Option<T>>,
    ) -> Result<T> {
        let outcome = self.waiter.wait(None, |engine| find(engine, identity).and_then(|peer| attempt(engine, peer)));
        outcome.map_err(|error| match error {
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
        let index = self.with_peer(peer, |engine, peer| Ok(engine.core.channel(peer).map(|(_, index)| index)))?;
        Ok(&self.waiter.running.devices()[index])
    }

    /// Registers memory for this peer, and for any other on the same device. No peer can read it until part
    /// of it is sent, and the receiver can then read all of it. On iWARP the peers can write it.
    ///
    /// After a failure, a timeout or a cancellation, [`Error::into_memory`] gives the memory back.
    pub fn register(&self, peer: Identity, memory: Memory) -> Result<Mr> {
        let mut place = Some(memory);
        let outcome = self.with_peer(peer, |engine, peer| engine.register(peer, &mut place).map(Some));
        outcome.map_err(|error| error.with_memory(place))
    }

    /// Sends a buffer as one message. Leave it alone until [`Node::drain`] has succeeded. If it comes
    /// back as undelivered, the error's `message` is empty.
    pub fn send_from(&self, to: Identity, buffer: Buffer) -> Result<()> {
        self.with_peer(to, |engine, peer| {
            engine.check_source(peer, buffer)?;
            queue(engine, peer, || Parcel::Registered(buffer, 0))
        })
    }

    /// Waits for one peer's next message to be in `buffer`, and returns its length.
    ///
    /// After a timeout or a cancellation, leave the buffer alone and call again with the same one. The
    /// message counts as delivered only once a call has returned it.
    pub fn receive_into(&self, from: Identity, buffer: Buffer) -> Result<usize> {
        let mut losses = None;
        self.wait_for(from, |engine, peer| {
            let next = match engine.take_filled(peer, buffer) {
                Some(length) => Ok(Next::Ready(length)),
                None if !engine.need(peer, &mut losses)? => return Ok(None),
                None => engine.with_inbox(peer, |inbox, channel, device| inbox.receive_into(channel, device, buffer)),
            };
            match next {
                Ok(Next::Ready(length)) => {
                    // `receive` has passed over the messages behind it.
                    engine.list(peer);
                    return Ok(Some(length));
                }
                Ok(Next::Pending) => {}
                Err(error @ Error::Channel(_)) => return Err(error),
                // The queue pair may fill the buffer until it is gone, so the error waits for that.
                _ => engine.disconnect(peer),
            }
            Ok(None)
        })
    }

    /// Connects if that is needed, and then waits for `attempt`.
    fn with_peer<T>(
        &self,
        identity: Identity,
        mut attempt: impl FnMut(&mut Engine, PeerId) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut losses = None;
        self.wait_for(
            identity,
            |engine, peer| if engine.need(peer, &mut losses)? { attempt(engine, peer) } else { Ok(None) },
        )
    }
}

fn queue(engine: &mut Engine, peer: PeerId, parcel: impl FnOnce() -> Parcel) -> Result<Option<()>> {
    // The messages on a channel that has failed are about to come back.
    if engine.liveness(peer) == Some(Liveness::Dead) && engine.talks.get(&peer).is_some_and(|talk| talk.messages > 0) {
        return Ok(None);
    }
    match engine.undelivered.iter().find(|(to, _)| *to == peer) {
        Some((_, earlier @ Error::Undelivered { reason, .. })) => Err(Error::Disconnected {
            reason: *reason,
            explanation: format!("{earlier}; take it back with receive or drain before you send more"),
            abort_code: None,
        }),
        _ => Ok(engine.send(peer, parcel)),
    }
}

fn take_undelivered(engine: &mut Engine) -> Result<()> {
    engine.undelivered.pop_front().map_or(Ok(()), |(_, error)| Err(error))
}

fn find(engine: &Engine, identity: Identity) -> Result<PeerId> {
    let unknown = ChannelError::Misuse("that peer is not known; give its address to add_peer first");
    engine.core.node().find(identity).ok_or(Error::Channel(unknown))
}

/// A channel that is well again is a new one, which the peer has made since.
fn has_left(engine: &mut Engine, peer: PeerId) -> bool {
    engine.core.node().table().stage(peer) != Some(Stage::Connected) || engine.liveness(peer) != Some(Liveness::Dead)
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            note!(Warn, "{error}");
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("address", &self.address).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceChoice;

    #[test]
    fn a_node_on_two_devices_reaches_each_peer_through_the_one_that_can() {
        let on = |address: &str| Options {
            device: DeviceChoice::Soft,
            address: address.parse().unwrap(),
            progress_thread: false,
            linger: Duration::ZERO,
            ..Options::default()
        };
        let (families, options) = (["127.0.0.1:0", "[::1]:0"], on("127.0.0.1:0"));
        let devices = families.map(|address| Context::open(&on(address)).unwrap()).to_vec();
        let (listener, address) = tcp::listen(families[0], 0, options.timeout).unwrap();
        let carrier = Box::new(Lines::listening(listener, address, &options));
        let engine = Engine::new(devices, carrier, 9.into(), Owner::Node, &options).unwrap();
        let hub =
            Node { waiter: Waiter::new(Running::start(engine).unwrap(), options.timeout), address, is_closed: false };
        let in_use = || hub.waiter.running.call(|engine| Ok([0, 1].map(|it| engine.core.node().domain(it).is_some())));

        for (rank, expected) in [(1, [false, true]), (0, [true, true])] {
            let spoke = Node::bind(families[rank as usize], rank.into(), &options).unwrap();
            hub.add_peer(rank.into(), spoke.address()).unwrap();
            hub.send(rank.into(), b"out").unwrap();
            assert_eq!(spoke.receive().unwrap(), (9.into(), b"out".to_vec()));
            spoke.send(9.into(), b"back").unwrap();
            assert_eq!(hub.receive().unwrap(), (rank.into(), b"back".to_vec()));
            assert!(std::ptr::eq(hub.connect(rank.into()).unwrap(), &hub.waiter.running.devices()[rank as usize]));
            assert_eq!(in_use().unwrap(), expected);
        }
    }
}
