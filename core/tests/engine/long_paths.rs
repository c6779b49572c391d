//! Windows, ACKs and the pieces of READs where the window is large or the round trip long.

use crate::harness::*;

const RTT: Duration = Duration::from_millis(10);
const LENGTH: u32 = 1 << 20;

fn roomy() -> Setup {
    Setup { peer_buffer: Some(u32::MAX), region: LENGTH as usize, ..Setup::default() }
}

fn write(a: &Node, b: &Node, packets: u32) -> SendRequest<'static> {
    SendRequest::write(0, a.at(0, packets * MTU), b.remote(0))
}

fn window(a: &Node) -> u64 {
    a.statistics().window.unwrap() / u64::from(a.info().settings.path_mtu.bytes())
}

/// One packet has shown that the path is long. Since then it has been idle.
fn measured(setup: Setup) -> (Node, Node) {
    let (mut a, b) = setup.pair();
    a.start(write(&a, &b, 1));
    a.pass(RTT);
    a.feed_one(&b.forge_answer(31, 0));
    a.pass(RTT);
    a.output();
    (a, b)
}

/// Sends until the window is full. Returns the bursts, and when after the start each left.
fn bursts(a: &mut Node, first: Vec<Frame>) -> Vec<(u128, Vec<Frame>)> {
    let (start, mut bursts) = (a.clock.get(), vec![(0, first)]);
    while a.time_left().is_some_and(|left| left < RTT) {
        let sent = a.wait();
        bursts.push((a.clock.get().since(start).as_micros(), sent));
    }
    bursts.retain(|(_, sent)| !sent.is_empty());
    bursts
}

/// Sends this many windows, and acknowledges each after `rtt`. Returns the packets of the last one.
fn grow(a: &mut Node, b: &Node, rtt: Duration, rounds: usize) -> Vec<Frame> {
    let (mut first, mut sent) = (Vec::new(), Vec::<Frame>::new());
    (0..8).for_each(|_| a.post(SendRequest::write(0, a.at(0, LENGTH), b.remote(0))));
    for _ in 0..rounds {
        if let Some(last) = sent.last() {
            a.pass(rtt);
            first = a.feed_one(&b.forge_answer(31, last.number()));
        }
        first.extend(a.output());
        sent = bursts(a, std::mem::take(&mut first)).into_iter().flat_map(|(_, sent)| sent).collect();
    }
    sent
}

/// How many packets each READ request asks for.
fn pieces(requests: &[Frame]) -> Vec<u32> {
    requests.iter().map(|request| request.headers().reth.unwrap().length / MTU).collect()
}

fn longest_run_without_ack(sent: &[Frame]) -> usize {
    sent.split_inclusive(Frame::asks_for_ack).map(<[_]>::len).max().unwrap()
}

#[test]
fn after_a_burst_of_eight_a_window_is_spread_over_half_a_round_trip() {
    let (mut a, b) = measured(roomy());
    let first = a.start(write(&a, &b, 100));
    let bursts: Vec<_> = bursts(&mut a, first).iter().map(|(micros, sent)| (*micros, sent.len())).collect();
    // A packet is due every 156.25 µs, and the sender sleeps 250 µs longer than that.
    assert_eq!(bursts[..3], [(0, 9), (406, 2), (718, 2)]);
    assert_eq!((bursts.iter().map(|(_, count)| count).sum::<usize>(), bursts.last()), (32, Some(&(3843, 1))));
}

#[test]
fn a_read_is_paced_by_the_packets_that_it_asks_for() {
    let (mut a, b) = measured(roomy());
    let first = a.start(SendRequest::read(0, a.at(0, 100 * MTU), b.remote(0)));
    let bursts: Vec<_> = bursts(&mut a, first).iter().map(|(micros, sent)| (*micros, summary(sent).concat())).collect();
    assert_eq!(bursts, [(0, "ReadRequest 1".into()), (8 * 15625 / 100 + 250, "ReadRequest 17".into())]);
}

#[test]
fn a_pace_takes_the_place_of_batches_and_their_fillers() {
    let (mut a, b) = measured(Setup { room_in_batch: 64, fixed_ipv4_id: true, ..roomy() });
    let sent = a.start(write(&a, &b, 4));
    assert_eq!((a.link().sends.len(), sent[1].payload().len()), (1 + 4, MTU as usize));
}

#[test]
fn on_a_short_path_a_mebibyte_may_wait_and_an_ack_stands_for_a_quarter() {
    let (mut a, b) = Setup { mtu: Mtu::B2048, ..roomy() }.pair();
    let sent = grow(&mut a, &b, Duration::ZERO, 7);
    assert_eq!((window(&a), sent.len(), longest_run_without_ack(&sent)), (512, 512, 128));
}

#[test]
fn on_a_long_path_256_packets_may_wait_beside_those_that_travel_and_an_ack_stands_for_64() {
    let (mut a, b) = measured(roomy());
    let sent = grow(&mut a, &b, RTT, 6);
    assert!((256 + 200..1024).contains(&sent.len()), "{} packets", sent.len());
    assert_eq!(longest_run_without_ack(&sent), 64);
}

#[test]
fn a_window_grows_only_while_half_of_it_is_used() {
    for (packets, grown) in [(15, 32), (16, 48), (17, 49)] {
        let (mut a, b) = roomy().pair();
        a.start(write(&a, &b, packets));
        a.feed_one(&b.forge_answer(31, packets as i32 - 1));
        assert_eq!(a.start(write(&a, &b, 100)).len(), grown);
    }
}

#[test]
fn a_window_that_the_peers_buffer_holds_back_does_not_grow_further() {
    let setup = Setup { peer_buffer: Some(40 * (MTU + 512)), ..roomy() };
    let (mut a, mut b) = setup.pair();
    a.post(write(&a, &b, 400));
    exchange(&mut a, &mut b);
    roomy().connect_another(&mut a, &mut b);
    assert_eq!(a.start(write(&a, &b, 400)).len(), 64);
}

#[test]
fn a_read_is_cut_into_pieces_that_fill_the_window_at_its_depth() {
    for (rd_atomic, own_buffer, expected) in
        [(1, None, &[32][..]), (2, None, &[16; 2]), (16, None, &[16; 2]), (1, Some(20), &[16]), (4, Some(20), &[8; 2])]
    {
        let own_buffer = own_buffer.map(|packets| packets * (MTU + 512));
        let (mut a, b) = Setup { rd_atomic, own_buffer, ..roomy() }.pair();
        let sent = a.start(SendRequest::read(0, a.at(0, 100 * MTU), b.remote(0)));
        assert_eq!(pieces(&sent), expected);
    }
}

#[test]
fn busy_queue_pairs_share_the_readers_own_buffer() {
    let setup = Setup { own_buffer: Some(16 * (MTU + 512)), ..roomy() };
    let (mut a, mut b) = setup.unconnected();
    for peer_port in [5000, 5001] {
        Setup { peer_port, ..setup }.connect_another(&mut a, &mut b);
        a.post(SendRequest::read(0, a.at(0, 100 * MTU), b.remote(0)));
    }
    assert_eq!(pieces(&a.output()), [4; 4]);
}

#[test]
fn a_retry_keeps_the_pieces_that_were_asked_for_before_they_grew() {
    let (mut a, mut b) = roomy().pair();
    let mut asked = a.start(SendRequest::read(0, a.at(0, 400 * MTU), b.remote(0)));
    while pieces(&asked).last() == Some(&16) {
        let data = b.feed_one(&asked.remove(0));
        asked.extend(a.feed(&data));
    }
    assert_eq!(pieces(&asked), [16, 16, 32]);
    let (probe, nak) = (a.wait(), b.forge_answer(0x60, asked[0].number()));
    assert_eq!((probe.len(), &probe[0].bytes), (1, &asked[0].bytes));
    b.link_mut().inbox.extend(asked);
    a.link_mut().inbox.push_back(nak);
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), b.count().dropped(DropReason::UnknownDuplicate)), (vec![0], 0));
}

#[test]
fn senders_that_share_a_window_lose_three_tenths_of_all_of_it() {
    let (mut a, mut b) = roomy().unconnected();
    for _ in 0..3 {
        roomy().connect_another(&mut a, &mut b);
        a.post(write(&a, &b, 100));
    }
    assert_eq!(a.output().len(), 30);
    a.feed_one(&b.forge_answer(0x60, 0));
    assert_eq!(window(&a), 22 / 3);
}

#[test]
fn marked_read_data_shrinks_the_readers_window_and_a_marked_ack_does_not() {
    for (reads, traffic_class, shrinks) in
        [(true, 3, true), (true, 0xff, true), (true, 2, false), (true, 1, false), (false, 3, false)]
    {
        let (mut a, mut b) = pair();
        let operation = if reads { Operation::Read } else { Operation::Write }(b.remote(0));
        let answer = b.feed(&a.start(SendRequest::new(0, operation, a.at(0, 8))));
        assert_silent(a.feed_one(&answer[0].rerouted(|envelope| envelope.traffic_class = traffic_class)));
        assert_eq!((a.successes(), window(&a)), (vec![0], if shrinks { 22 } else { 32 }));
    }
}

#[test]
fn a_probe_that_was_needed_shrinks_the_window_once_a_round_trip_is_known() {
    for (is_measured, acknowledged, shrinks) in [(true, 1, true), (true, 2, false), (false, 1, false)] {
        let (mut a, b) = pair();
        a.start(write(&a, &b, 1));
        if !is_measured {
            a.wait();
        }
        a.feed_one(&b.forge_answer(31, 0));
        a.start(write(&a, &b, 4));
        a.wait();
        let resent = a.feed_one(&b.forge_answer(31, acknowledged));
        assert_eq!((resent.len(), window(&a)), (if acknowledged == 1 { 3 } else { 0 }, if shrinks { 22 } else { 32 }));
    }
}
