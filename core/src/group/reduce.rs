//! Combines two runs of elements.
//!
//! Each rule gives the same bits with its operands exchanged, and on every processor. The loops have
//! no branch that depends on the data, so the compiler vectorises them.

use core::fmt;

use half::bf16;

use super::widened::{BATCH, Batch};
use super::{DataType, integer_average};

/// How elements are combined.
///
/// - Sums and products of integers wrap. For `bool`, a sum, an average and a maximum are OR, and a product and a minimum are AND.
/// - A floating-point sum or product is rounded after each step: to `f32` where a rank combines several 16-bit
///   inputs, and otherwise to its own type. -0 is below +0.
/// - A NaN in any operand gives a NaN, and every NaN that results is the positive quiet one.
/// - Complex numbers are ordered by their real parts, and then by their imaginary parts. A NaN in
///   either part makes both parts of a minimum or maximum NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The product.
    Product,
    /// The sum, divided by the number of ranks. A sum of `f16` cannot overflow. Integers are rounded towards zero, and
    /// never wrap: a partial sum that has to be kept in their type, and does not fit it, ends the group.
    Average,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = &[Self::Sum, Self::Min, Self::Max, Self::Product, Self::Average];

    /// Whether partial results of this type are better kept in `f32`.
    pub(super) fn widens(self, data_type: DataType) -> bool {
        matches!(data_type, DataType::F16 | DataType::Bf16) && !matches!(self, Self::Min | Self::Max)
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Product => "product",
            Self::Average => "average",
        })
    }
}

macro_rules! float_rules {
    ($module:ident, $type:ty, $quiet_nan:literal) => {
        pub(super) mod $module {
            /// Rust leaves the bits of its own `NAN` open.
            pub const NAN: $type = <$type>::from_bits($quiet_nan);

            #[inline(always)]
            pub fn canonical(value: $type) -> $type {
                <$type>::from_bits(if value.is_nan() { $quiet_nan } else { value.to_bits() })
            }

            #[inline(always)]
            pub fn sum(a: $type, b: $type) -> $type {
                canonical(a + b)
            }

            #[inline(always)]
            pub fn product(a: $type, b: $type) -> $type {
                canonical(a * b)
            }

            // Equal operands pick one each, and joining their bits orders the two zeros.

            #[inline(always)]
            pub fn min(a: $type, b: $type) -> $type {
                let bits = (if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits();
                <$type>::from_bits(if a.is_nan() | b.is_nan() { NAN.to_bits() } else { bits })
            }

            #[inline(always)]
            pub fn max(a: $type, b: $type) -> $type {
                let bits = (if a > b { a } else { b }).to_bits() & (if b > a { b } else { a }).to_bits();
                <$type>::from_bits(if a.is_nan() | b.is_nan() { NAN.to_bits() } else { bits })
            }
        }
    };
}

float_rules!(single, f32, 0x7fc0_0000);
float_rules!(double, f64, 0x7ff8_0000_0000_0000);

/// What is combined. None of it need be aligned.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operands<'a> {
    /// These bytes, and those that the result replaces.
    With(&'a [u8]),
    /// These two.
    Both(&'a [u8], &'a [u8]),
}

/// The reduction of the inputs of two or more ranks, in their order.
#[inline]
pub fn reduce_all<'a>(
    data_type: DataType,
    reduction: Reduction,
    into: &mut [u8],
    ranks: usize,
    of_rank: impl Fn(usize) -> &'a [u8],
) {
    if reduction == Reduction::Average && integer_average::of_all(data_type, into, ranks, &of_rank) {
        return;
    }
    if reduction.widens(data_type) && (ranks > 2 || reduction == Reduction::Average) {
        let (mut result, mut next) = (Batch::new(data_type), Batch::new(data_type));
        for (into, start) in into.chunks_mut(2 * BATCH).zip((0..).step_by(2 * BATCH)) {
            result.load(&of_rank(0)[start..][..into.len()]);
            for rank in 1..ranks {
                next.load(&of_rank(rank)[start..][..into.len()]);
                result.combine(reduction, &next);
            }
            if reduction == Reduction::Average {
                result.divide(ranks);
            }
            result.store(into);
        }
        return;
    }
    combine(data_type, reduction, into, Operands::Both(of_rank(0), of_rank(1)));
    (2..ranks).for_each(|rank| combine(data_type, reduction, into, Operands::With(of_rank(rank))));
    if reduction == Reduction::Average {
        divide(data_type, into, ranks);
    }
}

/// Turns sums into averages. Those of 16-bit floats are divided while they are [widened](Batch).
pub(super) fn divide(data_type: DataType, sums: &mut [u8], ranks: usize) {
    macro_rules! each {
        ($type:ty, $rule:expr) => {
            for bytes in sums.as_chunks_mut().0 {
                *bytes = ($rule(<$type>::from_ne_bytes(*bytes)) as $type).to_ne_bytes();
            }
        };
    }
    // The count of ranks does not fit the narrowest types.
    match data_type {
        DataType::Bool | DataType::F16 | DataType::Bf16 => {}
        DataType::I8 => each!(i8, |sum| i16::from(sum) / ranks as i16),
        DataType::I16 => each!(i16, |sum| sum / ranks as i16),
        DataType::I32 => each!(i32, |sum| sum / ranks as i32),
        DataType::I64 => each!(i64, |sum| sum / ranks as i64),
        DataType::U8 => each!(u8, |sum| u16::from(sum) / ranks as u16),
        DataType::U16 => each!(u16, |sum| sum / ranks as u16),
        DataType::U32 => each!(u32, |sum| sum / ranks as u32),
        DataType::U64 => each!(u64, |sum| sum / ranks as u64),
        DataType::F32 | DataType::Complex64 => each!(f32, |sum| single::canonical(sum / ranks as f32)),
        DataType::F64 => each!(f64, |sum| double::canonical(sum / ranks as f64)),
    }
}

/// Combines the operands, element by element. For an average that is their sum.
pub(super) fn combine(data_type: DataType, reduction: Reduction, into: &mut [u8], from: Operands<'_>) {
    macro_rules! choose {
        ($apply:expr, $sum:expr, $product:expr, $min:expr, $max:expr) => {
            match reduction {
                Reduction::Sum | Reduction::Average => $apply(into, from, $sum),
                Reduction::Product => $apply(into, from, $product),
                Reduction::Min => $apply(into, from, $min),
                Reduction::Max => $apply(into, from, $max),
            }
        };
    }
    macro_rules! as_type {
        ($type:ty) => {
            |into, from, rule| each(into, from, <$type>::from_ne_bytes, <$type>::to_ne_bytes, rule)
        };
    }
    macro_rules! integers {
        ($type:ty) => {
            choose!(as_type!($type), <$type>::wrapping_add, <$type>::wrapping_mul, <$type>::min, <$type>::max)
        };
    }
    match data_type {
        DataType::Bool => choose!(booleans, |a, b| a | b, |a, b| a & b, |a, b| a & b, |a, b| a | b),
        DataType::I8 => integers!(i8),
        DataType::I16 => integers!(i16),
        DataType::I32 => integers!(i32),
        DataType::I64 => integers!(i64),
        DataType::U8 => integers!(u8),
        DataType::U16 => integers!(u16),
        DataType::U32 => integers!(u32),
        DataType::U64 => integers!(u64),
        DataType::F16 => halves(reduction, into, from),
        DataType::Bf16 => choose!(brain_floats, single::sum, single::product, single::min, single::max),
        DataType::F32 => choose!(as_type!(f32), single::sum, single::product, single::min, single::max),
        DataType::F64 => choose!(as_type!(f64), double::sum, double::product, double::min, double::max),
        DataType::Complex64 => match reduction {
            Reduction::Sum | Reduction::Average => combine(DataType::F32, reduction, into, from),
            Reduction::Product => complex_products(into, from),
            Reduction::Min => complex_numbers(into, from, |a, b| a < b),
            Reduction::Max => complex_numbers(into, from, |a, b| a > b),
        },
    }
}

#[inline(always)]
fn each<T, const SIZE: usize>(
    into: &mut [u8],
    from: Operands<'_>,
    load: impl Fn([u8; SIZE]) -> T,
    store: impl Fn(T) -> [u8; SIZE],
    rule: impl Fn(T, T) -> T,
) {
    let into = into.as_chunks_mut().0.iter_mut();
    match from {
        Operands::With(from) => {
            for (into, from) in into.zip(from.as_chunks().0) {
                *into = store(rule(load(*into), load(*from)));
            }
        }
        Operands::Both(first, second) => {
            for ((into, first), second) in into.zip(first.as_chunks().0).zip(second.as_chunks().0) {
                *into = store(rule(load(*first), load(*second)));
            }
        }
    }
}

fn booleans(into: &mut [u8], from: Operands<'_>, rule: impl Fn(bool, bool) -> bool) {
    each(into, from, |[byte]| byte != 0, |value| [value.into()], rule);
}

// An `f32` has more than twice the precision of these two, so rounding twice equals rounding once.

fn brain_floats(into: &mut [u8], from: Operands<'_>, rule: impl Fn(f32, f32) -> f32) {
    let load = |bytes| f32::from_bits(u32::from(u16::from_ne_bytes(bytes)) << 16);
    each(into, from, load, |value| bf16::from_f32(value).to_ne_bytes(), rule);
}

fn halves(reduction: Reduction, into: &mut [u8], from: Operands<'_>) {
    let (mut own, mut other) = (Batch::new(DataType::F16), Batch::new(DataType::F16));
    for (into, start) in into.chunks_mut(2 * BATCH).zip((0..).step_by(2 * BATCH)) {
        let range = start..start + into.len();
        let (first, second) = match from {
            Operands::With(from) => (&*into, &from[range]),
            Operands::Both(first, second) => (&first[range.clone()], &second[range]),
        };
        own.load(first);
        other.load(second);
        own.combine(reduction, &other);
        own.store(into);
    }
}

fn complex_products(into: &mut [u8], from: Operands<'_>) {
    let load = |[a, b, c, d, e, f, g, h]: [u8; 8]| [[a, b, c, d], [e, f, g, h]].map(f32::from_ne_bytes);
    let store = |parts: [f32; 2]| {
        let [[a, b, c, d], [e, f, g, h]] = parts.map(|part| single::canonical(part).to_ne_bytes());
        [a, b, c, d, e, f, g, h]
    };
    each(into, from, load, store, |[a, b], [c, d]| [a * c - b * d, a * d + b * c]);
}

/// Each number is one word, with its real part on top, because a pair of floats is not vectorised.
fn complex_numbers(into: &mut [u8], from: Operands<'_>, wins: impl Fn(u64, u64) -> bool) {
    const EACH_PART: u64 = 1 << 32 | 1;
    const SIGNS: u64 = EACH_PART << 31;
    let turn = |word: u64| word.rotate_left(if cfg!(target_endian = "little") { 32 } else { 0 });
    // Integers in the same order as the floats: a negative part is inverted, and any other gains its top bit.
    let key = |word: u64| word ^ (((word & SIGNS) - ((word & SIGNS) >> 31)) | SIGNS);
    // Only a part above infinity carries into its sign.
    let nans = |word: u64| ((word & !SIGNS) + EACH_PART * u64::from(!f32::NEG_INFINITY.to_bits())) & SIGNS;
    let load = |bytes| turn(u64::from_ne_bytes(bytes));
    each(
        into,
        from,
        load,
        |word| turn(word).to_ne_bytes(),
        |a, b| {
            let winner = if wins(key(a), key(b)) { a } else { b };
            if nans(a) | nans(b) == 0 { winner } else { EACH_PART * u64::from(single::NAN.to_bits()) }
        },
    );
}
