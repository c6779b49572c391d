//! Which process on an address a packet is for.
//!
//! A connection manager's ports are names of abstract Unix sockets. So they are unique among all users of a network
//! namespace, and leave with their process.

use std::io;
use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU8, Ordering};

use verbcore_core::types::{ProcessSlot, Qpn};
use verbcore_core::wire::cm::{Body, Message};
use verbcore_core::wire::{Bth, Packet};

use crate::fork::CloseInChild;

/// A name that is taken until this is dropped.
pub(super) struct Taken {
    _inherited: CloseInChild,
    _socket: UnixDatagram,
}

fn name(address: IpAddr, rest: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("verbcore/{address}/{rest}"))
}

pub(super) fn take(address: IpAddr, rest: &str) -> io::Result<Taken> {
    let socket = UnixDatagram::bind_addr(&name(address, rest)?)?;
    Ok(Taken { _inherited: CloseInChild::new(&socket), _socket: socket })
}

/// The first of these names that is taken.
pub(super) fn find<T>(address: IpAddr, names: impl IntoIterator<Item = (String, T)>) -> Option<T> {
    let asker = UnixDatagram::unbound().ok()?;
    let is_taken = |rest: &str| name(address, rest).and_then(|name| asker.connect_addr(&name)).is_ok();
    names.into_iter().find(|(rest, _)| is_taken(rest)).map(|(_, found)| found)
}

/// A port of a connection manager, which no other process on the address has while this lives.
pub struct PortClaim {
    address: IpAddr,
    service: u64,
    _port: Taken,
    listener: Option<Taken>,
}

impl std::fmt::Debug for PortClaim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PortClaim").field("service", &self.service).finish_non_exhaustive()
    }
}

impl PortClaim {
    /// `service` has the port space and the port.
    pub fn new(address: IpAddr, service: u64) -> io::Result<Self> {
        Ok(Self { address, service, _port: take(address, &format!("{service:x}"))?, listener: None })
    }

    /// From now on, requests for the port go to this slot.
    pub fn listen(&mut self, slot: ProcessSlot) -> io::Result<()> {
        if self.listener.is_none() {
            self.listener = Some(take(self.address, &format!("{:x}/{}", self.service, slot.get()))?);
        }
        Ok(())
    }

    /// The process that listens on a port.
    pub fn listener(address: IpAddr, service: u64) -> Option<ProcessSlot> {
        // Each slot that is tried costs a system call, and a burst of requests mostly has one listener.
        static LAST_FOUND: AtomicU8 = AtomicU8::new(0);
        find(address, [(format!("{service:x}"), ())])?;
        let first = LAST_FOUND.load(Ordering::Relaxed);
        let slots = (0..=u8::MAX).filter_map(|step| ProcessSlot::new(first.wrapping_add(step)));
        find(address, slots.map(|slot| (format!("{service:x}/{}", slot.get()), slot)))
            .inspect(|slot| LAST_FOUND.store(slot.get(), Ordering::Relaxed))
    }
}

/// A request that nobody listens for goes to `own`, which rejects it.
pub(super) fn process_for(packet: &[u8], address: IpAddr, own: ProcessSlot) -> Option<ProcessSlot> {
    let receiver = Bth::destination(packet)?;
    if receiver != Qpn::MANAGEMENT {
        return ProcessSlot::of_qpn(receiver);
    }
    let message = Message::parse(Packet::parse(packet).ok()?.payload.try_into().ok()?)?;
    let service = match message.body {
        Body::Request(request) => request.service,
        Body::ServiceRequest(request) => request.service,
        _ => return ProcessSlot::of_connection(message.receiver),
    };
    PortClaim::listener(address, service).or(Some(own))
}
