//! An open port, which all connections on it share: one context, one protection domain, and their registrations.

mod abilities;
mod queues;
mod registrations;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub use abilities::{Abilities, Wishes};
pub use queues::Queues;
use registrations::Cache;
pub use registrations::{Place, Range, Region};
use verbcore::internal::{Deadline, allocate_private};
use verbcore::verbs::Event;
use verbcore::{Access, ConnectOptions, Context, Device, Error, Mr, Options, Pd, RemoteAddress};

use crate::failure::{Failure, Result, Status};
use crate::sync::lock;

/// What `init` has settled for a port.
pub struct Settings {
    /// They open this port and no other.
    pub options: Options,
    pub connect: ConnectOptions,
    pub abilities: Abilities,
}

/// A port that is open for as long as it has a listener or a connection.
pub struct SharedNic {
    pub settings: Arc<Settings>,
    /// The second lasts until the first has closed.
    current: Mutex<(Weak<Nic>, Weak<()>)>,
}

impl SharedNic {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), current: Mutex::default() }
    }

    pub fn get(&self) -> Result<Arc<Nic>> {
        let mut current = lock(&self.current);
        if let Some(nic) = current.0.upgrade() {
            return Ok(nic);
        }
        // A software device that is still closing has its UDP port.
        let patience = Deadline::after(self.settings.options.timeout);
        while current.1.strong_count() > 0 && patience.left().is_some() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let nic = Arc::new(Nic::open(self.settings.clone())?);
        *current = (Arc::downgrade(&nic), Arc::downgrade(&nic.until_closed));
        Ok(nic)
    }
}

/// NCCL gives each GPU a proxy thread and the nearest port, so threads seldom meet at its context's lock.
pub struct Nic {
    pub context: Context,
    pub pd: Pd,
    /// A few bytes that nobody reads. Flushes land there, and WRITEs of no bytes name it, as some NICs check their key.
    pub scratch: Mr,
    pub scratch_address: RemoteAddress,
    pub settings: Arc<Settings>,
    registrations: Mutex<Cache>,
    has_failed: AtomicBool,
    until_closed: Arc<()>,
}

impl Nic {
    fn open(settings: Arc<Settings>) -> Result<Self> {
        let mut context = Context::open(&settings.options)?;
        let pd = context.create_pd()?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let scratch = context.register(pd, allocate_private(8)?, access).map_err(Error::from)?;
        let scratch_address = context.region(scratch)?.remote;
        let (registrations, has_failed, until_closed) = Default::default();
        Ok(Self { context, pd, scratch, scratch_address, settings, registrations, has_failed, until_closed })
    }

    /// Takes the device's events. A device that has failed may never complete its requests.
    pub fn check_health(&self) -> Result<()> {
        let (mut context, name) = (self.context.clone(), self.context.description());
        while let Some(event) = context.poll_event()? {
            match event {
                Event::DeviceFatal => self.has_failed.store(true, Ordering::Relaxed),
                Event::PortDown(port) => log::warn!("port {port} of {name} has gone down"),
                _ => {}
            }
        }
        if self.has_failed.load(Ordering::Relaxed) {
            return Err(Failure::new(Status::SystemError, format_args!("{name} has failed; look at the kernel's log")));
        }
        Ok(())
    }
}
