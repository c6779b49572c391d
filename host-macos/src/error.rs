//! Why no device could be opened.

use std::io;
use std::path::PathBuf;

use verbcore_core::types::Name;
use verbcore_core::verbs;

const TURN_ON: &str = "start this Mac in Recovery, run `rdma_ctl enable` in its Terminal, and restart";

/// Why Apple's library or one of its devices could not be opened. It prints as one line, with its cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The system has no RDMA library.
    #[error("this macOS has no RDMA library ({reason}); update to macOS 26.2 or later, on Apple silicon")]
    OldSystem {
        /// What the loader said.
        reason: String,
    },
    /// The library that was named cannot be used, or Apple's lacks a function.
    #[error("cannot load {} ({reason}); name a library with Apple's interface, or none", path.display())]
    BadLibrary {
        /// The library.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// RDMA has not been turned on.
    #[error("RDMA over Thunderbolt is off; if this Mac has Thunderbolt 5, {TURN_ON}")]
    Disabled,
    /// RDMA is on, and no port can do it.
    #[error("RDMA is on, but this Mac has no port for it; it needs Thunderbolt 5, so use the software device")]
    Unsupported,
    /// There is no device, and `rdma_ctl` does not say whether RDMA is on.
    #[error("there is no RDMA device; it needs Thunderbolt 5, and unless `rdma_ctl status` says enabled, {TURN_ON}")]
    NoDevices,
    /// There is no device of that name.
    #[error(
        "there is no RDMA device named {wanted}; choose one of {}, and note that a restart can change the names",
        found.iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
    )]
    NoSuchDevice {
        /// The name that was asked for.
        wanted: Name,
        /// The devices that there are.
        found: Vec<Name>,
    },
    /// This is a child of a process that has used the library.
    #[error("Apple's RDMA library cannot be used after a fork; start the child with exec")]
    Forked,
    /// The operating system refused something else.
    #[error("cannot {action}: {error}; check `ulimit -a`, and if it goes on, restart this Mac")]
    Os {
        /// Completes the sentence "cannot ...".
        action: &'static str,
        /// What it said.
        error: io::Error,
    },
    /// The device opened, but does not work.
    #[error(transparent)]
    Device(#[from] verbs::Error),
}

impl OpenError {
    pub(crate) fn os(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Self::Os { action, error }
    }
}
