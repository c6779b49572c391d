//! Software devices that are joined in memory, on a virtual clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use verbcore::allocate;
use verbcore_conformance::{End, Host, Outcome, Report, Suite};
use verbcore_core::soft::{Limits, Link, SoftConfig, SoftDevice, Transmit};
use verbcore_core::types::{Gid, GidEntry, Instant, LinkLayer, Mtu, Port, PortNumber};
use verbcore_core::verbs::Device;
use verbcore_core::wire::{Datagram, Envelope};

pub type Soft = SoftDevice<'static, MemoryLink>;
type Packet = (Envelope, Vec<u8>);

/// The packets that are on their way.
#[derive(Clone, Default)]
pub struct Network(Rc<RefCell<Vec<Packet>>>);

pub struct MemoryLink {
    network: Network,
    gid: Gid,
    mtu: Mtu,
}

impl Network {
    pub fn device(&self, host: u8) -> Soft {
        self.device_with(Ipv4Addr::new(10, 0, 0, host).into(), Mtu::B1024, Limits::new(4, 16))
    }

    pub fn device_with(&self, gid: Gid, mtu: Mtu, limits: Limits) -> Soft {
        let (storage, link) =
            (allocate(limits.storage_size()).unwrap(), MemoryLink { network: self.clone(), gid, mtu });
        SoftDevice::in_memory(storage, &SoftConfig::new(limits, gid.octets()), link).unwrap()
    }
}

impl Link for MemoryLink {
    fn port(&self) -> Port {
        Port::new(LinkLayer::Ethernet, self.mtu)
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| GidEntry::new(0, self.gid))
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let mut packets = self.network.0.borrow_mut();
        for (envelope, bytes) in packets.extract_if(.., |(envelope, _)| envelope.destination == self.gid) {
            deliver(&Datagram::new(envelope, &bytes));
        }
        false
    }

    fn send(&mut self, _now: Instant, packet: &Transmit<'_>) {
        let (envelope, mut bytes) = (packet.envelope(), vec![0; packet.length()]);
        packet.write(&envelope, &mut bytes).unwrap();
        self.network.0.borrow_mut().push((envelope, bytes));
    }
}

/// Time passes only while the suite idles.
#[derive(Default)]
pub struct VirtualHost {
    pub now: Instant,
    pub seed: u32,
}

impl Host for VirtualHost {
    fn now(&mut self) -> Instant {
        self.now
    }

    fn idle(&mut self) {
        self.now = self.now + Duration::from_millis(1);
    }

    fn random(&mut self) -> u32 {
        self.seed = self.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.seed
    }
}

pub fn end(device: &dyn Device, memory: usize) -> End {
    End::new(allocate(memory).unwrap(), PortNumber::FIRST, device.gid(PortNumber::FIRST, 0).unwrap().unwrap().slot)
}

/// The reports of a run, by name.
#[derive(Debug, Default)]
pub struct Results {
    pub passed: Vec<String>,
    pub failed: BTreeMap<String, String>,
    pub not_supported: BTreeMap<String, String>,
}

impl Results {
    pub fn add(&mut self, report: &Report<'_>) {
        let name = report.name.to_owned();
        assert!(!self.passed.contains(&name), "two checks are called {name}");
        match report.outcome {
            Outcome::Passed => self.passed.push(name),
            Outcome::Failed(why) => drop(self.failed.insert(name, why.into())),
            Outcome::NotSupported(why) => drop(self.not_supported.insert(name, why.into())),
            other => panic!("{name}: {other:?}"),
        }
    }

    #[track_caller]
    pub fn assert_all_passed(&self) {
        assert!(self.failed.is_empty() && self.not_supported.is_empty(), "{:#?}", (&self.failed, &self.not_supported));
        assert_eq!(self.passed.len(), 162, "docs/conformance.md and tests/c/devices have this number too");
    }
}

/// Runs the checks whose names contain `only`.
pub fn run(near: &mut dyn Device, far: &mut dyn Device, only: &str) -> Results {
    let (mut host, mut results) = (VirtualHost::default(), Results::default());
    let [mut near_end, mut far_end] = [end(near, End::MIN_MEMORY), end(far, End::MIN_MEMORY)];
    let mut suite = Suite::new(&mut host);
    suite.only = only;
    let summary = suite.on_two_devices((near, &mut near_end), (far, &mut far_end), &mut |report| results.add(report));
    let counts = [summary.passed, summary.failed, summary.not_supported].map(|count| count as usize);
    assert_eq!(counts, [results.passed.len(), results.failed.len(), results.not_supported.len()]);
    assert!(near_end.into_memory().is_some() && far_end.into_memory().is_some());
    results
}
