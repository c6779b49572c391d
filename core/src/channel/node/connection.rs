//! The objects that a node keeps on a device.

use super::Environment;
use super::domain::Domain;
use super::setup::Failure;
use crate::channel::{Buffer, Channel, HELLO_SIZE, Role};
use crate::connect::{Endpoint, PeerId, Source};
use crate::mem::Key;
use crate::verbs::{Cq, Mr, Pd, Qp, RegisterError};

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

/// A queue pair and its channel, from the start of an attempt.
pub(super) struct Connection {
    pub peer: PeerId,
    pub device: usize,
    pub qp: Qp,
    pub cq: Cq,
    /// The protection domain that it has instead of the shared one, if any.
    pub own_pd: Option<Pd>,
    block: Mr,
    pub channel: Channel,
    pub role: Role,
    pub phase: Phase,
    pub local: Option<Endpoint>,
    pub callers_source: Option<Source>,
    pub peers_terms: [u8; HELLO_SIZE],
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
        let (pd, layout) = (own_pd.unwrap_or(domain.pd), domain.layout);
        let memory = environment.allocate(layout.block_size()).ok_or(Failure::Full)?;
        let block = match environment.device(device).register(pd, memory, layout.access()) {
            Ok(block) => block,
            Err(RegisterError { memory, error }) => {
                environment.release(memory);
                return Err(error.into());
            }
        };
        let verbs = environment.device(device);
        let made = verbs.create_qp(&layout.qp_spec(pd, cq)).map_err(Failure::from).and_then(|qp| {
            let channel = Channel::new(verbs, &layout, qp, Buffer::new(block, 0, layout.block_size()), token_of(key));
            Ok((qp, channel.inspect_err(|_| _ = verbs.destroy_qp(qp))?))
        });
        let (qp, channel) = made.inspect_err(|_| free_block(environment, device, block))?;
        domain.take(cq);
        let (phase, peers_terms) = (Phase::Connecting, [0; HELLO_SIZE]);
        Ok(Self {
            peer,
            device,
            qp,
            cq,
            own_pd,
            block,
            channel,
            role,
            phase,
            local: None,
            callers_source: None,
            peers_terms,
        })
    }

    /// Whether a frame has come that answers one of this side's, so that both directions work.
    pub fn carries_traffic(&self) -> bool {
        self.channel.lane.credits.was_answered
    }

    pub fn destroy(mut self, environment: &mut dyn Environment) {
        self.channel.release(environment.device(self.device));
        // It fails only on a device that has gone, and taken the queue pair with it.
        _ = environment.device(self.device).destroy_qp(self.qp);
        free_block(environment, self.device, self.block);
        free_pd(environment, self.device, self.own_pd);
    }
}

/// It stays if the owner still has regions in it, and is then the owner's to destroy.
pub(super) fn free_pd(environment: &mut dyn Environment, device: usize, pd: Option<Pd>) {
    pd.into_iter().for_each(|pd| _ = environment.device(device).destroy_pd(pd));
}

fn free_block(environment: &mut dyn Environment, device: usize, block: Mr) {
    if let Ok(memory) = environment.device(device).deregister(block) {
        environment.release(memory);
    }
}
