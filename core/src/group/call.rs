//! What a rank was asked to do, and the tag by which its neighbours check that.

use core::fmt;

use super::{DataType, Reduction};

pub(super) const COUNT_BITS: u32 = 40;
/// From this code on, each operation has one for each reduction.
const FIRST_REDUCING: usize = 11;
/// A tag's bits from here on are not the call's. They are all 0 only in a tag that belongs to no operation.
pub const CALL_BITS: u32 = 59;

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
    /// Sends the input to another rank, and ends once that has begun to receive it. The output is empty.
    Send {
        /// That rank.
        to: usize,
    },
    /// Fills the output with what another rank sends. There is no input.
    Receive {
        /// That rank.
        from: usize,
    },
    /// The root's output gets the reduction of all inputs. The other ranks' outputs are not touched.
    Reduce {
        /// How they are combined.
        reduction: Reduction,
        /// The rank that gets the result.
        root: usize,
    },
    /// Each rank's input becomes that rank's block of the root's output. The other ranks' outputs are not touched.
    Gather {
        /// The rank that gets the blocks.
        root: usize,
    },
    /// Each rank's output gets its block of the root's input.
    Scatter {
        /// The rank that has the blocks. The others' inputs are not looked at.
        root: usize,
    },
    /// An all-gather whose blocks may differ in length. All ranks give the same counts for the output.
    AllGatherV,
    /// An all-to-all whose blocks may differ in length. It has counts for both buffers, and is never in place.
    AllToAllV,
    /// The all-gather with which ranks choose their new groups.
    #[doc(hidden)]
    Split,
}

impl Operation {
    /// Whether a buffer has blocks that are all of one length.
    pub(super) const fn has_equal_blocks(self) -> bool {
        use Operation::{AllGather, AllToAll, Gather, ReduceScatter, Scatter, Split};
        matches!(self, ReduceScatter(_) | AllGather | AllToAll | Gather { .. } | Scatter { .. } | Split)
    }

    /// How it combines elements, if it does.
    pub const fn reduction(self) -> Option<Reduction> {
        match self {
            Self::AllReduce(reduction) | Self::ReduceScatter(reduction) | Self::Reduce { reduction, .. } => {
                Some(reduction)
            }
            _ => None,
        }
    }

    /// Its root, or the other side of a send or a receive.
    pub const fn rank(self) -> Option<usize> {
        match self {
            Self::Broadcast { root } | Self::Reduce { root, .. } | Self::Gather { root } | Self::Scatter { root } => {
                Some(root)
            }
            Self::Send { to: peer } | Self::Receive { from: peer } => Some(peer),
            _ => None,
        }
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
    /// The elements in a block, or in the whole buffer if the operation has no blocks. For an all-to-all-v it is
    /// the block between two ranks, and for an all-gather-v a digest of the counts.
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
        let reducing = |kind: usize, reduction| FIRST_REDUCING + kind * Reduction::ALL.len() + reduction as usize;
        let code = match self.operation {
            Operation::Barrier => 0,
            Operation::AllGather => 1,
            Operation::AllToAll => 2,
            Operation::Broadcast { .. } => 3,
            Operation::Send { .. } => 4,
            Operation::Receive { .. } => 5,
            Operation::Gather { .. } => 6,
            Operation::Scatter { .. } => 7,
            Operation::AllGatherV => 8,
            Operation::AllToAllV => 9,
            Operation::Split => 10,
            Operation::AllReduce(reduction) => reducing(0, reduction),
            Operation::ReduceScatter(reduction) => reducing(1, reduction),
            Operation::Reduce { reduction, .. } => reducing(2, reduction),
        };
        let rank = self.operation.rank().unwrap_or(0) as u64;
        (code as u64) << 54 | (self.data_type as u64) << 50 | rank << COUNT_BITS | self.count
    }

    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        let field = |at: u32, width: u32| bits >> at & ((1 << width) - 1);
        let rank = field(COUNT_BITS, 10) as usize;
        let operation = match field(54, 5) as usize {
            0 => Operation::Barrier,
            1 => Operation::AllGather,
            2 => Operation::AllToAll,
            3 => Operation::Broadcast { root: rank },
            4 => Operation::Send { to: rank },
            5 => Operation::Receive { from: rank },
            6 => Operation::Gather { root: rank },
            7 => Operation::Scatter { root: rank },
            8 => Operation::AllGatherV,
            9 => Operation::AllToAllV,
            10 => Operation::Split,
            code => {
                let (place, rules) = (code - FIRST_REDUCING, Reduction::ALL);
                let reduction = rules[place % rules.len()];
                let reduce = Operation::Reduce { reduction, root: rank };
                *[Operation::AllReduce(reduction), Operation::ReduceScatter(reduction), reduce]
                    .get(place / rules.len())?
            }
        };
        Some(Self { operation, data_type: *DataType::ALL.get(field(50, 4) as usize)?, count: field(0, COUNT_BITS) })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { data_type, count, .. } = self;
        match self.operation {
            Operation::Barrier => return f.write_str("a barrier"),
            Operation::AllReduce(reduction) => write!(f, "an all-reduce ({reduction})"),
            Operation::ReduceScatter(reduction) => write!(f, "a reduce-scatter ({reduction})"),
            Operation::AllGather => f.write_str("an all-gather"),
            Operation::AllToAll => f.write_str("an all-to-all"),
            Operation::Broadcast { root } => write!(f, "a broadcast from rank {root}"),
            Operation::Send { to } => write!(f, "a send to rank {to}"),
            Operation::Receive { from } => write!(f, "a receive from rank {from}"),
            Operation::Reduce { reduction, root } => write!(f, "a reduce ({reduction}) to rank {root}"),
            Operation::Gather { root } => write!(f, "a gather to rank {root}"),
            Operation::Scatter { root } => write!(f, "a scatter from rank {root}"),
            Operation::AllGatherV => {
                return write!(f, "an all-gather-v of {data_type} whose counts have the digest {count:x}");
            }
            Operation::AllToAllV => return write!(f, "an all-to-all-v with {count} {data_type} between the two"),
            Operation::Split => return f.write_str("a split"),
        }?;
        write!(f, " of {count} {data_type}{}", if self.operation.has_equal_blocks() { " a block" } else { "" })
    }
}
