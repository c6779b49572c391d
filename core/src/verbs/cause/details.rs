//! The causes that have fields, with the cargo feature `error-text`. `brief.rs` takes this file's place without it.

use core::fmt;

use super::{Cause, CauseKind};

/// A part of an error that this build keeps.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Detail<T>(T);

impl<T: Copy> Detail<T> {
    #[inline]
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline]
    pub const fn or(self, _otherwise: T) -> T {
        self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Detail<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Cause {
    #[inline]
    pub(crate) const fn exhausted(what: &'static str, limit: u64) -> Self {
        Self::Exhausted { what, limit }
    }

    #[inline]
    pub(crate) const fn too_large(what: &'static str, value: u64, limit: u64) -> Self {
        Self::TooLarge { what, value, limit }
    }

    pub(super) const fn kind_with_fields(self) -> CauseKind {
        match self {
            Self::StaleHandle(_) => CauseKind::StaleHandle,
            Self::InUse(_) => CauseKind::InUse,
            Self::Exhausted { .. } => CauseKind::Exhausted,
            Self::HardLimit { .. } | Self::TooLarge { .. } | Self::LockedMemory { .. } => CauseKind::TooLarge,
            Self::Transition(_) | Self::WrongState(_) => CauseKind::WrongState,
            Self::OutOfBounds(_) | Self::WrongDomain(_) | Self::MissingAccess(_) => CauseKind::Access,
            Self::Invalid(_) | Self::NoSuchPort(_) => CauseKind::Invalid,
            Self::Unsupported(_) => CauseKind::Unsupported,
            Self::GidNotFound(_) | Self::PortDown(_) | Self::NoAddress(_) | Self::Unreachable(_) => CauseKind::NoPath,
            _ => CauseKind::Driver,
        }
    }
}
