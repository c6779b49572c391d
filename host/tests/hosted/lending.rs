//! Long plain messages on one host, which the receiver reads from the sender's slice.

use std::io::Read;
use std::time::Duration;

use verbcore::channel::{Buffer, ChannelError, Label};
use verbcore::{Connection, Device, Error, Limits, Options, Reactor, Via, allocate};

use crate::connection::{listen, meeting, pair};
use crate::handshake::both;
use crate::support::{MOMENT, PATIENCE, eventually, pattern};

/// It ends inside a word, and takes several READs.
const LENGTH: usize = 3 << 20 | 5;

fn options() -> Options {
    let mut options = meeting(Via::Tcp);
    options.links.shm = true;
    options
}

/// The second moves only during its own calls.
fn stepped_pair() -> (Connection, Connection) {
    let (options, mut stepped) = (options(), options());
    (stepped.reactor, stepped.progress_thread) = (Some(Reactor::without_thread().unwrap()), false);
    let mut acceptor = listen(&options);
    let address = acceptor.address().to_string();
    let (b, a) = both(
        || Connection::connect(&address, &stepped).inspect(|b| assert!(b.receive().unwrap().is_some())).unwrap(),
        || acceptor.accept().inspect(|a| a.send(b"hello").unwrap()).unwrap(),
    );
    (a, b)
}

/// Leaves the next message half received.
fn start_receiving(connection: &mut Connection) {
    connection.peek().unwrap();
    connection.set_timeout(Duration::ZERO);
    assert!(matches!(connection.receive(), Err(Error::Stalled { .. })));
    connection.set_timeout(PATIENCE);
}

#[test]
fn a_stream_takes_no_frames_and_its_regions_do_not_run_out() {
    const COUNT: u8 = 60;
    let mut options = options();
    options.limits = Limits::new(8, 256);
    let ((a, b), message) = (pair(&options), |number: u8| pattern(number, (600 << 10) + usize::from(number)));
    both(
        || (0..COUNT).try_for_each(|number| a.send(&message(number))).and_then(|()| a.drain()).unwrap(),
        || (0..COUNT).for_each(|number| assert!(b.receive().unwrap().unwrap() == message(number), "message {number}")),
    );
    // In frames, each message would take 150 requests.
    let statistics = a.statistics().unwrap();
    assert!(statistics.packets < Some(10 * u64::from(COUNT)), "{statistics}");
}

#[test]
fn a_sender_may_change_its_slice_once_send_returns_wherever_the_reader_has_stopped() {
    for turns in 0..4 {
        let ((a, mut b), mut bytes) = (stepped_pair(), pattern(turns, LENGTH));
        both(
            || a.send(&bytes).unwrap(),
            || {
                start_receiving(&mut b);
                (0..turns).for_each(|_| _ = b.reactor().progress().unwrap());
            },
        );
        bytes.fill(0);
        assert!(b.receive().unwrap().unwrap() == pattern(turns, LENGTH), "after {turns} turns");
        b.flush_receipts().and(a.drain()).unwrap();
    }
}

#[test]
fn any_way_to_receive_takes_over_from_one_that_was_cut_short() {
    let ((mut a, mut b), bytes) = (stepped_pair(), pattern(1, LENGTH));
    let target = Buffer::new(b.register(allocate(LENGTH).unwrap()).unwrap(), 0, LENGTH);
    let in_target = |b: &Connection, length: usize| {
        let mut found = vec![0; length];
        b.context().read_region(target.mr, 0, &mut found).map(|()| found).unwrap()
    };
    a.set_timeout(MOMENT);
    for way in 0..4 {
        a.send(&bytes).unwrap();
        start_receiving(&mut b);
        assert_eq!(b.peek().unwrap(), Some(Label { length: LENGTH as u64, tag: 0 }));
        assert!(matches!(b.receive_at_most(100), Err(Error::Channel(ChannelError::TooLong { .. }))));
        let mut found = vec![0; 100];
        b.read_exact(&mut found).unwrap();
        assert!(matches!(a.drain(), Err(Error::Stalled { .. })), "the program has not had all of it");
        found.extend(match way {
            0 => b.receive().unwrap().unwrap(),
            1 => in_target(&b, b.receive_into(target).unwrap().unwrap()),
            2 => {
                let (label, transfer) = b.start_receive(target).unwrap().unwrap();
                b.complete(transfer).map(|()| in_target(&b, label.length as usize)).unwrap()
            }
            _ => {
                let mut rest = vec![0; LENGTH - 100];
                b.read_exact(&mut rest).map(|()| rest).unwrap()
            }
        });
        assert!(found == bytes, "way {way}");
        eventually("it is delivered", || b.reactor().progress().and(a.drain()).is_ok());
    }
}

#[test]
fn connections_that_end_in_the_middle_of_a_message_leave_nothing_on_their_device() {
    let mut options = options();
    options.limits = Limits::new(8, 256);
    let mut acceptor = listen(&options);
    // It keeps the callers' device open.
    let _staying = crate::connection::call(&mut acceptor, &options);
    for round in 0..60 {
        let (a, mut b) = crate::connection::call(&mut acceptor, &options);
        a.send(&pattern(round, LENGTH)).unwrap();
        start_receiving(&mut b);
        let (first, second) = if round % 2 == 0 { (a, b) } else { (b, a) };
        drop(first);
        eventually("the other side is told", || second.liveness().is_err());
        let error = second.liveness().unwrap_err();
        assert!(error.to_string().contains("dropped"), "round {round}: {error}");
    }
}
