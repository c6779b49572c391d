//! Failures as the exceptions of `verbcore.errors`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use verbcore::Error;
use verbcore::channel::ChannelError;
use verbcore::group::{Cause, Fault};

use crate::arguments::Peer;

pub type Result<T> = std::result::Result<T, Failure>;

/// It can be made without the GIL.
#[derive(Clone)]
pub(crate) enum Failure {
    Library(Arc<Error>),
    /// This kind of object has been closed.
    Closed(&'static str),
    Busy,
    Argument(String),
    Buffer(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error.into())
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| failure.into_exception(py))
    }
}

impl Failure {
    pub fn into_exception(self, py: Python<'_>) -> PyErr {
        self.instantiate(py).map_or_else(|error| error, PyErr::from_value)
    }

    fn instantiate(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let details = PyDict::new(py);
        let ((class, cause), text) = match self {
            Self::Library(error) => (classify(&error, &details)?, error.to_string()),
            Self::Closed(what) => (("Error", "closed".into()), format!("the {what} has been closed")),
            Self::Busy => {
                let text = "another call on this object is waiting; make this one after it has returned";
                (("Error", "busy".into()), text.into())
            }
            Self::Argument(text) => (("BadArgument", "argument".into()), text),
            Self::Buffer(text) => (("BadBuffer", "buffer".into()), text),
        };
        details.set_item("cause", cause)?;
        py.import("verbcore.errors")?.getattr(class)?.call((text,), Some(&details))
    }
}

/// The name of a variant, such as `wrong-key` for `WrongKey`.
pub fn name_of(variant: impl std::fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// The exception's class and cause. Its further attributes go into `details`.
fn classify(error: &Error, details: &Bound<'_, PyDict>) -> PyResult<(&'static str, String)> {
    Ok(match error {
        Error::Unregistered { cause, .. } => return classify(cause, details),
        Error::Setting { .. } | Error::Launch { .. } => ("BadArgument", name_of(error)),
        Error::Channel(ChannelError::Misuse(_)) => ("BadArgument", "argument".into()),
        Error::Timeout { .. } | Error::Stalled { .. } => ("Timeout", name_of(error)),
        Error::Handshake { error, .. } => ("Disconnected", name_of(error)),
        Error::Rejected { .. } | Error::Closed { .. } => ("Disconnected", name_of(error)),
        Error::Disconnected { reason, .. } => ("Disconnected", name_of(reason)),
        Error::Undelivered { peer, message, may_have_arrived, reason, .. } => {
            details.set_item("peer", Peer(*peer))?;
            details.set_item("message", &message[..])?;
            details.set_item("may_have_arrived", may_have_arrived)?;
            ("Undelivered", name_of(reason))
        }
        Error::TooLong { length, .. } | Error::Channel(ChannelError::TooLong { length, .. }) => {
            details.set_item("length", length)?;
            ("TooLong", "too-long".into())
        }
        Error::Group { fault: Some(Fault { rank, cause, .. }), .. } => {
            details.set_item("rank", rank)?;
            if let Cause::Link { peer, .. }
            | Cause::Mismatch { peer, .. }
            | Cause::Left { peer }
            | Cause::TimedOut { peer } = cause
            {
                details.set_item("peer", peer)?;
            }
            ("GroupError", name_of(cause))
        }
        Error::Group { .. } => ("GroupError", "start".into()),
        Error::Transfer(error) => ("TransferError", name_of(error)),
        _ => ("Error", name_of(error)),
    })
}
