//! What all of a driver's rails share: the list of this host's ports, and completion queues.

use std::time::Duration;

use verbcore_core::types::Instant;
use verbcore_core::verbs;

use super::fabric::{Fabric, SessionId};
use crate::{Completion, Cq, PortInfo};

/// The most ports on each host that rails are chosen from, and the most GIDs of each.
pub(super) const MOST_PORTS: usize = 16;
const MOST_GIDS: usize = 16;
/// For how long the list of ports is taken to be true. To read it takes many system calls.
const FRESH: Duration = Duration::from_secs(1);
const RAILS_A_QUEUE: usize = 16;
/// The most completions that one turn takes from one queue.
const BATCH: usize = 128;

/// A rail's place in a completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    queue: usize,
    /// It is the token of the rail's channel.
    pub token: u32,
}

struct Queue {
    device: usize,
    cq: Cq,
    sessions: [Option<SessionId>; RAILS_A_QUEUE],
    has_failed: bool,
}

#[derive(Default)]
pub(super) struct Nics {
    ports: Vec<PortInfo>,
    /// The device of each port.
    devices: Vec<usize>,
    fresh_until: Instant,
    queues: Vec<Queue>,
}

/// Bounds the bytes that a list of ports takes, and the work of ranking it.
pub(super) fn shorten(ports: &mut Vec<PortInfo>) {
    ports.truncate(MOST_PORTS);
    ports.iter_mut().for_each(|port| port.gids.truncate(MOST_GIDS));
}

impl Nics {
    /// The usable ports, and the device of each.
    pub fn ports(&mut self, fabric: &mut dyn Fabric, now: Instant) -> (&[PortInfo], &[usize]) {
        if now >= self.fresh_until {
            (self.devices, self.ports) = fabric.nic_ports().into_iter().unzip();
            shorten(&mut self.ports);
            self.fresh_until = now + FRESH;
        }
        (&self.ports, &self.devices)
    }

    /// A place for a rail that can have `depth` completions waiting.
    pub fn take_seat(
        &mut self,
        fabric: &mut dyn Fabric,
        device: usize,
        depth: u32,
        session: SessionId,
    ) -> verbs::Result<(Seat, Cq)> {
        let vacancy = |(place, queue): (usize, &Queue)| {
            let token = queue.sessions.iter().position(Option::is_none)?;
            (queue.device == device && !queue.has_failed).then_some((place, token))
        };
        let (queue, token) = match self.queues.iter().enumerate().find_map(vacancy) {
            Some(found) => found,
            None => {
                // A destroyed queue pair may leave completions behind.
                let cq = fabric.device(device).create_cq((RAILS_A_QUEUE as u32 + 1) * depth)?;
                self.queues.push(Queue { device, cq, sessions: [None; RAILS_A_QUEUE], has_failed: false });
                (self.queues.len() - 1, 0)
            }
        };
        self.queues[queue].sessions[token] = Some(session);
        Ok((Seat { queue, token: token as u32 }, self.queues[queue].cq))
    }

    pub fn free_seat(&mut self, seat: Seat) {
        self.queues[seat.queue].sessions[seat.token as usize] = None;
    }

    /// Whether the seat's queue can no longer be polled.
    pub fn has_failed(&self, seat: Seat) -> bool {
        self.queues[seat.queue].has_failed
    }

    pub fn has_rails(&self) -> bool {
        self.queues.iter().flat_map(|queue| &queue.sessions).any(Option::is_some)
    }

    /// Those that have rails, each with its device.
    pub fn queues(&self) -> impl Iterator<Item = (usize, Cq)> {
        self.queues.iter().filter(|queue| queue.is_used()).map(|queue| (queue.device, queue.cq))
    }

    /// Passes on the completions that have come. Returns whether more may wait.
    pub fn poll(
        &mut self,
        fabric: &mut dyn Fabric,
        mut handle: impl FnMut(&mut dyn Fabric, SessionId, Seat, &Completion),
    ) -> bool {
        let mut has_more = false;
        for (place, queue) in self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.is_used()) {
            let mut completions = [Completion::default(); BATCH];
            let polled = fabric.device(queue.device).poll_cq(queue.cq, &mut completions);
            (queue.has_failed, has_more) = (polled.is_err(), has_more || polled == Ok(BATCH));
            for completion in &completions[..polled.unwrap_or(0)] {
                let token = verbcore_core::channel::token(completion);
                if let Some(Some(session)) = queue.sessions.get(token as usize) {
                    handle(fabric, *session, Seat { queue: place, token }, completion);
                }
            }
        }
        has_more
    }

    pub fn close(&mut self, fabric: &mut dyn Fabric) {
        self.queues.drain(..).for_each(|queue| _ = fabric.device(queue.device).destroy_cq(queue.cq));
    }
}

impl Queue {
    fn is_used(&self) -> bool {
        !self.has_failed && self.sessions.iter().any(Option::is_some)
    }
}
