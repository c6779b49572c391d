//! Hosts on a hub. Host N has the MAC address 02:00:00:00:00:N, 192.0.2.N and 2001:db8::N.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
pub use std::time::Duration;

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
pub use verbcore_core::soft::*;
pub use verbcore_core::types::*;
pub use verbcore_core::verbs::*;
pub use verbcore_core::wire::MacAddress;

pub const REGION: usize = 64 << 10;
/// The least that a link accepts at MTU 1500.
pub const ONE_PACKET: usize = 1518;
pub const ROOMY: usize = 32 << 10;
const QKEY: QKey = QKey(7);

pub struct Driver {
    pub inbox: VecDeque<Vec<u8>>,
    pub outbox: Vec<Vec<u8>>,
    /// How many frames the outbox holds.
    pub room: usize,
    pub mtu: u32,
    pub is_up: bool,
    pub is_flushed: bool,
    pub capacity: Option<u32>,
    pub errors: u64,
    pub accepted: Vec<MacAddress>,
    /// With this it is shared, and these are the frames that another stack got.
    pub passed_on: Option<Vec<Vec<u8>>>,
    pub waker: Option<Waker>,
    /// Serves both directions, as it may on a microcontroller.
    buffer: Vec<u8>,
}

impl Driver {
    pub fn new(mtu: u32) -> Self {
        let (inbox, outbox, accepted, buffer) = Default::default();
        Self {
            inbox,
            outbox,
            room: usize::MAX,
            mtu,
            is_up: true,
            is_flushed: true,
            capacity: None,
            errors: 0,
            accepted,
            passed_on: None,
            waker: None,
            buffer,
        }
    }
}

impl Frames for Driver {
    fn mtu(&self) -> u32 {
        self.mtu
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.buffer = self.inbox.pop_front()?;
        Some(&self.buffer)
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        self.buffer = vec![0xee; self.mtu as usize + 18];
        (self.outbox.len() < self.room).then_some(&mut self.buffer)
    }

    fn send(&mut self, length: usize) {
        assert!(length >= 60 && self.outbox.len() < self.room);
        self.outbox.push(self.buffer[..length].to_vec());
    }

    fn accept(&mut self, destination: MacAddress) {
        self.accepted.push(destination);
    }

    fn is_up(&self) -> bool {
        self.is_up
    }

    fn flush(&mut self) -> bool {
        self.is_flushed
    }

    fn receive_capacity(&self) -> Option<u32> {
        self.capacity
    }

    fn name(&self) -> Option<Name> {
        Some(Name::new("hub"))
    }

    fn errors(&self) -> u64 {
        self.errors
    }

    fn is_shared(&self) -> bool {
        self.passed_on.is_some()
    }

    fn pass_on(&mut self) {
        self.passed_on.as_mut().unwrap().push(self.buffer.clone());
    }
}

impl PollReceive for Driver {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.waker = Some(context.waker().clone());
        if self.inbox.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }
}

pub fn mac(host: u8) -> MacAddress {
    MacAddress([2, 0, 0, 0, 0, host])
}

pub fn v4(host: u8) -> Gid {
    format!("192.0.2.{host}").parse().unwrap()
}

pub fn v6(host: u8) -> Gid {
    format!("2001:db8::{host:x}").parse().unwrap()
}

pub const FAMILIES: [fn(u8) -> Gid; 2] = [v4, v6];

pub fn config(host: u8) -> EthernetConfig {
    let mut config = EthernetConfig::new(mac(host), Cidr::new(v4(host).to_ip(), 24).unwrap());
    config.second_address = Cidr::new(v6(host).to_ip(), 64);
    config
}

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn destination_of(frame: &[u8]) -> MacAddress {
    MacAddress(frame[..6].try_into().unwrap())
}

/// For frames without a VLAN tag.
pub fn is_roce(frame: &[u8]) -> bool {
    frame[12..14] == [8, 0] || frame[12..14] == [0x86, 0xdd] && frame[20] == 17
}

pub struct Host {
    pub device: SoftDevice<'static, EthernetLink<Driver, Vec<u8>>>,
    pub mr: Mr,
    /// A UD queue pair with receives posted. Its number is the same on every host.
    datagrams: Qp,
    pd: Pd,
    cq: Cq,
    pub now: Instant,
    pub deadline: Option<Instant>,
}

impl Host {
    pub fn new(number: u8) -> Self {
        Self::with(config(number), ROOMY)
    }

    pub fn with(config: EthernetConfig, holding: usize) -> Self {
        let link = EthernetLink::new(Driver::new(1500), &config, vec![0; holding]).unwrap();
        let mut limits = Limits::new(4, 256);
        limits.ahs = 256;
        let storage = Box::leak(Box::new_uninit_slice(limits.storage_size()));
        let mut device = SoftDevice::new(storage, &SoftConfig::new(limits, [1; 16]), link).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(512).unwrap());
        let bytes: Vec<u8> = (0..REGION).map(|at| (at % 251) as u8 ^ config.mac.0[5]).collect();
        let mr = device.register(pd, bytes.leak().into(), Access::all()).unwrap();
        let datagrams = device.create_qp(&QpSpec::new(Transport::Ud, pd, cq, 128)).unwrap();
        for step in [QpAttrs::init_ud(PortNumber::FIRST, 0, QKEY), QpAttrs::to(QpState::Rtr), QpAttrs::rts(Psn::new(0))]
        {
            device.modify_qp(datagrams, &step).unwrap();
        }
        device.post_recv(datagrams, &[RecvRequest::new(0, mr.slice(REGION - 2048, 2048)); 128]).unwrap();
        Self { device, mr, datagrams, pd, cq, now: Instant::default(), deadline: None }
    }

    pub fn driver(&mut self) -> &mut Driver {
        self.device.link_mut().frames_mut()
    }

    pub fn counters(&self) -> EthernetCounters {
        self.device.link().counters()
    }

    fn path(&self, to: Gid) -> Path {
        let mut table = (0..2).filter_map(|index| self.device.link().gid(index));
        Path::new(table.find(|entry| entry.slot.gid.is_ipv4() == to.is_ipv4()).unwrap().slot, to)
    }

    /// Posts a UD message of 1,024 bytes, which nothing would repeat.
    pub fn post(&mut self, to: Gid, label: u32) {
        let ah = self.create_ah(to);
        self.post_on(ah, label).unwrap();
    }

    pub fn create_ah(&mut self, to: Gid) -> Ah {
        self.device.create_ah(self.pd, &self.path(to)).unwrap()
    }

    pub fn post_on(&mut self, ah: Ah, label: u32) -> Result<(), PostError> {
        let destination = Destination { ah, qpn: self.qpn(self.datagrams), qkey: QKEY };
        let request = SendRequest::send(0, self.mr.slice(0, 1024)).with_immediate(label).to(destination);
        self.device.post_send(self.datagrams, &[request])
    }

    /// The labels of the messages that have arrived.
    pub fn labels(&mut self) -> Vec<u32> {
        self.successes().iter().filter_map(|completion| completion.immediate).collect()
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        let mut completions = vec![Completion::default(); 512];
        let count = self.device.poll_cq(self.cq, &mut completions).unwrap();
        completions.truncate(count);
        completions
    }

    pub fn successes(&mut self) -> Vec<Completion> {
        let completions = self.completions();
        assert!(completions.iter().all(|completion| completion.status == Status::Success), "{completions:?}");
        completions
    }

    pub fn create_rc(&mut self) -> Qp {
        self.device.create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, 16)).unwrap()
    }

    pub fn qpn(&self, qp: Qp) -> Qpn {
        self.device.query_qp(qp).unwrap().qpn
    }

    pub fn connect(&mut self, qp: Qp, to: Gid, peer: Qpn) {
        let steps = [
            QpAttrs::init(PortNumber::FIRST, 0, Access::all()),
            QpAttrs::rtr_rc(self.path(to), Mtu::B1024, peer, Psn::new(0), 4, RnrTimer::new(12).unwrap()),
            QpAttrs::rts_rc(Psn::new(0), AckTimeout::new(14).unwrap(), RetryCount::MAX, RetryCount::MAX, 4),
        ];
        steps.iter().for_each(|step| self.device.modify_qp(qp, step).unwrap());
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.device.read_region(self.mr, offset, &mut bytes).unwrap();
        bytes
    }

    /// All that it sends while time stands still.
    pub fn output(&mut self) -> Vec<Vec<u8>> {
        for _ in 0..1000 {
            self.deadline = self.device.progress(self.now);
            if self.deadline.is_none_or(|deadline| deadline > self.now) {
                return std::mem::take(&mut self.driver().outbox);
            }
        }
        panic!("the device is never done");
    }

    pub fn feed(&mut self, frame: &[u8]) -> Vec<Vec<u8>> {
        self.driver().inbox.push_back(frame.to_vec());
        self.output()
    }
}

/// Carries every frame to every other host for a time. The clock stops only at the hosts' own
/// deadlines, so a missing one shows. Returns the frames, and when after the start each was sent.
pub fn run(hosts: &mut [&mut Host], time: Duration) -> Vec<(Duration, Vec<u8>)> {
    let start = hosts.iter().map(|host| host.now).max().unwrap();
    let (mut now, mut carried) = (start, Vec::new());
    loop {
        let before = carried.len();
        for sender in 0..hosts.len() {
            hosts[sender].now = now;
            let frames = hosts[sender].output();
            let others = hosts.iter_mut().enumerate().filter(|(index, _)| *index != sender);
            others.for_each(|(_, host)| host.driver().inbox.extend(frames.iter().cloned()));
            carried.extend(frames.into_iter().map(|frame| (now.since(start), frame)));
        }
        assert!(carried.len() < 100_000, "the hosts never fall silent");
        if carried.len() == before {
            if now == start + time {
                return carried;
            }
            now = hosts.iter().filter_map(|host| host.deadline).fold(start + time, Instant::min);
        }
    }
}
