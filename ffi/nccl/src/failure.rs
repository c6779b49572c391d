//! NCCL's results, and the words that go with them.

use std::fmt::Display;
use std::io::ErrorKind;

use verbcore::Error;

/// `ncclResult_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    SystemError = 2,
    InternalError = 3,
    InvalidArgument = 4,
    InvalidUsage = 5,
    RemoteError = 6,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    pub cause: String,
    /// What an abort tells the peer's plugin: [`TOO_LARGE`], or 0.
    pub abort_code: u16,
}

/// A send exceeds its receive. Both ranks report that as wrong usage.
const TOO_LARGE: u16 = 1;

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), abort_code: 0 }
    }

    pub fn too_large(cause: impl Display) -> Self {
        Self { abort_code: TOO_LARGE, ..Self::new(Status::InvalidUsage, cause) }
    }

    /// Adds the cure, which does not fit an abort.
    pub fn with_cure(mut self) -> Self {
        if self.abort_code == TOO_LARGE {
            self.cause += "; check that all ranks make the same calls, with the same sizes and NCCL settings";
        }
        self
    }

    pub fn argument(cause: impl Display) -> Self {
        Self::new(Status::InvalidArgument, cause)
    }

    /// Says what it happened to.
    pub fn of(self, subject: impl Display) -> Self {
        Self::new(self.status, format_args!("{subject}: {}", self.cause))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::{ConnectionRefused, HostUnreachable, TimedOut};
        let status = match &error {
            Error::Disconnected { abort_code: Some(TOO_LARGE), .. } => return Self::too_large(error),
            Error::Disconnected { .. }
            | Error::Closed { .. }
            | Error::Rejected { .. }
            | Error::Handshake { .. }
            | Error::Timeout { .. } => Status::RemoteError,
            Error::Io { error, .. } if matches!(error.kind(), ConnectionRefused | HostUnreachable | TimedOut) => {
                Status::RemoteError
            }
            Error::Setting { .. } => Status::InvalidArgument,
            _ => Status::SystemError,
        };
        Self::new(status, error)
    }
}
