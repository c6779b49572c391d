//! Averages of integers, which are exact or fail. One of a wrapped sum would be no average.

use super::DataType;

/// Expands `$with!(type)` for an integer type, and is `$otherwise` for any other.
macro_rules! if_integer {
    ($data_type:expr, $with:ident, $otherwise:expr) => {
        match $data_type {
            DataType::I8 => $with!(i8),
            DataType::I16 => $with!(i16),
            DataType::I32 => $with!(i32),
            DataType::I64 => $with!(i64),
            DataType::U8 => $with!(u8),
            DataType::U16 => $with!(u16),
            DataType::U32 => $with!(u32),
            DataType::U64 => $with!(u64),
            _ => $otherwise,
        }
    };
}

/// Whether a sum of two elements does not fit their type.
pub(super) fn overflows(data_type: DataType, first: &[u8], second: &[u8]) -> bool {
    macro_rules! any_pair {
        ($type:ty) => {
            // With no early exit the loop is vectorised.
            first.as_chunks().0.iter().zip(second.as_chunks().0).fold(false, |found, (a, b)| {
                found | <$type>::from_ne_bytes(*a).overflowing_add(<$type>::from_ne_bytes(*b)).1
            })
        };
    }
    if_integer!(data_type, any_pair, false)
}

/// The average of all ranks' inputs, with no limit on their sum. Returns whether they are integers.
pub(super) fn of_all<'a>(
    data_type: DataType,
    into: &mut [u8],
    ranks: usize,
    of_rank: &dyn Fn(usize) -> &'a [u8],
) -> bool {
    macro_rules! average {
        ($type:ty) => {{
            for (index, bytes) in into.as_chunks_mut().0.iter_mut().enumerate() {
                let element = |rank| i128::from(<$type>::from_ne_bytes(of_rank(rank).as_chunks().0[index]));
                let sum: i128 = (0..ranks).map(element).sum();
                *bytes = ((sum / ranks as i128) as $type).to_ne_bytes();
            }
            true
        }};
    }
    if_integer!(data_type, average, false)
}
