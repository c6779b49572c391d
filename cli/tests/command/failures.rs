//! Each failure gives its exit status, and one line of cause.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::support::{QUICK_CASE, Running, run, verbcore};

#[test]
fn wrong_usage() {
    for (arguments, cause) in [
        ("bunch", "bunch"),
        ("bench --sise 4", "--sise"),
        ("bench --op copy", "copy"),
        ("bench --mode", "--mode"),
        ("bench --size -1", "a whole number of bytes"),
        ("bench --size 3G", "at most 2 GiB"),
        ("bench --seconds 0", "seconds above 0"),
        ("bench --op atomic --size 64", "8 bytes"),
        ("bench --pin 0", "two CPU numbers"),
        ("bench --pin 0,999999", "--pin"),
        ("bench --device soft:er", "soft:er"),
        ("bench --listen 127.0.0.1:0 --connect 127.0.0.1:0", "cannot be used with"),
        ("bench --listen 127.0.0.1:65536", "HOST:PORT"),
        ("bench --connect [::1", "HOST:PORT"),
    ] {
        run(&mut verbcore(arguments)).assert_failed(2, cause);
    }
}

#[test]
fn choices_of_the_two_sides_that_do_not_fit_together() {
    let (listener, address) = Running::listening(&mut verbcore("bench --listen 127.0.0.1:0 --op atomic"));
    run(&mut verbcore(&format!("bench --connect {address} --size 64"))).assert_failed(2, "8 bytes");
    listener.finish().assert_failed(2, "8 bytes");
}

#[test]
fn a_port_in_use() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap();
    run(&mut verbcore(&format!("bench --listen {address}"))).assert_failed(1, "choose another port");
}

#[test]
fn an_absent_peer() {
    // Bound and not listening, it refuses calls, and nobody else can take its port.
    let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    holder.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = holder.local_addr().unwrap().as_socket().unwrap();
    run(verbcore(&format!("bench --connect {address}")).env("VERBCORE_TIMEOUT", "0.2"))
        .assert_failed(1, &format!("gave up after 200ms: nobody listens at {address}"));

    let (listener, _) = Running::listening(verbcore("bench --listen 127.0.0.1:0").env("VERBCORE_TIMEOUT", "0.2"));
    listener.finish().assert_failed(1, "gave up after 200ms: no peer connected");
}

#[test]
fn a_wrong_key() {
    let (listener, address) =
        Running::listening(verbcore("bench --json --listen 127.0.0.1:0").env("VERBCORE_KEY", "ours"));
    let caller = || verbcore(&format!("bench --json --connect {address} {QUICK_CASE}"));
    run(caller().env("VERBCORE_KEY", "theirs")).assert_failed(1, "a different job key");
    run(&mut caller()).assert_failed(1, "a different job key");
    run(caller().env("VERBCORE_KEY", "ours")).results();
    listener.finish().results();
}

#[test]
fn a_peer_that_is_killed_in_the_run() {
    for case in ["--op send --mode latency", "--op write --mode bandwidth", "--op read --mode latency"] {
        for victim in 0..2 {
            let (listener, address) =
                Running::listening(verbcore("bench --listen 127.0.0.1:0").env("VERBCORE_LOG", "info"));
            let mut caller = verbcore(&format!("bench --connect {address} {case} --seconds 600"));
            let mut sides = vec![listener, Running::start(caller.env("VERBCORE_LOG", "info"))];
            for side in &mut sides {
                side.skip_past("is connected to");
            }
            std::thread::sleep(Duration::from_millis(100));
            drop(sides.remove(victim));
            sides.remove(0).finish().assert_failed(1, "has exited");
        }
    }
}

#[test]
fn standard_output_that_nobody_reads() {
    // The second case never starts, and the second process must not add its view of that.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run(verbcore("bench --op write --seconds 0.1").stdout(writer)).assert_failed(1, "cannot write the result");
}

#[test]
fn standard_error_that_nobody_reads_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = verbcore(&format!("bench {QUICK_CASE}")).env("VERBCORE_LOG", "info").stderr(writer).output().unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"yes\n"), "{output:?}");
}
