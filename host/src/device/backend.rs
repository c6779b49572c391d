//! The kinds of device that a reactor can own, and how waiting differs between them.

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use verbcore_core::ibv::Provider;
use verbcore_core::soft::SoftDevice;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Cq, Device, Memory, Mr, Pd, Qp, RegionSpec, RegisterError, Result};
use verbcore_macos::ThunderboltDevice;

use super::trouble::TroubleLog;
use crate::Links;
use crate::fork::CloseInChild;
use crate::link::LinkSelector;
use crate::memory::count_regions;

pub(crate) type HostedDevice = SoftDevice<'static, LinkSelector>;

pub(crate) struct Opened {
    _inherited: Vec<CloseInChild>,
    pub device: Backend,
    /// It is readable when the device has packets or events.
    pub descriptor: Arc<OwnedFd>,
    /// Says to a person which device this is and, if it is a fallback, why.
    pub description: String,
    trouble: TroubleLog,
}

impl Opened {
    pub fn new(device: Backend, descriptor: OwnedFd, description: String, socket: Option<CloseInChild>) -> Self {
        let inherited = socket.map(|socket| vec![socket, CloseInChild::new(&descriptor)]);
        let (descriptor, trouble) = (Arc::new(descriptor), TroubleLog::default());
        Self { _inherited: inherited.unwrap_or_default(), device, descriptor, description, trouble }
    }

    /// One of them is readable when the device has packets or events.
    pub fn descriptors(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        std::iter::once(&self.descriptor).chain(self.device.selector().into_iter().flat_map(LinkSelector::pollers))
    }

    /// Moves its packets, and returns when it next needs to.
    #[inline]
    pub fn progress(&mut self, now: Instant) -> Option<Instant> {
        let Backend::Soft(device) = &mut self.device else { return self.device.progress(now) };
        let deadline = device.progress(now);
        self.trouble.update(device);
        deadline
    }
}

#[allow(clippy::large_enum_variant)] // There is one to a device, and it rarely moves.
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

    pub fn selector(&self) -> Option<&LinkSelector> {
        if let Self::Soft(device) = self { Some(device.link()) } else { None }
    }

    pub fn selector_mut(&mut self) -> Option<&mut LinkSelector> {
        if let Self::Soft(device) = self { Some(device.link_mut()) } else { None }
    }

    pub fn set_time(&mut self, now: Instant) {
        if let Self::Soft(device) = self {
            device.set_time(now);
        }
    }

    pub fn review_link(&mut self, qp: Qp) {
        if let Self::Soft(device) = self {
            device.review_link(qp);
        }
    }

    /// Whose driver it has, if it is a device of rdma-core.
    pub fn provider(&self) -> Option<Provider> {
        match self {
            Self::Soft(_) | Self::Thunderbolt(_) => None,
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => Some(device.provider()),
        }
    }

    /// As [`Device::places_in_order`], for the peer's WRITEs.
    pub fn places_writes_in_order(&self, qp: Qp) -> bool {
        match self {
            Self::Soft(device) => device.places_in_order(qp),
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device.places_writes_in_order(qp),
            Self::Thunderbolt(_) => false,
        }
    }

    /// The links that it may use.
    pub fn links(&self) -> Links {
        self.selector().map_or(Links::DIRECT, |selector| selector.allowed)
    }

    /// From now on every packet makes a descriptor readable. Returns false if some wait already.
    #[inline]
    pub fn prepare_sleep(&mut self) -> bool {
        self.selector_mut().is_none_or(LinkSelector::prepare_sleep)
    }

    /// [`Device::register_with`], and tells `fork` that it need not copy the memory.
    pub fn register_counted(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        let start = spec.source.start().map(|start| start.addr().get());
        self.register_with(pd, spec).inspect(|_| start.into_iter().for_each(|start| count_regions(start, 1)))
    }

    /// Undoes that. Foreign memory stays counted, because it does not come back.
    pub fn deregister_counted(&mut self, mr: Mr) -> Result<Memory> {
        self.deregister(mr).inspect(|memory| count_regions(memory.as_ptr().addr().get(), -1))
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

    #[inline]
    pub fn release_posts(&mut self) {
        if let Self::Soft(device) = self {
            device.release_posts();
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
    pub fn collect_events(&mut self) -> Result<()> {
        match self {
            Self::Soft(_) | Self::Thunderbolt(_) => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Verbs(device) => device.collect_events(),
        }
    }

    /// Whether `poll_event` has something. Only the software device can tell without taking it.
    #[inline]
    pub fn has_event(&self) -> bool {
        matches!(self, Self::Soft(device) if device.has_event())
    }

    #[inline]
    #[cfg(target_os = "linux")]
    pub fn remote_accesses(&self) -> u32 {
        if let Self::Soft(device) = self { device.remote_accesses() } else { 0 }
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
