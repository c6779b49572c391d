//! What connections, nodes and acceptors share: a handle that threads use at once, and the buffers of its regions.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use verbcore::transfer::Region;
use verbcore::verbs::{Memory, RegionSource};
use verbcore::{Canceller, Error};

use crate::arguments::{to_duration, to_seconds};
use crate::buffer::{Buffer, Lent};
use crate::error::{Failure, Result};
use crate::wait::{drop_without_gil, interruptible, is_in_signal_handler};

pub(crate) trait Handle: Send + Sync + 'static {
    const NAME: &'static str;

    fn canceller(&self) -> Canceller;

    fn set_timeout(&mut self, timeout: Duration);

    /// Ends its connections. It fails if a message may have been lost.
    fn end(&mut self) -> verbcore::Result<()> {
        Ok(())
    }

    fn withdraw(&self, _: Region) -> verbcore::Result<Memory> {
        Err(verbcore::transfer::TransferError::NoLocalRegion.into())
    }
}

struct Open<H: Handle> {
    handle: H,
    timeout: Duration,
    regions: Mutex<HashMap<[u8; Region::DESCRIPTION_SIZE], (Region, Lent)>>,
}

impl<H: Handle> Open<H> {
    fn withdraw(&self, region: Region) -> verbcore::Result<()> {
        if self.regions.lock().contains_key(&region.to_bytes()) {
            self.handle.withdraw(region)?;
        }
        if let Some((_, lent)) = self.regions.lock().remove(&region.to_bytes()) {
            // SAFETY: it has just been withdrawn.
            unsafe { lent.release() };
        }
        Ok(())
    }

    /// A buffer that a device will not give up is leaked.
    fn end(&mut self) -> verbcore::Result<()> {
        let (ended, regions) = (self.handle.end(), self.regions.get_mut().values().map(|(region, _)| *region));
        let regions: Vec<_> = regions.collect();
        self.handle.set_timeout(LONGEST_WITHDRAWAL);
        // A cancellation may be left from `close`.
        let withdraw = |region| self.withdraw(region).or_else(|_| self.withdraw(region));
        let withdrawn = regions.into_iter().try_for_each(withdraw);
        self.regions.get_mut().clear();
        ended.and(withdrawn)
    }
}

/// With no connection left, a region waits only for its device.
const LONGEST_WITHDRAWAL: Duration = Duration::from_secs(1);

impl<H: Handle> Drop for Open<H> {
    fn drop(&mut self) {
        if !self.regions.get_mut().is_empty() {
            // Nobody is left to hear of a failure.
            _ = self.end();
        }
    }
}

/// Each call holds the handle, so it outlives `close` until those have returned.
pub(crate) struct Endpoint<H: Handle>(Mutex<Option<Arc<Open<H>>>>);

impl<H: Handle> Endpoint<H> {
    pub fn new(handle: H, timeout: Duration) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Arc::new(Open { handle, timeout, regions: Mutex::default() })))))
    }

    fn with_open<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Open<H>) -> Result<T> + Send) -> PyResult<T> {
        interruptible(py, || {
            let open = self.0.lock().clone().ok_or(Failure::Closed(H::NAME))?;
            work(&open).map_err(|failure| match failure {
                Failure::Library(error) if matches!(*error, Error::Cancelled) => Failure::Closed(H::NAME),
                failure => failure,
            })
        })
    }

    pub fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&H) -> Result<T> + Send) -> PyResult<T> {
        self.with_open(py, |open| work(&open.handle))
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().is_none()
    }

    pub fn timeout(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.with_open(py, |open| Ok(to_seconds(open.timeout)))
    }

    pub fn set_timeout(&self, seconds: Option<f64>) -> PyResult<()> {
        let timeout = to_duration(seconds)?;
        let set = |open: &mut Option<Arc<Open<H>>>| -> Result<()> {
            let open = Arc::get_mut(open.as_mut().ok_or(Failure::Closed(H::NAME))?).ok_or(Failure::Busy)?;
            open.timeout = timeout;
            open.handle.set_timeout(timeout);
            Ok(())
        };
        let outcome = set(&mut self.0.lock());
        Ok(outcome?)
    }

    pub fn expose(
        &self,
        py: Python<'_>,
        buffer: Buffer,
        expose: impl FnOnce(&H, RegionSource) -> verbcore::Result<Region> + Send,
    ) -> PyResult<Region> {
        self.with_open(py, |open| {
            let (source, lent) = buffer.lend();
            match expose(&open.handle, source) {
                Ok(region) => {
                    open.regions.lock().insert(region.to_bytes(), (region, lent));
                    Ok(region)
                }
                Err(error) => {
                    // SAFETY: the region was refused.
                    unsafe { lent.release() };
                    Err(error.into())
                }
            }
        })
    }

    /// Ends the waits of other threads, and then the handle.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        interruptible(py, || {
            let Some(mut shared) = self.0.lock().take() else { return Ok(()) };
            loop {
                if let Some(open) = Arc::get_mut(&mut shared) {
                    return Ok(open.end()?);
                }
                shared.handle.canceller().cancel();
                if is_in_signal_handler() {
                    // The suspended call drops the handle.
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        })
    }
}

impl<H: Handle> Drop for Endpoint<H> {
    fn drop(&mut self) {
        drop_without_gil(self.0.get_mut().take());
    }
}

/// The connection or the node that has exposed a region.
pub(crate) trait Owner: Send + Sync {
    fn withdraw(&self, py: Python<'_>, region: Region) -> PyResult<()>;
}

impl<H: Handle> Owner for Endpoint<H> {
    fn withdraw(&self, py: Python<'_>, region: Region) -> PyResult<()> {
        if self.is_closed() { Ok(()) } else { self.with_open(py, |open| Ok(open.withdraw(region)?)) }
    }
}
