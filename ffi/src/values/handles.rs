//! The handles of a device's objects.

use verbcore_core::verbs::{Ah, Cq, Mr, Pd, Qp, Srq};

// cbindgen expands no macro, so each struct is written out.

/// A protection domain. Objects work together only inside one.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_pd {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

/// A memory region.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_mr {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

/// A completion queue.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_cq {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

/// A shared receive queue.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_srq {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

/// A queue pair.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_qp {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

/// An address handle: the way to a UD peer.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_ah {
    /// Its slot among the objects of its kind.
    pub index: u32,
    /// Tells it from earlier objects in that slot.
    pub generation: u32,
}

macro_rules! conversions {
    ($($ours:ident: $theirs:ident,)*) => {$(
        impl From<$ours> for $theirs {
            fn from(handle: $ours) -> Self {
                Self::from_bits(u64::from(handle.generation) << 32 | u64::from(handle.index))
            }
        }

        impl From<$theirs> for $ours {
            fn from(handle: $theirs) -> Self {
                Self { index: handle.to_bits() as u32, generation: (handle.to_bits() >> 32) as u32 }
            }
        }
    )*};
}

conversions! {
    verbcore_pd: Pd,
    verbcore_mr: Mr,
    verbcore_cq: Cq,
    verbcore_srq: Srq,
    verbcore_qp: Qp,
    verbcore_ah: Ah,
}
