//! One device with one channel, and short ways to use them.

use std::net::Ipv4Addr;

use verbcore_core::connect::{ConnectOptions, Endpoint};
use verbcore_core::qp::QpAttrs;
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};

use super::*;

/// The block does not start its region, so that a forgotten offset shows.
const BLOCK_OFFSET: usize = 40;

pub struct Side {
    pub device: Watched,
    pub channel: Channel,
    pub layout: Layout,
    pub pd: Pd,
    pub cq: Cq,
    pub qp: Qp,
    /// Whether the device runs, and whether the application calls the channel.
    pub device_runs: bool,
    pub application_runs: bool,
    /// Whether a channel that wants to grow gets its memory, and how often it has asked.
    pub has_memory: bool,
    pub memory_requests: usize,
    pub deadline: Option<Instant>,
    pub device_deadline: Option<Instant>,
}

pub fn device(host: u8, setup: &Setup, qps: u32) -> Watched {
    let mut port = Port::new(LinkLayer::Ethernet, setup.mtu);
    port.receive_buffer = setup.socket_buffer;
    let link = MemoryLink { port, ..MemoryLink::new(Ipv4Addr::new(10, 0, 0, host).into()) };
    let mut limits = Limits::new(qps, if qps == setup.qps { 160 * qps } else { 20 });
    if setup.widens.contains(&true) {
        limits = Limits::new(qps, 1200);
    }
    limits.regions = 256;
    let mut config = SoftConfig::new(limits, [host; 16]);
    config.crc = |state, bytes| {
        let mut hasher = crc32fast::Hasher::new_with_initial(state);
        hasher.update(bytes);
        hasher.finalize()
    };
    let inner = SoftDevice::in_memory(memory(vec![0; limits.storage_size()]), &config, link).unwrap();
    Watched {
        inner,
        is_thunderbolt: setup.is_thunderbolt,
        places_in_order: false,
        usage: Usage::default(),
        main_qp: None,
        device_memory: None,
    }
}

pub fn endpoint(device: &Watched, qp: Qp) -> Endpoint {
    let source = GidSlot::new(0, device.inner.link().gid);
    Endpoint::describe(device, qp, PortNumber::FIRST, source, Psn::new(0xff_fff0), &ConnectOptions::default()).unwrap()
}

impl Side {
    pub fn new(host: u8, setup: &Setup, options: &ChannelOptions) -> Self {
        let mut device = device(host, setup, setup.qps);
        let layout = Layout::new(options, setup.transport, &device.info().capabilities).unwrap();
        let layout = if setup.grows[usize::from(host) - 1] { layout.growing() } else { layout };
        let layout = if setup.widens[usize::from(host) - 1] { layout.widening() } else { layout };
        let has_transfers = setup.transfers[usize::from(host) - 1];
        let layout = if has_transfers { layout.with_transfers(&device.info().capabilities) } else { layout };
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(layout.cq_depth()).unwrap());
        let qp = device.create_qp(&layout.qp_spec(pd, cq)).unwrap();
        let mr = device.register(pd, memory(vec![0; BLOCK_OFFSET + layout.block_size()]), layout.access()).unwrap();
        let block = Buffer::new(mr, BLOCK_OFFSET, layout.block_size());
        let mut channel = Channel::new(&device, &layout, qp, block, host.into()).unwrap();
        if layout.takes_early_receives() {
            device.modify_qp(qp, &QpAttrs::init(PortNumber::FIRST, 0, Access::empty())).unwrap();
            channel.post_receives(&mut device).unwrap();
        }
        let (device_runs, application_runs) = (true, true);
        Self {
            device,
            channel,
            layout,
            pd,
            cq,
            qp,
            device_runs,
            application_runs,
            has_memory: true,
            memory_requests: 0,
            deadline: None,
            device_deadline: None,
        }
    }

    /// Runs the device, and the channel as an owner would. Says whether either has more to do at once.
    pub fn turn(&mut self, now: Instant) -> bool {
        let mut count = 0;
        self.device_deadline = if self.device_runs { self.device.progress(now) } else { None };
        if self.device_runs && self.application_runs {
            let mut completions = [Completion::default(); 8];
            count = self.device.poll_cq(self.cq, &mut completions).unwrap();
            completions[..count].iter().for_each(|completion| self.channel.handle(&mut self.device, completion));
            if count == 0 && self.deadline.is_some_and(|deadline| deadline <= now) {
                self.deadline = self.channel.progress(&mut self.device, now);
                count = 1;
            }
            if let Some(length) = self.channel.wanted_memory() {
                self.grow(length);
                count = 1;
            }
        }
        count > 0 || self.device_deadline.is_some_and(|deadline| deadline <= now)
    }

    fn grow(&mut self, length: usize) {
        self.memory_requests += 1;
        if self.has_memory {
            self.device.resize_cq(self.cq, self.layout.cq_depth() + self.channel.wanted_completions()).unwrap();
            let mr = self.register(vec![0; BLOCK_OFFSET + length]).mr;
            self.channel.grow(&mut self.device, Buffer::new(mr, BLOCK_OFFSET, length)).unwrap();
        } else {
            self.channel.refuse_growth();
        }
    }

    pub fn register(&mut self, bytes: Vec<u8>) -> Buffer {
        let length = bytes.len();
        Buffer::new(self.device.register(self.pd, memory(bytes), self.layout.access()).unwrap(), 0, length)
    }

    pub fn bytes(&self, buffer: Buffer) -> Vec<u8> {
        let mut bytes = vec![0; buffer.length];
        self.device.inner.read_region(buffer.mr, buffer.offset, &mut bytes).unwrap();
        bytes
    }

    pub fn begin(&mut self, length: u64, tag: u64) -> Outcome<bool> {
        self.channel.begin(&mut self.device, Label { length, tag })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Outcome<usize> {
        self.channel.write(&mut self.device, bytes)
    }

    pub fn send_from(&mut self, buffer: Buffer, tag: u64) -> Outcome<Option<Ticket>> {
        self.channel.send_from(&mut self.device, buffer, tag)
    }

    pub fn finish(&mut self) -> Outcome<Ticket> {
        self.channel.finish(&mut self.device)
    }

    pub fn read(&mut self, into: &mut [u8]) -> Outcome<Next<Piece>> {
        self.channel.read(&mut self.device, into)
    }

    pub fn receive_into(&mut self, buffer: Buffer) -> Outcome<Next<(Label, Ticket)>> {
        self.channel.receive_into(&mut self.device, buffer)
    }

    /// Appends all that can be read now, and says whether the end mark followed.
    pub fn drain(&mut self, into: &mut Vec<u8>) -> Outcome<bool> {
        let mut bytes = [0; 5000];
        loop {
            match self.read(&mut bytes)? {
                Next::Ready(piece) => into.extend(&bytes[..piece.length]),
                next => return Ok(next == Next::End),
            }
        }
    }
}
