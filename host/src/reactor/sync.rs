//! All that `waiters.rs` and `wait.rs` take from the system. `tests/handover.rs` gives them a model checker's instead.

pub(super) use std::sync::atomic::AtomicU32;
pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
pub(super) use std::thread::{park_timeout, yield_now};

pub(super) use super::spin::pause;
pub(super) use crate::signal::Signal;
pub(super) use crate::time::now;
