//! A device that has no address yet, and one whose address changes.

use verbcore_core::qp::QpState;

use crate::harness::*;

const CHANGED: Event = Event::GidChanged(PortNumber::FIRST);

fn own(gid: Gid) -> Cidr {
    Cidr::new(gid.to_ip(), if gid.is_ipv4() { 24 } else { 64 }).unwrap()
}

fn events(host: &mut Host) -> Vec<Event> {
    std::iter::from_fn(|| host.device.poll_event().unwrap()).collect()
}

fn table(host: &Host) -> Vec<Gid> {
    let slots = host.device.port(PortNumber::FIRST).unwrap().gid_slots as u8;
    (0..slots).map(|index| host.device.gid(PortNumber::FIRST, index).unwrap().unwrap().slot.gid).collect()
}

#[test]
fn a_device_is_silent_until_it_has_an_address() {
    for address in FAMILIES {
        let (mut board, mut peer) = (Host::with(EthernetConfig::without_address(mac(1)), ONE_PACKET), Host::new(2));
        assert_eq!((table(&board), events(&mut board)), (vec![], vec![]));
        peer.post(address(1), 7);
        let frames = run(&mut [&mut board, &mut peer], ms(50));
        assert!(!frames.is_empty() && frames.iter().all(|(_, frame)| frame[6..12] == mac(2).0));

        board.device.set_addresses(&[own(address(1))], None).unwrap();
        assert_eq!((table(&board), events(&mut board)), (vec![address(1)], vec![CHANGED]));
        assert_eq!(board.driver().accepted.len(), if address(1).is_ipv4() { 1 } else { 3 });
        run(&mut [&mut board, &mut peer], ms(50));
        assert_eq!(board.labels(), [7]);
    }
}

#[test]
fn only_the_queue_pairs_of_the_address_that_has_gone_fail_and_at_once() {
    let (mut board, mut peer) = (Host::new(1), Host::new(2));
    let [lost, kept] = FAMILIES.map(|address| {
        let (near, far) = (board.create_rc(), peer.create_rc());
        board.connect(near, address(2), peer.qpn(far));
        peer.connect(far, address(1), board.qpn(near));
        near
    });
    let (unconnected, remote) = (board.create_rc(), peer.device.region(peer.mr).unwrap().remote);
    board.device.post_recv(lost, &[RecvRequest::new(0, board.mr.slice(0, 8))]).unwrap();
    for (id, qp) in [(1, lost), (2, kept)] {
        board.device.post_send(qp, &[SendRequest::write(id, board.mr.slice(0, 8), remote)]).unwrap();
    }
    // Both packets now wait for their neighbour.
    assert_eq!(board.output().len(), 2);

    board.device.set_addresses(&[own(v4(9)), own(v6(1))], None).unwrap();
    assert_eq!(events(&mut board), [CHANGED, Event::QpFatal(lost)]);
    let flushed: Vec<_> = board.completions().iter().map(|completion| (completion.id, completion.status)).collect();
    assert_eq!(flushed, [(1, Status::Flushed), (0, Status::Flushed)]);
    let states = [lost, kept, unconnected].map(|qp| board.device.query_qp(qp).unwrap().state);
    assert_eq!(states, [QpState::Error, QpState::Rts, QpState::Reset]);

    let frames = run(&mut [&mut board, &mut peer], ms(100));
    assert_eq!((board.successes()[0].id, board.counters().unsent), (2, 1));
    assert!(frames.iter().all(|(_, frame)| frame[12..14] != [8, 0]));
}

#[test]
fn no_datagram_leaves_from_an_address_until_it_is_back() {
    let (mut board, mut peer) = (Host::new(1), Host::new(2));
    let ah = board.create_ah(v4(2));
    board.post_on(ah, 1).unwrap();
    board.device.set_addresses(&[], None).unwrap();
    assert_eq!(board.post_on(ah, 2).unwrap_err().error.cause(), Cause::GidNotFound(v4(1)));
    assert_eq!((board.output().len(), board.counters().unsent), (0, 1));

    board.device.set_addresses(&[own(v4(1))], None).unwrap();
    board.post_on(ah, 3).unwrap();
    run(&mut [&mut board, &mut peer], ms(10));
    assert_eq!((peer.labels(), events(&mut board)), (vec![3], vec![CHANGED]));
}

#[test]
fn only_the_new_address_receives() {
    let (mut board, mut peer) = (Host::new(1), Host::new(2));
    peer.post(v4(1), 1);
    run(&mut [&mut board, &mut peer], ms(10));
    board.device.set_addresses(&[own(v4(9))], None).unwrap();
    peer.post(v4(1), 2);
    peer.post(v4(9), 3);
    run(&mut [&mut board, &mut peer], ms(10));
    assert_eq!(board.labels(), [1, 3]);
}

#[test]
fn a_new_gateway_is_used_and_raises_no_event() {
    let mut board = Host::new(1);
    board.device.set_addresses(&[own(v4(1)), own(v6(1))], Some(v4(254).to_ip())).unwrap();
    board.post("198.51.100.7".parse().unwrap(), 0);
    assert_eq!(board.output()[0][38..42], [192, 0, 2, 254]);
    assert_eq!(events(&mut board), []);
}

#[test]
fn wrong_addresses_are_refused_and_change_nothing() {
    let mut board = Host::new(1);
    for (addresses, gateway, words) in [
        (&[own(v4(255))][..], None, "free unicast address"),
        (&["0.0.0.0/0".parse().unwrap()], None, "free unicast address"),
        (&[own(v4(8)), own(v4(9))], None, "one family"),
        (&[own(v4(8)), own(v6(8)), own(v6(9))], None, "more than two"),
        (&[own(v4(8))], "10.0.0.1".parse().ok(), "gateway"),
        (&[], Some(v4(254).to_ip()), "gateway"),
    ] {
        let message = board.device.set_addresses(addresses, gateway).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!((table(&board), events(&mut board)), (vec![v4(1), v6(1)], vec![]));
}

#[test]
fn each_change_of_the_table_is_counted() {
    let mut host = Host::new(1);
    for (number, changes) in [(3, 1), (3, 1), (4, 2)] {
        host.device.set_addresses(&[config(number).address], None).unwrap();
        assert_eq!(host.device.gid_changes(), changes);
    }
}
