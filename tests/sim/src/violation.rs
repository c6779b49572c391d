//! What an oracle reports.

use std::fmt;

/// A broken rule, in words. Any error converts into one, so a check can use `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

macro_rules! violation {
    ($($message:tt)*) => {
        $crate::Violation(format!($($message)*))
    };
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(violation!($($message)*));
        }
    };
}
