//! Who gets which status when an RC request fails, and how the queues are flushed.

use PacketKind::{ReadRequest, Send, Write};
use Position::{First, Last, Middle, Only};

use crate::harness::*;

/// Runs request 0 into a fatal NAK, and checks that both sides fail.
#[track_caller]
fn assert_refused(a: &mut Node, b: &mut Node, request: SendRequest<'_>, syndrome: u8, status: Status) {
    a.post(request);
    let carried = exchange(a, b);
    assert_eq!(carried.last().unwrap().headers().aeth.unwrap().syndrome.to_byte(), syndrome);
    assert_eq!(a.outcomes(), [(0, status)]);
    assert_eq!((a.state(), b.state()), (QpState::Error, QpState::Error));
}

/// A WRITE, a READ and an atomic of the same eight bytes, with the right that each needs.
fn remote_operations(a: &Node, remote: RemoteAddress) -> [(SendRequest<'static>, Access); 3] {
    [
        (SendRequest::write(0, a.at(0, 8), remote), Access::REMOTE_WRITE),
        (SendRequest::read(0, a.at(0, 8), remote), Access::REMOTE_READ),
        (SendRequest::fetch_add(0, a.at(0, 8), remote, 1), Access::REMOTE_ATOMIC),
    ]
}

#[test]
fn a_wrong_key_range_right_or_domain_is_a_remote_access_error() {
    for operation in 0..3 {
        for mistake in ["key", "past the end", "before the start", "far away", "right", "domain", "deregistered"] {
            let (mut a, mut b) = pair();
            let needed = remote_operations(&a, RemoteAddress::default())[operation].1;
            let access = if mistake == "right" { Access::all() - needed } else { Access::all() };
            if mistake == "domain" {
                b.pd = b.create_pd().unwrap();
            }
            let (mr, mut remote) = b.extra_region(access);
            match mistake {
                "key" => remote.key.0 ^= 1 << 31,
                "past the end" => remote.address += 1024,
                "before the start" => remote.address -= 8,
                "far away" => remote.address = u64::MAX - 7,
                "deregistered" => drop(b.deregister(mr).unwrap()),
                _ => {}
            }
            let request = remote_operations(&a, remote)[operation].0;
            assert_refused(&mut a, &mut b, request, 0x62, Status::RemoteAccess);
            assert_eq!(b.events(), [Event::QpAccessViolation(b.qp)]);
            assert_eq!(b.count().dropped(DropReason::AccessDenied), 1);
            assert!(a.is_untouched() && b.deregister(mr).into_iter().all(|memory| memory.as_slice() == [0; 1024]));
        }
    }
}

#[test]
fn a_write_that_would_overrun_its_region_writes_nothing() {
    let (mut a, mut b) = pair();
    let request = SendRequest::write(0, a.at(0, 600), b.remote(REGION - 599));
    assert_refused(&mut a, &mut b, request, 0x62, Status::RemoteAccess);
    assert!(b.is_untouched());
}

#[test]
fn a_refused_write_with_immediate_data_fails_its_receive() {
    let (mut a, mut b) = pair();
    b.receive(5, 0, 0);
    let request = SendRequest::write(0, a.at(0, 8), b.remote(REGION)).with_immediate(1);
    assert_refused(&mut a, &mut b, request, 0x62, Status::RemoteAccess);
    assert_eq!((b.outcomes(), b.events()), (vec![(5, Status::LocalAccess)], vec![]));
}

#[test]
fn a_send_larger_than_its_receive_is_a_local_length_error_there() {
    for room in [0, 255, 256, 599] {
        let (mut a, mut b) = pair();
        b.receive(5, 0, room);
        b.receive(6, 1000, 600);
        let request = SendRequest::send(0, a.at(0, 600));
        assert_refused(&mut a, &mut b, request, 0x61, Status::RemoteInvalidRequest);
        assert_eq!(b.outcomes(), [(5, Status::LocalLength), (6, Status::Flushed)]);
        assert_eq!(b.count().dropped(DropReason::ReceiveTooSmall), 1);
        assert_eq!(b.bytes(room as usize, 2000), b.original[room as usize..][..2000]);
    }
}

#[test]
fn an_operation_that_the_queue_pair_disables_is_an_invalid_request() {
    for operation in 0..3 {
        let (mut a, mut b) = pair();
        let (request, needed) = remote_operations(&a, b.remote(0))[operation];
        let mut attrs = QpAttrs::default();
        attrs.access = Some(Access::all() - needed);
        b.modify(&attrs);
        assert_refused(&mut a, &mut b, request, 0x61, Status::RemoteInvalidRequest);
        assert_eq!(b.events(), [Event::QpInvalidRequest(b.qp)]);
        assert!(b.is_untouched());
    }
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() {
    for offset in [1, 4] {
        let (mut a, mut b) = pair();
        let request = SendRequest::fetch_add(0, a.at(0, 8), b.remote(offset), 1);
        assert_refused(&mut a, &mut b, request, 0x61, Status::RemoteInvalidRequest);
        assert!(b.is_untouched());
    }
}

#[test]
fn a_wrong_order_or_length_of_packets_is_an_invalid_request() {
    // Each packet's kind, position and payload, and then the length in any RETH.
    type Case = (&'static [(PacketKind, Position, u32)], u32);
    let cases: [Case; 20] = [
        (&[(Send, Middle, 256)], 0),
        (&[(Write, Last, 8)], 0),
        (&[(Send, First, 256), (Send, First, 256)], 0),
        (&[(Send, First, 256), (Send, Only, 8)], 0),
        (&[(Send, First, 256), (Write, Last, 8)], 0),
        (&[(Write, First, 256), (Send, Last, 8)], 264),
        (&[(Send, First, 256), (ReadRequest, Only, 0)], 8),
        (&[(Send, First, 252)], 0),
        (&[(Send, First, 256), (Send, Middle, 260)], 0),
        (&[(Send, First, 256), (Send, Last, 0)], 0),
        (&[(Send, Only, 257)], 0),
        (&[(Write, Only, 8)], 7),
        (&[(Write, Only, 8)], 9),
        (&[(Write, First, 256)], 256),
        (&[(Write, First, 256), (Write, Last, 8)], 300),
        (&[(Write, First, 256), (Write, Middle, 256)], 300),
        (&[(Write, First, 256)], MAX_MESSAGE + 1),
        (&[(ReadRequest, Only, 0)], MAX_MESSAGE + 1),
        (&[(ReadRequest, Only, 4)], 8),
        // No opcode has this meaning, so it gets a reserved one.
        (&[(PacketKind::FetchAdd, First, 0)], 0),
    ];
    for (packets, total) in cases {
        let (a, mut b) = pair();
        b.receive(0, 0, 1024);
        let forge = |(&(kind, position, length), number)| {
            let frame: Frame = a.forge(kind, position, number, length);
            if frame.headers().reth.is_some() { frame.with_reth(b.remote(0), total) } else { frame }
        };
        let frames: Vec<_> = packets.iter().zip(0..).map(forge).collect();
        assert_eq!(summary(&b.feed(&frames)), [format!("Nak(0x61) {}", packets.len() - 1)], "{packets:?}");
        assert_eq!((b.state(), b.count().dropped(DropReason::InvalidRequest)), (QpState::Error, 1));
        assert!(matches!(b.outcomes()[..], [(0, status)] if status != Status::Success));
    }
}

#[test]
fn a_receive_whose_region_is_gone_is_a_local_protection_error_there() {
    let (mut a, mut b) = pair();
    b.receive(5, 0, 8);
    let memory = b.device.deregister(b.mr).unwrap();
    let request = SendRequest::send(0, a.at(0, 8));
    assert_refused(&mut a, &mut b, request, 0x63, Status::RemoteOperation);
    assert_eq!(b.outcomes(), [(5, Status::LocalProtection)]);
    assert_eq!(b.count().dropped(DropReason::ReceiveRegionGone), 1);
    assert!(memory.as_slice() == b.original);
}

#[test]
fn a_send_whose_region_is_gone_fails_in_its_turn_and_sends_nothing() {
    let (mut a, mut b) = pair();
    (0..2).for_each(|id| b.receive(id, 0, 8));
    let (gone, _) = a.extra_region(Access::empty());
    a.post(empty_send(0));
    a.post(SendRequest::send(1, gone.slice(0, 8)).unsignalled());
    a.post(empty_send(2));
    a.deregister(gone).unwrap();
    assert_eq!(summary(&exchange(&mut a, &mut b)), ["SendOnly 0", "Ack 0"]);
    assert_eq!(a.outcomes(), [(0, Status::Success), (1, Status::LocalProtection), (2, Status::Flushed)]);
    assert_eq!((a.state(), b.state(), b.successes()), (QpState::Error, QpState::Rts, vec![0]));
}

#[test]
fn a_read_fails_if_either_region_goes_before_its_data_has_moved() {
    let (mut a, mut b) = pair();
    let data = b.feed(&a.start(SendRequest::read(0, a.at(0, 600), b.remote(0))));
    let memory = a.device.deregister(a.mr).unwrap();
    a.feed(&data);
    assert_eq!(a.outcomes(), [(0, Status::LocalProtection)]);
    assert!(memory.as_slice() == a.original);

    let (mut a, mut b) = pair();
    b.link_mut().room = 1;
    a.post(SendRequest::read(0, a.at(0, 600), b.remote(0)));
    exchange(&mut a, &mut b);
    b.device.deregister(b.mr).unwrap();
    b.link_mut().room = 9;
    assert_eq!(summary(&exchange(&mut a, &mut b)), ["Nak(0x62) 1"]);
    assert_eq!((a.outcomes(), b.state()), (vec![(0, Status::RemoteAccess)], QpState::Error));
}

#[test]
fn a_fatal_nak_is_still_sent_from_the_error_state_after_earlier_read_data() {
    let (mut a, mut b) = pair();
    a.post(SendRequest::read(0, a.at(0, 8), b.remote(0)));
    b.link_mut().room = 0;
    assert_silent(b.feed(&a.start(SendRequest::write(1, a.at(0, 8), b.remote(REGION)))));
    assert_eq!(b.state(), QpState::Error);
    b.link_mut().room = 9;
    assert_eq!(summary(&exchange(&mut a, &mut b)), ["ReadResponseOnly 0", "Nak(0x62) 1"]);
    assert_eq!(a.outcomes(), [(0, Status::Success), (1, Status::RemoteAccess)]);
}

#[test]
fn successes_come_first_and_then_the_culprit_and_then_all_others_flushed() {
    let (mut a, mut b) = pair();
    let (good, bad) = (b.remote(0), b.remote(REGION));
    (10..12).for_each(|id| a.receive(id, 0, 8));
    a.post(SendRequest::write(0, a.at(0, 8), good));
    a.post(SendRequest::write(1, a.at(0, 8), good).unsignalled());
    a.post(SendRequest::write(2, a.at(0, 8), bad).unsignalled());
    a.post(SendRequest::write(3, a.at(0, 8), good).unsignalled());
    a.post(SendRequest::read(4, a.at(0, 8), good));
    exchange(&mut a, &mut b);

    let completions = a.completions();
    assert!(completions.iter().all(|completion| completion.qpn == a.qpn()));
    let outcomes: Vec<_> = completions.iter().map(|completion| (completion.id, completion.status)).collect();
    assert_eq!(outcomes[..2], [(0, Status::Success), (2, Status::RemoteAccess)]);
    assert_eq!(outcomes[2..], [3, 4, 10, 11].map(|id| (id, Status::Flushed)));
    assert_eq!(a.deadline, None);
}

#[test]
fn posts_in_the_error_state_are_accepted_and_flushed() {
    let (mut a, _) = Setup { depth: 1, ..Setup::default() }.pair();
    a.modify(&QpAttrs::to(QpState::Error));
    for id in 0..3 {
        assert_silent(a.start(empty_send(id).unsignalled()));
        a.receive(10 + id, 0, 8);
        assert_eq!(a.outcomes(), [(id, Status::Flushed), (10 + id, Status::Flushed)]);
    }
}

#[test]
fn a_reset_discards_silently_and_the_queue_pair_can_connect_again() {
    let setup = Setup { depth: 2, ..Setup::default() };
    let (mut a, mut b) = setup.pair();
    (0..2).for_each(|id| b.receive(id, 0, 600));
    a.post(add(0, &a, &b, 1));
    b.feed(&a.start(SendRequest::send(1, a.at(0, 600)))[..2]);
    for node in [&mut a, &mut b] {
        node.modify(&QpAttrs::to(QpState::Reset));
        assert_silent(node.output());
        assert_eq!((node.outcomes(), node.deadline), (vec![], None));
    }
    setup.connect(&mut a, &mut b);
    for id in [5, 6] {
        b.receive(id, 0, 8);
        a.post(empty_send(id));
    }
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), b.successes()), (vec![5, 6], vec![5, 6]));
}
