//! Why the kernel's connection manager refused.

use std::net::IpAddr;
use std::{fmt, io};

/// Why a call to librdmacm failed. It prints as one line, with its cure.
#[derive(Debug)]
#[non_exhaustive]
pub enum CmError {
    /// librdmacm is not installed, or cannot be used. The text is the loader's.
    NoLibrary(String),
    /// The kernel does not offer its connection manager to programs.
    NoModule(io::Error),
    /// This user may not open it.
    NoPermission(io::Error),
    /// No RDMA device has this address of ours.
    NoDevice(IpAddr),
    /// The operating system refused something else.
    Os {
        /// Completes the sentence "cannot ...".
        action: &'static str,
        /// What it said.
        source: io::Error,
    },
}

impl fmt::Display for CmError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary(reason) => {
                write!(f, "cannot load librdmacm ({reason}); install rdma-core, on Debian as librdmacm1")
            }
            Self::NoModule(source) => write!(
                f,
                "cannot open the kernel's connection manager: {source}; run `modprobe rdma_ucm`, \
                 and give a container /dev/infiniband/rdma_cm"
            ),
            Self::NoPermission(source) => write!(
                f,
                "no permission to use rdma_cm: {source}; let this user read and write /dev/infiniband/rdma_cm"
            ),
            Self::NoDevice(address) => write!(
                f,
                "no RDMA device has the address {address}; use an address of an interface that `rdma link` lists, \
                 or on InfiniBand of its IPoIB interface"
            ),
            Self::Os { action, source } => write!(f, "cannot {action}: {source}"),
        }
    }
}

// The line already holds the cause, so there is no `source` to print a second time.
impl std::error::Error for CmError {}
