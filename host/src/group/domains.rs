//! The protection domain and the CQs that a rank's links share on each device.

use std::collections::BTreeMap;

use verbcore_core::channel::{ChannelOptions, Layout};

use crate::{Cq, Device, Pd, Result};

/// The links made on demand that share one CQ. All that 1,024 ranks need for their collectives fit.
const LINKS_ON_DEMAND: usize = 32;

/// What a link is created with.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub pd: Pd,
    pub cq: Cq,
    pub layout: Layout,
}

/// A device gets them when a link first needs them, because it may have only a few. Devices are known by their places.
#[derive(Default)]
pub(super) struct Domains {
    /// With the newest CQ, and how many more links that has room for.
    newest: BTreeMap<usize, (Domain, usize)>,
    /// Every CQ, with its device.
    pub cqs: Vec<(usize, Cq)>,
}

impl Domains {
    /// For the links that a group starts with. `links` is the most that the device will have at once.
    pub fn get(
        &mut self,
        device: &mut dyn Device,
        place: usize,
        options: &ChannelOptions,
        links: usize,
    ) -> Result<Domain> {
        match self.newest.get(&place) {
            Some((domain, _)) => Ok(*domain),
            None => self.add_cq(device, place, options, links, 0),
        }
    }

    /// For one more link.
    pub fn make_room(&mut self, device: &mut dyn Device, place: usize, options: &ChannelOptions) -> Result<Domain> {
        match self.newest.get_mut(&place) {
            Some((domain, room @ 1..)) => {
                *room -= 1;
                Ok(*domain)
            }
            _ => self.add_cq(device, place, options, LINKS_ON_DEMAND, LINKS_ON_DEMAND - 1),
        }
    }

    fn add_cq(
        &mut self,
        device: &mut dyn Device,
        place: usize,
        options: &ChannelOptions,
        links: usize,
        room: usize,
    ) -> Result<Domain> {
        let (layout, known) = (Layout::best(options, &device.info().capabilities)?, self.newest.get(&place));
        let pd = known.map_or_else(|| device.create_pd(), |(domain, _)| Ok(domain.pd))?;
        let cq = device.create_cq(layout.cq_depth().saturating_mul(links as u32));
        let cq = cq.inspect_err(|_| _ = known.is_none().then(|| device.destroy_pd(pd)))?;
        self.cqs.push((place, cq));
        self.newest.insert(place, (Domain { pd, cq, layout }, room));
        Ok(Domain { pd, cq, layout })
    }

    /// Forgets a device that is about to close.
    pub fn forget(&mut self, place: usize) {
        self.newest.remove(&place);
        self.cqs.retain(|(device, _)| *device != place);
    }
}
