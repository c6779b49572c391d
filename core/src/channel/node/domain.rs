//! What a node's connections on one device share: a protection domain and completion queues.

use super::{Environment, NodeConfig};
use crate::channel::{Layout, Result};
use crate::mem::FixedVec;
use crate::verbs::{self, Cq, Device, Pd};

/// Where queues are added, the first serves this many connections, and each further one this many times more.
const GROWTH: u32 = 4;
/// Enough for the most connections that a node can have.
const MOST_QUEUES: usize = 10;

#[derive(Clone, Copy)]
struct Queue {
    cq: Cq,
    /// How many more connections it has room for.
    room: u32,
    depth: u32,
    /// What was added for wide channels that have gone. It stays, as they may have left completions behind.
    spare: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub layout: Layout,
    pub pd: Pd,
    /// Why the device can no longer be polled.
    pub failure: Option<verbs::Error>,
    queues: [Option<Queue>; MOST_QUEUES],
    /// How many connections the next queue serves, and how many all further ones may.
    next_size: u32,
    unserved: u32,
}

impl Domain {
    pub fn open(device: &mut dyn Device, config: &NodeConfig) -> Result<Self> {
        let capabilities = device.info().capabilities;
        let layout = Layout::best(&config.channel, &capabilities)?;
        let layout = if config.has_transfers { layout.with_transfers(&capabilities) } else { layout };
        let layout = match (config.grows_windows, config.widens_windows) {
            (true, true) => layout.widening(),
            (true, false) => layout.growing(),
            (false, _) => layout,
        };
        let (pd, queues, unserved) = (device.create_pd()?, [None; MOST_QUEUES], config.connections);
        let next_size = if config.adds_queues { GROWTH } else { unserved };
        let mut domain = Self { layout, pd, failure: None, queues, next_size, unserved };
        domain.add_queue(device, 0).inspect_err(|_| _ = device.destroy_pd(pd))?;
        if !config.adds_queues {
            domain.unserved = 0;
        }
        Ok(domain)
    }

    pub fn find_or_open<'a>(
        domains: &'a mut FixedVec<'_, Option<Self>>,
        environment: &mut dyn Environment,
        device: usize,
        config: &NodeConfig,
    ) -> Result<&'a mut Self> {
        domains.grow_to(device + 1, None);
        Ok(match &mut domains[device] {
            Some(domain) => domain,
            none => none.insert(Self::open(environment.device(device), config)?),
        })
    }

    pub fn queues(&self) -> impl Iterator<Item = Cq> {
        self.queues.iter().map_while(|queue| queue.map(|queue| queue.cq))
    }

    pub fn queue_to_poll(&self, place: usize) -> Option<Cq> {
        self.queues.get(place)?.filter(|_| self.failure.is_none()).map(|queue| queue.cq)
    }

    /// A queue that has room for one more connection, which [`Domain::take`] then counts.
    pub fn vacancy(&mut self, device: &mut dyn Device) -> verbs::Result<Option<Cq>> {
        self.failure.map_or(Ok(()), Err)?;
        let Some(place) = self.queues.iter().position(|queue| queue.is_none_or(|queue| queue.room > 0)) else {
            return Ok(None);
        };
        if self.queues[place].is_none() && self.unserved > 0 {
            self.add_queue(device, place)?;
        }
        Ok(self.queues[place].map(|queue| queue.cq))
    }

    pub fn take(&mut self, cq: Cq) {
        self.queues.iter_mut().flatten().filter(|queue| queue.cq == cq).for_each(|queue| queue.room -= 1);
    }

    /// Makes room in a queue for `count` more completions of a channel that widens.
    pub fn widen(&mut self, device: &mut dyn Device, cq: Cq, count: u32) -> verbs::Result<()> {
        for queue in self.queues.iter_mut().flatten().filter(|queue| queue.cq == cq) {
            if let lacking @ 1.. = count.saturating_sub(queue.spare) {
                device.resize_cq(cq, queue.depth.saturating_add(lacking))?;
                queue.depth += lacking;
            }
            queue.spare = queue.spare.saturating_sub(count);
        }
        Ok(())
    }

    /// `widened` is all that [`Domain::widen`] has added for this connection.
    pub fn give_back(&mut self, cq: Cq, widened: u32) {
        for queue in self.queues.iter_mut().flatten().filter(|queue| queue.cq == cq) {
            (queue.room, queue.spare) = (queue.room + 1, queue.spare + widened);
        }
    }

    fn add_queue(&mut self, device: &mut dyn Device, place: usize) -> verbs::Result<()> {
        let (each, deepest) = (self.layout.cq_depth(), device.info().capabilities.max_cq_depth);
        let mut room = self.next_size.min(self.unserved).min(deepest / each).max(1);
        // A destroyed queue pair may leave completions behind.
        let depth = |room: u32| (room + 1).saturating_mul(each).min(deepest);
        let cq = loop {
            match device.create_cq(depth(room)) {
                // Other queues may hold some of the device's slots.
                Err(_) if room > 1 => room /= 2,
                outcome => break outcome?,
            }
        };
        self.queues[place] = Some(Queue { cq, room, depth: depth(room), spare: 0 });
        (self.next_size, self.unserved) = (self.next_size.saturating_mul(GROWTH), self.unserved - room);
        Ok(())
    }

    /// The protection domain stays if the owner still has regions in it.
    pub fn close(self, device: &mut dyn Device) {
        self.queues().for_each(|cq| _ = device.destroy_cq(cq));
        _ = device.destroy_pd(self.pd);
    }
}
