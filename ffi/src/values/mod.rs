//! The header's plain structs, and their conversions to and from the core's types.

/// Defines the [`Codes`] of an enum, from the header's constants.
macro_rules! codes {
    ($name:ident: $type:ident, $otherwise:literal; $($code:ident = $variant:ident),* $(,)?) => {
        pub static $name: $crate::values::Codes<$type> =
            $crate::values::Codes { pairs: &[$(($code as u8, $type::$variant)),*], otherwise: $crate::values::mistake($otherwise) };
    };
}

macro_rules! copy_fields {
    ($to:expr, $from:expr; $($field:ident),*) => { $($to.$field = $from.$field;)* };
}

pub mod address;
pub mod attrs;
pub mod collective;
pub mod completion;
pub mod event;
pub mod handles;
pub mod info;
pub mod port;
pub mod region;
pub mod request;
pub mod spec;
pub mod statistics;

use core::fmt;
use core::time::Duration;

use verbcore_core::types::Instant;
use verbcore_core::verbs::Detail;

use crate::boundary::result::VERBCORE_ERROR_INVALID;
use crate::boundary::{Explain, verbcore_result};

/// A time that never comes.
pub const VERBCORE_NEVER: u64 = 0xffff_ffff_ffff_ffff;

pub type Converted<T> = Result<T, Mistake>;

/// What is wrong with a value from C.
#[derive(Clone, Copy, Debug)]
pub struct Mistake(Detail<&'static str>);

#[inline(always)]
pub const fn mistake(words: &'static str) -> Mistake {
    Mistake(Detail::new(words))
}

impl Mistake {
    /// The value came from a driver's callback.
    #[cfg(feature = "drivers")]
    pub fn of_driver(self) -> verbcore_core::verbs::Cause {
        verbcore_core::verbs::Cause::Driver(self.0.or("a value is wrong"))
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.or("a value is wrong"))
    }
}

impl Explain for Mistake {
    fn code(&self) -> verbcore_result {
        VERBCORE_ERROR_INVALID
    }
}

/// The header's numbers for the values of an enum.
pub struct Codes<T: 'static> {
    pub pairs: &'static [(u8, T)],
    pub otherwise: Mistake,
}

impl<T: Copy + PartialEq> Codes<T> {
    pub fn value(&self, code: impl Into<u32>) -> Converted<T> {
        let code = code.into();
        self.pairs.iter().find(|pair| u32::from(pair.0) == code).map(|pair| pair.1).ok_or(self.otherwise)
    }

    /// 0 is not set.
    pub fn optional(&self, code: impl Into<u32>) -> Converted<Option<T>> {
        given(code.into()).map(|code| self.value(code)).transpose()
    }

    /// A value that the header lacks is 0.
    pub fn code(&self, value: T) -> u32 {
        self.pairs.iter().find(|pair| pair.1 == value).map_or(0, |pair| pair.0.into())
    }
}

/// A field that is 0 has not been given.
pub fn given<T: Default + PartialEq>(field: T) -> Option<T> {
    (field != T::default()).then_some(field)
}

/// Replaces a default with a field, if that has been given.
pub fn overlay<T: Default + PartialEq>(default: &mut T, field: T) {
    if let Some(field) = given(field) {
        *default = field;
    }
}

pub fn overlay_time(default: &mut Duration, nanos: u64) {
    if nanos > 0 {
        *default = duration(nanos);
    }
}

/// `Duration::from_nanos`, which on a microcontroller would link 860 bytes of 64-bit division.
fn duration(nanos: u64) -> Duration {
    const SECOND: u32 = 1_000_000_000;
    let (mut seconds, mut rest) = (nanos, 0);
    for _ in 0..u64::BITS {
        (seconds, rest) = (seconds << 1, rest << 1 | (seconds >> 63) as u32);
        if rest >= SECOND {
            (seconds, rest) = (seconds | 1, rest - SECOND);
        }
    }
    Duration::new(seconds, rest)
}

#[test]
fn a_duration_has_its_nanoseconds() {
    for nanos in [1, 999_999_999, 1_000_000_000, 30_000_000_001, u64::MAX] {
        assert_eq!(duration(nanos), Duration::from_nanos(nanos));
    }
}

pub fn deadline(time: Option<Instant>) -> u64 {
    time.map_or(VERBCORE_NEVER, Instant::as_nanos)
}
