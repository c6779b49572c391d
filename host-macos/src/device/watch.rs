//! Stands in for the events that the driver is not known to raise.

use std::time::{Duration, Instant};

use verbcore_core::qp::QpState;
use verbcore_core::types::PortNumber;
use verbcore_core::verbs::{Cause, Cq, Event, Notify, ObjectKind};

use super::{ThunderboltDevice, find_mut};

/// How old the last look at the port may be, which costs a system call. A post after the cable was
/// pulled can crash the process, so this keeps an idle program from making one.
pub(super) const BEFORE_POST: Duration = Duration::from_millis(10);
pub(super) const BEFORE_POLL: Duration = Duration::from_millis(100);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

pub(super) struct Watch {
    last_activity: Instant,
    last_look: Instant,
    is_plugged: bool,
    /// What the last event said.
    was_plugged: bool,
}

impl Watch {
    pub fn new(is_plugged: bool) -> Self {
        Self { last_activity: Instant::now(), last_look: Instant::now(), is_plugged, was_plugged: is_plugged }
    }

    pub fn note_activity(&mut self) {
        self.last_activity = Instant::now();
    }

    pub fn poll_interval(&self) -> Duration {
        (self.last_activity.elapsed() / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
    }
}

impl ThunderboltDevice {
    /// Fails every connected queue pair if the port is down, of which the driver says nothing by itself.
    /// Returns whether it is up.
    pub(super) fn watch_cable(&mut self, freshness: Duration) -> bool {
        if self.watch.last_look.elapsed() < freshness {
            return self.watch.is_plugged;
        }
        let mut hardware = self.lease.lock();
        (self.watch.last_look, self.watch.is_plugged) = (Instant::now(), hardware.is_plugged());
        let is_cut_off = |state| !self.watch.is_plugged && matches!(state, QpState::Rtr | QpState::Rts);
        for qp in self.qps.values_mut().filter(|qp| is_cut_off(qp.state)) {
            qp.collect(&mut hardware, &mut self.cqs, &mut self.polled);
            qp.fail(&mut hardware, &mut self.cqs);
        }
        self.watch.is_plugged
    }

    pub(super) fn arm(&mut self, cq: Cq, notify: Notify) -> Result<(), Cause> {
        if notify == Notify::Solicited {
            return Err(Cause::Unsupported("solicited events"));
        }
        self.collect(Some(cq));
        find_mut(&mut self.cqs, cq.to_bits(), ObjectKind::Cq)?.is_armed = true;
        Ok(())
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.collect(None);
        let is_plugged = self.watch.is_plugged;
        if std::mem::replace(&mut self.watch.was_plugged, is_plugged) != is_plugged {
            return Some(if is_plugged { Event::PortUp } else { Event::PortDown }(PortNumber::FIRST));
        }
        let (handle, cq) = self.cqs.iter_mut().find(|(_, cq)| cq.has_event)?;
        cq.has_event = false;
        Some(Event::Completion(Cq::from_bits(*handle)))
    }
}
