//! The operations of a group that return at their end.

use std::ffi::c_void;
use std::ptr;

use verbcore::group::Counts;

use super::group::{operate, verbcore_group};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::collective::{
    TYPES, VERBCORE_COLLECTIVE_ALL_GATHER, VERBCORE_COLLECTIVE_ALL_GATHER_V, VERBCORE_COLLECTIVE_ALL_REDUCE,
    VERBCORE_COLLECTIVE_ALL_TO_ALL, VERBCORE_COLLECTIVE_ALL_TO_ALL_V, VERBCORE_COLLECTIVE_BARRIER,
    VERBCORE_COLLECTIVE_BROADCAST, VERBCORE_COLLECTIVE_GATHER, VERBCORE_COLLECTIVE_RECEIVE, VERBCORE_COLLECTIVE_REDUCE,
    VERBCORE_COLLECTIVE_REDUCE_SCATTER, VERBCORE_COLLECTIVE_SCATTER, VERBCORE_COLLECTIVE_SEND, overlap,
    verbcore_collective,
};

const fn collective(
    operation: u32,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
) -> verbcore_collective {
    let (size, input_counts, output_counts) = (size_of::<verbcore_collective>(), ptr::null(), ptr::null());
    verbcore_collective {
        size,
        input,
        output,
        count,
        operation,
        data_type,
        reduction: 0,
        rank: 0,
        input_counts,
        output_counts,
    }
}

fn run(call: Call<'_>, group: *mut verbcore_group, collective: verbcore_collective) -> Outcome {
    operate(call, group, |group| {
        let (work, [input, output]) =
            collective.convert(call, group.rank(), group.size()).inspect_err(|_| group.refuse())?;
        let (counts, (input, output)) = (Counts { input, output }, work.buffers(call).inspect_err(|_| group.refuse())?);
        call.check(group.run_v(work.operation, work.data_type, counts, input, output))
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
    enter(error, |call| run(call, group, collective(VERBCORE_COLLECTIVE_BARRIER, ptr::null(), ptr::null_mut(), 0, 0)))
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
    let collective = collective(VERBCORE_COLLECTIVE_ALL_REDUCE, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { reduction, ..collective }))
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
    let collective = collective(VERBCORE_COLLECTIVE_REDUCE_SCATTER, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { reduction, ..collective }))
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
    enter(error, |call| run(call, group, collective(VERBCORE_COLLECTIVE_ALL_GATHER, input, output, count, data_type)))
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
    enter(error, |call| run(call, group, collective(VERBCORE_COLLECTIVE_ALL_TO_ALL, input, output, count, data_type)))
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
    let collective = collective(VERBCORE_COLLECTIVE_BROADCAST, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { rank: root, ..collective }))
}

/// Sends one block to any other rank. It returns once that has begun to receive it.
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
    let collective = collective(VERBCORE_COLLECTIVE_SEND, input, ptr::null_mut(), count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { rank: to, ..collective }))
}

/// Fills one block with what another rank sends, which must have the same type and count.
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
    let collective = collective(VERBCORE_COLLECTIVE_RECEIVE, ptr::null(), output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { rank: from, ..collective }))
}

/// The root's output gets the reduction of all inputs. Each is one block. Any other rank's output is not written, and
/// may be NULL unless it is the input.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_reduce(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    reduction: u32,
    root: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    let collective = collective(VERBCORE_COLLECTIVE_REDUCE, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { reduction, rank: root, ..collective }))
}

/// The input is one block, and becomes this rank's block of the root's output. Any other rank's output is not written,
/// and may be NULL unless it holds the input.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_gather(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    root: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    let collective = collective(VERBCORE_COLLECTIVE_GATHER, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { rank: root, ..collective }))
}

/// The root's input has a block for each rank, and the output gets this rank's. Any other rank's input is ignored.
/// With a NULL input, the root's output has all the blocks, and does not change.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_scatter(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: u32,
    root: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    let collective = collective(VERBCORE_COLLECTIVE_SCATTER, input, output, count, data_type);
    enter(error, |call| run(call, group, verbcore_collective { rank: root, ..collective }))
}

/// An all-gather in which the input of rank `i` has `counts[i]` elements. All ranks give the same counts.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_all_gather_v(
    group: *mut verbcore_group,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    data_type: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    let collective = collective(VERBCORE_COLLECTIVE_ALL_GATHER_V, input, output, 0, data_type);
    enter(error, |call| run(call, group, verbcore_collective { output_counts: counts, ..collective }))
}

/// An all-to-all in which this rank sends `input_counts[j]` elements to rank `j`, and gets `output_counts[j]` from it.
/// The blocks lie end to end. It is never in place.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_all_to_all_v(
    group: *mut verbcore_group,
    input: *const c_void,
    input_counts: *const usize,
    output: *mut c_void,
    output_counts: *const usize,
    data_type: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    let collective = collective(VERBCORE_COLLECTIVE_ALL_TO_ALL_V, input, output, 0, data_type);
    enter(error, |call| run(call, group, verbcore_collective { input_counts, output_counts, ..collective }))
}

/// A send and a receive at once, so ranks that all call it do not wait for each other. The buffers must not overlap.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_send_receive(
    group: *mut verbcore_group,
    input: *const c_void,
    input_count: usize,
    to: u32,
    output: *mut c_void,
    output_count: usize,
    from: u32,
    data_type: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let checked = || {
            let data_type = call.check(TYPES.value(data_type))?;
            let [sent, received] = [input_count, output_count].map(|count| count.saturating_mul(data_type.size()));
            if overlap((input, sent), (output, received)) {
                return call.check(Err("input and output overlap"));
            }
            Ok((data_type, call.bytes(input, sent, "input")?, call.buffer(output, received, "output")?))
        };
        operate(call, group, |group| {
            let (data_type, input, output) = checked().inspect_err(|_| group.refuse())?;
            call.check(group.send_receive_bytes(data_type, input, to as usize, output, from as usize))
        })
    })
}
