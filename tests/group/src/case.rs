//! One call, with each rank's input and the output that it must get.

use verbcore::group::{DataType, Operation, Reduction};

use crate::values::{addends, exact, factors, reduce};

/// The elements after which an input repeats, so that 64 MiB are quick to make. It is prime, so no
/// misplaced piece lines up.
const PERIOD: usize = 10_007;
/// What an output holds first, so that a byte which was never written shows.
const STALE: u8 = 0xa5;

/// The bytes that a block repeats, and how many it has.
type Block = (Vec<u8>, usize);

/// Every collective of a group of this size. A broadcast has every root.
pub fn collectives(size: usize) -> Vec<Operation> {
    let reductions = Reduction::ALL.iter().flat_map(|it| [Operation::AllReduce(*it), Operation::ReduceScatter(*it)]);
    let broadcasts = (0..size).map(|root| Operation::Broadcast { root });
    let others = [
        Operation::Reduce { reduction: Reduction::Average, root: size / 2 },
        Operation::Gather { root: size - 1 },
        Operation::Scatter { root: size / 3 },
        Operation::AllGather,
        Operation::AllGatherV,
        Operation::AllToAll,
        Operation::AllToAllV,
        Operation::Barrier,
    ];
    reductions.chain(broadcasts).chain(others).collect()
}

/// One call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Case {
    pub operation: Operation,
    pub data_type: DataType,
    /// The elements of a block, or of the buffer if it has no blocks. Blocks that differ have from none to as many.
    pub count: usize,
    pub is_in_place: bool,
}

impl Case {
    /// One that is not in place.
    pub fn new(operation: Operation, data_type: DataType, count: usize) -> Self {
        let count = if operation == Operation::Barrier { 0 } else { count };
        Self { operation, data_type, count, is_in_place: false }
    }

    /// The counts of the input and of the output.
    pub fn counts(self, rank: usize, size: usize) -> [Vec<usize>; 2] {
        let (to, from) = ((0..size).map(|to| self.count_of(rank, to)), (0..size).map(|from| self.count_of(from, rank)));
        match self.operation {
            Operation::AllToAllV => [to.collect(), from.collect()],
            Operation::AllGatherV => [Vec::new(), from.collect()],
            _ => Default::default(),
        }
    }

    /// The input, unless it is in place, and the output before the call.
    pub fn buffers(self, rank: usize, size: usize) -> (Option<Vec<u8>>, Vec<u8>) {
        match self.operation {
            Operation::Receive { .. } => (None, vec![STALE; self.count * self.data_type.size()]),
            _ if self.has_one_buffer() => (None, repeat(&self.before(rank, size))),
            _ => {
                let count: usize = match self.operation {
                    Operation::Reduce { root, .. } | Operation::Gather { root } if root != rank => 0,
                    Operation::Send { .. } => 0,
                    Operation::AllGatherV | Operation::AllToAllV => self.counts(rank, size)[1].iter().sum(),
                    Operation::AllGather | Operation::Gather { .. } | Operation::AllToAll => self.count * size,
                    _ => self.count,
                };
                (Some(repeat(&self.inputs(rank, size))), vec![STALE; count * self.data_type.size()])
            }
        }
    }

    /// Panics unless `output` is what the rank must get.
    #[track_caller]
    pub fn check(self, rank: usize, size: usize, mut output: &[u8]) {
        let mut expected = self.outputs(rank, size);
        if self.has_one_buffer() {
            let (results, mut all) = (expected, self.before(rank, size));
            let first = if results.len() < all.len() && !results.is_empty() { rank } else { 0 };
            all.splice(first..first + results.len(), results);
            expected = all;
        }
        assert_eq!(output.len(), expected.iter().map(|(_, length)| length).sum::<usize>());
        for (number, (period, length)) in expected.into_iter().enumerate() {
            let block = output.split_off(..length).unwrap();
            let is_right = block.chunks(period.len().max(1)).all(|chunk| period.starts_with(chunk));
            assert!(is_right, "rank {rank} of {size} got wrong bytes in block {number} of {self:?}");
        }
    }

    fn has_one_buffer(self) -> bool {
        self.is_in_place
            && !matches!(self.operation, Operation::AllToAllV | Operation::Send { .. } | Operation::Receive { .. })
    }

    /// That buffer before the call.
    fn before(self, rank: usize, size: usize) -> Vec<Block> {
        let stale = |from| (vec![STALE; PERIOD.min(self.count * 8)], self.count_of(from, 0) * self.data_type.size());
        match self.operation {
            Operation::AllGather | Operation::AllGatherV | Operation::Gather { .. } => {
                (0..size).map(|from| if from == rank { self.input(rank, 0) } else { stale(from) }).collect()
            }
            Operation::Scatter { root } if root != rank => (0..size).map(stale).collect(),
            _ => self.inputs(rank, size),
        }
    }

    fn inputs(self, rank: usize, size: usize) -> Vec<Block> {
        let blocks = match self.operation {
            Operation::Scatter { root } if root != rank => 0,
            Operation::ReduceScatter(_) | Operation::AllToAll | Operation::AllToAllV | Operation::Scatter { .. } => {
                size
            }
            _ => 1,
        };
        (0..blocks).map(|block| self.input(rank, block)).collect()
    }

    /// Each block that the call gives the rank.
    fn outputs(self, rank: usize, size: usize) -> Vec<Block> {
        let reduced = |reduction, block| {
            let inputs: Vec<_> = (0..size).map(|from| self.input(from, block).0).collect();
            vec![(reduce(self.data_type, reduction, &inputs), self.count * self.data_type.size())]
        };
        match self.operation {
            Operation::Reduce { root, .. } | Operation::Gather { root } if root != rank => Vec::new(),
            Operation::AllReduce(reduction) | Operation::Reduce { reduction, .. } => reduced(reduction, 0),
            Operation::ReduceScatter(reduction) => reduced(reduction, rank),
            Operation::AllGather | Operation::AllGatherV | Operation::Gather { .. } => {
                (0..size).map(|from| self.input(from, 0)).collect()
            }
            Operation::AllToAll | Operation::AllToAllV => (0..size).map(|from| self.input(from, rank)).collect(),
            Operation::Scatter { root } => vec![self.input(root, rank)],
            Operation::Broadcast { root: from } | Operation::Receive { from } => vec![self.input(from, 0)],
            _ => Vec::new(),
        }
    }

    /// The elements of a block of a rank's input.
    fn count_of(self, rank: usize, block: usize) -> usize {
        match self.operation {
            Operation::AllGatherV => self.count * ((rank + 2) % 4) / 3,
            Operation::AllToAllV => self.count * ((rank + 2 * block + 1) % 4) / 3,
            _ => self.count,
        }
    }

    fn input(self, rank: usize, block: usize) -> Block {
        let make = match self.operation.reduction() {
            Some(Reduction::Product) => factors,
            Some(Reduction::Average) => addends,
            _ => exact,
        };
        let (seed, count) = ((self.count << 20 | rank << 10 | block) as u64, self.count_of(rank, block));
        (make(self.data_type, seed, count.min(PERIOD)), count * self.data_type.size())
    }
}

fn repeat(blocks: &[Block]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(blocks.iter().map(|(_, length)| length).sum());
    for (period, length) in blocks {
        let end = bytes.len() + length;
        while bytes.len() < end {
            bytes.extend_from_slice(&period[..period.len().min(end - bytes.len())]);
        }
    }
    bytes
}
