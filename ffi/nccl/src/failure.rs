//! NCCL's results, and the words that go with them.

use std::fmt::{self, Display};
use std::io::ErrorKind;

use verbcore::{Error, verbs};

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
    /// Whether a send exceeds its receive. Both ranks report that as wrong usage.
    pub is_too_large: bool,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), is_too_large: false }
    }

    pub fn too_large(cause: impl Display) -> Self {
        Self { is_too_large: true, ..Self::new(Status::InvalidUsage, cause) }
    }

    /// Adds the cure, which each rank does for itself.
    pub fn with_cure(mut self) -> Self {
        if self.is_too_large {
            self.cause += "; check that all ranks make the same calls, with the same sizes and NCCL settings";
        }
        self
    }

    pub fn argument(cause: impl Display) -> Self {
        Self::new(Status::InvalidArgument, cause)
    }

    pub fn out_of_step() -> Self {
        Self::new(Status::RemoteError, "the peer broke the plugin's protocol")
    }

    pub fn bug() -> Self {
        Self::new(Status::InternalError, "verbcore has a bug")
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

impl From<verbs::Error> for Failure {
    fn from(error: verbs::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<verbs::PostError> for Failure {
    fn from(error: verbs::PostError) -> Self {
        Error::from(error).into()
    }
}

/// For a completion that has failed.
impl From<verbs::Status> for Failure {
    fn from(status: verbs::Status) -> Self {
        use verbs::Status::{LocalLength, LocalOperation, LocalProtection, Other, RetryExceeded};
        match status {
            RetryExceeded => Self::new(Status::RemoteError, format_args!("the peer has stopped answering: {status}")),
            LocalLength | LocalOperation | LocalProtection | Other(_) => Self::new(Status::SystemError, status),
            _ => Self::new(Status::RemoteError, status),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}
