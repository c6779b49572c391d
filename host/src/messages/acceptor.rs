//! The side that waits for connections.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::channel::ChannelError;
use verbcore_core::connect::Role;

use super::doorway::Doorway;
use super::engine::{Engine, Owner};
use super::managed::Managed;
use super::porter::Porter;
use super::shared::Running;
use super::waiter::Waiter;
use super::{Canceller, Connection};
use crate::cm::Manager;
use crate::handshake::identities;
use crate::time::Deadline;
use crate::{DEFAULT_PORT, Error, Listener, Options, Result, Via, os};

/// How soon a wait on TCP notices that it was cancelled.
const SLICE: Duration = Duration::from_millis(50);

/// Waits for [`Connection`]s. A stranger or a silent caller neither ends the wait nor delays a real peer.
pub struct Acceptor {
    way: Way,
    address: SocketAddr,
    timeout: Duration,
}

enum Way {
    /// Each connection opens the device that best reaches its peer.
    Tcp(Box<Doorway>, Canceller),
    /// The same, with a thread at the door.
    Attended(Porter, Canceller),
    /// All share the manager's device.
    Cm(Waiter),
}

impl Acceptor {
    /// Listens on `HOST[:PORT]`, in the way that [`Options::via`] names. Port 0 takes any free one.
    ///
    /// On TCP, callers are greeted only during [`Acceptor::accept`].
    pub fn bind(address: &str, options: &Options) -> Result<Self> {
        Self::open(address, options, |doorway| Ok(Way::Tcp(Box::new(doorway), Canceller::unattached())))
    }

    /// The same, but a thread connects callers while the program does something else, as it always
    /// does with a connection manager. On TCP up to 16 of them wait for [`Acceptor::accept`].
    pub fn bind_attended(address: &str, options: &Options) -> Result<Self> {
        Self::open(address, options, |doorway| Ok(Way::Attended(Porter::start(doorway)?, Canceller::unattached())))
    }

    fn open(address: &str, options: &Options, on_tcp: impl FnOnce(Doorway) -> Result<Way>) -> Result<Self> {
        let timeout = options.timeout;
        if options.via == Via::Tcp {
            let listener = Listener::bind(address, options)?;
            return Ok(Self { address: listener.address(), way: on_tcp(Doorway::new(listener))?, timeout });
        }
        let manager = Manager::bind(address, DEFAULT_PORT, &Options { progress_thread: false, ..options.clone() })?;
        let (address, devices, [identity, _]) =
            (manager.address(), vec![manager.context().clone()], identities(Role::Listener));
        let carrier = Box::new(Managed::new(manager, options)?);
        let engine = Engine::new(devices, carrier, identity, Owner::Connections, options)?;
        Ok(Self { way: Way::Cm(Waiter::new(Running::start(engine)?, timeout)), address, timeout })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sets how long [`Acceptor::accept`] waits for a caller. It starts as [`Options::timeout`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Lets another thread end the wait for a caller.
    pub fn canceller(&self) -> Canceller {
        match &self.way {
            Way::Tcp(_, canceller) | Way::Attended(_, canceller) => canceller.clone(),
            Way::Cm(waiter) => waiter.canceller(),
        }
    }

    /// For an event loop, with a timeout of zero. It is readable when [`Acceptor::accept`] is worth
    /// calling. On TCP it needs [`Acceptor::bind_attended`].
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        match &self.way {
            Way::Tcp(..) => Err(ChannelError::Misuse("this acceptor has no descriptor; use bind_attended").into()),
            Way::Attended(porter, _) => Ok(porter.descriptor()),
            Way::Cm(waiter) => waiter.descriptor(None),
        }
    }

    /// Waits for a peer with the job's key, and connects to it.
    ///
    /// After [`Error::Timeout`] or any other error, call it again: the callers who were on their way
    /// go on. So with a timeout of zero it can be polled.
    pub fn accept(&mut self) -> Result<Connection> {
        let (deadline, address, mut last_refusal) = (Deadline::after(self.timeout), self.address, None);
        let patience = |canceller: &Canceller, last_refusal: &mut Option<Error>| {
            let left = deadline.left().ok_or_else(|| Listener::missed(address, deadline, last_refusal.take()))?;
            if canceller.take() { Err(Error::Cancelled) } else { Ok(left.min(SLICE)) }
        };
        loop {
            match &mut self.way {
                Way::Tcp(doorway, canceller) => match doorway.poll(&mut last_refusal)? {
                    Some(connection) => return Ok(connection),
                    None => os::sleep_on(&mut doorway.descriptors(), patience(canceller, &mut last_refusal)?),
                },
                Way::Attended(porter, canceller) => match porter.poll(&mut last_refusal)? {
                    Some(connection) => return Ok(connection),
                    None => {
                        os::sleep_on(&mut [os::readable(porter.descriptor())], patience(canceller, &mut last_refusal)?);
                    }
                },
                Way::Cm(waiter) => {
                    return accept_managed(waiter, self.timeout)?
                        .ok_or_else(|| Listener::missed(address, deadline, None));
                }
            }
        }
    }
}

/// `None` if nobody came in time.
fn accept_managed(waiter: &mut Waiter, timeout: Duration) -> Result<Option<Connection>> {
    let usual = std::mem::replace(&mut waiter.timeout, timeout);
    let peer = waiter.wait(None, |engine| {
        if engine.listed.len() <= 1 {
            waiter.clear_descriptor();
        }
        Ok(engine.listed.pop_front())
    });
    waiter.timeout = usual;
    match peer {
        Err(Error::Stalled { .. }) => Ok(None),
        peer => Ok(Some(Connection::new(Waiter::new(waiter.running.clone(), usual), peer?))),
    }
}

/// The connections that it has handed out keep the manager alive, which must take no more.
impl Drop for Acceptor {
    fn drop(&mut self) {
        let Way::Cm(waiter) = &self.way else { return };
        // It fails only in a forked child.
        _ = waiter.running.call(|engine| {
            engine.stop_accepting();
            Ok(())
        });
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("address", &self.address).finish_non_exhaustive()
    }
}
