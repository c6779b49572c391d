//! Elements as bytes, and the rules of reduction written for clarity instead of speed.

use std::cmp::Ordering;

use verbcore::group::{DataType, Reduction, bf16, f16};

/// Every reduction.
pub const REDUCTIONS: [Reduction; 3] = [Reduction::Sum, Reduction::Min, Reduction::Max];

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

fn load(data_type: DataType, bytes: &[u8]) -> f64 {
    match data_type {
        DataType::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        DataType::Bf16 => bf16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        DataType::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_ne_bytes(bytes.try_into().unwrap()),
    }
}

/// Any NaN becomes the positive quiet one.
fn store(data_type: DataType, value: f64, into: &mut [u8]) {
    let value = if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value };
    match data_type {
        DataType::F16 => into.copy_from_slice(&f16::from_f64(value).to_ne_bytes()),
        DataType::Bf16 => into.copy_from_slice(&bf16::from_f64(value).to_ne_bytes()),
        DataType::F32 => into.copy_from_slice(&(value as f32).to_ne_bytes()),
        _ => into.copy_from_slice(&value.to_ne_bytes()),
    }
}

/// Combines each element of `from` into the same one of `into`.
pub fn reduce(data_type: DataType, reduction: Reduction, into: &mut [u8], from: &[u8]) {
    let wins = |order: Ordering| order == if reduction == Reduction::Min { Ordering::Less } else { Ordering::Greater };
    let is_sum = reduction == Reduction::Sum;
    for (into, from) in into.chunks_mut(data_type.size()).zip(from.chunks(data_type.size())) {
        macro_rules! integer {
            ($type:ty) => {{
                let [a, b] = [&*into, from].map(|bytes| <$type>::from_ne_bytes(bytes.try_into().unwrap()));
                let extreme = if wins(a.cmp(&b)) { a } else { b };
                into.copy_from_slice(&if is_sum { a.wrapping_add(b) } else { extreme }.to_ne_bytes());
            }};
        }
        match data_type {
            DataType::Bool if reduction == Reduction::Min => into[0] = (into[0] != 0 && from[0] != 0).into(),
            DataType::Bool => into[0] = (into[0] != 0 || from[0] != 0).into(),
            DataType::I8 => integer!(i8),
            DataType::I16 => integer!(i16),
            DataType::I32 => integer!(i32),
            DataType::I64 => integer!(i64),
            DataType::U8 => integer!(u8),
            DataType::U16 => integer!(u16),
            DataType::U32 => integer!(u32),
            DataType::U64 => integer!(u64),
            DataType::Complex64 if is_sum => reduce(DataType::F32, reduction, into, from),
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
