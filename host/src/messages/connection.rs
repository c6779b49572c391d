//! A channel to one peer.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use verbcore_core::channel::{Abort, ChannelError, Label, Liveness, Next};
use verbcore_core::connect::{Identity, PeerId, Role};

use super::Canceller;
use super::engine::{ATTEMPTS, Engine, Owner};
use super::inbox::Inbox;
use super::lines::Lines;
use super::managed::Managed;
use super::shared::Running;
use super::site::Parcel;
use super::talk::healthy;
use super::waiter::Waiter;
use crate::cm::Manager;
use crate::handshake::identities;
use crate::{DEFAULT_PORT, Error, Options, Peer, Result, Via, os};

/// How long a connection that is cut short goes on trying to tell its peer.
pub(super) const FAREWELL: Duration = Duration::from_secs(1);
/// The most bytes that one `write` queues. They fill one of Thunderbolt's large frames.
const WRITE_SIZE: usize = 128 << 10;

/// Ordered messages of any length, or a byte stream, to and from one peer.
///
/// One thread may send while another receives. A thread of its own answers the peer while the
/// program computes. A wait that reaches [its timeout](Connection::set_timeout) fails with
/// [`Error::Stalled`], and one on a dead peer with [`Error::Disconnected`].
///
/// End it with [`Connection::close`]. To drop it is to abort it, so that the peer cannot take a
/// stream that was cut short for a whole one.
pub struct Connection {
    pub(super) waiter: Waiter,
    pub(super) peer: PeerId,
    /// Which of the engine's devices carries it.
    pub(super) device: usize,
    peer_address: Option<SocketAddr>,
    has_aborted: AtomicBool,
}

impl Connection {
    pub(super) fn new(waiter: Waiter, peer: PeerId) -> Self {
        Self { waiter, peer, device: 0, peer_address: None, has_aborted: AtomicBool::new(false) }
    }

    /// Calls the [`Acceptor`](super::Acceptor) at `HOST[:PORT]`, in the way that [`Options::via`]
    /// names. It retries a refusal until [`Options::timeout`], so the two may start in either order.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        if options.via == Via::Tcp {
            return Self::over(Peer::connect(address, options)?);
        }
        let options = Options { progress_thread: false, max_peers: 1, max_connections: 1, ..options.clone() };
        let (manager, address) = Manager::open_towards(address, DEFAULT_PORT, &options)?;
        // All of an acceptor's callers are in one table.
        let identity = Identity::new(&os::random::<16>()?).unwrap_or_default();
        let (devices, carrier) = (vec![manager.context().clone()], Box::new(Managed::new(manager, &options)?));
        let mut engine = Engine::new(devices, carrier, identity, Owner::Connections, &options)?;
        let peer = engine.add_peer(identities(Role::Caller)[1], Some(address))?;
        Self::establish(engine, peer, Role::Caller, &options)
    }

    /// Connects to a peer that was met in any way, such as [`Peer::over`] a stream of your own. The
    /// other side makes the same call. The stream is closed when traffic flows.
    pub fn over(mut met: Peer) -> Result<Self> {
        met.options =
            Options { progress_thread: false, via: Via::Tcp, max_peers: 1, max_connections: 1, ..met.options };
        let (devices, [own, other]) = (met.open_devices(ATTEMPTS)?, identities(met.role));
        let carrier = Box::new(Lines::empty(&met.options));
        let mut engine = Engine::new(devices, carrier, own, Owner::Connections, &met.options)?;
        let peer = engine.add_peer(other, None)?;
        let peer_address = met.peer_address();
        engine.site.carrier = Box::new(Lines::only(met.stream, peer, &met.options));
        let mut connection = Self::establish(engine, peer, met.role, &met.options)?;
        connection.peer_address = peer_address;
        Ok(connection)
    }

    fn establish(mut engine: Engine, peer: PeerId, role: Role, options: &Options) -> Result<Self> {
        engine.talks.entry(peer).or_default();
        if role == Role::Caller {
            engine.connect(peer);
        }
        // The caller's own deadline comes first, and has the better explanation.
        let mut connection =
            Self::new(Waiter::new(Running::start(engine)?, options.timeout.saturating_add(FAREWELL)), peer);
        let outcome = connection.wait(|engine| match engine.talks.get(&peer) {
            Some(talk) if !talk.is_open && talk.ending.is_none() => Ok(None),
            talk => {
                let device = talk.map_or(0, |talk| talk.device);
                engine.with_channel(peer, |_, _| Ok(Some(device)))
            }
        });
        connection.set_timeout(options.timeout);
        match outcome {
            Err(Error::Stalled { after, .. }) => {
                Err(Error::Timeout { after, reason: "the peer did not finish connecting".into() })
            }
            outcome => {
                connection.device = outcome?;
                Ok(connection)
            }
        }
    }

    /// The other side's address, if the two met over TCP.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.peer_address
    }

    /// Sets how long each call may wait. It starts as [`Options::timeout`]. With zero no call waits.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.waiter.timeout = timeout;
    }

    /// Lets another thread end a wait.
    pub fn canceller(&self) -> Canceller {
        self.waiter.canceller()
    }

    /// For an event loop, with a timeout of zero. It is readable from when anything happens until a
    /// receive finds nothing. So receive first, and then repeat any other call that stalled.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.waiter.descriptor(Some(self.peer))
    }

    /// Whether the peer is active, stalled or silent, or the error if the connection has failed.
    pub fn liveness(&self) -> Result<Liveness> {
        self.waiter
            .running
            .call(|engine| engine.with_channel(self.peer, |channel, _| healthy(channel).map(|()| channel.liveness())))
    }

    /// Sends a copy of `message`. It waits only while too much is not yet delivered: 4 MiB or 1,024 messages.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.wait(|engine| self.queue(engine, || Parcel::Bytes(message.to_vec())))
    }

    /// Waits for the next message. `None` means that the peer has finished, and all of it has come.
    ///
    /// It takes as much memory as the peer sends. [`Connection::receive_at_most`] sets a limit.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        self.receive_at_most(u64::MAX)
    }

    /// The same, but a message of more than `limit` bytes fails with [`ChannelError::TooLong`]. It is then
    /// still next, and not delivered.
    pub fn receive_at_most(&self, limit: u64) -> Result<Option<Vec<u8>>> {
        self.wait(|engine| {
            Ok(self
                .found(engine.with_inbox(self.peer, |inbox, channel, device| inbox.receive(channel, device, limit))?))
        })
    }

    /// Waits for the next message's length and tag, and leaves it there. `None` is as for `receive`.
    pub fn peek(&self) -> Result<Option<Label>> {
        self.wait(|engine| Ok(self.found(engine.with_inbox(self.peer, Inbox::peek)?)))
    }

    /// Waits until the peer's program has received all that was sent or written.
    pub fn drain(&self) -> Result<()> {
        self.wait(|engine| {
            let talk = engine.talks.entry(self.peer).or_default();
            let has_no_messages = talk.messages == 0 && !talk.has_lost_messages;
            if has_no_messages && !talk.has_written {
                return Ok(Some(()));
            }
            engine.with_channel(self.peer, |channel, device| {
                if !has_no_messages {
                    return healthy(channel).map(|()| None);
                }
                let receipt = channel.receipt(device);
                Ok(channel.is_done(receipt)?.then_some(()))
            })
        })
    }

    /// Waits until the receipts for all that this side has received have left. They leave by themselves,
    /// so only a program that may exit without closing needs it. They can still be lost on the way.
    pub fn flush_receipts(&self) -> Result<()> {
        self.wait(|engine| {
            engine.with_channel(self.peer, |channel, _| {
                healthy(channel).map(|()| (!channel.owes_receipt()).then_some(()))
            })
        })
    }

    /// Says that this side will send no more. It does not wait.
    pub fn finish(&self) -> Result<()> {
        self.waiter.running.call(|engine| {
            let talk = engine.talks.entry(self.peer).or_default();
            talk.wants_finish = true;
            let is_due = talk.messages == 0;
            engine.with_channel(
                self.peer,
                |channel, device| if is_due { channel.finish(device).map(drop) } else { healthy(channel) },
            )
        })
    }

    /// Finishes, and waits until the peer has too. If it succeeds, each side has received all that
    /// the other sent. A message that this side has not received is an error.
    pub fn close(&self) -> Result<()> {
        self.finish()?;
        self.wait(|engine| {
            if let Next::Ready(_) = engine.with_inbox(self.peer, Inbox::peek)? {
                return Err(ChannelError::Misuse("the peer has sent more; receive to the end before closing").into());
            }
            engine.with_channel(self.peer, |channel, _| healthy(channel).map(|()| channel.is_closed().then_some(())))
        })
    }

    /// Fails the connection, and waits up to a second to tell the peer the first 63 bytes of `reason`.
    /// It does not wait for a peer that is [silent](Liveness::Silent), nor a second time.
    pub fn abort(&self, reason: &str) {
        self.abort_with_code(0, reason);
    }

    /// The same, with a number for the peer's program, which finds it in [`Error::Disconnected`](crate::Error::Disconnected).
    pub fn abort_with_code(&self, code: u16, reason: &str) {
        self.give_up(&Abort::program(code, reason));
    }

    fn give_up(&self, abort: &Abort) {
        // Otherwise each connection to a host that has died would take its second, one after another.
        let is_futile =
            self.has_aborted.swap(true, Ordering::Relaxed) || matches!(self.liveness(), Ok(Liveness::Silent));
        let patience = if is_futile { Duration::ZERO } else { FAREWELL };
        // It fails only if the connection is over already, or the peer is past telling.
        _ = Waiter::new(self.waiter.running.clone(), patience).wait(None, |engine| {
            engine.with_channel(self.peer, |channel, device| {
                channel.abort_with(device, abort.clone());
                Ok(channel.is_closed().then_some(()))
            })
        });
    }

    pub(super) fn wait<T>(&self, attempt: impl FnMut(&mut Engine) -> Result<Option<T>>) -> Result<T> {
        self.waiter.wait(Some(self.peer), attempt)
    }

    pub(super) fn queue(&self, engine: &mut Engine, parcel: impl FnOnce() -> Parcel) -> Result<Option<()>> {
        engine.with_channel(self.peer, |channel, _| healthy(channel))?;
        if engine.talks.get(&self.peer).is_some_and(|talk| talk.wants_finish) {
            return Err(ChannelError::Misuse("this side has finished; send before calling finish or close").into());
        }
        Ok(engine.send(self.peer, parcel))
    }

    pub(super) fn found<T>(&self, next: Next<T>) -> Option<Option<T>> {
        if let Next::Ready(found) = next {
            return Some(Some(found));
        }
        self.waiter.clear_descriptor();
        matches!(next, Next::End).then_some(None)
    }
}

/// The peer's messages as one stream of bytes. It reads 0 bytes only when the peer has finished.
impl io::Read for &Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        let length = self.wait(|engine| {
            Ok(self.found(engine.with_inbox(self.peer, |inbox, channel, device| inbox.read(channel, device, into))?))
        });
        Ok(length?.unwrap_or(0))
    }
}

/// What is written leaves at once, so `flush` has nothing to do. [`Connection::drain`] waits for the reader.
impl io::Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        Ok(self.wait(|engine| {
            let talk = engine.talks.entry(self.peer).or_default();
            talk.has_written = true;
            if talk.messages > 0 {
                let part = &bytes[..bytes.len().min(WRITE_SIZE)];
                return Ok(self.queue(engine, || Parcel::Bytes(part.to_vec()))?.map(|()| part.len()));
            }
            let count = engine.with_channel(self.peer, |channel, device| channel.write(device, bytes))?;
            Ok((count > 0).then_some(count))
        })?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Read for Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self).read(into)
    }
}

impl io::Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.give_up(&Abort::Dropped);
        // It fails only in a forked child.
        _ = self.waiter.running.call(|engine| {
            engine.abandon(self.peer);
            Ok(())
        });
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("context", self.context()).finish_non_exhaustive()
    }
}
