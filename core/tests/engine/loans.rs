//! Payloads that a peer in shared memory copies out of a region by itself, and when it no longer may.

use crate::harness::*;
use crate::shm::{sharing, used_pair};

fn lenders(node: &Node) -> Vec<(Qpn, Mr)> {
    node.link().shm.loans.iter().map(|loan| (loan.qpn, loan.mr)).collect()
}

fn is_lent(a: &mut Node, payload: Payload<'_>) -> bool {
    a.start_records(SendRequest::send(1, payload))[0].loan.is_some()
}

#[test]
fn only_the_first_try_of_rc_lends_and_only_from_one_region_that_has_no_windows() {
    let (mut a, _) = used_pair(sharing());
    let (pd, one, mut spec) = (a.pd, a.at(0, 8), RegionSpec::new(memory(vec![0; 8]), Access::all()));
    spec.allows_windows = true;
    let with_windows = a.register_with(pd, spec).unwrap();
    let payloads = [one.into(), Payload::List(&[one, one]), Payload::Inline(&[1]), with_windows.slice(0, 8).into()];
    assert_eq!(payloads.map(|payload| is_lent(&mut a, payload)), [true, false, false, false]);
    a.pass(TIMEOUT);
    assert_eq!(a.feed_records(&[])[0].loan, None);

    let (mut a, _) = used_pair(Setup { transport: Transport::Uc, ..sharing() });
    let one = a.at(0, 8);
    assert!(!is_lent(&mut a, one.into()));
}

#[test]
fn a_queue_pair_that_ends_in_any_way_takes_its_own_loans_back_at_once() {
    let ends: [fn(&mut Node, &Node); 4] = [
        |a, _| a.modify(&QpAttrs::to(QpState::Error)),
        |a, _| a.modify(&QpAttrs::to(QpState::Reset)),
        |a, _| a.device.destroy_qp(a.qp).unwrap(),
        |a, b| assert_silent(a.feed_one(&b.forge_answer(0x62, 0))),
    ];
    for end in ends {
        let (mut a, mut b) = used_pair(sharing());
        let (first, payload) = (a.qpn(), a.at(0, 8).into());
        assert!(is_lent(&mut a, payload));
        sharing().connect_another(&mut a, &mut b);
        assert!(is_lent(&mut a, payload));
        end(&mut a, &b);
        assert_eq!(lenders(&a), [(first, a.mr)]);
    }
}

#[test]
fn a_peers_bad_request_leaves_it_the_data_of_its_earlier_reads_until_the_program_steps_in() {
    let (mut a, mut b) = used_pair(sharing());
    let (other, _) = b.extra_region(Access::all());
    assert!(is_lent(&mut b, other.slice(0, 8).into()));
    b.feed_records(&a.start_records(SendRequest::read(1, a.at(0, 8), b.remote(0))));
    b.feed_records(&a.start_records(SendRequest::write(2, a.at(0, 8), RemoteAddress::default())));
    assert_eq!((b.state(), lenders(&b)), (QpState::Error, vec![(b.qpn(), b.mr)]));
    b.modify(&QpAttrs::to(QpState::Error));
    assert_eq!(lenders(&b), []);
}

#[test]
fn a_queue_pair_that_has_failed_copies_the_data_that_it_still_owes() {
    let (mut a, mut b) = used_pair(sharing());
    a.post(SendRequest::read(1, a.at(0, 8), b.remote(0)));
    let answers = b.feed_records(&a.start_records(SendRequest::write(2, a.at(0, 8), RemoteAddress::default())));
    assert_eq!((&answers[0].payload, lenders(&b)), (&b.bytes(0, 8), vec![]));
}

#[test]
fn borrowing_a_region_takes_back_the_loans_of_that_one() {
    let (mut a, mut b) = used_pair(sharing());
    let (exposed, _) = b.extra_region(Access::LOCAL_WRITE);
    for from in [b.device.expose(exposed, b.qp).unwrap(), b.remote(0)] {
        b.feed_records(&a.start_records(SendRequest::read(1, a.at(0, 8), from)));
    }
    assert_eq!(lenders(&b).len(), 2);
    let borrowed = b.borrow_region(exposed).unwrap();
    assert_eq!(lenders(&b), [(b.qpn(), b.mr)]);
    b.return_region(borrowed).unwrap();
}

#[test]
fn the_link_hears_of_memory_that_is_replaced_or_deregistered() {
    let (mut a, mut b) = used_pair(sharing());
    let (mr, remote) = b.extra_region(Access::all());
    assert!(matches!(cause(b.replace_memory(mr, memory(vec![7; 1023]))), Cause::Invalid(_)));
    b.replace_memory(mr, memory(vec![7; 1024])).unwrap();
    let read = SendRequest::read(1, a.at(0, 8), remote);
    exchange_records(&mut a, &mut b, read);
    assert_eq!(
        (a.bytes(0, 8), b.view_region(mr, 1020, 4), b.view_region(mr, 1020, 5)),
        (vec![7; 8], Some(&[7; 4][..]), None)
    );
    b.deregister(mr).unwrap();
    assert_eq!(b.link().shm.forgotten_regions, [mr, mr]);
}
