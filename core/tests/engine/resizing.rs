//! Queues that change their depth, out of the device's totals.

use crate::harness::*;

fn free_slots(refusal: Cause) -> u64 {
    let Cause::TooLarge { limit, .. } = refusal else { panic!("{refusal:?}") };
    limit
}

#[test]
fn a_completion_queue_takes_any_depth_that_holds_its_completions_and_is_free() {
    let (mut a, _) = Setup::of(Transport::Uc).pair();
    let (cq, total) = (a.cq, a.device.info().capabilities.max_cq_depth);
    assert!(matches!(cause(a.resize_cq(cq, 0)), Cause::Invalid(_)));
    assert_eq!(free_slots(cause(a.resize_cq(cq, total + 1))), total.into());
    a.resize_cq(cq, total).unwrap();
    (0..2).for_each(|id| _ = a.start(empty_send(id)));
    assert!(matches!(cause(a.resize_cq(cq, 1)), Cause::Invalid(_)));
    a.resize_cq(cq, 2).unwrap();
    assert_eq!(free_slots(cause(a.create_cq(total))), u64::from(total) - 2);
    a.start(empty_send(2));
    assert_eq!((a.successes(), a.state()), (vec![0, 1], QpState::Error));
}

#[test]
fn a_queue_pair_deepens_only_while_half_of_the_slots_stay_free() {
    let (mut a, _) = pair();
    let depths = |a: &Node| (a.info().spec.send_depth, a.info().spec.recv_depth);
    let (qp, half) = (a.qp, a.device.info().capabilities.max_queue_depth / 2);
    for (sends, receives) in [(half + 1, 40), (40, half + 1)] {
        assert!(matches!(cause(a.deepen_qp(qp, sends, receives)), Cause::TooLarge { .. }));
    }
    a.deepen_qp(qp, 1, 40).unwrap();
    assert_eq!(depths(&a), (32, 40));
    a.deepen_qp(qp, half, half).unwrap();
    assert_eq!(depths(&a), (half, half));
    for id in 0..half.into() {
        a.post(empty_send(id));
        a.receive(id, 0, 0);
    }
    assert_eq!([cause(a.try_post(empty_send(0))), cause(a.try_receive(0, Payload::EMPTY))], [Cause::QueueFull; 2]);
    let spec = a.info().spec;
    a.create_qp(&spec).unwrap();
    assert_eq!(free_slots(cause(a.create_qp(&spec))), 0);
}
