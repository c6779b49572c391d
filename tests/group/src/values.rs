//! Elements as bytes, and the rules of reduction written for clarity instead of speed.

use std::cmp::Ordering;

use verbcore::group::{DataType, Reduction, bf16, f16};

/// SplitMix64.
fn word(seed: u64, index: usize) -> u64 {
    let mut word = (seed << 32).wrapping_add(index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Bytes with any bits.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    (0..length).map(|index| word(seed, index) as u8).collect()
}

/// Elements of which up to 16 have the same sum in any order.
pub(crate) fn exact(data_type: DataType, seed: u64, count: usize) -> Vec<u8> {
    let small = |index| (word(seed, index) % 33) as f64 - 16.0;
    match data_type {
        // Both AND and OR of several ranks take both values.
        DataType::Bool => (0..count).map(|at| (word(seed, at).is_multiple_of(5) != (at % 2 == 0)).into()).collect(),
        DataType::Complex64 => exact(DataType::F32, seed, 2 * count),
        DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64 => {
            let mut bytes = vec![0; count * data_type.size()];
            bytes.chunks_mut(data_type.size()).enumerate().for_each(|(at, into)| store(data_type, small(at), into));
            bytes
        }
        _ => noise(seed, count * data_type.size()),
    }
}

/// The same, and their sum does not overflow.
pub(crate) fn addends(data_type: DataType, seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = exact(data_type, seed, count);
    if is_integer(data_type) {
        // No more than 16 ranks average bytes.
        divide(data_type, &mut bytes, if data_type.size() == 1 { 16 } else { 1024 });
    }
    bytes
}

/// A `bool` is none.
pub fn is_integer(data_type: DataType) -> bool {
    use DataType::*;
    matches!(data_type, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
}

/// Elements of which up to 12 have the same product in any order.
pub(crate) fn factors(data_type: DataType, seed: u64, count: usize) -> Vec<u8> {
    let choices: &[&[f64]] = match data_type {
        DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64 => &[&[1.0], &[-1.0], &[2.0], &[-0.5]],
        // No product of these has a zero part, whose sign would depend on the order.
        DataType::Complex64 => &[&[2.0, 1.0], &[-2.0, -1.0], &[3.0, 2.0]],
        _ => return exact(data_type, seed, count),
    };
    let part = if data_type == DataType::Complex64 { DataType::F32 } else { data_type };
    let parts = (0..count).flat_map(|at| choices[word(seed, at) as usize % choices.len()]);
    let mut bytes = vec![0; count * data_type.size()];
    bytes.chunks_mut(part.size()).zip(parts).for_each(|(into, value)| store(part, *value, into));
    bytes
}

fn convert(from: DataType, to: DataType, bytes: &[u8]) -> Vec<u8> {
    let mut converted = vec![0; bytes.len() / from.size() * to.size()];
    converted
        .chunks_mut(to.size())
        .zip(bytes.chunks(from.size()))
        .for_each(|(into, it)| store(to, load(from, it), into));
    converted
}

/// The reduction of the ranks' inputs in their order, with 16-bit floats accumulated in `f32`.
pub fn reduce(data_type: DataType, reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<u8> {
    if matches!(data_type, DataType::F16 | DataType::Bf16) {
        let wide: Vec<_> = inputs.iter().map(|input| convert(data_type, DataType::F32, input)).collect();
        return convert(DataType::F32, data_type, &reduce(DataType::F32, reduction, &wide));
    }
    let mut result = inputs[0].clone();
    inputs[1..].iter().for_each(|input| combine(data_type, reduction, &mut result, input));
    if reduction == Reduction::Average {
        divide(data_type, &mut result, inputs.len());
    }
    result
}

fn divide(data_type: DataType, sums: &mut [u8], ranks: usize) {
    for sum in sums.chunks_mut(data_type.size()) {
        macro_rules! integer {
            ($type:ty) => {{
                let quotient = i128::from(<$type>::from_ne_bytes(sum.try_into().unwrap())) / ranks as i128;
                sum.copy_from_slice(&(quotient as $type).to_ne_bytes());
            }};
        }
        match data_type {
            DataType::Bool => {}
            DataType::I8 => integer!(i8),
            DataType::I16 => integer!(i16),
            DataType::I32 => integer!(i32),
            DataType::I64 => integer!(i64),
            DataType::U8 => integer!(u8),
            DataType::U16 => integer!(u16),
            DataType::U32 => integer!(u32),
            DataType::U64 => integer!(u64),
            DataType::Complex64 => divide(DataType::F32, sum, ranks),
            _ => store(data_type, load(data_type, sum) / ranks as f64, sum),
        }
    }
}

fn load(data_type: DataType, bytes: &[u8]) -> f64 {
    match data_type {
        DataType::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        DataType::Bf16 => bf16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        DataType::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_ne_bytes(bytes.try_into().unwrap()),
    }
}

/// Any NaN becomes the positive quiet one. A 16-bit float is only ever rounded from an `f32`.
fn store(data_type: DataType, value: f64, into: &mut [u8]) {
    let value = if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value };
    match data_type {
        DataType::F16 => into.copy_from_slice(&f16::from_f32(value as f32).to_ne_bytes()),
        DataType::Bf16 => into.copy_from_slice(&bf16::from_f32(value as f32).to_ne_bytes()),
        DataType::F32 => into.copy_from_slice(&(value as f32).to_ne_bytes()),
        _ => into.copy_from_slice(&value.to_ne_bytes()),
    }
}

/// Combines each element of `from` into the same one of `into`.
fn combine(data_type: DataType, reduction: Reduction, into: &mut [u8], from: &[u8]) {
    let wins = |order: Ordering| order == if reduction == Reduction::Min { Ordering::Less } else { Ordering::Greater };
    let (is_sum, is_product) =
        (matches!(reduction, Reduction::Sum | Reduction::Average), reduction == Reduction::Product);
    for (into, from) in into.chunks_mut(data_type.size()).zip(from.chunks(data_type.size())) {
        macro_rules! integer {
            ($type:ty) => {{
                let [a, b] = [&*into, from].map(|bytes| <$type>::from_ne_bytes(bytes.try_into().unwrap()));
                let other = if is_product {
                    a.wrapping_mul(b)
                } else if wins(a.cmp(&b)) {
                    a
                } else {
                    b
                };
                into.copy_from_slice(&if is_sum { a.wrapping_add(b) } else { other }.to_ne_bytes());
            }};
        }
        match data_type {
            DataType::Bool if reduction == Reduction::Min || is_product => {
                into[0] = (into[0] != 0 && from[0] != 0).into()
            }
            DataType::Bool => into[0] = (into[0] != 0 || from[0] != 0).into(),
            DataType::I8 => integer!(i8),
            DataType::I16 => integer!(i16),
            DataType::I32 => integer!(i32),
            DataType::I64 => integer!(i64),
            DataType::U8 => integer!(u8),
            DataType::U16 => integer!(u16),
            DataType::U32 => integer!(u32),
            DataType::U64 => integer!(u64),
            DataType::Complex64 if is_sum => combine(DataType::F32, reduction, into, from),
            DataType::Complex64 if is_product => {
                let [[a, b], [c, d]] =
                    [&*into, from].map(|it| [&it[..4], &it[4..]].map(|it| load(DataType::F32, it) as f32));
                let parts = [a * c - b * d, a * d + b * c];
                into.chunks_mut(4).zip(parts).for_each(|(into, part)| store(DataType::F32, part.into(), into));
            }
            _ if is_product => store(data_type, load(data_type, into) * load(data_type, from), into),
            DataType::Complex64 => {
                let [a, b] = [&*into, from].map(|bytes| [&bytes[..4], &bytes[4..]].map(|it| load(DataType::F32, it)));
                let extreme = if wins(a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1]))) { a } else { b };
                let parts = if a.iter().chain(&b).any(|part| part.is_nan()) { [f64::NAN; 2] } else { extreme };
                into.chunks_mut(4).zip(parts).for_each(|(into, part)| store(DataType::F32, part, into));
            }
            _ => {
                let (a, b) = (load(data_type, into), load(data_type, from));
                let extreme = if wins(a.total_cmp(&b)) { a } else { b };
                store(data_type, if is_sum || a.is_nan() || b.is_nan() { a + b } else { extreme }, into);
            }
        }
    }
}
