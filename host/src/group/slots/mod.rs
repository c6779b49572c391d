//! All-reduces and barriers of a mesh on one host, with no message: each rank publishes its input in shared memory, and
//! reduces all ranks' from there.
//!
//! The inputs of all calls form one sequence of pieces. A rank publishes a piece only once it has reduced the one `AHEAD`
//! before. All had published that, and so had reduced the one whose slot it takes.

mod sharing;

pub(super) use sharing::share;
use verbcore_core::group::{
    Advance, DataType, Devices, GroupError, MAX_RANKS, Operands, Operation, Reduction, combine,
};
use verbcore_linux::shm::{OwnSlots, PeerSlots, SLOT_SIZE, SLOTS};

use super::driver::Core;

const AHEAD: u64 = SLOTS / 2;
/// The work under the lock, between two turns of the reactor.
const PIECES_AT_ONCE: usize = 8;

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
pub(super) struct SlotCall {
    data_type: DataType,
    reduction: Reduction,
    tag: u64,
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
    pub fn suits(size: usize, operation: Operation, length: usize) -> bool {
        matches!(operation, Operation::Barrier | Operation::AllReduce(_)) && (length <= SLOT_SIZE || size == 2)
    }

    /// Publishes the first pieces. With no input it is in place.
    #[inline]
    pub fn start(
        &mut self,
        (core, devices): (&mut Core, &mut dyn Devices),
        operation: Operation,
        data_type: DataType,
        input: Option<&[u8]>,
        output: &[u8],
    ) -> Result<SlotCall, GroupError> {
        let tag = core.start_external(devices, operation, data_type, (input.map(<[u8]>::len), output.len()))?;
        let reduction = if let Operation::AllReduce(reduction) = operation { reduction } else { Reduction::Sum };
        let (first, pieces) = (self.published, output.len().div_ceil(SLOT_SIZE).max(1) as u64);
        let call = SlotCall { data_type, reduction, tag, first, end: first + pieces };
        self.publish(&call, input.unwrap_or(output));
        Ok(call)
    }

    /// Does what can be done now. If `may_sleep`, a completion will follow the piece that it waits for.
    #[inline]
    pub fn advance(
        &mut self,
        (core, devices): (&mut Core, &mut dyn Devices),
        call: &SlotCall,
        input: Option<&[u8]>,
        output: &mut [u8],
        may_sleep: bool,
    ) -> Result<Advance, GroupError> {
        let (before, mut missing) = (self.reduced, None);
        for _ in 0..PIECES_AT_ONCE {
            missing = self.find_missing(core, devices, call.tag)?;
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
            _ if self.reduced == call.end => core.finish_external().map(|()| Advance::Done)?,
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
    #[inline]
    fn find_missing(&self, core: &mut Core, devices: &mut dyn Devices, tag: u64) -> Result<Option<usize>, GroupError> {
        let mut missing = None;
        for (at, peer) in self.peers.iter().enumerate().rev() {
            match peer.tag(self.reduced) {
                Some(theirs) if theirs == tag => {}
                Some(theirs) => core.reject_external(devices, at, theirs)?,
                None => core.await_external(devices, *missing.insert(at))?,
            }
        }
        Ok(missing)
    }

    /// The next piece, in the order of the ranks.
    #[inline]
    fn reduce(&mut self, call: &SlotCall, into: &mut [u8]) {
        let (number, length, peers) = (self.reduced, into.len(), &self.peers);
        let own = self.own.payload(number, length);
        let of_rank = |rank: usize| {
            if rank == self.rank { own } else { peers[rank - usize::from(rank > self.rank)].payload(number, length) }
        };
        combine(call.data_type, call.reduction, into, Operands::Both(of_rank(0), of_rank(1)));
        for rank in 2..=peers.len() {
            combine(call.data_type, call.reduction, into, Operands::With(of_rank(rank)));
        }
        self.reduced += 1;
    }

    /// Returns false if the peer's piece has come meanwhile.
    fn prepare_sleep(&self, at: usize) -> bool {
        self.own.request_wake(wake_request(at + usize::from(at >= self.rank), self.reduced));
        self.peers[at].tag(self.reduced).is_none()
    }

    /// It must follow each [`Slots::advance`]. Returns whether there was one.
    #[inline]
    pub fn wake_sleepers(&mut self, core: &mut Core, devices: &mut dyn Devices) -> bool {
        let news = std::mem::replace(&mut self.announced, self.published)..self.published;
        if news.is_empty() {
            return false;
        }
        self.own.flush();
        let mut has_woken = false;
        for (at, peer) in self.peers.iter().enumerate() {
            let request = peer.wake_request();
            if news.clone().any(|number| request == wake_request(self.rank, number)) {
                core.wake(devices, at);
                has_woken = true;
            }
        }
        has_woken
    }
}
