//! Predicts the calls that create and destroy objects.

use verbcore_core::qp::QpState;
use verbcore_core::types::{Qpn, Transport};
use verbcore_core::verbs::{Features, ObjectKind, Pd, Qp, QpSpec, SrqSpec};

use super::Pick;
use super::completions::CompletionQueue;
use super::expect::{Expect, at_most, refused};
use super::model::Model;
use crate::storage::transports;
use crate::violation::Verdict;

/// Whether one more fits, with its depth, even if all queues of its kind draw on one total.
fn fits(depths: impl Iterator<Item = u32>, depth: u32, total: u32) -> bool {
    depth > 0 && depths.map(u64::from).sum::<u64>() + u64::from(depth) <= total.into()
}

/// The rule that an object is not destroyed before its users.
fn unused(by: ObjectKind, is_used: bool) -> Verdict {
    ensure!(!is_used, "it is still in use, by at least one {by}");
    Ok(())
}

impl Model<'_> {
    pub fn create_pd(&mut self) -> Verdict {
        let (count, limit) = (self.pds.live.len(), self.can.max_pds);
        let expect = Expect::new(self.pds.has_room("max_pds", limit));
        let pd = expect.judge(self.device.create_pd(), format_args!("max_pds is {limit}, and {count} exist"))?;
        pd.map_or(Ok(()), |pd| self.pds.add(pd, ()))
    }

    pub fn create_cq(&mut self, depth: u32) -> Verdict {
        let (count, limit, deepest) = (self.cqs.live.len(), self.can.max_cqs, self.can.max_cq_depth);
        let surely_fits = fits(self.cqs.values().map(|cq| cq.depth), depth, deepest);
        let expect = Expect::new(self.cq_rules(depth)).or_refused(!surely_fits);
        let grounds = format_args!("max_cq_depth is {deepest}, max_cqs is {limit}, and {count} exist");
        let cq = expect.judge(self.device.create_cq(depth), grounds)?;
        cq.map_or(Ok(()), |cq| self.cqs.add(cq, CompletionQueue { depth, ..Default::default() }))
    }

    fn cq_rules(&self, depth: u32) -> Verdict {
        ensure!(depth > 0, "a completion queue needs a depth of at least 1");
        at_most("the depth", depth, "max_cq_depth", self.can.max_cq_depth)?;
        self.cqs.has_room("max_cqs", self.can.max_cqs)
    }

    fn receives_fit(&self, depth: u32) -> bool {
        let depths = self.qps.values().map(|qp| qp.spec.recv_depth).chain(self.srqs.values().map(|srq| srq.depth));
        fits(depths, depth, self.can.max_queue_depth)
    }

    /// `max_queue_depth` may be the smaller of the limits for sends and for receives. So it binds a queue of only
    /// one of them only where the depth is absurd.
    fn depth_rule(&self, depth: u32, is_for_both: bool) -> Verdict {
        let is_bound = is_for_both || depth == u32::MAX;
        if is_bound { at_most("the depth", depth, "max_queue_depth", self.can.max_queue_depth) } else { Ok(()) }
    }

    pub fn create_srq(&mut self, pd: Pd, depth: u32) -> Verdict {
        let mut spec = SrqSpec::new(pd, depth);
        spec.max_sges = self.can.max_sges.min(2);
        let expect = Expect::new(self.srq_rules(&spec)).or_refused(!self.receives_fit(depth));
        let (count, limit, deepest) = (self.srqs.live.len(), self.can.max_srqs, self.can.max_queue_depth);
        let grounds =
            format_args!("the device claims SRQ, max_queue_depth is {deepest}, max_srqs is {limit}, and {count} exist");
        expect.judge(self.device.create_srq(&spec), grounds)?.map_or(Ok(()), |srq| self.srqs.add(srq, spec))
    }

    fn srq_rules(&self, spec: &SrqSpec) -> Verdict {
        self.claims(Features::SRQ)?;
        self.pds.find(spec.pd)?;
        self.depth_rule(spec.depth, false)?;
        self.srqs.has_room("max_srqs", self.can.max_srqs)
    }

    pub fn create_ah(&mut self, pd: Pd) -> Verdict {
        let (count, limit) = (self.ahs.live.len(), self.can.max_ahs);
        let rules = self.claims(Features::UD).and(self.pds.find(pd)).and(self.ahs.has_room("max_ahs", limit));
        let grounds = format_args!("the device claims UD, max_ahs is {limit}, and {count} exist");
        let ah = Expect::new(rules).judge(self.device.create_ah(pd, &self.path), grounds)?;
        ah.map_or(Ok(()), |ah| self.ahs.add(ah, pd))
    }

    /// On the newest domain and completion queue, with lists and inline sends that scripts can exceed.
    pub fn qp_spec(&self, transport: Transport, depth: u32) -> QpSpec {
        let mut spec = QpSpec::new(transport, self.pds.pick(Pick::Live(0)), self.cqs.pick(Pick::Live(0)), depth);
        (spec.max_send_sges, spec.max_recv_sges) = (self.can.max_sges.min(2), self.can.max_sges.min(2));
        spec.max_inline = self.can.max_inline.min(32);
        spec
    }

    /// After a queue pair that the device lacks, it asks for the nearest that it has. Otherwise most scripts
    /// would find no queue pair on a small device.
    pub fn create_qp_or_nearest(&mut self, spec: &QpSpec) -> Verdict {
        let mut nearest = *spec;
        if !self.can.supports(spec.transport) {
            nearest.transport = transports(self.can).next().unwrap_or(spec.transport);
        }
        nearest.srq = spec.srq.filter(|_| self.has(Features::SRQ));
        nearest.management &= self.has(Features::MANAGEMENT_QP | Features::UD);
        if spec.send_depth != u32::MAX {
            let depth = spec.send_depth.min(self.can.max_queue_depth);
            (nearest.send_depth, nearest.recv_depth) = (depth, depth);
        }
        if self.create_qp(spec)?.is_none() && nearest != *spec {
            self.create_qp(&nearest)?;
        }
        Ok(())
    }

    /// Both queues of `spec` have the same depth.
    pub fn create_qp(&mut self, spec: &QpSpec) -> Verdict<Option<Qp>> {
        let (transport, depth) = (spec.transport, spec.send_depth);
        let (count, limit, deepest) = (self.qps.live.len(), self.can.max_qps, self.can.max_queue_depth);
        let sends_fit = fits(self.qps.values().map(|qp| qp.spec.send_depth), depth, deepest);
        let expect = Expect::new(self.qp_rules(spec)).or_refused(!(sends_fit && self.receives_fit(depth)));
        let service = if spec.management { "MANAGEMENT_QP".into() } else { transport.to_string() };
        let grounds = format_args!(
            "the device claims {service}, max_queue_depth is {deepest}, max_qps is {limit}, and {count} exist"
        );
        let Some(qp) = expect.judge(self.device.create_qp(spec), grounds)? else { return Ok(None) };

        let info = self.device.query_qp(qp)?;
        let (QpSpec { send_depth, recv_depth, .. }, qpn) = (info.spec, info.qpn);
        ensure!(info.state == QpState::Reset, "a new queue pair is in {}, and should be in RESET", info.state);
        ensure!(self.qps.values().all(|other| other.qpn != qpn), "two queue pairs have the QPN {}", qpn.get());
        let is_qp1 = qpn == Qpn::MANAGEMENT;
        ensure!(is_qp1 == spec.management, "its QPN is {}, and 1 is for the management queue pair alone", qpn.get());
        let is_deep_enough = send_depth >= depth && (recv_depth >= depth || spec.srq.is_some());
        ensure!(is_deep_enough, "it was granted depths of {send_depth} and {recv_depth}, and had asked for {depth}");
        self.qps.add(qp, info).map(|()| Some(qp))
    }

    fn qp_rules(&self, spec: &QpSpec) -> Verdict {
        ensure!(self.can.supports(spec.transport), "the device's features lack {}", spec.transport);
        self.pds.find(spec.pd)?;
        self.cqs.find(spec.send_cq).and(self.cqs.find(spec.recv_cq))?;
        spec.srq.map(|srq| self.srqs.find(srq)).transpose()?;
        if spec.management {
            self.claims(Features::MANAGEMENT_QP)?;
            ensure!(spec.transport == Transport::Ud, "the management queue pair must be UD");
            ensure!(!self.qps.values().any(|qp| qp.spec.management), "a management queue pair exists already");
        }
        self.depth_rule(spec.send_depth, spec.srq.is_none())?;
        self.qps.has_room("max_qps", self.can.max_qps)
    }

    pub fn destroy(&mut self, kind: ObjectKind, pick: Pick) -> Verdict {
        let grounds = format_args!("the {kind} exists, and no other object uses it");
        let used_by_qp =
            |uses: &dyn Fn(&QpSpec) -> bool| unused(ObjectKind::Qp, self.qps.values().any(|qp| uses(&qp.spec)));
        match kind {
            ObjectKind::Pd => {
                let pd = self.pds.pick(pick);
                let rules = (self.pds.find(pd).and(used_by_qp(&|spec| spec.pd == pd)))
                    .and(unused(ObjectKind::Mr, self.regions.values().any(|region| region.pd() == pd)))
                    .and(unused(ObjectKind::Srq, self.srqs.values().any(|srq| srq.pd == pd)))
                    .and(unused(ObjectKind::Ah, self.ahs.values().any(|own| *own == pd)));
                Expect::new(rules).judge(self.device.destroy_pd(pd), grounds)?.map(|()| self.pds.remove(pd));
            }
            ObjectKind::Cq => {
                let cq = self.cqs.pick(pick);
                let rules = self.cqs.find(cq).and(used_by_qp(&|spec| spec.send_cq == cq || spec.recv_cq == cq));
                Expect::new(rules).judge(self.device.destroy_cq(cq), grounds)?.map(|()| self.cqs.remove(cq));
            }
            ObjectKind::Srq => {
                let srq = self.srqs.pick(pick);
                let rules = self.srqs.find(srq).and(used_by_qp(&|spec| spec.srq == Some(srq)));
                Expect::new(rules).judge(self.device.destroy_srq(srq), grounds)?.map(|()| self.srqs.remove(srq));
            }
            ObjectKind::Ah => {
                let ah = self.ahs.pick(pick);
                Expect::new(self.ahs.find(ah)).judge(self.device.destroy_ah(ah), grounds)?;
                self.ahs.remove(ah);
            }
            ObjectKind::Qp => {
                let qp = self.qps.pick(pick);
                Expect::new(self.qps.find(qp)).judge(self.device.destroy_qp(qp), grounds)?;
                self.qps.remove(qp);
                self.ledger.forget(qp);
                refused(self.device.query_qp(qp), violation!("the queue pair that was queried has been destroyed"))?;
            }
            _ => self.deregister(self.regions.pick(pick))?,
        }
        Ok(())
    }
}
