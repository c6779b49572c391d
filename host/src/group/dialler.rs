//! Creates this rank's end of a link that is made on demand.

use verbcore_core::channel::ChannelOptions;
use verbcore_core::group::{RankLink, RankLinkSpec};

use super::cabling::{End, attempts_between};
use super::cannot_start;
use super::domains::{Domain, Domains};
use super::inventory::{Listing, usable_ports};
use crate::memory::allocate_private;
use crate::reactor::{DeviceId, Io};
use crate::{ConnectOptions, Result, os};

pub(super) struct Dialler {
    pub rank: usize,
    /// For each rank, each of its devices.
    pub listings: Vec<Vec<Listing>>,
    /// Where each device that this rank listed is among those that are open.
    pub places: Vec<usize>,
    pub channel: ChannelOptions,
    /// No new path is probed, so it has the least MTU of those that were.
    pub connect: ConnectOptions,
}

impl Dialler {
    /// Both ends choose the best pair of GIDs from the same tables.
    pub fn create(&self, io: &mut Io, devices: &[DeviceId], domains: &mut Domains, peer: usize) -> Result<RankLink> {
        let ranks = [self.rank.min(peer), self.rank.max(peer)];
        let attempts = attempts_between(ranks, &ranks.map(|rank| usable_ports(&self.listings[rank], |_| true)))?;
        let cable = attempts.first().ok_or_else(|| cannot_start(format!("no port reaches rank {peer}")))?;
        let End { rank, device, port, slot: source, .. } = cable.0[usize::from(self.rank > peer)].clone();
        let device = self.places[device];
        let opened = io.device(devices[device]);
        let Domain { layout, pd, cq } = domains.make_room(opened, device, &self.channel)?;
        let (nonce, connect) = (u32::from_ne_bytes(os::random()?), self.connect);
        let spec = RankLinkSpec { rank, peer, device, layout, pd, cq, port, source, nonce, connect, settings: 0 };
        Ok(RankLink::create(opened, &spec, allocate_private(layout.block_size())?)?)
    }
}
