//! A handle's way to its driver.

use std::time::Duration;

use verbcore_core::connect::PeerId;

use super::driver::NodeDriver;
use crate::reactor::{DriverId, Handle, Io, Outcome, State, Step};
use crate::{Error, Result};

pub(crate) struct NodeHandle {
    pub handle: Handle,
    pub(super) driver: DriverId,
}

/// One look at what a call waits for. Blocking calls and futures make the same.
pub(crate) trait Attempt<T>: FnMut(&mut NodeDriver, &mut Io) -> Result<Option<T>> {}

impl<T, F: FnMut(&mut NodeDriver, &mut Io) -> Result<Option<T>>> Attempt<T> for F {}

impl NodeHandle {
    /// Runs `work` once, with no wait.
    #[inline]
    pub(super) fn call<T>(&self, work: impl FnOnce(&mut NodeDriver, &mut Io) -> Result<T>) -> Result<T> {
        self.handle.reactor.lock()?.with_driver(self.driver, work)
    }

    /// The same for work that cannot fail. In a forked child it does nothing.
    pub(super) fn update(&self, work: impl FnOnce(&mut NodeDriver, &mut Io)) {
        _ = self.handle.reactor.lock().map(|mut state| state.with_driver(self.driver, work));
    }

    #[inline]
    pub fn attempt<T>(&self, state: &mut State, attempt: &mut impl Attempt<T>) -> Result<Option<T>> {
        state.with_driver(self.driver, |node: &mut NodeDriver, io| match (attempt(node, io)?, node.device_error) {
            (None, Some(error)) => Err(error.into()),
            (found, _) => Ok(found),
        })
    }

    /// Waits for the handle's timeout. `peer` is the one that it waits for, if any.
    #[inline]
    pub(super) fn wait<T>(&self, peer: Option<PeerId>, mut attempt: impl Attempt<T>) -> Result<T> {
        let after = self.handle.timeout;
        match self.handle.wait(after, true, |state| self.attempt(state, &mut attempt).map(Step::from))? {
            Outcome::Done(found) => Ok(found),
            Outcome::Cancelled => Err(Error::Cancelled),
            Outcome::TimedOut => {
                let liveness = peer.map(|peer| self.call(|node, _| Ok(node.liveness(peer)))).transpose()?.flatten();
                Err(Error::Stalled { after, liveness, memory: None })
            }
        }
    }

    /// Waits whatever the handle's timeout and its canceller say. `None` means that `timeout` has passed.
    pub(super) fn wait_within<T>(&self, timeout: Duration, mut attempt: impl Attempt<T>) -> Result<Option<T>> {
        let outcome = self.handle.wait(timeout, false, |state| self.attempt(state, &mut attempt).map(Step::from))?;
        Ok(if let Outcome::Done(found) = outcome { Some(found) } else { None })
    }
}
