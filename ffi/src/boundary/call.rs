//! One call from C, and how it reports a failure.

use core::ffi::c_int;
use core::fmt::Display;
use core::marker::PhantomData;

use super::hooks::{self, VERBCORE_LOG_DEBUG};
use super::result::{Explain, VERBCORE_OK, verbcore_error, verbcore_result};
use super::text::{Line, line};

/// Ends a call early with its code. If that is an error, the message has been written.
pub type Outcome<T = ()> = Result<T, verbcore_result>;

/// Proof that a C caller vouches for its arguments, and for the pointers in them, during `'c`.
///
/// Give its methods no other pointers.
#[derive(Clone, Copy)]
pub struct Call<'c> {
    error: *mut verbcore_error,
    during: PhantomData<&'c ()>,
}

/// Runs the body of a C function.
///
/// # Safety
///
/// `error`, and each pointer that `body` gives to its [`Call`], is NULL or as the header describes it.
#[inline]
pub unsafe fn enter(error: *mut verbcore_error, body: impl for<'c> FnOnce(Call<'c>) -> Outcome) -> verbcore_result {
    let call = Call { error, during: PhantomData };
    #[cfg(feature = "hosted")]
    let outcome = super::unwind::catch_panic(call, body);
    #[cfg(not(feature = "hosted"))]
    let outcome = body(call);
    outcome.err().unwrap_or(VERBCORE_OK)
}

impl Call<'_> {
    /// Turns a failure into its code, and writes its message.
    #[inline]
    pub fn check<T>(self, result: Result<T, impl Explain>) -> Outcome<T> {
        result.map_err(|failure| self.report(&failure))
    }

    #[cold]
    #[inline(never)]
    pub fn report(self, failure: &impl Explain) -> verbcore_result {
        self.write(failure.code(), failure.os_error().unwrap_or(0), line(failure))
    }

    #[cold]
    #[inline(always)]
    pub fn refuse(self, code: verbcore_result, message: &dyn Display) -> verbcore_result {
        self.write(code, 0, line(message))
    }

    #[inline(never)]
    fn write(self, code: verbcore_result, os_error: c_int, message: Line<'_>) -> verbcore_result {
        if !self.error.is_null() && self.error.is_aligned() {
            // SAFETY: the caller of `enter` vouched for it, and it is written before it is borrowed.
            let error = unsafe {
                self.error.write_bytes(0, 1);
                &mut *self.error
            };
            (error.code, error.os_error) = (code, os_error);
            message.copy_to(&mut error.message);
        }
        hooks::log(VERBCORE_LOG_DEBUG, message);
        code
    }
}
