//! Who moves packets while the program does not poll.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use verbcore::verbs::Payload;
use verbcore::{Completion, ConnectOptions, Device, SendRequest, Status, Transport, types};

use crate::support::{
    MOMENT, PATIENCE, REGION, Side, connect, eventually, impatient, ipv4, options, over_udp, pattern, rc_pair,
    without_thread,
};

/// `tests/host/run` makes the pause a minute.
#[test]
fn a_peer_is_served_while_the_program_computes() {
    let pause = Duration::from_secs(std::env::var("PAUSE_SECONDS").map_or(2, |text| text.parse().unwrap()));
    let (options, quick) = (options(ipv4()), impatient(15));
    assert!(quick.timeout.duration().unwrap() * (u32::from(quick.retry_count.get()) + 1) < pause);
    let (mut peer, mut computing) =
        connect(Side::open(&options, Transport::Rc), Side::open(&options, Transport::Rc), &quick);
    // The thread stands back while the program polls, and must return by itself.
    assert_eq!(computing.context.wait(computing.cq, &mut [Completion::default()], MOMENT).unwrap(), 0);

    let (start, counter, mut rounds) = (Instant::now(), computing.remote.plus(REGION as u64 - 8), 0u64);
    while start.elapsed() < pause {
        std::thread::sleep(MOMENT);
        let data = pattern(rounds as u8, 10_000);
        peer.store(&data);
        peer.run(SendRequest::write(1, peer.mr.slice(0, 10_000), computing.remote));
        peer.run(SendRequest::read(2, peer.mr.slice(10_000, 10_000), computing.remote));
        peer.run(SendRequest::fetch_add(3, peer.mr.slice(0, 8), counter, 1));
        assert!(peer.load(10_000, 10_000) == data);
        rounds += 1;
    }
    assert_eq!(computing.load(REGION - 8, 8), rounds.to_ne_bytes());
}

#[test]
fn without_the_thread_a_peer_is_not_served() {
    let options = without_thread(ipv4());
    let (mut peer, computing) =
        connect(Side::open(&options, Transport::Rc), Side::open(&options, Transport::Rc), &impatient(12));
    peer.post(SendRequest::write(1, Payload::Inline(b"x"), computing.remote));
    assert_eq!(peer.next().status, Status::RetryExceeded);
    assert_eq!((computing.counters().packets_received, computing.load(0, 1)), (0, vec![0]));
}

#[test]
fn a_long_send_finishes_while_neither_program_polls() {
    let options = options(ipv4());
    let (mut a, b) = rc_pair(&options, &options);
    let data = pattern(1, REGION);
    a.store(&data);
    a.post(SendRequest::write(1, a.mr.slice(0, REGION as u32), b.remote));
    eventually("the data lands", || b.load(0, REGION) == data);
}

/// An event loop that calls `progress` only when the descriptor or the deadline asks for it.
fn drive(sides: [&mut Side; 2], done: impl Fn(&Side, &Side) -> bool) {
    let (start, [a, b]) = (Instant::now(), sides);
    // Its clock is far from the contexts' own.
    let now = || types::Instant::from_nanos(1 << 50) + start.elapsed();
    let mut deadlines = [a.context.progress(now()), b.context.progress(now())];
    while !done(a, b) {
        let sleep = deadlines.iter().flatten().min().map_or(PATIENCE, |deadline| deadline.since(now()));
        let mut descriptors = [&a, &b].map(|side| PollFd::from_borrowed_fd(side.context.descriptor(), PollFlags::IN));
        poll(&mut descriptors, Some(&Timespec::try_from(sleep).unwrap())).unwrap();
        assert!(start.elapsed() < PATIENCE, "the loop was not woken");
        let readable = descriptors.map(|descriptor| !descriptor.revents().is_empty());
        for ((side, deadline), readable) in [&mut *a, &mut *b].into_iter().zip(&mut deadlines).zip(readable) {
            if readable || deadline.is_some_and(|deadline| deadline <= now()) {
                *deadline = side.context.progress(now());
            }
        }
    }
}

fn lose_a_datagram_for(side: &Side) {
    eventually("a datagram comes", || side.socket().recv(&mut [0; 65_536]).is_ok());
}

#[test]
fn the_descriptor_and_the_deadline_are_enough_to_drive_a_device() {
    for batching in [true, false] {
        let mut options = without_thread(ipv4());
        options.batching = batching;
        let (mut a, mut b) = rc_pair(&options, &options);
        let data = pattern(1, REGION);
        a.store(&data);
        a.post(SendRequest::write(1, a.mr.slice(0, REGION as u32), b.remote));
        drive([&mut a, &mut b], |_, b| b.load(REGION - 64, 64) == data[REGION - 64..]);
        assert!(b.load(0, REGION) == data);

        // Only the deadline can repair the loss of a lone packet.
        let options = over_udp(options);
        let (mut a, mut b) = rc_pair(&options, &options);
        a.post(SendRequest::write(1, Payload::Inline(b"again"), b.remote));
        lose_a_datagram_for(&b);
        drive([&mut a, &mut b], |_, b| b.load(0, 5) == b"again");
        assert_ne!(a.counters().retransmits, 0);
    }
}

/// Else a loop that polls two queues could sleep on a completion that came to the first.
#[test]
fn without_the_thread_a_poll_leaves_packets_to_wake_the_event_loop() {
    let options = without_thread(ipv4());
    let (mut a, mut b) = rc_pair(&options, &options);
    let (other_cq, mut completions) = (b.context.create_cq(1).unwrap(), [Completion::default()]);
    b.post_receive(9, 0);
    a.post(SendRequest::send(1, Payload::EMPTY));
    let is_readable = |side: &Side| {
        let mut watched = [PollFd::from_borrowed_fd(side.context.descriptor(), PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    };
    eventually("the packet comes", || is_readable(&b));
    assert_eq!((b.context.poll_cq(other_cq, &mut completions), b.context.poll_event()), (Ok(0), Ok(None)));
    assert!(is_readable(&b));
    b.context.progress(types::Instant::default());
    assert_eq!(b.context.poll_cq(b.cq, &mut completions), Ok(1));
}

/// How a SEND ends whose ACK is lost, when the receiver closes as soon as it has the message.
fn after_a_lost_last_ack(linger: Duration, destroy_qp: bool, connection: &ConnectOptions) -> Status {
    let mut options = over_udp(without_thread(ipv4()));
    let sender = Side::open(&options, Transport::Rc);
    options.linger = linger;
    let (mut sender, mut receiver) = connect(sender, Side::open(&options, Transport::Rc), connection);
    receiver.post_receive(9, 4);
    sender.post(SendRequest::send(1, Payload::Inline(b"last")));
    receiver.success();
    eventually("the ACK is sent", || {
        receiver.context.progress(types::Instant::default());
        receiver.counters().packets_sent == 1
    });
    lose_a_datagram_for(&sender);
    if destroy_qp {
        receiver.context.destroy_qp(receiver.qp).unwrap();
    }
    let closing = std::thread::spawn(move || drop(receiver));
    if linger.is_zero() {
        // It looks for packets one last time, and must find none.
        eventually("the receiver closes", || closing.is_finished());
    }
    let status = sender.next().status;
    closing.join().unwrap();
    status
}

#[test]
fn a_closing_device_repeats_a_lost_last_ack() {
    assert_eq!(after_a_lost_last_ack(Duration::from_secs(2), false, &ConnectOptions::default()), Status::Success);
}

#[test]
fn it_does_so_for_a_destroyed_queue_pair_too() {
    assert_eq!(after_a_lost_last_ack(Duration::from_secs(2), true, &ConnectOptions::default()), Status::Success);
}

#[test]
fn without_lingering_that_send_fails() {
    assert_eq!(after_a_lost_last_ack(Duration::ZERO, false, &impatient(12)), Status::RetryExceeded);
}
