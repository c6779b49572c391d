//! Combines two runs of elements.
//!
//! Each rule gives the same bits with its operands exchanged, and on every processor. The loops have
//! no branch that depends on the data, so the compiler vectorises them.

use core::fmt;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::DataType;

/// How elements are combined.
///
/// - Integers wrap. For `bool`, a sum and a maximum are OR, and a minimum is AND.
/// - A floating-point sum is rounded to its own type after each addition. -0 is below +0.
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
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        })
    }
}

macro_rules! float_rules {
    ($module:ident, $type:ty, $quiet_nan:literal) => {
        mod $module {
            /// Rust leaves the bits of its own `NAN` open.
            pub const NAN: $type = <$type>::from_bits($quiet_nan);

            #[inline(always)]
            pub fn sum(a: $type, b: $type) -> $type {
                let sum = a + b;
                <$type>::from_bits(if sum.is_nan() { $quiet_nan } else { sum.to_bits() })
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
pub enum Operands<'a> {
    /// These bytes, and those that the result replaces.
    With(&'a [u8]),
    /// These two.
    Both(&'a [u8], &'a [u8]),
}

/// Combines the operands, element by element.
pub fn combine(data_type: DataType, reduction: Reduction, into: &mut [u8], from: Operands<'_>) {
    macro_rules! choose {
        ($apply:expr, $sum:expr, $min:expr, $max:expr) => {
            match reduction {
                Reduction::Sum => $apply(into, from, $sum),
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
            choose!(as_type!($type), <$type>::wrapping_add, <$type>::min, <$type>::max)
        };
    }
    match data_type {
        DataType::Bool => choose!(booleans, |a, b| a | b, |a, b| a & b, |a, b| a | b),
        DataType::I8 => integers!(i8),
        DataType::I16 => integers!(i16),
        DataType::I32 => integers!(i32),
        DataType::I64 => integers!(i64),
        DataType::U8 => integers!(u8),
        DataType::U16 => integers!(u16),
        DataType::U32 => integers!(u32),
        DataType::U64 => integers!(u64),
        DataType::F16 => choose!(halves, single::sum, single::min, single::max),
        DataType::Bf16 => choose!(brain_floats, single::sum, single::min, single::max),
        DataType::F32 => choose!(as_type!(f32), single::sum, single::min, single::max),
        DataType::F64 => choose!(as_type!(f64), double::sum, double::min, double::max),
        DataType::Complex64 => match reduction {
            Reduction::Sum => combine(DataType::F32, reduction, into, from),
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

/// `half` uses the processor's vector conversions only for whole slices.
fn halves(into: &mut [u8], from: Operands<'_>, rule: impl Fn(f32, f32) -> f32) {
    const BATCH: usize = 128;
    let from = match from {
        Operands::With(from) => from,
        Operands::Both(first, second) => {
            into.iter_mut().zip(first).for_each(|(into, first)| *into = *first);
            second
        }
    };
    let (mut narrow, mut wide) = ([f16::ZERO; BATCH], [[0.0; BATCH]; 2]);
    for (into, from) in into.as_chunks_mut().0.chunks_mut(BATCH).zip(from.as_chunks().0.chunks(BATCH)) {
        let narrow = &mut narrow[..into.len()];
        let [own, other] = wide.each_mut().map(|wide| &mut wide[..into.len()]);
        for (bytes, wide) in [(&*into, &mut *own), (from, &mut *other)] {
            narrow.iter_mut().zip(bytes).for_each(|(value, bytes)| *value = f16::from_ne_bytes(*bytes));
            narrow.convert_to_f32_slice(wide);
        }
        own.iter_mut().zip(other).for_each(|(own, other)| *own = rule(*own, *other));
        narrow.convert_from_f32_slice(own);
        into.iter_mut().zip(narrow).for_each(|(bytes, value)| *bytes = value.to_ne_bytes());
    }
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
