//! `verbcore pipe`.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::{Running, run, verbcore};

/// The listening side, and the connecting side with its standard input open.
fn start(via: &str) -> (Running, Running) {
    let (listener, address) = Running::listening(&mut verbcore(&format!("pipe --via {via} --listen 127.0.0.1:0")));
    (listener, Running::start(verbcore(&format!("pipe --via {via} --connect {address}")).stdin(Stdio::piped())))
}

/// Sends a byte through, so that the two are connected.
fn connected() -> (Running, Running) {
    let (mut listener, mut caller) = start("tcp");
    caller.child.stdin.as_ref().unwrap().write_all(b"!").unwrap();
    listener.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    caller.skip_past("using ");
    (listener, caller)
}

#[test]
fn a_stream_arrives_whole() {
    for length in [0, 5_000_001] {
        let (mut listener, mut caller) = start("tcp");
        let (bytes, mut arrived): (Vec<u8>, _) = ((0..length).map(|place| (place % 251) as u8).collect(), Vec::new());
        let mut input = caller.child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            let bytes = &bytes;
            scope.spawn(move || input.write_all(bytes).unwrap());
            listener.child.stdout.take().unwrap().read_to_end(&mut arrived).unwrap();
        });
        let ends = [listener.finish(), caller.finish()];
        assert!(arrived == bytes && ends.iter().all(|end| end.status == Some(0)), "{ends:?}");
    }
}

#[test]
fn the_first_drop_of_a_kind_is_logged_once_with_its_cause() {
    let mut command = verbcore("pipe --listen 127.0.0.1:0");
    let (mut listener, address) = Running::listening(command.env("VERBCORE_LOG", "info"));
    let mut caller = Running::start(verbcore(&format!("pipe --connect {address}")).stdin(Stdio::piped()));
    let port = listener.skip_past("UDP port ");
    let port: u16 = port.split(|letter: char| !letter.is_ascii_digit()).next().unwrap().parse().unwrap();
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..3 {
        stranger.send_to(b"no RoCE", ("127.0.0.1", port)).unwrap();
    }
    assert!(listener.skip_past("dropped a packet from 127.0.0.1 that was cut short").contains("not RoCEv2"));
    caller.child.stdin.take().unwrap().write_all(b"12345").unwrap();
    let [listener, caller] = [listener.finish(), caller.finish()];
    assert_eq!((&listener.stdout[..], caller.status), ("12345", Some(0)));
    assert!(!listener.stderr.contains("cut short") && listener.stderr.contains(" 5 B received"), "{listener:?}");
}

#[test]
fn output_that_cannot_be_written_fails_both_sides() {
    let (mut listener, mut caller) = connected();
    drop(listener.child.stdout.take());
    caller.child.stdin.take().unwrap().write_all(b"the last bytes").unwrap();
    listener.finish().assert_failed(1, "cut short: cannot write standard output");
    caller.finish().assert_failed(1, "cut short: the peer aborted the channel: cannot write standard output");
}

#[test]
fn a_killed_peer_is_noticed_though_input_is_idle_or_output_blocked() {
    let [(mut killed_listener, idle), (mut blocked, mut killed_caller)] = [connected(), connected()];
    // More than the listener's standard output holds.
    killed_caller.child.stdin.as_ref().unwrap().write_all(&[0; 400_000]).unwrap();
    let _unread = blocked.child.stdout.take();
    [&mut killed_listener, &mut killed_caller].into_iter().for_each(|side| side.child.kill().unwrap());
    let start = Instant::now();
    for survivor in [idle, blocked] {
        survivor.finish().assert_failed(1, "cut short: the peer's process has ended");
    }
    // tests/host/pipe holds it to 1 s.
    assert!(start.elapsed() < Duration::from_secs(10));
}

#[test]
fn a_bare_number_is_a_port_on_loopback_and_other_numeric_forms_are_refused() {
    for via in ["tcp", "cm"] {
        let (listener, address) = Running::listening(&mut verbcore(&format!("pipe --via {via} --listen :0")));
        let port = address.strip_prefix("127.0.0.1:").unwrap();
        let ends = [run(&mut verbcore(&format!("pipe --via {via} --connect {port}"))), listener.finish()];
        assert!(ends.iter().all(|end| end.status == Some(0)), "{ends:?}");
    }
    for command in ["pipe", "bench", "conformance", "ping --protocol rc", "ping --protocol rping"] {
        run(&mut verbcore(&format!("{command} --listen 0x7f.1"))).assert_failed(2, "four decimal numbers");
    }
}

#[test]
fn it_takes_exactly_one_side_and_a_known_way() {
    run(&mut verbcore("pipe")).assert_failed(2, "--listen");
    run(&mut verbcore("pipe --listen 127.0.0.1:0 --connect 127.0.0.1:1")).assert_failed(2, "cannot be used with");
    run(&mut verbcore("pipe --listen 127.0.0.1:0 --via post")).assert_failed(2, "tcp, cm");
}
