//! One collective operation, and its buffers.

use core::ffi::c_void;

use verbcore_core::group::{DataType, Operation, Reduction, Topology};

use super::{Converted, mistake};
use crate::boundary::{Call, Outcome};

/// An element of one byte. A sum and a maximum are OR, and a minimum is AND.
pub const VERBCORE_TYPE_BOOL: u32 = 1;
/// `int8_t`.
pub const VERBCORE_TYPE_I8: u32 = 2;
/// `int16_t`.
pub const VERBCORE_TYPE_I16: u32 = 3;
/// `int32_t`.
pub const VERBCORE_TYPE_I32: u32 = 4;
/// `int64_t`.
pub const VERBCORE_TYPE_I64: u32 = 5;
/// `uint8_t`.
pub const VERBCORE_TYPE_U8: u32 = 6;
/// `uint16_t`.
pub const VERBCORE_TYPE_U16: u32 = 7;
/// `uint32_t`.
pub const VERBCORE_TYPE_U32: u32 = 8;
/// `uint64_t`.
pub const VERBCORE_TYPE_U64: u32 = 9;
/// IEEE 754 half precision.
pub const VERBCORE_TYPE_F16: u32 = 10;
/// bfloat16: the upper half of a `float`.
pub const VERBCORE_TYPE_BF16: u32 = 11;
/// `float`.
pub const VERBCORE_TYPE_F32: u32 = 12;
/// `double`.
pub const VERBCORE_TYPE_F64: u32 = 13;
/// Two `float`s. They are ordered by the real part, and then by the imaginary one.
pub const VERBCORE_TYPE_COMPLEX64: u32 = 14;
codes!(TYPES: DataType, "data_type is not a VERBCORE_TYPE_*";
    VERBCORE_TYPE_BOOL = Bool, VERBCORE_TYPE_I8 = I8, VERBCORE_TYPE_I16 = I16, VERBCORE_TYPE_I32 = I32,
    VERBCORE_TYPE_I64 = I64, VERBCORE_TYPE_U8 = U8, VERBCORE_TYPE_U16 = U16, VERBCORE_TYPE_U32 = U32,
    VERBCORE_TYPE_U64 = U64, VERBCORE_TYPE_F16 = F16, VERBCORE_TYPE_BF16 = Bf16, VERBCORE_TYPE_F32 = F32,
    VERBCORE_TYPE_F64 = F64, VERBCORE_TYPE_COMPLEX64 = Complex64);

/// The sum. Integers wrap.
pub const VERBCORE_REDUCTION_SUM: u32 = 1;
/// The least. A NaN in any input gives a NaN, and -0 is below +0.
pub const VERBCORE_REDUCTION_MIN: u32 = 2;
/// The greatest, by the same rules.
pub const VERBCORE_REDUCTION_MAX: u32 = 3;
codes!(REDUCTIONS: Reduction, "reduction is not a VERBCORE_REDUCTION_*";
    VERBCORE_REDUCTION_SUM = Sum, VERBCORE_REDUCTION_MIN = Min, VERBCORE_REDUCTION_MAX = Max);

/// Every rank is linked to every other.
pub const VERBCORE_TOPOLOGY_MESH: u32 = 1;
/// Each rank is linked to two neighbours.
pub const VERBCORE_TOPOLOGY_RING: u32 = 2;
codes!(TOPOLOGIES: Topology, "topology is not a VERBCORE_TOPOLOGY_*";
    VERBCORE_TOPOLOGY_MESH = Mesh, VERBCORE_TOPOLOGY_RING = Ring);

/// Ends when every rank has begun it.
pub const VERBCORE_COLLECTIVE_BARRIER: u32 = 1;
/// Every output gets the reduction of all inputs.
pub const VERBCORE_COLLECTIVE_ALL_REDUCE: u32 = 2;
/// Each rank's output gets the reduction of that rank's block of all inputs.
pub const VERBCORE_COLLECTIVE_REDUCE_SCATTER: u32 = 3;
/// Each rank's input becomes that rank's block of every output.
pub const VERBCORE_COLLECTIVE_ALL_GATHER: u32 = 4;
/// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
pub const VERBCORE_COLLECTIVE_ALL_TO_ALL: u32 = 5;
/// Every output gets the root's input.
pub const VERBCORE_COLLECTIVE_BROADCAST: u32 = 6;
/// Sends the input to a neighbour, and ends once that has begun to receive it.
pub const VERBCORE_COLLECTIVE_SEND: u32 = 7;
/// Fills the output with what a neighbour sends.
pub const VERBCORE_COLLECTIVE_RECEIVE: u32 = 8;

/// An operation for `verbcore_team_begin`. Its buffers are as for a `verbcore_group`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_collective {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// NULL if the operation is in place, or has no input.
    pub input: *const c_void,
    /// NULL if it has no output.
    pub output: *mut c_void,
    /// The elements in a block.
    pub count: usize,
    /// A `VERBCORE_COLLECTIVE_*`.
    pub operation: u32,
    /// A `VERBCORE_TYPE_*`. A barrier needs none.
    pub data_type: u32,
    /// For the two that reduce: a `VERBCORE_REDUCTION_*`.
    pub reduction: u32,
    /// The root of a broadcast, or the other side of a send or a receive.
    pub rank: u32,
}
growing!(verbcore_collective: rank);

impl verbcore_collective {
    pub fn convert(&self) -> Converted<Work> {
        let rank = self.rank as usize;
        let operation = match self.operation {
            VERBCORE_COLLECTIVE_BARRIER => Operation::Barrier,
            VERBCORE_COLLECTIVE_ALL_REDUCE => Operation::AllReduce(REDUCTIONS.value(self.reduction)?),
            VERBCORE_COLLECTIVE_REDUCE_SCATTER => Operation::ReduceScatter(REDUCTIONS.value(self.reduction)?),
            VERBCORE_COLLECTIVE_ALL_GATHER => Operation::AllGather,
            VERBCORE_COLLECTIVE_ALL_TO_ALL => Operation::AllToAll,
            VERBCORE_COLLECTIVE_BROADCAST => Operation::Broadcast { root: rank },
            VERBCORE_COLLECTIVE_SEND => Operation::Send { to: rank },
            VERBCORE_COLLECTIVE_RECEIVE => Operation::Receive { from: rank },
            _ => return Err(mistake("operation is not a VERBCORE_COLLECTIVE_*")),
        };
        let data_type = if operation == Operation::Barrier { DataType::U8 } else { TYPES.value(self.data_type)? };
        Ok(Work { operation, data_type, input: self.input, output: self.output, count: self.count })
    }
}

/// An operation on buffers that a C caller has vouched for, until it ends.
#[derive(Clone, Copy)]
pub struct Work {
    pub operation: Operation,
    pub data_type: DataType,
    pub input: *const c_void,
    pub output: *mut c_void,
    pub count: usize,
}

impl Work {
    /// The input, unless it is in place, and the output.
    pub fn buffers<'c>(&self, call: Call<'c>, rank: usize, ranks: usize) -> Outcome<(Option<&'c [u8]>, &'c mut [u8])> {
        let Self { operation, input, output, .. } = *self;
        // A length that overflows is refused as too long.
        let block = self.count.saturating_mul(self.data_type.size());
        let (all, own_offset) = (block.saturating_mul(ranks), block.saturating_mul(rank));
        let (input_length, output_length, is_in_place) = match operation {
            Operation::Barrier => return Ok((None, &mut [])),
            Operation::Send { .. } => return Ok((Some(call.bytes(input, block, "input")?), &mut [])),
            Operation::Receive { .. } => (block, block, true),
            Operation::AllToAll => (all, all, input == output),
            Operation::ReduceScatter(_) => (all, block, input.wrapping_byte_add(own_offset) == output),
            Operation::AllGather => (block, all, input == output.wrapping_byte_add(own_offset)),
            _ => (block, block, input == output),
        };
        if input.is_null() || is_in_place {
            let start = if input_length > output_length && !input.is_null() { input.cast_mut() } else { output };
            return Ok((None, call.buffer(start, input_length.max(output_length), "output")?));
        }
        if input.addr().wrapping_sub(output.addr()) < output_length
            || output.addr().wrapping_sub(input.addr()) < input_length
        {
            return call.check(Err("input and output overlap, but not as they would in place"));
        }
        Ok((Some(call.bytes(input, input_length, "input")?), call.buffer(output, output_length, "output")?))
    }
}
