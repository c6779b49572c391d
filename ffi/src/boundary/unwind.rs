//! Turns a panic into an error, because none may unwind into C.

use std::panic::{self, AssertUnwindSafe};

use super::result::VERBCORE_ERROR_BUG;
use super::{Call, Outcome, hooks};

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
