//! The side that waits for connections.

use std::ffi::{c_char, c_int};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::Duration;

use verbcore::{Acceptor, Canceller};

use super::connection::{OpenConnection, verbcore_connection};
use super::handles::Hosted;
use super::options::verbcore_options;
use crate::boundary::{enter, verbcore_error, verbcore_result};

/// Waits for connections. Its reactor connects callers while the program does something else. A stranger, a silent
/// caller or one that fails neither ends the wait nor delays a real peer.
pub struct verbcore_acceptor(());

struct OpenAcceptor {
    address: SocketAddr,
    canceller: Canceller,
    acceptor: Mutex<Acceptor>,
}

impl Hosted for OpenAcceptor {
    type Opaque = verbcore_acceptor;
    const NAME: &str = "acceptor";
}

/// Listens on "HOST[:PORT]". Port 0 takes any free one.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_bind(
    address: *const c_char,
    options: *const verbcore_options,
    acceptor: *mut *mut verbcore_acceptor,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, acceptor) = (call.text(address, "address")?, call.out(acceptor, "acceptor")?);
        let bound = call.check(Acceptor::bind(address, &verbcore_options::read(call, options)?))?;
        let own = OpenAcceptor { address: bound.address(), canceller: bound.canceller(), acceptor: Mutex::new(bound) };
        call.give(own).map(|handle| acceptor.put(handle))
    })
}

/// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_address(
    acceptor: *mut verbcore_acceptor,
    address: *mut c_char,
    capacity: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.put_address(call.hosted::<OpenAcceptor>(acceptor)?.address, address, capacity))
}

/// Waits for a connection from a peer with the job's key. After a timeout the callers that are on their way go on.
///
/// Ownership: the caller closes the connection. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_accept(
    acceptor: *mut verbcore_acceptor,
    connection: *mut *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, connection) = (call.hosted::<OpenAcceptor>(acceptor)?, call.out(connection, "connection")?);
        let accepted = call.check(call.alone(&*own, own.acceptor.try_lock())?.accept())?;
        call.give(OpenConnection::new(accepted)).map(|handle| connection.put(handle))
    })
}

/// For an event loop, with a timeout of 0. It is readable when `verbcore_acceptor_accept` is worth calling.
///
/// Ownership: the acceptor owns the descriptor. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_descriptor(
    acceptor: *mut verbcore_acceptor,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, descriptor) = (call.hosted::<OpenAcceptor>(acceptor)?, call.out(descriptor, "descriptor")?);
        call.check(call.alone(&*own, own.acceptor.try_lock())?.descriptor()).map(|its| descriptor.put(its.as_raw_fd()))
    })
}

/// Sets how long an accept may wait. With 0 none waits.
///
/// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_set_timeout(
    acceptor: *mut verbcore_acceptor,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<OpenAcceptor>(acceptor)?;
        call.alone(&*own, own.acceptor.try_lock()).map(|mut its| its.set_timeout(Duration::from_nanos(timeout)))
    })
}

/// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_cancel(
    acceptor: *mut verbcore_acceptor,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.hosted::<OpenAcceptor>(acceptor).map(|own| own.canceller.cancel()))
}

/// Stops listening. Its connections stay open.
///
/// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_acceptor_close(
    acceptor: *mut verbcore_acceptor,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.take_back::<OpenAcceptor>(acceptor).map(drop))
}
