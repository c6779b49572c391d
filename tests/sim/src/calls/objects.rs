//! Predicts the calls that create and destroy objects.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{Qpn, Transport};
use verbcore_core::verbs::{Features, ObjectKind, Pd, QpSpec, SrqSpec};

use super::model::{CompletionQueue, Expect, Model, Region};
use super::{Entry, Pick};
use crate::memory::{Guarded, noise};
use crate::violation::Verdict;

/// Whether one more fits, with its depth, even if all queues of its kind draw on one total.
fn fits(depths: impl Iterator<Item = u32>, depth: u32, total: u32) -> bool {
    depth > 0 && depths.map(u64::from).sum::<u64>() + u64::from(depth) <= total.into()
}

impl Model<'_> {
    pub fn create_pd(&mut self) -> Verdict {
        let expect = Expect::only_if(self.pds.live.len() < self.can.max_pds as usize);
        expect.judge(self.device.create_pd())?.map_or(Ok(()), |pd| self.pds.add(pd, ()))
    }

    pub fn register(&mut self, pd: Pd, length: u16, access: Access) -> Verdict {
        let peer_writes = access.contains(Access::REMOTE_WRITE) || access.contains(Access::REMOTE_ATOMIC);
        let has_room = self.regions.live.len() < self.can.max_regions as usize;
        let is_legal = self.pds.has(pd) && has_room && (access.contains(Access::LOCAL_WRITE) || !peer_writes);
        let shadow = noise(length.into(), usize::from(length).min(1 << 15)).to_vec();
        let outcome = Guarded::register(self.device, pd, &shadow, access);
        if let Err(refused) = &outcome {
            ensure!(refused.memory.as_slice() == shadow, "the refused memory came back changed");
        }
        let Some(memory) = Expect::new(is_legal, length > 0).judge(outcome)? else { return Ok(()) };
        let info = self.device.region(memory.mr)?;
        ensure!((info.length, info.access) == (shadow.len(), access), "the region says {info:?}");
        self.regions.add(memory.mr, Region { memory, pd, access, shadow })
    }

    pub fn create_cq(&mut self, depth: u32) -> Verdict {
        let is_legal = self.cqs.live.len() < self.can.max_cqs as usize && (1..=self.can.max_cq_depth).contains(&depth);
        let expect = Expect::new(is_legal, fits(self.cqs.values().map(|cq| cq.depth), depth, self.can.max_cq_depth));
        let cq = expect.judge(self.device.create_cq(depth))?;
        cq.map_or(Ok(()), |cq| self.cqs.add(cq, CompletionQueue { depth, is_armed: false }))
    }

    fn receives_fit(&self, depth: u32) -> bool {
        let depths = self.qps.values().map(|qp| qp.spec.recv_depth).chain(self.srqs.values().map(|srq| srq.depth));
        fits(depths, depth, self.can.max_queue_depth)
    }

    pub fn create_srq(&mut self, pd: Pd, depth: u32) -> Verdict {
        let mut spec = SrqSpec::new(pd, depth);
        spec.max_sges = self.can.max_sges.min(2);
        let has_room = self.srqs.live.len() < self.can.max_srqs as usize && depth < u32::MAX;
        let srq =
            Expect::new(self.pds.has(pd) && has_room, self.receives_fit(depth)).judge(self.device.create_srq(&spec))?;
        srq.map_or(Ok(()), |srq| self.srqs.add(srq, spec))
    }

    pub fn create_ah(&mut self, pd: Pd) -> Verdict {
        let expect = Expect::only_if(self.pds.has(pd) && self.ahs.live.len() < self.can.max_ahs as usize);
        expect.judge(self.device.create_ah(pd, &self.path))?.map_or(Ok(()), |ah| self.ahs.add(ah, pd))
    }

    pub fn create_qp(
        &mut self,
        transport: Transport,
        pd: Pick,
        cqs: [Pick; 2],
        srq: Option<Pick>,
        depth: u32,
        management: bool,
    ) -> Verdict {
        let mut spec = QpSpec::new(transport, self.pds.pick(pd), self.cqs.pick(cqs[0]), depth);
        (spec.recv_cq, spec.srq) = (self.cqs.pick(cqs[1]), srq.map(|srq| self.srqs.pick(srq)));
        (spec.max_send_sges, spec.max_recv_sges) = (self.can.max_sges.min(2), self.can.max_sges.min(2));
        (spec.max_inline, spec.management) = (self.can.max_inline.min(32), management);

        let has_queues =
            self.cqs.has(spec.send_cq) && self.cqs.has(spec.recv_cq) && spec.srq.is_none_or(|srq| self.srqs.has(srq));
        let may_manage = self.can.features.contains(Features::MANAGEMENT_QP)
            && transport == Transport::Ud
            && !self.qps.values().any(|qp| qp.spec.management);
        let has_room = self.qps.live.len() < self.can.max_qps as usize && depth < u32::MAX;
        let is_legal = self.pds.has(spec.pd)
            && has_queues
            && has_room
            && self.can.supports(transport)
            && (may_manage || !management);
        let sends_fit = fits(self.qps.values().map(|qp| qp.spec.send_depth), depth, self.can.max_queue_depth);
        let expect = Expect::new(is_legal, sends_fit && self.receives_fit(depth));
        let Some(qp) = expect.judge(self.device.create_qp(&spec))? else { return Ok(()) };

        let info = self.device.query_qp(qp)?;
        let has_own_number = self.qps.values().all(|other| other.qpn != info.qpn);
        let is_as_asked = info.spec.send_depth >= depth && (info.qpn == Qpn::MANAGEMENT) == management;
        ensure!(info.state == QpState::Reset && has_own_number && is_as_asked, "the new queue pair says {info:?}");
        self.qps.add(qp, info)
    }

    pub fn destroy(&mut self, kind: ObjectKind, pick: Pick) -> Verdict {
        let specs: Vec<_> = self.qps.values().map(|qp| qp.spec).collect();
        match kind {
            ObjectKind::Pd => {
                let pd = self.pds.pick(pick);
                let is_used = specs.iter().any(|spec| spec.pd == pd)
                    || self.regions.values().any(|region| region.pd == pd)
                    || self.srqs.values().any(|srq| srq.pd == pd)
                    || self.ahs.values().any(|own| *own == pd);
                Expect::only_if(!is_used && self.pds.remove(pd).is_some()).judge(self.device.destroy_pd(pd))
            }
            ObjectKind::Cq => {
                let cq = self.cqs.pick(pick);
                let is_used = specs.iter().any(|spec| spec.send_cq == cq || spec.recv_cq == cq);
                Expect::only_if(!is_used && self.cqs.remove(cq).is_some()).judge(self.device.destroy_cq(cq))
            }
            ObjectKind::Srq => {
                let srq = self.srqs.pick(pick);
                let is_used = specs.iter().any(|spec| spec.srq == Some(srq));
                Expect::only_if(!is_used && self.srqs.remove(srq).is_some()).judge(self.device.destroy_srq(srq))
            }
            ObjectKind::Ah => {
                let ah = self.ahs.pick(pick);
                Expect::only_if(self.ahs.remove(ah).is_some()).judge(self.device.destroy_ah(ah))
            }
            ObjectKind::Qp => {
                let qp = self.qps.pick(pick);
                self.ledger.forget(qp);
                Expect::only_if(self.qps.remove(qp).is_some()).judge(self.device.destroy_qp(qp))?;
                Expect::Refusal.judge(self.device.query_qp(qp).map(drop))
            }
            _ => self.deregister(pick).map(Some),
        }
        .map(drop)
    }

    fn deregister(&mut self, pick: Pick) -> Verdict {
        let mr = self.regions.pick(pick);
        if let Some(Region { memory, access, shadow, .. }) = self.regions.remove(mr) {
            let is_unchanged = memory.release(self.device)? == shadow;
            ensure!(is_unchanged || access.contains(Access::LOCAL_WRITE), "a read-only region was written");
        }
        Expect::Refusal.judge(self.device.region(mr))?;
        Expect::Refusal.judge(self.device.deregister(mr)).map(drop)
    }

    pub fn copy(&mut self, Entry { mr, offset, length }: Entry) -> Verdict {
        let (mr, bytes) = (self.regions.pick(mr), noise(self.ledger.next_id(), (length as usize).min(2000)));
        let range = offset..offset.saturating_add(bytes.len());
        let shadow = self.regions.get_mut(mr).and_then(|region| region.shadow.get_mut(range));
        let expect = Expect::only_if(shadow.map(|shadow| shadow.copy_from_slice(bytes)).is_some());
        let mut copy = vec![0; bytes.len()];
        expect.judge(self.device.write_region(mr, offset, bytes))?;
        let was_read = expect.judge(self.device.read_region(mr, offset, &mut copy))?.is_some();
        ensure!(!was_read || copy == bytes, "other bytes came back");
        Ok(())
    }
}
