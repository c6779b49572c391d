//! The objects that a node keeps on a device.

use super::Environment;
use super::domain::Domain;
use super::failure::Failure;
use crate::channel::link::MOST_BLOCKS;
use crate::channel::{Link, LinkError, LinkSpec, Role};
use crate::connect::{PeerId, Source};
use crate::mem::Key;
use crate::verbs::{Cq, Pd};

/// The bits of a token that hold a connection's slot. The rest tell its occupants apart.
const SLOT_BITS: u32 = 20;
pub(super) const MAX_CONNECTIONS: u32 = 1 << SLOT_BITS;

pub(super) const fn token_of(key: Key) -> u32 {
    key.generation << SLOT_BITS | key.slot
}

pub(super) const fn slot_of(token: u32) -> u32 {
    token % MAX_CONNECTIONS
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting,
    Open,
    /// The owner has disconnected, and the channel is telling the peer.
    Leaving,
    /// The channel is over, and stays for the owner to read.
    Closed,
}

/// A peer's link, from the start of an attempt.
pub(super) struct Connection {
    pub peer: PeerId,
    pub device: usize,
    pub cq: Cq,
    /// The completions that were added to that queue for it.
    pub widened: u32,
    /// The protection domain that it has instead of the shared one, if any.
    pub own_pd: Option<Pd>,
    pub link: Link,
    pub phase: Phase,
    pub callers_source: Option<Source>,
}

impl Connection {
    pub fn create(
        environment: &mut dyn Environment,
        (device, domain): (usize, &mut Domain),
        (key, peer): (Key, PeerId),
        role: Role,
        own_pd: Option<Pd>,
    ) -> Result<Self, Failure> {
        let cq = domain.vacancy(environment.device(device))?.ok_or(Failure::Full)?;
        let spec = LinkSpec { layout: domain.layout, pd: own_pd.unwrap_or(domain.pd), cq, token: token_of(key), role };
        let memory = environment.allocate(spec.layout.block_size()).ok_or(Failure::Full)?;
        let link = Link::create(environment.device(device), &spec, memory).map_err(|LinkError { error, memory }| {
            memory.into_iter().for_each(|memory| environment.release(memory));
            error
        })?;
        domain.take(cq);
        Ok(Self { peer, device, cq, widened: 0, own_pd, link, phase: Phase::Connecting, callers_source: None })
    }

    /// Brings the memory that the channel asks for, if any. Returns whether it had asked.
    pub fn grow(&mut self, environment: &mut dyn Environment, domain: &mut Domain) -> bool {
        let Some(length) = self.link.channel.wanted_memory() else { return false };
        let lacking = self.link.channel.wanted_completions().saturating_sub(self.widened);
        let widened = domain.widen(environment.device(self.device), self.cq, lacking).map(|()| self.widened += lacking);
        let memory = widened.ok().and_then(|()| environment.allocate(length));
        if let Some(unused) = self.link.grow(environment.device(self.device), memory) {
            environment.release(unused);
        }
        true
    }

    pub fn destroy(mut self, environment: &mut dyn Environment) {
        let mut blocks = heapless::Vec::<_, MOST_BLOCKS>::new();
        // It fails only on a device that has gone, and taken the link with it.
        _ = self.link.destroy(environment.device(self.device), |memory| blocks.extend([memory]));
        blocks.into_iter().for_each(|memory| environment.release(memory));
        free_pd(environment, self.device, self.own_pd);
    }
}

/// It stays if the owner still has regions in it, and is then the owner's to destroy.
pub(super) fn free_pd(environment: &mut dyn Environment, device: usize, pd: Option<Pd>) {
    pd.into_iter().for_each(|pd| _ = environment.device(device).destroy_pd(pd));
}
