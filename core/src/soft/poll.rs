//! Takes completions and events out of the engine.

use super::engine::Engine;
use crate::types::PortNumber;
use crate::verbs::{Cause, Completion, Cq, Event};

impl Engine<'_> {
    #[inline]
    pub fn poll_cq(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize, Cause> {
        self.store.completions.poll(cq, into, |ticket| {
            if let Some(qp) = self.qps.get_mut(ticket.qp) {
                qp.requester.free_slots(ticket.retired);
            }
        })
    }

    #[inline]
    pub fn has_event(&self) -> bool {
        let store = &self.store;
        let of_queues = store.completions.has_event() || store.receives.has_event();
        self.gid_changes.is_unreported || of_queues || store.eventful.front().is_some()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        if core::mem::take(&mut self.gid_changes.is_unreported) {
            return Some(Event::GidChanged(PortNumber::FIRST));
        }
        let store = &mut self.store;
        let of_queues = store.completions.poll_event().or_else(|| store.receives.poll_event());
        of_queues.or_else(|| self.qps.at_mut(store.eventful.front()?)?.common.take_event(store))
    }
}
