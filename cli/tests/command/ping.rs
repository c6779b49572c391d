//! `ping` against itself. The lab runs it against the stock programs.

use std::net::TcpListener;

use crate::support::{Ended, Running, run, verbcore};

fn play(host: &str, server: &str, client: &str) -> (Ended, Ended) {
    let address = TcpListener::bind(format!("{host}:0")).unwrap().local_addr().unwrap();
    let side = |options: &str, how: &str| {
        let mut command = verbcore(&format!("ping --count 20 {options} --{how} {address}"));
        command.env("VERBCORE_TIMEOUT", "5");
        command
    };
    let listening = Running::start(&mut side(server, "listen"));
    let called = run(&mut side(client, "connect"));
    (listening.finish(), called)
}

#[test]
fn every_protocol_completes_over_both_families() {
    for host in ["127.0.0.1", "[::1]"] {
        for (protocol, expected) in [("rc", "4 KiB over RC"), ("uc", "4 KiB over UC"), ("ud", "1 KiB over UD")] {
            let options = format!("--protocol {protocol}");
            for ended in <[Ended; 2]>::from(play(host, &options, &options)) {
                assert_eq!(ended.status, Some(0), "{ended:?}");
                assert!(ended.stdout.starts_with(&format!("20 round trips of {expected}")), "{ended:?}");
            }
        }
    }
}

#[test]
fn a_size_that_the_server_cannot_hold_is_explained_at_both_ends() {
    let (server, client) = play("127.0.0.1", "--protocol rc --size 64", "--protocol rc --size 65");
    server.assert_failed(1, "LOC_LEN_ERR");
    client.assert_failed(1, "REM_INV_REQ_ERR");
}

#[test]
fn wrong_usage() {
    run(&mut verbcore("ping --protocol rc")).assert_failed(2, "--listen");
    run(&mut verbcore("ping --protocol rc --connect 127.0.0.1 --mtu 1500")).assert_failed(2, "--mtu");
}

fn rping(host: &str, server: &str, client: &str) -> (Ended, Ended) {
    let address = std::net::UdpSocket::bind(format!("{host}:0")).unwrap().local_addr().unwrap();
    let listening = Running::start(&mut verbcore(&format!("ping --protocol rping {server} --listen {address}")));
    let called = run(&mut verbcore(&format!("ping --protocol rping --count 70 {client} --connect {address}")));
    (listening.finish(), called)
}

#[test]
fn rping_completes_over_both_families() {
    for (host, size, expected) in [("127.0.0.1", "", "64 B"), ("[::1]", "--size 60K", "60 KiB")] {
        for ended in <[Ended; 2]>::from(rping(host, "", size)) {
            assert_eq!(ended.status, Some(0), "{ended:?}");
            assert!(ended.stdout.starts_with(&format!("70 round trips of {expected}")), "{ended:?}");
        }
    }
}

#[test]
fn an_rping_server_notices_too_few_rounds_and_too_large_a_text() {
    // The server also says where it listens, and whom it serves.
    let assert_failed = |server: Ended, cause: &str| {
        assert!(server.status == Some(1) && server.stderr.lines().last().unwrap().contains(cause), "{server:?}");
    };
    assert_failed(rping("127.0.0.1", "--count 71", "").0, "left after 70 round trips");
    let (server, client) = rping("127.0.0.1", "", "--size 1M");
    assert_failed(server, "--size");
    client.assert_failed(1, "the server left after 0 round trips");
}
