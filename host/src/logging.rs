//! Sends messages to the `log` crate, and to standard error if asked.
//!
//! It never installs a logger: that belongs to the program, and can be done only once.

use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering};

/// How much goes to standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LogLevel {
    /// Nothing.
    #[default]
    Off,
    /// Trouble that no call returns, such as a refused stranger.
    Warn,
    /// Also each device and connection.
    Info,
    /// Also each packet that the socket refused.
    Debug,
}

static TO_STDERR: AtomicU8 = AtomicU8::new(LogLevel::Off as u8);

/// The level is the process's, so it only rises.
pub(crate) fn enable(level: LogLevel) {
    TO_STDERR.fetch_max(level as u8, Ordering::Relaxed);
}

pub(crate) fn write(level: LogLevel, message: fmt::Arguments<'_>) {
    let facade_level = match level {
        LogLevel::Off | LogLevel::Warn => log::Level::Warn,
        LogLevel::Info => log::Level::Info,
        LogLevel::Debug => log::Level::Debug,
    };
    log::log!(target: "verbcore", facade_level, "{message}");
    if level as u8 <= TO_STDERR.load(Ordering::Relaxed) {
        // One write keeps a line whole where ranks share standard error. A failure has nowhere to go.
        let _ = std::io::stderr().write_all(format!("verbcore: {message}\n").as_bytes());
    }
}

macro_rules! note {
    ($level:ident, $($message:tt)*) => {
        $crate::logging::write($crate::LogLevel::$level, format_args!($($message)*))
    };
}
