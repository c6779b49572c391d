//! All-reduces and barriers of a mesh on one host, with no message: each rank publishes its input in shared memory, and
//! reduces all ranks' from there.
//!
//! The inputs of all calls form one sequence of pieces. A rank publishes a piece only once it has reduced the one `AHEAD`
//! before. All had published that, and so had reduced the one whose slot it takes.

mod sharing;

pub(super) use sharing::share;
use verbcore_core::group::{Advance, Blocks, Call, MAX_RANKS, Operation, Reduction, Stop, Work, reduce_all};
use verbcore_linux::shm::{OwnSlots, PeerSlots, SLOT_SIZE, SLOTS};

use super::router::{Network, Switch};

const AHEAD: u64 = SLOTS / 2;
/// The work under the lock, between two turns of the reactor.
const PIECES_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(super) struct Slots {
    rank: usize,
    own: OwnSlots,
    /// Lowest rank first.
    peers: Vec<PeerSlots>,
    /// Counts of pieces.
    published: u64,
    reduced: u64,
    /// How many had been published when the wake requests were last read.
    announced: u64,
}

/// A call that has started.
#[derive(Debug)]
pub(super) struct SlotCall {
    work: Work,
    tag: u64,
    /// Whether the program can make no other call in the group until this one ends.
    is_alone: bool,
    /// The rank that it last waited for.
    pub awaited: Option<usize>,
    /// The numbers of its pieces.
    first: u64,
    end: u64,
}

impl SlotCall {
    #[inline]
    fn range(&self, number: u64, length: usize) -> std::ops::Range<usize> {
        let start = (number - self.first) as usize * SLOT_SIZE;
        start..length.min(start + SLOT_SIZE)
    }
}

/// Asks `rank` for a wake-up once it has published a piece. It is never 0.
fn wake_request(rank: usize, number: u64) -> u64 {
    (number + 1) * MAX_RANKS as u64 + rank as u64
}

impl Slots {
    pub fn ranks(&self) -> usize {
        self.peers.len() + 1
    }

    /// Whether a call goes this way. Above one slot, more than two ranks do less work if each reduces only its block.
    #[inline]
    pub fn would_suit(size: usize, operation: Operation, length: usize) -> bool {
        matches!(operation, Operation::Barrier | Operation::AllReduce(_)) && (length <= SLOT_SIZE || size == 2)
    }

    pub fn suits(&self, work: &Work) -> bool {
        Self::would_suit(self.ranks(), work.call().operation, work.length())
    }

    /// Publishes the first pieces.
    #[inline]
    pub fn start(&mut self, work: Work, is_alone: bool, input: &[u8]) -> SlotCall {
        let (first, pieces) = (self.published, input.len().div_ceil(SLOT_SIZE).max(1) as u64);
        let call = SlotCall { work, tag: work.tag(), is_alone, awaited: None, first, end: first + pieces };
        self.publish(&call, input);
        call
    }

    /// Does what can be done now. If `may_sleep`, a completion will follow the piece that it waits for.
    #[inline]
    pub fn advance(
        &mut self,
        (switch, network): (&mut Switch, &mut dyn Network),
        call: &mut SlotCall,
        input: Option<&[u8]>,
        output: &mut [u8],
        may_sleep: bool,
    ) -> Result<Advance, Stop> {
        let (before, mut missing) = (self.reduced, None);
        for _ in 0..PIECES_AT_ONCE {
            missing = self.find_missing(switch, network, call)?;
            if missing.is_some() {
                break;
            }
            let range = call.range(self.reduced, output.len());
            self.reduce(call, &mut output[range]);
            if self.reduced == call.end {
                break;
            }
            self.publish(call, input.unwrap_or(output));
        }
        Ok(match missing {
            _ if self.reduced == call.end => {
                switch.links.neighbours_mut().iter_mut().for_each(|neighbour| neighbour.count_external(output.len()));
                Advance::Done
            }
            Some(at) if self.reduced == before && (!may_sleep || self.prepare_sleep(at)) => Advance::Waiting,
            _ => Advance::Moved,
        })
    }

    #[inline]
    fn publish(&mut self, call: &SlotCall, input: &[u8]) {
        while self.published < call.end.min(self.reduced + AHEAD) {
            self.own.publish(self.published, call.tag, &input[call.range(self.published, input.len())]);
            self.published += 1;
        }
    }

    /// The first peer that has not published the next piece. The tags of all that have are checked.
    ///
    /// Its completions were handled before this look at its slot, so a message that has come is of another call.
    #[inline]
    fn find_missing(
        &self,
        switch: &mut Switch,
        network: &mut dyn Network,
        call: &mut SlotCall,
    ) -> Result<Option<usize>, Stop> {
        let mut missing = None;
        for (at, peer) in self.peers.iter().enumerate().rev() {
            let rank = self.rank_at(at);
            let dissent = match peer.tag(self.reduced) {
                Some(theirs) => Some(theirs).filter(|theirs| *theirs != call.tag),
                None => {
                    (missing, call.awaited) = (Some(at), Some(rank));
                    switch.find_dissent(network, rank, call.is_alone)?
                }
            };
            if let Some(tag) = dissent {
                return Err(call.work.reject(switch.links.shape(), Blocks::default(), rank, tag));
            }
        }
        Ok(missing)
    }

    #[inline]
    fn rank_at(&self, at: usize) -> usize {
        at + usize::from(at >= self.rank)
    }

    /// The next piece, in the order of the ranks.
    #[inline]
    fn reduce(&mut self, call: &SlotCall, into: &mut [u8]) {
        let (number, length, peers) = (self.reduced, into.len(), &self.peers);
        let own = self.own.payload(number, length);
        let of_rank = |rank: usize| {
            if rank == self.rank { own } else { peers[rank - usize::from(rank > self.rank)].payload(number, length) }
        };
        let Call { operation, data_type, .. } = call.work.call();
        reduce_all(data_type, operation.reduction().unwrap_or(Reduction::Sum), into, peers.len() + 1, of_rank);
        self.reduced += 1;
    }

    /// Returns false if the peer's piece has come meanwhile.
    fn prepare_sleep(&self, at: usize) -> bool {
        self.own.request_wake(wake_request(self.rank_at(at), self.reduced));
        self.peers[at].tag(self.reduced).is_none()
    }

    /// It must follow each [`Slots::advance`]. Returns whether there was one.
    #[inline]
    pub fn wake_sleepers(&mut self, switch: &mut Switch, network: &mut dyn Network) -> bool {
        let news = std::mem::replace(&mut self.announced, self.published)..self.published;
        if news.is_empty() {
            return false;
        }
        self.own.flush();
        let mut has_woken = false;
        for (at, peer) in self.peers.iter().enumerate() {
            let request = peer.wake_request();
            if news.clone().any(|number| request == wake_request(self.rank, number)) {
                switch.links.neighbours_mut()[at].wake(network);
                has_woken = true;
            }
        }
        has_woken
    }
}
