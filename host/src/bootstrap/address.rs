//! Socket addresses: those of `HOST[:PORT]`, and this host's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use verbcore_core::types::ROCE_UDP_PORT;

use crate::thread::Thread;
use crate::time::Deadline;
use crate::{Error, Result, interrupt};

/// The host of an address that has only a port. A listener there is open to no other machine.
const ONLY_A_PORT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, PartialEq)]
enum Host {
    Ip(IpAddr),
    /// For the resolver: a name in lower case, or an IPv6 address with a scope.
    Name(String),
}

/// The addresses of `HOST[:PORT]`. It never returns an empty list.
pub fn resolve(text: &str, default_port: u16, timeout: Duration) -> Result<Vec<SocketAddr>> {
    let (host, port) = parse(text)?;
    let port = port.unwrap_or(default_port);
    let host = match host {
        Host::Ip(address) => return Ok(vec![SocketAddr::new(address, port)]),
        Host::Name(name) => name,
    };

    // The resolver has no deadline of its own, so a late one is left to finish in its thread.
    let (sender, receiver) = mpsc::channel();
    let name = host.clone();
    let look_up = move || _ = sender.send((name.as_str(), port).to_socket_addrs());
    let failed = || Error::io(format!("find the host {host:?}"));
    let thread = Thread::spawn(look_up).map_err(failed())?;
    let deadline = Deadline::after(timeout);
    let found = loop {
        match receiver.recv_timeout(deadline.left().unwrap_or_default().min(interrupt::PERIOD)) {
            Ok(found) => break found,
            Err(_) if deadline.left().is_some() => interrupt::check()?,
            Err(_) => return Err(deadline.missed(format!("no name server answered for {host:?}"))),
        }
    };
    thread.join();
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

/// Reads `IP[:PORT]` or `[:]PORT`, and asks no resolver. A scope must be a number.
pub fn numeric_address(text: &str, default_port: u16) -> Result<SocketAddr> {
    let (host, port) = parse(text)?;
    let port = port.unwrap_or(default_port);
    match host {
        Host::Ip(address) => Ok(SocketAddr::new(address, port)),
        Host::Name(scoped) => format!("[{scoped}]:{port}").parse().map_err(|_| invalid(text, "IP or IP:PORT")),
    }
}

/// Whether the host is a name that other machines can use too, and not an IP address or `localhost`.
pub(crate) fn has_host_name(text: &str) -> bool {
    matches!(parse(text), Ok((Host::Name(name), _)) if name.trim_end_matches('.') != "localhost" && !name.contains(':'))
}

fn invalid(text: &str, expected: &'static str) -> Error {
    Error::Setting { name: "the address", value: text.into(), expected }
}

fn parse(text: &str) -> Result<(Host, Option<u16>)> {
    let forms = "HOST, HOST:PORT or a PORT up to 65535, with an IPv6 address in brackets if a port follows";
    let (host, port) = split(text.trim()).ok_or_else(|| invalid(text, forms))?;
    if host.is_empty() {
        return Ok((Host::Ip(ONLY_A_PORT), port));
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok((Host::Ip(address.to_canonical()), port));
    }
    // A scope is an interface's name, whose case matters.
    let (name, scope) = host.split_at(host.find('%').unwrap_or(host.len()));
    let name = name.to_ascii_lowercase();
    if !name.contains(':') && is_numeric(&name) {
        return Err(invalid(text, "a name, or four decimal numbers up to 255 with no leading zeros, as in 10.0.0.1"));
    }
    Ok((Host::Name(name + scope), port))
}

/// The resolver would take such a name for an address: `10.1` for 10.0.0.1, and `010.0.0.1` for 8.0.0.1.
fn is_numeric(name: &str) -> bool {
    let is_number = |part: &str| {
        part.strip_prefix("0x").map_or(is_decimal(part), |digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    name.trim_end_matches('.').split('.').all(is_number) && !is_long_number(name)
}

/// It is too large for a port and for an address. Docker gives some containers such a name.
fn is_long_number(text: &str) -> bool {
    // The resolver reads a number that starts with 0 as octal.
    let radix = if text.starts_with('0') { 8 } else { 10 };
    is_decimal(text) && text.len() > 10 && u32::from_str_radix(text, radix).is_err()
}

fn is_decimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The host is empty if there is only a port.
fn split(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => match bracketed.split_once(']').filter(|(host, _)| !host.trim().is_empty())? {
            (host, "") => (host, None),
            (host, rest) => (host, Some(rest.trim().strip_prefix(':')?)),
        },
        (None, Some((host, port))) if !port.contains(':') => (host, Some(port)),
        _ if is_decimal(text) && !is_long_number(text) => ("", Some(text)),
        _ => (text, None),
    };
    let (host, port) = (host.trim(), port.map(|port| port.trim().parse()).transpose().ok()?);
    let is_host = |c: char| c.is_alphanumeric() || ".-_:%".contains(c);
    let unscoped = host.split('%').next()?;
    let colons_fit = !host.contains(':') || unscoped.parse::<Ipv6Addr>().is_ok();
    (host.chars().all(is_host) && colons_fit).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses_as_people_type_them() {
        for (text, expected) in [
            ("9000", "127.0.0.1:9000"),
            (":9000", "127.0.0.1:9000"),
            ("0", "127.0.0.1:0"),
            (" 9000\r\n", "127.0.0.1:9000"),
            ("10.0.0.1", "10.0.0.1:7"),
            ("\t10.0.0.1 : 99\u{a0}", "10.0.0.1:99"),
            ("::1", "[::1]:7"),
            ("[::1]", "[::1]:7"),
            ("[FD00::Ab] :99", "[fd00::ab]:99"),
            ("[::FFFF:10.0.0.1]:99", "10.0.0.1:99"),
        ] {
            let expected: SocketAddr = expected.parse().unwrap();
            assert_eq!(resolve(text, 7, Duration::ZERO).unwrap(), [expected], "{text}");
            assert_eq!(numeric_address(text, 7).unwrap(), expected, "{text}");
        }
        assert_eq!(numeric_address("[FE80::1%2]:9", 7).unwrap(), "[fe80::1%2]:9".parse().unwrap());
        assert!(numeric_address("node-1:9", 7).is_err());
    }

    #[test]
    fn a_name_loses_its_case_and_a_scope_keeps_it() {
        for (text, name, port, is_host_name) in [
            (" Node-1 ", "node-1", None, true),
            ("10.Rack.0xg:9", "10.rack.0xg", Some(9), true),
            ("304719285511", "304719285511", None, true),
            ("304719285511:9", "304719285511", Some(9), true),
            ("worker.1", "worker.1", None, true),
            ("3com", "3com", None, true),
            ("LocalHost:9", "localhost", Some(9), false),
            ("[FE80::1%enP1s0]:7", "fe80::1%enP1s0", Some(7), false),
        ] {
            assert_eq!(parse(text).unwrap(), (Host::Name(name.into()), port));
            assert_eq!(has_host_name(text), is_host_name, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_address() {
        for text in ["", " ", ":", "65536", "host:", "host:65536", "host:x", "[::1", "[::1]7", "[]", "a b", "a:1:2"] {
            assert!(parse(text).unwrap_err().to_string().contains("HOST:PORT"), "{text}");
        }
    }

    #[test]
    fn refuses_the_numbers_that_the_resolver_would_take_for_another_address() {
        for text in [
            "10.1",
            "10.1.2",
            "0x7f.1",
            "0X7F000001",
            "010.0.0.1",
            "1.2.3.0xa",
            "9000:80",
            "017700000001:9",
            "1.2.3.256",
            "10.1.",
        ] {
            assert!(parse(text).unwrap_err().to_string().contains("four decimal numbers"), "{text}");
        }
    }
}
