//! A channel to one peer.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::RwLock;
use std::time::Duration;

use verbcore::channel::ChannelError;
use verbcore::{Canceller, Connection, Error};

use super::handles::Hosted;
use super::options::verbcore_options;
use crate::boundary::result::{VERBCORE_END, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::statistics::verbcore_statistics;

/// Ordered messages of any length to and from one peer. Its reactor answers the peer while the program
/// computes. A wait on a live peer ends with `VERBCORE_ERROR_TIMEOUT` and can be repeated. One on a dead peer
/// ends with `VERBCORE_ERROR_DISCONNECTED`.
///
/// A process may exit right after its last receive: `exit` waits up to a second for receipts and held ACKs to
/// leave. `_exit` and a signal do not.
pub struct verbcore_connection(());

pub struct OpenConnection {
    canceller: Canceller,
    connection: RwLock<Connection>,
}

impl Hosted for OpenConnection {
    type Opaque = verbcore_connection;
    const NAME: &str = "connection";
}

impl OpenConnection {
    pub fn new(connection: Connection) -> Self {
        Self { canceller: connection.canceller(), connection: RwLock::new(connection) }
    }
}

pub fn with_connection<T>(
    call: Call<'_>,
    connection: *mut verbcore_connection,
    work: impl FnOnce(&Connection) -> verbcore::Result<T>,
) -> Outcome<T> {
    let own = call.hosted::<OpenConnection>(connection)?;
    call.check(work(&*call.alone(&*own, own.connection.try_read())?))
}

/// Calls the acceptor at "HOST[:PORT]". It retries a refusal, so the two may start in either order.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_connect(
    address: *const c_char,
    options: *const verbcore_options,
    connection: *mut *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, connection) = (call.text(address, "address")?, call.out(connection, "connection")?);
        let made = call.check(Connection::connect(address, &verbcore_options::read(call, options)?))?;
        call.give(OpenConnection::new(made)).map(|handle| connection.put(handle))
    })
}

/// Sends a copy of a message. It waits only while too much is not yet delivered: 4 MiB or 1,024 messages.
/// If there is no room for the copy, it fails with `VERBCORE_ERROR_SYSTEM` and sends nothing.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_send(
    connection: *mut verbcore_connection,
    message: *const c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let message = call.bytes(message, length, "message")?;
        with_connection(call, connection, |its| its.send(message))
    })
}

/// Waits for the next message, or returns `VERBCORE_END`. `length` gets its length, even with
/// `VERBCORE_ERROR_TOO_LONG`. That message is then still next, and its sender has not heard that it arrived.
///
/// The library holds the message until it is whole, so that a failure leaves `into` alone.
/// `verbcore_connection_receive_into` needs no such copy.
///
/// Ownership: it keeps nothing. Threads: one receive at a time, beside any other calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_receive(
    connection: *mut verbcore_connection,
    into: *mut c_void,
    capacity: usize,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (into, length) = (call.buffer(into, capacity, "into")?, call.out(length, "length")?);
        let note_length = |error: &Error| {
            if let Error::Channel(ChannelError::TooLong { length: bytes, .. }) = *error {
                length.put(bytes.try_into().unwrap_or(usize::MAX));
            }
        };
        let receive = |its: &Connection| its.receive_at_most(capacity as u64).inspect_err(note_length);
        let message = with_connection(call, connection, receive)?.ok_or(VERBCORE_END)?;
        length.put(message.len());
        call.move_out(message, into)
    })
}

/// Waits until the peer's program has received all that was sent.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_drain(
    connection: *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_connection(call, connection, Connection::drain))
}

/// Waits until the receipts for all that this side has received have left. Only a process that may end by `_exit` or
/// a signal needs this.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_flush_receipts(
    connection: *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_connection(call, connection, Connection::flush_receipts))
}

/// The other side's address, as text of at most `VERBCORE_ADDRESS_SIZE` bytes, or `VERBCORE_NOTHING` unless the two
/// met over TCP.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_peer_address(
    connection: *mut verbcore_connection,
    address: *mut c_char,
    capacity: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let found = with_connection(call, connection, |its| Ok(its.peer_address()))?;
        call.put_address(found.ok_or(VERBCORE_NOTHING)?, address, capacity)
    })
}

/// Says that this side will send no more, so that the peer's receive returns `VERBCORE_END`. It does not wait.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_finish(
    connection: *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_connection(call, connection, Connection::finish))
}

/// For an event loop, with a timeout of 0. It is readable from when anything happens until a receive finds
/// nothing. So receive first, and then repeat any other call that timed out.
///
/// Ownership: the connection owns the descriptor. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_descriptor(
    connection: *mut verbcore_connection,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let descriptor = call.out(descriptor, "descriptor")?;
        with_connection(call, connection, |its| Ok(its.descriptor()?.as_raw_fd())).map(|its| descriptor.put(its))
    })
}

/// How it is doing: its link, its bytes, its round trip and window, and what holds it back.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_statistics(
    connection: *mut verbcore_connection,
    statistics: *mut verbcore_statistics,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let statistics = call.growing_out(statistics, "statistics")?;
        with_connection(call, connection, Connection::statistics).map(|its| statistics.put(its.into()))
    })
}

/// Sets how long each call may wait. With 0 none waits.
///
/// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_set_timeout(
    connection: *mut verbcore_connection,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<OpenConnection>(connection)?;
        call.alone(&*own, own.connection.try_write()).map(|mut its| its.set_timeout(Duration::from_nanos(timeout)))
    })
}

/// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_cancel(
    connection: *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.hosted::<OpenConnection>(connection).map(|own| own.canceller.cancel()))
}

/// Fails the connection, and waits up to a second to tell the peer the first 63 bytes of `reason`. It must
/// still be closed.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_abort(
    connection: *mut verbcore_connection,
    reason: *const c_char,
    error: *mut verbcore_error,
) -> verbcore_result {
    verbcore_connection_abort_with_code(connection, 0, reason, error)
}

/// The same, with a number that the peer's program gets from `verbcore_connection_abort_code`.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_abort_with_code(
    connection: *mut verbcore_connection,
    code: u16,
    reason: *const c_char,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let reason = call.text(reason, "reason")?;
        with_connection(call, connection, |its| {
            its.abort_with_code(code, reason);
            Ok(())
        })
    })
}

/// Finishes, waits until the peer has too, and frees the connection. If it succeeds, each side has received all
/// that the other sent. If it fails, the connection is aborted. So an event loop finishes, receives to the end, and
/// then closes with a timeout that allows for a round trip.
///
/// Ownership: whatever it returns, the pointer is stale and the caller has all registered memory back. Threads:
/// any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_close(
    connection: *mut verbcore_connection,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.take_back::<OpenConnection>(connection)?;
        call.check(call.alone(&*own, own.connection.try_read())?.close())
    })
}
