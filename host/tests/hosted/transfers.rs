//! One-sided transfers, by READ and WRITE and through the sideband.

use std::time::Duration;

use verbcore::connect::Reason;
use verbcore::transfer::{Audience, Batch, Event, Pending, Piece, Region, TransferError};
use verbcore::verbs::{FileOffset, RegionSource};
use verbcore::{Access, Connection, Error, Node, Options, Result, Via, allocate};

use crate::connection::{call, listen, meeting, pair};
use crate::handshake::both;
use crate::node::{bind, deliver, introduce};
use crate::support::{eventually, over_udp, pattern};

const SIZE: usize = 4 << 20;
const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);
const WHOLE: Piece = Piece { local: 0, remote: 0, length: SIZE as u64 };

fn send_only() -> Options {
    let mut options = meeting(Via::Tcp);
    options.channel.direct = false;
    options
}

/// READ and WRITE, and the copies that stand for them.
fn both_paths() -> [Options; 2] {
    [meeting(Via::Tcp), send_only()]
}

fn filled(connection: &Connection, seed: u8, access: Access) -> Region {
    let region = connection.expose(allocate(SIZE).unwrap(), access).unwrap();
    connection.write_region(region, 0, &pattern(seed, SIZE)).unwrap();
    Region::from_bytes(&region.to_bytes()).unwrap()
}

fn bytes_of(connection: &Connection, region: Region) -> Vec<u8> {
    let mut bytes = vec![0; SIZE];
    connection.read_region(region, 0, &mut bytes).unwrap();
    bytes
}

/// A server and its clients, which know it as 0.
fn nodes<const CLIENTS: usize>(options: &Options) -> (Node, [Node; CLIENTS]) {
    let server = bind(0, options);
    let clients = std::array::from_fn(|place| bind(place as u32 + 1, options));
    clients.iter().for_each(|client| introduce(client, 0, &server));
    (server, clients)
}

fn expose(node: &Node, access: Access, audience: Audience) -> Region {
    node.expose(allocate(SIZE).unwrap(), access, audience).unwrap()
}

fn read(client: &Node, remote: Region, pieces: &[Piece]) -> Result<()> {
    let local = expose(client, Access::empty(), Audience::All);
    client.start_transfer(0.into(), &Batch::read(local, remote, pieces))?.wait()
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: Result<T>) -> TransferError {
    match outcome {
        Err(Error::Transfer(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// Thousands of pieces that do not overlap, of which one takes several requests.
fn scattered(seed: u64) -> Vec<Piece> {
    let (mut random, mut places) = (fastrand::Rng::with_seed(seed), (0..2048).collect::<Vec<u64>>());
    random.shuffle(&mut places);
    let piece =
        |(local, remote): (u64, u64)| Piece { local: local * 1024, remote: remote * 1024, length: random.u64(..=1024) };
    let long = Piece { local: 2 << 20, remote: (2 << 20) + 1, length: (2 << 20) - 1 };
    (0..).zip(places).map(piece).chain([long]).collect()
}

fn moved(mut to: Vec<u8>, from: &[u8], ranges: impl Iterator<Item = [u64; 3]>) -> Vec<u8> {
    for [target, source, length] in ranges.map(|range| range.map(|number| number as usize)) {
        to[target..][..length].copy_from_slice(&from[source..][..length]);
    }
    to
}

#[test]
fn scattered_pieces_move_both_ways_at_once_past_unread_messages_on_every_link() {
    let (tcp, mut tunnel, mut lossy, mut tiny) = (meeting(Via::Tcp), meeting(Via::Tcp), meeting(Via::Tcp), send_only());
    (tunnel.links.shm, tunnel.links.udp, lossy.faults.loss, lossy.faults.seed) = (false, false, 0.01, Some(1));
    (tiny.channel.frames, tiny.channel.frame_size) = (1, 512);
    let alike = [tcp.clone(), over_udp(tcp.clone()), tunnel, lossy, meeting(Via::Cm), send_only(), tiny];
    let ways = alike.map(|options| [options.clone(), options]).into_iter().chain([[tcp, send_only()]]);
    for (seed, [listener, caller]) in (0..).zip(ways) {
        let mut acceptor = listen(&listener);
        let address = acceptor.address().to_string();
        let (b, a) = both(|| acceptor.accept().unwrap(), || Connection::connect(&address, &caller).unwrap());
        [&a, &b].into_iter().for_each(|side| (0..100).for_each(|_| side.send(&[7; 20_000]).unwrap()));
        let [inbox, outbox, of_b] =
            [1, 2, 3].map(|seed| filled(&a, seed, if seed == 3 { BOTH } else { Access::empty() }));
        let [source, target, b_own] = [4, 5, 6].map(|seed| filled(&b, seed, BOTH));
        let pieces = scattered(seed);
        let started = [
            a.start_transfer(&Batch::read(inbox, source, &pieces)).unwrap(),
            a.start_transfer(&Batch::write(outbox, target, &pieces).with_notice(&pattern(9, 4096))).unwrap(),
            b.start_transfer(&Batch::read(b_own, of_b, &[WHOLE]).with_notice(b"")).unwrap(),
        ];

        assert!(b.next_notice().unwrap() == pattern(9, 4096));
        let written = pieces.iter().map(|piece| [piece.remote, piece.local, piece.length]);
        assert!(bytes_of(&b, target) == moved(pattern(5, SIZE), &pattern(2, SIZE), written), "way {seed}");
        assert_eq!(a.next_notice().unwrap(), b"");
        started.iter().for_each(|pending| pending.wait().unwrap());
        let read = pieces.iter().map(|piece| [piece.local, piece.remote, piece.length]);
        assert!(bytes_of(&a, inbox) == moved(pattern(1, SIZE), &pattern(4, SIZE), read), "way {seed}");
        assert!(bytes_of(&b, b_own) == pattern(3, SIZE));
        [&a, &b]
            .into_iter()
            .for_each(|side| (0..100).for_each(|_| assert_eq!(side.receive().unwrap().unwrap().len(), 20_000)));
        both(|| a.close().unwrap(), || b.close().unwrap());
        assert!(matches!(a.next_notice(), Err(Error::Disconnected { reason: Reason::Closed, .. })));
        assert!(b.withdraw(source).unwrap().as_slice() == pattern(4, SIZE));
    }
}

#[test]
fn a_withdrawal_fails_the_transfers_on_that_region_and_nothing_else() {
    for options in both_paths() {
        for (is_write, is_local) in [(false, false), (true, false), (false, true), (true, true)] {
            let (a, b) = pair(&options);
            let (local, remote, spare, other) =
                (filled(&a, 1, BOTH), filled(&b, 2, BOTH), filled(&a, 3, BOTH), filled(&b, 4, BOTH));
            let batch = if is_write { Batch::write } else { Batch::read };
            a.start_transfer(&batch(local, remote, &[WHOLE])).unwrap().wait().unwrap();
            // It would take minutes.
            let endless = vec![WHOLE; 100_000];
            let doomed = a.start_transfer(&batch(local, remote, &endless).with_notice(b"never")).unwrap();
            let behind = a.start_transfer(&Batch::read(spare, other, &[WHOLE]).with_notice(b"behind")).unwrap();

            let (owner, region, expected) = if is_local {
                (&a, local, TransferError::NoLocalRegion)
            } else {
                (&b, remote, TransferError::NoRemoteRegion)
            };
            assert_eq!(owner.withdraw(region).unwrap().len(), SIZE);
            assert_eq!([refusal(doomed.wait()), refusal(doomed.is_complete())], [expected; 2]);
            assert_eq!(refusal(a.start_transfer(&batch(local, remote, &[WHOLE])).and_then(|it| it.wait())), expected);
            assert_eq!(refusal(owner.withdraw(region)), TransferError::NoLocalRegion);
            behind.wait().unwrap();
            assert!(b.next_notice().unwrap() == b"behind" && bytes_of(&a, spare) == pattern(4, SIZE));
            both(|| a.close().unwrap(), || b.close().unwrap());
        }
    }
}

#[test]
fn a_peer_that_does_not_answer_holds_a_withdrawal_up_only_for_the_peer_timeout() {
    let (mut options, mut asleep) = (meeting(Via::Tcp), meeting(Via::Tcp));
    options.peer_timeout = Duration::from_millis(600);
    asleep.progress_thread = false;
    asleep.reactor = verbcore::Reactor::without_thread().ok();
    let (mut server, client) = (bind(0, &options), bind(1, &asleep));
    introduce(&client, 0, &server);
    let region = expose(&server, BOTH, Audience::All);
    read(&client, region, &[WHOLE]).unwrap();
    server.set_timeout(Duration::from_millis(20));
    assert!(matches!(server.withdraw(region), Err(Error::Stalled { .. })));
    assert_eq!(refusal(server.read_region(region, 0, &mut [0])), TransferError::NoLocalRegion);
    eventually("the memory is back", || server.withdraw(region).is_ok());
}

#[test]
fn a_description_gives_nothing_that_its_owner_has_not() {
    for options in both_paths() {
        let (server, [friend, other]) = nodes(&options);
        let (private, local_only) = (
            expose(&server, Access::REMOTE_READ, Audience::Only(1.into())),
            expose(&server, Access::empty(), Audience::All),
        );
        read(&friend, private, &[WHOLE]).unwrap();
        assert_eq!(refusal(read(&other, private, &[WHOLE])), TransferError::NoRemoteRegion);

        let forged = |region: Region| {
            let mut bytes = region.to_bytes();
            (bytes[7], bytes[16]) = (BOTH.bits() as u8, 1);
            Region::from_bytes(&bytes).unwrap()
        };
        assert_eq!(refusal(read(&friend, forged(local_only), &[WHOLE])), TransferError::NoRemoteRegion);
        let (beyond, end, length) = ([Piece { remote: 1, ..WHOLE }], SIZE as u64 + 1, SIZE as u64);
        for description in [private, forged(private)] {
            assert_eq!(refusal(read(&friend, description, &beyond)), TransferError::RemoteRange { end, length });
            let own = expose(&friend, BOTH, Audience::All);
            let start = |batch| friend.start_transfer(0.into(), &batch).and_then(|pending| pending.wait());
            assert_eq!(
                refusal(start(Batch::write(own, description, &[WHOLE]))),
                TransferError::Forbidden(Access::REMOTE_WRITE)
            );
            let beyond = [Piece { local: 1, ..WHOLE }];
            assert_eq!(
                refusal(start(Batch::read(forged(own), description, &beyond))),
                TransferError::LocalRange { end, length }
            );
            assert_eq!(refusal(start(Batch::read(description, own, &[WHOLE]))), TransferError::NoLocalRegion);
        }
        friend.disconnect(0.into()).unwrap();
        read(&friend, private, &[WHOLE]).unwrap();
        deliver(&other, 0, &server, b"still well");
    }
}

#[test]
fn a_region_of_one_connection_is_unknown_to_the_acceptors_others() {
    let options = meeting(Via::Tcp);
    let mut acceptor = listen(&options);
    let [(_firsts_caller, first), (callers_end, second)] = [(); 2].map(|()| call(&mut acceptor, &options));
    let (region, local) = (filled(&first, 1, BOTH), filled(&callers_end, 2, BOTH));
    let pending = callers_end.start_transfer(&Batch::read(local, region, &[WHOLE])).unwrap();
    assert_eq!(refusal(pending.wait()), TransferError::NoRemoteRegion);
    assert_eq!(refusal(second.withdraw(region)), TransferError::NoLocalRegion);
}

#[test]
fn bad_descriptions_and_batches_are_refused() {
    let (a, b) = pair(&meeting(Via::Tcp));
    let (local, remote) = (filled(&a, 1, BOTH), filled(&b, 2, BOTH));
    let good = remote.to_bytes();
    let spoilt =
        (0..8).map(|place| good.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == place) << 7).collect());
    for bytes in spoilt.chain([vec![], good[..23].to_vec(), good.repeat(2)]) {
        assert_eq!(refusal(Region::from_bytes(&bytes)), TransferError::BadDescription);
    }
    let (end, length) = (u64::MAX, SIZE as u64);
    let start = |piece| a.start_transfer(&Batch::read(local, remote, &[piece]));
    assert_eq!(refusal(start(Piece { local: u64::MAX, ..WHOLE })), TransferError::LocalRange { end, length });
    assert_eq!(refusal(start(Piece { remote: u64::MAX - 1, ..WHOLE })), TransferError::RemoteRange { end, length });
    assert_eq!(refusal(a.write_region(local, u64::MAX, b"x")), TransferError::LocalRange { end, length });
    let long = Batch::read(local, remote, &[]).with_notice(&[0; Batch::LONGEST_NOTICE + 1]);
    assert_eq!(refusal(a.start_transfer(&long)), TransferError::NoticeTooLong(4097));
}

#[test]
#[allow(unsafe_code)]
fn memory_that_cannot_be_touched_or_written_is_refused_where_it_would_be() {
    static CONSTANT: [u8; 8] = *b"constant";
    // SAFETY: no device here registers a dmabuf, and the constant is never written.
    let (dmabuf, read_only) = unsafe {
        let dmabuf = || RegionSource::dmabuf(FileOffset { descriptor: 0, offset: 0 }, SIZE);
        (dmabuf, || RegionSource::read_only(std::ptr::NonNull::from(&CONSTANT).cast(), 8))
    };
    let (a, b) = pair(&send_only());
    let refused = a.expose(dmabuf(), BOTH).unwrap_err();
    assert!(refused.to_string().contains("this kind of memory"), "{refused}");
    assert_eq!(a.expose(read_only(), BOTH).unwrap_err().to_string(), TransferError::ReadOnly.to_string());
    let (constant, remote) = (a.expose(read_only(), Access::REMOTE_READ).unwrap(), filled(&b, 1, BOTH));
    let eight = [Piece { length: 8, ..WHOLE }];
    assert_eq!(refusal(a.write_region(constant, 0, b"x")), TransferError::ReadOnly);
    assert_eq!(refusal(a.start_transfer(&Batch::read(constant, remote, &eight))), TransferError::ReadOnly);
    a.start_transfer(&Batch::write(constant, remote, &eight)).unwrap().wait().unwrap();
    assert_eq!(bytes_of(&b, remote)[..8], CONSTANT);
}

#[test]
fn events_say_who_has_come_and_gone_and_unread_notices_hold_their_senders_back() {
    const NOTICES: u32 = 4096 + 200;
    let (server, [early, late]) = nodes(&meeting(Via::Tcp));
    deliver(&early, 0, &server, b"before anybody asked");
    let region = expose(&server, BOTH, Audience::All);
    let local = expose(&late, Access::empty(), Audience::All);
    let start = |number: u32| {
        late.start_transfer(0.into(), &Batch::read(local, region, &[]).with_notice(&number.to_be_bytes()))
    };
    let started: Vec<Pending> = (0..NOTICES).map(|number| start(number).unwrap()).collect();
    started[4095].wait().unwrap();
    assert!(matches!(started[4096].wait_within(Duration::from_millis(30)), Err(Error::Stalled { .. })));

    assert_eq!([(); 2].map(|()| server.next_event().unwrap()), [1, 2].map(|rank| Event::Connected(rank.into())));
    for number in 0..NOTICES {
        assert_eq!(server.next_event().unwrap(), Event::Notice(2.into(), number.to_be_bytes().into()));
    }
    started.iter().for_each(|pending| pending.wait().unwrap());
    drop(early);
    assert_eq!(server.next_event().unwrap(), Event::Disconnected(1.into(), Reason::Closed));
}

#[test]
fn the_end_of_either_side_fails_a_transfer_and_frees_its_regions() {
    for options in both_paths() {
        for ending in 0..3 {
            let (a, b) = pair(&options);
            let (local, remote) = (filled(&a, 1, BOTH), filled(&b, 2, BOTH));
            a.start_transfer(&Batch::read(local, remote, &[WHOLE])).unwrap().wait().unwrap();
            let pending = a.start_transfer(&Batch::read(local, remote, &vec![WHOLE; 100_000])).unwrap();
            match ending {
                0 => drop(a),
                1 => {
                    b.abort_with_code(7, "enough");
                    assert!(matches!(pending.wait(), Err(Error::Disconnected { abort_code: Some(7), .. })));
                    assert_eq!([a.withdraw(local).unwrap().len(), b.withdraw(remote).unwrap().len()], [SIZE; 2]);
                }
                _ => {
                    drop(b);
                    assert!(pending.wait().is_err() && a.withdraw(local).is_ok());
                }
            }
            assert!(matches!(pending.wait(), Err(Error::Disconnected { .. })));
        }
    }
}

#[test]
fn a_transfer_to_a_peer_that_is_not_there_fails_with_the_attempts() {
    let mut options = meeting(Via::Tcp);
    options.timeout = Duration::from_millis(300);
    let (server, [client]) = nodes(&options);
    let (region, local) = (expose(&server, BOTH, Audience::All), expose(&client, BOTH, Audience::All));
    drop(server);
    let pending = client.start_transfer(0.into(), &Batch::read(local, region, &[WHOLE])).unwrap();
    assert!(matches!(pending.wait_within(Duration::from_secs(30)), Err(Error::Disconnected { .. })));
}

#[test]
fn polling_alone_moves_a_transfer_where_there_is_no_thread() {
    let mut options = meeting(Via::Tcp);
    options.progress_thread = false;
    options.reactor = verbcore::Reactor::without_thread().ok();
    let (server, [client]) = nodes(&options);
    let (region, local) = (expose(&server, BOTH, Audience::All), expose(&client, BOTH, Audience::All));
    server.write_region(region, 5, b"polled").unwrap();
    let pending = client.start_transfer(0.into(), &Batch::read(local, region, &[WHOLE])).unwrap();
    eventually("it is complete", || pending.is_complete().unwrap());
    assert_eq!(&client.withdraw(local).unwrap().as_slice()[5..11], b"polled");
}

#[tokio::test]
async fn a_connections_transfer_its_notice_and_its_withdrawal_are_futures() {
    let (a, b) = pair(&meeting(Via::Tcp));
    let (local, remote) = (filled(&a, 1, Access::empty()), filled(&b, 2, BOTH));
    let [a, b] = [a, b].map(verbcore::tokio::Connection::from);
    let batch = Batch::write(local, remote, &[WHOLE]).with_notice(b"there");
    assert_eq!(tokio::try_join!(b.next_notice(), a.transfer(&batch)).unwrap().0, b"there");
    assert!(b.withdraw(remote).await.unwrap().as_slice() == pattern(1, SIZE));
}

#[test]
#[cfg(target_os = "linux")]
fn a_forked_child_cannot_poll_or_withdraw_and_leaves_the_parents_transfers_unharmed() {
    crate::support::alone(&[], || {
        let (a, b) = pair(&meeting(Via::Tcp));
        let (local, remote) = (filled(&a, 1, BOTH), filled(&b, 2, BOTH));
        let pending = a.start_transfer(&Batch::read(local, remote, &[WHOLE])).unwrap();
        assert!(crate::process::in_a_child(|| {
            for outcome in [pending.is_complete().map(drop), pending.wait(), a.withdraw(local).map(drop)] {
                assert!(matches!(outcome, Err(Error::Verbs(error)) if error.cause() == verbcore::verbs::Cause::Forked));
            }
        }));
        pending.wait().unwrap();
        assert!(bytes_of(&a, local) == pattern(2, SIZE));
    });
}
