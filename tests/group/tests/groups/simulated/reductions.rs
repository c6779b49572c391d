//! The arithmetic, on every kind of value.

use std::time::Duration;

use verbcore_core::channel::ChannelOptions;
use verbcore_core::group::{
    Cause, DataType, Operation, Reduction, SCRATCH_SIZE, Topology, as_bytes, bf16, f16, reduce_all,
};
use verbcore_group_tests::{Case, is_integer, noise, reduce};

use super::world::{Setup, World};

/// Each rank's output.
fn all_reduce(world: &mut World, data_type: DataType, reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let case = Case::new(Operation::AllReduce(reduction), data_type, 0);
    for (rank, input) in inputs.iter().enumerate() {
        // One rank's choice is not the others' business.
        let is_in_place = rank % 2 == 0;
        world.call_with(rank, (case, (!is_in_place).then(|| input.clone()), input.clone()));
    }
    world.finish();
    world.ranks.iter_mut().map(|rank| rank.outputs.pop().unwrap().1).collect()
}

fn with_large_frames(setup: Setup) -> World {
    let mut channel = ChannelOptions::new(4096, 8);
    channel.direct = false;
    World::new(Setup { channel, scratch: SCRATCH_SIZE, ..setup })
}

#[test]
fn any_bits_give_the_same_on_all_ranks_and_in_a_mesh_the_result_in_rank_order() {
    for setup in Setup::each_hosted(&[2, 3, 4]) {
        let mut world = with_large_frames(setup);
        for (&data_type, reduction) in
            DataType::ALL.iter().flat_map(|it| Reduction::ALL.iter().map(move |rule| (it, *rule)))
        {
            if reduction == Reduction::Average && is_integer(data_type) {
                continue;
            }
            // Either side of the size at which the schedule changes.
            for length in [8 * 131, 8 * 4099] {
                let inputs: Vec<_> = (0..setup.size).map(|rank| noise(rank as u64, length)).collect();
                let outputs = all_reduce(&mut world, data_type, reduction, &inputs);
                assert!(outputs.iter().all(|output| *output == outputs[0]), "{data_type} {reduction} in {setup:?}");
                if setup.topology == Topology::Mesh || matches!(reduction, Reduction::Min | Reduction::Max) {
                    let expected = reduce(data_type, reduction, &inputs);
                    assert!(outputs[0] == expected, "{data_type} {reduction} in {setup:?}");
                }
            }
        }
    }
}

#[test]
fn an_average_of_f16_does_not_overflow() {
    for setup in Setup::each_hosted(&[2, 4, 5, 8]) {
        let mut world = World::new(setup);
        for (value, count) in [(20_000.0, 1), (20_000.0, 999), (-57_344.0, 1), (-57_344.0, 999)] {
            let input = as_bytes(&vec![f16::from_f32(value); count]).to_vec();
            let outputs = all_reduce(&mut world, DataType::F16, Reduction::Average, &vec![input.clone(); setup.size]);
            // A partial sum that travels has only the digits of an `f16`, and 100,000 has more.
            let is_exact = setup.topology == Topology::Mesh || setup.size <= 4 || value < 0.0;
            for element in outputs.iter().flat_map(|output| output.as_chunks().0) {
                let error = (f16::from_ne_bytes(*element).to_f32() - value).abs();
                assert!(error <= if is_exact { 0.0 } else { 16.0 }, "{value} is off by {error} in {setup:?}");
            }
        }
    }
}

#[test]
fn an_average_of_integers_is_exact_or_ends_the_group() {
    for setup in Setup::each_hosted(&[2, 3, 5]).into_iter().chain(Setup::each_team(&[3])) {
        let least = i64::MIN.to_ne_bytes().to_vec();
        for (data_type, element, fits) in
            [(DataType::U8, vec![51], true), (DataType::U8, vec![200], false), (DataType::I64, least, false)]
        {
            for count in [1, 9999] {
                let (mut world, input) = (World::new(setup), element.repeat(count));
                let case = Case::new(Operation::AllReduce(Reduction::Average), data_type, 0);
                (0..setup.size).for_each(|rank| world.call_with(rank, (case, None, input.clone())));
                let is_done = |world: &World| world.ranks.iter().all(|rank| !rank.outputs.is_empty());
                let has_ended = |world: &World| world.ranks.iter().all(|rank| rank.group.fault().is_some());
                assert!(world.run(Duration::from_secs(1), |world| is_done(world) || has_ended(world)), "{setup:?}");
                for rank in &world.ranks {
                    assert!(rank.outputs.iter().all(|(_, output)| *output == input), "{data_type} in {setup:?}");
                    assert!(rank.group.fault().is_none_or(|fault| fault.cause == Cause::Overflow), "{setup:?}");
                }
                assert!(is_done(&world) || !fits, "{setup:?}");
            }
        }
    }
}

#[test]
fn a_rank_that_has_all_inputs_averages_integers_of_any_size() {
    let (inputs, mut average) = ([[i8::MIN, 127], [i8::MIN, 127], [-127, 126]], [0; 2]);
    reduce_all(DataType::I8, Reduction::Average, &mut average, 3, |rank| as_bytes(&inputs[rank]));
    assert_eq!(average.map(u8::cast_signed), [-127, 126]);
}

#[test]
fn a_mesh_rounds_a_sum_of_16_bit_floats_once() {
    let mut world = World::new(Setup::new(5, Topology::Mesh));
    for count in [1, 999] {
        let inputs = [256.0, 1.0, 1.0, 1.0, 1.0].map(|value| as_bytes(&vec![bf16::from_f32(value); count]).to_vec());
        let outputs = all_reduce(&mut world, DataType::Bf16, Reduction::Sum, &inputs);
        assert!(outputs.iter().all(|output| output == as_bytes(&vec![bf16::from_f32(260.0); count])));
    }
}

#[test]
fn zeros_infinities_and_nans_follow_the_documented_rules() {
    const NAN: f32 = f32::from_bits(0x7fc0_0000);
    let (odd_nan, inf) = (f32::from_bits(0xffe1_0000), f32::INFINITY);
    let operands = [[0.0, -0.0, -0.0, 1.0, odd_nan, inf, 1.5], [-0.0, 0.0, -0.0, odd_nan, 1.0, -inf, -4.0]];
    let results = [
        [0.0, 0.0, -0.0, NAN, NAN, NAN, -2.5],
        [-0.0, -0.0, -0.0, NAN, NAN, -inf, -4.0],
        [0.0, 0.0, -0.0, NAN, NAN, inf, 1.5],
        [-0.0, -0.0, 0.0, NAN, NAN, -inf, -6.0],
        [0.0, 0.0, -0.0, NAN, NAN, NAN, -1.25],
    ];
    let mut world = with_large_frames(Setup::new(2, Topology::Mesh));
    for data_type in [DataType::F16, DataType::Bf16, DataType::F32, DataType::F64] {
        let bytes = |values: [f32; 7]| match data_type {
            DataType::F16 => as_bytes(&values.map(f16::from_f32)).to_vec(),
            DataType::Bf16 => as_bytes(&values.map(bf16::from_f32)).to_vec(),
            DataType::F32 => as_bytes(&values).to_vec(),
            _ => as_bytes(&values.map(f64::from)).to_vec(),
        };
        for (reduction, result) in Reduction::ALL.iter().copied().zip(results) {
            let outputs = all_reduce(&mut world, data_type, reduction, &operands.map(bytes));
            assert_eq!(outputs, [bytes(result), bytes(result)], "{data_type} {reduction}");
        }
    }
}

#[test]
fn complex_numbers_with_every_two_special_parts_are_ordered() {
    // Zero, the least, the greatest, infinity, and the first and the last NaN, with either sign.
    let sizes = [0u32, 1, 0x7f7f_ffff, 0x7f80_0000, 0x7f80_0001, 0x7fff_ffff];
    let parts = [sizes, sizes.map(|bits| bits | 1 << 31)].concat();
    let numbers: Vec<_> = parts.iter().flat_map(|real| parts.iter().map(|other| [*real, *other])).collect();
    let (one, other): (Vec<[u32; 2]>, Vec<_>) =
        numbers.iter().flat_map(|one| numbers.iter().map(|other| (*one, *other))).unzip();
    let inputs = [one, other].map(|numbers: Vec<[u32; 2]>| as_bytes(numbers.as_flattened()).to_vec());
    let mut world = with_large_frames(Setup::new(2, Topology::Mesh));
    for &reduction in Reduction::ALL {
        let expected = reduce(DataType::Complex64, reduction, &inputs);
        let outputs = all_reduce(&mut world, DataType::Complex64, reduction, &inputs);
        assert!(outputs.iter().all(|output| *output == expected), "{reduction}");
    }
}

#[test]
fn the_types_have_jaccls_order() {
    let names: Vec<_> = DataType::ALL.iter().map(|it| format!("{it}:{}", it.size())).collect();
    let expected = "bool:1 i8:1 i16:2 i32:4 i64:8 u8:1 u16:2 u32:4 u64:8 f16:2 bf16:2 f32:4 f64:8 complex64:8";
    assert_eq!(names.join(" "), expected);
}
