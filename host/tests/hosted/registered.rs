//! Transfers that go on after their calls.

use std::time::Duration;

use verbcore::channel::{Buffer, ChannelError, Label};
use verbcore::{Connection, Device, Error, Result, Via, allocate};

use crate::connection::{WAYS, call, listen, meeting, pair};
use crate::handshake::both;
use crate::node::{bind, introduce};
use crate::support::{PATIENCE, eventually, pattern};

const PLACE: usize = 300_000;

fn places(connection: &Connection, count: usize) -> Vec<Buffer> {
    let region = connection.register(allocate(count * PLACE).unwrap()).unwrap();
    (0..count).map(|place| Buffer::new(region, place * PLACE, PLACE)).collect()
}

/// Repeats a call that does not wait.
fn polled<T>(mut call: impl FnMut() -> Result<T>) -> T {
    let mut outcome = None;
    eventually("the call has an outcome", || {
        outcome = Some(call()).filter(|outcome| !matches!(outcome, Err(Error::Stalled { .. })));
        outcome.is_some()
    });
    outcome.unwrap().unwrap()
}

#[test]
fn many_transfers_are_in_flight_and_the_tag_chooses_each_buffer_with_no_call_that_waits() {
    const COUNT: usize = 48;
    for via in WAYS {
        let (mut a, mut b) = pair(&meeting(via));
        let (sources, targets) = (places(&a, COUNT), places(&b, COUNT));
        let message = |tag: usize| pattern(tag as u8, [0, 1, 20_000, PLACE][tag % 4]);
        [&mut a, &mut b].into_iter().for_each(|side| side.set_timeout(Duration::ZERO));
        let start_send = |tag: usize| {
            let (bytes, source) = (message(tag), sources[tag]);
            a.context().clone().write_region(source.mr, source.offset, &bytes).unwrap();
            a.start_send(Buffer { length: bytes.len(), ..source }, tag as u64).unwrap()
        };
        let sends: Vec<_> = (0..COUNT).rev().map(start_send).collect();
        assert!(matches!(a.complete(sends[0]), Err(Error::Stalled { .. })), "nobody has received it");

        let start_receive = |_| {
            let label = polled(|| b.peek()).unwrap();
            let (same, transfer) = b.start_receive(targets[label.tag as usize]).unwrap().unwrap();
            assert_eq!(label, same);
            (label, transfer)
        };
        let receives: Vec<_> = (0..COUNT - 1).map(start_receive).collect();
        for (Label { length, tag }, transfer) in receives {
            polled(|| b.complete(transfer));
            let (mut bytes, target) = (vec![0; length as usize], targets[tag as usize]);
            b.context().read_region(target.mr, target.offset, &mut bytes).unwrap();
            assert!(bytes == message(tag as usize), "message {tag}");
        }
        polled(|| a.complete(sends[COUNT - 2]));
        assert!(matches!(a.complete(sends[COUNT - 1]), Err(Error::Stalled { .. })), "the last is not received");
    }
}

#[test]
fn a_message_that_does_not_fit_stays_next_and_a_peer_that_leaves_fails_only_what_is_incomplete() {
    let (a, b) = pair(&meeting(Via::Tcp));
    let (source, target) = (places(&a, 1)[0], places(&b, 1)[0]);
    let [received, unread] = [7, 8].map(|tag| a.start_send(source, tag).unwrap());
    let refused = b.start_receive(Buffer { length: PLACE - 1, ..target });
    assert!(matches!(refused, Err(Error::Channel(ChannelError::TooLong { .. }))), "{refused:?}");
    let (label, transfer) = b.start_receive(target).unwrap().unwrap();
    assert_eq!(label, Label { length: PLACE as u64, tag: 7 });
    b.complete(transfer).unwrap();
    let (_, outcome) = both(move || drop(b), || a.complete(unread));
    assert!(matches!(outcome, Err(Error::Disconnected { .. })), "{outcome:?}");
    a.complete(received).unwrap();
}

#[test]
fn a_connection_takes_its_regions_along_and_leaves_those_of_others_on_its_device() {
    for via in WAYS {
        let options = meeting(via);
        let mut acceptor = listen(&options);
        let [(caller, leaving), (other_caller, staying)] = [(); 2].map(|()| call(&mut acceptor, &options));
        let mut device = leaving.context().clone();
        let own: Vec<_> = (0..9).map(|_| places(&leaving, 1)[0]).collect();
        // The next region takes the place of one that the program has deregistered.
        device.deregister(own[0].mr).unwrap();
        let kept = places(&staying, 1)[0];
        leaving.send_from(own[1]).unwrap();
        caller.send_from(places(&caller, 1)[0]).unwrap();
        let _in_flight = leaving.start_receive(own[2]).unwrap().unwrap();

        drop(leaving);
        assert!(own.iter().all(|buffer| device.region(buffer.mr).is_err()), "{via:?}");
        eventually("the caller is told", || matches!(caller.liveness(), Err(Error::Disconnected { .. })));
        staying.send_from(kept).unwrap();
        assert_eq!(other_caller.receive().unwrap().map(|message| message.len()), Some(PLACE));
    }
}

#[test]
fn a_registration_that_fails_in_any_way_gives_the_memory_back() {
    let mut memory = allocate(PLACE).unwrap();
    memory.write(0, &pattern(1, PLACE)).unwrap();
    let take_back = |error: Error, cause: &str| {
        assert!(error.to_string().contains(cause), "{error}");
        error.into_memory().unwrap()
    };

    let (mut node, other) = (bind(0, &meeting(Via::Tcp)), bind(1, &meeting(Via::Tcp)));
    memory = take_back(node.register(1.into(), memory).unwrap_err(), "not known");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    node.add_peer(2.into(), silent.local_addr().unwrap()).unwrap();
    node.canceller().cancel();
    memory = take_back(node.register(2.into(), memory).unwrap_err(), "cancelled");
    node.set_timeout(Duration::ZERO);
    let stalled = node.register(2.into(), memory).unwrap_err();
    assert!(matches!(stalled, Error::Stalled { .. }));
    memory = take_back(stalled, "would have to wait");
    node.set_timeout(PATIENCE);
    introduce(&node, 3, &other);
    memory = take_back(node.register(3.into(), memory).unwrap_err(), "another identity");

    let (a, _b) = pair(&meeting(Via::Tcp));
    while a.register(allocate(1).unwrap()).is_ok() {}
    memory = take_back(a.register(memory).unwrap_err(), "used up");
    assert!(memory.as_slice() == pattern(1, PLACE));
}
