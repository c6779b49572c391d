//! Builds nodes and connects them.

use std::cell::Cell;
use std::rc::Rc;

use verbcore_core::qp::Path;
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};

use super::*;

/// The settings of both nodes. By default RC, with the early resend off so that times are exact.
#[derive(Clone, Copy)]
pub struct Setup {
    pub transport: Transport,
    pub ipv6: bool,
    pub mtu: Mtu,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub rnr_timer: u8,
    pub rd_atomic: u8,
    pub depth: u32,
    pub cq_depth: u32,
    pub last_acks: u32,
    pub early_resend: bool,
    pub own_buffer: Option<u32>,
    pub peer_buffer: Option<u32>,
    pub peer_port: u16,
    pub fixed_ipv4_id: bool,
    pub early_packets: u32,
    pub room_in_batch: u32,
    pub hold_posts: bool,
    pub shares_memory: bool,
    pub acts_as_nic: bool,
    /// The length of each node's region.
    pub region: usize,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            transport: Transport::Rc,
            ipv6: false,
            mtu: Mtu::B256,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            rnr_timer: 12,
            rd_atomic: 4,
            depth: 32,
            cq_depth: 64,
            last_acks: 4,
            early_resend: false,
            own_buffer: None,
            peer_buffer: None,
            peer_port: ROCE_UDP_PORT,
            fixed_ipv4_id: false,
            early_packets: 0,
            room_in_batch: 1,
            hold_posts: false,
            shares_memory: false,
            acts_as_nic: false,
            region: REGION,
        }
    }
}

/// Two connected RC nodes.
pub fn pair() -> (Node, Node) {
    Setup::default().pair()
}

impl Setup {
    pub fn of(transport: Transport) -> Self {
        Self { transport, ..Self::default() }
    }

    pub fn pair(self) -> (Node, Node) {
        let (mut a, mut b) = self.unconnected();
        self.connect(&mut a, &mut b);
        (a, b)
    }

    /// Two nodes whose queue pairs are in RESET.
    pub fn unconnected(self) -> (Node, Node) {
        let clock = Rc::new(Cell::new(Instant::from_nanos(1_000_000_000)));
        let (mut a, mut b) = (self.node(1, clock.clone()), self.node(2, clock));
        introduce(&mut a, &mut b);
        (a, b)
    }

    /// Walks the two nodes' present queue pairs from RESET to RTS.
    pub fn connect(self, a: &mut Node, b: &mut Node) {
        introduce(a, b);
        for node in [a, b] {
            self.steps(node).iter().for_each(|step| node.modify(step));
        }
    }

    /// Connects a new queue pair on each node, which the helpers use from now on.
    pub fn connect_another(self, a: &mut Node, b: &mut Node) {
        a.switch_to_new_qp(|_| {});
        b.switch_to_new_qp(|_| {});
        self.connect(a, b);
    }

    /// The attributes for INIT, RTR and RTS.
    pub fn steps(self, node: &Node) -> [QpAttrs; 3] {
        let (mut path, qpn) = (node.path(), node.peer_qpn);
        (path.receive_buffer, path.udp_port, path.fixed_ipv4_id) =
            (self.peer_buffer, self.peer_port, self.fixed_ipv4_id);
        let init = QpAttrs::init(PortNumber::FIRST, 0, Access::all());
        let count = |count| RetryCount::new(count).unwrap();
        let (timeout, rnr_timer) = (AckTimeout::new(self.timeout).unwrap(), RnrTimer::new(self.rnr_timer).unwrap());
        match self.transport {
            Transport::Rc => [
                init,
                QpAttrs::rtr_rc(path, self.mtu, qpn, FIRST_PSN, self.rd_atomic, rnr_timer),
                QpAttrs::rts_rc(FIRST_PSN, timeout, count(self.retry_count), count(self.rnr_retry), self.rd_atomic),
            ],
            Transport::Uc => [init, QpAttrs::rtr_uc(path, self.mtu, qpn, FIRST_PSN), QpAttrs::rts(FIRST_PSN)],
            _ => [QpAttrs::init_ud(PortNumber::FIRST, 0, QKEY), QpAttrs::to(QpState::Rtr), QpAttrs::rts(FIRST_PSN)],
        }
    }

    fn node(self, host: u8, clock: Rc<Cell<Instant>>) -> Node {
        let address = if self.ipv6 { format!("2001:db8::{host}") } else { format!("192.0.2.{host}") };
        let mut link = MemoryLink::new(address.parse().unwrap());
        (link.port.receive_buffer, link.room_in_batch) = (self.own_buffer, self.room_in_batch);
        (link.port.mtu, link.shm.reaches_peer) = (link.port.mtu.max(self.mtu), self.shares_memory);
        let mut limits = Limits::new(4, 64);
        (limits.max_sges, limits.reads, limits.last_acks) = (4, 64, self.last_acks);
        (limits.peers, limits.early_packets) = (4, self.early_packets);
        (limits.windows, limits.attachments) = (2, 2);
        let mut config = SoftConfig::new(limits, [host; 16]);
        (config.early_resend, config.hold_posts) = (self.early_resend, self.hold_posts);
        config.acts_as_nic = self.acts_as_nic;
        let storage = Box::leak(Box::new_uninit_slice(limits.storage_size()));
        let mut device = SoftDevice::new(storage, &config, link).unwrap();

        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(self.cq_depth).unwrap());
        let original = Random::new(host.into()).bytes(self.region);
        let mr = device.register(pd, memory(original.clone()), Access::all()).unwrap();
        let mut spec = QpSpec::new(self.transport, pd, cq, self.depth);
        (spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (4, 4, 64);
        let qp = device.create_qp(&spec).unwrap();
        Node {
            device,
            clock,
            pd,
            cq,
            qp,
            mr,
            original,
            deadline: None,
            peer_gid: Gid::default(),
            peer_qpn: Qpn::new(0),
        }
    }
}

fn introduce(a: &mut Node, b: &mut Node) {
    (a.peer_gid, a.peer_qpn) = (b.link().gid, b.qpn());
    (b.peer_gid, b.peer_qpn) = (a.link().gid, a.qpn());
}

impl Node {
    pub fn path(&self) -> Path {
        Path::new(GidSlot::new(0, self.link().gid), self.peer_gid)
    }

    /// Creates another queue pair like the present one, and makes it the one that the helpers use.
    pub fn switch_to_new_qp(&mut self, edit: impl FnOnce(&mut QpSpec)) -> Qp {
        let mut spec = self.info().spec;
        edit(&mut spec);
        self.qp = self.device.create_qp(&spec).unwrap();
        self.qp
    }
}
