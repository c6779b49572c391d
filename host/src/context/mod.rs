//! An open device, shared between threads.

mod progress;
mod shared;
mod verbs;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use shared::Shared;
use verbcore_core::verbs::{Completion, Cq, Device, DeviceInfo, Event};

use crate::{Options, Result, logging, soft};

/// An open device. Its verbs are those of [`Device`](crate::Device).
///
/// A clone is the same device, so threads can each hold one. Posting a send starts it, and polling
/// an empty queue moves packets, so a program never has to call `progress` unless it turns the
/// progress thread off. The device closes, and frees every object, when the last clone is dropped.
///
/// After `fork`, every call on an inherited context fails in the child, and dropping it there does
/// nothing. The parent is not disturbed, and the child can open a context of its own.
#[derive(Clone)]
pub struct Context(Arc<Owner>);

/// What the program's clones share and the progress thread does not, so that the last can end it.
struct Owner {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    info: DeviceInfo,
    linger: Duration,
}

impl Context {
    /// Opens a device. Use [`Options::from_env`] to honour the `VERBCORE_*` variables.
    pub fn open(options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let (device, descriptor) = soft::open(options)?;
        let info = device.info();
        let shared = Arc::new(Shared::new(device, descriptor)?);
        let thread = options.progress_thread.then(|| progress::start(shared.clone())).transpose()?;
        Ok(Self(Arc::new(Owner { shared, thread, info, linger: options.linger })))
    }

    /// Waits for completions, and returns how many it stored: 0 if `timeout` passed first.
    ///
    /// It spins while packets flow and for a moment after, and then sleeps.
    pub fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        let found = self.0.shared.wait(timeout, |device| {
            let count = device.poll_cq(cq, completions)?;
            Ok((count > 0 || completions.is_empty()).then_some(count))
        });
        Ok(found?.unwrap_or(0))
    }

    /// Waits for an asynchronous event, for at most `timeout`.
    pub fn wait_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        Ok(self.0.shared.wait(timeout, |device| device.poll_event())?)
    }

    /// For a program that turns the progress thread off, and has an event loop of its own.
    ///
    /// Call `progress` after posting, when this is readable, and at the time that it last
    /// returned. Poll the queues after each call. Without the thread a poll moves no packets, so
    /// nothing can complete between the last poll and the loop's sleep.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.shared.descriptor.as_fd()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.shared.close().is_err() {
            // In a forked child the thread does not exist, and may have left the device half-changed.
            std::mem::forget((self.thread.take(), self.shared.clone()));
            return;
        }
        if let Some(thread) = self.thread.take() {
            drop(thread.join());
        }
        self.shared.linger(self.linger);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("device", &self.0.info.name).finish_non_exhaustive()
    }
}
