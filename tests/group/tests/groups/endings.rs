//! How a hosted group waits, and how it ends.

use std::sync::Barrier;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use verbcore::group::{Cause, Reduction, Topology};
use verbcore::{Error, Group, Result};
use verbcore_group_tests::on_ranks;

fn on_ring<T: Send>(size: usize, body: impl Fn(Group) -> T + Sync) -> Vec<T> {
    on_ranks(size, |launch, _| launch.topology = Some(Topology::Ring), |group| body(group.unwrap()))
}

#[track_caller]
pub fn cause_of(outcome: Result<()>) -> (usize, Cause, String) {
    match outcome {
        Err(Error::Group { fault: Some(fault), explanation, .. }) => (fault.rank, fault.cause, explanation),
        other => panic!("not a fault: {other:?}"),
    }
}

/// Rank 1 comes later than a dead rank would be found. The others wait for it, and must sleep meanwhile.
pub fn wait_for_a_slow_rank(group: &mut Group) {
    const LATE: Duration = Duration::from_secs(6);
    let busy = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let (before, mut sum) = (busy(), [1]);
    if group.rank() == 1 {
        std::thread::sleep(LATE);
    }
    group.all_reduce_in_place(&mut sum, Reduction::Sum).unwrap();
    assert_eq!(sum, [group.size() as u32]);
    assert!(busy() - before < LATE / 20, "rank {} was busy for {:?}", group.rank(), busy() - before);
}

#[test]
fn a_slow_rank_is_not_dead_and_the_others_do_not_spin() {
    on_ring(8, |mut group| wait_for_a_slow_rank(&mut group));
}

#[test]
fn ranks_that_disagree_are_told_both_calls() {
    for (_, _, words) in on_ring(4, |mut group| {
        let mut data = vec![1f32; if group.rank() == 2 { 999 } else { 1000 }];
        let fault = cause_of(group.all_reduce_in_place(&mut data, Reduction::Sum));
        assert_eq!(cause_of(group.barrier()), fault, "the fault is kept");
        fault
    }) {
        assert!(words.contains("rank 2 called an all-reduce (sum) of 999 f32"), "{words}");
        assert!(words.contains("called an all-reduce (sum) of 1000 f32"), "{words}");
    }
}

#[test]
fn a_wrong_argument_is_explained_to_its_rank_and_ends_the_others() {
    let faults = on_ring(3, |mut group| {
        let mut output = vec![0; if group.rank() == 1 { 2 } else { 3 }];
        cause_of(group.all_gather(&[1u8], &mut output))
    });
    assert!(faults.iter().all(|(rank, cause, _)| (*rank, *cause) == (1, Cause::Refused)), "{faults:?}");
    assert!(faults[1].2.contains("one input for each rank"), "{faults:?}");
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_it_is_cancelled() {
    for cancels in [false, true] {
        let has_failed = Barrier::new(2);
        let faults = on_ring(2, |mut group| {
            if group.rank() == 1 {
                has_failed.wait();
                return cause_of(group.receive(&mut [0u8; 0], 0).and_then(|()| group.barrier()));
            }
            if cancels {
                let canceller = group.canceller();
                std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(30)), canceller.cancel()));
            } else {
                group.set_timeout(Duration::from_millis(30));
            }
            (cause_of(group.send(&[0u8; 0], 1)), has_failed.wait()).0
        });
        let expected = if cancels { Cause::Cancelled } else { Cause::TimedOut { peer: 1 } };
        assert!(faults.iter().all(|(rank, cause, _)| (*rank, *cause) == (0, expected)), "{faults:?}");
    }
}

#[test]
fn a_rank_that_returns_early_or_panics_is_named() {
    for panics in [false, true] {
        let faults = on_ring(4, |mut group| {
            if group.rank() != 3 {
                return Some(cause_of(group.barrier()));
            }
            let end = move || (group, panics.then(|| std::panic::resume_unwind(Box::new(()))));
            assert_eq!(std::thread::spawn(end).join().is_err(), panics);
            None
        });
        for (rank, cause, words) in faults.into_iter().flatten() {
            assert!(if panics { (rank, cause) == (3, Cause::Cancelled) } else { cause == Cause::Left { peer: 3 } });
            assert!(words.contains("rank 3"), "{words}");
        }
    }
}

#[test]
fn closing_does_not_wait_for_the_other_programs_and_they_go_on() {
    let has_closed = Barrier::new(3);
    on_ring(3, |mut group| {
        group.barrier().unwrap();
        let (rank, mut data) = (group.rank(), [group.rank() as u64]);
        if rank == 0 {
            group.close().unwrap();
            has_closed.wait();
            return;
        }
        has_closed.wait();
        if rank == 1 { group.send(&data, 2) } else { group.receive(&mut data, 1) }.unwrap();
        assert_eq!(data, [1]);
        group.close().unwrap();
    });
}
