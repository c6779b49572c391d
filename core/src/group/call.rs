//! What a rank was asked to do, and the tag by which its neighbours check that.

use core::fmt;

use super::{DataType, Reduction};

pub(super) const COUNT_BITS: u32 = 40;
/// A tag's bits from here on are not the call's.
pub(super) const CALL_BITS: u32 = 59;

/// What to do. A *block* is one rank's share of a buffer that has one for each rank, in their order.
///
/// With no input the operation is in place: the output holds the input first, and has the size of
/// the larger of the two. The smaller is then this rank's block of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Operation {
    /// Ends when every rank has begun it. It has no data.
    Barrier,
    /// Every output gets the reduction of all inputs.
    AllReduce(Reduction),
    /// Each rank's output gets the reduction of that rank's block of all inputs.
    ReduceScatter(Reduction),
    /// Each rank's input becomes that rank's block of every output.
    AllGather,
    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
    AllToAll,
    /// Every output gets the root's input.
    Broadcast {
        /// The rank that has the data. The others' inputs are not looked at.
        root: usize,
    },
    /// Sends the input to a neighbour, and ends once that has begun to receive it. The output is empty.
    Send {
        /// The neighbour.
        to: usize,
    },
    /// Fills the output with what a neighbour sends. There is no input.
    Receive {
        /// The neighbour.
        from: usize,
    },
}

impl Operation {
    pub(super) const fn has_blocks(self) -> bool {
        matches!(self, Self::ReduceScatter(_) | Self::AllGather | Self::AllToAll)
    }
}

/// An operation with its type and size. It prints as a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Call {
    /// What to do.
    pub operation: Operation,
    /// The type of the data.
    pub data_type: DataType,
    /// The elements in a block, or in the whole buffer if the operation has no blocks.
    pub count: u64,
}

impl Call {
    /// What the neighbours of `rank` must have called.
    pub(super) fn counterpart(self, rank: usize) -> Self {
        let operation = match self.operation {
            Operation::Send { .. } => Operation::Receive { from: rank },
            Operation::Receive { .. } => Operation::Send { to: rank },
            collective => collective,
        };
        Self { operation, ..self }
    }

    pub(super) fn to_bits(self) -> u64 {
        let (code, reduction, rank) = match self.operation {
            Operation::Barrier => (0, Reduction::Sum, 0),
            Operation::AllReduce(reduction) => (1, reduction, 0),
            Operation::ReduceScatter(reduction) => (2, reduction, 0),
            Operation::AllGather => (3, Reduction::Sum, 0),
            Operation::AllToAll => (4, Reduction::Sum, 0),
            Operation::Broadcast { root } => (5, Reduction::Sum, root),
            Operation::Send { to } => (6, Reduction::Sum, to),
            Operation::Receive { from } => (7, Reduction::Sum, from),
        };
        code << 56 | (reduction as u64) << 54 | (self.data_type as u64) << 50 | (rank as u64) << COUNT_BITS | self.count
    }

    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        let field = |at: u32, width: u32| bits >> at & ((1 << width) - 1);
        let reduction = *[Reduction::Sum, Reduction::Min, Reduction::Max].get(field(54, 2) as usize)?;
        let rank = field(COUNT_BITS, 10) as usize;
        let operation = match field(56, 3) {
            0 => Operation::Barrier,
            1 => Operation::AllReduce(reduction),
            2 => Operation::ReduceScatter(reduction),
            3 => Operation::AllGather,
            4 => Operation::AllToAll,
            5 => Operation::Broadcast { root: rank },
            6 => Operation::Send { to: rank },
            _ => Operation::Receive { from: rank },
        };
        Some(Self { operation, data_type: *DataType::ALL.get(field(50, 4) as usize)?, count: field(0, COUNT_BITS) })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operation {
            Operation::Barrier => return f.write_str("a barrier"),
            Operation::AllReduce(reduction) => write!(f, "an all-reduce ({reduction})"),
            Operation::ReduceScatter(reduction) => write!(f, "a reduce-scatter ({reduction})"),
            Operation::AllGather => f.write_str("an all-gather"),
            Operation::AllToAll => f.write_str("an all-to-all"),
            Operation::Broadcast { root } => write!(f, "a broadcast from rank {root}"),
            Operation::Send { to } => write!(f, "a send to rank {to}"),
            Operation::Receive { from } => write!(f, "a receive from rank {from}"),
        }?;
        write!(f, " of {} {}{}", self.count, self.data_type, if self.operation.has_blocks() { " a block" } else { "" })
    }
}
