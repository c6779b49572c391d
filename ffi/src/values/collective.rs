//! One collective operation, and its buffers.

use core::ffi::c_void;

use verbcore_core::group::{Blocks, DataType, Operation, Reduction, Topology};

use super::{Converted, mistake};
use crate::boundary::{Call, Outcome};

/// An element of one byte. A sum, an average and a maximum are OR, and a product and a minimum are AND.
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
/// The product. Integers wrap.
pub const VERBCORE_REDUCTION_PRODUCT: u32 = 4;
/// The sum, divided by the number of ranks. Integers are rounded towards zero, or fail if a partial sum overflows.
pub const VERBCORE_REDUCTION_AVERAGE: u32 = 5;
codes!(REDUCTIONS: Reduction, "reduction is not a VERBCORE_REDUCTION_*";
    VERBCORE_REDUCTION_SUM = Sum, VERBCORE_REDUCTION_MIN = Min, VERBCORE_REDUCTION_MAX = Max,
    VERBCORE_REDUCTION_PRODUCT = Product, VERBCORE_REDUCTION_AVERAGE = Average);

/// Every rank is linked to every other.
pub const VERBCORE_TOPOLOGY_MESH: u32 = 1;
/// Each rank is linked to two neighbours.
pub const VERBCORE_TOPOLOGY_RING: u32 = 2;
/// A ring on a network that lets any two ranks connect, with further links made on demand. A team cannot have it.
pub const VERBCORE_TOPOLOGY_SWITCHED: u32 = 3;
codes!(TOPOLOGIES: Topology, "topology is not a VERBCORE_TOPOLOGY_*";
    VERBCORE_TOPOLOGY_MESH = Mesh, VERBCORE_TOPOLOGY_RING = Ring, VERBCORE_TOPOLOGY_SWITCHED = Switched);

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
/// Sends the input to another rank, and ends once that has begun to receive it.
pub const VERBCORE_COLLECTIVE_SEND: u32 = 7;
/// Fills the output with what another rank sends.
pub const VERBCORE_COLLECTIVE_RECEIVE: u32 = 8;
/// The root's output gets the reduction of all inputs.
pub const VERBCORE_COLLECTIVE_REDUCE: u32 = 9;
/// Each rank's input becomes that rank's block of the root's output.
pub const VERBCORE_COLLECTIVE_GATHER: u32 = 10;
/// Each rank's output gets its block of the root's input.
pub const VERBCORE_COLLECTIVE_SCATTER: u32 = 11;
/// An all-gather whose blocks have the lengths in `output_counts`.
pub const VERBCORE_COLLECTIVE_ALL_GATHER_V: u32 = 12;
/// An all-to-all whose blocks have the lengths in `input_counts` and `output_counts`.
pub const VERBCORE_COLLECTIVE_ALL_TO_ALL_V: u32 = 13;

/// An operation for `verbcore_team_begin` or `verbcore_group_start`. Its buffers are as for the group's function of that name.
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
    /// For the three that reduce: a `VERBCORE_REDUCTION_*`.
    pub reduction: u32,
    /// The root, or the other side of a send or a receive.
    pub rank: u32,
    /// For an all-to-all-v: the elements in each rank's block of the input.
    pub input_counts: *const usize,
    /// For an all-gather-v or an all-to-all-v: the same of the output.
    pub output_counts: *const usize,
}
growing!(verbcore_collective: rank);

impl verbcore_collective {
    fn operation(&self) -> Converted<(Operation, DataType)> {
        let (root, reduction) = (self.rank as usize, || REDUCTIONS.value(self.reduction));
        let operation = match self.operation {
            VERBCORE_COLLECTIVE_BARRIER => return Ok((Operation::Barrier, DataType::U8)),
            VERBCORE_COLLECTIVE_ALL_REDUCE => Operation::AllReduce(reduction()?),
            VERBCORE_COLLECTIVE_REDUCE_SCATTER => Operation::ReduceScatter(reduction()?),
            VERBCORE_COLLECTIVE_ALL_GATHER => Operation::AllGather,
            VERBCORE_COLLECTIVE_ALL_TO_ALL => Operation::AllToAll,
            VERBCORE_COLLECTIVE_BROADCAST => Operation::Broadcast { root },
            VERBCORE_COLLECTIVE_SEND => Operation::Send { to: root },
            VERBCORE_COLLECTIVE_RECEIVE => Operation::Receive { from: root },
            VERBCORE_COLLECTIVE_REDUCE => Operation::Reduce { reduction: reduction()?, root },
            VERBCORE_COLLECTIVE_GATHER => Operation::Gather { root },
            VERBCORE_COLLECTIVE_SCATTER => Operation::Scatter { root },
            VERBCORE_COLLECTIVE_ALL_GATHER_V => Operation::AllGatherV,
            VERBCORE_COLLECTIVE_ALL_TO_ALL_V => Operation::AllToAllV,
            _ => return Err(mistake("operation is not a VERBCORE_COLLECTIVE_*")),
        };
        Ok((operation, TYPES.value(self.data_type)?))
    }

    /// Also returns the counts of the input and of the output, which are empty where the operation has none.
    pub fn convert<'c>(&self, call: Call<'c>, rank: usize, ranks: usize) -> Outcome<(Work, [&'c [usize]; 2])> {
        let ((operation, data_type), Self { input, output, .. }) = (call.check(self.operation())?, *self);
        let counts = |start, is_used, name| call.list(start, if is_used { ranks } else { 0 }, name);
        let (to_all, gathers) = (operation == Operation::AllToAllV, operation == Operation::AllGatherV);
        let counts = [
            counts(self.input_counts, to_all, "input_counts")?,
            counts(self.output_counts, to_all || gathers, "output_counts")?,
        ];
        // A length that overflows is refused as too long.
        let bytes = |counts: &[usize]| Blocks::ends(counts).last().unwrap_or(0).saturating_mul(data_type.size());
        let block = bytes(&[self.count]);
        let (all, own_offset) = (block.saturating_mul(ranks), block.saturating_mul(rank));
        let is_root = operation.rank() == Some(rank);
        let apart = |input_length, output_length| (input_length, output_length, false);
        // With a NULL input, it is in place.
        let either = |input_length, output_length, is_own| (input_length, output_length, is_own || input.is_null());
        let (input_length, output_length, is_in_place) = match operation {
            Operation::Barrier => (0, 0, true),
            Operation::Send { .. } => apart(block, 0),
            Operation::Receive { .. } => (block, block, true),
            Operation::Reduce { .. } | Operation::Gather { .. } if !is_root && !input.is_null() => apart(block, 0),
            Operation::Scatter { .. } if !is_root => apart(0, block),
            Operation::AllToAllV => apart(bytes(counts[0]), bytes(counts[1])),
            Operation::AllToAll => either(all, all, input == output),
            Operation::ReduceScatter(_) | Operation::Scatter { .. } => {
                either(all, block, input.wrapping_byte_add(own_offset) == output)
            }
            Operation::AllGather | Operation::Gather { .. } => {
                either(block, all, input == output.wrapping_byte_add(own_offset))
            }
            Operation::AllGatherV => {
                let own = output.wrapping_byte_add(bytes(&counts[1][..rank]));
                either(bytes(&counts[1][rank..=rank]), bytes(counts[1]), input == own)
            }
            _ => either(block, block, input == output),
        };
        let work = if is_in_place {
            let start = if input_length > output_length && !input.is_null() { input.cast_mut() } else { output };
            Work { operation, data_type, input: None, output: (start, input_length.max(output_length)) }
        } else {
            Work { operation, data_type, input: Some((input, input_length)), output: (output, output_length) }
        };
        if !is_in_place && overlap((input, input_length), (output, output_length)) {
            return call.check(Err("input and output overlap, but not as they would in place"));
        }
        Ok((work, counts))
    }
}

/// Each is a start and a length. NULL is refused elsewhere.
pub fn overlap(input: (*const c_void, usize), output: (*mut c_void, usize)) -> bool {
    let (one, other) = (input.0.addr(), output.0.addr());
    let are_real = one.min(other).min(input.1).min(output.1) > 0;
    are_real && (one.wrapping_sub(other) < output.1 || other.wrapping_sub(one) < input.1)
}

/// An operation on buffers that a C caller has vouched for, until it ends. Each is a start and a length.
#[derive(Clone, Copy)]
pub struct Work {
    pub operation: Operation,
    pub data_type: DataType,
    /// `None` if it is in place.
    pub input: Option<(*const c_void, usize)>,
    pub output: (*mut c_void, usize),
}

impl Work {
    /// The input, unless it is in place, and the output.
    pub fn buffers<'c>(&self, call: Call<'c>) -> Outcome<(Option<&'c [u8]>, &'c mut [u8])> {
        let input = self.input.map(|(start, length)| call.bytes(start, length, "input")).transpose()?;
        Ok((input, call.buffer(self.output.0, self.output.1, "output")?))
    }
}
