//! The sink's queue pair, its receives and its region.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use verbcore::connect::{Agreement, Endpoint, establish, negotiate};
use verbcore::internal::{allocate_private, source_towards};
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{LinkLayer, ROCE_UDP_PORT};
use verbcore::verbs::{CompletionKind, Counters, Event, RegionSpec};
use verbcore::{
    Access, Completion, ConnectOptions, Context, Cq, Device, DeviceChoice, Mr, Qp, QpSpec, RecvRequest, Status,
    Transport,
};

use super::report::Setup;
use super::{Arguments, Service};
use crate::{host, tell};

/// A UC sender does not wait for receives, so there are as many as this memory holds.
const RECEIVE_MEMORY: u32 = 64 << 20;
const MOST_RECEIVES: u32 = 1024;
const WRONG_KEY: &str = "a request had a wrong rkey or range";
const INVALID_REQUEST: &str =
    "a request had a wrong opcode order, length or MTU, or was an atomic, which the sink does not take";
const NO_REASON: &str = "the device gives no reason; the NAK in a capture does";

/// A message that took a receive.
pub struct Arrival<'a> {
    /// The bytes of a SEND. Those of a WRITE are in the region.
    pub sent: Option<&'a [u8]>,
    pub length: u32,
    pub immediate: Option<u32>,
}

type Deliver<'a> = &'a mut dyn FnMut(Arrival<'_>) -> Result<()>;

pub struct Receiver {
    context: Context,
    cq: Cq,
    qp: Qp,
    region: Mr,
    receives: Mr,
    agreement: Agreement,
    options: ConnectOptions,
    setup: Setup,
    /// One for each receive, so that a single poll empties the queue.
    completions: Vec<Completion>,
    message: Vec<u8>,
    /// Why the queue pair has failed.
    failure: Option<String>,
    completed_bytes: u64,
    /// A reset clears the device's own count.
    bytes_before_reset: u64,
}

impl Receiver {
    pub fn open(arguments: &Arguments) -> Result<Self> {
        let (mut options, sender) = (arguments.device.options()?, arguments.peer);
        if matches!(options.device, DeviceChoice::Auto | DeviceChoice::Soft) {
            options.address = source_towards(sender)?;
        }
        let (mut context, port, source) = host::open_towards(&options, sender.ip().into(), None)?;
        ensure!(port.link_layer == LinkLayer::Ethernet, "{} is not a RoCE device; name one with --device", port.device);
        let (transport, access) = match arguments.transport {
            Service::Rc => (Transport::Rc, Access::REMOTE_WRITE | Access::REMOTE_READ),
            Service::Uc => (Transport::Uc, Access::REMOTE_WRITE),
        };
        options.connect.access = access;

        let (size, receive_size) = (arguments.size, arguments.receive_size);
        let depth = (RECEIVE_MEMORY / receive_size).clamp(1, MOST_RECEIVES);
        let (pd, cq) = (context.create_pd()?, context.create_cq(2 * depth)?);
        let qp = context.create_qp(&QpSpec::new(transport, pd, cq, depth))?;
        let receives = context.register(pd, allocate_private((depth * receive_size) as usize)?, Access::LOCAL_WRITE)?;
        let mut spec = RegionSpec::new(allocate_private(size as usize)?, access | Access::LOCAL_WRITE);
        spec.iova = arguments.iova;
        let region = context.register_with(pd, spec)?;

        let mut local = Endpoint::describe(&context, qp, port.number, source, arguments.psn, &options.connect)?;
        ensure!(arguments.mtu <= local.mtu, "--mtu is {}, but the port's MTU is {}", arguments.mtu, local.mtu);
        local.mtu = arguments.mtu;
        let mut peer = local;
        (peer.qpn, peer.source.gid) = (arguments.qpn, sender.ip().into());
        (peer.udp_port, peer.receive_buffer) = (sender.port(), None);
        let remote = context.region(region)?.remote;
        let setup = Setup {
            transport: transport.to_string(),
            mtu: local.mtu.bytes(),
            peer: sender.ip(),
            peer_qpn: peer.qpn.get(),
            psn: peer.psn.get(),
            ip: source.gid.to_ip(),
            udp_port: local.udp_port,
            qpn: local.qpn.get(),
            rkey: remote.key.0,
            address: remote.address,
            size,
            receive_size,
        };
        let mut receiver = Self {
            context,
            cq,
            qp,
            region,
            receives,
            agreement: negotiate(&local, &peer)?,
            options: options.connect,
            setup,
            completions: vec![Completion::default(); depth as usize],
            message: Vec::new(),
            failure: None,
            completed_bytes: 0,
            bytes_before_reset: 0,
        };
        receiver.connect()?;
        receiver.warn_of_ports(options.udp_ports.is_some());
        Ok(receiver)
    }

    fn warn_of_ports(&self, is_port_chosen: bool) {
        let Agreement { local, peer, .. } = self.agreement;
        let is_own_socket = (local.source.gid, local.udp_port) == (peer.source.gid, peer.udp_port);
        if local.udp_port != ROCE_UDP_PORT && !is_port_chosen {
            tell(format_args!("UDP port 4791 is taken, so the sender must use port {}", local.udp_port));
        } else if is_own_socket && local.transport == Transport::Rc && self.counters().is_some() {
            tell(format_args!("--peer is this device's own address and port, so no ACK will reach the sender"));
        }
    }

    fn connect(&mut self) -> Result<()> {
        establish(&mut self.context, self.qp, &self.agreement, &self.options)?;
        (0..self.completions.len() as u64).try_for_each(|id| self.post_receive(id))
    }

    fn offset(&self, id: u64) -> usize {
        id as usize * self.setup.receive_size as usize
    }

    fn post_receive(&mut self, id: u64) -> Result<()> {
        let place = self.receives.slice(self.offset(id), self.setup.receive_size);
        Ok(self.context.post_recv(self.qp, &[RecvRequest::new(id, place)])?)
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// A NIC has none.
    pub fn counters(&self) -> Option<Counters> {
        self.context.counters()
    }

    /// All that has arrived. On a NIC, only the bytes of messages that took a receive.
    pub fn bytes(&self) -> u64 {
        let placed = self.context.statistics(self.qp).ok().and_then(|statistics| statistics.bytes_received);
        placed.map_or(self.completed_bytes, |placed| self.bytes_before_reset + placed)
    }

    /// Returns why the queue pair failed, if it did. It has then started again, so the sender's settings stay right.
    pub fn receive(&mut self, timeout: Duration, deliver: Deliver<'_>) -> Result<Option<String>> {
        let count = self.take_completions(timeout, deliver)?;
        // Soft-RoCE fails with no completion and no event. The state comes first, because an event says more.
        let has_failed = count == 0 && self.context.query_qp(self.qp)?.state == QpState::Error;
        self.take_events()?;
        if has_failed {
            self.take_completions(Duration::ZERO, deliver)?;
            self.fail(NO_REASON);
        }
        if self.failure.is_some() {
            self.take_completions(Duration::ZERO, deliver)?;
            self.bytes_before_reset = self.bytes();
            self.context.modify_qp(self.qp, &QpAttrs::to(QpState::Reset))?;
            while self.context.poll_cq(self.cq, &mut self.completions)? > 0 {}
            self.take_events()?;
            self.connect()?;
        }
        Ok(self.failure.take())
    }

    fn take_completions(&mut self, timeout: Duration, deliver: Deliver<'_>) -> Result<usize> {
        let count = self.context.wait(self.cq, &mut self.completions, timeout)?;
        for index in 0..count {
            let Completion { id, status, kind, length, immediate, .. } = self.completions[index];
            if status != Status::Success {
                match status {
                    Status::Flushed => {}
                    Status::LocalLength => self.fail("a SEND was longer than --receive-size"),
                    Status::LocalAccess => self.fail(WRONG_KEY),
                    Status::RemoteInvalidRequest => self.fail(INVALID_REQUEST),
                    _ => self.fail(status),
                }
                continue;
            }
            let is_send = kind != CompletionKind::RecvWrite;
            if is_send {
                self.message.resize(length as usize, 0);
                self.context.read_region(self.receives, self.offset(id), &mut self.message)?;
            }
            self.post_receive(id)?;
            self.completed_bytes += u64::from(length);
            deliver(Arrival { sent: is_send.then_some(&self.message), length, immediate })?;
        }
        Ok(count)
    }

    fn take_events(&mut self) -> Result<()> {
        while let Some(event) = self.context.poll_event()? {
            match event {
                Event::QpAccessViolation(_) => self.fail(WRONG_KEY),
                Event::QpInvalidRequest(_) => self.fail(INVALID_REQUEST),
                Event::QpFatal(_) => self.fail(NO_REASON),
                Event::PortDown(_) => tell(format_args!("the port has lost its link")),
                Event::DeviceFatal | Event::CqOverrun(_) => bail!("the device has failed"),
                _ => {}
            }
        }
        Ok(())
    }

    fn fail(&mut self, cause: impl ToString) {
        self.failure.get_or_insert_with(|| cause.to_string());
    }

    /// Gives the region's bytes in pieces.
    pub fn read_region(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (size, mut buffer) = (self.setup.size as usize, vec![0; 1 << 20]);
        for offset in (0..size).step_by(buffer.len()) {
            let piece = &mut buffer[..(size - offset).min(1 << 20)];
            self.context.read_region(self.region, offset, piece)?;
            take(piece)?;
        }
        Ok(())
    }
}
