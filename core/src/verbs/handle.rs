//! Handles to a device's objects.

use core::fmt;

use super::Cause;
use crate::mem::{Key, Slab};

/// The kinds of object that a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ObjectKind {
    /// A protection domain.
    Pd,
    /// A memory region.
    Mr,
    /// A completion queue.
    Cq,
    /// A shared receive queue.
    Srq,
    /// A queue pair.
    Qp,
    /// An address handle.
    Ah,
    /// A memory window.
    Mw,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pd => "protection domain",
            Self::Mr => "memory region",
            Self::Cq => "completion queue",
            Self::Srq => "shared receive queue",
            Self::Qp => "queue pair",
            Self::Ah => "address handle",
            Self::Mw => "memory window",
        })
    }
}

pub(crate) trait Handle {
    const KIND: ObjectKind;
    fn key(self) -> Key;
}

/// Finds the object behind a handle, which may be stale.
pub(crate) trait Find<T> {
    fn find<H: Handle>(&self, handle: H) -> Result<&T, Cause>;
    fn find_mut<H: Handle>(&mut self, handle: H) -> Result<&mut T, Cause>;
}

impl<T> Find<T> for Slab<'_, T> {
    #[inline]
    fn find<H: Handle>(&self, handle: H) -> Result<&T, Cause> {
        self.get(handle.key()).ok_or(Cause::StaleHandle(H::KIND))
    }

    #[inline]
    fn find_mut<H: Handle>(&mut self, handle: H) -> Result<&mut T, Cause> {
        self.get_mut(handle.key()).ok_or(Cause::StaleHandle(H::KIND))
    }
}

/// The key for a new object. `what` is the plural of its kind.
#[inline]
pub(crate) fn vacancy<T>(table: &Slab<'_, T>, what: &'static str) -> Result<Key, Cause> {
    table.vacancy().ok_or(Cause::exhausted(what, table.capacity().into()))
}

macro_rules! handle {
    ($($(#[$meta:meta])* $name:ident,)*) => {$(
        $(#[$meta])*
        ///
        /// A handle carries a generation, so using it after its object is gone is an error.
        /// The default value is a handle to nothing.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[repr(transparent)]
        pub struct $name(pub(crate) Key);

        impl $name {
            /// For implementors of a device, and for passing a handle through C. No object is 0.
            pub const fn from_bits(bits: u64) -> Self {
                Self(Key::from_bits(bits))
            }

            /// The inverse of `from_bits`.
            pub const fn to_bits(self) -> u64 {
                self.0.to_bits()
            }

            /// The low half of the bits. No other object of its kind has it at the same time.
            pub const fn index(self) -> usize {
                self.0.slot as usize
            }
        }

        impl Handle for $name {
            const KIND: ObjectKind = ObjectKind::$name;

            #[inline]
            fn key(self) -> Key {
                self.0
            }
        }
    )*};
}

handle! {
    /// A protection domain. Objects work together only inside one.
    #[doc(alias = "ibv_pd")]
    Pd,
    /// A memory region.
    #[doc(alias = "ibv_mr")]
    Mr,
    /// A completion queue.
    #[doc(alias = "ibv_cq")]
    Cq,
    /// A shared receive queue.
    #[doc(alias = "ibv_srq")]
    Srq,
    /// A queue pair.
    #[doc(alias = "ibv_qp")]
    Qp,
    /// An address handle: the way to a UD peer.
    #[doc(alias = "ibv_ah")]
    Ah,
    /// A memory window: a key for part of a region, which requests grant and take back.
    #[doc(alias = "ibv_mw")]
    Mw,
}

impl Mr {
    /// The software device takes a request that names it, and fails that with `LOC_PROT_ERR` in its turn, as a NIC does.
    #[doc(hidden)]
    pub const UNREGISTERED: Self = Self::from_bits(0xdead_f00d);
}
