//! What the device should hold, and the course of a run.

use std::collections::HashSet;
use std::time::Duration;

use verbcore_core::qp::{Access, AttrMask, Path, QpState};
use verbcore_core::types::{Gid, Instant, Port, PortNumber, PortState};
use verbcore_core::verbs::{Ah, Capabilities, Cq, Device, Features, Mr, ObjectKind, Pd, Qp, QpInfo, Srq, SrqSpec};

use super::completions::CompletionQueue;
use super::handles::Table;
use super::ledger::Ledger;
use super::regions::Region;
use super::{Call, Pick, Reached};
use crate::storage::check_all_free;
use crate::violation::Verdict;

/// The time that the device is told.
#[derive(Default)]
pub(super) struct Clock {
    now: Instant,
    waits: u32,
}

impl Clock {
    pub fn advance(&mut self, device: &mut dyn Device, duration: Duration) {
        self.now = self.now + duration;
        device.progress(self.now);
    }

    /// Lets the device work on a flush. Returns false once a run has waited for a second in all.
    pub fn wait(&mut self, device: &mut dyn Device) -> bool {
        self.advance(device, Duration::from_millis(1));
        self.waits += 1;
        self.waits <= 1000
    }
}

pub(super) struct Model<'a> {
    pub device: &'a mut dyn Device,
    pub can: Capabilities,
    /// Whether the device is verbcore's own, which takes none of the liberties that other devices may.
    pub is_exact: bool,
    pub port: Port,
    /// From the device to itself.
    pub path: Path,
    pub pds: Table<Pd, ()>,
    pub regions: Table<Mr, Region>,
    pub cqs: Table<Cq, CompletionQueue>,
    pub srqs: Table<Srq, SrqSpec>,
    pub ahs: Table<Ah, Pd>,
    pub qps: Table<Qp, QpInfo>,
    /// Those that have ever gone beyond INIT.
    pub connected: HashSet<Qp>,
    pub ledger: Ledger,
    pub reached: Reached,
    pub clock: Clock,
}

/// The first active port that has an address, and the path from that address to itself.
fn find_loopback(device: &dyn Device) -> Verdict<(Port, Path)> {
    for number in (1..=device.info().ports).map(PortNumber) {
        let port = device.port(number)?;
        let slots = (0..=u8::MAX).take(port.gid_slots.into());
        let mut sources = slots.filter_map(|index| Some(device.gid(number, index).ok()??.slot));
        if let Some(source) = sources.find(|slot| slot.gid != Gid::default() && port.state == PortState::Active) {
            let mut path = Path::new(source, source.gid);
            (path.port, path.lid, path.udp_port) = (number, port.lid, port.udp_port);
            return Ok((port, path));
        }
    }
    Err(violation!("the device has no active port with an address, through which its queue pairs could connect"))
}

impl<'a> Model<'a> {
    pub fn new(device: &'a mut dyn Device) -> Verdict<Self> {
        let (port, path) = find_loopback(device)?;
        Ok(Self {
            can: device.info().capabilities,
            device,
            is_exact: false,
            port,
            path,
            pds: Table::new(ObjectKind::Pd),
            regions: Table::new(ObjectKind::Mr),
            cqs: Table::new(ObjectKind::Cq),
            srqs: Table::new(ObjectKind::Srq),
            ahs: Table::new(ObjectKind::Ah),
            qps: Table::new(ObjectKind::Qp),
            connected: HashSet::new(),
            ledger: Ledger::default(),
            reached: Reached::default(),
            clock: Clock::default(),
        })
    }

    pub fn has(&self, features: Features) -> bool {
        self.can.features.contains(features)
    }

    /// The rule that a call needs only features that the device claims.
    pub fn claims(&self, features: Features) -> Verdict {
        ensure!(self.has(features), "the device's features lack {}", features - self.can.features);
        Ok(())
    }

    /// All rights but those for operations that the device lacks.
    pub fn usable_rights(&self) -> Access {
        let mut rights = Access::LOCAL_WRITE;
        rights.set(Access::REMOTE_WRITE, self.has(Features::WRITE));
        rights.set(Access::REMOTE_READ, self.has(Features::READ));
        rights.set(Access::REMOTE_ATOMIC, self.has(Features::ATOMICS));
        rights
    }

    pub fn run(mut self, calls: &[Call]) -> Verdict<Reached> {
        self.create_basics().map_err(|violation| violation!("{violation}\nbefore the first step"))?;
        for (call, number) in calls.iter().zip(1..) {
            self.make(call).map_err(|violation| violation!("{violation}\nat step {number}: {call:?}"))?;
        }
        self.finish().map_err(|violation| violation!("{violation}\nafter the last step"))?;
        // Scripts reach an exact depth, but are too short for one that may have been rounded up.
        if !self.is_exact {
            self.at_limit("full queues", Self::overfill_queues)?;
        }
        Ok(self.reached)
    }

    /// What nearly every script needs, so that its calls go to queue pairs.
    pub fn create_basics(&mut self) -> Verdict {
        let pd = Pick::Live(0);
        let cq = Call::CreateCq { depth: self.can.max_cq_depth.min(32) };
        let region = Call::Register { pd, length: 1000, access: self.usable_rights() };
        let basics = [Call::CreatePd, cq, region, Call::CreateAh { pd }];
        basics.iter().try_for_each(|call| self.make(call).map_err(|violation| violation!("{violation}\nin {call:?}")))
    }

    fn make(&mut self, call: &Call) -> Verdict {
        match *call {
            Call::CreatePd => self.create_pd(),
            Call::Register { pd, length, access } => self.register_noise(self.pds.pick(pd), length, access),
            Call::CreateCq { depth } => self.create_cq(depth),
            Call::CreateSrq { pd, depth } => self.create_srq(self.pds.pick(pd), depth),
            Call::CreateAh { pd } => self.create_ah(self.pds.pick(pd)),
            Call::CreateQp { transport, pd, cqs, srq, depth, management } => {
                let mut spec = self.qp_spec(transport, depth);
                (spec.pd, spec.send_cq, spec.recv_cq) =
                    (self.pds.pick(pd), self.cqs.pick(cqs[0]), self.cqs.pick(cqs[1]));
                (spec.srq, spec.management) = (srq.map(|srq| self.srqs.pick(srq)), management);
                self.create_qp_or_nearest(&spec)
            }
            Call::Destroy(kind, pick) => self.destroy(kind, pick),
            Call::Modify { qp, to, toggled, flaw, peer } => {
                self.modify(self.qps.pick(qp), to, toggled, flaw, self.qps.pick(peer))
            }
            Call::Connect(one, other) => self.connect(self.qps.pick(one), self.qps.pick(other)),
            Call::PostSend(qp, ref works) => self.post_works(self.qps.pick(qp), works),
            Call::PostRecv(qp, ref entries) => self.post_recv(self.qps.pick(qp), &self.list(entries)).map(drop),
            Call::PostSrqRecv(srq, ref entries) => {
                self.post_srq_recv(self.srqs.pick(srq), &self.list(entries)).map(drop)
            }
            Call::Copy(entry) => self.copy(entry),
            Call::Poll { cq, room } => self.poll(self.cqs.pick(cq), room.into()).map(drop),
            Call::ArmCq { cq, solicited } => self.arm_cq(self.cqs.pick(cq), solicited),
            Call::ArmSrq { srq, limit } => self.arm_srq(self.srqs.pick(srq), limit),
            Call::Progress(duration) => self.progress(duration),
        }?;
        self.observe_states()
    }

    fn finish(&mut self) -> Verdict {
        for qp in self.qps.handles() {
            if self.qps.find(qp)?.state != QpState::Reset {
                self.modify(qp, Some(QpState::Error), AttrMask::empty(), None, qp)?;
            }
        }
        self.cqs.handles().into_iter().try_for_each(|cq| self.drain(cq))?;
        self.destroy_all()?;
        check_all_free(self.device, &self.path, |device| !self.is_exact && self.clock.wait(device))
    }

    pub fn destroy_all(&mut self) -> Verdict {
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
        self.ledger = Ledger::default();
        Ok(())
    }
}
