//! Why a call was refused.

#[cfg_attr(not(feature = "error-text"), path = "brief.rs")]
mod details;

pub use details::Detail;

#[cfg(feature = "error-text")]
use {
    super::{ObjectKind, OutOfBounds},
    crate::qp::{Access, QpState, TransitionError},
    crate::types::{Gid, PortNumber},
};

use crate::gid::UNPLUGGED;

/// Why a call was refused. It prints with its cure.
///
/// Without the cargo feature `error-text`, each variant that has fields is a [`Cause::Brief`]. It is written as
/// usual, and [`Cause::kind`] tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// A handle names no object of this device.
    #[error("the {0} was destroyed, or belongs to another device")]
    #[cfg(feature = "error-text")]
    StaleHandle(ObjectKind),
    /// Other objects still use this one.
    #[error("the {0} is still in use; first destroy the objects that were created with it")]
    #[cfg(feature = "error-text")]
    InUse(ObjectKind),
    /// The device has no room for more of something.
    #[error("the device's {limit} {what} are used up; free some, or raise that limit")]
    #[cfg(feature = "error-text")]
    Exhausted {
        /// What there is no room for.
        what: &'static str,
        /// How many there can be.
        limit: u64,
    },
    /// The hardware has no room for more of something, and no setting gives it more.
    #[error(
        "the port's {limit} {what}, which all programs share, are used up; close other connections or programs, \
         and if there are none, restart the machine"
    )]
    #[cfg(feature = "error-text")]
    HardLimit {
        /// What there is no room for.
        what: &'static str,
        /// How many there can be.
        limit: u64,
    },
    /// A value is above its limit.
    #[error("{what} is {value}, and may be at most {limit}")]
    #[cfg(feature = "error-text")]
    TooLarge {
        /// Which value.
        what: &'static str,
        /// What it is.
        value: u64,
        /// The most that it may be.
        limit: u64,
    },
    /// The queue has no free slot.
    #[error("the queue is full; poll completions, signal more sends, or create a deeper queue")]
    QueueFull,
    /// The transition table does not allow the step.
    #[error("{0}")]
    #[cfg(feature = "error-text")]
    Transition(TransitionError),
    /// The queue pair does not take this request yet.
    #[error("the queue pair is in {0}; receives need INIT, and sends need RTS")]
    #[cfg(feature = "error-text")]
    WrongState(QpState),
    /// A range lies outside its region.
    #[error("{0}")]
    #[cfg(feature = "error-text")]
    OutOfBounds(OutOfBounds),
    /// Two objects are in different protection domains.
    #[error("the {0} is in another protection domain; create both objects in one")]
    #[cfg(feature = "error-text")]
    WrongDomain(ObjectKind),
    /// A region lacks a right.
    #[error("the region needs {0}; register it with that")]
    #[cfg(feature = "error-text")]
    MissingAccess(Access),
    /// The device has no such port.
    #[error("the device has no port {0}; ports count from 1")]
    #[cfg(feature = "error-text")]
    NoSuchPort(PortNumber),
    /// The source address is not in the port's GID table.
    #[error("the port's GID table does not hold {0}; read the table again and choose an entry")]
    #[cfg(feature = "error-text")]
    GidNotFound(Gid),
    /// A completion queue overflowed.
    #[error("completions were lost when it overflowed; make it as deep as all the queues that use it")]
    CqOverrun,
    /// An argument is wrong, as the text explains.
    #[error("{0}")]
    #[cfg(feature = "error-text")]
    Invalid(&'static str),
    /// The device lacks a feature.
    #[error("the device does not support {0}")]
    #[cfg(feature = "error-text")]
    Unsupported(&'static str),
    /// The device belongs to the parent process.
    #[error("the device was opened before a fork; open a new one in the child")]
    Forked,
    /// The port is not active.
    #[error("port {0} is down; check its cable, `ip link set IFACE up`, or on InfiniBand start a subnet manager")]
    #[cfg(feature = "error-text")]
    PortDown(PortNumber),
    /// A Thunderbolt port is not active.
    #[error("{UNPLUGGED}")]
    Unplugged,
    /// A Thunderbolt port could not connect, and this interface of its has no IPv4 address.
    #[error(
        "the Thunderbolt port has no IPv4 address, and the Thunderbolt Bridge's does not count; \
         give it one in the peer's subnet, as in `sudo ifconfig {0} inet 192.168.100.1/30`"
    )]
    #[cfg(feature = "error-text")]
    NoAddress(&'static str),
    /// The process may not pin enough memory.
    #[error(
        "the locked-memory limit of {} KiB is too low; raise it with `ulimit -l unlimited`, \
         systemd's LimitMEMLOCK=infinity or Docker's --ulimit memlock=-1",
        limit / 1024
    )]
    #[cfg(feature = "error-text")]
    LockedMemory {
        /// The limit, in bytes.
        limit: u64,
    },
    /// The peer's address has no route, or no neighbour answers for it.
    #[error("{0} cannot be reached from the source GID; check that the peer answers a ping on that interface")]
    #[cfg(feature = "error-text")]
    Unreachable(Gid),
    /// A request may still use the region.
    #[error("a request still names the region; poll its completion, or destroy its queue first")]
    RegionBusy,
    /// The program has the region's bytes.
    #[error("the region is borrowed; return it first")]
    RegionBorrowed,
    /// The driver refused, as the text explains.
    #[error("{0}")]
    #[cfg(feature = "error-text")]
    Driver(&'static str),
    /// The build has left the details out.
    #[error("{0:?}; the cargo feature `error-text` gives the details")]
    Brief(CauseKind),
}

/// What a program can do about a [`Cause`], in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum CauseKind {
    /// A handle names no object of this device.
    StaleHandle,
    /// Other objects, requests or the program still use the object.
    InUse,
    /// The device has no room for more of something.
    Exhausted,
    /// A value is above its limit, or a limit of the system has been reached.
    TooLarge,
    /// The queue has no free slot.
    QueueFull,
    /// The queue pair's state does not allow it.
    WrongState,
    /// A range leaves its region, or the region lacks a right or is in another domain.
    Access,
    /// An argument is wrong.
    Invalid,
    /// The device or the build lacks a feature.
    Unsupported,
    /// A completion queue overflowed.
    CqOverrun,
    /// The device belongs to the parent process.
    Forked,
    /// The port is down or lacks the address, or the peer cannot be reached.
    NoPath,
    /// The driver refused.
    Driver,
}

impl Cause {
    /// It is the same with and without the cargo feature `error-text`.
    pub const fn kind(self) -> CauseKind {
        match self {
            Self::Brief(kind) => kind,
            Self::QueueFull => CauseKind::QueueFull,
            Self::CqOverrun => CauseKind::CqOverrun,
            Self::Forked => CauseKind::Forked,
            Self::Unplugged => CauseKind::NoPath,
            Self::RegionBusy | Self::RegionBorrowed => CauseKind::InUse,
            #[cfg(feature = "error-text")]
            _ => self.kind_with_fields(),
        }
    }

    /// Checks a value against its limit.
    #[inline(always)]
    #[doc(hidden)]
    pub fn at_most(what: &'static str, value: impl Into<u64>, limit: impl Into<u64>) -> Result<(), Self> {
        let (value, limit) = (value.into(), limit.into());
        if value <= limit { Ok(()) } else { Err(Self::too_large(what, value, limit)) }
    }
}
