//! The codes that calls return, and which failure gets which.

use core::ffi::{c_char, c_int};
use core::fmt::Display;

use verbcore_core::channel::ChannelError;
use verbcore_core::connect::{HandshakeError, Reason};
use verbcore_core::gid::GidError;
use verbcore_core::group::GroupError;
use verbcore_core::qp::TransitionError;
use verbcore_core::verbs::{self, CauseKind, PostError};

/// `VERBCORE_OK`, `VERBCORE_NOTHING`, `VERBCORE_END`, or below zero a `VERBCORE_ERROR_*`. A later release may add errors.
pub type verbcore_result = c_int;

/// The call has done its work.
pub const VERBCORE_OK: verbcore_result = 0;
/// There is nothing to take, or nothing yet. It is no error.
pub const VERBCORE_NOTHING: verbcore_result = 1;
/// The peer has finished, and all that it sent has been received. It is no error.
pub const VERBCORE_END: verbcore_result = 2;
/// A pointer that is needed is NULL.
pub const VERBCORE_ERROR_NULL: verbcore_result = -1;
/// An argument is wrong.
pub const VERBCORE_ERROR_INVALID: verbcore_result = -2;
/// The object was destroyed or closed, or belongs to another device.
pub const VERBCORE_ERROR_STALE: verbcore_result = -3;
/// The storage is too small.
pub const VERBCORE_ERROR_STORAGE: verbcore_result = -4;
/// The object is in another call, on another thread or below an interrupt or a callback.
pub const VERBCORE_ERROR_BUSY: verbcore_result = -5;
/// Other objects or requests still use the object.
pub const VERBCORE_ERROR_IN_USE: verbcore_result = -6;
/// A limit has been reached.
pub const VERBCORE_ERROR_LIMIT: verbcore_result = -7;
/// A queue has no free slot now.
pub const VERBCORE_ERROR_FULL: verbcore_result = -8;
/// The queue pair's state does not allow it.
pub const VERBCORE_ERROR_STATE: verbcore_result = -9;
/// A range leaves its region, or the region lacks a right or is in another domain.
pub const VERBCORE_ERROR_ACCESS: verbcore_result = -10;
/// The device lacks a feature.
pub const VERBCORE_ERROR_UNSUPPORTED: verbcore_result = -11;
/// A completion queue has overflowed.
pub const VERBCORE_ERROR_OVERRUN: verbcore_result = -12;
/// No address of this host reaches the peer, or the port is down.
pub const VERBCORE_ERROR_NO_PATH: verbcore_result = -13;
/// The device cannot be opened, or its driver refused.
pub const VERBCORE_ERROR_DEVICE: verbcore_result = -14;
/// The operating system refused.
pub const VERBCORE_ERROR_SYSTEM: verbcore_result = -15;
/// A wait reached its deadline.
pub const VERBCORE_ERROR_TIMEOUT: verbcore_result = -16;
/// Another thread ended the wait.
pub const VERBCORE_ERROR_CANCELLED: verbcore_result = -17;
/// The connection or the group could not be made, or is over.
pub const VERBCORE_ERROR_DISCONNECTED: verbcore_result = -18;
/// The next message does not fit the buffer. It is still next.
pub const VERBCORE_ERROR_TOO_LONG: verbcore_result = -19;
/// A message that was sent earlier may not have been received.
pub const VERBCORE_ERROR_UNDELIVERED: verbcore_result = -20;
/// The object was opened before a fork.
pub const VERBCORE_ERROR_FORKED: verbcore_result = -21;
/// verbcore has a bug. Close the object, and please report the message.
pub const VERBCORE_ERROR_BUG: verbcore_result = -22;

/// The bytes of a message, with its NUL.
pub const VERBCORE_MESSAGE_SIZE: usize = 504;

/// Why a call failed.
#[repr(C)]
pub struct verbcore_error {
    /// What the call returned.
    pub code: verbcore_result,
    /// The operating system's number, or 0.
    pub os_error: c_int,
    /// One line of UTF-8 with the cause and the cure. It is cut to fit.
    pub message: [c_char; VERBCORE_MESSAGE_SIZE],
}

/// A failure that has a code.
pub trait Explain: Display {
    fn code(&self) -> verbcore_result;

    fn os_error(&self) -> Option<c_int> {
        None
    }
}

impl Explain for verbs::Error {
    fn code(&self) -> verbcore_result {
        match self.cause().kind() {
            CauseKind::StaleHandle => VERBCORE_ERROR_STALE,
            CauseKind::InUse => VERBCORE_ERROR_IN_USE,
            CauseKind::Exhausted | CauseKind::TooLarge => VERBCORE_ERROR_LIMIT,
            CauseKind::QueueFull => VERBCORE_ERROR_FULL,
            CauseKind::WrongState => VERBCORE_ERROR_STATE,
            CauseKind::Access => VERBCORE_ERROR_ACCESS,
            CauseKind::Invalid => VERBCORE_ERROR_INVALID,
            CauseKind::Unsupported => VERBCORE_ERROR_UNSUPPORTED,
            CauseKind::CqOverrun => VERBCORE_ERROR_OVERRUN,
            CauseKind::Forked => VERBCORE_ERROR_FORKED,
            CauseKind::NoPath => VERBCORE_ERROR_NO_PATH,
            _ => VERBCORE_ERROR_DEVICE,
        }
    }

    fn os_error(&self) -> Option<c_int> {
        self.os_error()
    }
}

impl Explain for PostError {
    fn code(&self) -> verbcore_result {
        self.error.code()
    }

    fn os_error(&self) -> Option<c_int> {
        self.error.os_error()
    }
}

impl Explain for ChannelError {
    fn code(&self) -> verbcore_result {
        match self {
            Self::Misuse(_) => VERBCORE_ERROR_INVALID,
            Self::TooLong { .. } => VERBCORE_ERROR_TOO_LONG,
            Self::Device(error) => error.code(),
            _ => VERBCORE_ERROR_DISCONNECTED,
        }
    }
}

impl Explain for GroupError {
    fn code(&self) -> verbcore_result {
        if matches!(self, Self::Misuse(_)) { VERBCORE_ERROR_INVALID } else { VERBCORE_ERROR_DISCONNECTED }
    }
}

macro_rules! explain {
    ($($error:ty => $code:ident,)*) => {$(
        impl Explain for $error {
            fn code(&self) -> verbcore_result {
                $code
            }
        }
    )*};
}

explain! {
    // What is wrong with a value from C.
    &str => VERBCORE_ERROR_INVALID,
    HandshakeError => VERBCORE_ERROR_INVALID,
    TransitionError => VERBCORE_ERROR_STATE,
    GidError => VERBCORE_ERROR_NO_PATH,
    Reason => VERBCORE_ERROR_DISCONNECTED,
}
