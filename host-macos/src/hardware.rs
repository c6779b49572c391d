//! What the users of one device in this process share: its context, its domain and its limits.

use std::hash::{BuildHasher, RandomState};

use verbcore_core::ibv::{Errno, IbvConfig, IbvDevice, Limits, Shim};
use verbcore_core::qp::{Access, Path, QpAttrs, QpSettings, QpState};
use verbcore_core::types::{Gid, GidEntry, Name, PortNumber, PortState, Qpn, Transport};
use verbcore_core::verbs::{
    Capabilities, Cause, Cq, Device, Error, Features, Mr, Pd, Qp, QpSpec, RegionFeatures, RegionSource, RegionSpec,
    RegisterError, Result,
};

use crate::interface::Interface;
use crate::sys::{self, GidTable, Symbols};
use crate::{OpenError, REGION_ALIGNMENT, abi, refusal};

/// Queue depths count frames of this many bytes.
pub(crate) const FRAME: u32 = 4096;
const MAX_FRAMES: u32 = 4095;
/// macOS 26 reports one more than it has.
const MAX_QPS: u32 = 10;
const MAX_REGIONS: u32 = 100;
/// What the driver reports. Some have registered far more, so it only explains a refusal.
const MAX_REGION_SIZE: u64 = 16_384_000;
const PORT: PortNumber = PortNumber::FIRST;
/// What the programs that are known to work pass. No peer can use these rights, as there is no WRITE or READ.
const USUAL_ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE).union(Access::REMOTE_READ);

pub(crate) struct Darwin {
    gids: GidTable,
    interface: Interface,
}

impl Shim for Darwin {
    fn gid(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        let mut entry = GidEntry::new(index, self.gids.get(port, index)?);
        entry.interface = Some(Name::new(self.interface.0));
        entry.prefix_length = self.interface.prefix_length(entry.slot.gid);
        Some(entry)
    }

    fn meaning(&self, code: i32) -> Errno {
        abi::meaning(code)
    }

    fn restrict(&self, limits: &mut Capabilities) {
        (limits.features, limits.max_sges, limits.max_inline) = (Features::UC, 1, 0);
        // Every region is registered with `LOCAL_WRITE`, so none can be read-only.
        limits.region_features = RegionFeatures::FOREIGN | RegionFeatures::SHARED | RegionFeatures::BORROW;
        (limits.max_srqs, limits.max_ahs, limits.max_rd_atomic, limits.max_dest_rd_atomic) = (0, 0, 0, 0);
        limits.max_queue_depth = limits.max_queue_depth.min(limits.max_cq_depth).min(MAX_FRAMES);
        limits.max_message = limits.max_queue_depth * FRAME;
        (limits.frame_size, limits.region_alignment) = (Some(FRAME), Some(REGION_ALIGNMENT as u32));
    }

    fn posts_lists(&self) -> bool {
        false
    }

    fn reports_state(&self) -> bool {
        false
    }

    fn keeps_ids(&self) -> bool {
        false
    }
}

/// A queue pair of the driver's. It has completion queues of its own, so that a completion with a
/// wrong id is still known to be its.
pub(crate) struct Wire {
    pub qp: Qp,
    /// One, or two if one cannot hold both directions.
    pub cqs: Vec<Cq>,
}

pub(crate) struct Hardware {
    pub verbs: IbvDevice<'static, Darwin>,
    pub interface: Interface,
    limits: Capabilities,
    domain: Option<Pd>,
    /// The rights that the driver has taken for a region.
    access: Option<Access>,
    wires: u32,
}

impl Hardware {
    pub fn open(symbols: &Symbols, name: &Name) -> Result<Self, OpenError> {
        let (driver, gids) = symbols.open(name).map_err(OpenError::os("open the RDMA device"))?;
        let mut room = Limits::new(2 * MAX_QPS, 2 * MAX_QPS * MAX_FRAMES);
        (room.qps, room.regions) = (MAX_QPS, MAX_REGIONS);
        let (config, interface) = (IbvConfig::new(room, RandomState::new().hash_one(()) as u32), Interface::of(name));
        let verbs =
            IbvDevice::in_memory(sys::storage(room.storage_size()), &config, driver, Darwin { gids, interface })?;
        Ok(Self { limits: verbs.info().capabilities, verbs, interface, domain: None, access: None, wires: 0 })
    }

    pub fn has_domain(&self) -> bool {
        self.domain.is_some()
    }

    pub fn answers(&self) -> bool {
        self.verbs.port(PORT).is_ok()
    }

    pub fn is_plugged(&self) -> bool {
        self.verbs.port(PORT).is_ok_and(|port| port.state == PortState::Active)
    }

    /// It is allocated for the first region or queue pair, and so not before a peer has answered.
    fn domain(&mut self, action: &'static str) -> Result<Pd> {
        if let Some(domain) = self.domain {
            return Ok(domain);
        }
        if !self.is_plugged() {
            return Err(Error::new(action, Cause::Unplugged));
        }
        let limit = Cause::HardLimit { what: "protection domains", limit: self.limits.max_pds.into() };
        // The driver gives no number, with the port down or otherwise.
        let created = self.verbs.create_pd();
        let explain = |error| refusal::reword(action, error, if self.is_plugged() { limit } else { Cause::Unplugged });
        let domain = created.map_err(explain)?;
        Ok(*self.domain.insert(domain))
    }

    /// Apple says to pass `LOCAL_WRITE` alone, and others have found that refused.
    pub fn register(&mut self, action: &'static str, source: RegionSource) -> Result<Mr, RegisterError> {
        let domain = match self.domain(action) {
            Ok(domain) => domain,
            Err(error) => return Err(RegisterError { memory: source.into_memory(), error }),
        };
        let (mut access, reaches_driver) = (self.access.unwrap_or(Access::LOCAL_WRITE), !source.is_empty());
        let mut outcome = self.verbs.try_register(domain, RegionSpec::new(source, access));
        if self.access.is_none()
            && let Err((source, _)) = outcome
        {
            access = USUAL_ACCESS;
            outcome = self.verbs.try_register(domain, RegionSpec::new(source, access));
        }
        if outcome.is_ok() && reaches_driver {
            self.access = Some(access);
        }
        let limit = Cause::HardLimit { what: "memory regions", limit: self.limits.max_regions.into() };
        outcome.map_err(|(source, error)| {
            let value = source.len() as u64;
            let error = if value > MAX_REGION_SIZE && !matches!(error.cause(), Cause::Exhausted { .. }) {
                let what = "the size of the region that the driver refused";
                refusal::reword(action, error, Cause::TooLarge { what, value, limit: MAX_REGION_SIZE })
            } else {
                refusal::creating(action, limit)(error)
            };
            RegisterError { memory: source.into_memory(), error }
        })
    }

    /// The depths count frames.
    pub fn create_wire(&mut self, action: &'static str, send_depth: u32, recv_depth: u32) -> Result<(Wire, Qpn)> {
        let limit = Cause::HardLimit { what: "queue pairs", limit: self.limits.max_qps.into() };
        if self.wires >= self.limits.max_qps {
            return Err(Error::new(action, limit));
        }
        let (mut spec, mut cqs) = (QpSpec::new(Transport::Uc, self.domain(action)?, Cq::default(), 0), Vec::new());
        (spec.send_depth, spec.recv_depth) = (send_depth.max(1), recv_depth.max(1));
        let qp = self.create_queues(action, spec, &mut cqs).map_err(refusal::creating(action, limit));
        let qp = qp.inspect_err(|_| cqs.iter().for_each(|cq| _ = self.verbs.destroy_cq(*cq)))?;
        self.wires += 1;
        let wire = Wire { qp, cqs };
        // What creating it wrote back is not what the queues hold.
        let checked = self.verbs.granted_depths(qp).and_then(|granted| {
            for (value, limit) in [spec.send_depth, spec.recv_depth].into_iter().zip(granted) {
                let too_deep = Cause::TooLarge { what: "the depth", value: value.into(), limit: limit.into() };
                (value <= limit).then_some(()).ok_or(Error::new(action, too_deep))?;
            }
            self.verbs.query_qp(qp)
        });
        let info = checked.inspect_err(|_| _ = self.destroy_wire(&wire))?;
        Ok((wire, info.qpn))
    }

    fn create_queues(&mut self, action: &'static str, mut spec: QpSpec, cqs: &mut Vec<Cq>) -> Result<Qp> {
        let (apart, together) = ([spec.send_depth, spec.recv_depth], [spec.send_depth + spec.recv_depth]);
        for depth in if together[0] <= self.limits.max_cq_depth { &together[..] } else { &apart[..] } {
            let limit = Cause::HardLimit { what: "completion queues", limit: self.limits.max_cqs.into() };
            let cq = self.verbs.create_cq(*depth).map_err(refusal::creating(action, limit));
            // Without its number, it is not taken for the limit on queue pairs.
            cqs.push(cq.map_err(|error| if error.cause() == limit { Error::new(action, limit) } else { error })?);
        }
        (spec.send_cq, spec.recv_cq) = (cqs[0], cqs[cqs.len() - 1]);
        self.verbs.create_qp(&spec)
    }

    /// It goes from whatever state it is in: a step to ERR first makes the driver fail to unmap regions.
    pub fn destroy_wire(&mut self, wire: &Wire) -> Result<()> {
        self.verbs.destroy_qp(wire.qp)?;
        self.wires -= 1;
        // One that cannot be destroyed now goes with the context.
        wire.cqs.iter().for_each(|cq| _ = self.verbs.destroy_cq(*cq));
        Ok(())
    }

    /// Takes the driver's queue pair to RTR, with exactly the attributes that are known to work.
    /// Returns the path with the slot that its source has now.
    pub fn connect(&mut self, action: &'static str, wire: &Wire, settings: &QpSettings) -> Result<Path> {
        let port = self.verbs.port(PORT)?;
        let slots = (0..=u8::MAX).take(port.gid_slots.into());
        let own: Vec<_> = slots.filter_map(|index| Some(self.verbs.gid(PORT, index).ok()??.slot)).collect();
        let (QpSettings { path_mtu, dest_qpn, rq_psn, .. }, mut path) = (*settings, settings.path);
        let mistake = if path.destination == Gid::default() {
            Some("the peer's GID is empty; read its table again, and choose an entry that holds an address")
        } else if own.iter().any(|slot| slot.gid == path.destination) {
            Some("a Thunderbolt port cannot reach itself; use the software device inside one Mac")
        } else {
            None
        };
        mistake.map_or(Ok(()), |mistake| Err(Error::new(action, Cause::Invalid(mistake))))?;
        // Every port has LID 1.
        (path.lid, path.hop_limit) = (if path.lid.0 == 0 { port.lid } else { path.lid }, 1);
        (path.traffic_class, path.flow_label, path.service_level) = (0, 0, 0);
        if self.verbs.query_qp(wire.qp)?.state == QpState::Reset {
            self.verbs.modify_qp(wire.qp, &QpAttrs::init(PORT, 0, USUAL_ACCESS))?;
        }
        let unaddressed = own.iter().all(|slot| !slot.gid.is_ipv4()).then_some(self.interface.0);
        let stepped = self.verbs.modify_qp(wire.qp, &QpAttrs::rtr_uc(path, path_mtu, dest_qpn, rq_psn));
        stepped.map_err(|error| refusal::reword(action, error, refusal::connecting(error, unaddressed)))?;
        Ok(self.verbs.query_qp(wire.qp)?.settings.path)
    }
}
