//! The caller's clock, and the protocol's encoded times and retry counts.

use core::ops::Add;
use core::time::Duration;

/// A reading of the caller's monotonic clock, which may start anywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(u64);

impl Instant {
    /// The time `nanos` nanoseconds after the clock's start.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's start.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    // The engine counts in plain nanoseconds: a `Duration` costs a 64-bit division.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) const fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) const fn plus_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates, 584 years after the clock's start.
    #[inline]
    fn add(self, duration: Duration) -> Self {
        self.plus_nanos(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// The nearer of two deadlines.
#[inline]
pub fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

macro_rules! code {
    ($(#[$meta:meta])* $name:ident, $largest:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(u8);

        impl $name {
            #[doc = concat!("Takes a value from 0 to ", $largest, ".")]
            pub const fn new(value: u8) -> Option<Self> {
                if value <= $largest { Some(Self(value)) } else { None }
            }

            /// The value that verbs uses.
            pub const fn get(self) -> u8 {
                self.0
            }
        }
    };
}

code! {
    /// How long a requester waits for an answer: 4.096 µs × 2^n, and for ever if n is 0.
    AckTimeout, 31
}

code! {
    /// How long a requester waits after the responder had no receive posted.
    RnrTimer, 31
}

code! {
    /// How often to try again after the first try. As an RNR count, and only then, 7 is endless.
    RetryCount, 7
}

impl AckTimeout {
    /// The wait, if it ends.
    pub fn duration(self) -> Option<Duration> {
        self.nanos().map(Duration::from_nanos)
    }

    pub(crate) const fn nanos(self) -> Option<u64> {
        if self.0 == 0 { None } else { Some(4096 << self.0) }
    }
}

impl RnrTimer {
    /// The wait: from 10 µs for code 1 to 491.52 ms for code 31, and 655.36 ms for code 0.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    pub(crate) const fn from_low_bits(bits: u8) -> Self {
        Self(bits & 31)
    }

    pub(crate) const fn nanos(self) -> u64 {
        match self.0 {
            0 => 10_000 << 16,
            1 => 10_000,
            even if even % 2 == 0 => 10_000 << (even / 2),
            odd => 15_000 << (odd / 2),
        }
    }
}

impl RetryCount {
    /// Seven retries, or endless RNR retries.
    pub const MAX: Self = Self(7);
}
