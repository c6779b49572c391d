//! What Linux adds to libibverbs.

use verbcore_core::ibv::{Errno, Shim};
use verbcore_core::types::{GidEntry, LinkRate, PortNumber};

use super::gids::GidTables;
use super::{sys, sysfs};

pub(super) struct Linux {
    gids: GidTables,
    opened_by: u32,
}

impl Linux {
    pub fn new(gids: GidTables) -> Self {
        Self { gids, opened_by: std::process::id() }
    }
}

impl Shim for Linux {
    fn gid(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        self.gids.entry(port, index)
    }

    fn bare_gid(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        self.gids.bare_entry(port, index)
    }

    fn pci_vendor(&self) -> Option<u32> {
        sysfs::pci_vendor(&self.gids.folder)
    }

    fn is_scatter_to_cqe_off(&self) -> bool {
        std::env::var_os("MLX5_SCATTER_TO_CQE").is_some_and(|value| value == "0")
    }

    fn spreads_interrupts(&self) -> bool {
        true
    }

    fn rate(&self, port: PortNumber) -> Option<LinkRate> {
        sysfs::rate(&self.gids.folder, port)
    }

    fn meaning(&self, code: i32) -> Errno {
        match code {
            libc::EAGAIN => Errno::TryAgain,
            libc::EBUSY => Errno::Busy,
            libc::EFAULT => Errno::BadAddress,
            libc::EINVAL => Errno::Invalid,
            libc::EIO | libc::ENODEV | libc::ENXIO => Errno::DeviceGone,
            libc::ENODATA | libc::ENOENT | libc::EADDRNOTAVAIL => Errno::NoEntry,
            libc::ENOMEM | libc::ENOSPC => Errno::NoRoom,
            libc::EPERM | libc::EACCES => Errno::NotPermitted,
            libc::EMFILE | libc::ENFILE => Errno::TooManyFiles,
            libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => Errno::Unreachable,
            libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT => Errno::Unsupported,
            _ => Errno::Other,
        }
    }

    fn exceeded_lock_limit(&self, wanted: u64) -> Option<u64> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        // A range that is not aligned pins part of one more page at each end.
        let wanted = wanted.saturating_add(2 * sys::page_size());
        sys::lock_limit().filter(|limit| would_exceed(*limit, pinned_bytes(&status), wanted))
    }

    fn is_inherited(&self) -> bool {
        self.opened_by != std::process::id()
    }
}

/// A process that is already past its limit is exempt from it.
fn would_exceed(limit: u64, pinned: u64, wanted: u64) -> bool {
    limit.checked_sub(pinned).is_some_and(|room| wanted > room)
}

fn pinned_bytes(status: &str) -> u64 {
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmPin:")?.split_whitespace().next());
    kibibytes.and_then(|number| number.parse().ok()).unwrap_or(0u64).saturating_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_blamed_only_when_it_is_in_the_way() {
        let pinned = pinned_bytes("VmLck:\t       4 kB\nVmPin:\t      48 kB\nVmHWM:\t     900 kB\n");
        assert_eq!(pinned, 48 << 10);
        assert!(would_exceed(64 << 10, pinned, 20 << 10));
        assert!(!would_exceed(64 << 10, pinned, 16 << 10));
        assert!(!would_exceed(32 << 10, pinned, 20 << 10));
        assert!(would_exceed(0, 0, 1));
    }
}
