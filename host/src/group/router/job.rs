//! One operation, from its place in a queue to its end.

use verbcore_core::group::{Advance, Blocks, Hop, Operation, Stop, Topology, Work};

use super::address::{GroupId, Lane, Tag};
use super::loan::Loan;
use super::members::Members;
use super::streams::{JobStreams, Paths};
use super::switch::Switch;
use super::{Mode, Network};
#[cfg(target_os = "linux")]
use crate::group::slots::SlotCall;
use crate::group::topology::LARGEST_MESH;

/// The operations of one queue run one after the other, and those of different queues at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Queue {
    Collectives,
    Sends(usize, Tag),
    Receives(usize, Tag),
    /// Receives from any rank, until one is chosen.
    Unmatched(Tag),
}

impl Queue {
    /// The lane that its operations send on, and the one that they receive on.
    pub fn lanes(self) -> [Lane; 2] {
        match self {
            Self::Collectives => [Lane::Collective; 2],
            Self::Sends(_, tag) => [Lane::Data(tag), Lane::Ready(tag)],
            Self::Receives(_, tag) | Self::Unmatched(tag) => [Lane::Ready(tag), Lane::Data(tag)],
        }
    }
}

/// Which of the other side's operations a send or a receive matches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matching {
    /// Only one with this tag.
    pub tag: Tag,
    /// Whether a receive takes the send of any rank, whichever its operation names.
    pub is_from_any: bool,
}

#[derive(Debug)]
pub(super) enum Stage {
    Queued,
    /// No rank sends before it has all its links, so none can finish and leave while it still has offers to forward.
    Connecting,
    Running,
    #[cfg(target_os = "linux")]
    OnSlots(SlotCall),
    Done,
}

#[derive(Debug)]
pub(super) struct Job {
    pub group: GroupId,
    pub work: Work,
    pub mode: Mode,
    pub matching: Matching,
    pub stage: Stage,
    pub loan: Loan,
    /// Whether nobody will ask for its outcome.
    pub is_detached: bool,
    /// Those of the input's blocks, and of the output's.
    pub ends: [Vec<usize>; 2],
    pub hops: Vec<Hop>,
    pub paths: Paths,
}

impl Job {
    pub fn queue(&self) -> Queue {
        match self.work.call().operation {
            Operation::Send { to } => Queue::Sends(to, self.matching.tag),
            Operation::Receive { .. } if self.matching.is_from_any => Queue::Unmatched(self.matching.tag),
            Operation::Receive { from } => Queue::Receives(from, self.matching.tag),
            _ => Queue::Collectives,
        }
    }

    /// Moves it over the links.
    pub fn advance(
        &mut self,
        switch: &mut Switch,
        network: &mut dyn Network,
        (members, scratch): (&Members, &mut [u8]),
    ) -> Result<Advance, Stop> {
        if matches!(self.stage, Stage::Queued) {
            self.begin(switch, network, members)?;
        }
        if matches!(self.stage, Stage::Connecting) {
            if self.find_unlinked(switch, members)?.is_some() {
                return Ok(Advance::Waiting);
            }
            self.stage = Stage::Running;
        }
        let lanes = self.queue().lanes();
        let Self { work, mode, loan, ends: [input, output], hops, paths, .. } = self;
        let (blocks, (buffers, registrar)) = (Blocks { input, output }, loan.split(scratch));
        let streams =
            &mut JobStreams { switch, network, members, paths, registrar, work: *work, blocks, lanes, mode: *mode };
        let advance =
            work.advance((&members.shape, blocks), hops, streams, buffers).map_err(|stop| members.explain(stop))?;
        match work.sequel().filter(|_| advance == Advance::Done) {
            Some(sequel) => (self.work, self.stage) = (sequel, Stage::Queued),
            None => return Ok(advance),
        }
        Ok(Advance::Moved)
    }

    fn begin(&mut self, switch: &mut Switch, network: &mut dyn Network, members: &Members) -> Result<(), Stop> {
        self.hops.clear();
        self.hops.extend(self.work.hops(&members.shape, Blocks { input: &self.ends[0], output: &self.ends[1] }));
        self.paths.forwarded.clear();
        if switch.links.shape().topology() != Topology::Switched {
            self.stage = Stage::Running;
            return Ok(());
        }
        let ranks = self.hops.iter().map(|hop| members.place(hop.peer).0);
        // Only an all-to-all-v has so many. A link that exists is used, because earlier messages may still be on it.
        if self.hops.len() >= LARGEST_MESH {
            // The barrier that follows takes links of its own, on which it could overtake a forwarded block.
            let mut direct = Vec::new();
            if let Some(barrier) = self.work.sequel() {
                direct.extend(barrier.hops(&members.shape, Blocks::default()).map(|hop| members.place(hop.peer).0));
            }
            let is_forwarded = |rank: &usize| switch.port(*rank).is_none() && !direct.contains(rank);
            self.paths.forwarded.extend(ranks.clone().filter(is_forwarded));
            self.paths.forwarded.sort_unstable();
        }
        self.stage = Stage::Connecting;
        ranks.into_iter().try_for_each(|rank| switch.dial(network, self.paths.first_hop(switch, rank)).map(drop))
    }

    /// A neighbour whose link is still being made.
    fn find_unlinked(&self, switch: &mut Switch, members: &Members) -> Result<Option<usize>, Stop> {
        let mut unlinked = None;
        for hop in &self.hops {
            let peer = self.paths.first_hop(switch, members.place(hop.peer).0);
            match switch.port(peer) {
                Some((_, neighbour)) if neighbour.has_left() => return Err(Stop::Left { peer }),
                Some(_) => {}
                None => unlinked = Some(peer),
            }
        }
        Ok(unlinked)
    }

    /// The rank of [`WORLD`](super::WORLD) that it has waited for longest.
    pub fn awaited(&self, switch: &mut Switch, members: &Members) -> Option<usize> {
        match &self.stage {
            Stage::Connecting => self.find_unlinked(switch, members).unwrap_or_default(),
            Stage::Running => self.work.awaited(&self.hops).map(|peer| members.place(peer).0).or(self.paths.debtor()),
            #[cfg(target_os = "linux")]
            Stage::OnSlots(call) => call.awaited,
            Stage::Queued | Stage::Done => None,
        }
    }
}
