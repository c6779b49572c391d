//! Calling and accepting with no wait, and over a slow line.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use verbcore::connect::Role;
use verbcore::{Acceptor, Connection, Error, Options, Peer, Via};

use crate::connection::{WAYS, meeting};
use crate::handshake::both;
use crate::support::{MOMENT, PATIENCE};

pub fn is_readable(descriptor: BorrowedFd<'_>, within: Duration) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(descriptor, PollFlags::IN)], Some(&Timespec::try_from(within).unwrap()))
        == Ok(1)
}

fn attended(options: &Options) -> Acceptor {
    let mut acceptor = Acceptor::bind_attended(&options.address.to_string(), options).unwrap();
    acceptor.set_timeout(Duration::ZERO);
    acceptor
}

#[test]
fn one_thread_makes_both_ends_by_their_descriptors() {
    for via in WAYS {
        let options = meeting(via);
        let mut acceptor = attended(&options);
        // A new one may be readable until the first call.
        acceptor.descriptor().unwrap();
        for _ in 0..2 {
            assert!(matches!(acceptor.accept(), Err(Error::Timeout { .. })));
            assert!(!is_readable(acceptor.descriptor().unwrap(), Duration::ZERO));
            let mut call = Connection::start_connect(&acceptor.address().to_string(), &options).unwrap();
            assert!(is_readable(call.descriptor(), PATIENCE), "it needs no call of accept");
            let caller = call.poll().unwrap().unwrap();
            assert!(matches!(call.poll(), Err(Error::Channel(_))), "the outcome is given once");
            assert_eq!(caller.peer_address(), (via == Via::Tcp).then(|| acceptor.address()));

            acceptor.set_timeout(PATIENCE);
            assert!(is_readable(acceptor.descriptor().unwrap(), PATIENCE));
            let accepted = acceptor.accept().unwrap();
            acceptor.set_timeout(Duration::ZERO);
            caller.send(b"hello").unwrap();
            assert_eq!(accepted.receive().unwrap().unwrap(), b"hello");
        }
    }
}

#[test]
fn callers_beyond_those_that_may_wait_get_their_turn() {
    let options = meeting(Via::Tcp);
    let mut acceptor = attended(&options);
    let start = || Connection::start_connect(&acceptor.address().to_string(), &options).unwrap();
    let mut calls: Vec<_> = (0..16).map(|_| start()).collect();
    assert!(calls.iter().all(|call| is_readable(call.descriptor(), PATIENCE)));
    calls.extend((0..4).map(|_| start()));
    acceptor.set_timeout(PATIENCE);
    let _accepted: Vec<_> = calls.iter().map(|_| acceptor.accept().unwrap()).collect();
    for mut call in calls {
        assert!(is_readable(call.descriptor(), PATIENCE) && call.poll().unwrap().is_some());
    }
}

#[test]
fn a_call_is_pending_until_it_is_greeted_and_can_fail_at_once_if_nobody_listens() {
    let mut options = meeting(Via::Tcp);
    options.waits_for_listener = false;
    let silent = TcpListener::bind(options.address).unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let mut call = Connection::start_connect(&address, &options).unwrap();
    assert!(call.poll().unwrap().is_none());
    drop(silent);
    assert!(is_readable(call.descriptor(), PATIENCE) && call.poll().is_err());
    let refused = Connection::connect(&address, &options);
    assert!(matches!(&refused, Err(Error::Io { error, .. }) if error.kind() == ErrorKind::ConnectionRefused));
}

#[test]
fn a_keep_alive_that_is_due_before_the_first_frame_does_not_strand_the_listener() {
    let mut options = meeting(Via::Tcp);
    options.channel.keep_alive = MOMENT / 10;
    let ((near, near_relay), (far, far_relay)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let delay = |mut from: &UnixStream, mut to: &UnixStream| {
        let mut bytes = [0; 4096];
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            thread::sleep(MOMENT);
            _ = to.write_all(&bytes[..count]);
        }
        _ = to.shutdown(Shutdown::Write);
    };
    let over = |stream, role| Connection::over(Peer::over(stream, role, &options)?);
    let (_, (caller, listener)) = both(
        || both(|| delay(&near_relay, &far_relay), || delay(&far_relay, &near_relay)),
        || both(|| over(near, Role::Caller), || over(far, Role::Listener)),
    );
    assert!(caller.is_ok() && listener.is_ok(), "{caller:?} {listener:?}");
}
