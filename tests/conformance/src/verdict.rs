//! How a check ends early.

use core::fmt::{self, Write};

use verbcore_core::verbs::{CauseKind, Error, PostError};

/// Ends the check as failed. The text says what was expected, and what happened.
macro_rules! fail {
    ($($text:tt)*) => {
        return Err($crate::verdict::Stop::Failed($crate::verdict::Text::new(format_args!($($text)*))))
    };
}

/// Fails the check unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($text:tt)*) => {
        if !$condition {
            fail!($($text)*);
        }
    };
}

/// Ends the check as not supported unless the condition holds. The text says what is lacking.
macro_rules! require {
    ($condition:expr, $($text:tt)*) => {
        if !$condition {
            return Err($crate::verdict::Stop::NotSupported($crate::verdict::Text::new(format_args!($($text)*))));
        }
    };
}

pub(crate) type Verdict<T = ()> = Result<T, Stop>;

pub(crate) enum Stop {
    Failed(Text),
    NotSupported(Text),
}

impl Stop {
    /// Says which of a check's cases stopped it.
    pub fn during(self, case: fmt::Arguments<'_>) -> Self {
        match self {
            Self::Failed(text) => Self::Failed(Text::new(format_args!("{case}: {text}"))),
            other => other,
        }
    }

    /// For a verb that a device may lack although no capability says so.
    pub fn optional(error: Error) -> Self {
        match error.cause().kind() {
            CauseKind::Unsupported => Self::NotSupported(Text::new(format_args!("{error}"))),
            _ => error.into(),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(Text::new(format_args!("expected success, got: {error}")))
    }
}

impl From<PostError> for Stop {
    fn from(refused: PostError) -> Self {
        refused.error.into()
    }
}

/// One line, cut to fit. Text comes from peers too, so all but printable ASCII becomes `?`.
#[derive(Default)]
pub(crate) struct Text(heapless::String<240, u8>);

impl Text {
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut line = Self::default();
        // The only error is that the line is full.
        let _ = line.write_fmt(text);
        line
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let printable = |character| if matches!(character, ' '..='~') { character } else { '?' };
        text.chars().try_for_each(|character| self.0.push(printable(character)).map_err(|_| fmt::Error))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
