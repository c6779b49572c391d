//! A channel to one peer, met in each way.

use std::io::{ErrorKind, Read, Write};
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use verbcore::channel::{self, Buffer, Channel, Layout, Liveness};
use verbcore::cm::Manager;
use verbcore::connect::{Reason, Role};
use verbcore::verbs::DropReason;
use verbcore::{
    Acceptor, Completion, ConnectOptions, Connection, Device, Error, Options, Peer, Transport, Via, allocate,
};

use crate::connecting;
use crate::handshake::both;
use crate::support::{MOMENT, PATIENCE, eventually, ipv4, options, pattern};

pub const WAYS: [Via; 2] = [Via::Tcp, Via::Cm];

pub fn meeting(via: Via) -> Options {
    let mut options = options(ipv4());
    options.via = via;
    options
}

pub fn listen(options: &Options) -> Acceptor {
    Acceptor::bind(&options.address.to_string(), options).unwrap()
}

pub fn call(acceptor: &mut Acceptor, options: &Options) -> (Connection, Connection) {
    let address = acceptor.address().to_string();
    both(|| Connection::connect(&address, options).unwrap(), || acceptor.accept().unwrap())
}

pub fn pair(options: &Options) -> (Connection, Connection) {
    call(&mut listen(options), options)
}

fn exchange_and_close(a: &Connection, b: &Connection) {
    let messages = [0, 1, 5000, 5 << 20, 3].map(|length| pattern(1, length));
    for (from, to) in [(a, b), (b, a)] {
        let send = || messages.iter().try_for_each(|message| from.send(message)).and_then(|()| from.finish()).unwrap();
        assert!(both(send, || std::iter::from_fn(|| to.receive().unwrap()).eq(messages.clone())).1);
    }
    both(|| a.close().unwrap(), || b.close().unwrap());
}

#[test]
fn messages_of_any_length_arrive_in_order_however_the_two_met() {
    for via in WAYS {
        let options = meeting(via);
        let mut acceptor = listen(&options);
        for (a, b) in [call(&mut acceptor, &options), call(&mut acceptor, &options)] {
            exchange_and_close(&a, &b);
        }
    }
    let (near, far) = UnixStream::pair().unwrap();
    let over = |stream, role| Connection::over(Peer::over(stream, role, &meeting(Via::Tcp)).unwrap()).unwrap();
    let (a, b) = both(|| over(near, Role::Caller), || over(far, Role::Listener));
    exchange_and_close(&a, &b);
}

#[test]
fn the_adapters_carry_a_stream_whose_end_is_not_a_failure() {
    for is_whole in [true, false] {
        let ((mut a, mut b), bytes, mut read) = (pair(&meeting(Via::Tcp)), pattern(2, 3 << 20), Vec::new());
        let write = || {
            a.send(&bytes[..10]).unwrap();
            a.write_all(&bytes[10..]).unwrap();
            if is_whole { a.close().unwrap() } else { drop(a) }
        };
        let (_, outcome) = both(write, || b.read_to_end(&mut read).and_then(|_| Ok(b.close()?)));
        assert_eq!(
            outcome.map_err(|error| error.kind()),
            if is_whole { Ok(()) } else { Err(ErrorKind::ConnectionAborted) }
        );
        assert!(if is_whole { read == bytes } else { bytes.starts_with(&read) });
    }
}

#[test]
fn registered_buffers_move_with_no_copy_and_a_wait_can_be_taken_up_again() {
    const LENGTH: usize = 8 << 20;
    let ((a, mut b), bytes) = (pair(&meeting(Via::Tcp)), pattern(3, LENGTH));
    let [source, target] = [&a, &b].map(|side| side.register(allocate(LENGTH).unwrap()).unwrap());
    a.context().clone().write_region(source, 0, &bytes).unwrap();
    a.send_from(Buffer::new(source, 0, LENGTH)).unwrap();
    assert!(matches!(b.receive_into(Buffer::new(target, 0, 10)), Err(Error::Channel(_))));

    b.set_timeout(Duration::from_micros(100));
    let outcome = std::iter::repeat_with(|| b.receive_into(Buffer::new(target, 0, LENGTH)))
        .find(|outcome| !matches!(outcome, Err(Error::Stalled { .. })));
    assert_eq!(outcome.unwrap().unwrap(), Some(LENGTH));
    a.drain().unwrap();
    assert!(b.context().clone().deregister(target).unwrap().as_slice() == bytes);
}

#[test]
fn a_peer_that_computes_is_stalled_and_not_dead() {
    let mut options = meeting(Via::Tcp);
    // Keep-alives are then frames, which only the peer's thread can answer.
    (options.channel.direct, options.channel.keep_alive, options.channel.timeout) = (false, MOMENT, 30 * MOMENT);
    let (mut a, b) = pair(&options);
    a.set_timeout(40 * MOMENT);
    a.send(b"unread").unwrap();
    assert!(matches!(a.drain(), Err(Error::Stalled { liveness: Some(Liveness::Stalled | Liveness::Silent), .. })));
    assert_eq!(b.receive().unwrap().unwrap(), b"unread");
    a.set_timeout(PATIENCE);
    a.drain().unwrap();
}

#[test]
fn a_slow_reader_stops_the_sender_and_loses_nothing() {
    let (mut a, b) = pair(&meeting(Via::Tcp));
    a.set_timeout(Duration::ZERO);
    let taken = (0..).take_while(|number| a.send(&pattern(*number, 1 << 20)).is_ok()).count() as u8;
    assert_eq!((taken, a.write(b"more").unwrap_err().kind()), (4, ErrorKind::WouldBlock));
    assert!((0..taken).all(|number| b.receive().unwrap() == Some(pattern(number, 1 << 20))));
}

#[test]
fn an_abort_brings_its_reason_and_a_close_refuses_to_drop_a_message() {
    let (a, b) = pair(&meeting(Via::Tcp));
    a.send(b"unread").unwrap();
    assert!(matches!(b.close(), Err(Error::Channel(_))));
    b.abort_with_code(28, "the disk is full");
    for error in [a.drain().unwrap_err(), a.send(b"more").unwrap_err(), a.close().unwrap_err()] {
        assert!(matches!(error, Error::Disconnected { reason: Reason::Closed, abort_code: Some(28), .. }), "{error}");
        assert!(error.to_string().contains("the disk is full"), "{error}");
    }
}

#[test]
fn another_thread_can_cancel_a_wait() {
    for via in WAYS {
        let options = meeting(via);
        let mut acceptor = listen(&options);
        let cancel_soon = |canceller: verbcore::Canceller| move || (thread::sleep(MOMENT), canceller.cancel());
        assert!(matches!(both(cancel_soon(acceptor.canceller()), || acceptor.accept()).1, Err(Error::Cancelled)));
        let (a, b) = call(&mut acceptor, &options);
        assert!(matches!(both(cancel_soon(b.canceller()), || b.receive()).1, Err(Error::Cancelled)));
        assert_eq!(both(|| a.send(b"later").unwrap(), || b.receive()).1.unwrap().unwrap(), b"later");
    }
}

/// Any packet keeps a wait awake.
#[test]
fn garbage_keeps_no_wait_from_its_timeout_its_cancellation_or_its_message() {
    let (a, mut b) = pair(&meeting(Via::Tcp));
    let target = UdpSocket::from(b.context().descriptor().try_clone_to_owned().unwrap()).local_addr().unwrap();
    let (stranger, is_over) = (UdpSocket::bind((target.ip(), 0)).unwrap(), AtomicBool::new(false));
    let babble = || {
        let start = Instant::now();
        while !is_over.load(Ordering::Relaxed) {
            assert!(start.elapsed() < PATIENCE / 2, "a wait has outlasted the garbage");
            stranger.send_to(&[7; 100], target).unwrap();
        }
    };
    both(babble, || {
        eventually("garbage arrives", || b.context().counters().unwrap().dropped(DropReason::BadIcrc) > 0);
        let canceller = b.canceller();
        assert!(matches!(
            both(|| (thread::sleep(MOMENT), canceller.cancel()), || b.receive()).1,
            Err(Error::Cancelled)
        ));
        assert_eq!(both(|| a.send(b"through").unwrap(), || b.receive()).1.unwrap().unwrap(), b"through");
        b.set_timeout(MOMENT);
        assert!(matches!(b.receive(), Err(Error::Stalled { .. })));
        is_over.store(true, Ordering::Relaxed);
    });
}

fn is_readable(connection: &Connection, within: Duration) -> bool {
    connecting::is_readable(connection.descriptor().unwrap(), within)
}

#[test]
fn an_event_loop_sleeps_on_the_descriptor() {
    for via in WAYS {
        let options = meeting(via);
        let mut acceptor = listen(&options);
        let [(a, mut b), (_other, mut idle)] = [(); 2].map(|()| call(&mut acceptor, &options));
        [&mut b, &mut idle].into_iter().for_each(|side| side.set_timeout(Duration::ZERO));
        for number in 0..20 {
            eventually("it falls quiet", || b.receive().is_err() && !is_readable(&b, Duration::ZERO));
            a.send(&[number]).unwrap();
            let message = std::iter::repeat_with(|| assert!(is_readable(&b, PATIENCE))).find_map(|()| {
                // Another connection of the same acceptor must not take the signal away.
                assert!(idle.receive().is_err() && is_readable(&b, Duration::ZERO));
                b.receive().ok()
            });
            assert_eq!(message, Some(Some(vec![number])));
        }
    }
}

#[test]
fn an_empty_write_sends_no_message_even_behind_one_that_waits() {
    let (mut a, b) = pair(&meeting(Via::Tcp));
    assert_eq!(a.write(b"").unwrap(), 0);
    a.send(b"only").unwrap();
    assert_eq!(a.write(b"").unwrap(), 0);
    a.finish().unwrap();
    assert_eq!([b.receive().unwrap(), b.receive().unwrap()], [Some(b"only".to_vec()), None]);
}

#[test]
fn a_drain_waits_for_written_bytes_too() {
    let (mut a, mut b) = pair(&meeting(Via::Tcp));
    a.write_all(b"few").unwrap();
    a.set_timeout(MOMENT);
    assert!(matches!(a.drain(), Err(Error::Stalled { .. })));
    b.read_exact(&mut [0; 3]).unwrap();
    a.set_timeout(PATIENCE);
    a.drain().unwrap();
}

#[test]
fn any_way_to_receive_takes_over_from_another_and_no_byte_is_lost() {
    const LENGTH: usize = 1 << 20;
    let mut options = meeting(Via::Tcp);
    // The message takes hundreds of round trips, so a call that does not wait gets only a part.
    options.channel = channel::ChannelOptions::new(1024, 4);
    let ((a, mut b), bytes) = (pair(&options), pattern(4, LENGTH));
    let (target, mut start) = (Buffer::new(b.register(allocate(LENGTH).unwrap()).unwrap(), 0, LENGTH), [0; 100]);
    a.send(&bytes).unwrap();
    b.read_exact(&mut start[..50]).unwrap();
    b.set_timeout(Duration::ZERO);
    assert!(matches!(b.receive(), Err(Error::Stalled { .. })));
    b.set_timeout(PATIENCE);
    b.read_exact(&mut start[50..]).unwrap();
    b.set_timeout(Duration::ZERO);
    assert!(matches!(b.receive_into(target), Err(Error::Stalled { .. })));
    assert!(matches!(b.receive(), Err(Error::Channel(_))));
    assert!(matches!(b.receive_into(Buffer { offset: 1, ..target }), Err(Error::Channel(_))));
    b.set_timeout(PATIENCE);
    assert_eq!(b.receive_into(target).unwrap(), Some(LENGTH - 100));
    let rest = b.context().clone().deregister(target.mr).unwrap();
    assert!([&start, &rest.as_slice()[..LENGTH - 100]].concat() == bytes);
}

#[test]
fn a_wrong_buffer_is_refused_and_the_connection_goes_on() {
    let (a, b) = pair(&meeting(Via::Tcp));
    let [own, foreign] = [&a, &b].map(|side| side.register(allocate(64).unwrap()).unwrap());
    for buffer in [Buffer::new(own, 1, 64), Buffer::new(foreign, 0, 1)] {
        assert!(matches!(a.send_from(buffer), Err(Error::Channel(_))));
    }
    exchange_and_close(&a, &b);
}

#[test]
fn a_dropped_acceptor_takes_no_caller_though_its_connections_live() {
    let options = meeting(Via::Cm);
    let mut acceptor = listen(&options);
    let ((a, b), address) = (call(&mut acceptor, &options), acceptor.address().to_string());
    let never_accepted = Connection::connect(&address, &options).unwrap();
    drop(acceptor);
    assert!(matches!(never_accepted.receive(), Err(Error::Disconnected { .. })));
    assert!(matches!(Connection::connect(&address, &options), Err(Error::Disconnected { reason: Reason::Denied, .. })));
    exchange_and_close(&a, &b);
}

#[test]
fn a_caller_with_the_key_that_leaves_or_strays_or_falls_silent_neither_fails_nor_delays_the_accept() {
    let (options, start) = (meeting(Via::Tcp), std::time::Instant::now());
    let mut acceptor = listen(&options);
    let address = acceptor.address().to_string();
    let callers = || {
        let [left, mut left_later, mut stray, silent] = [(); 4].map(|()| Peer::connect(&address, &options).unwrap());
        drop((left, left_later.open_device().unwrap(), left_later));
        stray.send(b"another program's first message").unwrap();
        (Connection::connect(&address, &options).unwrap(), stray, silent)
    };
    let ((a, _stray, _silent), b) = both(callers, || acceptor.accept().unwrap());
    drop(acceptor);
    assert!(start.elapsed() < PATIENCE / 2, "it waited for the silent one's deadline");
    exchange_and_close(&a, &b);
}

#[test]
fn an_acceptor_that_never_waits_can_be_polled() {
    for via in WAYS {
        let (options, mut accepted) = (meeting(via), Vec::new());
        let mut acceptor = listen(&options);
        let address = acceptor.address().to_string();
        acceptor.set_timeout(Duration::ZERO);
        let connect = || Connection::connect(&address, &options).unwrap();
        let poll = || {
            match acceptor.accept() {
                Ok(connection) => accepted.push(connection),
                Err(error) => assert!(matches!(error, Error::Timeout { .. }), "{error}"),
            }
            accepted.len() == 2
        };
        let ((first, second), ()) = both(|| both(connect, connect), || eventually("both are accepted", poll));
        first.send(b"one").and(second.send(b"two")).unwrap();
        let mut received: Vec<_> = accepted.iter().map(|side| side.receive().unwrap().unwrap()).collect();
        received.sort();
        assert_eq!(received, [b"one", b"two"]);
    }
}

#[test]
fn silent_callers_leave_a_process_with_few_descriptors_enough_for_a_real_peer() {
    crate::support::alone(&[], || {
        let limit = rustix::process::Rlimit { current: Some(128), maximum: Some(128) };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let options = meeting(Via::Tcp);
        let mut acceptor = listen(&options);
        let address = acceptor.address();
        let callers = || {
            // Their own ends are in this process too.
            let _silent = [(); 60].map(|()| std::net::TcpStream::connect(address).unwrap());
            Connection::connect(&address.to_string(), &options).unwrap()
        };
        let (a, b) = both(callers, || acceptor.accept().unwrap());
        exchange_and_close(&a, &b);
    });
}

/// Plays a hello to an acceptor, and then all that a real caller would do, until its channel fails.
fn replay(hello: &[u8], address: &str) {
    let options = meeting(Via::Cm);
    let (mut manager, address) = Manager::open_towards(address, 0, &options).unwrap();
    let (mut device, now) = (manager.context().clone(), Default::default());
    let layout = Layout::new(&options.channel, Transport::Rc, &device.info().capabilities).unwrap();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(layout.cq_depth()).unwrap());
    let qp = device.create_qp(&layout.qp_spec(pd, cq)).unwrap();
    let block = device.register(pd, allocate(layout.block_size()).unwrap(), layout.access()).unwrap();
    let mut channel = Channel::new(&device, &layout, qp, Buffer::new(block, 0, layout.block_size()), 0).unwrap();
    let id = manager.connect(address, qp, hello, &ConnectOptions::default()).unwrap();
    manager.wait_connected(id).unwrap();
    channel.start(&mut device, channel::Role::Initiator, layout.hello(), now).unwrap();
    eventually("the listener ends it", || {
        let mut completion = [Completion::default()];
        let (count, ending) = manager.wait_with(cq, &mut completion, MOMENT).unwrap();
        completion[..count].iter().for_each(|completion| channel.handle(&mut device, completion));
        ending.is_some()
    });
}

#[test]
fn through_a_connection_manager_a_peer_of_another_version_hears_both_versions() {
    let options = meeting(Via::Cm);
    let mut old = Manager::bind(&options.address.to_string(), 0, &options).unwrap();
    let address = old.address().to_string();
    let refuse = || {
        let call = old.wait_request().unwrap();
        // Version 1, a Reject for reason 2, from no attempt and to the caller's.
        let refusal = [&[1, 5, 2, 1][..], &[0; 12], &call.data[4..16], &[0; 28]].concat();
        old.reject(call.id, &refusal).map(|()| call.data)
    };
    let (error, call) = both(|| Connection::connect(&address, &options).unwrap_err(), refuse);
    assert!(error.to_string().contains("speaks handshake version 1, and this side version 2"), "{error}");

    let acceptor = Acceptor::bind(&options.address.to_string(), &options).unwrap();
    let (mut manager, address) = Manager::open_towards(&acceptor.address().to_string(), 0, &options).unwrap();
    let mut device = manager.context().clone();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(2).unwrap());
    let qp = device.create_qp(&verbcore::QpSpec::new(Transport::Rc, pd, cq, 1)).unwrap();
    let old_call = [&[1], &call.unwrap()[1..]].concat();
    manager.connect(address, qp, &old_call, &ConnectOptions::default()).unwrap();
    let Some(verbcore::cm::Event::Ended(ended)) = manager.wait(PATIENCE).unwrap() else { panic!("no refusal") };
    let refusal = String::from_utf8_lossy(&ended.data);
    assert!(refusal.contains("speaks handshake version 2, and this side version 1"), "{refusal}");
}

#[test]
fn a_recorded_hello_gives_no_connection_and_takes_no_place() {
    let mut options = meeting(Via::Cm);
    (options.key, options.max_peers) = (b"the job's key".to_vec(), 1);
    let mut recorder = Manager::bind(&options.address.to_string(), 0, &options).unwrap();
    let address = recorder.address().to_string();
    let record = || recorder.wait_request().and_then(|call| recorder.reject(call.id, b"no").map(|()| call.data));
    let hello = both(|| Connection::connect(&address, &options).unwrap_err(), record).1.unwrap();

    let mut acceptor = listen(&options);
    replay(&hello, &acceptor.address().to_string());
    let (a, b) = call(&mut acceptor, &options);
    exchange_and_close(&a, &b);
}

#[test]
fn a_wrong_key_is_named_and_the_acceptor_goes_on() {
    for via in WAYS {
        let options = meeting(via);
        let (mut acceptor, mut stranger) = (listen(&options), options.clone());
        stranger.key = b"another job".to_vec();
        let address = acceptor.address().to_string();
        let callers =
            || (Connection::connect(&address, &stranger).unwrap_err(), Connection::connect(&address, &options));
        let ((error, real), accepted) = both(callers, || acceptor.accept());
        assert!(error.to_string().contains("VERBCORE_KEY"), "{error}");
        exchange_and_close(&real.unwrap(), &accepted.unwrap());
    }
}
