//! A device on the fake library, with the objects that most tests need.

use std::fmt::Debug;

use verbcore_core::ibv::sys::*;
use verbcore_core::ibv::{Functions, IbvConfig, IbvDevice, Limits};
use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::types::*;
use verbcore_core::verbs::*;

use crate::fake::{self, FakeShim};

pub type Fake = IbvDevice<'static, FakeShim>;

pub const PORT: PortNumber = PortNumber::FIRST;
pub const LIMITS: Limits = Limits::new(8, 200);
pub const DEPTH: u32 = 80;
pub const REGION: usize = 8192;
pub const QKEY: QKey = QKey(7);

pub fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

pub fn entry(index: u8, address: &str, version: RoceVersion) -> GidEntry {
    let mut entry = GidEntry::new(index, gid(address));
    entry.slot.version = Some(version);
    entry
}

pub fn path() -> Path {
    Path::new(GidSlot::new(1, gid("192.0.2.1")), gid("192.0.2.2"))
}

pub fn rtr(path: Path) -> QpAttrs {
    QpAttrs::rtr_rc(path, Mtu::B1024, Qpn::new(9), Psn::new(10), 4, RnrTimer::new(12).unwrap())
}

pub fn cause<T: Debug>(result: Result<T, impl Into<Error>>) -> Cause {
    result.unwrap_err().into().cause()
}

pub fn open(functions: Functions, seed: u32) -> Fake {
    fake::with(|state| {
        state.port = ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            active_mtu: Mtu::B1024 as u32,
            gid_tbl_len: 1024,
            pkey_tbl_len: 2,
            max_msg_sz: 4096,
            link_layer: IBV_LINK_LAYER_ETHERNET,
            ..ibv_port_attr::default()
        };
        state.gids = vec![entry(1, "192.0.2.1", RoceVersion::V2)];
        state.max_inline = 100;
    });
    let storage = Memory::from(vec![0; LIMITS.storage_size()].leak());
    let mut device =
        Fake::in_memory(storage, &IbvConfig::new(LIMITS, seed), fake::driver(functions), FakeShim).unwrap();
    device.probe().unwrap();
    fake::with(|state| (state.cqs, state.qps) = Default::default());
    device
}

pub struct Rig {
    pub device: Fake,
    pub pd: Pd,
    pub cq: Cq,
    pub mr: Mr,
}

impl Rig {
    pub fn new() -> Self {
        let mut device = open(fake::functions(), 1);
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(200).unwrap());
        let mr = device.register(pd, fake::memory(REGION), Access::all()).unwrap();
        Self { device, pd, cq, mr }
    }

    pub fn in_init(&mut self, transport: Transport, srq: Option<Srq>) -> Qp {
        let mut spec = QpSpec::new(transport, self.pd, self.cq, DEPTH);
        (spec.max_send_sges, spec.max_recv_sges, spec.max_inline, spec.srq) = (32, 32, 16, srq);
        let qp = self.device.create_qp(&spec).unwrap();
        let init = match transport {
            Transport::Ud => QpAttrs::init_ud(PORT, 0, QKEY),
            _ => QpAttrs::init(PORT, 0, Access::all()),
        };
        self.device.modify_qp(qp, &init).unwrap();
        qp
    }

    pub fn in_rts(&mut self, transport: Transport, srq: Option<Srq>) -> Qp {
        let (qp, psn) = (self.in_init(transport, srq), Psn::new(20));
        let (timeout, retries) = (AckTimeout::new(14).unwrap(), RetryCount::new(6).unwrap());
        let steps = match transport {
            Transport::Rc => [rtr(path()), QpAttrs::rts_rc(psn, timeout, retries, RetryCount::MAX, 3)],
            _ => [QpAttrs::to(QpState::Rtr), QpAttrs::rts(psn)],
        };
        steps.iter().for_each(|step| self.device.modify_qp(qp, step).unwrap());
        qp
    }

    pub fn poll(&mut self) -> Vec<Completion> {
        let mut completions = [Completion::default(); 200];
        let count = self.device.poll_cq(self.cq, &mut completions).unwrap();
        completions[..count].to_vec()
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.device.poll_event().unwrap()).collect()
    }
}
