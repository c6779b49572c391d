//! The protocol's 24-bit numbers.

use core::fmt;

const MASK: u32 = 0x00ff_ffff;

macro_rules! number24 {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(u32);

        impl $name {
            /// Takes the low 24 bits.
            pub const fn new(value: u32) -> Self {
                Self(value & MASK)
            }

            /// The value, below 2^24.
            pub const fn get(self) -> u32 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#08x}", self.0)
            }
        }
    };
}

number24! {
    /// A packet sequence number. It wraps, so it has no order: compare with [`Psn::since`].
    Psn
}

number24! {
    /// A message sequence number: how many messages a responder has executed.
    Msn
}

number24! {
    /// A queue-pair number.
    Qpn
}

impl Psn {
    /// The PSN `packets` later.
    #[must_use]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// The PSN `packets` earlier.
    #[must_use]
    pub const fn minus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }

    /// How far this PSN is ahead of `other`, from -2^23 to 2^23 - 1.
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl Msn {
    /// The MSN after one more message.
    #[must_use]
    pub const fn next(self) -> Self {
        Self::new(self.0 + 1)
    }
}

impl Qpn {
    /// The queue pair that carries connection-manager packets.
    pub const MANAGEMENT: Self = Self(1);
    /// Stands for every queue pair that is attached to a multicast group.
    pub const MULTICAST: Self = Self(MASK);
}
