//! Why a call was refused.

use core::fmt;

use super::{Memory, ObjectKind, OutOfBounds, RegionSource};
use crate::gid::UNPLUGGED;
use crate::qp::{Access, QpState, TransitionError};
use crate::types::{Gid, PortNumber};

/// The result of a call to a device.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call was refused. It prints with its cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// A handle names no object of this device.
    #[error("the {0} was destroyed, or belongs to another device")]
    StaleHandle(ObjectKind),
    /// Other objects still use this one.
    #[error("the {0} is still in use; first destroy the objects that were created with it")]
    InUse(ObjectKind),
    /// The device has no room for more of something.
    #[error("the device's {limit} {what} are used up; free some, or raise that limit")]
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
    HardLimit {
        /// What there is no room for.
        what: &'static str,
        /// How many there can be.
        limit: u64,
    },
    /// A value is above its limit.
    #[error("{what} is {value}, and may be at most {limit}")]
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
    Transition(TransitionError),
    /// The queue pair does not take this request yet.
    #[error("the queue pair is in {0}; receives need INIT, and sends need RTS")]
    WrongState(QpState),
    /// A range lies outside its region.
    #[error("{0}")]
    OutOfBounds(OutOfBounds),
    /// Two objects are in different protection domains.
    #[error("the {0} is in another protection domain; create both objects in one")]
    WrongDomain(ObjectKind),
    /// A region lacks a right.
    #[error("the region needs {0}; register it with that")]
    MissingAccess(Access),
    /// The device has no such port.
    #[error("the device has no port {0}; ports count from 1")]
    NoSuchPort(PortNumber),
    /// The source address is not in the port's GID table.
    #[error("the port's GID table does not hold {0}; read the table again and choose an entry")]
    GidNotFound(Gid),
    /// A completion queue overflowed.
    #[error("completions were lost when it overflowed; make it as deep as all the queues that use it")]
    CqOverrun,
    /// An argument is wrong, as the text explains.
    #[error("{0}")]
    Invalid(&'static str),
    /// The device lacks a feature.
    #[error("the device does not support {0}")]
    Unsupported(&'static str),
    /// The device belongs to the parent process.
    #[error("the device was opened before a fork; open a new one in the child")]
    Forked,
    /// The port is not active.
    #[error("port {0} is down; check its cable, `ip link set IFACE up`, or on InfiniBand start a subnet manager")]
    PortDown(PortNumber),
    /// A Thunderbolt port is not active.
    #[error("{UNPLUGGED}")]
    Unplugged,
    /// A Thunderbolt port could not connect, and this interface of its has no IPv4 address.
    #[error(
        "the Thunderbolt port has no IPv4 address, and the Thunderbolt Bridge's does not count; \
         give it one in the peer's subnet, as in `sudo ifconfig {0} inet 192.168.100.1/30`"
    )]
    NoAddress(&'static str),
    /// The process may not pin enough memory.
    #[error(
        "the locked-memory limit of {} KiB is too low; raise it with `ulimit -l unlimited`, \
         systemd's LimitMEMLOCK=infinity or Docker's --ulimit memlock=-1",
        limit / 1024
    )]
    LockedMemory {
        /// The limit, in bytes.
        limit: u64,
    },
    /// The peer's address has no route, or no neighbour answers for it.
    #[error("{0} cannot be reached from the source GID; check that the peer answers a ping on that interface")]
    Unreachable(Gid),
    /// A request may still use the region.
    #[error("a request still names the region; poll its completion, or destroy its queue first")]
    RegionBusy,
    /// The program has the region's bytes.
    #[error("the region is borrowed; return it first")]
    RegionBorrowed,
    /// The driver refused, as the text explains.
    #[error("{0}")]
    Driver(&'static str),
}

impl Cause {
    /// Checks a value against its limit.
    #[inline]
    #[doc(hidden)]
    pub fn at_most(what: &'static str, value: impl Into<u64>, limit: impl Into<u64>) -> Result<(), Self> {
        let (value, limit) = (value.into(), limit.into());
        if value <= limit { Ok(()) } else { Err(Self::TooLarge { what, value, limit }) }
    }
}

/// A refused call, which changed nothing. It says what was tried, why it failed and what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Error {
    action: &'static str,
    cause: Cause,
    os_error: Option<i32>,
}

impl Error {
    /// `action` completes the sentence "cannot ...".
    pub const fn new(action: &'static str, cause: Cause) -> Self {
        Self { action, cause, os_error: None }
    }

    /// For `map_err`.
    #[doc(hidden)]
    pub fn of(action: &'static str) -> impl Fn(Cause) -> Self {
        move |cause| Self::new(action, cause)
    }

    /// Keeps the number that the operating system or the driver gave.
    #[must_use]
    pub const fn with_os_error(self, code: i32) -> Self {
        Self { os_error: Some(code), ..self }
    }

    /// Why it failed.
    pub const fn cause(&self) -> Cause {
        self.cause
    }

    /// The number that the operating system or the driver gave.
    pub const fn os_error(&self) -> Option<i32> {
        self.os_error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.action, self.cause)?;
        self.os_error.map_or(Ok(()), |code| write!(f, " (os error {code})"))
    }
}

impl core::error::Error for Error {}

/// A list of requests that was posted only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{error}")]
pub struct PostError {
    /// How many were posted, and will run. This is also the index of the one that was refused.
    pub posted: usize,
    /// Why the next was refused.
    pub error: Error,
}

impl PostError {
    pub(crate) fn of(action: &'static str) -> impl Fn((usize, Cause)) -> Self {
        move |(posted, cause)| Self { posted, error: Error::new(action, cause) }
    }
}

/// A refused registration, which gives the memory back.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct RegisterError {
    /// The memory, unchanged. It is empty if the [source](super::RegionSource::into_memory) owned none.
    pub memory: Memory,
    /// Why it was refused.
    pub error: Error,
}

impl RegisterError {
    #[doc(hidden)]
    pub fn new(source: RegionSource, cause: Cause) -> Self {
        Self { memory: source.into_memory(), error: Error::new("register memory", cause) }
    }
}

impl From<PostError> for Error {
    fn from(refused: PostError) -> Self {
        refused.error
    }
}

impl From<RegisterError> for Error {
    fn from(refused: RegisterError) -> Self {
        refused.error
    }
}
