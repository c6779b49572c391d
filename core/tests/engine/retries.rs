//! How a requester repairs a loss, and when it gives up.

use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};

use crate::harness::*;

fn write(a: &Node, b: &Node, id: u64, packets: u32) -> SendRequest<'static> {
    SendRequest::write(id, a.at(0, packets * MTU), b.remote(0))
}

/// Loses all that the node sends until its timers stop. Returns how many packets that was.
fn lose_all(node: &mut Node) -> usize {
    let mut lost = node.output().len();
    while node.deadline.is_some() {
        lost += node.wait().len();
    }
    lost
}

#[test]
fn a_retry_resumes_in_the_middle_of_a_message() {
    let (mut a, mut b) = pair();
    let sent = a.start(write(&a, &b, 0, 4));
    let resent = a.feed(&b.feed(&[sent[0].clone(), sent[2].clone(), sent[3].clone()]));
    assert_eq!(summary(&resent), ["WriteMiddle 1", "WriteMiddle 2", "WriteLast 3"]);
    a.feed(&b.feed(&resent));
    assert_eq!((a.successes(), b.bytes(0, 1024)), (vec![0], a.bytes(0, 1024)));
    assert_eq!((a.count().retransmits, a.count().naks_received, a.count().packets_sent), (3, 1, 7));
}

#[test]
fn a_read_is_reissued_from_its_gap_and_may_resume_with_first_or_middle() {
    for resumes_with_middle in [false, true] {
        let (mut a, mut b) = pair();
        let data = b.feed(&a.start(SendRequest::read(0, a.at(0, 1000), b.remote(0))));
        let reissued = a.feed(&[data[0].clone(), data[2].clone(), data[3].clone()]);
        assert_eq!(summary(&reissued), ["ReadRequest 1"]);
        assert_eq!(reissued[0].headers().reth, Some(Reth { remote: b.remote(256), length: 744 }));
        a.feed(&if resumes_with_middle { data[1..].to_vec() } else { b.feed(&reissued) });
        assert_eq!((a.successes(), a.bytes(0, 1000)), (vec![0], b.bytes(0, 1000)));
    }
}

#[test]
fn the_timeout_doubles_with_its_code_and_zero_disables_it() {
    for (timeout, nanos) in [(0, None), (1, Some(8192)), (14, Some(67_108_864)), (31, Some(4096 << 31))] {
        let (mut a, _) = Setup { timeout, early_resend: timeout == 0, ..Setup::default() }.pair();
        a.start(empty_send(0));
        assert_eq!(a.time_left(), nanos.map(Duration::from_nanos));
    }
}

#[test]
fn the_timer_runs_only_while_something_is_outstanding_and_restarts_on_progress() {
    let (mut a, b) = pair();
    a.output();
    assert_eq!(a.time_left(), None);
    a.start(empty_send(0));
    a.pass(TIMEOUT / 4);
    a.start(empty_send(1));
    assert_eq!(a.time_left(), Some(TIMEOUT * 3 / 4));
    a.feed_one(&b.forge_answer(31, 0));
    assert_eq!(a.time_left(), Some(TIMEOUT));
    a.pass(TIMEOUT - Duration::from_nanos(1));
    assert_silent(a.feed_one(&b.forge_answer(31, 0)));
    assert_eq!(a.time_left(), Some(Duration::from_nanos(1)));
    a.feed_one(&b.forge_answer(31, 1));
    assert_eq!(a.time_left(), None);
}

#[test]
fn after_silence_one_probe_finds_out_what_is_missing() {
    for (delivered, rest) in [(3, &[][..]), (0, &["WriteMiddle 1", "WriteLast 2"])] {
        let (mut a, mut b) = pair();
        b.feed(&a.start(write(&a, &b, 0, 3))[..delivered]);
        let probe = a.wait();
        assert_eq!((summary(&probe), probe[0].asks_for_ack()), (vec!["WriteFirst 0".into()], true));
        assert_eq!(summary(&a.feed(&b.feed(&probe))), rest);
    }
}

#[test]
fn retry_count_counts_tries_after_the_first_and_seven_means_seven() {
    for retry_count in 0..=7 {
        let (mut a, mut b) = Setup { retry_count, ..Setup::default() }.pair();
        b.receive(0, 0, 0);
        a.post(empty_send(0));
        assert_eq!(lose_all(&mut a), 1 + usize::from(retry_count));
        assert_eq!((a.outcomes(), a.state()), (vec![(0, Status::RetryExceeded)], QpState::Error));
        assert_eq!((b.outcomes(), b.state()), (vec![], QpState::Rts));
    }
}

#[test]
fn sequence_naks_and_timeouts_share_the_retries() {
    let (mut a, b) = Setup { retry_count: 2, ..Setup::default() }.pair();
    a.start(empty_send(0));
    assert_eq!(a.feed_one(&b.forge_answer(0x60, 0)).len(), 1);
    assert_eq!(a.wait().len(), 1);
    assert_silent(a.feed_one(&b.forge_answer(0x60, 0)));
    assert_eq!(a.outcomes(), [(0, Status::RetryExceeded)]);
}

#[test]
fn progress_refills_the_retries() {
    let (mut a, mut b) = Setup { retry_count: 1, ..Setup::default() }.pair();
    for id in 0..5 {
        a.start(write(&a, &b, id, 1));
        let probe = a.wait();
        a.feed(&b.feed(&probe));
        assert_eq!(a.successes(), [id]);
    }
}

#[test]
fn one_loss_costs_one_retry_however_many_signs_of_it_come() {
    let (mut a, mut b) = Setup { retry_count: 1, ..Setup::default() }.pair();
    let data = b.feed(&a.start(SendRequest::read(0, a.at(0, 9 * MTU), b.remote(0))));
    let mut reissued: Vec<_> = data[1..].iter().flat_map(|frame| a.feed_one(frame)).collect();
    reissued.extend(a.feed(&[b.forge_answer(0x60, 0), b.forge_answer(0x60, 0)]));
    assert_eq!(summary(&reissued), ["ReadRequest 0"]);
    a.feed(&b.feed(&reissued));
    assert_eq!(a.successes(), [0]);
}

fn with_early_resend() -> Setup {
    Setup { early_resend: true, timeout: 17, retry_count: 0, ..Setup::default() }
}

#[test]
fn the_early_resend_follows_the_round_trip_backs_off_and_spends_no_retry() {
    let (mut a, mut b) = with_early_resend().pair();
    let ack = b.feed(&a.start(write(&a, &b, 0, 1)));
    a.pass(Duration::from_micros(100));
    a.feed(&ack);

    a.start(write(&a, &b, 1, 1));
    for micros in [1100, 2200, 4400] {
        assert_eq!(a.time_left(), Some(Duration::from_micros(micros)));
        assert_eq!(summary(&a.wait()), ["WriteOnly 1"]);
    }
    let probe = a.wait();
    a.feed(&b.feed(&probe));
    assert_eq!((a.successes(), a.count().early_resends, a.count().timeouts), (vec![0, 1], 4, 0));
}

#[test]
fn the_early_resend_learns_a_path_that_is_slower_than_it_thought() {
    let (mut a, mut b) = with_early_resend().pair();
    let mut resends = Vec::new();
    for id in 0..10 {
        let ack = b.feed(&a.start(write(&a, &b, id, 1)));
        let (arrival, before) = (a.clock.get() + Duration::from_millis(50), a.count().early_resends);
        while a.deadline.is_some_and(|deadline| deadline < arrival) {
            a.wait();
        }
        a.clock.set(arrival);
        a.feed(&ack);
        resends.push(a.count().early_resends - before);
    }
    assert_eq!(resends[3..], [0; 7]);
}

#[test]
fn a_default_connection_gives_up_after_thirty_seconds_of_silence_and_probes_every_second() {
    let (mut a, b) = with_early_resend().unconnected();
    let options = ConnectOptions::default();
    let [local, peer] = [&a, &b].map(|node| {
        Endpoint::describe(&node.device, node.qp, PortNumber::FIRST, node.path().source, FIRST_PSN, &options).unwrap()
    });
    establish(&mut a.device, a.qp, &negotiate(&local, &peer).unwrap(), &options).unwrap();
    let start = a.clock.get();
    a.start(empty_send(0));
    while let Some(wait) = a.time_left() {
        assert!(wait < Duration::from_secs(1), "{wait:?}");
        assert_eq!(a.wait().len(), usize::from(a.state() == QpState::Rts));
    }
    assert_eq!(a.outcomes(), [(0, Status::RetryExceeded)]);
    assert_eq!(a.clock.get().since(start).as_secs(), 30);
}

#[test]
fn outlasting_picks_the_smallest_timeout_whose_tries_cover_the_silence() {
    let code = |retries, silence| {
        let mut options = ConnectOptions::default();
        options.retry_count = RetryCount::new(retries).unwrap();
        options.outlasting(silence).timeout.get()
    };
    assert_eq!(ConnectOptions::default().outlasting(Duration::from_secs(30)), ConnectOptions::default());
    assert_eq!([code(6, 7 * TIMEOUT), code(6, 7 * TIMEOUT + Duration::from_nanos(1))], [14, 15]);
    assert_eq!([code(0, TIMEOUT), code(7, TIMEOUT)], [14, 11]);
    assert_eq!([code(6, Duration::ZERO), code(6, Duration::MAX)], [1, 0]);
}

#[test]
fn a_clock_that_steps_back_or_reaches_its_end_does_no_harm() {
    let (mut a, _) = Setup { early_resend: true, ..Setup::default() }.pair();
    a.start(empty_send(0));
    let deadline = a.deadline;
    assert_eq!(a.progress(Instant::from_nanos(0)), deadline);
    a.clock.set(Instant::from_nanos(u64::MAX));
    a.output();
    assert_eq!(a.outcomes(), [(0, Status::RetryExceeded)]);
}

#[test]
fn a_request_fails_in_time_on_a_link_that_never_has_room() {
    let (mut a, b) = pair();
    a.link_mut().room = 0;
    a.post(write(&a, &b, 7, 2));
    assert_eq!(lose_all(&mut a), 0);
    assert_eq!(a.outcomes(), [(7, Status::RetryExceeded)]);
    assert!(a.count().link_errors >= 2);
}

#[test]
fn only_read_data_that_comes_twice_restarts_the_timer() {
    let (mut a, mut b) = pair();
    let ack = b.feed(&a.start(write(&a, &b, 0, 1)));
    let data = b.feed(&a.start(SendRequest::read(1, a.at(0, 2 * MTU), b.remote(0))));
    a.feed_one(&data[0]);
    for (repeated, left) in [(&ack[0], TIMEOUT * 3 / 4), (&data[0], TIMEOUT)] {
        a.pass(TIMEOUT / 4);
        a.assert_drops(repeated, DropReason::StaleResponse);
        assert_eq!(a.time_left(), Some(left));
    }
    a.feed(&[data[1].clone(), data[0].clone()]);
    assert_eq!((a.successes(), a.deadline), (vec![0, 1], None));
}
