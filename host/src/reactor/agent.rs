//! Code that takes a device's events as they come, whichever thread finds them.

use std::any::Any;

use verbcore_core::types::Instant;
use verbcore_core::verbs::Device;

use crate::device::Backend;

/// It runs under the reactor's lock, so it must not block.
pub trait Agent: Any + Send {
    /// Takes all of the device's events, and says when to run again at the latest.
    fn run(&mut self, device: &mut dyn Device, now: Instant) -> Option<Instant>;
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct AgentSlot {
    pub agent: Box<dyn Agent>,
    pub due: Option<Instant>,
    /// Until then the program is known to wait without polling, so the progress thread does not stand aside for its polls.
    pub needs_thread_until: Option<Instant>,
    /// The device's count of remote accesses when the program last polled.
    pub accesses_seen: u32,
}

impl AgentSlot {
    /// Also sends what it has posted, and returns the device's deadline.
    #[inline(never)]
    pub fn run(&mut self, device: &mut Backend, now: Instant) -> Option<Instant> {
        self.due = self.agent.run(&mut **device, now);
        let deadline = device.transmit(now);
        if device.has_event() {
            self.due = Some(now);
        }
        deadline
    }
}
