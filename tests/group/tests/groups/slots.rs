//! All-reduces and barriers of a mesh on one host, which take no message.

use std::sync::Barrier;
use std::time::Duration;

use verbcore::Group;
use verbcore::group::{Cause, DataType, Operation, Reduction};
use verbcore_group_tests::{Case, on_ranks};

use crate::endings::{cause_of, wait_for_a_slow_rank};

const SUM: Operation = Operation::AllReduce(Reduction::Sum);
const BARRIER: Operation = Operation::Barrier;
/// The `f32`s in a slot.
const SLOT: usize = 8192;

fn on_mesh<T: Send>(size: usize, body: impl Fn(Group) -> T + Sync) -> Vec<T> {
    on_ranks(size, |_, _| (), |group| body(group.unwrap()))
}

fn call(group: &mut Group, operation: Operation, count: usize) -> verbcore::Result<()> {
    let (input, mut output) = Case::new(operation, DataType::F32, count).buffers(group.rank(), group.size());
    group.run(operation, DataType::F32, input.as_deref(), &mut output)
}

#[test]
fn they_take_no_packets_unless_one_rank_has_no_shared_memory() {
    const CALLS: u64 = 1000;
    for has_shm in [true, false] {
        let prepare = |launch: &mut verbcore::group::Launch, options: &mut verbcore::Options| {
            options.links.shm = has_shm || launch.rank != 2;
        };
        on_ranks(3, prepare, |group| {
            let mut group = group.unwrap();
            (0..CALLS).for_each(|_| Case::new(SUM, DataType::I32, 4096).pass(&mut group));
            for (_, statistics) in group.statistics().unwrap() {
                assert_eq!(statistics.bytes_sent, Some(CALLS * 4 * 4096));
                // A message would take five, and waking a rank takes one or two.
                assert_eq!(statistics.packets < Some(4 * CALLS), has_shm, "{statistics}");
            }
        });
    }
}

#[test]
fn lengths_around_a_slot_and_all_slots_between_calls_that_use_the_channels() {
    for size in [2, 3] {
        on_mesh(size, |mut group| {
            let mut types = DataType::ALL.iter().copied().cycle();
            for count in [1, 4, 8, 9].into_iter().flat_map(|slots| [slots * SLOT - 1, slots * SLOT, slots * SLOT + 1]) {
                for is_in_place in [false, true] {
                    Case { is_in_place, ..Case::new(SUM, DataType::F32, count) }.pass(&mut group);
                    Case { is_in_place, ..Case::new(SUM, types.next().unwrap(), count) }.pass(&mut group);
                    Case::new(Operation::Broadcast { root: count % size }, DataType::U8, 10).pass(&mut group);
                }
            }
        });
    }
}

#[test]
fn a_sum_goes_in_the_order_of_the_ranks() {
    on_mesh(4, |mut group| {
        let mut sum = [[1e8f32, 1.0, -1e8, 3.0][group.rank()]];
        group.all_reduce_in_place(&mut sum, Reduction::Sum).unwrap();
        assert_eq!(sum, [3.0]);
    });
}

#[test]
fn a_slow_rank_is_not_dead_and_the_others_do_not_spin() {
    on_mesh(3, |mut group| wait_for_a_slow_rank(&mut group));
}

/// Keep-alives would end its sleep too, but there are few of those.
#[test]
fn a_rank_that_sleeps_is_woken_with_no_progress_thread() {
    let prepare = |_: &mut _, options: &mut verbcore::Options| options.progress_thread = false;
    on_ranks(3, prepare, |group| {
        let mut group = group.unwrap();
        for round in 0..60 {
            if group.rank() == round / 20 {
                std::thread::sleep(Duration::from_millis(2));
            }
            Case::new(SUM, DataType::I32, round).pass(&mut group);
        }
        let is_woken_by_packets = group.statistics().unwrap().iter().any(|(_, its)| its.packets > Some(10));
        assert!(is_woken_by_packets);
    });
}

#[test]
fn any_other_call_is_a_mismatch_on_every_rank() {
    let (send, receive) = (Operation::Send { to: 1 }, Operation::Receive { from: 1 });
    let others = [
        (SUM, 11),
        (SUM, 9 * SLOT),
        (BARRIER, 0),
        (Operation::AllGather, 10),
        (Operation::Broadcast { root: 0 }, 10),
        (send, 10),
        (receive, 10),
    ];
    for (size, dissenter) in [(2, 0), (3, 2)] {
        for (operation, count) in others {
            on_mesh(size, |mut group| {
                let (operation, count) = if group.rank() == dissenter { (operation, count) } else { (SUM, 10) };
                let (rank, cause, words) = cause_of(call(&mut group, operation, count));
                assert!(matches!(cause, Cause::Mismatch { peer, .. } if [rank, peer].contains(&dissenter)), "{words}");
            });
        }
    }
}

#[test]
fn two_ranks_may_talk_while_a_third_waits_for_them() {
    on_mesh(3, |mut group| {
        for _ in 0..200 {
            match group.rank() {
                1 => call(&mut group, Operation::Send { to: 2 }, 10).unwrap(),
                2 => call(&mut group, Operation::Receive { from: 1 }, 10).unwrap(),
                _ => {}
            }
            Case::new(SUM, DataType::I32, 10).pass(&mut group);
        }
    });
}

#[test]
fn a_rank_that_leaves_or_never_comes_is_named() {
    for leaves in [true, false] {
        let has_failed = Barrier::new(3);
        on_mesh(3, |mut group| {
            if group.rank() == 0 {
                let staying = (!leaves).then_some(group);
                return drop((has_failed.wait(), staying));
            }
            if !leaves {
                group.set_timeout(Duration::from_millis(50));
            }
            let (_, cause, words) = (cause_of(group.barrier()), has_failed.wait()).0;
            assert_eq!(cause, if leaves { Cause::Left { peer: 0 } } else { Cause::TimedOut { peer: 0 } }, "{words}");
        });
    }
}
