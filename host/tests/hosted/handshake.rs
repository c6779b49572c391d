//! Meeting a peer over TCP, and every way in which that fails.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use verbcore::connect::{Agreement, FrameHeader, HandshakeError, Hello, Proof, Role};
use verbcore::types::Mtu;
use verbcore::{ConnectOptions, Error, Listener, Options, Peer, Result, Transport};

use crate::support::{MOMENT, PATIENCE, Side, ipv4, options};

const SHORT: Duration = Duration::from_millis(200);
const FROM_THE_FUTURE: &[u8] = b"verbcore\0\x03\0\x040123456789abcdef";

fn keyed(key: &str) -> Options {
    let mut options = options(ipv4());
    options.key = key.into();
    options
}

fn hasty() -> Options {
    let mut options = keyed("");
    options.timeout = SHORT;
    options
}

fn listen(options: &Options) -> Listener {
    Listener::bind("127.0.0.1:0", options).unwrap()
}

fn call(address: SocketAddr, options: Options) -> JoinHandle<Result<Peer>> {
    thread::spawn(move || Peer::connect(&address.to_string(), &options))
}

fn meet(listener: &mut Listener, key: &str) -> (Peer, Peer) {
    let calling = call(listener.address(), keyed(key));
    (listener.accept().unwrap(), calling.join().unwrap().unwrap())
}

/// A port that refuses calls, and that nobody else can take.
fn reserved_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::new(ipv4(), 0).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// How a call ends when the other side sends `greeting`, and hangs up after reading ours.
fn call_one_who_says(greeting: &[u8]) -> Error {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let calling = call(server.local_addr().unwrap(), keyed(""));
    let (mut stream, _) = server.accept().unwrap();
    stream.write_all(greeting).unwrap();
    stream.read_exact(&mut [0; Hello::LENGTH]).unwrap();
    drop(stream);
    calling.join().unwrap().unwrap_err()
}

/// A peer, and the bare stream of its other side after the proofs.
fn peer_and_stream(options: &Options) -> (Peer, TcpStream) {
    let mut listener = listen(options);
    let mut stream = TcpStream::connect(listener.address()).unwrap();
    let accepting = thread::spawn(move || listener.accept_within(PATIENCE).unwrap());
    let (ours, mut theirs) = (Hello::new([1; 16]), [0; Hello::LENGTH]);
    stream.read_exact(&mut theirs).unwrap();
    let proof = Proof::new(b"", Role::Caller, &ours, &Hello::parse(&theirs).unwrap().unwrap());
    stream.write_all(&[&ours.as_bytes()[..], &proof.0].concat()).unwrap();
    stream.read_exact(&mut [0; Proof::LENGTH]).unwrap();
    (accepting.join().unwrap(), stream)
}

/// What the listener says when it next times out after refusing someone.
fn refusal(listener: &mut Listener) -> String {
    let start = Instant::now();
    loop {
        let text = listener.accept_within(MOMENT).unwrap_err().to_string();
        if text.contains("was refused") || start.elapsed() > PATIENCE {
            return text;
        }
    }
}

fn connect_qp(peer: &mut Peer, transport: Transport, options: &ConnectOptions) -> Result<(Side, Agreement)> {
    let mut side = Side::on(peer.open_device()?, transport, 1 << 16);
    peer.connect_qp(&mut side.context, side.qp, options).map(|agreement| (side, agreement))
}

pub fn both<A: Send, B>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (a, b) = (scope.spawn(a), b());
        (a.join().unwrap(), b)
    })
}

#[test]
fn it_connects_queue_pairs_that_move_data() {
    let (usual, mut modest) = (ConnectOptions::default(), ConnectOptions::default());
    (modest.max_mtu, modest.max_rd_atomic) = (Mtu::B512, 2);
    for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0", "localhost:0"] {
        let mut listener = Listener::bind(address, &keyed("job")).unwrap();
        let (mut a, mut b) = meet(&mut listener, "job");
        let (a, b) = both(|| connect_qp(&mut a, Transport::Rc, &usual), || connect_qp(&mut b, Transport::Rc, &modest));
        let ((mut a, ours), (mut b, theirs)) = (a.unwrap(), b.unwrap());
        assert_eq!((ours.mtu, ours.max_rd_atomic, ours.peer.to_bytes()), (Mtu::B512, 2, theirs.local.to_bytes()));
        assert_eq!(a.address().ip(), listener.address().ip());
        a.write_to(&b, 1, 10_000);
        b.read_from(&mut a, 2, 10_000);
    }
}

#[test]
fn the_caller_may_start_first() {
    let (reservation, address) = reserved_port();
    let calling = call(address, keyed(""));
    thread::sleep(SHORT);
    drop(reservation);
    let mut listener = Listener::bind(&address.to_string(), &keyed("")).unwrap();
    listener.accept().unwrap().send(b"late").unwrap();
    assert_eq!(calling.join().unwrap().unwrap().receive().unwrap(), b"late");
}

#[test]
fn a_wrong_key_is_told_to_both_and_the_listener_goes_on() {
    let mut listener = listen(&keyed("job"));
    for key in ["other", ""] {
        let calling = call(listener.address(), keyed(key));
        assert!(refusal(&mut listener).contains("a different job key"));
        assert!(matches!(calling.join().unwrap(), Err(Error::Handshake { error: HandshakeError::WrongKey, .. })));
    }
    meet(&mut listener, "job");
}

#[test]
fn a_listener_refuses_a_stranger_or_another_version_and_goes_on() {
    let mut listener = listen(&keyed(""));
    for (greeting, cause) in
        [(&b"GET /"[..], "not a verbcore program"), (FROM_THE_FUTURE, "version 4, and this side version 2")]
    {
        let mut stream = TcpStream::connect(listener.address()).unwrap();
        stream.write_all(greeting).unwrap();
        assert!(refusal(&mut listener).contains(cause));
    }
    drop(TcpStream::connect(listener.address()).unwrap());
    meet(&mut listener, "");
}

#[test]
fn silent_callers_do_not_delay_a_real_peer() {
    let mut listener = listen(&keyed(""));
    let mut silent = [(); 20].map(|()| TcpStream::connect(listener.address()).unwrap());
    silent[0].write_all(b"verb").unwrap();
    let start = Instant::now();
    let (accepted, _) = meet(&mut listener, "");
    assert!(start.elapsed() < PATIENCE);
    assert!(silent.iter().all(|stream| stream.local_addr().unwrap() != accepted.peer_address().unwrap()));
}

#[test]
fn a_caller_names_what_is_wrong_with_the_other_side() {
    assert!(matches!(call_one_who_says(b"SSH-2.0"), Error::Handshake { error: HandshakeError::NotVerbcore, .. }));
    let version = HandshakeError::Version { oldest: 3, newest: 4 };
    assert!(matches!(call_one_who_says(FROM_THE_FUTURE), Error::Handshake { error, .. } if error == version));
    let hello = Hello::new([1; 16]);
    for length in [0, 10, Hello::LENGTH] {
        assert!(matches!(call_one_who_says(&hello.as_bytes()[..length]), Error::Closed { .. }));
    }
}

#[test]
fn every_step_has_a_deadline() {
    let times_out = |cause: &str, step: &mut dyn FnMut() -> Error| {
        let (start, error) = (Instant::now(), step());
        assert!(matches!(error, Error::Timeout { after: SHORT, .. }) && error.to_string().contains(cause), "{error}");
        assert!((SHORT..PATIENCE).contains(&start.elapsed()));
    };
    let ((_reservation, absent), mut deaf) = (reserved_port(), listen(&hasty()));
    times_out("nobody listens", &mut || Peer::connect(&absent.to_string(), &hasty()).unwrap_err());
    times_out("no peer connected", &mut || deaf.accept().unwrap_err());
    times_out("did not answer", &mut || Peer::connect(&deaf.address().to_string(), &hasty()).unwrap_err());

    let (mut peer, _silent) = peer_and_stream(&hasty());
    times_out("did not answer", &mut || peer.receive().unwrap_err());
    times_out("did not answer", &mut || connect_qp(&mut peer, Transport::Rc, &Default::default()).err().unwrap());
    let message = vec![0; FrameHeader::MAX_BODY];
    times_out("did not read", &mut || (0..1000).find_map(|_| peer.send(&message).err()).unwrap());
}

#[test]
fn a_port_in_use_or_a_bad_address_is_named() {
    let holder = listen(&keyed(""));
    let taken = Listener::bind(&holder.address().to_string(), &keyed(""));
    assert!(matches!(taken, Err(Error::Io { error, .. }) if error.kind() == ErrorKind::AddrInUse));
    assert!(matches!(Listener::bind("127.0.0.1:65536", &keyed("")), Err(Error::Setting { .. })));
    assert!(matches!(Peer::connect("", &keyed("")), Err(Error::Setting { .. })));
}

#[test]
fn a_peer_that_dies_part_way_is_an_error() {
    for last_words in [&[][..], &[5, 0], &[5, 0, 0, 39, 2]] {
        let (mut peer, mut stream) = peer_and_stream(&keyed(""));
        stream.write_all(last_words).unwrap();
        drop(stream);
        assert!(matches!(connect_qp(&mut peer, Transport::Rc, &Default::default()), Err(Error::Closed { .. })));
        assert!(matches!(peer.receive_within(PATIENCE), Err(Error::Closed { .. })));
    }
}

#[test]
fn a_malformed_or_unexpected_frame_is_refused() {
    for (frames, expected) in [
        (&[99, 0, 0, 0][..], HandshakeError::Malformed),
        (&[1, 0xff, 0xff, 0xff], HandshakeError::Malformed),
        (&[5, 0, 0, 1, 2], HandshakeError::Malformed),
        (&[4, 0, 0, 0].repeat(65), HandshakeError::OutOfStep),
        (&[7, 0, 0, 0], HandshakeError::OutOfStep),
    ] {
        let (mut peer, mut stream) = peer_and_stream(&keyed(""));
        stream.write_all(frames).unwrap();
        let outcome = connect_qp(&mut peer, Transport::Rc, &Default::default());
        assert!(matches!(outcome, Err(Error::Handshake { error, .. }) if error == expected), "{frames:?}");
    }
}

#[test]
fn a_wait_that_times_out_loses_no_part_of_a_message() {
    let (mut peer, mut stream) = peer_and_stream(&keyed(""));
    for byte in [4, 0, 0, 2, b'h', b'i'] {
        assert_eq!(peer.receive_within(Duration::from_millis(5)).unwrap(), None);
        stream.write_all(&[byte]).unwrap();
    }
    assert_eq!(peer.receive_within(Duration::MAX).unwrap().unwrap(), b"hi");
}

#[test]
fn messages_have_up_to_a_mebibyte() {
    let (mut a, mut b) = meet(&mut listen(&keyed("")), "");
    assert!(matches!(a.send(&vec![0; (1 << 20) + 1]), Err(Error::Verbs(_))));
    for message in [vec![], vec![7; 1 << 20]] {
        assert!(both(|| a.send(&message).unwrap(), || b.receive().unwrap()).1 == message);
    }
}

#[test]
fn a_reason_arrives_as_one_short_line() {
    let (mut a, mut b) = meet(&mut listen(&keyed("")), "");
    let long = "é".repeat(FrameHeader::MAX_BODY);
    for (sent, shown) in [("no\nroom\x1b[2J", "no?room?[2J"), (&long, &long[..1000])] {
        let (_, outcome) = both(|| a.reject(sent).unwrap(), || b.receive());
        assert!(matches!(outcome, Err(Error::Rejected { reason, .. }) if reason == shown));
    }
}

#[test]
fn a_failure_reaches_the_other_side_and_leaves_the_stream_usable() {
    let (mut a, mut b) = meet(&mut listen(&keyed("")), "");
    let usual = ConnectOptions::default();
    let (rc, uc) = both(|| connect_qp(&mut a, Transport::Rc, &usual), || connect_qp(&mut b, Transport::Uc, &usual));
    for outcome in [rc, uc] {
        assert!(outcome.err().unwrap().to_string().contains("different transports"));
    }

    let (ours, theirs) =
        both(|| connect_qp(&mut a, Transport::Uc, &usual), || connect_qp(&mut b, Transport::Uc, &usual));
    let ((mut used, _), _) = (ours.unwrap(), theirs.unwrap());
    let mut new = Side::open(&keyed(""), Transport::Uc);
    let (ours, theirs) =
        both(|| a.connect_qp(&mut used.context, used.qp, &usual), || b.connect_qp(&mut new.context, new.qp, &usual));
    let cause = ours.unwrap_err().to_string();
    assert!(cause.contains("connected before"));
    assert!(matches!(theirs, Err(Error::Rejected { reason, .. }) if reason == cause));
}
