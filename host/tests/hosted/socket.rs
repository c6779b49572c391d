//! Where the software device binds, and what it does with whatever arrives there.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, UdpSocket};

use verbcore::verbs::DropReason;
use verbcore::{ConnectOptions, Context, Error, Options, Transport};

use crate::support::{IPV6, Side, connect, eventually, ipv4, over_udp, pattern, rc_pair};

fn options(address: std::net::IpAddr) -> Options {
    over_udp(crate::support::options(address))
}

#[test]
fn the_default_is_loopback() {
    let mut defaults = Options::default();
    (defaults.device, defaults.progress_thread) = (verbcore::DeviceChoice::Soft, false);
    let side = Side::open(&over_udp(defaults), Transport::Rc);
    assert_eq!(side.address().ip(), Ipv4Addr::LOCALHOST);
    assert_eq!(side.socket().local_addr().unwrap(), side.address());
}

/// Only there can a test count on an address whose port 4791 is free.
#[cfg(target_os = "linux")]
#[test]
fn the_first_device_gets_port_4791_and_the_next_another() {
    let options = options(ipv4());
    let (mut first, second) = rc_pair(&options, &options);
    assert_eq!(first.address().port(), 4791);
    assert_ne!(second.address().port(), 4791);
    first.write_to(&second, 1, 10_000);
}

#[test]
fn a_named_port_that_is_taken_is_an_error() {
    let (holder, mut options) = (UdpSocket::bind((ipv4(), 0)).unwrap(), options(ipv4()));
    options.address = holder.local_addr().unwrap();
    let error = Context::open(&options).unwrap_err();
    assert!(matches!(&error, Error::Io { error, .. } if error.kind() == ErrorKind::AddrInUse));
    assert!(error.to_string().starts_with(&format!("cannot bind UDP {}", options.address)), "{error}");
}

#[test]
fn a_wildcard_a_group_or_a_broadcast_address_is_refused() {
    for address in ["0.0.0.0", "::", "::ffff:0.0.0.0", "224.0.0.1", "ff02::1", "255.255.255.255", "127.255.255.255"] {
        let outcome = Context::open(&options(address.parse().unwrap()));
        assert!(matches!(outcome, Err(Error::Setting { .. })), "{address}: {outcome:?}");
    }
}

#[test]
fn garbage_is_counted_and_the_device_stays_usable() {
    for (address, batching) in [(ipv4(), true), (ipv4(), false), (IPV6, true), (IPV6, false)] {
        let mut options = options(address);
        options.batching = batching;
        let (mut a, mut b) = rc_pair(&options, &options);
        let stranger = UdpSocket::bind((address, 0)).unwrap();
        for (sent, length) in (1..).zip([0, 1, 11, 15, 16, 100, 4132, 4133, 9000]) {
            stranger.send_to(&pattern(7, length), b.address()).unwrap();
            let unreadable = || b.counters().dropped(DropReason::Malformed) + b.counters().dropped(DropReason::BadIcrc);
            eventually(&format!("{length} bytes are counted"), || unreadable() == sent);
        }
        assert_eq!(b.counters().packets_sent, 0);
        a.write_to(&b, 1, 10_000);
        a.read_from(&mut b, 2, 10_000);
    }
}

/// 212,992 bytes is all that stock Linux grants.
#[test]
fn a_small_socket_buffer_still_moves_a_large_message() {
    for (buffer, size) in [(212_992, 16 << 20), (0, 1 << 18)] {
        for batching in [true, false] {
            let mut options = options(ipv4());
            (options.socket_buffer, options.batching) = (buffer, batching);
            let side = || Side::on(Context::open(&options).unwrap(), Transport::Rc, size);
            let (mut a, mut b) = connect(side(), side(), &ConnectOptions::default());
            a.write_to(&b, 1, size);
            a.read_from(&mut b, 2, size);
        }
    }
}

/// The ACK timeout takes hours, so only the closed port can end the request.
#[cfg(target_os = "linux")]
#[test]
fn a_request_to_a_device_that_has_closed_fails_without_a_timeout() {
    use verbcore::{SendRequest, Status};

    let folder = tempfile::tempdir().unwrap();
    for (batching, captures) in [(true, false), (false, false), (true, true)] {
        let (mut own, peers) = (options(ipv4()), options(ipv4()));
        (own.batching, own.pcap) = (batching, captures.then(|| folder.path().join("capture.pcap")));
        let patient = ConnectOptions::default().outlasting(std::time::Duration::from_secs(36_000));
        let (mut a, b) = connect(Side::open(&own, Transport::Rc), Side::open(&peers, Transport::Rc), &patient);
        a.write_to(&b, 1, 10_000);
        let remote = b.remote;
        drop(b);
        a.post(SendRequest::write(2, a.mr.slice(0, 10_000), remote));
        assert_eq!(a.next().status, Status::RetryExceeded);
        assert_eq!((a.counters().timeouts, a.counters().link_errors), (0, 1));
    }
}
