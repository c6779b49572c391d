//! Groups that are split from another, and share its links.

use std::time::Duration;

use verbcore::group::{Cause, DataType, Operation, Reduction, Topology};
use verbcore_group_tests::{Case, on_ranks, pass_every_collective};

use crate::collectives::each_shape;
use crate::endings::cause_of;

#[test]
fn colours_choose_the_groups_and_keys_their_order() {
    each_shape(&[1, 5], |group| {
        let (rank, size) = (group.rank(), group.size());
        let part = group.split((rank != 3).then_some(rank as u32 % 2), -(rank as i64 / 3)).unwrap();
        assert_eq!(part.is_none(), rank == 3);
        if let Some(mut part) = part {
            let mut ranks = vec![0; part.size()];
            part.all_gather(&[rank as u32], &mut ranks).unwrap();
            assert_eq!(ranks, if size == 1 { &[0][..] } else { [&[4, 0, 2][..], &[1]][rank % 2] });
            assert_eq!(ranks[part.rank()], rank as u32);
            // A part can be split again.
            let mut whole = part.split(Some(0), 0).unwrap().unwrap();
            part.close().unwrap();
            pass_every_collective(&mut whole, &[3, 20_001]);
        }
    });
}

#[test]
fn rows_and_columns_run_at_once_on_threads_of_their_own_and_outlive_their_parent() {
    for topology in [Topology::Mesh, Topology::Ring, Topology::Switched] {
        let prepare = |launch: &mut verbcore::group::Launch, _: &mut _| launch.topology = Some(topology);
        on_ranks(6, prepare, |group| {
            let mut group = group.unwrap();
            let (rank, links) = (group.rank() as u32, group.statistics().unwrap().len());
            let parts = [rank / 3, rank % 3].map(|color| group.split(Some(color), 0).unwrap().unwrap());
            assert!(topology == Topology::Switched || parts[0].statistics().unwrap().len() == links);
            group.close().unwrap();
            std::thread::scope(|scope| {
                for mut part in parts {
                    scope.spawn(move || {
                        pass_every_collective(&mut part, &[5]);
                        Case::new(Operation::AllReduce(Reduction::Sum), DataType::F32, 2 << 20).pass(&mut part);
                        part.close().unwrap();
                    });
                }
            });
        });
    }
}

/// Rank 0 has no part, but forwards between ranks 1 and 3.
#[test]
fn a_rank_that_has_closed_its_groups_waits_for_the_others_beyond_its_timeout() {
    const TIMEOUT: Duration = Duration::from_millis(20);
    let prepare = |launch: &mut verbcore::group::Launch, _: &mut _| launch.topology = Some(Topology::Ring);
    on_ranks(4, prepare, |group| {
        let mut group = group.unwrap();
        let part = group.split((group.rank() > 0).then_some(0), 0).unwrap();
        group.set_timeout(TIMEOUT);
        group.close().unwrap();
        if let Some(mut part) = part {
            std::thread::sleep(20 * TIMEOUT);
            Case::new(Operation::AllGather, DataType::I32, 9).pass(&mut part);
            part.close().unwrap();
        }
    });
}

#[test]
fn a_fault_in_one_group_ends_all_that_share_its_links() {
    on_ranks(
        4,
        |_, _| (),
        |group| {
            let mut group = group.unwrap();
            let outcome = group.split(Some(group.rank() as u32 / 2), 0).and_then(|part| {
                part.unwrap().all_reduce_in_place(&mut vec![0; 1 + group.rank() / 3], Reduction::Sum)?;
                group.barrier()
            });
            let (rank, cause, words) = cause_of(outcome);
            assert!(matches!(cause, Cause::Mismatch { peer, .. } if rank + peer == 5), "{words}");
        },
    );
}

#[test]
fn a_split_is_a_call_that_all_ranks_must_make() {
    on_ranks(
        2,
        |_, _| (),
        |group| {
            let mut group = group.unwrap();
            let outcome = if group.rank() == 0 {
                group.split(None, 0).map(drop)
            } else {
                group.all_gather(&[0i64; 3], &mut [0; 6])
            };
            assert!(cause_of(outcome).2.contains("called a split"));
        },
    );
}

#[test]
fn only_its_members_make_a_subgroup_which_has_their_order() {
    each_shape(&[5], |group| {
        let (rank, lists) = (group.rank(), [&[4, 0, 2][..], &[2, 1], &[0]]);
        for list in lists.into_iter().filter(|list| list.contains(&rank)) {
            let (mut part, mut ranks) = (group.subgroup(list).unwrap(), vec![0; list.len()]);
            part.all_gather(&[rank as u64], &mut ranks).unwrap();
            assert!(ranks.iter().map(|rank| *rank as usize).eq(list.iter().copied()));
            pass_every_collective(&mut part, &[3]);
        }
        group.barrier().unwrap();
    });
}

#[test]
fn members_that_give_different_or_impossible_lists_get_an_error() {
    for lists in [[&[0, 1, 2][..], &[0, 1, 2], &[1, 2, 0]], [&[0, 0], &[0, 1], &[2, 3]], [&[], &[0], &[2, 0]]] {
        on_ranks(
            3,
            |_, _| {},
            |group| {
                let mut group = group.unwrap();
                let list = lists[group.rank()];
                assert_eq!(cause_of(group.subgroup(list).map(drop)).1, Cause::Refused);
            },
        );
    }
}
