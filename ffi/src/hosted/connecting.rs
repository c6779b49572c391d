//! A call to an acceptor that does not wait.

use std::ffi::{c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use verbcore::{Connecting, Connection};

use super::connection::{OpenConnection, verbcore_connection};
use super::handles::Hosted;
use super::options::verbcore_options;
use crate::boundary::result::VERBCORE_NOTHING;
use crate::boundary::{enter, verbcore_error, verbcore_result};

/// A connection on its way, for an event loop.
pub struct verbcore_connecting(());

impl Hosted for Mutex<Connecting> {
    type Opaque = verbcore_connecting;
    const NAME: &str = "connection attempt";
}

/// As `verbcore_connection_connect`, but it does not wait. A host's name is looked up on a short-lived thread,
/// even with `VERBCORE_NO_THREAD`.
///
/// Ownership: the caller closes it, whatever its outcome. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connecting_start(
    address: *const c_char,
    options: *const verbcore_options,
    connecting: *mut *mut verbcore_connecting,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, connecting) = (call.text(address, "address")?, call.out(connecting, "connecting")?);
        let started = call.check(Connection::start_connect(address, &verbcore_options::read(call, options)?))?;
        call.give(Mutex::new(started)).map(|handle| connecting.put(handle))
    })
}

/// Gives the connection or the failure, once, and returns `VERBCORE_NOTHING` before that. It does not wait.
///
/// Ownership: the caller closes the connection. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connecting_poll(
    connecting: *mut verbcore_connecting,
    connection: *mut *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, connection) = (call.hosted::<Mutex<Connecting>>(connecting)?, call.out(connection, "connection")?);
        let made = call.check(call.alone(&*own, own.try_lock())?.poll())?.ok_or(VERBCORE_NOTHING)?;
        call.give(OpenConnection::new(made)).map(|handle| connection.put(handle))
    })
}

/// It is readable once `verbcore_connecting_poll` has an outcome.
///
/// Ownership: `connecting` owns the descriptor. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connecting_descriptor(
    connecting: *mut verbcore_connecting,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, descriptor) = (call.hosted::<Mutex<Connecting>>(connecting)?, call.out(descriptor, "descriptor")?);
        call.alone(&*own, own.try_lock()).map(|its| descriptor.put(its.descriptor().as_raw_fd()))
    })
}

/// Ends the attempt, if it still goes on. A connection that it has given stays open.
///
/// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connecting_close(
    connecting: *mut verbcore_connecting,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.take_back::<Mutex<Connecting>>(connecting).map(drop))
}
