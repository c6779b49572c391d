//! An open device, shared between threads.

mod backend;
mod beside;
mod progress;
mod shared;
mod verbs;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) use backend::Backend;
use shared::Shared;
use verbcore_core::verbs::{Completion, Cq, DeviceInfo, Event};

use crate::{Options, PortInfo, Result, ports};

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
    is_polled: bool,
    description: String,
    linger: Duration,
}

impl Context {
    pub(crate) fn new(device: Backend, descriptor: OwnedFd, description: String, options: &Options) -> Result<Self> {
        note!(Info, "opened {description}");
        let (info, is_polled) = (device.info(), device.is_polled());
        let shared = Arc::new(Shared::new(device, descriptor)?);
        let thread = (options.progress_thread && is_polled).then(|| progress::start(shared.clone())).transpose()?;
        Ok(Self(Arc::new(Owner { shared, thread, info, is_polled, description, linger: options.linger })))
    }

    /// Says to a person which device this is and, if it is a fallback, why.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The device's ports and their GID tables, as they are now.
    pub fn ports(&self) -> Result<Vec<PortInfo>> {
        ports::of_device(self)
    }

    /// Waits for completions, and returns how many it stored: 0 if `timeout` passed first.
    ///
    /// It spins while packets flow and for a moment after, and then sleeps.
    pub fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        let found = self.0.shared.wait(timeout, Some(cq), |device| {
            let count = device.poll_cq(cq, completions)?;
            Ok((count > 0 || completions.is_empty()).then_some(count))
        });
        Ok(found?.unwrap_or(0))
    }

    /// Waits for an asynchronous event, for at most `timeout`.
    pub fn wait_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        Ok(self.0.shared.wait(timeout, None, |device| device.poll_event())?)
    }

    /// For a program that turns the progress thread off, and has an event loop of its own.
    ///
    /// Call `progress` after posting, when this is readable, and at the time that it last
    /// returned. Poll the queues after each call. Without the thread a poll moves no packets, so
    /// nothing can complete between the last poll and the loop's sleep.
    ///
    /// On an RDMA device it is readable when `poll_event` has something, so arm the queues.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.shared.descriptor.as_fd()
    }

    /// Whether packets move only when it is called.
    pub(crate) fn is_polled(&self) -> bool {
        self.0.is_polled
    }

    /// `progress` for this crate's waits. Returns whether any packet moved.
    #[inline]
    pub(crate) fn move_packets(&self) -> bool {
        let shared = &self.0.shared;
        shared.lock().is_ok_and(|mut state| shared.poll(&mut state, shared.now()))
    }

    /// How soon it needs `progress`. Unlike that, it moves no packet, so nothing can complete unseen.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        Some(self.0.shared.lock().ok()?.deadline?.since(self.0.shared.now()))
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
