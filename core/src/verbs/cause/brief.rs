//! Without the cargo feature `error-text`, a function stands in for each variant that has fields. So the code that
//! makes a cause is the same in both builds, and here the optimiser drops its words.

use core::marker::PhantomData;

use super::{Cause, CauseKind};
use crate::qp::{Access, QpState, TransitionError};
use crate::types::{Gid, PortNumber};
use crate::verbs::{ObjectKind, OutOfBounds};

/// A part of an error that this build drops.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Detail<T>(PhantomData<T>);

impl<T: Copy> Detail<T> {
    #[inline(always)]
    pub const fn new(_value: T) -> Self {
        Self(PhantomData)
    }

    #[inline(always)]
    pub const fn or(self, otherwise: T) -> T {
        otherwise
    }
}

macro_rules! stand_ins {
    ($($visibility:vis $name:ident($($field:ty),*) => $kind:ident,)*) => {
        #[allow(non_snake_case, missing_docs)] // Each has its variant's name and meaning.
        impl Cause {$(
            #[inline(always)]
            $visibility const fn $name($(_: $field),*) -> Self {
                Self::Brief(CauseKind::$kind)
            }
        )*}
    };
}

stand_ins! {
    pub StaleHandle(ObjectKind) => StaleHandle,
    pub InUse(ObjectKind) => InUse,
    pub(crate) exhausted(&'static str, u64) => Exhausted,
    pub(crate) too_large(&'static str, u64, u64) => TooLarge,
    pub Transition(TransitionError) => WrongState,
    pub WrongState(QpState) => WrongState,
    pub OutOfBounds(OutOfBounds) => Access,
    pub WrongDomain(ObjectKind) => Access,
    pub MissingAccess(Access) => Access,
    pub Invalid(&'static str) => Invalid,
    pub NoSuchPort(PortNumber) => Invalid,
    pub Unsupported(&'static str) => Unsupported,
    pub GidNotFound(Gid) => NoPath,
    pub PortDown(PortNumber) => NoPath,
    pub NoAddress(&'static str) => NoPath,
    pub Unreachable(Gid) => NoPath,
    pub Driver(&'static str) => Driver,
}

const _: () = assert!(size_of::<crate::verbs::Error>() == 1);
