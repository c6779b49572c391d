//! Creates, connects and destroys queue pairs.

use std::sync::atomic::Ordering::SeqCst;

use super::traffic::Queues;
use super::{Driver, Outcome, Surroundings, blameless};
use crate::abi::{self, EINVAL, ETIMEDOUT};
use crate::shared::{GID_SLOTS, Mapped, Wire};
use crate::{Profile, Rule};

impl Driver {
    pub(super) fn create_qp(&mut self, pd: usize, init: &mut abi::InitAttr) -> Outcome<usize> {
        let (context, port) = self.pds.get(pd).map(|pd| (pd.c.context, pd.port))?;
        let abi::InitAttr { qp_context, send_cq, recv_cq, srq, cap, qp_type, .. } = *init;
        Rule::LiveObjects.requires([self.cqs.get(send_cq)?.port, self.cqs.get(recv_cq)?.port] == [port; 2])?;
        if qp_type != abi::UC || srq != 0 {
            return Err(Rule::UcOnly.broken(abi::EOPNOTSUPP));
        }
        Rule::OneEntry.requires((cap.send_sge, cap.recv_sge) == (1, 1))?;
        Rule::PlainSend.requires(cap.inline == 0)?;
        Rule::Depth.requires([cap.send_wr, cap.recv_wr].iter().all(|depth| (1..=abi::MAX_FRAMES).contains(depth)))?;
        let (shared, limit) = (self.around.port(port), if self.around.profile() == Profile::MacOs27 { 3 } else { 10 });
        let place = shared.qps.claim(limit).ok_or(Rule::QpLimit.broken(abi::EBUSY))?;
        // Ports count apart, so that a number which is sent to the wrong one names nothing there.
        let qp_num = (port as u32 + 1) << 16 | (shared.last_qpn.fetch_add(1, SeqCst) + 1);
        let Ok(wire) = Mapped::<Wire>::create(&self.around.wire_path(port, qp_num)) else {
            shared.qps.release(place);
            return Err(blameless(abi::ENOMEM));
        };
        let depths = [cap.send_wr, cap.recv_wr].map(|asked| (asked + 1).next_power_of_two().max(1024) - 1);
        wire.capacity.store(depths[1].into(), SeqCst);
        // What is written back is not the depth that can be used.
        (init.cap.send_wr, init.cap.recv_wr) = (4 * depths[0], 4 * depths[1]);
        let qp = abi::Qp { context, qp_context, pd, send_cq, recv_cq, qp_num, qp_type, ..Default::default() };
        Ok(self.qps.insert(qp, port, place, Queues::new(wire, depths, qp_num)))
    }

    pub(super) fn query_qp(&self, qp: usize, mask: i32) -> Outcome<abi::Cap> {
        let [send_wr, recv_wr] = self.qps.get(qp)?.own.depths;
        Rule::Unproven.requires(mask == abi::CAP_MASK)?;
        Ok(abi::Cap { send_wr, recv_wr, send_sge: 1, recv_sge: 1, inline: 0 })
    }

    pub(super) fn modify_qp(&mut self, qp: usize, attr: &abi::QpAttr, mask: i32) -> Outcome {
        let qp = self.qps.get_mut(qp)?;
        Rule::NoErrorState.requires(attr.qp_state != abi::ERR)?;
        let route = &attr.ah_attr;
        Rule::ExactSteps.requires(match (qp.c.state, attr.qp_state, mask) {
            (abi::RESET, abi::INIT, abi::INIT_MASK) => {
                (attr.pkey_index, attr.port_num) == (0, 1) && matches!(attr.access, 0 | 7)
            }
            (abi::INIT, abi::RTR, abi::RTR_MASK) => {
                matches!(attr.path_mtu, abi::MTU_1024..=abi::MTU_4096)
                    && (route.dlid, route.port_num, route.is_global, route.hop_limit) == (1, 1, 1, 1)
            }
            (abi::RTR, abi::RTS, abi::RTS_MASK) => true,
            _ => false,
        })?;
        if attr.qp_state == abi::RTR {
            Rule::OneRtr.requires(!std::mem::replace(&mut qp.own.has_tried_rtr, true))?;
            qp.own.pulls = self.around.port(qp.port).pulls.load(SeqCst);
            let peer = self.around.resolve(qp.port, route)?;
            // A peer that has gone is only silent.
            qp.own.outgoing = Mapped::open(&self.around.wire_path(peer, attr.dest_qp_num)).ok();
            qp.own.outgoing.take_if(|_| self.around.port(qp.port).is_lossy.load(SeqCst));
            qp.own.incoming.sender.store(attr.dest_qp_num, SeqCst);
        }
        qp.c.state = attr.qp_state;
        Ok(())
    }

    pub(super) fn destroy_qp(&mut self, qp: usize) -> Outcome {
        let qp = self.qps.remove(qp)?;
        qp.own.incoming.is_closed.store(true, SeqCst);
        // It has gone already if the test has ended.
        _ = std::fs::remove_file(self.around.wire_path(qp.port, qp.c.qp_num));
        self.around.port(qp.port).qps.release(qp.place);
        Ok(())
    }
}

impl Surroundings {
    /// The port that a route leads to.
    fn resolve(&self, port: usize, route: &abi::AhAttr) -> Outcome<usize> {
        let own = self.port(port);
        let (index, source) = (own.peer.load(SeqCst) as usize, own.gid(route.sgid_index.into()));
        if source == [0; 2] {
            return Err(Rule::SourceSlot.broken(abi::ENODATA));
        }
        Rule::PeerGid.requires(route.dgid != [0; 2])?;
        let (peer, is_ipv4) = (self.port(index), |gid: [u64; 2]| gid[0] == 0 && u64::from_be(gid[1]) >> 32 == 0xffff);
        let slot = (0..GID_SLOTS).find(|slot| own.is_plugged.load(SeqCst) && peer.gid(*slot) == route.dgid);
        let is_bare = [own, peer].iter().any(|end| (1..GID_SLOTS).all(|slot| end.gid(slot) == [0; 2]));
        Err(blameless(match slot {
            None => ETIMEDOUT,
            Some(_) if is_bare => EINVAL,
            Some(slot) if slot == 0 || route.sgid_index == 0 || is_ipv4(source) != is_ipv4(route.dgid) => ETIMEDOUT,
            Some(_) if !is_ipv4(source) && self.profile() == Profile::MacOs26_2 => EINVAL,
            Some(_) => return Ok(index),
        }))
    }
}
