//! The operations of a group that start now and finish later.

use std::sync::Mutex;
use std::time::Duration;

use verbcore::Group;
use verbcore::group::{Counts, Pending};

use super::group::{operate, verbcore_group};
use super::handles::Hosted;
use crate::boundary::result::VERBCORE_NOTHING;
use crate::boundary::{Kept, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::collective::verbcore_collective;

/// An operation of a group that goes on while the program does other work.
pub struct verbcore_pending(());

/// The input, unless it is in place, and the output.
type Buffers = (Option<Kept<false>>, Kept<true>);

/// It is empty once its end has been reported.
struct OpenPending(Mutex<Option<Pending<Buffers>>>);

impl Hosted for OpenPending {
    type Opaque = verbcore_pending;
    const NAME: &str = "pending";
}

/// Starts an operation. The reactor's thread does its work while the program does its own.
///
/// A group's collectives run in the order in which they were started, and so do its sends to one rank and its receives
/// from one. All else runs at once. It matches the other ranks' calls whether or not those wait.
///
/// Ownership: it copies `collective` and its counts. The caller lends the buffers until `verbcore_pending_wait` has
/// returned anything but `VERBCORE_NOTHING`, even if it closes the group before. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_group_start(
    group: *mut verbcore_group,
    collective: *const verbcore_collective,
    pending: *mut *mut verbcore_pending,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let checked = |group: &Group| -> Outcome<_> {
            let (work, [input, output]) =
                call.growing(collective, "collective")?.convert(call, group.rank(), group.size())?;
            let kept = work.input.map(|(start, length)| call.keep(start, length, "input")).transpose()?;
            let buffers: Buffers = (kept, call.keep(work.output.0, work.output.1, "output")?);
            // The handle comes first, because an operation cannot be taken back.
            let place = call.out(pending, "pending")?;
            Ok((work, Counts { input, output }, buffers, place, call.give(OpenPending(Mutex::new(None)))?))
        };
        operate(call, group, |group| {
            let (work, counts, (input, output), place, handle) = checked(group).inspect_err(|_| group.refuse())?;
            let started = call.check(group.start_bytes(work.operation, work.data_type, counts, input, output));
            let started = started.inspect_err(|_| _ = call.take_back::<OpenPending>(handle))?;
            *super::handles::lock(&call.hosted::<OpenPending>(handle)?.0) = Some(started);
            place.put(handle);
            Ok(())
        })
    })
}

/// Waits for the operation's end. If `timeout` passes first, it returns `VERBCORE_NOTHING`, and the operation goes on.
/// That may be 0 or `VERBCORE_NEVER`. The group's own timeout and `verbcore_group_cancel` end the group as usual.
///
/// Ownership: after any other result of the operation, the pointer is stale and the caller has the buffers back.
/// Threads: one call at a time, beside any call on its group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_pending_wait(
    pending: *mut verbcore_pending,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<OpenPending>(pending)?;
        let mut held = call.alone(&*own, own.0.try_lock())?;
        // A failure is kept, and `wait` returns it.
        let has_ended = |it: &mut Pending<_>| !matches!(it.wait_for(Duration::from_nanos(timeout)), Ok(false));
        let ended = held.take_if(has_ended).ok_or(VERBCORE_NOTHING)?;
        let outcome = call.check(ended.wait().map(drop));
        call.take_back::<OpenPending>(pending).and(outcome)
    })
}
