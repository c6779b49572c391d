//! What every function does around its work, and the ways in which libibverbs reports a failure.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Failure, Ptr, Result, system};

/// A function's result in C. `errno` is set after every failure.
pub trait Returned: Copy {
    type Value;
    fn of(value: Self::Value) -> Self;
    fn failed(errno: c_int) -> Self;
}

/// 0, or an errno.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Code(pub c_int);

/// 0, or -1.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Status(pub c_int);

/// A number, or an errno's negative. It fills the whole register, so it serves as an `int` too.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Count(pub isize);

macro_rules! returned {
    ($($type:ty: $value:ty, $of:expr, $failed:expr;)*) => {$(
        impl Returned for $type {
            type Value = $value;

            #[inline]
            fn of(value: $value) -> Self {
                $of(value)
            }

            fn failed(errno: c_int) -> Self {
                $failed(errno)
            }
        }
    )*};
}

returned! {
    Code: (), |()| Code(0), Code;
    Status: (), |()| Status(0), |_| Status(-1);
    Count: usize, |count| Count(count as isize), |errno: c_int| Count(-errno as isize);
    c_int: c_int, |number| number, |_| -1;
    isize: isize, |number| number, |_| -1;
    (): (), |()| (), |_| ();
}

impl<T> Returned for Ptr<T> {
    type Value = Self;

    fn of(value: Self) -> Self {
        value
    }

    fn failed(_: c_int) -> Self {
        Self::NULL
    }
}

/// Neither a panic nor a thread's cancellation may unwind through `work`. A call that succeeds leaves `errno` alone.
#[inline]
fn guarded<T>(function: &str, work: impl FnOnce() -> Result<T>) -> Result<T, c_int> {
    let (errno, cancellation) = (system::errno(), system::forbid_cancellation());
    let outcome = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Failure::new(libc::EIO, "this is a bug in verbcore; please report it")))
        .map_err(|failure| {
            failure.explain(function);
            failure.errno
        });
    system::restore_cancellation(cancellation);
    system::set_errno(outcome.as_ref().err().copied().unwrap_or(errno));
    outcome
}

#[inline]
pub fn call<R: Returned>(function: &str, work: impl FnOnce() -> Result<R::Value>) -> R {
    guarded(function, work).map_or_else(R::failed, R::of)
}

/// What one look for an event gave.
#[derive(Clone, Copy)]
pub enum Next {
    Done,
    WaitFor(RawFd),
}

/// Looks until it is done. It sleeps as a `read` of the kernel's descriptor would: `O_NONBLOCK`, signals and
/// `pthread_cancel` end that. So the caller must be `C-unwind`, and hold nothing that needs a drop.
pub fn block(function: &str, look: impl Fn() -> Result<Next> + Copy) -> Status {
    loop {
        match guarded(function, look) {
            Ok(Next::Done) => return Status(0),
            Ok(Next::WaitFor(descriptor)) if system::await_datagram(descriptor) => {}
            _ => return Status(-1),
        }
    }
}
