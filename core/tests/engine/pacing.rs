//! How much is sent when: the window, turns between queue pairs, and a busy link.

use verbcore_core::wire::Packet;

use crate::harness::*;

fn long_write(a: &Node, b: &Node) -> SendRequest<'static> {
    SendRequest::write(0, a.at(0, 512 * MTU), b.remote(0))
}

fn congestion_notification(from: &Node) -> Frame {
    let Packet { headers, payload } = Packet::congestion_notification(from.peer_qpn);
    Frame::new(from.envelope(), headers, payload)
}

/// The packets of each round trip of a long WRITE.
fn rounds(a: &mut Node, b: &mut Node) -> Vec<usize> {
    let (mut sent, mut windows) = (a.start(long_write(a, b)), Vec::new());
    while !sent.is_empty() {
        windows.push(sent.len());
        sent = a.feed(&b.feed(&sent));
    }
    assert_eq!((a.successes(), a.count().retransmits), (vec![0], 0));
    windows
}

/// A pair whose window has grown to what its buffers allow.
fn after_slow_start(setup: Setup) -> (Node, Node) {
    let (mut a, mut b) = setup.pair();
    rounds(&mut a, &mut b);
    (a, b)
}

#[test]
fn the_window_doubles_until_it_fits_the_peers_buffer() {
    let packets = |count: u32| Some(count * (MTU + 512));
    let cases = [
        (None, None, [32, 64, 128, 128]),
        (None, packets(40), [32, 40, 40, 40]),
        (packets(10), packets(20), [20; 4]),
        (None, Some(0), [1; 4]),
        (None, Some(u32::MAX), [32, 64, 128, 256]),
    ];
    for (own_buffer, peer_buffer, windows) in cases {
        let (mut a, mut b) = Setup { own_buffer, peer_buffer, ..Setup::default() }.pair();
        assert_eq!(rounds(&mut a, &mut b)[..4], windows);
    }
}

#[test]
fn a_later_queue_pair_starts_with_its_peers_window_unless_all_have_gone() {
    let setup = Setup::default();
    let (mut a, mut b) = after_slow_start(setup);
    for (first_stays, window) in [(true, 128), (false, 32)] {
        let first = a.qp;
        a.switch_to_new_qp(|_| {});
        b.switch_to_new_qp(|_| {});
        if !first_stays {
            a.destroy_qp(first).unwrap();
        }
        setup.connect(&mut a, &mut b);
        if first_stays {
            a.destroy_qp(first).unwrap();
        }
        assert_eq!(rounds(&mut a, &mut b)[0], window);
    }
}

#[test]
fn a_marked_request_earns_one_cnp_for_its_batch() {
    let (mut a, mut b) = pair();
    let sent = a.start(SendRequest::write(0, a.at(0, 3 * MTU), b.remote(0)));
    let answers = b.feed(&sent.iter().map(|frame| frame.rerouted(|it| it.traffic_class = 3)).collect::<Vec<_>>());
    assert_eq!((answers.len(), &answers[1].bytes), (2, &congestion_notification(&b).bytes));
}

#[test]
fn a_long_uc_message_takes_four_milliseconds_to_fill_its_peers_buffer() {
    let (mut a, b) = Setup { peer_buffer: Some(100 * (MTU + 512)), ..Setup::of(Transport::Uc) }.pair();
    let (start, mut bursts) = (a.clock.get(), vec![a.start(long_write(&a, &b)).len()]);
    while a.deadline.is_some() {
        bursts.push(a.wait().len());
    }
    assert_eq!((a.successes(), bursts.iter().sum(), bursts.iter().max()), (vec![0], 512, Some(&26)));
    assert_eq!(a.clock.get().since(start).as_millis(), 19);
}

#[test]
fn read_data_in_flight_fits_the_readers_own_buffer() {
    let (mut a, mut b) = Setup { own_buffer: Some(10 * (MTU + 512)), ..Setup::default() }.pair();
    assert_eq!(b.feed(&a.start(SendRequest::read(0, a.at(0, 100 * MTU), b.remote(0)))).len(), 8);
}

#[test]
fn congestion_shrinks_the_window_once_for_each_window_and_it_grows_back() {
    let (mut a, mut b) = after_slow_start(Setup::default());
    let mut sent = a.start(long_write(&a, &b));
    assert_silent(a.feed(&[congestion_notification(&b), congestion_notification(&b)]));
    assert_eq!(a.count().cnps_received, 2);
    for window in [89, 93, 97] {
        sent = a.feed(&b.feed(&sent));
        assert_eq!(sent.len(), window);
    }
}

#[test]
fn a_loss_takes_three_tenths_of_the_window() {
    let (mut a, mut b) = after_slow_start(Setup::default());
    let sent = a.start(long_write(&a, &b));
    assert_eq!(a.feed(&b.feed(&sent[1..])).len(), 89);
}

#[test]
fn endless_congestion_slows_a_transfer_and_does_not_stop_it() {
    let (mut a, mut b) = pair();
    let (mut sent, mut windows) = (a.start(long_write(&a, &b)), Vec::new());
    while !sent.is_empty() {
        let answers = [b.feed(&sent), vec![congestion_notification(&b)]].concat();
        sent = a.feed(&answers);
        windows.push(sent.len());
    }
    assert_eq!((a.successes(), windows[20]), (vec![0], 4));
}

#[test]
fn ready_queue_pairs_take_turns() {
    let setup = Setup::of(Transport::Uc);
    let (mut a, mut b) = setup.unconnected();
    let peers = [80, 1, 40].map(|packets| {
        setup.connect_another(&mut a, &mut b);
        a.post(SendRequest::send(0, a.at(0, packets * MTU)));
        b.qpn()
    });
    let destinations: Vec<_> = a.output().iter().map(|frame| frame.headers().bth.destination).collect();
    let turns: Vec<_> = destinations.chunk_by(PartialEq::eq).map(|turn| (turn[0], turn.len())).collect();
    assert_eq!(turns, [(0, 32), (1, 1), (2, 32), (0, 32), (2, 8), (0, 16)].map(|(peer, length)| (peers[peer], length)));
}

#[test]
fn read_data_and_requests_of_one_queue_pair_take_turns() {
    let (mut a, mut b) = after_slow_start(Setup::default());
    rounds(&mut b, &mut a);
    b.post(long_write(&b, &a));
    let sent = b.feed(&a.start(SendRequest::read(0, a.at(0, 128 * MTU), b.remote(0))));
    let is_response = |frame: &&Frame| frame.headers().bth.opcode.info().unwrap().kind.is_response();
    assert_eq!(sent[..64].iter().filter(is_response).count(), 32);
}

#[test]
fn one_call_does_bounded_work_and_asks_for_the_next_at_once() {
    let (mut a, b) = after_slow_start(Setup::default());
    a.post(long_write(&a, &b));
    let now = a.clock.get();
    assert_eq!((a.transmit(now), a.link().outbox.len()), (Some(now), 64));
}

#[test]
fn a_call_fills_the_links_batch_but_at_most_doubles_its_work() {
    for (batch, sent) in [(15, 75), (1000, 128)] {
        let (mut a, b) = after_slow_start(Setup { peer_buffer: Some(u32::MAX), ..Setup::default() });
        a.link_mut().batch = batch;
        a.post(long_write(&a, &b));
        let now = a.clock.get();
        assert_eq!((a.transmit(now), a.link().outbox.len()), (Some(now), sent));
    }
}

#[test]
fn a_busy_link_is_asked_again_shortly_and_loses_nothing() {
    let (mut a, mut b) = pair();
    a.link_mut().room = 0;
    assert_silent(a.start(SendRequest::write(0, a.at(0, 3 * MTU), b.remote(0))));
    for packet in ["WriteFirst 0", "WriteMiddle 1", "WriteLast 2"] {
        assert_eq!(a.time_left(), Some(Duration::from_micros(50)));
        a.link_mut().room = 1;
        let sent = a.wait();
        assert_eq!(summary(&sent), [packet]);
        a.feed(&b.feed(&sent));
    }
    assert_eq!((a.successes(), a.count().retransmits, a.deadline), (vec![0], 0, None));
}

#[test]
fn busy_queue_pairs_share_the_peers_buffer() {
    let setup = Setup { peer_buffer: Some(30 * (MTU + 512)), ..Setup::default() };
    let (mut a, mut b) = setup.unconnected();
    for _ in 0..3 {
        setup.connect_another(&mut a, &mut b);
        a.post(long_write(&a, &b));
    }
    let first_round = a.output();
    assert_eq!(first_round.len(), 30);
    b.link_mut().inbox.extend(first_round);
    exchange(&mut b, &mut a);
    assert_eq!((a.successes().len(), a.count().retransmits), (3, 0));
}

#[test]
fn only_both_ecn_bits_are_a_mark_on_any_packet_and_a_datagram_earns_no_cnp() {
    for (transport, traffic_class, cnps) in [
        (Transport::Rc, 0xff, 1),
        (Transport::Rc, 0xfe, 0),
        (Transport::Rc, 1, 0),
        (Transport::Uc, 3, 1),
        (Transport::Ud, 3, 0),
    ] {
        let (mut a, mut b) = Setup { fixed_ipv4_id: true, ..Setup::of(transport) }.pair();
        let mut send = SendRequest::send(0, a.at(0, 8));
        send.destination = (transport == Transport::Ud).then(|| a.destination());
        for id in 0..2 {
            b.receive(id, 0, 64);
            let answers = b.feed_one(&a.start(send)[0].rerouted(|envelope| envelope.traffic_class = traffic_class));
            let is_cnp = |frame: &&Frame| frame.bytes == congestion_notification(&b).bytes;
            assert_eq!((answers.iter().filter(is_cnp).count(), b.successes()), (cnps, vec![id]));
        }
    }
}

#[test]
fn short_uc_messages_are_not_paced_and_a_small_buffer_counts_as_16_packets() {
    let (mut a, b) = Setup { peer_buffer: Some(0), ..Setup::of(Transport::Uc) }.pair();
    (0..20).for_each(|id| a.post(empty_send(id)));
    assert_eq!(a.output().len(), 20);
    assert_eq!((a.start(long_write(&a, &b)).len(), a.time_left()), (9, Some(Duration::from_micros(250 + 250))));
}

#[test]
fn a_link_that_has_had_no_room_for_a_second_loses_packets() {
    let (mut a, _) = Setup::of(Transport::Uc).pair();
    a.link_mut().room = 0;
    a.start(SendRequest::send(0, a.at(0, 3 * MTU)));
    for (pass, lost) in [(999_999_999, 0), (1, 3)] {
        a.pass(Duration::from_nanos(pass));
        assert_silent(a.output());
        assert_eq!(a.count().link_errors, lost);
    }
}
