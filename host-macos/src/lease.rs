//! One context for each device in a process, and one lock around it.
//!
//! The lock is what keeps a post from meeting the destruction of another queue pair, which has
//! crashed Apple's driver. Protection domains may leak until a restart, so a context that has
//! its one domain stays open until the process exits.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use verbcore_core::types::Name;

use crate::hardware::Hardware;
use crate::{OpenError, sys};

struct Open {
    library: PathBuf,
    name: Name,
    hardware: Arc<Mutex<Hardware>>,
}

impl Open {
    /// Leases come and go only under the list's lock.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.hardware) == 1
    }
}

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the first call came from another process, whose objects and locks this one has inherited.
pub(crate) fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    *FIRST.get_or_init(std::process::id) != std::process::id()
}

/// What other threads still use is left to the kernel.
extern "C" fn close_idle() {
    if let (false, Ok(mut open)) = (is_forked(), OPEN.try_lock()) {
        open.retain(|device| !device.is_idle());
    }
}

/// A share in an open device.
pub(crate) struct Lease(Option<Arc<Mutex<Hardware>>>);

impl Lease {
    pub fn take(
        library: &Path,
        name: &Name,
        open: impl FnOnce() -> Result<Hardware, OpenError>,
    ) -> Result<Self, OpenError> {
        static AT_EXIT: Once = Once::new();
        let mut all = lock(&OPEN);
        // A context that has stopped answering makes way for a new one.
        all.retain(|device| !device.is_idle() || lock(&device.hardware).answers());
        if let Some(device) = all.iter().find(|device| device.library == library && device.name == *name) {
            return Ok(Self(Some(device.hardware.clone())));
        }
        let hardware = Arc::new(Mutex::new(open()?));
        all.push(Open { library: library.into(), name: name.clone(), hardware: hardware.clone() });
        AT_EXIT.call_once(|| sys::at_exit(close_idle));
        Ok(Self(Some(hardware)))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Hardware> {
        lock(self.0.as_ref().expect("only dropping empties a lease"))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if is_forked() {
            return std::mem::forget(self.0.take());
        }
        let mut all = lock(&OPEN);
        self.0 = None;
        all.retain(|device| !device.is_idle() || lock(&device.hardware).has_domain());
    }
}
