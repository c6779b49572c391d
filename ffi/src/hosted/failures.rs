//! Which hosted failure gets which code.

use std::ffi::c_int;

use verbcore::Error;
use verbcore::transfer::TransferError;

use crate::boundary::result::*;

impl Explain for TransferError {
    fn code(&self) -> verbcore_result {
        match self {
            Self::NoLocalRegion | Self::NoRemoteRegion => VERBCORE_ERROR_STALE,
            Self::LocalRange { .. } | Self::RemoteRange { .. } | Self::Forbidden(_) | Self::ReadOnly => {
                VERBCORE_ERROR_ACCESS
            }
            Self::DeviceMemory | Self::Unsupported => VERBCORE_ERROR_UNSUPPORTED,
            Self::Device(error) => error.code(),
            Self::PeerDevice => VERBCORE_ERROR_DEVICE,
            _ => VERBCORE_ERROR_INVALID,
        }
    }
}

impl Explain for Error {
    fn code(&self) -> verbcore_result {
        match self {
            Self::Verbs(error) => error.code(),
            Self::Channel(error) => error.code(),
            Self::Transfer(error) => error.code(),
            Self::Unavailable { .. } => VERBCORE_ERROR_DEVICE,
            Self::Gid(_) => VERBCORE_ERROR_NO_PATH,
            Self::Setting { .. } | Self::Launch { .. } => VERBCORE_ERROR_INVALID,
            Self::Io { .. } => VERBCORE_ERROR_SYSTEM,
            Self::Timeout { .. } | Self::Stalled { .. } => VERBCORE_ERROR_TIMEOUT,
            Self::Cancelled => VERBCORE_ERROR_CANCELLED,
            Self::Undelivered { .. } => VERBCORE_ERROR_UNDELIVERED,
            Self::TooLong { .. } => VERBCORE_ERROR_TOO_LONG,
            Self::Unregistered { cause, .. } => cause.code(),
            _ => VERBCORE_ERROR_DISCONNECTED,
        }
    }

    fn os_error(&self) -> Option<c_int> {
        match self {
            Self::Verbs(error) | Self::Transfer(TransferError::Device(error)) => error.os_error(),
            Self::Io { error, .. } => error.raw_os_error(),
            Self::Unregistered { cause, .. } => cause.os_error(),
            _ => None,
        }
    }
}
