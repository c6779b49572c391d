//! The kinds of device that a context can hold, and how waiting differs between them.

use std::ops::{Deref, DerefMut};

use verbcore_core::types::Instant;
use verbcore_core::verbs::{Cq, Device, Result};

use crate::rdma::RdmaDevice;
use crate::soft::HostedDevice;

#[allow(clippy::large_enum_variant)] // There is one to a context, and it never moves.
pub(crate) enum Backend {
    Soft(HostedDevice),
    Rdma(RdmaDevice),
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
            Self::Rdma(_) => None,
        }
    }

    /// It rises whenever the device takes something from its descriptor, or sends a packet.
    #[inline]
    pub fn activity(&self) -> u64 {
        match self {
            Self::Soft(device) => device.packets_moved(),
            Self::Rdma(device) => device.events_collected(),
        }
    }

    /// Makes the descriptor readable at the queue's next completion.
    pub fn wake_on(&mut self, cq: Cq) -> Result<()> {
        match self {
            Self::Soft(_) => Ok(()),
            Self::Rdma(device) => device.wake_on(cq),
        }
    }

    /// Empties the descriptor, where `progress` does not.
    pub fn after_sleep(&mut self) -> Result<()> {
        match self {
            Self::Soft(_) => Ok(()),
            Self::Rdma(device) => device.collect_events(),
        }
    }

    pub fn last_request(&self) -> Option<Instant> {
        match self {
            Self::Soft(device) => device.last_request(),
            Self::Rdma(_) => None,
        }
    }
}

impl Deref for Backend {
    type Target = dyn Device;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Soft(device) => device,
            Self::Rdma(device) => device,
        }
    }
}

impl DerefMut for Backend {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Soft(device) => device,
            Self::Rdma(device) => device,
        }
    }
}
