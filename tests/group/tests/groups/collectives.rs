//! Every collective on the software device.

use verbcore::group::{DataType, Operation, Reduction, Topology, bf16};
use verbcore_group_tests::{Case, collectives, on_ranks, pass_every_collective};

const SIZES: [usize; 5] = [1, 2, 3, 4, 8];

fn each_shape(sizes: &[usize], body: impl Fn(&mut verbcore::Group) + Sync) {
    for (&size, topology) in sizes.iter().flat_map(|size| [(size, Topology::Mesh), (size, Topology::Ring)]) {
        if size > 2 || topology == Topology::Mesh {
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
    each_shape(&SIZES, |group| {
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
