//! What ends a group, and what must not.

use std::time::Duration;

use verbcore_core::group::{Cause, DataType, Fault, GroupError, Operation, Reduction, Topology, Trouble};
use verbcore_core::types::Transport;
use verbcore_group_tests::{Case, collectives};

use super::world::{Setup, World};

const SUM: Operation = Operation::AllReduce(Reduction::Sum);
const PROMISE: Duration = Duration::from_secs(5);
pub const MOMENT: Duration = Duration::from_millis(100);

/// The fault of each rank but `dead`, which must all have one within `limit`.
#[track_caller]
pub fn faults(world: &mut World, limit: Duration, dead: Option<usize>) -> Vec<Fault> {
    let all = |world: &World| -> Option<Vec<_>> {
        let living = world.ranks.iter().enumerate().filter(|(rank, _)| Some(*rank) != dead);
        living.map(|(_, rank)| rank.group.fault()).collect()
    };
    world.run(limit, |world| all(world).is_some());
    all(world).expect("a rank has not heard of the fault")
}

/// Each shape and transport, idle and in the middle of an operation.
fn each_world(mut test: impl FnMut(World, Setup)) {
    for setup in Setup::each(&[2, 4, 8]) {
        for (transport, is_busy) in [Transport::Uc, Transport::Rc].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let setup = Setup { transport, cables: 2, ..setup };
            let mut world = World::new(setup);
            // The worst time to fail is just after a keep-alive was answered.
            world.run(Duration::from_millis(501), |_| false);
            if is_busy {
                world.call_all(Case::new(SUM, DataType::F32, 100_000));
                world.run(Duration::from_micros(500), |_| false);
            }
            test(world, setup);
        }
    }
}

#[test]
fn every_rank_names_a_dead_one_within_5_s() {
    each_world(|mut world, setup| {
        world.kill(1);
        for fault in faults(&mut world, PROMISE, Some(1)) {
            let is_right = matches!(fault.cause, Cause::Link { peer: 1, trouble: Trouble::Silent, .. });
            assert!(is_right, "{fault} in {setup:?}");
        }
    });
}

#[test]
fn every_rank_names_a_suspected_one_within_a_second_if_it_is_dead() {
    each_world(|mut world, setup| {
        world.suspect(1);
        assert!(!world.run(7 * MOMENT, |world| world.ranks.iter().any(|rank| rank.group.fault().is_some())));
        world.kill(1);
        world.suspect(1);
        for fault in faults(&mut world, 7 * MOMENT, Some(1)) {
            let is_right = matches!(fault.cause, Cause::Link { peer: 1, trouble: Trouble::Silent, .. });
            assert!(is_right, "{fault} in {setup:?}");
        }
    });
}

#[test]
fn every_rank_names_a_pulled_cable_within_5_s() {
    each_world(|mut world, setup| {
        let far = setup.shape(1).neighbours().last().unwrap();
        world.pull([1, far], 1);
        for fault in faults(&mut world, PROMISE, None) {
            let Cause::Link { peer, cable: 1, trouble: Trouble::Silent } = fault.cause else { panic!("{fault}") };
            assert!([[1, far], [far, 1]].contains(&[fault.rank, peer]), "{fault} in {setup:?}");
        }
    });
}

#[test]
fn a_rank_that_was_stopped_for_too_long_learns_that_it_was_given_up() {
    let mut world = World::new(Setup::new(3, Topology::Mesh));
    world.ranks[2].is_stopped = true;
    world.run(Duration::from_secs(3), |_| false);
    world.ranks[2].is_stopped = false;
    world.call_all(Case::new(SUM, DataType::F32, 1000));
    world.pass();
    world.ranks[2].is_stopped = true;
    world.run(PROMISE, |_| false);
    world.ranks[2].is_stopped = false;
    for fault in faults(&mut world, MOMENT, None) {
        assert!(matches!(fault.cause, Cause::Link { peer: 2, trouble: Trouble::Silent, .. }), "{fault}");
    }
}

#[test]
fn a_rank_that_is_an_hour_late_is_not_dead() {
    let (mut world, case) = (World::new(Setup::new(3, Topology::Ring)), Case::new(SUM, DataType::F32, 1000));
    (0..2).for_each(|rank| world.call(rank, case));
    world.run(Duration::from_secs(3600), |_| false);
    world.call(2, case);
    world.pass();
}

#[test]
fn a_frame_that_uc_loses_is_an_error_and_never_wrong_data() {
    for lost in 0..40 {
        let mut world = World::new(Setup { seed: lost.into(), ..Setup::new(3, Topology::Ring) });
        world.run(MOMENT, |_| false);
        world.call_all(Case::new(SUM, DataType::I32, 300));
        world.sim.lose(lost, 1);
        for fault in faults(&mut world, PROMISE, None) {
            assert!(matches!(fault.cause, Cause::Link { trouble: Trouble::Loss, .. }), "{fault}");
        }
        for (number, rank) in world.ranks.iter().enumerate() {
            rank.outputs.iter().for_each(|(case, output)| case.check(number, 3, output));
        }
    }
}

#[test]
fn any_two_different_calls_are_an_error_on_every_rank() {
    let mut cases: Vec<_> = collectives(2).into_iter().map(|it| Case::new(it, DataType::F32, 2)).collect();
    cases.extend([0, 3, 500, 501].map(|count| Case::new(SUM, DataType::F32, count)));
    cases.extend([DataType::I32, DataType::F64].map(|data_type| Case::new(SUM, data_type, 2)));
    cases.extend([0, 1].map(|root| Case::new(Operation::Broadcast { root }, DataType::F32, 500)));
    let reduce = |root| Operation::Reduce { reduction: Reduction::Sum, root };
    let rooted = [reduce(0), reduce(1), Operation::Gather { root: 0 }, Operation::Scatter { root: 1 }];
    cases.extend(
        rooted
            .into_iter()
            .chain([Operation::AllGatherV, Operation::AllToAllV])
            .map(|it| Case::new(it, DataType::F32, 60)),
    );
    for setup in Setup::each_hosted(&[2, 4]) {
        for (seed, (usual, odd)) in cases.iter().flat_map(|one| cases.iter().map(move |it| (one, it))).enumerate() {
            let (mut world, dissenter) = (World::new(Setup { seed: seed as u64, ..setup }), seed % setup.size);
            (0..setup.size).for_each(|rank| world.call(rank, *if rank == dissenter { odd } else { usual }));
            if std::ptr::eq(usual, odd) {
                world.pass();
                continue;
            }
            for fault in faults(&mut world, MOMENT, None) {
                let Cause::Mismatch { peer, own, theirs } = fault.cause else { panic!("{fault}") };
                let calls = if peer == dissenter { [own, theirs] } else { [theirs, own] };
                for (call, case) in calls.into_iter().zip([usual, odd]) {
                    let has_counts = matches!(call.operation, Operation::AllGatherV | Operation::AllToAllV);
                    assert!(
                        call.operation == case.operation && (has_counts || call.count == case.count as u64),
                        "{fault}"
                    );
                }
            }
            assert!(world.ranks.iter().all(|rank| rank.outputs.is_empty()), "{usual:?} and {odd:?} in {setup:?}");
        }
    }
}

#[test]
fn a_send_that_does_not_fit_its_receive_is_an_error_at_both_ends() {
    let (send, receive) = (Operation::Send { to: 1 }, Operation::Receive { from: 0 });
    for (operation, data_type, count) in [
        (receive, DataType::F32, 9),
        (receive, DataType::F32, 11),
        (receive, DataType::U32, 10),
        (Operation::Send { to: 0 }, DataType::F32, 10),
        (Operation::Barrier, DataType::U8, 0),
    ] {
        let mut world = World::new(Setup::new(3, Topology::Ring));
        world.call(0, Case::new(send, DataType::F32, 10));
        world.call(1, Case::new(operation, data_type, count));
        assert!(faults(&mut world, MOMENT, None).iter().all(|fault| matches!(fault.cause, Cause::Mismatch { .. })));
        assert!(world.ranks.iter().all(|rank| rank.outputs.is_empty()));
    }
}

#[test]
fn a_call_that_is_wrong_in_itself_says_why_and_ends_the_group() {
    for (operation, input, output, words) in [
        (SUM, Some(8), 12, "the same length"),
        (SUM, None, 6, "whole number of elements"),
        (Operation::AllGather, Some(4), 12, "one input for each rank"),
        (Operation::ReduceScatter(Reduction::Max), Some(12), 4, "one output for each rank"),
        (Operation::AllToAll, None, 20, "one equal block"),
        (Operation::Broadcast { root: 4 }, None, 4, "the root"),
        (Operation::Barrier, None, 4, "no data"),
        (Operation::Send { to: 0 }, Some(4), 0, "another rank"),
        (Operation::Gather { root: 0 }, Some(4), 12, "one input for each rank"),
        (Operation::Scatter { root: 0 }, Some(12), 4, "one output for each rank"),
        (Operation::Scatter { root: 4 }, Some(16), 4, "the root"),
        (Operation::Reduce { reduction: Reduction::Sum, root: 0 }, Some(4), 0, "the same length"),
        (Operation::AllGatherV, Some(0), 4, "add up"),
        (Operation::AllGatherV, Some(4), 0, "this rank's count"),
        (Operation::AllToAllV, Some(4), 0, "add up"),
        (Operation::AllToAllV, None, 0, "in place"),
        (Operation::Receive { from: usize::MAX }, None, 4, "another rank"),
    ] {
        let mut world = World::new(Setup::new(4, Topology::Ring));
        world.call_with(0, (Case::new(operation, DataType::F32, 0), input.map(|it| vec![0; it]), vec![0; output]));
        assert!(faults(&mut world, MOMENT, None).iter().all(|it| (it.rank, it.cause) == (0, Cause::Refused)));
        assert!(matches!(world.ranks[0].error, Some(GroupError::Misuse(text)) if text.contains(words)), "{words}");
    }
}

#[test]
fn a_team_refuses_what_it_would_have_to_forward() {
    for operation in [Operation::Send { to: 1 }, Operation::AllToAllV] {
        let mut world = World::new(Setup { is_team: true, ..Setup::new(4, Topology::Ring) });
        world.call(0, Case::new(operation, DataType::F32, 3));
        assert!(faults(&mut world, MOMENT, None).iter().all(|it| (it.rank, it.cause) == (0, Cause::Refused)));
        assert!(matches!(world.ranks[0].error, Some(GroupError::Misuse(text)) if text.contains("only a neighbour")));
    }
}

#[test]
fn a_rank_may_leave_and_only_an_operation_that_needs_it_fails() {
    for setup in Setup::each(&[3]) {
        let mut world = World::new(Setup { cables: 2, ..setup });
        world.call_all(Case::new(SUM, DataType::F32, 500));
        assert!(world.run(MOMENT, |world| !world.ranks[2].outputs.is_empty()));
        world.with_group(2, |group, site| group.leave(site));
        assert!(world.run(MOMENT, |world| world.ranks[2].group.is_closed()));
        world.run(MOMENT, |_| false);
        world.kill(2);
        world.run(2 * PROMISE, |_| false);
        world.call(0, Case::new(Operation::Send { to: 1 }, DataType::U8, 999));
        world.call(1, Case::new(Operation::Receive { from: 0 }, DataType::U8, 999));
        world.pass();
        (0..2).for_each(|rank| world.call(rank, Case::new(Operation::Barrier, DataType::U8, 0)));
        assert!(faults(&mut world, MOMENT, Some(2)).iter().all(|fault| fault.cause == Cause::Left { peer: 2 }));
    }
}

#[test]
fn a_rank_that_leaves_in_place_of_its_call_is_named() {
    for setup in Setup::each_hosted(&[2, 5]) {
        for operation in collectives(2) {
            let mut world = World::new(setup);
            (1..setup.size).for_each(|rank| world.call(rank, Case::new(operation, DataType::F32, 500)));
            world.with_group(0, |group, site| group.leave(site));
            for fault in faults(&mut world, MOMENT, Some(0)) {
                assert_eq!(fault.cause, Cause::Left { peer: 0 }, "{operation:?} in {setup:?}");
            }
        }
    }
}

#[test]
fn a_timeout_names_the_rank_that_was_waited_for() {
    let mut world = World::new(Setup::new(4, Topology::Mesh));
    [0, 1, 3].into_iter().for_each(|rank| world.call(rank, Case::new(SUM, DataType::F32, 500)));
    world.run(MOMENT, |_| false);
    world.with_group(0, |group, site| group.time_out(site));
    assert!(faults(&mut world, MOMENT, None).iter().all(|it| (it.rank, it.cause) == (0, Cause::TimedOut { peer: 2 })));
}
