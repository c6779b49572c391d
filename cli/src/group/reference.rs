//! Each rank's data, and what reducing it must give. It shares no code with the library's reductions.

use verbcore::group::{DataType, Reduction, bf16, f16};

use crate::pattern;

/// The elements after which a block's data repeats. It is prime, so that no misplaced piece lines up.
const PERIOD: usize = 65_521;

/// A real and an imaginary part.
type Value = (i64, i64);

#[derive(Clone, Copy)]
pub struct Reference {
    pub data_type: DataType,
    pub ranks: usize,
    /// The bytes of a block.
    pub size: usize,
    /// Whether the data is for a product.
    pub multiplies: bool,
    /// Whether it is for an average, whose sum must not overflow.
    pub averages: bool,
}

impl Reference {
    /// Fills `into` with this block of this rank's input.
    pub fn fill(self, rank: usize, block: usize, into: &mut [u8]) {
        let period = self.period(1, |index| self.value(rank, block, index));
        into.chunks_mut(period.len().max(1)).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
    }

    /// Whether `bytes` are this block of this rank's input.
    pub fn is_copy(self, rank: usize, block: usize, bytes: &[u8]) -> bool {
        repeats(&self.period(1, |index| self.value(rank, block, index)), bytes)
    }

    /// Whether `bytes` are the reduction of this block of every rank's input.
    pub fn is_reduction(self, reduction: Reduction, block: usize, bytes: &[u8]) -> bool {
        let combine = |a: Value, b: Value| match reduction {
            Reduction::Min => a.min(b),
            Reduction::Max => a.max(b),
            Reduction::Product => (a.0.wrapping_mul(b.0).wrapping_sub(a.1 * b.1), a.0 * b.1 + a.1 * b.0),
            _ => (a.0.wrapping_add(b.0), a.1.wrapping_add(b.1)),
        };
        let reduced = |index| (0..self.ranks).map(|rank| self.value(rank, block, index)).reduce(combine);
        let divisor = if reduction == Reduction::Average { self.ranks } else { 1 };
        let period = self.period(divisor, |index| reduced(index).unwrap_or_default());
        // Whole numbers do not say which sign a zero part of a complex product has.
        if self.data_type == DataType::Complex64 && self.multiplies {
            let parts = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it)).collect::<Vec<_>>();
            return repeats(&parts(&period), &parts(bytes));
        }
        repeats(&period, bytes)
    }

    fn value(self, rank: usize, block: usize, index: usize) -> Value {
        let word = pattern::word((rank * self.ranks + block) as u64, index as u64);
        // Sums of these are exact in any order: `bf16`, the narrowest, holds whole numbers up to 256.
        let limit = (256 / self.ranks as u64).max(1);
        // So are products of these, which only three ranks make larger than 1.
        let factor = |word: u64| (1 - (word & 2) as i64) * if rank < 3 { 1 + (word >> 2 & 1) as i64 } else { 1 };
        let small =
            |word: u64| if self.multiplies { factor(word) } else { (word % (2 * limit + 1)) as i64 - limit as i64 };
        let (bits, share) = (8 * self.data_type.size() as u32, if self.averages { self.ranks as i64 } else { 1 });
        match self.data_type {
            // Neither AND nor OR of all ranks should be the same everywhere.
            DataType::Bool => ((word.is_multiple_of(self.ranks.max(2) as u64) != index.is_multiple_of(2)).into(), 0),
            DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => {
                ((word.cast_signed() >> (64 - bits)) / share, 0)
            }
            DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => {
                ((word >> (64 - bits).max(1)) as i64 / share, 0)
            }
            DataType::Complex64 if self.multiplies && rank >= 3 => (0, small(word)),
            DataType::Complex64 => (small(word), small(word >> 32)),
            _ => (small(word), 0),
        }
    }

    fn period(self, divisor: usize, value: impl Fn(usize) -> Value) -> Vec<u8> {
        let (mut bytes, size) = (Vec::new(), self.data_type.size());
        let (single, unused) = (|part: i64| part as f32 / divisor as f32, 64 - 8 * size as u32);
        for (real, imaginary) in (0..PERIOD.min(self.size / size)).map(value) {
            // Sums and products wrap.
            let integer = match self.data_type {
                DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => {
                    (real << unused >> unused) / divisor as i64
                }
                _ => ((real.cast_unsigned() << unused >> unused) / divisor as u64).cast_signed(),
            };
            match self.data_type {
                DataType::Bool => bytes.push((real != 0).into()),
                DataType::F16 => bytes.extend(f16::from_f32(single(real)).to_ne_bytes()),
                DataType::Bf16 => bytes.extend(bf16::from_f32(single(real)).to_ne_bytes()),
                DataType::F32 => bytes.extend(single(real).to_ne_bytes()),
                DataType::F64 => bytes.extend((real as f64 / divisor as f64).to_ne_bytes()),
                DataType::Complex64 => {
                    bytes.extend([real, imaginary].map(|it| single(it).to_ne_bytes()).as_flattened())
                }
                _ if cfg!(target_endian = "big") => bytes.extend(&integer.to_be_bytes()[8 - size..]),
                _ => bytes.extend(&integer.to_le_bytes()[..size]),
            }
        }
        bytes
    }
}

/// A block may be shorter than its period.
fn repeats<T: PartialEq>(period: &[T], values: &[T]) -> bool {
    values.chunks(period.len().max(1)).all(|chunk| period.starts_with(chunk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_or_another_ranks_data_is_noticed() {
        for &data_type in DataType::ALL {
            let size = (PERIOD + 9) * data_type.size();
            let (reference, mut bytes) =
                (Reference { data_type, ranks: 3, size, multiplies: false, averages: false }, vec![0; size]);
            reference.fill(1, 2, &mut bytes);
            assert!(reference.is_copy(1, 2, &bytes) && !reference.is_copy(2, 1, &bytes), "{data_type}");
            for reduction in [Reduction::Sum, Reduction::Min, Reduction::Max, Reduction::Average] {
                assert!(!reference.is_reduction(reduction, 2, &bytes), "{data_type}");
            }
            bytes[size - 1] ^= 1;
            assert!(!reference.is_copy(1, 2, &bytes), "{data_type}");
        }
    }
}
