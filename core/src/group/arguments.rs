//! Checks the arguments of an operation.

use core::ops::Range;

use super::call::COUNT_BITS;
use super::schedule::Plan;
use super::{Call, DataType, GroupError, Operation, Result, Shape};

/// Where each rank's block ends, in elements, if their lengths may differ. Otherwise it is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blocks<'a> {
    /// Those of an all-to-all-v's input.
    pub input: &'a [usize],
    /// Those of the output.
    pub output: &'a [usize],
}

impl Blocks<'_> {
    /// The ends of blocks that have these counts. One that overflows fits no buffer.
    pub fn ends(counts: &[usize]) -> impl Iterator<Item = usize> {
        counts.iter().scan(0usize, |end, count| {
            *end = end.saturating_add(*count);
            Some(*end)
        })
    }
}

/// The elements of a rank's block.
pub(super) fn block_of(ends: &[usize], rank: usize) -> Range<usize> {
    rank.checked_sub(1).map_or(0, |before| ends[before])..ends[rank]
}

/// An operation, and all that is known of its buffers.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// What to do.
    pub operation: Operation,
    /// The type of the data.
    pub data_type: DataType,
    /// The bytes of the input, unless it is in place, and of the output.
    pub lengths: (Option<usize>, usize),
    /// Their blocks.
    pub blocks: Blocks<'a>,
}

impl Request<'_> {
    #[inline]
    pub(super) fn plan(&self, shape: &Shape, segment: usize) -> Result<Plan> {
        let (Self { operation, data_type, blocks, .. }, size) = (*self, shape.size());
        let has_counts =
            [operation == Operation::AllToAllV, matches!(operation, Operation::AllToAllV | Operation::AllGatherV)];
        if [blocks.input.len(), blocks.output.len()] != has_counts.map(|has| usize::from(has) * size) {
            return Err(GroupError::Misuse(if has_counts[1] {
                "the counts must have one entry for each rank; an all-gather-v has them only for its output"
            } else {
                "only an all-gather-v and an all-to-all-v have counts"
            }));
        }
        let whole = self.whole(shape).map_err(GroupError::Misuse)?;
        let unit = data_type.size() * if operation.has_equal_blocks() { size } else { 1 };
        let count = (whole / unit) as u64;
        let mistake = match (operation, operation.rank()) {
            _ if whole % data_type.size() != 0 => "a buffer must hold a whole number of elements",
            _ if whole % unit != 0 => "the buffer must divide into one equal block for each rank",
            _ if count >> COUNT_BITS != 0 => "an operation has fewer than 2^40 elements; split it",
            (Operation::Send { .. } | Operation::Receive { .. }, Some(peer))
                if peer >= size || peer == shape.rank() =>
            {
                "the other side of a send or receive must be another rank of the group"
            }
            (_, Some(root)) if root >= size => "the root must be below the size of the group",
            _ => {
                let (count, longest) = match operation {
                    Operation::AllGatherV => {
                        let lengths = (0..size).map(|rank| block_of(blocks.output, rank).len());
                        (digest(blocks.output), lengths.max().unwrap_or(0))
                    }
                    _ => (count, (whole / data_type.size()).div_ceil(size)),
                };
                let data_type = if operation == Operation::Barrier { DataType::U8 } else { data_type };
                return Ok(Plan {
                    call: Call { operation, data_type, count },
                    operation: if operation == Operation::Split { Operation::AllGather } else { operation },
                    whole,
                    longest: longest * data_type.size(),
                    is_in_place: self.lengths.0.is_none(),
                    segment,
                });
            }
        };
        Err(GroupError::Misuse(mistake))
    }

    /// The bytes of the larger buffer, as the root has it.
    #[inline]
    fn whole(&self, shape: &Shape) -> core::result::Result<usize, &'static str> {
        let (Self { operation, lengths: (input, output), blocks, .. }, rank) = (*self, shape.rank());
        let times_size = |length: usize| length.saturating_mul(shape.size());
        let bytes = |elements: usize| elements.saturating_mul(self.data_type.size());
        let fill = |ends: &[usize], length| ends.is_sorted() && ends.last().map(|end| bytes(*end)) == Some(length);
        let own = |ends| bytes(block_of(ends, rank).len());
        let (whole, fits, rule) = match (operation, input) {
            (Operation::Barrier, _) => (0, input.unwrap_or(0) == 0 && output == 0, "a barrier has no data"),
            (Operation::Send { .. }, _) => {
                (input.unwrap_or(0), input.is_some() && output == 0, "a send has an input and no output")
            }
            (Operation::Receive { .. }, _) => (output, input.is_none(), "a receive has no input"),
            (Operation::AllGatherV | Operation::AllToAllV, _) if !fill(blocks.output, output) => {
                (0, false, "the output's counts must add up to its length")
            }
            (Operation::AllToAllV, None) => (0, false, "an all-to-all-v cannot be in place; give it an input"),
            (Operation::AllToAllV, Some(input)) if !fill(blocks.input, input) => {
                (0, false, "the input's counts must add up to its length")
            }
            (Operation::AllToAllV, Some(input)) => (
                input.max(output),
                own(blocks.input) == own(blocks.output),
                "a rank's own block must have the same count in the input and in the output",
            ),
            (_, None) => (output, true, ""),
            (Operation::AllGatherV, Some(input)) => {
                (output, input == own(blocks.output), "an all-gather-v's input must have this rank's count")
            }
            (Operation::Broadcast { root }, _) if root != rank => (output, true, ""),
            (Operation::Reduce { root, .. }, Some(input)) if root != rank => (input, true, ""),
            (Operation::Gather { root }, Some(input)) if root != rank => (times_size(input), true, ""),
            (Operation::Scatter { root }, _) if root != rank => (times_size(output), true, ""),
            (Operation::AllGather | Operation::Gather { .. } | Operation::Split, Some(input)) => {
                (output, times_size(input) == output, "a gather's output must hold one input for each rank")
            }
            (Operation::ReduceScatter(_) | Operation::Scatter { .. }, Some(input)) => {
                (input, times_size(output) == input, "a scatter's input must hold one output for each rank")
            }
            (_, Some(input)) => (output, input == output, "the input and the output must have the same length"),
        };
        if fits { Ok(whole) } else { Err(rule) }
    }
}

/// It stands for all the counts in a tag. Each step is one-to-one, so a single wrong end always shows.
fn digest(ends: &[usize]) -> u64 {
    const MASK: u64 = (1 << COUNT_BITS) - 1;
    ends.iter().fold(0, |digest, end| {
        let mixed = (digest ^ *end as u64).wrapping_mul(0x9e_3779_b97f) & MASK;
        mixed ^ mixed >> (COUNT_BITS / 2)
    })
}
