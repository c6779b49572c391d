//! Connections share a reactor, a thread and a device.

use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use verbcore::types::PortNumber;
use verbcore::{Connection, Device, Error, Options, Peer, Reactor, Via};

use crate::connection::{WAYS, call, listen, meeting, pair};
use crate::handshake::both;
use crate::process::{Child, count, status};
use crate::support::{PATIENCE, alone, pattern};

fn udp_port(connection: &Connection) -> u16 {
    connection.context().port(PortNumber::FIRST).unwrap().udp_port
}

/// `tests/host/run` makes it 10,000.
#[test]
fn idle_connections_take_one_thread_and_each_a_descriptor_and_little_address_space() {
    alone(&[], || {
        let total: usize = std::env::var("CONNECTIONS").map_or(500, |count| count.parse().unwrap());
        let limit = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
        let (mut options, before) =
            (Options::default(), (count("task"), count("fd"), status("VmSize"), status("RssAnon")));
        (options.device, options.timeout) = (verbcore::DeviceChoice::Soft, PATIENCE);
        let check_costs = |side: &str| {
            let (threads, descriptors) = (count("task"), count("fd") - before.1);
            let [space, resident] =
                [status("VmSize") - before.2, status("RssAnon") - before.3].map(|bytes| bytes / total);
            println!(
                "{side}: {total} connections, {descriptors} descriptors, each {space} B of address space and {resident} B resident"
            );
            assert!(descriptors <= total + 16 && space < 4 << 20);
            threads
        };
        let mut acceptor = listen(&options);
        let address = acceptor.address().to_string();
        let child = Child::start(|| {
            let connections: Vec<_> = (0..total).map(|_| Connection::connect(&address, &options).unwrap()).collect();
            assert_eq!(check_costs("caller"), 2);
            // Each has been kept alive by then.
            thread::sleep(Duration::from_millis(2500));
            connections
                .iter()
                .for_each(|connection| connection.send(b"still here").and_then(|()| connection.finish()).unwrap());
            connections.iter().for_each(|connection| connection.close().unwrap());
        });
        let connections: Vec<_> = (0..total).map(|_| acceptor.accept().unwrap()).collect();
        assert_eq!(check_costs("acceptor"), before.0 + 1);
        for connection in connections {
            assert_eq!(connection.receive().unwrap().unwrap(), b"still here");
            connection.close().unwrap();
        }
        assert!(child.succeeds());
    });
}

#[test]
fn an_acceptor_serves_all_its_callers_on_one_fixed_udp_port() {
    let (mut own, callers) = (meeting(Via::Tcp), meeting(Via::Tcp));
    // The first of the range is taken.
    let taken = UdpSocket::bind((own.address.ip(), 5000)).unwrap();
    own.udp_ports = Some(5000..=5001);
    let mut acceptor = listen(&own);
    let pairs = [(); 3].map(|()| call(&mut acceptor, &callers));
    assert!(
        pairs.iter().all(|(caller, accepted)| (udp_port(caller), udp_port(accepted)) == (udp_port(&pairs[0].0), 5001))
    );

    own.udp_ports = Some(5000..=5000);
    let mut acceptor = listen(&own);
    let refused = Connection::connect(&acceptor.address().to_string(), &callers).unwrap_err();
    for error in [refused, acceptor.accept().unwrap_err()] {
        assert!(error.to_string().contains("VERBCORE_UDP_PORT"), "{error}");
    }
    drop(taken);
}

#[test]
fn a_reactor_of_its_own_has_devices_of_its_own() {
    for via in WAYS {
        let (shared, mut own) = (meeting(via), meeting(via));
        own.reactor = Some(Reactor::new().unwrap());
        let mut acceptor = listen(&shared);
        let [(first, _a), (second, _b), (apart, _c)] =
            [&shared, &shared, &own].map(|options| call(&mut acceptor, options));
        assert!(first.reactor() == second.reactor() && Some(apart.reactor()) == own.reactor.as_ref());
        assert!(udp_port(&first) == udp_port(&second) && udp_port(&first) != udp_port(&apart));
    }
}

#[test]
fn hundreds_of_callers_that_have_the_key_and_say_nothing_delay_nobody() {
    let options = meeting(Via::Tcp);
    let mut acceptor = listen(&options);
    let address = acceptor.address().to_string();
    let silent: Vec<_> = (0..300).map(|_| Peer::connect(&address, &options).unwrap()).collect();
    let mut impatient = options.clone();
    // The silent ones have all the listener's patience, which is longer.
    impatient.timeout = PATIENCE / 2;
    let (a, b) = call(&mut acceptor, &impatient);
    assert_eq!(both(|| a.send(b"real").unwrap(), || b.receive()).1.unwrap().unwrap(), b"real");
    drop(silent);
}

#[test]
fn a_caller_that_fails_is_named_only_in_the_timeout_and_the_next_is_served() {
    let options = meeting(Via::Tcp);
    let (mut acceptor, mut broken) = (listen(&options), options.clone());
    broken.pcap = Some("/nonexistent/capture.pcap".into());
    assert!(matches!(Connection::connect(&acceptor.address().to_string(), &broken), Err(Error::Io { .. })));
    acceptor.set_timeout(Duration::ZERO);
    crate::support::eventually("the refusal is named", || match acceptor.accept() {
        Err(Error::Timeout { reason, .. }) => reason.contains("capture.pcap"),
        other => panic!("{other:?}"),
    });
    acceptor.set_timeout(PATIENCE);
    call(&mut acceptor, &options);
}

#[test]
fn a_send_with_no_memory_for_a_copy_is_refused_and_the_connection_goes_on() {
    alone(&[], || {
        let ((a, b), message) = (pair(&meeting(Via::Tcp)), vec![0; 512 << 20]);
        setrlimit(Resource::As, Rlimit { current: Some((status("VmSize") + (256 << 20)) as u64), maximum: None })
            .unwrap();
        assert!(a.send(&message).unwrap_err().to_string().contains("copy a message of 536870912 bytes"));
        a.send(b"short").unwrap();
        assert_eq!(b.receive().unwrap().unwrap(), b"short");
    });
}

#[test]
fn long_messages_of_several_threads_on_one_connection_stay_whole() {
    let ((a, b), lengths) = (pair(&meeting(Via::Tcp)), [3 << 20, 100, 300_000, 0]);
    let mut counts = [0; 4];
    thread::scope(|scope| {
        for (seed, length) in lengths.into_iter().enumerate() {
            let (a, message) = (&a, pattern(seed as u8, length));
            scope.spawn(move || (0..10).for_each(|_| a.send(&message).unwrap()));
        }
        for _ in 0..40 {
            let message = b.receive().unwrap().unwrap();
            let seed = lengths.iter().position(|length| *length == message.len()).unwrap();
            assert!(message == pattern(seed as u8, message.len()));
            counts[seed] += 1;
        }
    });
    assert_eq!(counts, [10; 4]);
    a.drain().unwrap();
}

#[test]
fn a_release_function_may_use_other_connections() {
    static OTHER: std::sync::OnceLock<(Connection, Connection)> = std::sync::OnceLock::new();
    fn release(_: std::ptr::NonNull<u8>, _: usize) {
        OTHER.get().unwrap().0.send(b"released").unwrap();
    }
    let (options, bytes) = (meeting(Via::Tcp), Vec::leak(vec![0u8; 64]));
    let ((a, _b), (_, other)) = (pair(&options), OTHER.get_or_init(|| pair(&options)));
    // SAFETY: the bytes are never freed, and nothing else uses them.
    #[allow(unsafe_code)]
    a.register(unsafe { verbcore::verbs::Memory::from_raw(std::ptr::NonNull::from(bytes).cast(), 64, Some(release)) })
        .unwrap();
    drop(a);
    assert_eq!(other.receive().unwrap().unwrap(), b"released");
}

#[test]
fn peers_that_do_not_read_stop_no_other_connection() {
    let mut options = meeting(Via::Tcp);
    // Few frames make nearly every message wait in the queue that the connections share.
    options.channel.frames = 1;
    let mut acceptor = listen(&options);
    let mut pairs: Vec<_> = (0..260).map(|_| call(&mut acceptor, &options)).collect();
    let counts = pairs.iter_mut().map(|(_, accepted)| {
        accepted.set_timeout(Duration::ZERO);
        (0..).take_while(|_| accepted.send(b"unread").is_ok()).count()
    });
    let counts: Vec<_> = counts.collect();
    assert!(counts[0] > 1024 && (1..10).contains(&counts[259]), "{counts:?}");
}

#[test]
fn a_burst_of_real_callers_pushes_none_of_them_out() {
    let mut options = meeting(Via::Tcp);
    (options.waits_for_listener, options.reactor) = (false, Some(Reactor::without_thread().unwrap()));
    // Nothing turns the acceptor until all have called.
    let (mut acceptor, mut callers) = (listen(&options), options.clone());
    callers.reactor = None;
    let start = || Connection::start_connect(&acceptor.address().to_string(), &callers).unwrap();
    let calls: Vec<_> = (0..350).map(|_| start()).collect();
    let _accepted: Vec<_> = calls.iter().map(|_| acceptor.accept().unwrap()).collect();
}
