//! What the device remembers about each object.

use super::Limits;
use super::pending::{Events, Pending};
use super::raw::{Driver, Handle};
use super::requests::{Outstanding, Queue, Region, Requests};
use super::sys::{ibv_ah, ibv_cq, ibv_pd, ibv_qp, ibv_srq};
use crate::mem::{Arena, Footprint, Slab};
use crate::qp::{QpSettings, QpState};
use crate::types::Qpn;
use crate::verbs::{Notify, Pd, QpSpec, SrqSpec};

pub(super) struct Domain {
    pub handle: Handle<ibv_pd>,
    pub users: u32,
}

pub(super) struct CompletionQueue {
    pub handle: Handle<ibv_cq>,
    pub users: u32,
    /// What the hardware is armed for, until its event is collected.
    pub armed: Option<Notify>,
    /// Whether that event is reported. If not, it only wakes a sleeper.
    pub reports: bool,
    pub overran: bool,
    pub pending: Pending,
}

pub(super) struct SharedQueue {
    pub handle: Handle<ibv_srq>,
    pub spec: SrqSpec,
    pub users: u32,
    /// How many of the users are UD.
    pub datagram_users: u32,
    pub receives: Outstanding,
    /// Whether a queue pair may have taken receives with it, which `receives` then still counts.
    pub overcounts: bool,
    pub pending: Pending,
}

pub(super) struct QueuePair {
    pub handle: Handle<ibv_qp>,
    pub qpn: Qpn,
    /// The last state that was set or seen. The hardware may have failed it since.
    pub state: QpState,
    pub spec: QpSpec,
    pub settings: QpSettings,
    pub sends: Outstanding,
    pub receives: Outstanding,
    pub pending: Pending,
}

pub(super) struct AddressHandle {
    pub handle: Handle<ibv_ah>,
    pub pd: Pd,
}

pub(super) struct Tables<'s> {
    pub pds: Slab<'s, Domain>,
    pub regions: Slab<'s, Region>,
    pub cqs: Slab<'s, CompletionQueue>,
    pub srqs: Slab<'s, SharedQueue>,
    pub qps: Slab<'s, QueuePair>,
    pub ahs: Slab<'s, AddressHandle>,
    pub requests: Requests<'s>,
    pub events: Events<'s>,
}

impl<'s> Tables<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Slab::<Domain>::footprint(limits.pds)
            .and(Slab::<Region>::footprint(limits.regions))
            .and(Slab::<CompletionQueue>::footprint(limits.cqs))
            .and(Slab::<SharedQueue>::footprint(limits.srqs))
            .and(Slab::<QueuePair>::footprint(limits.qps))
            .and(Slab::<AddressHandle>::footprint(limits.ahs))
            .and(Requests::footprint(limits.requests))
            .and(Events::footprint(limits))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits, seed: u32) -> Self {
        Self {
            pds: Slab::new(arena, limits.pds, seed),
            regions: Slab::new(arena, limits.regions, seed),
            cqs: Slab::new(arena, limits.cqs, seed),
            srqs: Slab::new(arena, limits.srqs, seed),
            qps: Slab::new(arena, limits.qps, seed),
            ahs: Slab::new(arena, limits.ahs, seed),
            requests: Requests::new(arena, limits.requests),
            events: Events::new(arena, limits),
        }
    }

    /// What it takes to add or remove a request of a queue that exists.
    #[inline]
    pub fn ledger(&mut self, queue: Queue) -> (&mut Requests<'s>, &mut Outstanding, &mut Slab<'s, Region>) {
        let outstanding = match queue {
            Queue::Send(qp) => &mut self.qps[qp.0].sends,
            Queue::Receive(qp) => &mut self.qps[qp.0].receives,
            Queue::Shared(srq) => &mut self.srqs[srq.0].receives,
        };
        (&mut self.requests, outstanding, &mut self.regions)
    }

    /// Destroys users before what they use. Nobody is left to hear of a failure: that object stays
    /// until the context closes, and a region's memory is then leaked.
    pub fn destroy_all(&mut self, driver: &Driver) {
        self.qps.values_mut().for_each(|qp| _ = driver.destroy_qp(&mut qp.handle));
        self.srqs.values_mut().for_each(|srq| _ = driver.destroy_srq(&mut srq.handle));
        self.ahs.values_mut().for_each(|ah| _ = driver.destroy_ah(&mut ah.handle));
        self.regions.values_mut().for_each(|region| _ = region.registration.deregister(driver));
        self.cqs.values_mut().for_each(|cq| _ = driver.destroy_cq(&mut cq.handle));
        self.pds.values_mut().for_each(|pd| _ = driver.destroy_pd(&mut pd.handle));
    }
}
