//! NCCL's C interface.
//!
//! A pointer to one value is declared as an `Option` of a reference, which has the same layout. Raw
//! pointers remain for arrays, and for NCCL's own buffers.

#![allow(unsafe_code)]

mod meeting;
mod memory;
mod properties;
mod tables;
mod traffic;

use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};

use crate::failure::{Failure, Result, Status};

/// A place for a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;
/// An argument for device offload or for the profiler, which this plugin has no use for.
type Unused = *mut std::ffi::c_void;

/// Runs the body of a call, and logs why it failed. No panic leaves it.
fn enter(call: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let bug = |_| Err(Failure::bug());
    let Err(Failure { status, cause, .. }) = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(bug) else {
        return Status::Success;
    };
    log::warn!("{call} failed: {cause}");
    status
}

fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::argument(format_args!("{name} is null")))
}
