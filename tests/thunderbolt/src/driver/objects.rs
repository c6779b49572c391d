//! Devices, contexts, domains, regions and completion queues.

use std::sync::atomic::Ordering::SeqCst;

use super::{Driver, Outcome, blameless};
use crate::abi::{self, EBUSY, EINVAL, ENOMEM};
use crate::{Profile, Rule};

const MAX_CQE: i32 = 4096;
const MAX_MR_SIZE: usize = 0xfa_0000;

impl Driver {
    /// The addresses of the devices, and a zero.
    pub(super) fn list_devices(&mut self) -> &[usize] {
        let status = std::fs::read_to_string(self.around.folder.join("rdma_ctl.status")).unwrap_or_default();
        let count = if status.trim() == "enabled" { self.around.state.port_count.load(SeqCst) as usize } else { 0 };
        let own = (0..count).filter(|port| self.around.port(*port).mac.load(SeqCst) == self.around.mac);
        let mut list = Vec::new();
        for port in own {
            let kind = abi::THUNDERBOLT.into();
            let mut device = abi::Device { node_type: kind, transport_type: kind, ..Default::default() };
            let name = format!("rdma_en{}", self.around.port(port).number.load(SeqCst));
            device.name[..name.len()].copy_from_slice(name.as_bytes());
            let known = self.devices.0.iter().find(|(_, device)| device.port == port).map(|(address, _)| *address);
            list.push(known.unwrap_or_else(|| self.devices.insert(device, port, 0, ())));
        }
        list.push(0);
        self.lists.entry(list.as_ptr().expose_provenance()).or_insert(list)
    }

    pub(super) fn open(&mut self, device: usize, ops: [usize; 32]) -> Outcome<usize> {
        let port = self.devices.get(device)?.port;
        Rule::OneContext.requires(!self.contexts.has_any_on(port))?;
        let context = abi::Context { device, ops, cmd_fd: -1, async_fd: -1, num_comp_vectors: 1, ..Default::default() };
        Ok(self.contexts.insert(context, port, 0, ()))
    }

    pub(super) fn close(&mut self, context: usize) -> Outcome {
        let port = self.contexts.get(context)?.port;
        in_order(!self.pds.has_any_on(port) && !self.cqs.has_any_on(port))?;
        self.contexts.remove(context).map(drop)
    }

    pub(super) fn guid(port: usize) -> u64 {
        (0x0200_5eff_fe00_0000 + port as u64).to_be()
    }

    pub(super) fn query_device(&self, context: usize) -> Outcome<abi::DeviceAttr> {
        Ok(abi::DeviceAttr {
            node_guid: Self::guid(self.contexts.get(context)?.port),
            max_mr_size: MAX_MR_SIZE as u64,
            // Only 10 of macOS 26's can be had.
            max_qp: if self.around.profile() == Profile::MacOs27 { 3 } else { 11 },
            max_qp_wr: abi::MAX_FRAMES as i32,
            max_sge: 1,
            max_cq: 11,
            max_cqe: MAX_CQE,
            max_mr: 100,
            max_pd: 11,
            phys_port_cnt: 1,
            ..Default::default()
        })
    }

    fn port_of(&self, context: usize, number: u8) -> Outcome<usize> {
        let port = self.contexts.get(context)?.port;
        if number == 1 { Ok(port) } else { Err(blameless(EINVAL)) }
    }

    pub(super) fn query_port(&self, context: usize, number: u8) -> Outcome<abi::PortAttr> {
        let port = self.around.port(self.port_of(context, number)?);
        Ok(abi::PortAttr {
            // Four or eight lanes of 10 Gb/s.
            active_width: if port.is_slow.load(SeqCst) { 2 } else { 4 },
            active_speed: 4,
            state: if port.is_plugged.load(SeqCst) { abi::PORT_ACTIVE } else { abi::PORT_DOWN },
            max_mtu: abi::MTU_4096,
            active_mtu: abi::MTU_4096,
            gid_tbl_len: 1024,
            max_msg_sz: abi::MAX_FRAMES * abi::FRAME,
            pkey_tbl_len: 1,
            lid: 1,
            link_layer: abi::THUNDERBOLT,
            ..Default::default()
        })
    }

    pub(super) fn query_gid(&self, context: usize, number: u8, index: i32) -> Outcome<[u64; 2]> {
        let port = self.around.port(self.port_of(context, number)?);
        if (0..1024).contains(&index) { Ok(port.gid(index as usize)) } else { Err(blameless(EINVAL)) }
    }

    pub(super) fn alloc_pd(&mut self, context: usize) -> Outcome<usize> {
        let port = self.contexts.get(context)?.port;
        Rule::OneDomain.requires(!self.had_domain.contains(&port))?;
        let shared = self.around.port(port);
        // No report gives a number for either failure.
        let place = shared.is_plugged.load(SeqCst).then(|| shared.domains.claim(11)).flatten().ok_or(blameless(0))?;
        self.had_domain.insert(port);
        Ok(self.pds.insert(abi::Pd { context, handle: 0 }, port, place, ()))
    }

    pub(super) fn dealloc_pd(&mut self, pd: usize) -> Outcome {
        let port = self.pds.get(pd)?.port;
        in_order(!self.qps.has_any_on(port) && !self.regions.has_any_on(port) && !self.cqs.has_any_on(port))?;
        self.pds.remove(pd).map(|pd| self.around.port(port).domains.release(pd.place))
    }

    pub(super) fn reg_mr(&mut self, pd: usize, addr: usize, length: usize, access: i32) -> Outcome<usize> {
        let (context, port) = self.pds.get(pd).map(|pd| (pd.c.context, pd.port))?;
        Rule::RegionAlignment.requires(addr.is_multiple_of(abi::PAGE) && length > 0)?;
        Rule::RegionBoundary.requires(length <= (1 << 32) - addr % (1 << 32))?;
        Rule::RegionAccess.requires(matches!(access, 1 | 7))?;
        if access == 1 && self.around.profile() == Profile::MacOs26_3 {
            return Err(blameless(-abi::EOPNOTSUPP));
        }
        if length > MAX_MR_SIZE && self.around.profile() == Profile::MacOs27 {
            return Err(blameless(-ENOMEM));
        }
        let place = self.around.port(port).regions.claim(100).ok_or(Rule::RegionLimit.broken(-ENOMEM))?;
        self.last_key += 1;
        let region = abi::Mr { context, pd, addr, length, handle: 0, lkey: self.last_key, rkey: 0 };
        Ok(self.regions.insert(region, port, place, ()))
    }

    pub(super) fn dereg_mr(&mut self, mr: usize) -> Outcome {
        let key = self.regions.get(mr)?.c.lkey;
        in_order(!self.qps.0.values().any(|qp| qp.own.names(key)))?;
        self.regions.remove(mr).map(|region| self.around.port(region.port).regions.release(region.place))
    }

    pub(super) fn create_cq(&mut self, context: usize, cqe: i32, cq_context: usize, channel: usize) -> Outcome<usize> {
        let port = self.contexts.get(context)?.port;
        Rule::Depth.requires((1..=MAX_CQE).contains(&cqe))?;
        Rule::Unproven.requires(channel == 0)?;
        let place = self.around.port(port).cqs.claim(11).ok_or(Rule::CqLimit.broken(EBUSY))?;
        Ok(self.cqs.insert(abi::Cq { context, cq_context, cqe, ..Default::default() }, port, place, ()))
    }

    pub(super) fn destroy_cq(&mut self, cq: usize) -> Outcome {
        in_order(!self.qps.0.values().any(|qp| [qp.c.send_cq, qp.c.recv_cq].contains(&cq)))?;
        self.cqs.remove(cq).map(|cq| self.around.port(cq.port).cqs.release(cq.place))
    }
}

fn in_order(is_unused: bool) -> Outcome {
    if is_unused { Ok(()) } else { Err(Rule::TeardownOrder.broken(EBUSY)) }
}
