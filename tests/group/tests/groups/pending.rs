//! Operations that start now and finish later.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use verbcore::group::{Cause, DataType, Launch, Operation, Reduction};
use verbcore::{Group, Options};
use verbcore_group_tests::{Case, PATIENCE, collectives, on_ranks};

use crate::collectives::each_shape;
use crate::endings::cause_of;

const SUM: Operation = Operation::AllReduce(Reduction::Sum);

/// On shared memory, where two ranks use slots, and on UDP. Long operations READ their buffers on both.
fn on_each_link(body: impl Fn(Group) + Sync) {
    for has_shm in [true, false] {
        on_ranks(2, |_, options| options.links.shm = has_shm, |group| body(group.unwrap()));
    }
}

/// Tells what it holds when it is dropped.
struct Watched(Vec<u32>, Sender<Vec<u32>>);

impl AsMut<[u32]> for Watched {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        _ = self.1.send(std::mem::take(&mut self.0));
    }
}

#[test]
fn all_collectives_are_started_at_once_and_match_calls_that_wait() {
    each_shape(&[2, 5], |group| {
        let cases = collectives(group.size()).into_iter().zip([7, 30_011].into_iter().cycle());
        let cases = cases.map(|(operation, count)| Case::new(operation, DataType::F32, count));
        if group.rank() == 1 {
            cases.for_each(|case| case.pass(group));
            return group.barrier().unwrap();
        }
        let waits: Vec<_> = cases.map(|case| case.start(group)).collect();
        // It takes its place behind them.
        group.barrier().unwrap();
        waits.into_iter().rev().for_each(|wait| wait());
    });
}

#[test]
fn every_rank_may_start_its_sends_before_its_receives() {
    each_shape(&[5], |group| {
        let others: Vec<_> = (0..5).filter(|peer| *peer != group.rank()).collect();
        let case = |operation| Case::new(operation, DataType::I32, 200_000);
        let sends: Vec<_> = others.iter().map(|to| case(Operation::Send { to: *to }).start(group)).collect();
        case(SUM).pass(group);
        others.iter().for_each(|from| case(Operation::Receive { from: *from }).pass(group));
        sends.into_iter().for_each(|wait| wait());
        group.barrier().unwrap();
    });
}

/// Rank 2's blocks wait for rank 1's, and are in the way of its answer to rank 0's send.
#[test]
fn a_send_and_receive_disagrees_with_a_collective_only_if_that_has_not_been_started() {
    for starts in [true, false] {
        let prepare = |_: &mut Launch, options: &mut Options| options.links.shm = false;
        on_ranks(3, prepare, |group| {
            let (mut group, sum) = (group.unwrap(), Case::new(SUM, DataType::I32, 1000));
            let swap = |group: &mut Group, peer| group.send_receive(&[1], peer, &mut [0], peer);
            match group.rank() {
                0 if starts => {
                    let wait = sum.start(&mut group);
                    swap(&mut group, 2).unwrap();
                    wait();
                }
                0 => assert!(matches!(cause_of(swap(&mut group, 2)).1, Cause::Mismatch { .. })),
                _ if !starts => assert!(matches!(cause_of(group.barrier()).1, Cause::Mismatch { .. })),
                1 => {
                    std::thread::sleep(Duration::from_millis(50));
                    sum.pass(&mut group);
                }
                _ => {
                    sum.pass(&mut group);
                    swap(&mut group, 0).unwrap();
                }
            }
        });
    }
}

/// Neither program makes a call between the start and the end.
#[test]
fn an_operation_whose_handle_is_dropped_ends_while_the_programs_do_other_work() {
    on_each_link(|mut group| {
        for count in [1, 1 << 20] {
            let (sender, dropped) = channel();
            drop(group.start_in_place(SUM, Watched(vec![1 + group.rank() as u32; count], sender)).unwrap());
            assert!(dropped.recv_timeout(PATIENCE).unwrap() == vec![3; count]);
        }
    });
}

#[test]
fn the_buffers_of_a_handle_that_is_forgotten_are_never_freed() {
    on_each_link(|mut group| {
        let (sender, dropped) = channel();
        std::mem::forget(group.start_in_place(SUM, Watched(vec![1; 1 << 20], sender)).unwrap());
        group.close().unwrap();
        assert_eq!(dropped.try_recv(), Err(std::sync::mpsc::TryRecvError::Empty));
    });
}

#[test]
fn a_wait_may_be_short_and_the_result_outlives_the_group() {
    for has_thread in [true, false] {
        let has_waited = Barrier::new(2);
        let prepare = |_: &mut Launch, options: &mut Options| options.progress_thread = has_thread;
        on_ranks(2, prepare, |group| {
            let mut group = group.unwrap();
            if group.rank() == 1 {
                has_waited.wait();
                return group.run(Operation::Send { to: 0 }, DataType::Bool, Some(&[0, 7]), &mut []).unwrap();
            }
            let mut pending = group.start_in_place(Operation::Receive { from: 1 }, [true, false]).unwrap();
            assert!(!pending.is_done().unwrap() && !pending.wait_for(Duration::from_millis(20)).unwrap());
            has_waited.wait();
            group.close().unwrap();
            assert!(pending.is_done().unwrap());
            // A peer's bytes must not become a `bool` that is neither value.
            assert_eq!(verbcore_core::group::as_bytes(&pending.wait().unwrap()), [0, 1]);
        });
    }
}

#[test]
fn short_waits_add_up_to_the_timeout_and_a_canceller_ends_a_long_one() {
    for cancels in [false, true] {
        let has_failed = Barrier::new(2);
        on_each_link(|mut group| {
            if group.rank() == 1 {
                has_failed.wait();
                return;
            }
            group.set_timeout(if cancels { PATIENCE } else { Duration::from_millis(50) });
            let mut pending = group.start(SUM, vec![1u8; 2 << 20], vec![0; 2 << 20]).unwrap();
            cancels.then(|| group.canceller().cancel());
            while matches!(pending.wait_for(Duration::from_millis(5)), Ok(false)) {}
            let (_, cause, words) = (cause_of(pending.wait().map(drop)), has_failed.wait()).0;
            assert_eq!(cause, if cancels { Cause::Cancelled } else { Cause::TimedOut { peer: 1 } }, "{words}");
        });
    }
}

#[test]
fn a_fault_in_the_middle_gives_the_buffers_up_and_a_wrong_call_is_refused_at_its_start() {
    let dropped = Mutex::new(0);
    on_each_link(|mut group| {
        let (sender, watch) = channel();
        let pending = group.start_in_place(Operation::Broadcast { root: 1 }, Watched(vec![1; 16 << 20], sender));
        if group.rank() == 1 {
            let (_, cause, words) = cause_of(group.start(SUM, [1u8], [0; 2]).map(drop));
            assert!(cause == Cause::Refused && words.contains("the same length"), "{words}");
        }
        assert_eq!(cause_of(pending.and_then(|pending| pending.wait().map(drop))).1, Cause::Refused);
        *dropped.lock().unwrap() += usize::from(watch.recv_timeout(PATIENCE).is_ok());
    });
    assert_eq!(dropped.into_inner().unwrap(), 4);
}
