//! Two processes, each with a hosted device, joined by TCP.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use verbcore::{Context, DeviceChoice, Options};
use verbcore_conformance::{IoStream, StdHost, Suite, Turn};

use crate::network::{Results, end};

/// Tells the test that it is the second process, and where the first listens.
const FIRST_PROCESS: &str = "CONFORMANCE_FIRST_PROCESS";

fn take_part(stream: TcpStream, turn: Turn, links: &str) {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
    let mut options = Options::default();
    (options.device, options.links) = (DeviceChoice::Soft, links.parse().unwrap());
    let mut device = Context::open(&options).unwrap();
    let (mut end, mut results) = (end(&device, 1 << 20), Results::default());
    let run = Suite::new(&mut StdHost::default()).with_peer(
        &mut device,
        &mut end,
        &mut IoStream(stream),
        turn,
        &mut |report| results.add(report),
    );
    assert_eq!(run.map(|summary| summary.passed as usize), Ok(results.passed.len()));
    results.assert_all_passed();
}

#[test]
fn both_hosted_devices_pass_over_udp() {
    run_both("udp");
}

#[cfg(target_os = "linux")]
#[test]
fn both_hosted_devices_pass_over_shared_memory() {
    run_both("shm");
}

fn run_both(links: &str) {
    if let Ok(address) = std::env::var(FIRST_PROCESS) {
        return take_part(TcpStream::connect(address).unwrap(), Turn::Second, links);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut second = Command::new(std::env::current_exe().unwrap());
    second.args(["--exact", std::thread::current().name().unwrap()]);
    second.env(FIRST_PROCESS, listener.local_addr().unwrap().to_string());
    let second = std::thread::spawn(move || second.output().unwrap());

    let deadline = Instant::now() + Duration::from_secs(30);
    let stream = loop {
        match listener.accept() {
            Ok((stream, _)) => break stream,
            Err(error) => assert!(Instant::now() < deadline, "the second process did not connect: {error}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    stream.set_nonblocking(false).unwrap();
    take_part(stream, Turn::First, links);
    let output = second.join().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
