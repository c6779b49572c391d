//! Why no device could be opened.

use std::path::PathBuf;
use std::{fmt, io};

use verbcore_core::types::Name;
use verbcore_core::verbs;

/// Why libibverbs or one of its devices could not be opened. It prints as one line, with its cure.
#[derive(Debug)]
#[non_exhaustive]
pub enum OpenError {
    /// libibverbs is not installed, or cannot be used.
    NoLibrary {
        /// What the loader said.
        reason: String,
    },
    /// There is no device at all, or none of that name.
    NoDevice {
        /// The name that was asked for, if any.
        wanted: Option<Name>,
        /// The devices that libibverbs lists.
        found: Vec<Name>,
        /// The devices that the kernel has, and libibverbs does not list.
        hidden: Vec<Name>,
    },
    /// This user may not open the device.
    NoPermission {
        /// The device.
        name: Name,
        /// Its character device.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },
    /// The operating system refused something else.
    Os {
        /// Completes the sentence "cannot ...".
        action: &'static str,
        /// What it said.
        source: io::Error,
    },
    /// The device opened, but does not work.
    Device(verbs::Error),
}

impl OpenError {
    pub(super) fn os(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Os { action, source }
    }
}

fn list(names: &[Name]) -> String {
    names.iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary { reason } => write!(
                f,
                "cannot load libibverbs ({reason}); install rdma-core, on Debian as libibverbs1 and ibverbs-providers"
            ),
            Self::NoDevice { wanted, found, hidden } => {
                f.write_str("there is no RDMA device")?;
                wanted.iter().try_for_each(|name| write!(f, " named {name}"))?;
                if !hidden.is_empty() && wanted.as_ref().is_none_or(|name| found.is_empty() || hidden.contains(name)) {
                    write!(
                        f,
                        " that libibverbs can use, though the kernel has {}; install ibverbs-providers, \
                         run `modprobe ib_uverbs`, and give a container /dev/infiniband",
                        list(hidden)
                    )
                } else if found.is_empty() {
                    f.write_str("; load the NIC's driver, or add Soft-RoCE: `rdma link add rxe0 type rxe netdev IFACE`")
                } else {
                    write!(f, "; choose one of {}", list(found))
                }
            }
            Self::NoPermission { name, path, source } => write!(
                f,
                "no permission to open {name}: {source}; let this user read and write {}, \
                 and start a container with --device for it",
                path.display()
            ),
            Self::Os { action, source } => {
                write!(f, "cannot {action}: {source}; check `ulimit -a`, and look at the kernel's log")
            }
            Self::Device(error) => error.fmt(f),
        }
    }
}

// The line already holds the cause, so there is no `source` to print a second time.
impl std::error::Error for OpenError {}
