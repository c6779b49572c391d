//! Why a call is refused: an errno for the program, and words for `--explain`.

use std::borrow::Cow;
use std::ffi::c_int;
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use verbcore::verbs::{self, Cause};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

static IS_EXPLAINING: AtomicBool = AtomicBool::new(false);

pub fn start_explaining() {
    IS_EXPLAINING.store(true, Ordering::Relaxed);
}

pub fn is_explaining() -> bool {
    IS_EXPLAINING.load(Ordering::Relaxed)
}

/// One write keeps a line whole where processes share standard error.
#[cold]
pub fn explain(message: fmt::Arguments<'_>) {
    if is_explaining() {
        _ = io::stderr().write_all(format!("verbcore: {message}\n").as_bytes());
    }
}

pub struct Failure {
    pub errno: c_int,
    why: Why,
}

/// A program may post to a full queue in a tight loop, so the device's words are made only when they are wanted.
enum Why {
    Device(verbs::Error),
    Words(Cow<'static, str>),
    /// The errno is an answer, such as that no event waits.
    Usual,
}

impl Failure {
    pub fn new(errno: c_int, why: impl Into<Cow<'static, str>>) -> Self {
        Self { errno, why: Why::Words(why.into()) }
    }

    pub fn invalid(why: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EINVAL, why)
    }

    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(libc::EOPNOTSUPP, format!("the device does not support {what}"))
    }

    pub fn usual(errno: c_int) -> Self {
        Self { errno, why: Why::Usual }
    }

    /// For a call whose own limits have been checked, so that only the device's totals can be too small.
    pub fn of_creating(error: verbs::Error) -> Self {
        let is_full = matches!(error.cause(), Cause::TooLarge { .. });
        if is_full { Self { errno: libc::ENOMEM, why: Why::Device(error) } } else { error.into() }
    }

    pub fn at_most(what: &str, value: impl Into<i64>, limit: impl Into<i64>) -> Result<u32> {
        let (value, limit) = (value.into(), limit.into());
        let fitting = u32::try_from(value).ok().filter(|_| value <= limit);
        fitting.ok_or_else(|| Self::invalid(format!("{what} is {value}, but must be from 0 to {limit}")))
    }

    pub fn is_stale(&self) -> bool {
        matches!(&self.why, Why::Device(error) if matches!(error.cause(), Cause::StaleHandle(_) | Cause::Forked))
    }

    #[cold]
    pub(super) fn explain(&self, function: &str) {
        if is_explaining() && !matches!(self.why, Why::Usual) {
            explain(format_args!("{function} fails with errno {}: {self}", self.errno));
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.why {
            Why::Device(error) if self.is_stale() => write!(f, "{error}; a forked child cannot use its parent's"),
            Why::Device(error) => error.fmt(f),
            Why::Words(words) => f.write_str(words),
            Why::Usual => io::Error::from_raw_os_error(self.errno).fmt(f),
        }
    }
}

impl From<verbs::Error> for Failure {
    fn from(error: verbs::Error) -> Self {
        let errno = match error.cause() {
            Cause::InUse(_) => libc::EBUSY,
            Cause::Exhausted { .. } | Cause::QueueFull => libc::ENOMEM,
            Cause::Unsupported(_) => libc::EOPNOTSUPP,
            Cause::CqOverrun | Cause::Forked | Cause::Driver(_) => libc::EIO,
            _ => libc::EINVAL,
        };
        Self { errno, why: Why::Device(error) }
    }
}

impl From<verbs::PostError> for Failure {
    fn from(refused: verbs::PostError) -> Self {
        refused.error.into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error.raw_os_error().unwrap_or(libc::EIO), error.to_string())
    }
}
