//! Handles to a device's objects.

use core::fmt;

use crate::mem::Key;

/// The kinds of object that a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs)] // Each is the handle of its name.
pub enum ObjectKind {
    Pd,
    Mr,
    Cq,
    Srq,
    Qp,
    Ah,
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
        })
    }
}

macro_rules! handle {
    ($($(#[$meta:meta])* $name:ident,)*) => {$(
        $(#[$meta])*
        ///
        /// A handle carries a generation, so using it after its object is gone is an error.
        /// The default value is a handle to nothing.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub(crate) Key);

        impl $name {
            /// For implementors of a device, and for passing a handle through C. No object is 0.
            pub const fn from_bits(bits: u64) -> Self {
                Self(Key { slot: bits as u32, generation: (bits >> 32) as u32 })
            }

            /// The inverse of `from_bits`.
            pub const fn to_bits(self) -> u64 {
                (self.0.generation as u64) << 32 | self.0.slot as u64
            }
        }
    )*};
}

handle! {
    /// A protection domain. Objects work together only inside one.
    Pd,
    /// A memory region.
    Mr,
    /// A completion queue.
    Cq,
    /// A shared receive queue.
    Srq,
    /// A queue pair.
    Qp,
    /// An address handle: the way to a UD peer.
    Ah,
}
