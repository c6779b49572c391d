//! Passes what the `log` crate hears to the program's hook.

use log::{Level, LevelFilter, Metadata, Record};

use super::hooks::{self, VERBCORE_LOG_DEBUG, VERBCORE_LOG_INFO, VERBCORE_LOG_WARN};
use super::text::line;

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
