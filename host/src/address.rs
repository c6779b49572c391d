//! Turns `HOST[:PORT]` into socket addresses.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Duration;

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
    let thread = os::with_signals_blocked(|| std::thread::Builder::new().spawn(look_up)).map_err(failed())?;
    let late = |_| Error::Timeout { after: timeout, reason: format!("no name server answered for {host:?}") };
    let found = receiver.recv_timeout(timeout).map_err(late)?;
    drop(thread.join());
    let addresses: Vec<_> = found.map_err(failed())?.collect();
    if addresses.is_empty() { Err(failed()(std::io::ErrorKind::NotFound.into())) } else { Ok(addresses) }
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
    let colons_fit = !host.contains(':') || unscoped.parse::<std::net::Ipv6Addr>().is_ok();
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
