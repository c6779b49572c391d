//! The network interface that is paired with a device: `en2` for `rdma_en2`.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use if_addrs::IfAddr;
use socket2::{Domain, Socket, Type};
use verbcore_core::types::{Gid, Name};

/// The discard service. Nothing need listen there.
const DISCARD_PORT: u16 = 9;
/// Only a wrong cable, or a firewall in stealth mode, makes a greeting take this long.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct Interface(pub &'static str);

impl Interface {
    /// An error can hold only text that lives for ever, so each name is kept, once.
    pub fn of(device: &Name) -> Self {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let name = device.as_str().strip_prefix("rdma_").unwrap_or(device.as_str());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(name).copied().unwrap_or_else(|| String::from(name).leak());
        names.insert(name);
        Self(name)
    }

    fn address(self, gid: Gid) -> Option<if_addrs::Interface> {
        if_addrs::get_if_addrs().ok()?.into_iter().find(|found| found.name == self.0 && found.ip() == gid.to_ip())
    }

    pub fn prefix_length(self, gid: Gid) -> Option<u8> {
        Some(match self.address(gid)?.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        })
    }

    /// The step to RTR looks the peer up in the IP neighbour cache, and fails if it is not there.
    /// So this sends the peer one TCP call over the cable, whose refusal shows that the cache is filled.
    pub fn greet(self, source: Gid, destination: Gid) {
        // The step itself says best what is wrong.
        _ = self.call(source, SocketAddr::new(destination.to_ip(), DISCARD_PORT));
    }

    /// It sends nothing unless the interface has the source address.
    fn call(self, source: Gid, mut to: SocketAddr) -> io::Result<()> {
        let index = self.address(source).and_then(|address| NonZero::new(address.index?));
        let index = index.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        // Every cable may have an address in 169.254/16, so the route does not say which is meant.
        match &mut to {
            SocketAddr::V4(_) => socket.bind_device_by_index_v4(Some(index))?,
            SocketAddr::V6(to) => to.set_scope_id(index.get()),
        }
        if let source @ IpAddr::V4(_) = source.to_ip() {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect_timeout(&to.into(), PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn a_greeting_leaves_only_from_an_address_of_the_paired_interface() {
        let loopback = if_addrs::get_if_addrs().unwrap().into_iter().find(|found| found.is_loopback()).unwrap();
        let interface = Interface::of(&Name::new(&format!("rdma_{}", loopback.name)));
        let (listener, source) = (TcpListener::bind("127.0.0.1:0").unwrap(), Gid::from(Ipv4Addr::LOCALHOST));
        let to = listener.local_addr().unwrap();
        assert_eq!(interface.prefix_length(source), Some(8));
        interface.call(source, to).unwrap();
        assert_eq!(listener.accept().unwrap().1.ip(), source.to_ip());

        for (interface, source) in [(interface, "127.9.9.9".parse().unwrap()), (Interface("en99"), source)] {
            assert_eq!(interface.call(source, to).unwrap_err().kind(), io::ErrorKind::AddrNotAvailable);
        }
    }
}
