//! The core's connection manager, on a software device.
//!
//! A stock peer knows only UDP port 4791, which one program on an address can have. A listener that
//! cannot have it takes the UDP port with the number of its own port, and callers try both. On
//! loopback there are no stock peers, so both sides use only the second.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::connect::cm::{self, Config, Ending, EventKind, Target};
use verbcore_core::types::{PortNumber, ROCE_UDP_PORT};

use super::protocol::Protocol;
use super::{Connected, ConnectionId, Ended, Event, FirstSender, Request};
use crate::address::{source_towards, wildcard};
use crate::select::open_soft;
use crate::time::{Clock, Deadline};
use crate::{Completion, ConnectOptions, Context, Cq, Device, DeviceChoice, Error, Options, Qp, Result, allocate, os};

const MOST_UNFINISHED: u32 = 1024;
const DEEPEST_QUEUES: u32 = 256;

pub(super) struct SoftManager {
    manager: cm::Manager<'static>,
    context: Context,
    address: SocketAddr,
    handicap: Option<String>,
    clock: Clock,
    timeout: Duration,
    linger: Duration,
}

impl SoftManager {
    pub fn listen(mut address: SocketAddr, options: &Options, because: Option<&Error>) -> Result<Self> {
        let ip = if let DeviceChoice::SoftAt(ip) = options.device { ip } else { address.ip() };
        // Another program may take a port between our finding it free and our binding it.
        let mut tries = if address.port() == 0 { 8 } else { 1 };
        let wanted = address.port();
        loop {
            address.set_port(if wanted == 0 { free_port(ip)? } else { wanted });
            let first = if ip.is_loopback() { address.port() } else { ROCE_UDP_PORT };
            let mut opened = open(address, first, options, because);
            if is_taken(&opened) && first != address.port() {
                opened = open(address, address.port(), options, because);
            }
            tries -= 1;
            if tries == 0 || !is_taken(&opened) {
                return Self::new(opened?, Some(address.port()), options);
            }
        }
    }

    pub fn towards(peer: SocketAddr, options: &Options, because: Option<&Error>) -> Result<Self> {
        let has_address = matches!(options.device, DeviceChoice::SoftAt(_) | DeviceChoice::SoftEthernet { .. });
        let source = if has_address { options.address } else { source_towards(peer)? };
        Self::new(open(source, options.address.port(), options, because)?, None, options)
    }

    fn new(mut context: Context, port: Option<u16>, options: &Options) -> Result<Self> {
        let limits = options.limits;
        let mut config = Config::new(limits.qps.clamp(1, 1 << 20), os::random()?);
        (config.port, config.timeout, config.backlog) = (port, options.timeout, MOST_UNFINISHED);
        config.depth = (limits.sends.min(limits.receives) / 4).clamp(1, DEEPEST_QUEUES);
        let (storage, buffers) = (allocate(config.storage_size())?, allocate(config.buffer_size())?);
        let manager = cm::Manager::in_memory(storage, buffers, &mut context, &config)?;

        let ip = context.gid(PortNumber::FIRST, 0)?.map(|entry| entry.slot.gid).unwrap_or_default().to_ip();
        let udp_port = context.port(PortNumber::FIRST)?.udp_port;
        let handicap = (udp_port != ROCE_UDP_PORT && !ip.is_loopback()).then(|| {
            format!(
                "only verbcore's software device can reach this side, which has UDP port {udp_port}: \
                 for any other peer, end the program or the rxe device that holds port 4791 on {ip}"
            )
        });
        handicap.iter().for_each(|handicap| note!(Warn, "{handicap}"));
        let (address, clock) = (SocketAddr::new(ip, port.unwrap_or(0)), Clock::start());
        Ok(Self { manager, context, address, handicap, clock, timeout: options.timeout, linger: options.linger })
    }
}

/// `because` says why it is not an RDMA device.
fn open(address: SocketAddr, udp_port: u16, options: &Options, because: Option<&Error>) -> Result<Context> {
    let mut options = options.clone();
    options.address = address;
    options.address.set_port(udp_port);
    open_soft(&options, because.map(|reason| reason as _))
}

fn is_taken(opened: &Result<Context>) -> bool {
    matches!(opened, Err(Error::Io { error, .. }) if error.kind() == ErrorKind::AddrInUse)
}

fn free_port(ip: IpAddr) -> Result<u16> {
    let bound = UdpSocket::bind(wildcard(ip)).and_then(|socket| socket.local_addr());
    bound.map(|address| address.port()).map_err(Error::io("find a free port"))
}

fn translate(event: &cm::Event<'_>, timeout: Duration, handicap: Option<&str>) -> Option<Event> {
    let cm::Event { id, peer, kind, data, .. } = *event;
    Some(match kind {
        EventKind::Request(_) => Event::Request(Request { id, peer, data: data.to_vec() }),
        EventKind::Connected(agreement) => {
            Event::Connected(Connected { id, peer, data: data.to_vec(), agreement, first_sender: FirstSender::Either })
        }
        EventKind::Ended(ending) => {
            let mut ended = Ended::new(id, peer, ending, data, timeout);
            if let (Ending::TimedOut, Error::Timeout { reason, .. }, Some(handicap)) =
                (ending, &mut ended.error, handicap)
            {
                *reason = format!("{peer} does not answer; {handicap}");
            }
            Event::Ended(ended)
        }
        _ => return None,
    })
}

impl Protocol for SoftManager {
    fn context(&self) -> &Context {
        &self.context
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn connect(&mut self, peer: SocketAddr, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<ConnectionId> {
        let (mut target, now) = (Target::from(peer), self.clock.now());
        target.udp_ports =
            [if peer.ip().to_canonical().is_loopback() { peer.port() } else { ROCE_UDP_PORT }, peer.port()];
        Ok(self.manager.connect(&mut self.context, now, &target, qp, data, options)?)
    }

    fn accept(&mut self, id: ConnectionId, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<()> {
        let now = self.clock.now();
        Ok(self.manager.accept(&mut self.context, now, id, qp, data, options)?)
    }

    fn reject(&mut self, id: ConnectionId, reason: &[u8]) -> Result<()> {
        let now = self.clock.now();
        Ok(self.manager.reject(&mut self.context, now, id, reason)?)
    }

    fn confirm(&mut self, id: ConnectionId) -> Option<Event> {
        translate(&self.manager.confirm(id)?, self.timeout, None)
    }

    fn disconnect(&mut self, id: ConnectionId) {
        let now = self.clock.now();
        self.manager.disconnect(&mut self.context, now, id);
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        let now = self.clock.now();
        let event = self.manager.poll(&mut self.context, now)?;
        Ok(event.and_then(|event| translate(&event, self.timeout, self.handicap.as_deref())))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.context.descriptor()
    }

    fn time_left(&self) -> Option<Duration> {
        self.manager.deadline().map(|deadline| deadline.since(self.clock.now()))
    }

    fn sleep(&mut self, cq: Option<Cq>, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        let mut count = 0;
        self.context.wait_until(timeout, |device| {
            count = cq.map_or(Ok(0), |cq| device.poll_cq(cq, completions))?;
            Ok(count > 0 || self.manager.has_message(device)?)
        })?;
        Ok(count)
    }

    fn handicap(&self) -> Option<&str> {
        self.handicap.as_deref()
    }
}

/// It stays a moment, to repeat a DREQ that is lost.
impl Drop for SoftManager {
    fn drop(&mut self) {
        let (now, deadline) = (self.clock.now(), Deadline::after(self.linger));
        self.manager.shut_down(&mut self.context, now);
        while let Some(left) = deadline.left().filter(|_| self.manager.is_disconnecting()) {
            let pause = self.time_left().map_or(left, |timer| timer.min(left));
            if self.sleep(None, &mut [], pause).and_then(|_| self.poll()).is_err() {
                break;
            }
        }
    }
}
