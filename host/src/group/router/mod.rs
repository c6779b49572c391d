//! Runs the operations of a group, and of all that are split from it, over one set of links. It has no I/O and no clock.

mod address;
mod dialling;
mod job;
mod loan;
mod matching;
mod members;
mod port;
mod streams;
mod switch;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

pub use address::{GroupId, Tag, WORLD};
pub use job::Matching;
use job::{Job, Queue, Stage};
pub use loan::Loan;
use members::Members;
use slab::Slab;
pub(super) use switch::Switch;
use verbcore_core::channel::{ChannelError, token};
use verbcore_core::group::{
    Advance, Blocks, Cause, DataType, Devices, Fault, GroupError, Links, Neighbour, Operation, RankLink, Request,
    Shape, Stop, Work, segment_size,
};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Completion;

#[cfg(target_os = "linux")]
use super::slots::{SlotCall, Slots};

/// All ranks again, for the barrier that ends a group in which ranks forward for each other.
pub const FAREWELL: GroupId = 1;

/// A rank's devices, and the way to more links.
pub trait Network: Devices {
    /// This rank's end of a new link, on a switched network.
    fn create_link(&mut self, peer: usize) -> Result<RankLink, ChannelError>;

    /// The time at which such a link starts.
    fn now(&self) -> Instant;

    /// Whether a READ on this link is faster than copies through frames.
    fn has_fast_reads(&mut self, link: &RankLink) -> bool;
}

/// What a program does while its operation runs. Only if it waits can another rank's call prove that the two disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It waits for this operation.
    Alone,
    /// It waits for a send and a receive.
    Paired,
    /// Anything.
    Started,
}

/// The elements of each rank's block, for an all-gather-v or an all-to-all-v. Other operations have none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts<'a> {
    /// Those of an all-to-all-v's input.
    pub input: &'a [usize],
    /// Those of the output.
    pub output: &'a [usize],
}

/// An operation that has been started, until it is removed or detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId(usize);

#[derive(Debug)]
struct OpenGroup {
    members: Members,
    /// It is empty until the first collective.
    scratch: Vec<u8>,
    /// The first of each is running. None is empty, except that of the collectives.
    queues: BTreeMap<Queue, VecDeque<JobId>>,
    unfinished: usize,
    /// It grows whenever one of its operations gets further.
    moves: u64,
    /// Where a receive from any rank begins to look, so that the senders take turns.
    next_source: usize,
}

impl OpenGroup {
    fn new(members: Members) -> Self {
        Self { members, scratch: Vec::new(), queues: BTreeMap::new(), unfinished: 0, moves: 0, next_source: 0 }
    }

    /// Returns whether the operation is the first of its queue.
    fn enqueue(&mut self, queue: Queue, id: JobId) -> bool {
        let jobs = self.queues.entry(queue).or_default();
        jobs.push_back(id);
        jobs.len() == 1
    }

    /// Takes the first operation out of its queue, and returns the next.
    fn dequeue(&mut self, queue: Queue) -> Option<JobId> {
        let jobs = self.queues.get_mut(&queue)?;
        jobs.pop_front();
        let next = jobs.front().copied();
        if next.is_none() && queue != Queue::Collectives {
            self.queues.remove(&queue);
        }
        next
    }
}

/// One rank. Give it each completion, then call [`Router::advance`], and call [`Router::progress`] when that is due.
#[derive(Debug)]
pub struct Router {
    switch: Switch,
    groups: BTreeMap<GroupId, OpenGroup>,
    last_id: GroupId,
    scratch_size: usize,
    jobs: Slab<Job>,
    running: Vec<JobId>,
    /// Room that the next operation need not allocate.
    spare_hops: Vec<verbcore_core::group::Hop>,
    /// They are here because a forked child, which lacks their mappings, must not drop them.
    #[cfg(target_os = "linux")]
    slots: Option<Slots>,
    /// The buffers of detached operations that have ended. To drop them runs the program's code.
    pub(super) discarded: Vec<Loan>,
    /// Whether every rank knows that there are further groups.
    pub(super) has_split: bool,
    wants_to_leave: bool,
    is_released: bool,
}

impl Router {
    /// `neighbours` has one for each of the shape's neighbours, in that order. Each group gets `scratch_size` bytes.
    pub fn new(shape: Shape, neighbours: Vec<Neighbour>, scratch_size: usize) -> Result<Self, GroupError> {
        let segment =
            segment_size(scratch_size).ok_or(GroupError::Misuse("a group needs 320 bytes of scratch space"))?;
        let groups = [WORLD, FAREWELL].map(|id| (id, OpenGroup::new(Members::all(shape.clone(), id))));
        let mut switch = Switch::new(Links::new(shape, neighbours)?, segment);
        switch.flows.extend([WORLD, FAREWELL].map(|id| (id, BTreeMap::new())));
        Ok(Self {
            switch,
            groups: groups.into(),
            last_id: FAREWELL,
            scratch_size,
            jobs: Slab::new(),
            running: Vec::new(),
            spare_hops: Vec::new(),
            #[cfg(target_os = "linux")]
            slots: None,
            discarded: Vec::new(),
            has_split: false,
            wants_to_leave: false,
            is_released: false,
        })
    }

    /// Its links, which also keep the fault.
    pub fn links(&mut self) -> &mut Links<Vec<Neighbour>> {
        &mut self.switch.links
    }

    /// Why all its groups have ended, if they have.
    pub fn fault(&self) -> Option<Fault> {
        self.switch.links.fault()
    }

    /// Takes one completion from the device with this number.
    #[inline]
    pub fn handle(&mut self, devices: &mut dyn Devices, device: usize, completion: &Completion) {
        if let (Ok(at), false) = (self.switch.position(token(completion) as usize), self.is_released) {
            self.switch.ports[at].has_news = true;
            self.switch.links.handle(devices, device, completion);
        }
    }

    /// As [`Links::progress`].
    pub fn progress(&mut self, devices: &mut dyn Devices, now: Instant) -> Option<Instant> {
        // A neighbour's end mark may give a port news.
        self.switch.ports.iter_mut().for_each(|port| port.has_news |= !port.queue.is_empty());
        if self.is_released { None } else { self.switch.links.progress(devices, now) }
    }

    /// Whether `progress` is due at once, because a link has started since the last call.
    pub fn take_new_link(&mut self) -> bool {
        mem::take(&mut self.switch.has_new_link)
    }

    /// Queues an operation. A refusal ends the group, because the other ranks would pair it with this rank's next.
    pub fn start(
        &mut self,
        devices: &mut dyn Devices,
        (group, mode, matching): (GroupId, Mode, Matching),
        (operation, data_type, counts): (Operation, DataType, Counts<'_>),
        loan: Loan,
    ) -> Result<JobId, GroupError> {
        let ends = [counts.input, counts.output].map(|counts| Blocks::ends(counts).collect::<Vec<_>>());
        let blocks = Blocks { input: &ends[0], output: &ends[1] };
        let (work, open) =
            match self.plan(devices, group, &Request { operation, data_type, lengths: loan.lengths(), blocks }) {
                Ok(planned) => planned,
                Err(error) => {
                    self.discarded.extend(loan.into_owned());
                    return Err(error);
                }
            };
        // An earlier operation may be the very one that another rank waits for.
        let is_only = match mode {
            Mode::Paired => open.queues.get(&Queue::Collectives).is_none_or(VecDeque::is_empty),
            Mode::Alone | Mode::Started => open.unfinished == 0,
        };
        open.unfinished += 1;
        let (mode, hops) = (if is_only { mode } else { Mode::Started }, mem::take(&mut self.spare_hops));
        let job = Job {
            group,
            work,
            mode,
            matching,
            stage: Stage::Queued,
            loan,
            is_detached: false,
            ends,
            hops,
            paths: Default::default(),
        };
        let (queue, id) = (job.queue(), JobId(self.jobs.insert(job)));
        if self.groups.get_mut(&group).is_some_and(|open| open.enqueue(queue, id)) {
            self.running.push(id);
        }
        Ok(id)
    }

    #[inline]
    fn plan(
        &mut self,
        devices: &mut dyn Devices,
        group: GroupId,
        request: &Request<'_>,
    ) -> Result<(Work, &mut OpenGroup), GroupError> {
        self.switch.links.check()?;
        let open = self.groups.get_mut(&group).filter(|_| !self.wants_to_leave);
        let open = open.ok_or(GroupError::Misuse("an operation cannot start in a group that has been closed"));
        let planned = open.and_then(|open| Ok((Work::new(&open.members.shape, request, self.switch.segment)?, open)));
        planned.inspect_err(|_| _ = self.switch.links.end(devices, Cause::Refused))
    }

    /// Does a bounded amount of work, and says when to call again if no completion comes. `may_sleep` says that
    /// the caller may not look again until then.
    pub fn advance(&mut self, network: &mut dyn Network, now: Instant, may_sleep: bool) -> Option<Instant> {
        if self.fault().is_some() || self.is_released {
            return None;
        }
        let turn = self.turn(network, now, may_sleep);
        turn.unwrap_or_else(|stop| {
            self.switch.links.stop(network, stop);
            Some(now)
        })
    }

    fn turn(&mut self, network: &mut dyn Network, now: Instant, may_sleep: bool) -> Result<Option<Instant>, Stop> {
        let (mut has_moved, mut at) = (self.switch.pump(network)?, 0);
        while let Some(&id) = self.running.get(at) {
            let advance = self.advance_job(network, id, may_sleep)?;
            has_moved |= advance != Advance::Waiting;
            match (advance == Advance::Done).then(|| self.retire(network, id)) {
                None => at += 1,
                Some(Some(next)) => self.running[at] = next,
                Some(None) => _ = self.running.swap_remove(at),
            }
        }
        let due = self.switch.clear_the_way(now);
        has_moved |= self.switch.has_news();
        has_moved |= self.switch.pump(network)?;
        if self.wants_to_leave && !self.switch.links.is_leaving() && self.switch.is_flushed() {
            self.switch.links.leave(network);
        }
        Ok(if has_moved { Some(now) } else { due })
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables, unused_mut))]
    fn advance_job(&mut self, network: &mut dyn Network, id: JobId, may_sleep: bool) -> Result<Advance, Stop> {
        if self.jobs[id.0].matching.is_from_any && !self.choose_source(id) {
            return Ok(Advance::Waiting);
        }
        let job = &mut self.jobs[id.0];
        let open = self.groups.get_mut(&job.group).ok_or(Stop::Left { peer: self.switch.rank() })?;
        let mut advance = None;
        #[cfg(target_os = "linux")]
        if let Some(slots) = self.slots.as_mut().filter(|_| job.group == WORLD) {
            if matches!(job.stage, Stage::Queued) && job.ends[1].is_empty() && slots.suits(&job.work) {
                let (input, output) = job.loan.slices();
                job.stage = Stage::OnSlots(slots.start(job.work, job.mode == Mode::Alone, input.unwrap_or(output)));
            }
            if let Stage::OnSlots(call) = &mut job.stage {
                let (input, output) = job.loan.slices();
                advance = Some(slots.advance((&mut self.switch, network), call, input, output, may_sleep)?);
                slots.wake_sleepers(&mut self.switch, network);
            }
        }
        if advance.is_none() && open.scratch.is_empty() && job.queue() == Queue::Collectives {
            open.scratch = vec![0; self.scratch_size];
        }
        let scratch = if job.queue() == Queue::Collectives { &mut open.scratch[..] } else { &mut [] };
        let advance = advance.map_or_else(|| job.advance(&mut self.switch, network, (&open.members, scratch)), Ok)?;
        open.moves += u64::from(advance != Advance::Waiting);
        Ok(advance)
    }

    /// Returns the next in its queue.
    fn retire(&mut self, devices: &mut dyn Devices, id: JobId) -> Option<JobId> {
        let job = &mut self.jobs[id.0];
        // If a device refuses, `remove` tries again.
        job.loan.deregister(devices);
        (job.stage, self.spare_hops) = (Stage::Done, mem::take(&mut job.hops));
        let (open, queue) = (self.groups.get_mut(&job.group)?, job.queue());
        if let Queue::Sends(peer, _) | Queue::Receives(peer, _) = queue {
            let peer = open.members.place(peer).0;
            queue.lanes().into_iter().for_each(|lane| self.switch.retire_flow(job.group, peer, lane));
        }
        if job.is_detached {
            self.discarded.push(self.jobs.remove(id.0).loan);
        }
        open.unfinished -= 1;
        open.dequeue(queue)
    }

    /// Whether an operation waits for slots, which give no completion unless it has said that it may sleep.
    #[inline]
    pub(super) fn is_polling(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.running.iter().any(|id| matches!(self.jobs[id.0].stage, Stage::OnSlots(_)));
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Whether an operation has ended well. It is an error if it never will.
    #[inline]
    pub fn is_done(&self, id: JobId) -> Result<bool, GroupError> {
        if matches!(self.jobs[id.0].stage, Stage::Done) { Ok(true) } else { self.switch.links.check().map(|()| false) }
    }

    /// How many of a group's operations have not ended, and a count that grows whenever one gets further.
    #[inline]
    pub fn activity(&self, group: GroupId) -> (usize, u64) {
        self.groups.get(&group).map_or((0, 0), |open| (open.unfinished, open.moves))
    }

    /// Gives an operation's buffers back. If it has not ended, that ends the group. If a device still fills them, it
    /// destroys the links too, so let the fault leave first.
    pub fn remove(&mut self, devices: &mut dyn Devices, id: JobId) -> Loan {
        let mut job = self.jobs.remove(id.0);
        if !matches!(job.stage, Stage::Done) {
            self.switch.links.end(devices, Cause::Cancelled);
            self.running.clear();
        }
        if !job.loan.deregister(devices) {
            self.switch.links.end(devices, Cause::Cancelled);
            self.release_links(devices);
            job.loan.deregister(devices);
        }
        job.loan
    }

    /// Lets an operation go on with nobody to ask for it. Its buffers are dropped after its end.
    pub fn detach(&mut self, id: JobId) {
        self.jobs[id.0].is_detached = true;
        if matches!(self.jobs[id.0].stage, Stage::Done) {
            self.discarded.push(self.jobs.remove(id.0).loan);
        }
    }

    /// Ends the group on every rank, because an operation of this one has waited for too long, or else its leaving has.
    pub fn time_out(&mut self, devices: &mut dyn Devices, group: GroupId) {
        let mut running = self.running.iter().map(|id| &self.jobs[id.0]).filter(|job| job.group == group);
        let peer = self
            .groups
            .get(&group)
            .and_then(|open| running.find_map(|job| job.awaited(&mut self.switch, &open.members)));
        self.switch.links.time_out(devices, peer);
    }

    /// The number for a group that is about to be split off. Messages for it are kept from now on.
    pub fn reserve(&mut self) -> Result<GroupId, GroupError> {
        self.last_id = self.last_id.checked_add(1).ok_or(GroupError::Misuse("a group can be split 2^32 times"))?;
        self.switch.flows.insert(self.last_id, BTreeMap::new());
        Ok(self.last_id)
    }

    /// Opens that group. `chosen` has its ranks in their order: each one's rank in `parent`, and its number for the group.
    pub fn open(&mut self, parent: GroupId, id: GroupId, chosen: &[(usize, GroupId)]) -> Result<Shape, GroupError> {
        let parent =
            self.groups.get(&parent).ok_or(GroupError::Misuse("a group that has been closed cannot be split"))?;
        let members = parent.members.split(self.switch.links.shape(), id, chosen)?;
        Ok(self.groups.entry(id).or_insert(OpenGroup::new(members)).members.shape.clone())
    }

    /// Closes a group, or gives up its number. Operations that need this rank in it fail from now on.
    /// Returns whether it was the last.
    pub fn close(&mut self, devices: &mut dyn Devices, id: GroupId) -> bool {
        let open = self.groups.remove(&id);
        if open.as_ref().is_some_and(|open| open.unfinished > 0) {
            self.switch.links.end(devices, Cause::Cancelled);
        }
        if let Err(stop) = self.switch.close(id) {
            self.switch.links.stop(devices, stop);
        }
        open.is_some() && self.groups.keys().all(|id| *id == FAREWELL)
    }

    /// Whether ranks that are in none of this one's groups may still need it to forward.
    pub fn needs_farewell(&self) -> bool {
        self.switch.forwards() && self.has_split
    }

    /// Closes every group, and then the links once all that it has to forward has left.
    pub fn leave(&mut self, devices: &mut dyn Devices) {
        while let Some(id) = self.switch.flows.keys().next().copied() {
            self.close(devices, id);
        }
        self.wants_to_leave = true;
    }

    /// As [`Links::is_closed`].
    pub fn is_closed(&self) -> bool {
        self.is_released || self.switch.links.is_closed()
    }

    /// Destroys the links, and lets go of every buffer.
    pub fn release(&mut self, devices: &mut dyn Devices) {
        self.release_links(devices);
        for (_, job) in &mut self.jobs {
            job.loan.deregister(devices);
        }
        self.running.clear();
        self.discarded.extend(self.jobs.drain().map(|job| job.loan));
    }

    fn release_links(&mut self, devices: &mut dyn Devices) {
        // It fails only on a device that has gone, and taken the links with it.
        _ = self.switch.links.release(devices);
        for mut link in self.switch.ports.iter_mut().filter_map(|port| port.dialling.take()) {
            _ = link.destroy(devices.device(link.device()));
        }
        self.is_released = true;
    }
}

/// A blocking call on slots, which takes no job.
#[cfg(target_os = "linux")]
impl Router {
    pub(super) fn with_slots(self, slots: Option<Slots>) -> Self {
        Self { slots, ..self }
    }

    /// `None` if it must queue behind other operations.
    #[inline]
    pub(super) fn start_on_slots(
        &mut self,
        devices: &mut dyn Devices,
        request: &Request<'_>,
        input: &[u8],
    ) -> Result<Option<SlotCall>, GroupError> {
        let (work, open) = self.plan(devices, WORLD, request)?;
        let is_alone = open.unfinished == 0;
        Ok(self.slots.as_mut().filter(|_| is_alone).map(|slots| slots.start(work, true, input)))
    }

    /// Also returns whether it has posted anything.
    #[inline]
    pub(super) fn advance_on_slots(
        &mut self,
        network: &mut dyn Network,
        call: &mut SlotCall,
        (input, output): (Option<&[u8]>, &mut [u8]),
        may_sleep: bool,
    ) -> Result<(Advance, bool), GroupError> {
        self.switch.links.check()?;
        let Some(slots) = &mut self.slots else { return Ok((Advance::Waiting, false)) };
        match slots.advance((&mut self.switch, network), call, input, output, may_sleep) {
            Ok(advance) => Ok((advance, slots.wake_sleepers(&mut self.switch, network))),
            Err(stop) => Err(self.switch.links.stop(network, stop).into()),
        }
    }
}
