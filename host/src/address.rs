//! Socket addresses: those of `HOST[:PORT]`, and this host's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use verbcore_core::types::ROCE_UDP_PORT;

use crate::{Error, Result, os};

/// Never returns an empty list.
pub(crate) fn resolve(text: &str, default_port: u16, timeout: Duration) -> Result<Vec<SocketAddr>> {
    let expected = "HOST or HOST:PORT, with an IPv6 address in brackets if a port follows";
    let invalid = || Error::Setting { name: "the address", value: text.into(), expected };
    let (host, port) = split(text).ok_or_else(invalid)?;
    let port = port.unwrap_or(default_port);
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address.to_canonical(), port)]);
    }

    // The resolver has no deadline of its own, so a late one is left to finish in its thread.
    let (sender, receiver) = mpsc::channel();
    let name = host.to_owned();
    let look_up = move || sender.send((name.as_str(), port).to_socket_addrs());
    let failed = || Error::io(format!("find the host {host:?}"));
    let thread = os::spawn(look_up).map_err(failed())?;
    let late = |_| Error::Timeout { after: timeout, reason: format!("no name server answered for {host:?}") };
    let found = receiver.recv_timeout(timeout).map_err(late)?;
    drop(thread.join());
    let addresses: Vec<_> = found.map_err(failed())?.collect();
    if addresses.is_empty() { Err(failed()(std::io::ErrorKind::NotFound.into())) } else { Ok(addresses) }
}

/// The address with which this host reaches `peer`, and port 0.
pub fn source_towards(mut peer: SocketAddr) -> Result<SocketAddr> {
    let failed = Error::io(format!("find the route to {}", peer.ip()));
    peer.set_port(ROCE_UDP_PORT);
    // Connecting a UDP socket asks the routing table, and sends nothing.
    let routed = UdpSocket::bind(wildcard(peer.ip())).and_then(|socket| socket.connect(peer).and(socket.local_addr()));
    let mut source = routed.map_err(failed)?;
    source.set_port(0);
    Ok(source)
}

/// Any address of the same family, and any port.
pub(crate) fn wildcard(like: IpAddr) -> SocketAddr {
    SocketAddr::new(if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, 0)
}

fn split(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => match bracketed.split_once(']')? {
            (host, "") => (host, None),
            (host, rest) => (host, Some(rest.strip_prefix(':')?)),
        },
        (None, Some((host, port))) if !port.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    let port = port.map(str::parse).transpose().ok()?;
    let is_host = |c: char| c.is_alphanumeric() || ".-_:%".contains(c);
    let unscoped = host.split('%').next()?;
    let colons_fit = !host.contains(':') || unscoped.parse::<Ipv6Addr>().is_ok();
    (!host.is_empty() && host.chars().all(is_host) && colons_fit).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn splits_every_form_of_address() {
        assert_eq!(split("node-1"), Some(("node-1", None)));
        assert_eq!(split("10.0.0.1:99"), Some(("10.0.0.1", Some(99))));
        assert_eq!(split("::1"), Some(("::1", None)));
        assert_eq!(split("[::1]"), Some(("::1", None)));
        assert_eq!(split("[fe80::1%eth0]:7"), Some(("fe80::1%eth0", Some(7))));
    }

    #[test]
    fn refuses_what_is_no_address() {
        for text in ["", ":7", "host:", "host:65536", "host:x", "[::1", "[::1]7", "a b", "a:1:2", "http://a"] {
            assert_eq!(split(text), None, "{text}");
        }
    }
}
