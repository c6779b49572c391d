//! One call, with each rank's input and the output that it must get.

use verbcore::group::{DataType, Operation};

use crate::values::{REDUCTIONS, exact, reduce};

/// The elements after which an input repeats, so that 64 MiB are quick to make. It is prime, so no
/// misplaced piece lines up.
const PERIOD: usize = 10_007;
/// What an output holds first, so that a byte which was never written shows.
const STALE: u8 = 0xa5;

/// The bytes that a block repeats.
type Period = Vec<u8>;

/// Every collective of a group of this size.
pub fn collectives(size: usize) -> Vec<Operation> {
    let reductions = REDUCTIONS.into_iter().flat_map(|it| [Operation::AllReduce(it), Operation::ReduceScatter(it)]);
    let broadcasts = (0..size).map(|root| Operation::Broadcast { root });
    reductions.chain(broadcasts).chain([Operation::AllGather, Operation::AllToAll, Operation::Barrier]).collect()
}

/// One call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Case {
    pub operation: Operation,
    pub data_type: DataType,
    /// The elements of a block, or of the buffer if it has no blocks.
    pub count: usize,
    pub is_in_place: bool,
}

impl Case {
    /// One that is not in place.
    pub fn new(operation: Operation, data_type: DataType, count: usize) -> Self {
        let count = if operation == Operation::Barrier { 0 } else { count };
        Self { operation, data_type, count, is_in_place: false }
    }

    /// The input, unless it is in place, and the output before the call.
    pub fn buffers(self, rank: usize, size: usize) -> (Option<Vec<u8>>, Vec<u8>) {
        let (inputs, outputs) = match self.operation {
            Operation::Send { .. } => return (Some(self.repeat(&[self.input(rank, 0)])), Vec::new()),
            Operation::Receive { .. } => return (None, vec![STALE; self.bytes()]),
            Operation::ReduceScatter(_) => (size, 1),
            Operation::AllGather => (1, size),
            Operation::AllToAll => (size, size),
            _ => (1, 1),
        };
        let mut blocks: Vec<_> = (0..inputs).map(|block| self.input(rank, block)).collect();
        if !self.is_in_place {
            return (Some(self.repeat(&blocks)), vec![STALE; outputs * self.bytes()]);
        }
        blocks.resize(inputs.max(outputs), vec![STALE; PERIOD]);
        blocks.swap(0, if inputs < outputs { rank } else { 0 });
        (None, self.repeat(&blocks))
    }

    /// Panics unless `output` is what the rank must get.
    #[track_caller]
    pub fn check(self, rank: usize, size: usize, output: &[u8]) {
        let expected = self.expected(rank, size);
        assert_eq!(output.len(), expected.len() * self.bytes());
        for (number, (block, period)) in output.chunks(self.bytes().max(1)).zip(expected).enumerate() {
            let is_right = block.chunks(period.len()).all(|chunk| period.starts_with(chunk));
            assert!(is_right, "rank {rank} of {size} got wrong bytes in block {number} of {self:?}");
        }
    }

    /// Each block of the output after the call.
    fn expected(self, rank: usize, size: usize) -> Vec<Period> {
        let reduced = |reduction, block| {
            let mut result = self.input(0, block);
            (1..size).for_each(|from| reduce(self.data_type, reduction, &mut result, &self.input(from, block)));
            result
        };
        match self.operation {
            Operation::AllReduce(reduction) => vec![reduced(reduction, 0)],
            Operation::ReduceScatter(reduction) if self.is_in_place => {
                (0..size).map(|it| if it == rank { reduced(reduction, it) } else { self.input(rank, it) }).collect()
            }
            Operation::ReduceScatter(reduction) => vec![reduced(reduction, rank)],
            Operation::AllGather => (0..size).map(|from| self.input(from, 0)).collect(),
            Operation::AllToAll => (0..size).map(|from| self.input(from, rank)).collect(),
            Operation::Broadcast { root: from } | Operation::Receive { from } => vec![self.input(from, 0)],
            _ => Vec::new(),
        }
    }

    fn bytes(self) -> usize {
        self.count * self.data_type.size()
    }

    fn input(self, rank: usize, block: usize) -> Period {
        exact(self.data_type, (self.count << 16 | rank << 8 | block) as u64, self.count.min(PERIOD))
    }

    fn repeat(self, blocks: &[Period]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(blocks.len() * self.bytes());
        for period in blocks {
            let end = bytes.len() + self.bytes();
            while bytes.len() < end {
                bytes.extend_from_slice(&period[..period.len().min(end - bytes.len())]);
            }
        }
        bytes
    }
}
