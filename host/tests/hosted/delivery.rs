//! A sender hears that a message was delivered only if the receiving program has got it.

use std::time::Duration;

use verbcore::channel::{Buffer, ChannelError};
use verbcore::{Context, Device, Error, Node, Via, allocate};

use crate::connection::{meeting, pair};
use crate::node::{bind, deliver, introduce};
use crate::support::{MOMENT, PATIENCE, eventually};

/// A call that does not wait gets only a part of it.
const LONG: usize = 32 << 20;

fn nodes() -> (Node, Node) {
    let (a, b) = (bind(0, &meeting(Via::Tcp)), bind(1, &meeting(Via::Tcp)));
    introduce(&a, 1, &b);
    (a, b)
}

fn mark_end(device: &Context, source: Buffer) {
    device.clone().write_region(source.mr, LONG - 1, &[1]).unwrap();
}

fn await_end(device: &Context, target: Buffer) {
    let mut last = [0];
    eventually("the buffer is full", || device.read_region(target.mr, LONG - 1, &mut last).is_ok() && last == [1]);
}

#[test]
fn a_message_that_is_too_long_stays_next_and_comes_back_if_its_receiver_leaves() {
    let (a, b) = nodes();
    let is_too_long = |outcome, rank: u32, bytes: u64| matches!(outcome, Err(Error::TooLong { peer, length, .. }) if (peer, length) == (rank.into(), bytes));
    a.send(1.into(), b"taken").and(a.send(1.into(), b"never taken")).unwrap();
    assert!(is_too_long(b.receive_at_most(4), 0, 5));
    assert_eq!(b.receive_at_most(5).unwrap().1, b"taken");
    assert!(is_too_long(b.receive_at_most(5), 0, 11));
    drop(b);
    // On its way back it is too long as well, which must not hide it from the drain.
    assert!(is_too_long(a.receive_at_most(5), 1, 11));
    assert!(matches!(a.drain(), Err(Error::Undelivered { message, .. }) if message == b"never taken"));
    a.drain().unwrap();
}

#[test]
fn a_connection_keeps_a_message_that_is_too_long_even_after_its_peer_has_aborted() {
    let (mut a, b) = pair(&meeting(Via::Tcp));
    let is_too_long = || matches!(b.receive_at_most(4), Err(Error::Channel(ChannelError::TooLong { length: 5, .. })));
    a.send(b"hello").unwrap();
    assert!(is_too_long());
    a.set_timeout(MOMENT);
    assert!(matches!(a.drain(), Err(Error::Stalled { .. })));
    drop(a);
    eventually("the abort arrives", || b.liveness().is_err());
    assert!(is_too_long());
    assert_eq!(b.receive_at_most(5).unwrap().unwrap(), b"hello");
}

#[test]
fn a_receive_that_timed_out_delivers_only_when_it_is_repeated() {
    let (mut a, mut b) = pair(&meeting(Via::Tcp));
    let [source, target] = [&a, &b].map(|side| Buffer::new(side.register(allocate(LONG).unwrap()).unwrap(), 0, LONG));
    mark_end(a.context(), source);
    a.send_from(source).and(a.finish()).unwrap();
    b.peek().unwrap();
    b.set_timeout(Duration::ZERO);
    assert!(matches!(b.receive_into(target), Err(Error::Stalled { .. })));
    await_end(b.context(), target);
    a.set_timeout(3 * MOMENT);
    assert!(matches!(a.drain(), Err(Error::Stalled { .. })));

    [&mut a, &mut b].into_iter().for_each(|side| side.set_timeout(PATIENCE));
    assert!(b.close().unwrap_err().to_string().contains("call receive_into again"));
    assert_eq!(b.receive_into(target).unwrap(), Some(LONG));
    a.drain().unwrap();
}

#[test]
fn a_node_that_never_repeats_a_receive_has_not_received_and_one_that_does_outlasts_the_connection() {
    let (a, mut b) = nodes();
    deliver(&a, 1, &b, b"first");
    let source = Buffer::new(a.register(1.into(), allocate(LONG).unwrap()).unwrap(), 0, LONG);
    let target = Buffer::new(b.register(0.into(), allocate(LONG).unwrap()).unwrap(), 0, LONG);
    mark_end(a.connect(1.into()).unwrap(), source);
    a.send_from(1.into(), source).unwrap();
    assert!(matches!(b.receive_into(0.into(), Buffer { length: 1, ..target }), Err(Error::Channel(_))));
    b.set_timeout(Duration::ZERO);
    assert!(matches!(b.receive_into(0.into(), target), Err(Error::Stalled { .. })));
    await_end(b.connect(0.into()).unwrap(), target);

    b.set_timeout(PATIENCE);
    b.disconnect(0.into()).unwrap();
    assert!(matches!(a.drain(), Err(Error::Undelivered { may_have_arrived: true, .. })));
    assert_eq!(b.receive_into(0.into(), target).unwrap(), LONG);
}

#[test]
fn closing_a_node_delivers_what_is_left_or_says_that_it_did_not() {
    let (a, b) = nodes();
    // Without a connection, which the first send only begins to make.
    a.send(1.into(), b"last words").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| drop(a));
        assert_eq!(b.receive().unwrap().1, b"last words");
    });

    let (mut a, _b) = nodes();
    a.set_timeout(Duration::MAX);
    a.send(1.into(), b"never received").unwrap();
    assert!(a.close().unwrap_err().to_string().contains("1 of its messages may not have arrived"));
}
