//! Posted receives, in a queue pair's own queue or in a shared one.

use super::{Regions, checked};
use crate::entropy::Entropy;
use crate::features::SRQ;
use crate::mem::{Arena, Fifo, Footprint, IndexList, Node, Pool, Rows, Slab};
use crate::qp::Access;
use crate::soft::config::{BATCHING, Limits};
use crate::verbs::{Cause, Event, ObjectKind, Payload, Pd, RecvRequest, Sge, Srq, SrqSpec, check, vacancy};

const STALE: Cause = Cause::StaleHandle(ObjectKind::Srq);

#[derive(Clone, Copy, Default)]
struct ReceiveWork {
    id: u64,
    capacity: u32,
    sge_count: u8,
}

#[derive(Default)]
pub(in crate::soft) struct ReceiveQueue {
    waiting: Fifo,
    /// Receives that a message has taken and not completed. They still fill a slot.
    in_use: u32,
}

pub(in crate::soft) struct SharedQueue {
    queue: ReceiveQueue,
    pub spec: SrqSpec,
    /// How many queue pairs take from it.
    pub users: u32,
    /// 0 when it is not armed.
    pub limit: u32,
}

pub(in crate::soft) struct Receives<'s> {
    pub shared: Slab<'s, SharedQueue>,
    pool: Pool<'s, ReceiveWork>,
    sges: Rows<'s, Sge>,
    below_limit: IndexList<'s>,
}

impl<'s> Receives<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Slab::<SharedQueue>::footprint(limits.srq_slots())
            .and(Pool::<ReceiveWork>::footprint(limits.receives))
            .and(Rows::<Sge>::footprint(limits.receives, limits.sges()))
            .and(IndexList::footprint(limits.srq_slots()))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits, entropy: &mut Entropy) -> Self {
        Self {
            shared: Slab::new(arena, limits.srq_slots(), entropy.u32()),
            pool: Pool::new(arena, limits.receives),
            sges: Rows::new(arena, limits.receives, limits.sges()),
            below_limit: IndexList::new(arena, limits.srq_slots()),
        }
    }

    pub fn reserve(&mut self, depth: u32) -> Result<(), Cause> {
        Cause::at_most("the depth, out of the device's free receive slots,", depth, self.pool.unreserved())?;
        self.pool.reserve(depth);
        Ok(())
    }

    pub fn unreserve(&mut self, depth: u32) {
        self.pool.unreserve(depth);
    }

    pub fn create_shared(&mut self, spec: &SrqSpec) -> Result<Srq, Cause> {
        let key = vacancy(&self.shared, "shared receive queues")?;
        self.reserve(spec.depth)?;
        self.shared.insert(key, SharedQueue { queue: ReceiveQueue::default(), spec: *spec, users: 0, limit: 0 });
        Ok(Srq(key))
    }

    /// Returns the domain that it was in.
    pub fn destroy_shared(&mut self, srq: Srq, regions: &mut Regions<'_>) -> Result<Pd, Cause> {
        let shared = self.shared.get_mut(srq.0).ok_or(STALE)?;
        if shared.users > 0 {
            return Err(Cause::InUse(ObjectKind::Srq));
        }
        let (mut queue, spec) = (core::mem::take(&mut shared.queue), shared.spec);
        while self.discard(&mut queue, regions).is_some() {}
        self.pool.unreserve(spec.depth);
        self.below_limit.remove(srq.0.slot);
        self.shared.remove(srq.0);
        Ok(spec.pd)
    }

    pub fn shared_mut(&mut self, srq: Srq) -> Result<&mut SharedQueue, Cause> {
        self.shared.get_mut(srq.0).ok_or(STALE)
    }

    /// Posts to `queue`, which `spec` describes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn post(
        &mut self,
        queue: &mut ReceiveQueue,
        spec: &SrqSpec,
        request: &RecvRequest<'_>,
        regions: &mut Regions<'_>,
    ) -> Result<(), Cause> {
        check::receive(request, spec.max_sges)?;
        match checked(request.payload.sges()) {
            // The commonest list gets a copy of the code that has no loops.
            [sge] if BATCHING => self.post_list(queue, spec, (request.id, &[*sge]), regions),
            sges => self.post_any_list(queue, spec, (request.id, sges), regions),
        }
    }

    #[cfg_attr(feature = "batching", inline(never))]
    fn post_any_list(
        &mut self,
        queue: &mut ReceiveQueue,
        spec: &SrqSpec,
        request: (u64, &[Sge]),
        regions: &mut Regions<'_>,
    ) -> Result<(), Cause> {
        self.post_list(queue, spec, request, regions)
    }

    #[inline(always)]
    fn post_list(
        &mut self,
        queue: &mut ReceiveQueue,
        spec: &SrqSpec,
        (id, sges): (u64, &[Sge]),
        regions: &mut Regions<'_>,
    ) -> Result<(), Cause> {
        regions.check_list(sges, spec.pd, Access::LOCAL_WRITE)?;
        if queue.waiting.len() + queue.in_use >= spec.depth {
            return Err(Cause::QueueFull);
        }
        let capacity = Payload::List(sges).length().min(crate::types::MAX_MESSAGE.into()) as u32;
        let work = ReceiveWork { id, capacity, sge_count: sges.len() as u8 };
        self.sges.set(self.pool.push(&mut queue.waiting, work), sges);
        regions.hold(sges);
        Ok(())
    }

    pub fn post_shared(&mut self, srq: Srq, request: &RecvRequest<'_>, regions: &mut Regions<'_>) -> Result<(), Cause> {
        let shared = self.shared_mut(srq)?;
        let (mut queue, spec) = (core::mem::take(&mut shared.queue), shared.spec);
        let result = self.post(&mut queue, &spec, request, regions);
        self.shared[srq.0].queue = queue;
        result
    }

    /// Takes the oldest receive, from `srq` if there is one and else from `own`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn take(&mut self, own: &mut ReceiveQueue, srq: Option<Srq>) -> Option<Node> {
        let queue = srq.map_or(own, |srq| &mut self.shared[srq.0].queue);
        let node = self.pool.detach(&mut queue.waiting)?;
        queue.in_use += 1;
        let left = queue.waiting.len();
        if let Some(srq) = srq
            && left < self.shared[srq.0].limit
        {
            self.shared[srq.0].limit = 0;
            self.below_limit.push(srq.0.slot);
        }
        Some(node)
    }

    /// Puts a whole message into the oldest waiting receive, frees that, and returns its id. If it has not exactly one
    /// entry, or that cannot take the message, nothing changes.
    #[inline(always)]
    pub fn fill_oldest(&mut self, queue: &mut ReceiveQueue, message: &[u8], regions: &mut Regions<'_>) -> Option<u64> {
        let [sge] = self.sges(queue.waiting.front()?) else { return None };
        regions.fill_and_release(sge, message)?;
        self.pool.pop(&mut queue.waiting).map(|work| work.id)
    }

    /// Makes a receive that was taken the oldest waiting one again.
    pub fn give_back(&mut self, node: Node, own: &mut ReceiveQueue, srq: Option<Srq>) {
        let queue = srq.map_or(own, |srq| &mut self.shared[srq.0].queue);
        queue.in_use -= 1;
        self.pool.reattach(&mut queue.waiting, node);
    }

    /// Frees a receive that was taken, and returns its id.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn finish(&mut self, node: Node, own: &mut ReceiveQueue, srq: Option<Srq>, regions: &mut Regions<'_>) -> u64 {
        srq.map_or(own, |srq| &mut self.shared[srq.0].queue).in_use -= 1;
        self.free(node, regions)
    }

    /// Frees the oldest waiting receive of a queue, and returns its id.
    pub fn discard(&mut self, queue: &mut ReceiveQueue, regions: &mut Regions<'_>) -> Option<u64> {
        self.pool.detach(&mut queue.waiting).map(|node| self.free(node, regions))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn free(&mut self, node: Node, regions: &mut Regions<'_>) -> u64 {
        regions.release(self.sges(node));
        self.pool.free(node).id
    }

    #[inline]
    pub fn capacity(&self, node: Node) -> u32 {
        self.pool[node].capacity
    }

    #[inline]
    pub fn sges(&self, node: Node) -> &[Sge] {
        checked(self.sges.get(node, self.pool[node].sge_count.into()))
    }

    #[inline]
    pub fn has_event(&self) -> bool {
        SRQ && self.below_limit.front().is_some()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        if SRQ { Some(Event::SrqLimit(Srq(self.shared.key_at(self.below_limit.pop()?)?))) } else { None }
    }
}
