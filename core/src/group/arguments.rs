//! Checks the arguments of an operation.

use super::call::COUNT_BITS;
use super::{Call, DataType, GroupError, Operation, Result, Shape};

impl Call {
    /// Checks the lengths of the buffers, in bytes, and returns the call with the larger one's length.
    pub(super) fn new(
        shape: &Shape,
        operation: Operation,
        data_type: DataType,
        (input, output): (Option<usize>, usize),
    ) -> Result<(Self, usize)> {
        let times_size = |length: usize| length.checked_mul(shape.size());
        let (whole, fits, rule) = match (operation, input) {
            (Operation::Barrier, _) => (0, input.unwrap_or(0) == 0 && output == 0, "a barrier has no data"),
            (Operation::Send { .. }, _) => {
                (input.unwrap_or(0), input.is_some() && output == 0, "a send has an input and no output")
            }
            (Operation::Receive { .. }, _) => (output, input.is_none(), "a receive has no input"),
            (_, None) => (output, true, ""),
            (Operation::Broadcast { root }, _) if root != shape.rank() => (output, true, ""),
            (Operation::AllGather, Some(input)) => {
                (output, times_size(input) == Some(output), "an all-gather's output must hold one input for each rank")
            }
            (Operation::ReduceScatter(_), Some(input)) => (
                input,
                times_size(output) == Some(input),
                "a reduce-scatter's input must hold one output for each rank",
            ),
            (_, Some(input)) => (output, input == output, "the input and the output must have the same length"),
        };
        let unit = data_type.size() * if operation.has_blocks() { shape.size() } else { 1 };
        let count = (whole / unit) as u64;
        let mistake = match operation {
            _ if !fits => rule,
            _ if whole % data_type.size() != 0 => "a buffer must hold a whole number of elements",
            _ if whole % unit != 0 => "the buffer must divide into one equal block for each rank",
            _ if count >> COUNT_BITS != 0 => "an operation has fewer than 2^40 elements; split it",
            Operation::Broadcast { root } if root >= shape.size() => "the root must be below the size of the group",
            Operation::Send { to: peer } | Operation::Receive { from: peer } if !shape.is_neighbour(peer) => {
                "the other side of a send or receive must be another rank of the group, and in a ring a neighbour"
            }
            Operation::Barrier => return Ok((Self { operation, data_type: DataType::U8, count }, whole)),
            _ => return Ok((Self { operation, data_type, count }, whole)),
        };
        Err(GroupError::Misuse(mistake))
    }
}
