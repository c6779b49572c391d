//! Creates a team's objects on its device: a protection domain, a CQ, and a link to each neighbour.

use verbcore_core::group::{Neighbour, RankLink, RankLinkSpec};
use verbcore_core::verbs::{Cq, Device, Pd};

use super::config::Plan;
use crate::boundary::{Call, Outcome, Storage};

/// The bytes of a team's offer. They are the same on any processor.
pub const VERBCORE_OFFER_SIZE: usize = 128;

/// What a team's links share.
#[derive(Clone, Copy)]
pub struct Domain {
    pd: Pd,
    pub cq: Cq,
}

impl Domain {
    pub fn open(call: Call<'_>, device: &mut dyn Device, plan: &Plan) -> Outcome<Self> {
        let depth = plan.layout.cq_depth() * plan.shape.neighbours().count() as u32;
        let pd = call.check(device.create_pd())?;
        let cq = call.check(device.create_cq(depth.max(1)).inspect_err(|_| _ = device.destroy_pd(pd)))?;
        Ok(Self { pd, cq })
    }

    /// Gives each neighbour its link. After a failure, the caller destroys those that were made.
    pub fn create_links(
        self,
        call: Call<'_>,
        device: &mut dyn Device,
        plan: &Plan,
        neighbours: &mut [Neighbour],
        storage: &mut Storage<'_>,
    ) -> Outcome {
        for (neighbour, peer) in neighbours.iter_mut().zip(plan.shape.neighbours()) {
            let spec = RankLinkSpec {
                rank: plan.shape.rank(),
                peer,
                device: 0,
                layout: plan.layout,
                pd: self.pd,
                cq: self.cq,
                port: plan.port,
                source: plan.source,
                nonce: plan.psn,
                connect: plan.connect,
                settings: plan.common(),
            };
            let memory = storage.memory(plan.layout.block_size(), plan.alignment)?;
            call.check(neighbour.add(call.check(RankLink::create(device, &spec, memory))?))?;
        }
        Ok(())
    }

    /// A failure is harmless, because neither holds any of the caller's storage.
    pub fn close(self, device: &mut dyn Device) {
        _ = (device.destroy_cq(self.cq), device.destroy_pd(self.pd));
    }
}
