//! Sends every message, verbcore's own included, to NCCL's logger.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_ulong};
use std::panic;
use std::sync::{PoisonError, RwLock};

use log::{Level, LevelFilter, Metadata, Record};

/// `ncclDebugLogger_t`: the level, the subsystems, the file, the line, and a format as for `printf`.
pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);

const WARN: c_int = 2;
const INFO: c_int = 3;
const INIT: c_ulong = 0x1;
const NET: c_ulong = 0x10;
/// The target of what `NCCL_DEBUG=INFO` shows unasked. The rest needs `NCCL_DEBUG_SUBSYS=NET`.
pub const AT_INIT: &str = "init";

static LOGGER: RwLock<Option<Logger>> = RwLock::new(None);

/// # Safety
///
/// Any thread may call `logger`, until another replaces it.
pub unsafe fn install(logger: Option<Logger>) {
    *LOGGER.write().unwrap_or_else(PoisonError::into_inner) = logger;
    // This library has its own copies of `log` and `std`, so it takes nothing from the program.
    if log::set_logger(&ToNccl).is_ok() {
        log::set_max_level(LevelFilter::Info);
        panic::set_hook(Box::new(|panic| log::warn!("verbcore has a bug: {panic}")));
    }
}

struct ToNccl;

impl log::Log for ToNccl {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let Some(logger) = *LOGGER.read().unwrap_or_else(PoisonError::into_inner) else { return };
        let (level, subsystems) = match record.level() {
            Level::Error | Level::Warn => (WARN, c_ulong::MAX),
            _ if record.target() == AT_INIT => (INFO, INIT | NET),
            _ => (INFO, NET),
        };
        let text = CString::new(record.args().to_string().replace('\0', "?")).unwrap_or_default();
        // SAFETY: the caller of `install` vouched for it, and the format takes this one string.
        unsafe { logger(level, subsystems, c"verbcore".as_ptr(), 0, c"NET/verbcore : %s".as_ptr(), text.as_ptr()) };
    }

    fn flush(&self) {}
}
