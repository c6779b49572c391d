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
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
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
