//! Waits that a connection manager shares with a completion queue.

use std::time::Duration;

use verbcore_core::verbs::{self, Device};

use super::Context;
use crate::Result;

impl Context {
    /// Moves packets until `is_done`, which must post nothing, or until `timeout` has passed.
    pub(crate) fn wait_until(
        &self,
        timeout: Duration,
        mut is_done: impl FnMut(&mut dyn Device) -> verbs::Result<bool>,
    ) -> Result<()> {
        Ok(self.0.shared.wait(timeout, None, |device| Ok(is_done(device)?.then_some(()))).map(drop)?)
    }

    /// [`Context::wait`] on an RDMA device, which also ends when `other` is readable. It may end early.
    #[cfg(target_os = "linux")]
    pub(crate) fn wait_beside(
        &mut self,
        other: std::os::fd::BorrowedFd<'_>,
        cq: verbs::Cq,
        completions: &mut [verbs::Completion],
        timeout: Duration,
    ) -> Result<usize> {
        const SPIN: Duration = Duration::from_micros(100);
        // Another thread that waits on this context may empty the descriptor first.
        const LONGEST_SLEEP: Duration = Duration::from_millis(50);
        let count = self.wait(cq, completions, timeout.min(SPIN))?;
        if count > 0 || timeout <= SPIN {
            return Ok(count);
        }
        self.0.shared.lock()?.device.wake_on(cq)?;
        let count = self.poll_cq(cq, completions)?;
        if count > 0 {
            return Ok(count);
        }
        crate::os::sleep_on(&mut [self.descriptor(), other].map(crate::os::readable), timeout.min(LONGEST_SLEEP));
        self.0.shared.watching(&mut *self.0.shared.lock()?, |state| state.device.after_sleep()).0?;
        Ok(self.poll_cq(cq, completions)?)
    }
}
