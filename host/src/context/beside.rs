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
}
