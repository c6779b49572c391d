//! How messages land on a port, and which memory it takes.
//!
//! Under LL and LL128 the GPU polls flags inside the receive buffer, and does not wait for `test`. So each 8 bytes
//! must land at once, and each 128 in order.

use std::path::Path;

use verbcore::internal::Provider;
use verbcore::types::{GidSlot, PortNumber};
use verbcore::verbs::RegionFeatures;
use verbcore::{ConnectOptions, Context, Device};

use super::Queues;
use crate::failure::Result;

/// One of these exists while a module lets a NIC pin the memory of an NVIDIA GPU.
const PEER_MEMORY_MODULES: [&str; 3] = [
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
];

/// What the variables say. `None` leaves the choice to the plugin.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub relaxed_ordering: Option<bool>,
    /// Whether the NIC keeps that order although its driver does not say so.
    pub trusts_order: Option<bool>,
    pub skips_flushes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    /// Whether messages land in a bounce buffer, from which the processor copies them in order.
    pub bounces: bool,
    pub relaxed_ordering: bool,
    /// Whether it takes a GPU's memory by its address, and as a dmabuf.
    pub peer_memory: bool,
    pub dmabufs: bool,
    pub flushes: bool,
}

impl Abilities {
    pub fn probe(
        context: &mut Context,
        source: (PortNumber, GidSlot),
        connect: &ConnectOptions,
        wishes: Wishes,
    ) -> Result<Self> {
        // Only a queue pair in RTS can be asked.
        let pd = context.create_pd()?;
        let asked = Queues::new(context, pd, 2).and_then(|mut queues| {
            let qp = queues.add_loopback(1, source, connect)?;
            Ok(context.places_writes_in_order(qp))
        });
        context.destroy_pd(pd)?;
        let failed = |failure: &_| log::info!("a loopback queue pair cannot be made: {failure}");
        let promises_order = asked.inspect_err(failed).unwrap_or(false);
        let mut features = context.info().capabilities.region_features;
        if !PEER_MEMORY_MODULES.iter().any(|file| Path::new(file).exists()) {
            features -= RegionFeatures::PEER_MEMORY;
        }
        Ok(Self::choose(context.provider(), features, promises_order, wishes))
    }

    fn choose(provider: Option<Provider>, features: RegionFeatures, promises_order: bool, wishes: Wishes) -> Self {
        // NCCL's protocols were made for these NICs, and its own transport never asks them.
        let is_trusted = wishes.trusts_order.unwrap_or(provider == Some(Provider::Mellanox));
        // A driver's promise does not hold under relaxed ordering.
        let relaxed_ordering = provider.is_some() && wishes.relaxed_ordering.unwrap_or(is_trusted || !promises_order);
        let bounces = !is_trusted && (!promises_order || relaxed_ordering);
        Self {
            bounces,
            relaxed_ordering,
            // The processor cannot copy into a GPU.
            peer_memory: !bounces && features.contains(RegionFeatures::PEER_MEMORY),
            dmabufs: !bounces && features.contains(RegionFeatures::DMABUF),
            flushes: !wishes.skips_flushes,
        }
    }

    /// For the log.
    pub fn describe(&self) -> String {
        let memory = match (self.bounces, self.peer_memory, self.dmabufs) {
            (true, ..) => {
                "only host memory, and copies each message, because its driver does not promise the order that LL and \
                 LL128 need; if the NIC keeps it, set VERBCORE_NCCL_TRUST_ORDER=1"
            }
            (_, true, true) => "GPU memory through a peer-memory module or a dmabuf",
            (_, true, false) => "GPU memory through a peer-memory module",
            (_, false, true) => "GPU memory through a dmabuf",
            (_, false, false) => "only host memory",
        };
        format!("has {} ordering, and takes {memory}", if self.relaxed_ordering { "relaxed" } else { "strict" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_lands_in_place_only_where_its_order_is_known() {
        let (other, mellanox) = (Some(Provider::Other), Some(Provider::Mellanox));
        for (provider, promises, relaxed_ordering, trusts_order, expected) in [
            (None, true, Some(true), None, (false, false)),
            (other, true, None, None, (false, false)),
            (other, true, Some(true), None, (true, true)),
            (other, false, None, None, (true, true)),
            (other, false, Some(false), None, (true, false)),
            (other, false, None, Some(true), (false, true)),
            (mellanox, false, None, None, (false, true)),
            (mellanox, false, Some(false), None, (false, false)),
            (mellanox, false, None, Some(false), (true, true)),
            (mellanox, true, None, Some(false), (false, false)),
        ] {
            let wishes = Wishes { relaxed_ordering, trusts_order, skips_flushes: false };
            let found = Abilities::choose(provider, RegionFeatures::all(), promises, wishes);
            assert_eq!((found.bounces, found.relaxed_ordering), expected, "{provider:?} {promises}");
            assert_eq!([found.peer_memory, found.dmabufs], [!found.bounces; 2]);
        }
    }
}
