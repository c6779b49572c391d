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
use verbcore_core::types::{Cidr, Mtu, PortNumber, ROCE_UDP_PORT};

use super::protocol::{Proposal, Protocol};
use super::{Connected, ConnectionId, Ended, Event, FirstSender, Request};
use crate::bootstrap::address::wildcard;
use crate::device::{ports, soft};
use crate::memory::allocate_private;
use crate::time::now;
use crate::{Context, Device, DeviceChoice, Error, Options, Result, os};

const MOST_UNFINISHED: u32 = 1024;
const DEEPEST_QUEUES: u32 = 256;

pub(super) struct SoftManager {
    manager: cm::Manager<'static>,
    address: SocketAddr,
    handicap: Option<String>,
    timeout: Duration,
}

impl SoftManager {
    pub fn listen(mut address: SocketAddr, options: &Options, because: Option<&Error>) -> Result<(Self, Context)> {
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

    pub fn calling(source: SocketAddr, options: &Options, because: Option<&Error>) -> Result<(Self, Context)> {
        Self::new(open(source, options.address.port(), options, because)?, None, options)
    }

    fn new(mut context: Context, port: Option<u16>, options: &Options) -> Result<(Self, Context)> {
        let limits = options.limits;
        let mut config = Config::new(limits.qps.clamp(1, 1 << 20), os::random()?);
        (config.port, config.timeout, config.backlog) = (port, options.timeout, MOST_UNFINISHED);
        config.depth = (limits.sends.min(limits.receives) / 4).clamp(1, DEEPEST_QUEUES);
        let (storage, buffers) = (allocate_private(config.storage_size())?, allocate_private(config.buffer_size())?);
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
        let address = SocketAddr::new(ip, port.unwrap_or(0));
        Ok((Self { manager, address, handicap, timeout: options.timeout }, context))
    }
}

/// `because` says why it is not an RDMA device.
fn open(address: SocketAddr, udp_port: u16, options: &Options, because: Option<&Error>) -> Result<Context> {
    if !options.links.udp {
        let expected = "a list that has udp, for a connection manager";
        let value = if options.links.tcp { "tcp" } else { "shm" }.into();
        return Err(Error::Setting { name: "VERBCORE_LINKS", value, expected });
    }
    let mut options = options.clone();
    options.address = address;
    options.address.set_port(udp_port);
    Context::new(soft::open(&options, because.map(|reason| reason as _))?, &options)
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

fn is_on_link(device: &dyn Device, peer: IpAddr) -> bool {
    let mut entries = ports::of_device(device).into_iter().flatten().flat_map(|port| port.gids);
    entries.any(|entry| {
        let subnet = entry.prefix_length.and_then(|length| Cidr::new(entry.slot.gid.to_ip(), length));
        subnet.is_some_and(|subnet| subnet.contains(peer.to_canonical()))
    })
}

impl Protocol for SoftManager {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn connect(&mut self, device: &mut dyn Device, peer: SocketAddr, own: Proposal<'_>) -> Result<ConnectionId> {
        let mut target = Target::from(peer);
        target.udp_ports =
            [if peer.ip().to_canonical().is_loopback() { peer.port() } else { ROCE_UDP_PORT }, peer.port()];
        let mut options = *own.options;
        // With no stream there is no probe, and beyond a router only Ethernet's usual MTU can be relied on.
        if !is_on_link(device, peer.ip()) {
            options.max_mtu = options.max_mtu.min(Mtu::default());
        }
        Ok(self.manager.connect(device, now(), &target, own.qp, own.data, &options)?)
    }

    fn accept(&mut self, device: &mut dyn Device, id: ConnectionId, own: Proposal<'_>) -> Result<()> {
        Ok(self.manager.accept(device, now(), id, own.qp, own.data, own.options)?)
    }

    fn reject(&mut self, device: &mut dyn Device, id: ConnectionId, reason: &[u8]) -> Result<()> {
        Ok(self.manager.reject(device, now(), id, reason)?)
    }

    fn confirm(&mut self, id: ConnectionId) -> Option<Event> {
        translate(&self.manager.confirm(id)?, self.timeout, None)
    }

    fn disconnect(&mut self, device: &mut dyn Device, id: ConnectionId) {
        self.manager.disconnect(device, now(), id);
    }

    fn poll(&mut self, device: &mut dyn Device) -> Result<Option<Event>> {
        let event = self.manager.poll(device, now())?;
        Ok(event.and_then(|event| translate(&event, self.timeout, self.handicap.as_deref())))
    }

    fn time_left(&self) -> Option<Duration> {
        self.manager.deadline().map(|deadline| deadline.since(now()))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn has_message(&mut self, device: &mut dyn Device) -> verbcore_core::verbs::Result<bool> {
        self.manager.has_message(device)
    }

    fn shut_down(&mut self, device: &mut dyn Device) {
        self.manager.shut_down(device, now());
    }

    fn is_disconnecting(&self) -> bool {
        self.manager.is_disconnecting()
    }

    fn handicap(&self) -> Option<&str> {
        self.handicap.as_deref()
    }
}
