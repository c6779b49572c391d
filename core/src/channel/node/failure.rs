//! Why an attempt to connect failed on this side.

use crate::channel::ChannelError;
use crate::connect::{HandshakeError, Reason};
use crate::gid::GidError;
use crate::verbs::{CauseKind, Error};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{}", Reason::Full)]
    Full,
    #[error("{0}")]
    Device(#[from] Error),
    #[error("{0}")]
    Channel(ChannelError),
    #[error("{0}")]
    Handshake(#[from] HandshakeError),
    #[error("cannot choose a GID: {0}")]
    Gid(GidError),
}

impl Failure {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Full => Reason::Full,
            Self::Device(error) => match error.cause().kind() {
                CauseKind::Exhausted => Reason::Full,
                CauseKind::NoPath => Reason::NoTraffic,
                _ => Reason::SetupFailed,
            },
            _ => Reason::SetupFailed,
        }
    }
}

impl From<ChannelError> for Failure {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Device(error) => Self::Device(error),
            other => Self::Channel(other),
        }
    }
}
