//! Raw Ethernet frames through a packet socket.

mod batches;
mod filter;
mod sys;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use batches::{Incoming, Outgoing};
use socket2::{Domain, Socket, Type};
use verbcore_core::soft::Frames;
use verbcore_core::types::Name;
use verbcore_core::wire::{Envelope, MAX_PACKET, MacAddress};

/// A full send window of the largest packets fits. The kernel grants less if its limit is lower.
const SOCKET_BUFFER: usize = 4 << 20;

/// The [`Frames`] of one Linux interface, for an [`EthernetLink`](verbcore_core::soft::EthernetLink).
///
/// Give the link this socket's [`mac`](PacketSocket::mac), and an IP address that the kernel does
/// not have. Frames go out of the interface, so the kernel's own stack is reached only from the
/// far end of a cable or a veth pair.
///
/// Its descriptor is readable when frames wait.
pub struct PacketSocket {
    socket: Socket,
    name: String,
    index: libc::c_int,
    mac: MacAddress,
    mtu: usize,
    receive_capacity: u32,
    incoming: Incoming,
    outgoing: Outgoing,
    errors: u64,
}

impl PacketSocket {
    /// Needs `CAP_NET_RAW`. The interface's MTU is read once, here.
    pub fn open(interface: &str) -> io::Result<Self> {
        let (found, mac) = find(interface)?;
        // With no protocol, nothing arrives before the filter is in place.
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None).map_err(explain_refusal)?;
        sys::attach_filter(&socket, &filter::PROGRAM)?;
        sys::enable(&socket, libc::PACKET_AUXDATA)?;
        // It saves a copy from Linux 4.20 on. The filter drops those frames in any case.
        let _ = sys::enable(&socket, libc::PACKET_IGNORE_OUTGOING);
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        socket.set_send_buffer_size(SOCKET_BUFFER)?;
        sys::bind(&socket, found.index)?;
        let mtu = (found.mtu as usize).min(Envelope::MAX_LENGTH + MAX_PACKET);
        Ok(Self {
            // The kernel charges a frame up to twice its size.
            receive_capacity: u32::try_from(socket.recv_buffer_size()? / 2).unwrap_or(u32::MAX),
            socket,
            name: interface.to_owned(),
            index: found.index,
            mac,
            mtu,
            incoming: Incoming::new(mtu),
            outgoing: Outgoing::new(mtu),
            errors: 0,
        })
    }

    /// The interface's own MAC address.
    pub fn mac(&self) -> MacAddress {
        self.mac
    }
}

/// It needs no privilege, so that a wrong name is reported before a missing capability.
fn find(name: &str) -> io::Result<(sys::Interface, MacAddress)> {
    let found = sys::interface(&Socket::new(Domain::UNIX, Type::DGRAM, None)?, name).map_err(|error| {
        if error.raw_os_error() != Some(libc::ENODEV) {
            return error;
        }
        io::Error::new(ErrorKind::NotFound, format!("there is no network interface {name:?}; `ip link` lists them"))
    })?;
    let mac = usable(name, &found)?;
    Ok((found, mac))
}

fn usable(name: &str, interface: &sys::Interface) -> io::Result<MacAddress> {
    let Some(mac) = interface.mac else {
        let message = format!("{name:?} is not an Ethernet interface; use a NIC, a bridge or one end of a veth pair");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    };
    if interface.flags & libc::IFF_UP == 0 {
        let message = format!("the interface {name:?} is down; run `ip link set {} up`", Name::new(name));
        return Err(io::Error::new(ErrorKind::NetworkDown, message));
    }
    Ok(mac)
}

fn explain_refusal(error: io::Error) -> io::Error {
    if error.kind() != ErrorKind::PermissionDenied {
        return error;
    }
    let cure = "run as root, or grant it with `setcap cap_net_raw+ep PROGRAM`";
    io::Error::new(error.kind(), format!("a packet socket needs CAP_NET_RAW; {cure}: {error}"))
}

impl Frames for PacketSocket {
    fn mtu(&self) -> u32 {
        self.mtu as u32
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.incoming.next(&self.socket, &mut self.errors)
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        if self.outgoing.is_full() {
            self.flush();
        }
        self.outgoing.free_slot()
    }

    fn send(&mut self, length: usize) {
        self.errors += u64::from(!self.outgoing.push(length));
    }

    fn flush(&mut self) -> bool {
        self.outgoing.flush(&self.socket, &mut self.errors)
    }

    fn accept(&mut self, destination: MacAddress) {
        // Adding the interface's own address again could make it promiscuous.
        if destination != self.mac {
            self.errors += u64::from(sys::join(&self.socket, self.index, destination).is_err());
        }
    }

    fn is_up(&self) -> bool {
        let found = sys::interface(&self.socket, &self.name);
        found.is_ok_and(|found| found.index == self.index && found.flags & libc::IFF_RUNNING != 0)
    }

    fn receive_capacity(&self) -> Option<u32> {
        Some(self.receive_capacity)
    }

    fn name(&self) -> Option<Name> {
        Some(Name::new(&self.name))
    }

    fn errors(&self) -> u64 {
        self.errors
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl fmt::Debug for PacketSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PacketSocket").field("interface", &self.name).field("mac", &self.mac).finish_non_exhaustive()
    }
}
