//! A refused call.

use core::fmt;

use super::cause::Detail;
use super::{Cause, Memory, RegionSource};

/// The result of a call to a device.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// A refused call, which changed nothing. It says what was tried, why it failed and what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Error {
    action: Detail<&'static str>,
    cause: Cause,
    os_error: Detail<Option<i32>>,
}

impl Error {
    /// `action` completes the sentence "cannot ...".
    #[inline(always)]
    pub const fn new(action: &'static str, cause: Cause) -> Self {
        Self { action: Detail::new(action), cause, os_error: Detail::new(None) }
    }

    /// For `map_err`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn of(action: &'static str) -> impl Fn(Cause) -> Self {
        let action = Detail::new(action);
        move |cause| Self { action, cause, os_error: Detail::new(None) }
    }

    /// Keeps the number that the operating system or the driver gave.
    #[must_use]
    pub const fn with_os_error(self, code: i32) -> Self {
        Self { os_error: Detail::new(Some(code)), ..self }
    }

    /// Why it failed.
    pub const fn cause(&self) -> Cause {
        self.cause
    }

    /// The number that the operating system or the driver gave.
    pub const fn os_error(&self) -> Option<i32> {
        self.os_error.or(None)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.action.or("do that"), self.cause)?;
        self.os_error().map_or(Ok(()), |code| write!(f, " (os error {code})"))
    }
}

impl core::error::Error for Error {}

/// A list of requests that was posted only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{error}")]
pub struct PostError {
    /// How many were posted, and will run. This is also the index of the one that was refused.
    pub posted: usize,
    /// Why the next was refused.
    pub error: Error,
}

impl PostError {
    #[inline(always)]
    pub(crate) fn of(action: &'static str) -> impl Fn((usize, Cause)) -> Self {
        let refuse = Error::of(action);
        move |(posted, cause)| Self { posted, error: refuse(cause) }
    }
}

/// A refused registration, which gives the memory back.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct RegisterError {
    /// The memory, unchanged. It is empty if the [source](super::RegionSource::into_memory) owned none.
    pub memory: Memory,
    /// Why it was refused.
    pub error: Error,
}

impl RegisterError {
    #[doc(hidden)]
    pub fn new(source: RegionSource, cause: Cause) -> Self {
        Self { memory: source.into_memory(), error: Error::new("register memory", cause) }
    }
}

impl From<PostError> for Error {
    fn from(refused: PostError) -> Self {
        refused.error
    }
}

impl From<RegisterError> for Error {
    fn from(refused: RegisterError) -> Self {
        refused.error
    }
}
