//! Software devices with connection managers, on a virtual clock. The fuzzer uses it too.

use std::net::IpAddr;
use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::connect::cm::{Config, ConnectionId, EventKind, Manager, Target};
use verbcore_core::soft::{Limits, Link, SoftConfig, SoftDevice, Transmit};
use verbcore_core::types::{Cidr, Gid, GidEntry, Instant, LinkLayer, Mtu, Port, Psn, QKey, Qpn, Transport};
use verbcore_core::verbs::{Cause, Cq, Device, Memory, Pd, Qp, QpSpec, Result};
use verbcore_core::wire::cm::{LENGTH, Message};
use verbcore_core::wire::{Bth, Datagram, Deth, Envelope, Headers, MAX_PACKET, Opcode, Packet, portable_crc32};

pub const PORT: u16 = 7174;
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const CALLER: usize = 0;
pub const LISTENER: usize = 1;

#[derive(Clone)]
pub struct Frame {
    pub envelope: Envelope,
    bytes: Vec<u8>,
}

impl Frame {
    /// A datagram for QP1.
    pub fn management(source: Gid, destination: Gid, payload: &[u8]) -> Self {
        let mut headers = Headers::new(Bth::new(Opcode(0x64), Qpn::MANAGEMENT, Psn::new(0)));
        headers.deth = Some(Deth { qkey: QKey::MANAGEMENT, source: Qpn::MANAGEMENT });
        let (envelope, mut bytes) = (Envelope::new(source, destination), vec![0; MAX_PACKET]);
        let length = Packet { headers, payload }.emit(&envelope, portable_crc32, &mut bytes).unwrap();
        bytes.truncate(length);
        Self { envelope, bytes }
    }

    pub fn payload(&self) -> Option<[u8; LENGTH]> {
        Packet::parse(&self.bytes).ok()?.payload.try_into().ok()
    }

    pub fn message(&self) -> Option<Message> {
        Message::parse(&self.payload()?)
    }
}

pub struct Queues {
    gid: Gid,
    pub port: Port,
    inbox: Vec<Frame>,
    outbox: Vec<Frame>,
}

impl Link for Queues {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| GidEntry::new(0, self.gid))
    }

    fn set_addresses(&mut self, addresses: &[Cidr], _: Option<IpAddr>) -> Result<bool, Cause> {
        self.gid = addresses[0].address().into();
        Ok(true)
    }

    fn receive(&mut self, _: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        for Frame { envelope, bytes } in self.inbox.drain(..) {
            deliver(&Datagram::new(envelope, &bytes));
        }
        false
    }

    fn send(&mut self, _: Instant, packet: &Transmit<'_>) {
        let (envelope, mut bytes) = (packet.envelope(), vec![0; packet.length()]);
        packet.write(&envelope, &mut bytes).unwrap();
        self.outbox.push(Frame { envelope, bytes });
    }
}

pub fn memory(length: usize) -> Memory {
    #[allow(unsafe_code)]
    unsafe fn release(start: std::ptr::NonNull<u8>, length: usize) {
        // SAFETY: `memory` made these from a box.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start.as_ptr(), length)) });
    }
    let start = std::ptr::NonNull::from(Box::leak(vec![0u8; length].into_boxed_slice())).cast();
    #[allow(unsafe_code)]
    // SAFETY: nothing else has the box, and `release` frees it.
    unsafe {
        Memory::from_raw(start, length, Some(release))
    }
}

pub struct Node {
    pub gid: Gid,
    pub device: SoftDevice<'static, Queues>,
    pub manager: Manager<'static>,
    pub pd: Pd,
    pub cq: Cq,
    pub events: Vec<(ConnectionId, EventKind, Vec<u8>)>,
    /// With this, it accepts every request at once.
    pub accepts: Option<ConnectOptions>,
}

impl Node {
    pub fn new(address: &str, udp_port: u16, change: impl FnOnce(&mut Config)) -> Self {
        let gid: Gid = address.parse().unwrap();
        let mut seed = gid.octets();
        seed[0] ^= udp_port as u8;
        let mut port = Port::new(LinkLayer::Ethernet, Mtu::B4096);
        (port.udp_port, port.receive_buffer) = (udp_port, Some(64 << 10));
        let (limits, link) = (Limits::new(64, 4), Queues { gid, port, inbox: Vec::new(), outbox: Vec::new() });
        let mut device =
            SoftDevice::in_memory(memory(limits.storage_size()), &SoftConfig::new(limits, seed), link).unwrap();
        let mut config = Config::new(4, seed);
        change(&mut config);
        let (storage, buffers) = (memory(config.storage_size()), memory(config.buffer_size()));
        let manager = Manager::in_memory(storage, buffers, &mut device, &config).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(8).unwrap());
        Self { gid, device, manager, pd, cq, events: Vec::new(), accepts: None }
    }

    pub fn listener(address: &str, udp_port: u16) -> Self {
        Self {
            accepts: Some(ConnectOptions::default()),
            ..Self::new(address, udp_port, |config| config.port = Some(PORT))
        }
    }

    pub fn queue_pair(&mut self) -> Result<Qp> {
        self.device.create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, 1))
    }

    pub fn accept(&mut self, now: Instant, id: ConnectionId, options: &ConnectOptions) -> Result<Qp> {
        let qp = self.queue_pair()?;
        self.manager.accept(&mut self.device, now, id, qp, b"welcome", options).map(|()| qp)
    }

    fn turn(&mut self, now: Instant) -> Vec<Frame> {
        self.device.progress(now);
        while let Some(event) = self.manager.poll(&mut self.device, now).unwrap() {
            let (id, kind) = (event.id, event.kind);
            self.events.push((id, kind, event.data.to_vec()));
            if let (EventKind::Request(_), Some(options)) = (kind, self.accepts) {
                _ = self.accept(now, id, &options);
            }
        }
        self.device.progress(now);
        std::mem::take(&mut self.device.link_mut().outbox)
    }
}

pub struct Network {
    pub nodes: Vec<Node>,
    pub now: Instant,
    /// Every frame that a node has sent, whatever became of it.
    pub sent: Vec<Frame>,
    /// How many copies of a frame arrive.
    pub copies: Box<dyn FnMut(&Frame) -> usize>,
}

impl Network {
    pub fn of(nodes: impl Into<Vec<Node>>) -> Self {
        Self { nodes: nodes.into(), now: Instant::default(), sent: Vec::new(), copies: Box::new(|_| 1) }
    }

    pub fn pair() -> Self {
        Self::of([Node::new("10.0.0.1", 4791, |_| {}), Node::listener("10.0.0.2", 4791)])
    }

    pub fn target(&self) -> Target {
        std::net::SocketAddr::new(self.nodes[LISTENER].gid.to_ip(), PORT).into()
    }

    pub fn call(&mut self, target: &Target) -> Result<(ConnectionId, Qp)> {
        let (node, options) = (&mut self.nodes[CALLER], ConnectOptions::default());
        let qp = node.queue_pair()?;
        node.manager.connect(&mut node.device, self.now, target, qp, b"hello", &options).map(|id| (id, qp))
    }

    pub fn disconnect(&mut self, node: usize, id: ConnectionId) {
        let node = &mut self.nodes[node];
        node.manager.disconnect(&mut node.device, self.now, id);
    }

    pub fn deliver(&mut self, frame: &Frame) {
        let to = (frame.envelope.destination, frame.envelope.destination_port);
        let links = self.nodes.iter_mut().map(|node| node.device.link_mut());
        links.filter(|link| (link.gid, link.port.udp_port) == to).for_each(|link| link.inbox.push(frame.clone()));
    }

    /// Time moves only to the managers' own deadlines, so a wrong one shows.
    pub fn run(&mut self, length: Duration) {
        let end = self.now + length;
        for _ in 0..100_000 {
            let frames: Vec<_> = self.nodes.iter_mut().flat_map(|node| node.turn(self.now)).collect();
            for frame in &frames {
                (0..(self.copies)(frame)).for_each(|_| self.deliver(frame));
            }
            if frames.is_empty() {
                match self.nodes.iter().filter_map(|node| node.manager.deadline()).min().filter(|next| *next <= end) {
                    Some(next) => self.now = self.now.max(next),
                    None => return self.now = end,
                }
            }
            self.sent.extend(frames);
        }
        panic!("the managers never come to rest");
    }

    /// A node's events, in a few words.
    pub fn story(&self, node: usize) -> String {
        let word = |kind: &EventKind| match kind {
            EventKind::Request(_) => "Request".to_owned(),
            EventKind::Ended(ending) => format!("{ending:?}").replace("(RejectReason", "").replace("))", ")"),
            _ => "Connected".to_owned(),
        };
        self.nodes[node].events.iter().map(|(_, kind, _)| word(kind)).collect::<Vec<_>>().join(" ")
    }
}
