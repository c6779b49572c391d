//! What an operating system adds to libibverbs.

use crate::types::{GidEntry, LinkRate, PortNumber};
use crate::verbs::Capabilities;

/// What an error number means. The numbers themselves differ between systems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Errno {
    /// `EAGAIN`.
    TryAgain,
    /// `EBUSY`.
    Busy,
    /// `EFAULT`.
    BadAddress,
    /// `EINVAL`.
    Invalid,
    /// `EIO`, `ENODEV` and `ENXIO`.
    DeviceGone,
    /// `ENODATA`, `ENOENT` and `EADDRNOTAVAIL`.
    NoEntry,
    /// `ENOMEM` and `ENOSPC`.
    NoRoom,
    /// `EPERM` and `EACCES`.
    NotPermitted,
    /// `EMFILE` and `ENFILE`.
    TooManyFiles,
    /// `ETIMEDOUT`, `ENETUNREACH` and `EHOSTUNREACH`.
    Unreachable,
    /// `EOPNOTSUPP`, `ENOSYS` and `EPROTONOSUPPORT`.
    Unsupported,
    /// Any other.
    Other,
}

/// The parts of a device that depend on the operating system.
pub trait Shim {
    /// One slot of a port's GID table now. A slot that is empty or cannot be read is `None`.
    fn gid(&self, port: PortNumber, index: u8) -> Option<GidEntry>;

    /// The same, for a caller that needs only the entry's `slot`.
    fn bare_gid(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        self.gid(port, index)
    }

    /// What a positive error number means.
    fn meaning(&self, code: i32) -> Errno;

    /// A port's rate. It is asked only for one that may be faster than `ibv_query_port` can say.
    fn rate(&self, _port: PortNumber) -> Option<LinkRate> {
        None
    }

    /// The device's PCI vendor. It is asked only if the driver reports none.
    fn pci_vendor(&self) -> Option<u32> {
        None
    }

    /// Whether mlx5 has been told not to put short messages into their completions.
    fn is_scatter_to_cqe_off(&self) -> bool {
        false
    }

    /// Whether completion queues take the device's interrupts in turn. If not, all have the first.
    fn spreads_interrupts(&self) -> bool {
        false
    }

    /// Takes away what libibverbs claims and this device lacks.
    fn restrict(&self, _capabilities: &mut Capabilities) {}

    /// The limit on locked memory in bytes, if pinning `wanted` more would pass it.
    fn exceeded_lock_limit(&self, _wanted: u64) -> Option<u64> {
        None
    }

    /// Whether the driver says which request of a list it refused. If not, each is posted alone.
    fn posts_lists(&self) -> bool {
        true
    }

    /// Whether the driver can be asked for a queue pair's state. If not, it is the last that was set.
    fn reports_state(&self) -> bool {
        true
    }

    /// Whether a completion always has its request's id. One that names no request is then left over
    /// from a queue that has gone, and is dropped. If not, it is passed on, with the id `u64::MAX`.
    fn keeps_ids(&self) -> bool {
        true
    }

    /// Whether this is a child of the process that opened the device. The objects are then the
    /// parent's, and dropping the device leaves them alone.
    fn is_inherited(&self) -> bool {
        false
    }
}
