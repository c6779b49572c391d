//! Keeps the driver's events on their objects, so that no number of them can be lost.

use core::ffi::c_uint;

use super::failure::{Call, Failure};
use super::pending::Pending;
use super::raw::{Code, Subject};
use super::sys::*;
use super::tables::Tables;
use super::{Errno, IbvDevice, Shim};
use crate::mem::{IndexList, Key, Slab};
use crate::types::PortNumber;
use crate::verbs::{Cq, Event, Find, Notify, Qp, Srq};

/// Stands for a completion event among the asynchronous types.
const COMPLETION: c_uint = 0xfe;

impl<S: Shim> IbvDevice<'_, S> {
    pub(super) fn arm_and_report(&mut self, cq: Cq, notify: Notify) -> Result<(), Failure> {
        // An event of the earlier arming that is still unread must not use this one up.
        if self.tables.cqs.find(cq)?.armed.is_some() {
            self.collect_completion_events()?;
        }
        self.arm(cq, notify)?;
        self.tables.cqs[cq.0].reports = true;
        Ok(())
    }

    pub(super) fn arm(&mut self, cq: Cq, notify: Notify) -> Result<(), Failure> {
        let queue = self.tables.cqs.find(cq)?;
        // A request for any completion includes the solicited ones.
        if queue.armed != Some(Notify::Any) && queue.armed != Some(notify) {
            self.driver.arm_cq(&queue.handle, notify).map_err(self.explain(Call::Other))?;
            self.tables.cqs[cq.0].armed = Some(notify);
        }
        Ok(())
    }

    pub(super) fn collect(&mut self) -> Result<(), Failure> {
        // A removed device fails both reads, but only after it has said why.
        let completions = self.collect_completion_events();
        while let Some((subject, event_type)) = self.unless_empty(self.driver.next_async_event())? {
            self.tables.events.collected += 1;
            self.tables.note(subject, event_type);
        }
        completions
    }

    fn collect_completion_events(&mut self) -> Result<(), Failure> {
        while let Some(slot) = self.unless_empty(self.driver.next_completion_event())? {
            self.tables.events.collected += 1;
            let Some(queue) = self.tables.cqs.at_mut(slot) else { continue };
            queue.armed = None;
            if core::mem::take(&mut queue.reports) {
                self.tables.note(Subject::Cq(slot), COMPLETION);
            }
        }
        Ok(())
    }

    fn unless_empty<T>(&self, read: Result<T, Code>) -> Result<Option<T>, Failure> {
        match read {
            Ok(event) => Ok(Some(event)),
            Err(Code::Missing) => Ok(None),
            Err(Code::Number(code)) if self.shim.meaning(code) == Errno::TryAgain => Ok(None),
            Err(code) => Err(self.explain(Call::Other)(code)),
        }
    }

    pub(super) fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        if let Some(event) = self.tables.take_event() {
            return Ok(Some(event));
        }
        let collected = self.collect();
        self.tables.take_event().map_or(collected.map(|()| None), |event| Ok(Some(event)))
    }
}

impl Tables<'_> {
    fn note(&mut self, subject: Subject, event_type: c_uint) {
        let events = &mut self.events;
        let (pending, list, slot) = match subject {
            Subject::Cq(slot) => {
                let Some(queue) = self.cqs.at_mut(slot) else { return };
                queue.overran |= event_type == IBV_EVENT_CQ_ERR;
                (Some(&mut queue.pending), &mut events.cqs, slot)
            }
            Subject::Qp(slot) => (self.qps.at_mut(slot).map(|qp| &mut qp.pending), &mut events.qps, slot),
            Subject::Srq(slot) => (self.srqs.at_mut(slot).map(|srq| &mut srq.pending), &mut events.srqs, slot),
            Subject::Port(PortNumber(port)) => {
                events.of_ports.grow_to(usize::from(port) + 1, Pending::NONE);
                (events.of_ports.get_mut(usize::from(port)), &mut events.ports, port.into())
            }
            // The other types are about alternate paths and objects that we never create.
            Subject::Device => return events.device_failed |= event_type == IBV_EVENT_DEVICE_FATAL,
        };
        if let Some(pending) = pending {
            pending.push(event_type);
            list.push(slot);
        }
    }

    /// Completion events come last: a busy queue must not hide a failure.
    fn take_event(&mut self) -> Option<Event> {
        let events = &mut self.events;
        if core::mem::take(&mut events.device_failed) {
            return Some(Event::DeviceFatal);
        }
        if let Some(slot) = events.ports.front() {
            let port = PortNumber(slot as u8);
            return Some(match events.of_ports[slot as usize].pop(slot, &mut events.ports) {
                IBV_EVENT_PORT_ACTIVE => Event::PortUp(port),
                IBV_EVENT_PORT_ERR => Event::PortDown(port),
                IBV_EVENT_GID_CHANGE => Event::GidChanged(port),
                _ => Event::PortChanged(port),
            });
        }
        if let Some(key) = first(&events.qps, &self.qps) {
            return Some(match self.qps[key].pending.pop(key.slot, &mut events.qps) {
                IBV_EVENT_COMM_EST => Event::Established(Qp(key)),
                IBV_EVENT_SQ_DRAINED => Event::Drained(Qp(key)),
                IBV_EVENT_QP_REQ_ERR => Event::QpInvalidRequest(Qp(key)),
                IBV_EVENT_QP_ACCESS_ERR => Event::QpAccessViolation(Qp(key)),
                IBV_EVENT_QP_LAST_WQE_REACHED => Event::LastReceive(Qp(key)),
                _ => Event::QpFatal(Qp(key)),
            });
        }
        if let Some(key) = first(&events.srqs, &self.srqs) {
            return Some(match self.srqs[key].pending.pop(key.slot, &mut events.srqs) {
                IBV_EVENT_SRQ_LIMIT_REACHED => Event::SrqLimit(Srq(key)),
                _ => Event::SrqFatal(Srq(key)),
            });
        }
        let key = first(&events.cqs, &self.cqs)?;
        Some(match self.cqs[key].pending.pop(key.slot, &mut events.cqs) {
            COMPLETION => Event::Completion(Cq(key)),
            _ => Event::CqOverrun(Cq(key)),
        })
    }
}

fn first<T>(list: &IndexList<'_>, table: &Slab<'_, T>) -> Option<Key> {
    table.key_at(list.front()?)
}
