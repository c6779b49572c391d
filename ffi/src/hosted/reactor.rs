//! What moves the packets of hosted objects.

use std::ffi::c_int;
use std::os::fd::AsRawFd;

use verbcore::Reactor;

use super::handles::Hosted;
use super::options::VERBCORE_NO_THREAD;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::values::VERBCORE_NEVER;

/// Moves the packets of any number of devices, connections, acceptors, nodes and groups, behind one lock. A thread
/// that waits on one of them does that work for all, and a progress thread stands in while none does.
///
/// By default connections and acceptors share one for the whole process, and every other object has its own. The
/// options' `reactor` chooses another, such as one for each busy thread, or one for an event loop.
pub struct verbcore_reactor(());

impl Hosted for Reactor {
    type Opaque = verbcore_reactor;
    const NAME: &str = "reactor";
}

/// Creates a reactor. `flags` is 0 for one whose progress thread starts with its first object, or `VERBCORE_NO_THREAD`
/// for one that moves only during waits and `verbcore_reactor_progress`.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_reactor_create(
    flags: u32,
    reactor: *mut *mut verbcore_reactor,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let reactor = call.out(reactor, "reactor")?;
        let created = match flags {
            0 => Reactor::new(),
            VERBCORE_NO_THREAD => Reactor::without_thread(),
            _ => return call.check(Err("flags must be 0 or VERBCORE_NO_THREAD")),
        };
        call.give(call.check(created)?).map(|handle| reactor.put(handle))
    })
}

/// For an event loop. Call `verbcore_reactor_progress` once, and then whenever this is readable and when its last
/// `timeout` has passed. The objects' own descriptors then work with no thread.
///
/// Ownership: the reactor owns the descriptor. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_reactor_descriptor(
    reactor: *mut verbcore_reactor,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, descriptor) = (call.hosted::<Reactor>(reactor)?, call.out(descriptor, "descriptor")?);
        call.check(own.descriptor()).map(|its| descriptor.put(its.as_raw_fd()))
    })
}

/// Does a bounded amount of work, and does not wait. `timeout`, unless it is NULL, gets the longest time until the
/// next call, or `VERBCORE_NEVER`.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_reactor_progress(
    reactor: *mut verbcore_reactor,
    timeout: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, timeout) = (call.hosted::<Reactor>(reactor)?, call.optional_out(timeout, "timeout")?);
        let next = call.check(own.progress())?;
        timeout.put(next.and_then(|next| next.as_nanos().try_into().ok()).unwrap_or(VERBCORE_NEVER));
        Ok(())
    })
}

/// Gives up the pointer. The objects that use the reactor go on, and it ends with the last of them.
///
/// Ownership: the pointer and the descriptor are stale afterwards. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_reactor_close(
    reactor: *mut verbcore_reactor,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.take_back::<Reactor>(reactor).map(drop))
}
