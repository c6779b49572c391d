//! Watches the rings of the shm link between two turns of a wait.

use super::state::State;
use super::wait::Watch;

impl Watch for State {
    /// Any other link or device would go unread meanwhile.
    #[inline]
    fn watch(&mut self) -> bool {
        let mut slots = self.io.devices.iter();
        let (Some(only), None) = (slots.next(), slots.next()) else { return false };
        only.opened.device.selector().is_some_and(|links| links.watch_rings())
    }
}
