//! Every operation, between two contexts, on each kind of link.

use verbcore::qp::{Path, QpAttrs, QpState};
use verbcore::types::{PortNumber, Psn, QKey};
use verbcore::verbs::{CompletionKind, Destination, Payload};
use verbcore::{ConnectOptions, Device, RecvRequest, SendRequest, Status, Transport};

use crate::support::{IPV6, PATIENCE, REGION, Side, connect, ipv4, options, pattern};

const SIZES: [usize; 6] = [0, 1, 4096, 4097, 65_536, 300_001];

/// Both families, with batching on both sides, on either, and on neither.
fn on_every_link(transport: Transport, test: impl Fn(Side, Side)) {
    for address in [ipv4(), IPV6] {
        for batching in [[true, true], [true, false], [false, true], [false, false]] {
            println!("on {address}, with batching {batching:?}");
            let [a, b] = batching.map(|batching| {
                let mut options = options(address);
                options.batching = batching;
                Side::open(&options, transport)
            });
            test(a, b);
        }
    }
}

fn on_every_connection(transport: Transport, test: impl Fn(&mut Side, &mut Side)) {
    on_every_link(transport, |a, b| {
        let (mut a, mut b) = connect(a, b, &ConnectOptions::default());
        test(&mut a, &mut b);
        assert_eq!((a.counters().link_errors, b.counters().link_errors), (0, 0));
    });
}

/// The operations that complete a receive.
fn deliver(a: &mut Side, b: &mut Side, size: usize) {
    let from = a.mr.slice(0, size as u32);
    for (seed, request, kind) in [
        (1, SendRequest::send(1, from), CompletionKind::Recv),
        (2, SendRequest::send(2, from).with_immediate(0x0102_0304), CompletionKind::Recv),
        (3, SendRequest::write(3, from, b.remote).with_immediate(7), CompletionKind::RecvWrite),
    ] {
        let data = pattern(seed, size);
        a.store(&data);
        b.post_receive(9, size as u32);
        a.run(request);
        let got = b.success();
        assert_eq!((got.id, got.kind, got.length, got.immediate), (9, kind, size as u32, request.immediate));
        assert!(b.load(0, size) == data, "{request:?}");
        assert_eq!(b.load(size, 8), [0; 8]);
    }
}

#[test]
fn rc_sends_and_writes_with_immediate_data() {
    on_every_connection(Transport::Rc, |a, b| SIZES.into_iter().for_each(|size| deliver(a, b, size)));
}

#[test]
fn rc_writes_and_reads() {
    on_every_connection(Transport::Rc, |a, b| {
        for size in SIZES {
            a.write_to(b, 1, size);
            a.read_from(b, 2, size);
        }
    });
}

#[test]
fn rc_atomics() {
    on_every_connection(Transport::Rc, |a, b| {
        b.store(&40u64.to_ne_bytes());
        let into = a.mr.slice(0, 8);
        for (request, old, new) in [
            (SendRequest::fetch_add(1, into, b.remote, 2), 40u64, 42u64),
            (SendRequest::compare_swap(2, into, b.remote, 41, 7), 42, 42),
            (SendRequest::compare_swap(3, into, b.remote, 42, 7), 42, 7),
        ] {
            a.run(request);
            assert_eq!([a.load(0, 8), b.load(0, 8)], [old.to_ne_bytes(), new.to_ne_bytes()]);
        }
    });
}

/// A short packet amid long ones must end a segmented send.
#[test]
fn rc_batch_of_mixed_sizes_lists_and_inline_data() {
    on_every_connection(Transport::Rc, |a, b| {
        let data = pattern(5, 20_000);
        a.store(&data);
        let halves = [b.mr.slice(100, 5000), b.mr.slice(10_000, 5000)];
        b.context.post_recv(b.qp, &[RecvRequest::new(9, &halves)]).unwrap();
        let list = [a.mr.slice(0, 3), a.mr.slice(3, 8997)];
        let requests = [
            SendRequest::write(1, Payload::Inline(b"inline"), b.remote).unsignalled(),
            SendRequest::send(2, &list).unsignalled(),
            SendRequest::write(3, a.mr.slice(0, 20_000), b.remote.plus(30_000)).fenced(),
        ];
        a.context.post_send(a.qp, &requests).unwrap();
        assert_eq!((a.success().id, b.success().length), (3, 9000));
        assert_eq!(b.load(0, 6), b"inline");
        assert!([b.load(100, 5000), b.load(10_000, 4000)].concat() == data[..9000]);
        assert!(b.load(30_000, 20_000) == data);
    });
}

#[test]
fn rc_write_outside_the_region_fails_and_tells_both_sides() {
    on_every_connection(Transport::Rc, |a, b| {
        a.post(SendRequest::write(1, a.mr.slice(0, 2), b.remote.plus(REGION as u64 - 1)));
        assert_eq!(a.next().status, Status::RemoteAccess);
        assert!(b.context.wait_event(PATIENCE).unwrap().is_some());
    });
}

#[test]
fn rc_with_a_traffic_class() {
    let mut marked = ConnectOptions::default();
    marked.traffic_class = 0x68;
    on_every_link(Transport::Rc, |a, b| {
        let (mut a, b) = connect(a, b, &marked);
        a.write_to(&b, 1, 65_536);
        assert_eq!(a.counters().link_errors, 0);
    });
}

/// Nothing repairs a loss, so each message fits the smallest socket buffer.
#[test]
fn uc_sends_and_writes() {
    on_every_connection(Transport::Uc, |a, b| SIZES[..5].iter().for_each(|size| deliver(a, b, *size)));
}

#[test]
fn ud_sends() {
    const KEY: QKey = QKey(0x1111);
    const ROUTE_HEADER: usize = 40;
    on_every_link(Transport::Ud, |mut a, mut b| {
        for side in [&mut a, &mut b] {
            let init = QpAttrs::init_ud(PortNumber::FIRST, 0, KEY);
            for step in [init, QpAttrs::to(QpState::Rtr), QpAttrs::rts(Psn::new(0))] {
                side.context.modify_qp(side.qp, &step).unwrap();
            }
        }
        let mut path = Path::new(a.gid(), b.gid().gid);
        path.udp_port = b.address().port();
        let [from, qpn] = [&a, &b].map(|side| side.context.query_qp(side.qp).unwrap().qpn);
        let destination = Destination { ah: a.context.create_ah(a.pd, &path).unwrap(), qpn, qkey: KEY };
        for size in [0, 1, 4096] {
            let data = pattern(4, size);
            a.store(&data);
            b.post_receive(9, 8192);
            a.run(SendRequest::send(1, a.mr.slice(0, size as u32)).to(destination));
            let got = b.success();
            assert_eq!((got.length as usize, got.source_qpn), (ROUTE_HEADER + size, Some(from)));
            assert!(b.load(ROUTE_HEADER, size) == data);
        }
    });
}
