//! Goes to each limit and each claim in a device's capabilities that scripts do not reach, and one step beyond.

use std::net::Ipv4Addr;

use verbcore_core::qp::{Access, AttrMask, QpAttrs, QpState};
use verbcore_core::types::{Gid, LinkLayer, Mtu, PortNumber, Psn, ROCE_UDP_PORT, RnrTimer, Transport};
use verbcore_core::verbs::{
    Destination, Features, MemoryKind, Mr, ObjectKind, Payload, Qp, QpSpec, RegionFeatures, SendRequest, WindowKind,
};

use super::expect::{Expect, at_most, refused};
use super::model::Model;
use super::transitions::QKEY;
use super::{Pick, Reached};
use crate::memory::register_briefly;
use crate::storage::{MOST, transports};
use crate::violation::Verdict;

const NEWEST: Pick = Pick::Live(0);
/// A NIC's largest limits depend on free memory, so none is tried beyond these.
const DEEPEST: u32 = 1024;
const LONGEST: u32 = 16 << 20;

/// The limit and one more, or only `most` if the limit is beyond that.
fn around(limit: u32, most: u32) -> impl Iterator<Item = u32> {
    if limit <= most { limit..=limit + 1 } else { most..=most }
}

impl Model<'_> {
    pub fn try_limits(mut self) -> Verdict<Reached> {
        self.at_limit("the number of ports", Self::try_ports)?;
        self.at_limit("the number of objects", Self::try_counts)?;
        self.at_limit("max_cq_depth and max_queue_depth", Self::try_depths)?;
        self.at_limit("max_sges", Self::try_lists)?;
        self.at_limit("max_inline", Self::try_inline)?;
        self.at_limit("max_message", Self::try_message)?;
        self.at_limit("region_features and region_alignment", Self::try_regions)?;
        self.at_limit("ANY_UDP_PORT", Self::try_udp_port)?;
        self.at_limit("max_windows", Self::try_windows)?;
        self.at_limit("max_attachments", Self::try_attachments)?;
        Ok(self.reached)
    }

    /// `trial` starts with the basic objects, as a script does.
    pub fn at_limit(&mut self, name: &str, trial: fn(&mut Self) -> Verdict) -> Verdict {
        let verdict = self.create_basics().and_then(|()| trial(self)).and_then(|()| self.destroy_all());
        verdict.map_err(|violation| violation!("{violation}\nin the trial of {name}"))
    }

    /// One request deep, on the device's first transport.
    fn shallow_spec(&self) -> QpSpec {
        self.qp_spec(transports(self.can).next().unwrap_or(Transport::Rc), 1)
    }

    /// A queue pair in RTS that is its own peer, unless the device rightly refuses it.
    fn connected_qp(&mut self, spec: &QpSpec) -> Verdict<Option<Qp>> {
        let qp = self.create_qp(spec)?;
        qp.map_or(Ok(()), |qp| self.connect(qp, qp)).map(|()| qp)
    }

    fn newest_region(&self) -> Mr {
        self.regions.pick(NEWEST)
    }

    /// Returns whether it was posted. It is unsignalled, so its slot stays taken.
    fn send_to_itself(&mut self, qp: Qp, payload: Payload<'_>) -> Verdict<bool> {
        let (info, mut request) = (self.qps.find(qp)?, SendRequest::send(self.ledger.next_id(), payload).unsignalled());
        if info.spec.transport == Transport::Ud {
            request = request.to(Destination { ah: self.ahs.pick(NEWEST), qpn: info.qpn, qkey: QKEY });
        }
        self.post_send(qp, &[request])
    }

    /// Sends on a queue pair of its own.
    fn send_once(&mut self, spec: &QpSpec, payload: Payload<'_>) -> Verdict {
        let Some(qp) = self.connected_qp(spec)? else { return Ok(()) };
        self.send_to_itself(qp, payload)?;
        self.destroy(ObjectKind::Qp, NEWEST)
    }

    /// Posts to each kind of queue until it is full, or has taken more than any rounding explains.
    pub fn overfill_queues(&mut self) -> Verdict {
        let byte = [self.newest_region().slice(0, 1)];
        let until_refused = |model: &mut Self, depth, post: &dyn Fn(&mut Self) -> Verdict<bool>| {
            let posts = (0..=model.rounded_up(depth)).map(|_| post(model));
            posts.take_while(|posted| posted != &Ok(false)).try_for_each(|posted| posted.map(drop))
        };
        self.create_srq(self.pds.pick(NEWEST), 1)?;
        let srq = self.srqs.pick(NEWEST);
        until_refused(self, 1, &|model| model.post_srq_recv(srq, &byte))?;
        self.destroy(ObjectKind::Srq, NEWEST)?;
        let Some(qp) = self.connected_qp(&self.shallow_spec())? else { return Ok(()) };
        let granted = self.qps.find(qp)?.spec;
        until_refused(self, granted.recv_depth, &|model| model.post_recv(qp, &byte))?;
        until_refused(self, granted.send_depth, &|model| model.send_to_itself(qp, byte[0].into()))
    }

    fn try_ports(&mut self) -> Verdict {
        let ports = self.device.info().ports;
        let Some(beyond) = ports.checked_add(1) else { return Ok(()) };
        refused(self.device.port(PortNumber(beyond)), violation!("the device has {ports} ports"))
    }

    fn try_counts(&mut self) -> Verdict {
        let (can, pd) = (self.can, self.pds.pick(NEWEST));
        let one_too_many = |limit: u32| 0..=limit.min(MOST);
        one_too_many(can.max_qps).try_for_each(|_| self.create_qp(&self.shallow_spec()).map(drop))?;
        one_too_many(can.max_srqs).try_for_each(|_| self.create_srq(pd, 1))?;
        one_too_many(can.max_ahs).try_for_each(|_| self.create_ah(pd))?;
        one_too_many(can.max_regions).try_for_each(|_| self.register_noise(pd, 1, Access::empty()))?;
        one_too_many(can.max_cqs).try_for_each(|_| self.create_cq(1))?;
        one_too_many(can.max_pds).try_for_each(|_| self.create_pd())
    }

    fn try_depths(&mut self) -> Verdict {
        for depth in around(self.can.max_queue_depth, DEEPEST) {
            self.create_qp(&self.qp_spec(self.shallow_spec().transport, depth))?;
            self.destroy(ObjectKind::Qp, NEWEST)?;
        }
        for depth in around(self.can.max_cq_depth, DEEPEST) {
            self.destroy(ObjectKind::Cq, NEWEST)?;
            self.create_cq(depth)?;
        }
        Ok(())
    }

    /// A device may state less than it has, but must keep to what it has granted a queue pair.
    fn try_lists(&mut self) -> Verdict {
        let (mut spec, most) = (self.shallow_spec(), self.can.max_sges.min(16));
        (spec.max_send_sges, spec.max_recv_sges) = (most, most);
        for count in [most, most + 1] {
            let list = vec![self.newest_region().slice(0, 1); count as usize];
            let Some(qp) = self.connected_qp(&spec)? else { break };
            self.post_recv(qp, &list)?;
            self.send_to_itself(qp, Payload::List(&list))?;
            self.destroy(ObjectKind::Qp, NEWEST)?;
        }
        Ok(())
    }

    fn try_inline(&mut self) -> Verdict {
        let mut spec = self.shallow_spec();
        spec.max_inline = self.can.max_inline.min(4096);
        let mut lengths = [spec.max_inline, spec.max_inline + 1].into_iter();
        lengths.try_for_each(|length| self.send_once(&spec, Payload::Inline(&vec![0; length as usize])))
    }

    fn try_message(&mut self) -> Verdict {
        for length in around(self.can.max_message, LONGEST) {
            self.destroy(ObjectKind::Mr, NEWEST)?;
            self.register(self.pds.pick(NEWEST), vec![0; length as usize], Access::empty())?;
            self.send_once(&self.shallow_spec(), self.newest_region().slice(0, length).into())?;
        }
        Ok(())
    }

    fn try_regions(&mut self) -> Verdict {
        let (pd, can) = (self.pds.pick(NEWEST), self.can);
        let claims = |feature| {
            ensure!(can.region_features.contains(feature), "the device's region features lack {feature}");
            Ok(())
        };
        self.destroy(ObjectKind::Mr, NEWEST)?;
        for (feature, kind, iova) in [
            (RegionFeatures::FOREIGN, MemoryKind::Foreign, None),
            (RegionFeatures::READ_ONLY, MemoryKind::ReadOnly, None),
            (RegionFeatures::IOVA, MemoryKind::Owned, Some(1 << 32)),
        ] {
            let expect = Expect::new(self.region_rules(pd, Access::empty()).and(claims(feature)));
            let outcome = register_briefly(self.device, pd, kind, 0, iova)?;
            expect.judge(outcome, format_args!("the device claims {feature}"))?;
        }
        let alignment = can.region_alignment.unwrap_or(1);
        let is_aligned = at_most("region_alignment", alignment, "the memory's alignment", 1u32);
        let expect = Expect::new(self.region_rules(pd, Access::empty()).and(is_aligned));
        let outcome = register_briefly(self.device, pd, MemoryKind::Owned, 1, None)?;
        expect.judge(outcome, "the device states no region_alignment, so memory may start at an odd address")?;

        self.register_noise(pd, 8, Access::LOCAL_WRITE)?;
        let mr = self.newest_region();
        let expect = Expect::new(self.regions.find(mr).and(claims(RegionFeatures::BORROW)));
        let grounds = "the device claims BORROW, and the region has no remote right and no request";
        let borrowed = expect.judge(self.device.borrow_region(mr), grounds)?;
        borrowed.map_or(Ok(()), |borrowed| Ok(self.device.return_region(borrowed)?))
    }

    fn try_udp_port(&mut self) -> Verdict {
        let (spec, mut path) = (self.shallow_spec(), self.path);
        if self.port.link_layer != LinkLayer::Ethernet {
            return Ok(());
        }
        path.udp_port = ROCE_UDP_PORT + 1;
        let (expect, grounds) = (Expect::new(self.claims(Features::ANY_UDP_PORT)), "the device claims ANY_UDP_PORT");
        if spec.transport == Transport::Ud {
            self.destroy(ObjectKind::Ah, NEWEST)?;
            let outcome = self.device.create_ah(spec.pd, &path);
            let ah = expect.or_refused(self.can.max_ahs == 0 || !self.pds.has(spec.pd)).judge(outcome, grounds)?;
            return ah.map_or(Ok(()), |ah| self.ahs.add(ah, spec.pd));
        }
        let Some(qp) = self.create_qp(&spec)? else { return Ok(()) };
        self.modify(qp, Some(QpState::Init), AttrMask::empty(), None, qp)?;
        let (peer, psn) = (self.qps.find(qp)?.qpn, Psn::new(0));
        let attrs = match spec.transport {
            Transport::Rc => QpAttrs::rtr_rc(path, Mtu::B256, peer, psn, 0, RnrTimer::default()),
            _ => QpAttrs::rtr_uc(path, Mtu::B256, peer, psn),
        };
        expect.judge(self.device.modify_qp(qp, &attrs), grounds).map(drop)
    }

    fn try_windows(&mut self) -> Verdict {
        let (pd, limit, mut windows) = (self.pds.pick(NEWEST), self.can.max_windows, Vec::new());
        for count in 1..=limit.min(MOST) + 1 {
            let rules = self.pds.find(pd).and(at_most("the number of windows", count, "max_windows", limit));
            let outcome = self.device.create_window(pd, WindowKind::One);
            windows.extend(Expect::new(rules).judge(outcome, format_args!("max_windows is {limit}"))?);
        }
        windows.into_iter().try_for_each(|(window, _)| Ok(self.device.destroy_window(window)?))
    }

    fn try_attachments(&mut self) -> Verdict {
        let Some(qp) = self.create_qp(&self.qp_spec(Transport::Ud, 1))? else { return Ok(()) };
        let (limit, mut groups) = (self.can.max_attachments, Vec::new());
        for number in 0..=limit.min(MOST) {
            let group = Gid::from(Ipv4Addr::from_bits(0xef00_0001 + number));
            let rules = at_most("the number of attachments", groups.len() as u32 + 1, "max_attachments", limit);
            // Multicast also needs a link that has it.
            let expect = Expect::new(rules).or_unsupported(true);
            let outcome = self.device.attach_multicast(qp, group);
            groups.extend(expect.judge(outcome, format_args!("max_attachments is {limit}"))?.map(|()| group));
        }
        groups.into_iter().try_for_each(|group| Ok(self.device.detach_multicast(qp, group)?))
    }
}
