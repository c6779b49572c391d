//! Where logs and fatal errors go.

use core::ffi::{c_char, c_void};
use core::fmt::Display;

use super::atomic::{AtomicBool, Ordering};
use super::result::VERBCORE_ERROR_IN_USE;
use super::text::{Line, line};
use super::{enter, verbcore_error, verbcore_result};

/// Trouble that no call returns.
pub const VERBCORE_LOG_WARN: u32 = 1;
/// Also devices and connections.
pub const VERBCORE_LOG_INFO: u32 = 2;
/// Also each call that fails.
pub const VERBCORE_LOG_DEBUG: u32 = 3;

/// Where the library's words go. A line is valid only during its callback, which must not call verbcore.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_hooks {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Passed to each callback.
    pub context: *mut c_void,
    /// The most talkative `VERBCORE_LOG_*` that `log` gets.
    pub log_level: u32,
    /// Optional. It runs on any thread, and on several at once.
    pub log: Option<unsafe extern "C" fn(context: *mut c_void, level: u32, line: *const c_char)>,
    /// Optional. It hears of a bug in verbcore. In the freestanding library it must not return, or the
    /// processor spins for ever. In the hosted one it may, and the call then fails with `VERBCORE_ERROR_BUG`.
    pub fatal: Option<unsafe extern "C" fn(context: *mut c_void, line: *const c_char)>,
}
growing!(verbcore_hooks: fatal);

struct Hooks(verbcore_hooks);
// SAFETY: the header says that the callbacks run on any thread.
unsafe impl Send for Hooks {}
// SAFETY: and on several at once.
unsafe impl Sync for Hooks {}

static HOOKS: spin::Once<Hooks> = spin::Once::new();

/// Sets the hooks, once. Without them the library is silent.
///
/// Ownership: it copies `hooks`, whose context must stay valid for good. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_set_hooks(
    hooks: *const verbcore_hooks,
    error: *mut verbcore_error,
) -> verbcore_result {
    // Only one caller reaches the `Once`, so none ever spins on it.
    static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
    enter(error, |call| {
        let hooks = call.growing(hooks, "hooks")?;
        if IS_CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(call.refuse(VERBCORE_ERROR_IN_USE, &"the hooks are set already"));
        }
        HOOKS.call_once(|| Hooks(hooks));
        #[cfg(feature = "hosted")]
        super::logger::forward_logs(hooks.log_level);
        Ok(())
    })
}

/// The library's version, such as "0.1.0".
///
/// Ownership: the text is static. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn verbcore_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub fn log(level: u32, text: Line<'_>) {
    if let Some(Hooks(verbcore_hooks { log: Some(log), context, log_level, .. })) = HOOKS.get()
        && level <= *log_level
    {
        // SAFETY: the caller of `verbcore_set_hooks` vouched for the callback.
        text.show(&|line| unsafe { log(*context, level, line) });
    }
}

/// Tells the program of a panic.
#[inline]
pub fn report_panic(text: &dyn Display) {
    if let Some(Hooks(verbcore_hooks { fatal: Some(fatal), context, .. })) = HOOKS.get() {
        // SAFETY: the caller of `verbcore_set_hooks` vouched for the callback.
        line(text).show(&|line| unsafe { fatal(*context, line) });
    }
}
