//! What the libraries of `verbcore run` need of the device, to behave as a NIC's do.

use std::collections::BTreeSet;

use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};

use crate::harness::*;

#[test]
fn as_a_nic_it_takes_a_queue_pairs_completions_with_it() {
    for (acts_as_nic, left) in [(false, &[1, 2, 3, 4, 5][..]), (true, &[1, 3, 5])] {
        let setup = Setup { acts_as_nic, ..Setup::of(Transport::Uc) };
        let (mut a, mut b) = setup.pair();
        let first = a.qp;
        setup.connect_another(&mut a, &mut b);
        for (id, qp) in (1..).zip([first, a.qp, first, a.qp, first]) {
            a.post_send(qp, &[empty_send(id)]).unwrap();
            a.output();
        }
        a.modify(&QpAttrs::to(QpState::Reset));
        assert_eq!(a.successes(), left);
    }
}

#[test]
fn as_a_nic_it_fails_an_unreliable_receive_that_is_too_small_and_only_that() {
    for (acts_as_nic, outcomes) in [(false, &[][..]), (true, &[(1, Status::LocalLength)])] {
        let (mut a, mut b) = Setup { acts_as_nic, ..Setup::of(Transport::Uc) }.pair();
        b.assert_drops(&a.start(empty_send(0))[0], DropReason::NoReceive);
        b.receive(1, 0, 7);
        b.assert_drops(&a.start(SendRequest::send(0, a.at(0, 8)))[0], DropReason::ReceiveTooSmall);
        assert_eq!(b.outcomes(), outcomes);
    }
}

#[test]
fn a_send_can_be_checked_behind_others_without_being_posted() {
    let (mut a, _) = pair();
    let check = |a: &Node, ahead| a.check_send(a.qp, &empty_send(0), ahead).map_err(|error| error.cause());
    assert_eq!((check(&a, 31), check(&a, 32)), (Ok(()), Err(Cause::QueueFull)));
    assert_eq!((a.start(empty_send(0)).len(), check(&a, 31)), (1, Err(Cause::QueueFull)));
}

#[test]
fn a_key_that_was_never_registered_is_posted_and_fails_in_its_completion() {
    let (mut a, _) = pair();
    assert_silent(a.start(SendRequest::send(1, Mr::UNREGISTERED.slice(0, 8))));
    assert_eq!(a.outcomes(), [(1, Status::LocalProtection)]);
}

#[test]
fn a_request_that_was_made_to_fail_does_so_after_those_before_it() {
    let (mut a, mut b) = pair();
    a.post(SendRequest::write(1, a.at(0, 8), b.remote(0)));
    a.post(SendRequest::new(2, Operation::Fail(Status::LocalLength), Payload::EMPTY));
    exchange(&mut a, &mut b);
    assert_eq!(a.outcomes(), [(1, Status::Success), (2, Status::LocalLength)]);
}

#[test]
fn each_packet_that_touches_memory_without_a_receive_is_counted() {
    let (mut a, mut b) = pair();
    b.receive(0, 0, 8);
    let (write, read) =
        (SendRequest::write(0, a.at(0, 3 * MTU), b.remote(0)), SendRequest::read(0, a.at(0, 8), b.remote(0)));
    for (request, count) in [(SendRequest::send(0, a.at(0, 8)), 0), (write, 3), (read, 4), (add(0, &a, &b, 1), 5)] {
        a.post(request);
        exchange(&mut a, &mut b);
        assert_eq!(b.remote_accesses(), count);
    }
}

#[test]
fn a_qpn_starts_with_its_process_and_a_new_queue_pair_takes_the_next_slot() {
    let open = |qps| {
        let mut config = SoftConfig::new(Limits::new(qps, 0), [1; 16]);
        (config.limits.completions, config.process_slot) = (1, ProcessSlot::new(0x5a));
        let storage = Box::leak(Box::new_uninit_slice(config.limits.storage_size()));
        SoftDevice::new(storage, &config, MemoryLink::new(Gid::default()))
    };
    assert!(matches!(cause(open(ProcessSlot::MOST_QPS + 1)), Cause::TooLarge { .. }));
    let mut device = open(8).unwrap();
    let (pd, cq, mut slots) = (device.create_pd().unwrap(), device.create_cq(1).unwrap(), BTreeSet::new());
    for _ in 0..8 {
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 0)).unwrap();
        let qpn = device.query_qp(qp).unwrap().qpn;
        assert!(ProcessSlot::of_qpn(qpn) == ProcessSlot::new(0x5a) && slots.insert(qpn.get() % 8));
        device.destroy_qp(qp).unwrap();
    }
}
