//! Every collective on the software device.

use verbcore::group::{Cause, DataType, Operation, Reduction, Topology, bf16, f16};
use verbcore_group_tests::{Case, collectives, on_ranks, pass_every_collective};

use crate::endings::cause_of;

const SIZES: [usize; 5] = [1, 2, 3, 5, 8];

pub fn each_shape(sizes: &[usize], body: impl Fn(&mut verbcore::Group) + Sync) {
    let topologies = [Topology::Mesh, Topology::Ring, Topology::Switched];
    for (&size, topology) in sizes.iter().flat_map(|size| topologies.map(|topology| (size, topology))) {
        if topology == Topology::Mesh || size > if topology == Topology::Ring { 2 } else { 3 } {
            let pass = |group: verbcore::Result<verbcore::Group>| {
                let mut group = group.unwrap();
                assert_eq!((group.size(), group.topology()), (size, topology));
                body(&mut group);
                group.close().unwrap();
            };
            on_ranks(size, |launch, _| launch.topology = Some(topology), pass);
        }
    }
}

#[test]
fn lengths_of_0_1_fewer_than_the_ranks_and_odd() {
    each_shape(&SIZES, |group| pass_every_collective(group, &[0, 1, group.size() - 1, 37, 20_001]));
}

#[test]
fn every_type_in_every_collective() {
    each_shape(&[3], |group| {
        for &data_type in DataType::ALL {
            collectives(3).into_iter().for_each(|operation| Case::new(operation, data_type, 1001).pass(group));
        }
    });
}

#[test]
fn buffers_of_64_mib() {
    each_shape(&[1, 2, 3, 8], |group| {
        let (rank, size, count) = (group.rank(), group.size(), (64usize << 20) / 4);
        let is_in_place = (group.topology() == Topology::Ring) != (size % 2 == 0);
        for (operation, count) in [
            (Operation::AllReduce(Reduction::Sum), count),
            (Operation::ReduceScatter(Reduction::Max), count.div_ceil(size)),
            (Operation::AllGather, count.div_ceil(size)),
            (Operation::AllToAll, count.div_ceil(size)),
            (Operation::Broadcast { root: size / 2 }, count),
        ] {
            Case { is_in_place, ..Case::new(operation, DataType::F32, count) }.pass(group);
        }
        if rank < 2 && size > 1 {
            let operation = [Operation::Send { to: 1 }, Operation::Receive { from: 0 }][rank];
            Case::new(operation, DataType::F32, count).pass(group);
        }
    });
}

#[test]
fn a_device_file_may_name_soft_for_several_cables() {
    let file = r#"[[null, ["soft", "soft", "soft"], "soft"],
                   [["soft", "soft", "soft"], null, ["soft", "soft"]],
                   ["soft", ["soft", "soft"], null]]"#;
    for topology in [Topology::Mesh, Topology::Ring] {
        let prepare = |launch: &mut verbcore::group::Launch, _: &mut _| {
            (launch.devices, launch.topology) = (Some(file.parse().unwrap()), Some(topology));
        };
        on_ranks(3, prepare, |group| {
            let mut group = group.unwrap();
            assert!(group.description().contains(&format!("with {} links", [4, 5, 3][group.rank()])));
            pass_every_collective(&mut group, &[1, 100_003]);
        });
    }
}

#[test]
fn ranks_may_have_different_and_very_small_channels() {
    for topology in [Topology::Mesh, Topology::Ring] {
        let prepare = |launch: &mut verbcore::group::Launch, options: &mut verbcore::Options| {
            launch.topology = Some(topology);
            (options.channel.frame_size, options.channel.frames) = [(128, 128), (1 << 20, 1), (4096, 2)][launch.rank];
        };
        on_ranks(3, prepare, |group| pass_every_collective(&mut group.unwrap(), &[0, 5, 9001]));
    }
}

#[test]
fn the_typed_calls_do_what_they_say() {
    each_shape(&[2], |group| {
        let (rank, mut two, mut one) = (group.rank(), [0; 2], [0]);
        let own = [[1, 20], [3, 4]][rank];
        group.all_reduce(&own, &mut two, Reduction::Sum).unwrap();
        assert_eq!(two, [4, 24]);
        group.reduce_scatter(&own, &mut one, Reduction::Max).unwrap();
        assert_eq!(one, [[3], [20]][rank]);
        group.all_gather(&own[1..], &mut two).unwrap();
        assert_eq!(two, [20, 4]);
        group.all_to_all(&own, &mut two).unwrap();
        assert_eq!(two, [[1, 3], [20, 4]][rank]);
        group.broadcast(&own[..2 * rank], &mut two, 1).unwrap();
        assert_eq!(two, [3, 4]);

        let mut after = |call: &dyn Fn(&mut verbcore::Group, &mut [i32]) -> verbcore::Result<()>| {
            let mut data = own;
            call(group, &mut data).map(|()| data).unwrap()
        };
        assert_eq!(after(&|group, data| group.all_reduce_in_place(data, Reduction::Min)), [1, 4]);
        assert_eq!(after(&|group, data| group.reduce_scatter_in_place(data, Reduction::Sum)), [[4, 20], [3, 24]][rank]);
        assert_eq!(after(&|group, data| group.all_gather_in_place(data)), [1, 4]);
        assert_eq!(after(&|group, data| group.all_to_all_in_place(data)), [[1, 3], [20, 4]][rank]);
        assert_eq!(after(&|group, data| group.broadcast_in_place(data, 0)), [1, 20]);
        assert_eq!(after(&|group, data| if rank == 1 { group.send(data, 0) } else { group.receive(data, 1) }), [3, 4]);

        group.reduce(&own, &mut two[..2 * rank], Reduction::Product, 1).unwrap();
        assert_eq!(two, [[3, 4], [3, 80]][rank]);
        group.gather(&own[1..], &mut two[2 * rank..], 0).unwrap();
        assert_eq!(two, [[20, 4], [3, 80]][rank]);
        group.scatter(&own[..2 * rank], &mut one, 1).unwrap();
        assert_eq!(one, [[3], [4]][rank]);
        let mut three = [0; 3];
        group.all_gather_v(&own[..1 + rank], &mut three, &[1, 2]).unwrap();
        assert_eq!(three, [1, 3, 4]);
        let (counts, length) = ([[[0, 2], [0, 1]], [[1, 1], [2, 1]]][rank], 1 + 2 * rank);
        group.all_to_all_v(&own, &counts[0], &mut three[..length], &counts[1]).unwrap();
        assert_eq!(three[..length], *[&[3][..], &[1, 20, 4]][rank]);
        group.send_receive(&own[rank..], 1 - rank, &mut two[..1 + rank], 1 - rank).unwrap();
        assert_eq!(two[..1 + rank], *[&[4][..], &[1, 20]][rank]);
        let mut data = own;
        group.reduce_in_place(&mut data, Reduction::Average, 0).unwrap();
        assert_eq!(data, [[2, 12], [3, 4]][rank]);

        let mut halves = [bf16::from_f32([0.5, 1.25][rank])];
        group.all_reduce_in_place(&mut halves, Reduction::Sum).unwrap();
        assert_eq!(halves[0].to_f32(), 1.75);
        // A peer's bytes must not become a `bool` that is neither value.
        if rank == 0 {
            group.run(Operation::Send { to: 1 }, DataType::Bool, Some(&[0, 7]), &mut []).unwrap();
        } else {
            let mut flags = [true, false];
            group.receive(&mut flags, 0).unwrap();
            assert_eq!(verbcore_core::group::as_bytes(&flags), [0, 1]);
        }
    });
}

#[test]
fn the_average_of_four_f16_of_20000_is_20000() {
    each_shape(&[4], |group| {
        for count in [1, 100_003] {
            let mut data = vec![f16::from_f32(20_000.0); count];
            group.all_reduce_in_place(&mut data, Reduction::Average).unwrap();
            assert!(data.iter().all(|average| average.to_f32() == 20_000.0));
        }
    });
}

#[test]
fn all_ranks_send_and_receive_at_once_at_every_distance() {
    each_shape(&[5], |group| {
        for distance in 1..5 {
            let (to, from) = ((group.rank() + distance) % 5, (group.rank() + 5 - distance) % 5);
            // It is longer than a stream's window.
            let (input, mut output) = (vec![group.rank() as u64; 600_000], vec![9; 600_000]);
            group.send_receive(&input, to, &mut output, from).unwrap();
            assert!(output.iter().all(|value| *value == from as u64));
        }
        group.barrier().unwrap();
    });
}

#[test]
fn long_operations_read_the_callers_buffers_in_every_schedule() {
    each_shape(&[3], |group| pass_every_collective(group, &[300_007]));
}

#[test]
fn long_operations_are_copied_if_the_buffers_cannot_be_registered() {
    for regions in [2, 3] {
        // Each link's block takes one, which leaves rank 1 none, or one for its two buffers.
        let prepare = |launch: &mut verbcore::group::Launch, options: &mut verbcore::Options| {
            options.limits.regions = if launch.rank == 1 { regions } else { 100 };
        };
        on_ranks(3, prepare, |group| {
            let mut group = group.unwrap();
            for operation in [Operation::AllReduce(Reduction::Sum), Operation::AllToAll] {
                Case::new(operation, DataType::I64, 300_007).pass(&mut group);
            }
        });
    }
}

/// Rank 3 expects an element of rank 1's from rank 2, so its output has the right length.
#[test]
fn counts_that_disagree_or_overflow_are_an_error_on_every_rank() {
    for topology in [Topology::Mesh, Topology::Ring, Topology::Switched] {
        for (gathers, overflows) in [(true, false), (false, false), (true, true), (false, true)] {
            // The sum that overflows would wrap to 5.
            let odd = if overflows { [1, usize::MAX, 3, 1, 1] } else { [1, 0, 2, 1, 1] };
            let call = |group: verbcore::Result<verbcore::Group>| {
                let (mut group, mut output) = (group.unwrap(), [0u8; 5]);
                let counts = if group.rank() == 3 { odd } else { [1; 5] };
                let (_, cause, words) = cause_of(if gathers {
                    group.all_gather_v(&[7], &mut output, &counts)
                } else {
                    group.all_to_all_v(&[7; 5], &[1; 5], &mut output, &counts)
                });
                let is_right =
                    if overflows { cause == Cause::Refused } else { matches!(cause, Cause::Mismatch { .. }) };
                assert!(is_right, "{words}");
            };
            on_ranks(5, |launch, _| launch.topology = Some(topology), call);
        }
    }
}
