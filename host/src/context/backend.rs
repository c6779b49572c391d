//! The kinds of device that a context can hold, and how waiting differs between them.

use std::ops::{Deref, DerefMut};

use verbcore_core::types::Instant;
use verbcore_core::verbs::{Cq, Device, Result};
use verbcore_macos::ThunderboltDevice;

use crate::soft::HostedDevice;

#[allow(clippy::large_enum_variant)] // There is one to a context, and it never moves.
pub(crate) enum Backend {
    Soft(HostedDevice),
    #[cfg(target_os = "linux")]
    Verbs(verbcore_linux::VerbsDevice),
    Thunderbolt(ThunderboltDevice),
}

impl Backend {
    /// Whether packets move only when it is called.
    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Soft(_))
    }

    /// Starts what was just posted, and returns when it next needs `progress`.
    #[inline]
    pub fn transmit(&mut self, now: Instant) -> Option<Instant> {
        match self {
            Self::Soft(device) => device.transmit(now),
            #[cfg(target_os = "linux")]
            Self::Verbs(_) => None,
            Self::Thunderbolt(device) => device.progress(now),
        }
    }

    /// It rises whenever the device takes something from its descriptor, or sends a packet.
    #[inline]
    pub fn activity(&self) -> u64 {
        match self {
            Self::Soft(device) => device.packets_moved(),
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device.events_collected(),
            Self::Thunderbolt(_) => 0,
        }
    }

    /// Makes the descriptor readable at the queue's next completion, unless `progress` says when to look.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn wake_on(&mut self, cq: Cq) -> Result<()> {
        match self {
            Self::Soft(_) | Self::Thunderbolt(_) => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device.wake_on(cq),
        }
    }

    /// Empties the descriptor, where `progress` does not.
    pub fn after_sleep(&mut self) -> Result<()> {
        match self {
            Self::Soft(_) | Self::Thunderbolt(_) => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device.collect_events(),
        }
    }

    pub fn last_request(&self) -> Option<Instant> {
        match self {
            Self::Soft(device) => device.last_request(),
            _ => None,
        }
    }
}

impl Deref for Backend {
    type Target = dyn Device;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Soft(device) => device,
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device,
            Self::Thunderbolt(device) => device,
        }
    }
}

impl DerefMut for Backend {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Soft(device) => device,
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device,
            Self::Thunderbolt(device) => device,
        }
    }
}
