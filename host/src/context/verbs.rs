//! The verbs of a context: each takes the lock, and calls the device.

use std::ops::Range;
use std::time::Duration;

use verbcore_core::qp::{Access, Path, QpAttrs};
use verbcore_core::types::{Gid, GidEntry, Instant, PKey, Port, PortNumber, RemoteAddress, RemoteKey, earliest};
use verbcore_core::verbs::{
    Ah, BorrowedRegion, Cause, Completion, Counters, Cq, Device, DeviceInfo, Error, Event, Memory, Mr, Mw, Notify, Pd,
    PostError, Qp, QpInfo, QpSpec, RecvRequest, RegionInfo, RegionSpec, RegisterError, Result, ReturnError,
    SendRequest, Sge, Srq, SrqSpec, Statistics, WindowKind,
};

use super::Context;
use crate::reactor::{Guard, Io};
use crate::time;

impl Context {
    #[inline]
    fn call<T>(&self, verb: impl FnOnce(&mut dyn Device) -> Result<T>) -> Result<T> {
        verb(self.0.reactor.lock()?.io.device(self.0.device))
    }

    /// Copies a range of a region, and lets other threads have the lock between the pieces of a long one.
    #[inline]
    fn in_pieces(
        &self,
        mr: Mr,
        offset: usize,
        length: usize,
        mut copy: impl FnMut(&mut dyn Device, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        const PIECE: usize = 1 << 20;
        let (mut state, id) = (self.0.reactor.lock()?, self.0.device);
        let fits = |region: RegionInfo| offset.checked_add(length).is_some_and(|end| end <= region.length);
        if length <= PIECE || !fits(state.io.device(id).region(mr)?) {
            return copy(state.io.device(id), 0..length);
        }
        (0..length).step_by(PIECE).try_for_each(|start| {
            state.unlocked(|| ());
            copy(state.io.device(id), start..length.min(start + PIECE))
        })
    }

    #[inline]
    fn lock_to_post(&self) -> Result<Guard<'_>, PostError> {
        self.0.reactor.lock().map_err(|error| PostError { posted: 0, error })
    }

    /// For a verb that may end a wait, or give the device something to send.
    #[inline]
    fn start_work<T>(&self, mut state: Guard<'_>, verb: impl FnOnce(&mut dyn Device) -> T) -> T {
        let Io { devices, waiters, .. } = &mut state.io;
        waiters.wake(self.0.topic);
        devices[self.0.device].watching(waiters, |slot| {
            let result = verb(&mut *slot.opened.device);
            slot.deadline = slot.opened.device.transmit(time::recent());
            result
        })
    }

    /// Looks once, and if there is nothing and a thread would move packets anyway, moves them and looks again.
    #[inline]
    fn poll<T>(&self, find: impl FnMut(&mut dyn Device) -> Result<Option<T>>) -> Result<Option<T>, Error> {
        if self.0.signal.is_none() {
            // A packet taken here would not wake an event loop, whose deadline it may also change.
            return self.look(&mut self.0.reactor.lock()?.io, None, false, find);
        }
        self.wait_for(Duration::ZERO, None, find)
    }
}

impl Device for Context {
    fn info(&self) -> DeviceInfo {
        self.0.info.clone()
    }

    fn port(&self, port: PortNumber) -> Result<Port> {
        self.call(|device| device.port(port))
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        self.call(|device| device.gid(port, index))
    }

    fn pkey(&self, port: PortNumber, index: u16) -> Result<Option<PKey>> {
        self.call(|device| device.pkey(port, index))
    }

    fn create_pd(&mut self) -> Result<Pd> {
        self.call(|device| device.create_pd())
    }

    fn destroy_pd(&mut self, pd: Pd) -> Result<()> {
        self.call(|device| device.destroy_pd(pd))
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        self.register_with(pd, RegionSpec::new(memory, access))
    }

    fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        match self.0.reactor.lock() {
            Ok(mut state) => state.io.devices[self.0.device].opened.device.register_counted(pd, spec),
            Err(error) => Err(RegisterError { memory: spec.source.into_memory(), error }),
        }
    }

    fn deregister(&mut self, mr: Mr) -> Result<Memory> {
        self.0.reactor.lock()?.io.devices[self.0.device].opened.device.deregister_counted(mr)
    }

    fn region(&self, mr: Mr) -> Result<RegionInfo> {
        self.call(|device| device.region(mr))
    }

    fn expose(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress> {
        self.call(|device| device.expose(mr, qp))
    }

    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()> {
        self.in_pieces(mr, offset, into.len(), |device, piece| {
            device.read_region(mr, offset + piece.start, &mut into[piece])
        })
    }

    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()> {
        self.in_pieces(mr, offset, from.len(), |device, piece| {
            device.write_region(mr, offset + piece.start, &from[piece])
        })
    }

    fn copy_region(&mut self, from: Sge, to: Mr, offset: usize) -> Result<()> {
        self.call(|device| device.copy_region(from, to, offset))
    }

    fn borrow_region(&mut self, mr: Mr) -> Result<BorrowedRegion> {
        self.call(|device| device.borrow_region(mr))
    }

    fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        match self.0.reactor.lock() {
            Ok(mut state) => state.io.device(self.0.device).return_region(borrowed),
            Err(error) => Err(ReturnError { borrowed, error }),
        }
    }

    fn create_window(&mut self, pd: Pd, kind: WindowKind) -> Result<(Mw, RemoteKey)> {
        self.call(|device| device.create_window(pd, kind))
    }

    fn destroy_window(&mut self, mw: Mw) -> Result<()> {
        self.call(|device| device.destroy_window(mw))
    }

    fn create_cq(&mut self, depth: u32) -> Result<Cq> {
        self.call(|device| device.create_cq(depth))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.start_work(self.0.reactor.lock()?, |device| device.destroy_cq(cq))
    }

    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        let found = self.poll(|device| Ok(Some(device.poll_cq(cq, completions)?).filter(|count| *count > 0)));
        Ok(found?.unwrap_or(0))
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        self.look(&mut self.0.reactor.lock()?.io, None, false, |device| device.arm_cq(cq, notify))
    }

    fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq> {
        self.call(|device| device.create_srq(spec))
    }

    fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        self.call(|device| device.destroy_srq(srq))
    }

    fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.lock_to_post()?.io.devices[self.0.device].opened.device.post_srq_recv(srq, requests)
    }

    fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()> {
        self.call(|device| device.arm_srq(srq, limit))
    }

    fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah> {
        self.call(|device| device.create_ah(pd, path))
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.call(|device| device.destroy_ah(ah))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        self.call(|device| device.create_qp(spec))
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.start_work(self.0.reactor.lock()?, |device| device.destroy_qp(qp))
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        self.start_work(self.0.reactor.lock()?, |device| device.modify_qp(qp, attrs))
    }

    fn query_qp(&self, qp: Qp) -> Result<QpInfo> {
        self.call(|device| device.query_qp(qp))
    }

    /// With no progress thread, ask for [`Context::descriptor`] again afterwards.
    fn attach_multicast(&mut self, qp: Qp, group: Gid) -> Result<()> {
        let mut state = self.0.reactor.lock()?;
        state.io.device(self.0.device).attach_multicast(qp, group)?;
        state.io.with_links(self.0.device, |_| Ok(())).map_err(|_| {
            _ = state.io.device(self.0.device).detach_multicast(qp, group);
            Error::new("attach to a group", Cause::Driver("the system cannot watch another descriptor"))
        })
    }

    fn detach_multicast(&mut self, qp: Qp, group: Gid) -> Result<()> {
        self.call(|device| device.detach_multicast(qp, group))
    }

    /// Its times count up to now.
    fn statistics(&self, qp: Qp) -> Result<Statistics> {
        self.0.reactor.lock()?.io.current_device(self.0.device).statistics(qp)
    }

    fn deepen_qp(&mut self, qp: Qp, send_depth: u32, recv_depth: u32) -> Result<()> {
        self.call(|device| device.deepen_qp(qp, send_depth, recv_depth))
    }

    fn resize_cq(&mut self, cq: Cq, depth: u32) -> Result<()> {
        self.call(|device| device.resize_cq(cq, depth))
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }

    fn places_in_order(&self, qp: Qp) -> bool {
        self.call(|device| Ok(device.places_in_order(qp))).unwrap_or(false)
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        self.start_work(self.lock_to_post()?, |device| device.post_send(qp, requests))
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        let mut state = self.lock_to_post()?;
        let Io { devices, waiters, .. } = &mut state.io;
        // On a queue pair that has failed, they complete at once.
        waiters.wake(self.0.topic);
        devices[self.0.device].watching(waiters, |slot| slot.opened.device.post_recv(qp, requests))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        self.poll(|device| device.poll_event())
    }

    /// A context has a clock of its own. `now` only sets the clock that the answer is on.
    fn progress(&mut self, now: Instant) -> Option<Instant> {
        let mut state = self.0.reactor.lock().ok()?;
        let own_now = state.turn_for_program();
        let deadline = state.io.devices[self.0.device].deadline.map(|deadline| now + deadline.since(own_now));
        earliest(deadline, self.has_unwatched_links(&state.io).then(|| now + Duration::from_millis(1)))
    }

    fn counters(&self) -> Option<Counters> {
        self.call(|device| Ok(device.counters())).ok()?
    }
}
