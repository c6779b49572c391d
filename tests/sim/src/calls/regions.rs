//! Predicts the calls on memory regions, and which of their bytes may change.

use verbcore_core::qp::Access;
use verbcore_core::verbs::{Cause, Mr, Pd, Sge};

use super::Entry;
use super::expect::{Expect, refused};
use super::ledger::Queue;
use super::model::Model;
use crate::memory::{Guarded, noise};
use crate::violation::Verdict;

const LONGEST_NOISE: usize = 1 << 15;
const PEER_WRITES: Access = Access::REMOTE_WRITE.union(Access::REMOTE_ATOMIC);

pub(super) struct Region {
    memory: Guarded,
    pd: Pd,
    access: Access,
    /// Its bytes, unless they `may_change`.
    shadow: Vec<u8>,
    /// A peer may write to it, or a receive, a READ or an atomic has named it.
    may_change: bool,
}

impl Region {
    pub fn pd(&self) -> Pd {
        self.pd
    }

    fn covers(&self, offset: usize, length: usize) -> Verdict {
        let size = self.shadow.len();
        let is_inside = offset.checked_add(length).is_some_and(|end| end <= size);
        ensure!(is_inside, "{length} bytes at offset {offset} lie outside a region of {size}");
        Ok(())
    }
}

impl Model<'_> {
    pub fn register_noise(&mut self, pd: Pd, length: u16, access: Access) -> Verdict {
        self.register(pd, noise(length.into(), usize::from(length).min(LONGEST_NOISE)).to_vec(), access)
    }

    pub fn register(&mut self, pd: Pd, shadow: Vec<u8>, access: Access) -> Verdict {
        let outcome = Guarded::register(self.device, pd, &shadow, access);
        if let Err(refused) = &outcome {
            ensure!(refused.memory.as_slice() == shadow, "the refused memory came back changed");
        }
        // No capability states how long a region may be. A NIC may also refuse the right to an operation that it lacks.
        let expect = Expect::new(self.region_rules(pd, access))
            .or_refused(!(1..=LONGEST_NOISE).contains(&shadow.len()) || !self.usable_rights().contains(access));
        let (count, limit) = (self.regions.live.len(), self.can.max_regions);
        let grounds = format_args!("the rights suit the device, max_regions is {limit}, and {count} exist");
        let Some(memory) = expect.judge(outcome, grounds)? else { return Ok(()) };
        let info = self.device.region(memory.mr)?;
        ensure!((info.length, info.access) == (shadow.len(), access), "the region says {info:?}");
        let may_change = access.intersects(PEER_WRITES);
        self.regions.add(memory.mr, Region { memory, pd, access, shadow, may_change })
    }

    pub fn region_rules(&self, pd: Pd, access: Access) -> Verdict {
        self.pds.find(pd)?;
        let writes = access & PEER_WRITES;
        ensure!(writes.is_empty() || access.contains(Access::LOCAL_WRITE), "a region with {writes} needs LOCAL_WRITE");
        self.regions.has_room("max_regions", self.can.max_regions)
    }

    pub fn deregister(&mut self, mr: Mr) -> Verdict {
        let exists = |queue| match queue {
            Queue::Send(qp) | Queue::Receive(qp) => self.qps.has(qp),
            Queue::Shared(srq) => self.srqs.has(srq),
        };
        let may_be_busy = !self.is_exact && self.ledger.queues_that_name(mr).any(exists);
        let expect = Expect::new(self.regions.find(mr)).or_cause(may_be_busy, |cause| cause == Cause::RegionBusy);
        let grounds = if may_be_busy {
            "a device that keeps a region for its requests refuses with RegionBusy"
        } else {
            "the region exists, and no outstanding request holds it"
        };
        if let Some(memory) = expect.judge(self.device.deregister(mr), grounds)?
            && let Some(region) = self.regions.remove(mr)
        {
            let is_unchanged = region.memory.check_returned(&memory)? == region.shadow;
            let access = region.access;
            ensure!(
                is_unchanged || region.may_change,
                "a region was written, though its rights are {access} and no receive, READ or atomic named it"
            );
        }
        let Err(stale) = self.regions.find(mr) else { return Ok(()) };
        refused(self.device.region(mr), stale.clone())?;
        refused(self.device.deregister(mr), stale)
    }

    pub fn copy(&mut self, Entry { mr, offset, length }: Entry) -> Verdict {
        const GROUNDS: &str = "the range lies in its region";
        let (mr, bytes) = (self.regions.pick(mr), noise(self.ledger.next_id(), (length as usize).min(2000)));
        let expect = Expect::new(self.regions.find(mr).and_then(|region| region.covers(offset, bytes.len())));
        let mut copy = vec![0; bytes.len()];
        expect.clone().judge(self.device.write_region(mr, offset, bytes), GROUNDS)?;
        let was_read = expect.judge(self.device.read_region(mr, offset, &mut copy), GROUNDS)?.is_some();
        let Some(region) = self.regions.get_mut(mr).filter(|_| was_read) else { return Ok(()) };
        region.shadow[offset..][..bytes.len()].copy_from_slice(bytes);
        // Hardware can place a message between the two calls.
        let may_race = !self.is_exact && region.may_change && self.ledger.has_sends();
        ensure!(may_race || copy == bytes, "other bytes came back");
        Ok(())
    }

    /// The rules for the list of a request that is posted in `pd`.
    pub fn list_rules(&self, sges: &[Sge], pd: Pd, is_written: bool) -> Verdict {
        sges.iter().try_for_each(|sge| {
            let region = self.regions.find(sge.mr)?;
            ensure!(region.pd == pd, "a region is in another protection domain than the queue");
            let has_right = !is_written || region.access.contains(Access::LOCAL_WRITE);
            ensure!(has_right, "the request would write to a region that lacks LOCAL_WRITE");
            region.covers(sge.offset, sge.length as usize)
        })
    }

    /// Follows the post of a request that writes to this list.
    pub fn note_written(&mut self, sges: &[Sge]) {
        for sge in sges {
            self.regions.get_mut(sge.mr).into_iter().for_each(|region| region.may_change = true);
        }
    }
}
