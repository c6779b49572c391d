//! One way to a peer: the connection's own channel, or a further one between two NICs.

use std::collections::VecDeque;

use verbcore_core::channel::{Channel, Link};
use verbcore_core::connect::PeerId;
use verbcore_core::types::Gid;

use super::fabric::Fabric;
use super::nics::{Nics, Seat};
use super::wire::RailId;
use crate::Device;
use crate::transfer::Piece;

/// Part of a transfer that one request moves.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    /// The transfer's place in its session's table.
    pub transfer: usize,
    pub piece: Piece,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The peer has yet to describe its queue pair.
    Offered,
    /// No traffic has passed both ways yet.
    Probing,
    Up,
    /// Its queue pair is gone. A WRITE may land until the peer's is gone too, so its chunks wait for that.
    Closing,
}

/// What a further rail has on its device.
pub(super) struct OwnLink {
    pub link: Link,
    pub seat: Seat,
}

pub(super) struct Rail {
    pub id: RailId,
    pub device: usize,
    pub phase: Phase,
    pub own: Option<Box<OwnLink>>,
    /// This side's GID and the peer's, on a further rail.
    pub gids: [Gid; 2],
    /// How far it has carried the stream, each way.
    pub sent: u64,
    pub received: u64,
    /// By direction, the requests that are outstanding, and their bytes in all.
    pub chunks: [VecDeque<Chunk>; 2],
    pub bytes: u64,
}

impl Rail {
    pub fn new(id: RailId, device: usize, phase: Phase) -> Self {
        let (gids, chunks) = Default::default();
        Self { id, device, phase, own: None, gids, sent: 0, received: 0, chunks, bytes: 0 }
    }

    /// `None` once its queue pair is gone.
    pub fn channel<'a>(
        &'a mut self,
        fabric: &'a mut dyn Fabric,
        peer: PeerId,
    ) -> Option<(&'a mut Channel, &'a mut dyn Device)> {
        match &mut self.own {
            Some(own) => Some((&mut own.link.channel, fabric.device(self.device))),
            None if self.id == RailId::MAIN => fabric.channel(peer).map(|(channel, device, _)| (channel, device)),
            None => None,
        }
    }

    /// Destroys a further rail's queue pair.
    pub fn shut(&mut self, fabric: &mut dyn Fabric, nics: &mut Nics) {
        if let Some(mut own) = self.own.take() {
            // It fails only on a device that has gone, and taken the link with it.
            _ = own.link.destroy(fabric.device(self.device), drop);
            nics.free_seat(own.seat);
            self.phase = Phase::Closing;
        }
    }
}
