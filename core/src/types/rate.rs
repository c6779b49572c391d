//! How fast a link is.

use core::fmt;
use core::num::NonZeroU32;

/// A link's nominal rate, over all its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LinkRate(NonZeroU32);

impl LinkRate {
    /// A rate in Mb/s. Drivers give 0 when they do not know.
    pub const fn from_megabits(megabits: u32) -> Option<Self> {
        match NonZeroU32::new(megabits) {
            Some(megabits) => Some(Self(megabits)),
            None => None,
        }
    }

    /// The rate that libibverbs' codes `active_width` and `active_speed` (or `active_speed_ex`) stand for.
    /// `ibv_devinfo` prints each in brackets.
    pub const fn from_width_and_speed(width: u8, speed: u32) -> Option<Self> {
        let lanes = match width {
            1 => 1,
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => return None,
        };
        let megabits_per_lane = match speed {
            1 => 2_500,      // SDR
            2 => 5_000,      // DDR
            4 | 8 => 10_000, // QDR and FDR10
            16 => 14_000,    // FDR
            32 => 25_000,    // EDR
            64 => 50_000,    // HDR
            128 => 100_000,  // NDR
            256 => 200_000,  // XDR
            _ => return None,
        };
        Self::from_megabits(lanes * megabits_per_lane)
    }

    /// The rate in Mb/s.
    pub const fn megabits(self) -> u32 {
        self.0.get()
    }
}

/// Writes `400 Gb/s`, `2.5 Gb/s` or `100 Mb/s`.
impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabits = self.megabits();
        match (megabits / 1000, megabits % 1000) {
            (gigabits, 0) => write!(f, "{gigabits} Gb/s"),
            (gigabits @ 1.., rest) if rest % 100 == 0 => write!(f, "{gigabits}.{} Gb/s", rest / 100),
            _ => write!(f, "{megabits} Mb/s"),
        }
    }
}
