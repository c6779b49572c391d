//! A runtime's check for signals ends any wait.

use std::cell::Cell;
use std::net::TcpListener;
use std::time::Duration;

use verbcore::group::Launch;
use verbcore::{Acceptor, Connection, Error, Group, Options, interruptible};

thread_local!(static ASKED: Cell<u32> = const { Cell::new(0) });

fn from_the_third_time() -> bool {
    ASKED.replace(ASKED.get() + 1) >= 2
}

fn is_cancelled<T>(call: impl FnOnce() -> verbcore::Result<T>) -> bool {
    ASKED.set(0);
    matches!(interruptible(from_the_third_time, call), Err(Error::Cancelled)) && ASKED.get() >= 3
}

#[test]
fn waits_with_no_canceller_end() {
    let (options, silent) = (Options::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap().to_string();
    assert!(is_cancelled(|| Connection::connect(&address, &options)));
    assert!(is_cancelled(|| Group::join(&Launch::new(1, 2, &address), &options)));
    let listener = verbcore::Listener::bind("127.0.0.1:0", &options).unwrap();
    assert!(is_cancelled(|| Group::lead(listener, &Launch::new(0, 2, "127.0.0.1"), &options)));
}

#[test]
fn a_connection_goes_on_and_keeps_its_timeout() {
    let mut acceptor = Acceptor::bind("127.0.0.1:0", &Options::default()).unwrap();
    assert!(is_cancelled(|| acceptor.accept()));
    let client = Connection::connect(&acceptor.address().to_string(), &Options::default()).unwrap();
    let mut server = acceptor.accept().unwrap();
    assert!(is_cancelled(|| server.receive()));

    server.set_timeout(Duration::from_millis(100));
    assert!(matches!(interruptible(|| false, || server.receive()), Err(Error::Stalled { .. })));
    client.send(b"late").unwrap();
    server.set_timeout(Duration::from_secs(60));
    assert_eq!(interruptible(|| false, || server.receive()).unwrap().unwrap(), b"late");
}
