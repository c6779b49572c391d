//! What every function does with C's pointers, storage and errors.

/// Asserts that constants of the header have the values of the core's.
macro_rules! same {
    ($($ours:ident = $theirs:expr,)*) => {
        const _: () = { $(assert!($ours as u64 == $theirs as u64);)* };
    };
}

/// Implements [`Growing`] for structs of integers, pointers and optional functions.
///
/// Each comes with the field that was last in the first release that had the struct. That never changes.
macro_rules! growing {
    ($($name:ident: $last:ident),*) => {$(
        const _: () = assert!(core::mem::offset_of!($name, size) == 0);
        // SAFETY: `size` is first, and no field of a struct in the header has an invalid value of zeros.
        unsafe impl $crate::boundary::Growing for $name {
            const FIRST_SIZE: usize = {
                let size = $crate::boundary::field_size(|value: &$name| &value.$last);
                (core::mem::offset_of!($name, $last) + size).next_multiple_of(align_of::<$name>())
            };
        }
    )*};
}

mod call;
pub mod hooks;
#[cfg(feature = "hosted")]
mod kept;
mod lent;
#[cfg(feature = "hosted")]
mod logger;
mod pointers;
pub mod result;
pub mod text;
#[cfg(feature = "hosted")]
mod unwind;

#[cfg(target_has_atomic = "ptr")]
pub use core::sync::atomic;

// A Cortex-M0 has no compare-and-swap, so this masks interrupts for each.
#[cfg(not(target_has_atomic = "ptr"))]
pub use portable_atomic as atomic;

pub use call::{Call, Outcome, enter};
#[cfg(feature = "hosted")]
pub use kept::Kept;
pub use lent::{Lent, LentKind, Placed, Storage};
pub use pointers::{Growing, until_nul};
pub use result::{Explain, verbcore_error, verbcore_result};
pub use text::{from_chars, line, to_chars, with_line};

pub const fn field_size<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}
