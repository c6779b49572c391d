//! The one device of a process, which all of its contexts share.

mod registry;
mod settings;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

pub use registry::{Registered, Registry};
pub use settings::{MAX_CQE, MAX_INLINE, MAX_RD_ATOMIC, MAX_SGE, MAX_WR, Settings, settings};
use verbcore::Device;
use verbcore::internal::SharedDevice;
use verbcore::types::{Gid, Port, PortNumber};

use crate::abi::objects::{Context, Domain};
use crate::boundary::{Failure, PerProcess, Ptr, Result, system};

static PROCESS: PerProcess<Process> = PerProcess::new();

pub struct Process {
    pub device: SharedDevice<Registry>,
    pub settings: &'static Settings,
    pub gid: Gid,
    pub port: Port,
    /// What all of rdma_cm's ids share.
    pub cm_context: Mutex<(Ptr<Context>, Ptr<Domain>)>,
    /// A child of `vfork` has this memory, and runs no fork handler.
    id: u32,
}

/// A forked child gets a device of its own. So a context that it has inherited works, but nothing that was created with it.
#[inline]
pub fn process() -> Result<&'static Process> {
    PROCESS.get().map_or_else(|| PROCESS.make(open), Ok)
}

/// For calls that a device which is opened now could only refuse.
pub fn opened() -> Option<&'static Process> {
    PROCESS.get()
}

fn open() -> Result<Process> {
    extern "C" fn in_child() {
        PROCESS.forget();
    }
    static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLER.swap(true, Ordering::Relaxed) {
        system::on_fork_in_child(in_child);
    }
    let settings = settings()?;
    let opened =
        SharedDevice::open(&settings.options, &settings.site, |device, slot| Registry::new(device, slot, settings));
    let device = opened.map_err(|error| settings::complain(&error))?;
    let port = device.call(|_, device| device.port(PortNumber::FIRST))??;
    let (gid, id) = (settings.site.address.into(), std::process::id());
    Ok(Process { device, settings, gid, port, cm_context: Mutex::default(), id })
}

impl Process {
    /// Runs `work` under the device's lock.
    pub fn call<T, E>(&self, work: impl FnOnce(&mut Registry, &mut dyn Device) -> Result<T, E>) -> Result<T>
    where
        Failure: From<E>,
    {
        Ok(self.device.call(work)??)
    }
}

/// Runs when the process ends by `exit` or `_exit`. No kernel is left to disconnect, or to repeat a lost ACK.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn verbcore_leave() {
    crate::boundary::call::<()>("exit", || {
        if let Some(process) = opened().filter(|process| process.id == std::process::id()) {
            process.device.prepare_exit(
                |registry, device| registry.ids.shut_down(device),
                |registry| registry.ids.has_shut_down(),
            );
        }
        Ok(())
    });
}
