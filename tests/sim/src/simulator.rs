//! The hosts and the virtual clock.

use std::cell::{Ref, RefCell};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::time::Duration;

use verbcore_core::connect::{ConnectOptions, Endpoint, Offer, establish};
use verbcore_core::gid::Family;
use verbcore_core::qp::Path;
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{Gid, GidSlot, Instant, LinkLayer, Mtu, Port, PortNumber, Psn};
use verbcore_core::verbs::{Device, Memory, Qp, Result};
use verbcore_core::wire::{Envelope, WireError};

use crate::bottleneck::Queue;
use crate::network::Network;
use crate::{Bottleneck, Capture, Faults, SimLink, Traffic, allocate};

/// What one turn of a busy device costs, so that the clock moves on even if it never rests.
const TURN: Duration = Duration::from_micros(1);

/// One host of a [`Simulator`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(usize);

impl Host {
    /// Its address, from a range that is reserved for tests.
    pub fn gid(self, family: Family) -> GidSlot {
        let number = self.0 as u32 + 1;
        match family {
            Family::Ipv4 => GidSlot::new(0, Ipv4Addr::from_bits(0xc612_0000 + number).into()),
            Family::Ipv6 => GidSlot::new(1, Ipv6Addr::from_bits(0x2001_0db8 << 96 | number as u128).into()),
        }
    }

    /// The way from it to `peer`.
    pub fn path_to(self, peer: Self, family: Family) -> Path {
        Path::new(self.gid(family), peer.gid(family).gid)
    }
}

/// The settings of a host's device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HostConfig {
    /// By default, 8 queue pairs of depth 64.
    pub limits: Limits,
    /// By default 1,024.
    pub mtu: Mtu,
    /// The buffer that the port reports, to which send windows are fitted. By default none.
    pub receive_buffer: Option<u32>,
    /// See [`SoftConfig::early_resend`]. It is on by default.
    pub early_resend: bool,
    /// How many packets the link takes at once. With more than the default of 1, the device batches as a hosted one does.
    pub batch: u32,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self { limits: Limits::new(8, 64), mtu: Mtu::B1024, receive_buffer: None, early_resend: true, batch: 1 }
    }
}

type Builder = dyn FnMut(Memory, &SoftConfig, SimLink) -> Result<Box<dyn Device>>;

/// Hosts, a network and a virtual clock. The same seed and the same calls give the same run.
pub struct Simulator {
    network: Rc<RefCell<Network>>,
    devices: Vec<Box<dyn Device>>,
    builder: Box<Builder>,
    now: Instant,
}

impl Simulator {
    /// A perfect network with no hosts, at time 0.
    pub fn new(seed: u64) -> Self {
        Self {
            network: Rc::new(RefCell::new(Network::new(seed))),
            devices: Vec::new(),
            builder: Box::new(|storage, config, link| Ok(Box::new(SoftDevice::in_memory(storage, config, link)?))),
            now: Instant::default(),
        }
    }

    /// Replaces [`SoftDevice::in_memory`] for the hosts that are added later, to wrap a link or a device.
    pub fn build_devices_with(
        &mut self,
        builder: impl FnMut(Memory, &SoftConfig, SimLink) -> Result<Box<dyn Device>> + 'static,
    ) {
        self.builder = Box::new(builder);
    }

    /// Adds a host with one device.
    pub fn add_host(&mut self, config: &HostConfig) -> Result<Host> {
        let host = Host(self.devices.len());
        let gids: [Gid; 2] = [Family::Ipv4, Family::Ipv6].map(|family| host.gid(family).gid);
        let mut port = Port::new(LinkLayer::Ethernet, config.mtu);
        (port.gid_slots, port.receive_buffer) = (2, config.receive_buffer);
        let mut soft = SoftConfig::new(config.limits, u128::from(self.random()).to_le_bytes());
        (soft.crc, soft.early_resend, soft.hold_posts) = (crc32, config.early_resend, config.batch > 1);

        let storage = allocate(&vec![0xee; config.limits.storage_size()]);
        let link = SimLink { network: self.network.clone(), host: host.0, gids, port, batch: config.batch };
        self.devices.push((self.builder)(storage, &soft, link)?);
        self.network.borrow_mut().attach(gids);
        Ok(host)
    }

    /// A host's device. The simulator calls its `progress`.
    pub fn device(&mut self, host: Host) -> &mut dyn Device {
        &mut *self.devices[host.0]
    }

    /// Walks two RC or UC queue pairs to RTS as a handshake would, over IPv4 and with first PSNs just before the wrap.
    pub fn connect(&mut self, one: (Host, Qp), other: (Host, Qp), options: &ConnectOptions) -> Result<()> {
        let mut describe = |(host, qp): (Host, Qp)| {
            let psn = Psn::new(0).minus(self.random() as u32 % 64);
            Endpoint::describe(self.device(host), qp, PortNumber::FIRST, host.gid(Family::Ipv4), psn, options)
        };
        let (near, far) = (describe(one)?, describe(other)?);
        for ((host, qp), local, (other_host, remote)) in [(one, near, (other.0, far)), (other, far, (one.0, near))] {
            let offer = Offer::new(remote, &[], self.device(other_host).info().capabilities.fixed_ipv4_id);
            establish(self.device(host), qp, &offer.negotiate(&local)?, options)?;
        }
        Ok(())
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Lets the devices work while this much time passes.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.step(end) {}
    }

    /// Moves the clock to the next arrival or deadline, but not past `end`, and lets the devices
    /// work. Returns whether there is time left. Between steps, a program can react at once.
    pub fn step(&mut self, end: Instant) -> bool {
        let deadline = self.progress();
        let next = deadline.into_iter().chain(self.network.borrow().next_arrival()).min();
        self.now = next.map_or(end, |next| next.max(self.now + TURN).min(end)).max(self.now);
        self.progress();
        self.now < end
    }

    fn progress(&mut self) -> Option<Instant> {
        self.devices.iter_mut().filter_map(|device| device.progress(self.now)).min()
    }

    /// Sets what happens to the packets that are sent from now on.
    pub fn set_faults(&mut self, faults: Faults) {
        self.network.borrow_mut().faults = faults;
    }

    /// Puts a link with an empty queue in front of a host. [`Simulator::heal`] leaves it there.
    pub fn set_bottleneck(&mut self, to: Host, link: Bottleneck) {
        self.network.borrow_mut().bottlenecks.insert(to.0, Queue::new(link));
    }

    /// What the bottleneck in front of a host has done.
    pub fn traffic(&self, to: Host) -> Traffic {
        self.network.borrow().bottlenecks.get(&to.0).map(|queue| queue.traffic).unwrap_or_default()
    }

    /// Lets the next `after` packets go, and drops the `count` that follow.
    pub fn lose(&mut self, after: u32, count: u32) {
        let network = &mut *self.network.borrow_mut();
        let first = network.packets_sent + u64::from(after);
        network.doomed = first..first + u64::from(count);
    }

    /// Drops all that `from` sends to `to`. A partition is a cut in both directions.
    pub fn cut(&mut self, from: Host, to: Host) {
        self.network.borrow_mut().cuts.insert((from.0, to.0));
    }

    /// Puts a host behind NAT, which changes its packets' source port. [`Simulator::heal`] leaves it there.
    pub fn masquerade(&mut self, host: Host) {
        self.network.borrow_mut().masqueraded.insert(host.0);
    }

    /// Ends all faults, losses and cuts. Packets that are on their way still arrive.
    pub fn heal(&mut self) {
        let network = &mut *self.network.borrow_mut();
        (network.faults, network.doomed) = (Faults::NONE, 0..0);
        network.cuts.clear();
    }

    /// Gives `to` a forged UDP payload, whose last four bytes are replaced by a valid ICRC.
    pub fn inject(&mut self, to: Host, envelope: &Envelope, packet: &[u8]) -> Result<(), WireError> {
        let mut bytes = [&[0; Envelope::MAX_LENGTH][..envelope.length()], packet].concat();
        envelope.emit(packet.len(), &mut bytes)?;
        envelope.seal(crc32, &mut bytes[envelope.length()..])?;
        self.network.borrow_mut().inject(self.now, to.0, bytes.into());
        Ok(())
    }

    /// Every packet so far.
    pub fn capture(&self) -> Ref<'_, Capture> {
        Ref::map(self.network.borrow(), |network| &network.capture)
    }

    /// Takes the packets so far. A long run calls it now and then, to free their memory.
    pub fn take_capture(&mut self) -> Capture {
        std::mem::take(&mut self.network.borrow_mut().capture)
    }

    /// A number that depends only on the seed and on the run so far.
    pub fn random(&mut self) -> u64 {
        self.network.borrow_mut().random.rand_u64()
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("hosts", &self.devices.len()).field("now", &self.now).finish_non_exhaustive()
    }
}

pub(crate) fn crc32(so_far: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    hasher.update(bytes);
    hasher.finalize()
}
