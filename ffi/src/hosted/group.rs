//! Collective operations.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use verbcore::group::{DataType, DeviceFile, Launch, Operation, Reduction, Topology};
use verbcore::{Canceller, Group};

use super::handles::Hosted;
use super::options::verbcore_options;
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::overlay;

/// One rank of a job. All ranks make the same collective calls in the same order, and get the same bits. A
/// failure ends the group on every rank, with its first cause.
///
/// A block is `count` elements. An operation is in place if its input is NULL, or is where it would be in place.
/// Otherwise input and output must not overlap.
pub struct verbcore_group(());

/// The types of elements. A complex number is two `float`s.
pub const VERBCORE_TYPE_BOOL: u32 = 1;
pub const VERBCORE_TYPE_I8: u32 = 2;
pub const VERBCORE_TYPE_I16: u32 = 3;
pub const VERBCORE_TYPE_I32: u32 = 4;
pub const VERBCORE_TYPE_I64: u32 = 5;
pub const VERBCORE_TYPE_U8: u32 = 6;
pub const VERBCORE_TYPE_U16: u32 = 7;
pub const VERBCORE_TYPE_U32: u32 = 8;
pub const VERBCORE_TYPE_U64: u32 = 9;
pub const VERBCORE_TYPE_F16: u32 = 10;
pub const VERBCORE_TYPE_BF16: u32 = 11;
pub const VERBCORE_TYPE_F32: u32 = 12;
pub const VERBCORE_TYPE_F64: u32 = 13;
pub const VERBCORE_TYPE_COMPLEX64: u32 = 14;
codes!(TYPES: DataType, "data_type is not a VERBCORE_TYPE_*";
    VERBCORE_TYPE_BOOL = Bool, VERBCORE_TYPE_I8 = I8, VERBCORE_TYPE_I16 = I16, VERBCORE_TYPE_I32 = I32,
    VERBCORE_TYPE_I64 = I64, VERBCORE_TYPE_U8 = U8, VERBCORE_TYPE_U16 = U16, VERBCORE_TYPE_U32 = U32,
    VERBCORE_TYPE_U64 = U64, VERBCORE_TYPE_F16 = F16, VERBCORE_TYPE_BF16 = Bf16, VERBCORE_TYPE_F32 = F32,
    VERBCORE_TYPE_F64 = F64, VERBCORE_TYPE_COMPLEX64 = Complex64);

/// The reductions.
pub const VERBCORE_SUM: u32 = 1;
pub const VERBCORE_MIN: u32 = 2;
pub const VERBCORE_MAX: u32 = 3;
codes!(REDUCTIONS: Reduction, "reduction is not VERBCORE_SUM, VERBCORE_MIN or VERBCORE_MAX";
    VERBCORE_SUM = Sum, VERBCORE_MIN = Min, VERBCORE_MAX = Max);

/// Every rank is linked to every other.
pub const VERBCORE_MESH: u32 = 1;
/// Each rank is linked to two neighbours.
pub const VERBCORE_RING: u32 = 2;
codes!(TOPOLOGIES: Topology, "topology is not VERBCORE_MESH or VERBCORE_RING"; VERBCORE_MESH = Mesh, VERBCORE_RING = Ring);

/// What a launcher tells a rank. All but `rank` must be the same on every rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_launch {
    pub size: usize,
    /// "HOST[:PORT]", where rank 0 listens.
    pub coordinator: *const c_char,
    /// Optional: the path of a device file in JACCL's format.
    pub device_file: *const c_char,
    /// From 0.
    pub rank: u32,
    /// At most 1,024.
    pub ranks: u32,
    /// `VERBCORE_MESH` or `VERBCORE_RING`. Default: a mesh, if the cables allow one and the ranks are few.
    pub topology: u32,
}
growing!(verbcore_launch);

struct OpenGroup {
    canceller: Canceller,
    /// It is empty once it is closing.
    group: Mutex<Option<Group>>,
}

impl Hosted for OpenGroup {
    type Opaque = verbcore_group;
    const NAME: &str = "group";
}

/// Which of an operation's buffers have a block for each rank.
#[derive(PartialEq)]
enum Blocks {
    Neither,
    Input,
    Output,
    Both,
}

fn with_group<T>(
    call: Call<'_>,
    group: *mut verbcore_group,
    work: impl FnOnce(&mut Group) -> Outcome<T>,
) -> Outcome<T> {
    let own = call.hosted::<OpenGroup>(group)?;
    work(call.alone(&*own, own.group.try_lock())?.as_mut().ok_or_else(|| call.stale(OpenGroup::NAME))?)
}

fn read_launch(call: Call<'_>, launch: *const verbcore_launch) -> Outcome<Launch> {
    let own = call.growing(launch, "launch")?;
    let mut launch =
        Launch::new(own.rank as usize, own.ranks as usize, call.text(own.coordinator, "launch->coordinator")?);
    launch.devices =
        call.check(call.optional_text(own.device_file, "launch->device_file")?.map(DeviceFile::read).transpose())?;
    overlay(&mut launch.topology, call.check(TOPOLOGIES.optional(own.topology))?);
    Ok(launch)
}

fn run(
    call: Call<'_>,
    group: *mut verbcore_group,
    operation: Operation,
    data_type: u32,
    (input, output): (*const c_void, *mut c_void),
    count: usize,
    blocks: Blocks,
) -> Outcome {
    let data_type = call.check(TYPES.value(data_type))?;
    with_group(call, group, |group| {
        // A length that overflows is refused as too long.
        let block = count.saturating_mul(data_type.size());
        let (all, own_offset) = (block.saturating_mul(group.size()), block.saturating_mul(group.rank()));
        let (input_length, output_length, is_in_place) = match blocks {
            Blocks::Neither => (block, block, input == output),
            Blocks::Both => (all, all, input == output),
            Blocks::Input => (all, block, input.wrapping_byte_add(own_offset) == output),
            Blocks::Output => (block, all, input == output.wrapping_byte_add(own_offset)),
        };
        if input.is_null() || is_in_place {
            let start = if blocks == Blocks::Input && !input.is_null() { input.cast_mut() } else { output };
            let data = call.buffer(start, input_length.max(output_length), "output")?;
            return call.check(group.run(operation, data_type, None, data));
        }
        if input.addr().wrapping_sub(output.addr()) < output_length
            || output.addr().wrapping_sub(input.addr()) < input_length
        {
            return call.check(Err("input and output overlap, but not as they would in place"));
        }
        let (input, output) =
            (call.bytes(input, input_length, "input")?, call.buffer(output, output_length, "output")?);
        call.check(group.run(operation, data_type, Some(input), output))
    })
}

/// Meets the other ranks, and connects to its neighbours. If `launch` is NULL, it reads the variables of JACCL,
/// torchrun, mpirun or Slurm.
///
/// Ownership: the caller closes it, before the process exits. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_join(
    launch: *const verbcore_launch,
    options: *const verbcore_options,
    group: *mut *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (options, group) = (verbcore_options::read(call, options)?, call.out(group, "group")?);
        let launch = if launch.is_null() { call.check(Launch::from_env())? } else { read_launch(call, launch)? };
        let joined = call.check(Group::join(&launch, &options))?;
        call.give(OpenGroup { canceller: joined.canceller(), group: Mutex::new(Some(joined)) })
            .map(|handle| group.put(handle))
    })
}

/// Which rank this is, and how many there are.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_query(
    group: *mut verbcore_group,
    rank: *mut u32,
    ranks: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (rank, ranks) = (call.out(rank, "rank")?, call.out(ranks, "ranks")?);
        with_group(call, group, |its| {
            rank.put(its.rank() as u32);
            ranks.put(its.size() as u32);
            Ok(())
        })
    })
}

/// Waits until every rank has called it.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_barrier(
    group: *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_group(call, group, |its| call.check(its.barrier())))
}

/// Every rank's output gets the reduction of all inputs. Each is one block.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_all_reduce(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    reduction: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let reduction = call.check(REDUCTIONS.value(reduction))?;
        run(call, group, Operation::AllReduce(reduction), data_type, (input, output), count, Blocks::Neither)
    })
}

/// The input has a block for each rank, and the output gets the reduction of this rank's. With a NULL input,
/// `output` has all the blocks, and the result replaces this rank's.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_reduce_scatter(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    reduction: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let reduction = call.check(REDUCTIONS.value(reduction))?;
        run(call, group, Operation::ReduceScatter(reduction), data_type, (input, output), count, Blocks::Input)
    })
}

/// The input is one block, and becomes this rank's block of every output.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_all_gather(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| run(call, group, Operation::AllGather, data_type, (input, output), count, Blocks::Output))
}

/// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_all_to_all(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| run(call, group, Operation::AllToAll, data_type, (input, output), count, Blocks::Both))
}

/// Every rank's output gets the root's input. Each is one block.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_broadcast(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    root: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        run(
            call,
            group,
            Operation::Broadcast { root: root as usize },
            data_type,
            (input, output),
            count,
            Blocks::Neither,
        )
    })
}

/// Sends one block to a neighbour. It returns once that has begun to receive it.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_send(
    group: *mut verbcore_group,
    input: *const c_void,
    count: usize,
    data_type: u32,
    to: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (operation, data_type) = (Operation::Send { to: to as usize }, call.check(TYPES.value(data_type))?);
        let input = call.bytes(input, count.saturating_mul(data_type.size()), "input")?;
        with_group(call, group, |its| call.check(its.run(operation, data_type, Some(input), &mut [])))
    })
}

/// Fills one block with what a neighbour sends, which must have the same type and count.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_receive(
    group: *mut verbcore_group,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    from: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        run(
            call,
            group,
            Operation::Receive { from: from as usize },
            data_type,
            (ptr::null(), output),
            count,
            Blocks::Neither,
        )
    })
}

/// Sets how long an operation waits for live ranks while no byte moves. Default: 10 minutes.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_set_timeout(
    group: *mut verbcore_group,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_group(call, group, |its| {
            its.set_timeout(Duration::from_nanos(timeout));
            Ok(())
        })
    })
}

/// Ends an operation on another thread, or else the next one. That ends the group.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_cancel(
    group: *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.hosted::<OpenGroup>(group).map(|own| own.canceller.cancel()))
}

/// Leaves the group. It succeeds when the neighbours have all that this rank sent.
///
/// Ownership: whatever it returns, the pointer is stale. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_close(
    group: *mut verbcore_group,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.take_back::<OpenGroup>(group)?;
        let left = call.alone(&*own, own.group.try_lock())?.take();
        call.check(left.map_or(Ok(()), Group::close))
    })
}
