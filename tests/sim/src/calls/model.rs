//! What the device should hold, and how a prediction is judged.

use std::collections::HashSet;
use std::time::Duration;

use verbcore_core::qp::{Access, Path, QpState};
use verbcore_core::types::{Instant, PortNumber};
use verbcore_core::verbs::{
    Ah, Capabilities, Cause, Cq, Device, Error, Event, Mr, Notify, ObjectKind, Pd, Qp, QpInfo, Srq, SrqSpec,
};

use super::ledger::Ledger;
use super::{Call, Pick};
use crate::memory::Guarded;
use crate::storage::check_all_free;
use crate::violation::Verdict;

/// The objects of one kind, with the handles of those that are gone.
pub(super) struct Table<H, T> {
    pub live: Vec<(H, T)>,
    stale: Vec<H>,
}

impl<H: Copy + Default + PartialEq + std::fmt::Debug, T> Table<H, T> {
    fn new() -> Self {
        Self { live: Vec::new(), stale: Vec::new() }
    }

    pub fn pick(&self, pick: Pick) -> H {
        let from_newest = |nth: u8, count: usize| usize::from(nth).checked_rem(count).map(|nth| count - 1 - nth);
        let handle = match pick {
            Pick::Live(nth) => from_newest(nth, self.live.len()).map(|index| self.live[index].0),
            Pick::Stale(nth) => from_newest(nth, self.stale.len()).map(|index| self.stale[index]),
        };
        handle.unwrap_or_default()
    }

    pub fn get(&self, handle: H) -> Option<&T> {
        self.live.iter().find(|(own, _)| *own == handle).map(|(_, object)| object)
    }

    pub fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        self.live.iter_mut().find(|(own, _)| *own == handle).map(|(_, object)| object)
    }

    pub fn has(&self, handle: H) -> bool {
        self.get(handle).is_some()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.live.iter().map(|(_, object)| object)
    }

    pub fn add(&mut self, handle: H, object: T) -> Verdict {
        let is_new = handle != H::default() && !self.has(handle) && !self.stale.contains(&handle);
        ensure!(is_new, "{handle:?} has been given out before");
        self.live.push((handle, object));
        Ok(())
    }

    pub fn remove(&mut self, handle: H) -> Option<T> {
        let index = self.live.iter().position(|(own, _)| *own == handle)?;
        self.stale.push(handle);
        Some(self.live.remove(index).1)
    }
}

pub(super) struct Region {
    pub memory: Guarded,
    pub pd: Pd,
    pub access: Access,
    /// Its bytes, as long as the device may not write them.
    pub shadow: Vec<u8>,
}

#[derive(Default)]
pub(super) struct CompletionQueue {
    pub depth: u32,
    pub is_armed: bool,
}

/// What a call should do.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    Success,
    Refusal,
    /// The device may lack the room or the feature.
    Either,
}

impl Expect {
    pub fn new(is_legal: bool, surely_fits: bool) -> Self {
        match (is_legal, surely_fits) {
            (false, _) => Self::Refusal,
            (true, true) => Self::Success,
            (true, false) => Self::Either,
        }
    }

    pub fn only_if(is_legal: bool) -> Self {
        Self::new(is_legal, true)
    }

    pub fn judge<T>(self, outcome: Result<T, impl Into<Error>>) -> Verdict<Option<T>> {
        match (self, outcome.map_err(Into::into)) {
            (Self::Refusal, Ok(_)) => Err(violation!("it should have been refused")),
            (Self::Success, Err(error)) => Err(violation!("it is legal, but was refused: {error}")),
            (_, outcome) => Ok(outcome.ok()),
        }
    }
}

pub(super) struct Model<'a> {
    pub device: &'a mut dyn Device,
    pub can: Capabilities,
    /// From the device to itself.
    pub path: Path,
    pub pds: Table<Pd, ()>,
    pub regions: Table<Mr, Region>,
    pub cqs: Table<Cq, CompletionQueue>,
    pub srqs: Table<Srq, SrqSpec>,
    pub ahs: Table<Ah, Pd>,
    pub qps: Table<Qp, QpInfo>,
    pub ledger: Ledger,
    pub states: HashSet<QpState>,
    now: Instant,
}

impl<'a> Model<'a> {
    pub fn new(device: &'a mut dyn Device) -> Verdict<Self> {
        let port = device.port(PortNumber::FIRST)?;
        let mut slots = (0..=u8::MAX).take(port.gid_slots.into());
        let entry = slots.find_map(|index| device.gid(PortNumber::FIRST, index).ok().flatten());
        let source = entry.ok_or_else(|| violation!("the device's first port has no address"))?.slot;
        let mut path = Path::new(source, source.gid);
        (path.lid, path.udp_port) = (port.lid, port.udp_port);
        let mut model = Self {
            can: device.info().capabilities,
            device,
            path,
            pds: Table::new(),
            regions: Table::new(),
            cqs: Table::new(),
            srqs: Table::new(),
            ahs: Table::new(),
            qps: Table::new(),
            ledger: Ledger::default(),
            states: HashSet::new(),
            now: Instant::default(),
        };
        // What nearly every script needs, so that its calls go to queue pairs.
        let pd = Pick::Live(0);
        let region = Call::Register { pd, length: 1000, access: Access::all() };
        let basics = [Call::CreatePd, Call::CreateCq { depth: 32 }, region, Call::CreateAh { pd }];
        basics.iter().try_for_each(|call| model.make(call))?;
        Ok(model)
    }

    pub fn make(&mut self, call: &Call) -> Verdict {
        match *call {
            Call::CreatePd => self.create_pd(),
            Call::Register { pd, length, access } => self.register(self.pds.pick(pd), length, access),
            Call::CreateCq { depth } => self.create_cq(depth),
            Call::CreateSrq { pd, depth } => self.create_srq(self.pds.pick(pd), depth),
            Call::CreateAh { pd } => self.create_ah(self.pds.pick(pd)),
            Call::CreateQp { transport, pd, cqs, srq, depth, management } => {
                self.create_qp(transport, pd, cqs, srq, depth, management)
            }
            Call::Destroy(kind, pick) => self.destroy(kind, pick),
            Call::Modify { qp, to, toggled, flaw, peer } => {
                self.modify(self.qps.pick(qp), to, toggled, flaw, self.qps.pick(peer))
            }
            Call::Connect(one, other) => self.connect(self.qps.pick(one), self.qps.pick(other)),
            Call::PostSend(qp, ref works) => self.post_send(self.qps.pick(qp), works),
            Call::PostRecv(qp, ref entries) => self.post_recv(self.qps.pick(qp), entries),
            Call::PostSrqRecv(srq, ref entries) => self.post_srq_recv(self.srqs.pick(srq), entries),
            Call::Copy(entry) => self.copy(entry),
            Call::Poll { cq, room } => self.poll(self.cqs.pick(cq), room.into()).map(drop),
            Call::ArmCq { cq, solicited } => self.arm_cq(self.cqs.pick(cq), solicited),
            Call::ArmSrq { srq, limit } => {
                let srq = self.srqs.pick(srq);
                let is_legal = self.srqs.get(srq).is_some_and(|spec| limit <= spec.depth);
                Expect::only_if(is_legal).judge(self.device.arm_srq(srq, limit)).map(drop)
            }
            Call::Progress(duration) => self.progress(duration),
        }?;
        self.observe_states()
    }

    fn arm_cq(&mut self, cq: Cq, solicited: bool) -> Verdict {
        let outcome = self.device.arm_cq(cq, if solicited { Notify::Solicited } else { Notify::Any });
        Expect::only_if(self.cqs.has(cq)).judge(outcome)?;
        self.cqs.get_mut(cq).into_iter().for_each(|queue| queue.is_armed = true);
        Ok(())
    }

    fn progress(&mut self, duration: Duration) -> Verdict {
        const TURNS: u32 = 8;
        for _ in 0..TURNS {
            self.now = self.now + duration / TURNS;
            self.device.progress(self.now);
        }
        while let Some(event) = self.device.poll_event()? {
            let has_cause = match event {
                Event::Completion(cq) => self.cqs.get(cq).is_some_and(|queue| queue.is_armed),
                Event::CqOverrun(cq) => self.may_overrun(cq),
                Event::SrqLimit(srq) => self.srqs.has(srq),
                Event::LastReceive(qp) => self.qps.get(qp).is_some_and(|qp| qp.spec.srq.is_some()),
                Event::Established(qp) | Event::Drained(qp) | Event::QpFatal(qp) => self.qps.has(qp),
                Event::QpInvalidRequest(qp) | Event::QpAccessViolation(qp) => self.qps.has(qp),
                _ => true,
            };
            ensure!(has_cause, "{event:?} has no cause, or names an object that is gone");
        }
        Ok(())
    }

    pub fn may_overrun(&self, cq: Cq) -> bool {
        self.cqs.get(cq).is_some_and(|queue| self.ledger.most_completions(cq) > queue.depth as usize)
    }

    /// Returns how many completions there were, or `None` if the queue is gone or has lost some.
    fn poll(&mut self, cq: Cq, room: usize) -> Verdict<Option<usize>> {
        let mut batch = vec![Default::default(); room];
        let outcome = self.device.poll_cq(cq, &mut batch);
        if outcome.is_err_and(|error| error.cause() == Cause::CqOverrun) {
            ensure!(self.may_overrun(cq), "a completion queue with room to spare overflowed");
            return Ok(None);
        }
        let count = Expect::only_if(self.cqs.has(cq)).judge(outcome)?;
        self.observe_states()?;
        batch[..count.unwrap_or(0)].iter().try_for_each(|completion| self.ledger.complete(cq, completion))?;
        Ok(count)
    }

    pub fn finish(mut self) -> Verdict<HashSet<QpState>> {
        let working: Vec<_> =
            self.qps.live.iter().filter(|(_, info)| info.state != QpState::Reset).map(|(qp, _)| *qp).collect();
        for qp in working {
            self.modify(qp, Some(QpState::Error), Default::default(), None, qp)?;
        }
        for cq in self.cqs.live.iter().map(|(cq, _)| *cq).collect::<Vec<_>>() {
            let mut polled = self.poll(cq, 16)?;
            while polled > Some(0) {
                polled = self.poll(cq, 16)?;
            }
            polled.map_or(Ok(()), |_| self.ledger.check_all_completed(cq))?;
        }
        for (kind, count) in [
            (ObjectKind::Qp, self.qps.live.len()),
            (ObjectKind::Srq, self.srqs.live.len()),
            (ObjectKind::Ah, self.ahs.live.len()),
            (ObjectKind::Mr, self.regions.live.len()),
            (ObjectKind::Cq, self.cqs.live.len()),
            (ObjectKind::Pd, self.pds.live.len()),
        ] {
            (0..count).try_for_each(|_| self.destroy(kind, Pick::Live(0)))?;
        }
        check_all_free(self.device, &self.path).map(|()| self.states)
    }
}
