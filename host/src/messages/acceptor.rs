//! The side that waits for connections.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::connect::handshake::Role;

use super::doorway::Doorway;
use super::engine::{Engine, Owner};
use super::managed::Managed;
use super::shared::{Running, Waiter};
use super::{Canceller, Connection};
use crate::cm::Manager;
use crate::handshake::identities;
use crate::tcp::Deadline;
use crate::{DEFAULT_PORT, Error, Listener, Options, Result, Via};

/// Waits for [`Connection`]s. A stranger or a silent caller neither ends the wait nor delays a real peer.
pub struct Acceptor {
    way: Way,
    address: SocketAddr,
    timeout: Duration,
}

enum Way {
    /// Each connection opens the device that best reaches its peer.
    Tcp(Box<Doorway>),
    /// All share the manager's device.
    Cm(Waiter),
}

impl Acceptor {
    /// Listens on `HOST[:PORT]`, in the way that [`Options::via`] names. Port 0 takes any free one.
    pub fn bind(address: &str, options: &Options) -> Result<Self> {
        let timeout = options.timeout;
        if options.via == Via::Tcp {
            let listener = Listener::bind(address, options)?;
            return Ok(Self { address: listener.address(), way: Way::Tcp(Box::new(Doorway::new(listener))), timeout });
        }
        let manager = Manager::listen(address, DEFAULT_PORT, &Options { progress_thread: false, ..options.clone() })?;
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
            Way::Tcp(doorway) => doorway.canceller.clone(),
            Way::Cm(waiter) => waiter.canceller(),
        }
    }

    /// Waits for a peer with the job's key, and connects to it.
    ///
    /// After [`Error::Timeout`] or any other error, call it again: the callers who were on their way
    /// go on. So with a timeout of zero it can be polled.
    pub fn accept(&mut self) -> Result<Connection> {
        let deadline = Deadline::after(self.timeout);
        match &mut self.way {
            Way::Tcp(doorway) => doorway.accept(deadline),
            Way::Cm(waiter) => {
                let usual = std::mem::replace(&mut waiter.timeout, self.timeout);
                let peer = waiter.wait(None, |engine| Ok(engine.listed.pop_front()));
                waiter.timeout = usual;
                match peer {
                    Err(Error::Stalled { .. }) => {
                        Err(deadline.missed(format!("no peer connected to {}", self.address)))
                    }
                    peer => Ok(Connection::new(Waiter::new(waiter.running.clone(), usual), peer?)),
                }
            }
        }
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
