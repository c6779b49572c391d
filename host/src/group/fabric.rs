//! A rank's open devices: the queues on them, and how to poll and sleep on all at once.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::channel::{ChannelOptions, Layout};
use verbcore_core::group::Devices;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{self, Notify};

use crate::time::Clock;
use crate::{Completion, Context, Cq, Device, Pd, Result, os};

/// The most devices that one rank uses.
pub(super) const MOST_DEVICES: usize = 16;
const BATCH: usize = 16;
/// The most batches that one turn takes from one device.
const BATCHES: usize = 16;

/// What the links on one device share.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub pd: Pd,
    pub cq: Cq,
    pub layout: Layout,
    is_armed: bool,
}

pub(super) struct Fabric {
    /// None has a progress thread, which would take the packets that a call waits for.
    pub contexts: Vec<Context>,
    /// One is made when a link first needs it, because a device may have only a few.
    domains: Vec<Option<Domain>>,
    clock: Clock,
}

impl Fabric {
    pub fn new(contexts: Vec<Context>) -> Self {
        Self { domains: vec![None; contexts.len()], contexts, clock: Clock::start() }
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// `links` is the most that the device will have at once.
    pub fn domain(&mut self, device: usize, options: &ChannelOptions, links: usize) -> Result<Domain> {
        if let Some(domain) = self.domains[device] {
            return Ok(domain);
        }
        let context = &mut self.contexts[device];
        let capabilities = context.info().capabilities;
        let layout = Layout::best(options, &capabilities)?;
        let pd = context.create_pd()?;
        let cq = context.create_cq(layout.cq_depth().saturating_mul(links as u32));
        let cq = cq.inspect_err(|_| _ = context.destroy_pd(pd))?;
        Ok(*self.domains[device].insert(Domain { pd, cq, layout, is_armed: false }))
    }

    /// Moves packets, and gives each completion to `handle`. Returns whether there was any.
    #[inline]
    pub fn poll(
        &mut self,
        mut handle: impl FnMut(&mut Self, usize, &Completion),
    ) -> Result<bool, (usize, verbs::Error)> {
        let (mut completions, mut outcome) = ([Completion::default(); BATCH], Ok(false));
        for device in 0..self.domains.len() {
            let Some(Domain { cq, .. }) = self.domains[device] else { continue };
            self.contexts[device].move_packets();
            for _ in 0..BATCHES {
                // The other devices must go on, to carry the news of this one.
                let polled = self.contexts[device].poll_cq(cq, &mut completions);
                let count = polled.inspect_err(|error| outcome = Err((device, *error))).unwrap_or(0);
                completions[..count].iter().for_each(|completion| handle(self, device, completion));
                outcome = outcome.map(|has_news| has_news || count > 0);
                if count < BATCH {
                    break;
                }
            }
        }
        outcome
    }

    /// Sends what a software device still holds, so that no neighbour waits for the thread's first turn.
    #[inline]
    pub fn flush(&mut self) {
        const MOST_TURNS: usize = 64;
        for context in self.contexts.iter_mut().filter(|context| context.is_polled()) {
            for _ in 0..MOST_TURNS {
                if context.time_left() != Some(Duration::ZERO) {
                    break;
                }
                context.progress(Instant::default());
            }
        }
    }

    /// Prepares a sleep: each descriptor becomes readable at its device's next completion, and not before.
    pub fn arm(&mut self) {
        let now = self.now();
        for (context, domain) in self.contexts.iter_mut().zip(&mut self.domains) {
            if context.is_polled() {
                // Nothing else takes the stray packets of a device that has no link.
                if domain.is_none() {
                    context.progress(now);
                }
                continue;
            }
            // A device that fails here fails its next poll too.
            while let Ok(Some(_)) = context.poll_event() {
                domain.iter_mut().for_each(|domain| domain.is_armed = false);
            }
            if let Some(domain) = domain.as_mut().filter(|domain| !domain.is_armed) {
                domain.is_armed = true;
                _ = context.arm_cq(domain.cq, Notify::Any);
            }
        }
    }

    /// How long the devices can be left alone.
    pub fn sleep_limit(&self) -> Duration {
        self.contexts.iter().filter_map(Context::time_left).fold(Duration::MAX, Duration::min)
    }
}

impl Devices for Fabric {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        &mut self.contexts[index]
    }
}

/// Sleeps until a device or `other` has something, for at most `limit`.
pub(super) fn sleep(contexts: &[Context], other: Option<BorrowedFd<'_>>, limit: Duration) {
    if !limit.is_zero() {
        let descriptors = contexts.iter().map(Context::descriptor).chain(other).map(os::readable);
        os::sleep_on(&mut descriptors.collect::<heapless::Vec<_, { MOST_DEVICES + 1 }>>(), limit);
    }
}
