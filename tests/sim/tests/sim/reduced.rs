//! The model of calls on the software device, with any limits and with any part of it left out.

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::soft::{Limits, SoftDevice};
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber};
use verbcore_core::verbs::*;
use verbcore_sim::calls::{self, Calls};
use verbcore_sim::{HostConfig, SimLink, Simulator, Violation};

use crate::faulty_device::forward;

const LEFT_OUT: Error = Error::new("use a verb", Cause::Unsupported("it"));
const OPTIONAL: Features =
    Features::UC.union(Features::UD).union(Features::READ).union(Features::ATOMICS).union(Features::SRQ);

/// The software device without IPv6 and without some features.
struct Reduced {
    inner: SoftDevice<'static, SimLink>,
    hidden: Features,
    refused: Features,
}

impl Reduced {
    fn needs(&self, feature: Features) -> Result<()> {
        if self.refused.intersects(feature) { Err(LEFT_OUT) } else { Ok(()) }
    }
}

impl Device for Reduced {
    forward! {
        fn port(&self, port: PortNumber) -> Result<Port>;
        fn region(&self, mr: Mr) -> Result<RegionInfo>;
        fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()>;
        fn query_qp(&self, qp: Qp) -> Result<QpInfo>;
    }
    forward! {
        fn create_pd(&mut self) -> Result<Pd>;
        fn destroy_pd(&mut self, pd: Pd) -> Result<()>;
        fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError>;
        fn deregister(&mut self, mr: Mr) -> Result<Memory>;
        fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()>;
        fn create_cq(&mut self, depth: u32) -> Result<Cq>;
        fn destroy_cq(&mut self, cq: Cq) -> Result<()>;
        fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize>;
        fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()>;
        fn destroy_srq(&mut self, srq: Srq) -> Result<()>;
        fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
        fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()>;
        fn destroy_ah(&mut self, ah: Ah) -> Result<()>;
        fn destroy_qp(&mut self, qp: Qp) -> Result<()>;
        fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()>;
        fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
        fn poll_event(&mut self) -> Result<Option<Event>>;
        fn progress(&mut self, now: Instant) -> Option<Instant>;
    }

    fn info(&self) -> DeviceInfo {
        let mut info = self.inner.info();
        info.capabilities.features -= self.hidden;
        info.capabilities.region_features = RegionFeatures::empty();
        info
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        Ok(self.inner.gid(port, index)?.filter(|entry| entry.slot.gid.is_ipv4()))
    }

    fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq> {
        self.needs(Features::SRQ).and_then(|()| self.inner.create_srq(spec))
    }

    fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah> {
        self.needs(Features::UD).and_then(|()| self.inner.create_ah(pd, path))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        let transport = Features::from_name(&spec.transport.to_string()).unwrap();
        self.needs(transport).and_then(|()| self.inner.create_qp(spec))
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        let lacking = requests.iter().position(|request| match request.operation {
            Operation::Read(_) => self.needs(Features::READ).is_err(),
            operation => operation.fetches() && self.needs(Features::ATOMICS).is_err(),
        });
        self.inner.post_send(qp, &requests[..lacking.unwrap_or(requests.len())])?;
        lacking.map_or(Ok(()), |posted| Err(PostError { posted, error: LEFT_OUT }))
    }
}

fn run_reduced(hidden: Features, refused: Features) -> impl Fn(&Calls, &mut Simulator) -> Result<bool, Violation> {
    move |script, sim| {
        sim.build_devices_with(move |storage, config, link| {
            Ok(Box::new(Reduced { inner: SoftDevice::in_memory(storage, config, link)?, hidden, refused }))
        });
        Ok(calls::run_simulated(script, sim)?.contains(&QpState::Rts))
    }
}

#[test]
fn any_subset_of_the_optional_features_passes() {
    let subsets = (0..=OPTIONAL.bits()).map(Features::from_bits_retain).filter(|subset| OPTIONAL.contains(*subset));
    for (left_out, first) in subsets.zip((0..).step_by(100)) {
        let connects = |script: &Calls| script.check(run_reduced(left_out, left_out)).unwrap();
        let connected = calls::seeded(first..first + 100).filter(connects).count();
        assert!(connected >= 50, "without {left_out}, only {connected} scripts reached RTS");
    }
}

#[test]
fn a_feature_that_is_only_hidden_or_only_refused_is_named() {
    for feature in OPTIONAL {
        let first_failure = |hidden, refused| {
            let failure = calls::seeded(0..2000).find_map(|script| script.check(run_reduced(hidden, refused)).err());
            let failure = failure.unwrap_or_else(|| panic!("{feature} was missed"));
            assert!(failure.script.steps.len() <= 4, "it did not shrink: {failure}");
            failure.violation.0
        };
        let said = first_failure(feature, Features::empty());
        assert!(
            said.starts_with(&format!("it should have been refused, because the device's features lack {feature}"))
        );
        let said = first_failure(Features::empty(), feature);
        assert!(said.starts_with("it should have been accepted") || said.contains("could be created"), "{said}");
    }
}

/// A software device on a network of its own.
fn software_device(limits: Limits) -> SoftDevice<'static, SimLink> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut sim = Simulator::new(0);
    sim.build_devices_with(move |storage, config, link| {
        let spare = verbcore_sim::allocate(storage.as_slice());
        sender.send(SoftDevice::in_memory(spare, config, link.clone())?).unwrap();
        Ok(Box::new(SoftDevice::in_memory(storage, config, link)?))
    });
    let mut config = HostConfig::default();
    config.limits = limits;
    sim.add_host(&config).unwrap();
    receiver.recv().unwrap()
}

#[test]
fn the_software_device_passes_as_a_vendors_device_would_with_any_limits() {
    let mut lopsided = Limits::new(3, 8);
    (lopsided.sends, lopsided.completions, lopsided.srqs, lopsided.ahs) = (2, 5, 0, 0);
    (lopsided.max_sges, lopsided.max_inline, lopsided.reads) = (1, 0, 3);
    for limits in [Limits::new(1, 1), lopsided, Limits::new(8, 64)] {
        let reached = calls::check(calls::seeded(0..300), || software_device(limits)).unwrap();
        assert!(reached.successes > 0, "{reached:?} with {limits:?}");
    }
}
