//! Errors, panics and logs, on their way to C.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use log::{Level, LevelFilter, Metadata, Record};
use verbcore::Error;

use crate::boundary::hooks::{self, VERBCORE_LOG_DEBUG, VERBCORE_LOG_INFO, VERBCORE_LOG_WARN};
use crate::boundary::result::*;
use crate::boundary::text::line;
use crate::boundary::{Call, Outcome};

impl Explain for Error {
    fn code(&self) -> verbcore_result {
        match self {
            Self::Verbs(error) => error.code(),
            Self::Channel(error) => error.code(),
            Self::Unavailable { .. } => VERBCORE_ERROR_DEVICE,
            Self::Gid(_) => VERBCORE_ERROR_NO_PATH,
            Self::Setting { .. } | Self::Launch { .. } => VERBCORE_ERROR_INVALID,
            Self::Io { .. } => VERBCORE_ERROR_SYSTEM,
            Self::Timeout { .. } | Self::Stalled { .. } => VERBCORE_ERROR_TIMEOUT,
            Self::Cancelled => VERBCORE_ERROR_CANCELLED,
            Self::Undelivered { .. } => VERBCORE_ERROR_UNDELIVERED,
            _ => VERBCORE_ERROR_DISCONNECTED,
        }
    }

    fn os_error(&self) -> Option<c_int> {
        match self {
            Self::Verbs(error) => error.os_error(),
            Self::Io { error, .. } => error.raw_os_error(),
            _ => None,
        }
    }
}

#[inline]
pub fn catch_panic<'c>(call: Call<'c>, body: impl FnOnce(Call<'c>) -> Outcome) -> Outcome {
    // The default hook would write to the program's standard error.
    static HOOK: std::sync::Once = std::sync::Once::new();
    if cfg!(feature = "standalone") {
        HOOK.call_once(|| panic::set_hook(Box::new(|info| hooks::report_panic(info))));
    }
    panic::catch_unwind(AssertUnwindSafe(|| body(call))).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(call.refuse(VERBCORE_ERROR_BUG, &format_args!("verbcore has a bug: {}", text.unwrap_or("it panicked"))))
    })
}

struct ToHook;

impl log::Log for ToHook {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let level = match record.level() {
            Level::Error | Level::Warn => VERBCORE_LOG_WARN,
            Level::Info => VERBCORE_LOG_INFO,
            Level::Debug | Level::Trace => VERBCORE_LOG_DEBUG,
        };
        hooks::log(level, line(record.args()));
    }

    fn flush(&self) {}
}

/// A Rust program that links this crate may have a logger already, and keeps it.
pub fn forward_logs(level: u32) {
    if level > 0 && log::set_logger(&ToHook).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;

    use crate::boundary::{enter, from_chars};

    #[test]
    fn a_panic_becomes_an_error_with_its_message_cut_at_a_character() {
        let mut error = MaybeUninit::uninit();
        // SAFETY: the pointer is to a local, which a failure fills.
        let (code, error) =
            unsafe { (enter(error.as_mut_ptr(), |_| panic!("{}", "é".repeat(300))), error.assume_init()) };
        assert_eq!((code, error.code), (super::VERBCORE_ERROR_BUG, code));
        assert_eq!(from_chars(&error.message), format!("verbcore has a bug: {}", "é".repeat(241)));
        assert_eq!(error.message[502..], [0, 0]);
    }
}
