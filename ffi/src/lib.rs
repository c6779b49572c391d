//! verbcore's C API. `include/verbcore.h` is its reference, and docs/c.md its manual.
//!
//! `make -C ffi` builds the hosted libraries from this crate. `ffi/freestanding` adds the panic handler
//! that the freestanding one needs. There is no Rust API.

#![cfg_attr(not(feature = "hosted"), no_std)]
// Some codes and helpers serve only parts that can be left out. Without `dyn Device`, the verbs need their trait in scope.
#![cfg_attr(not(feature = "hosted"), allow(dead_code, unused_imports))]
// The types are C's.
#![allow(non_camel_case_types, missing_debug_implementations)]
// Each function is unsafe for one reason: its caller vouches for its pointers. It passes that promise
// to `enter`, and only `boundary` and the callbacks into C act on it.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

#[macro_use]
mod boundary;
#[macro_use]
mod values;

mod cm;
#[cfg(feature = "conformance")]
mod conformance;
mod device;
#[cfg(feature = "peers")]
mod gid;
#[cfg(feature = "hosted")]
mod hosted;
#[cfg(feature = "peers")]
mod peers;
mod porting;
#[cfg(feature = "peers")]
mod team;
mod verbs;

#[doc(hidden)]
pub use boundary::hooks::report_panic;
