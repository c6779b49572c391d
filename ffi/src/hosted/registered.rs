//! A connection's messages between registered buffers, which RC does not copy.

use std::ffi::c_void;

use verbcore::channel::ChannelError;
use verbcore::{Connection, Context, Device, Error};

use super::connection::{verbcore_connection, with_connection};
use crate::boundary::result::VERBCORE_END;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::peers::verbcore_buffer;
use crate::values::handles::verbcore_mr;

/// Registers memory, so that on RC its messages are not copied. The peer cannot read it until part of it is sent,
/// and can then read all of it. On iWARP the peer can write it.
///
/// Ownership: the caller lends the memory until it is deregistered or the connection is closed. Threads: any,
/// and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_register(
    connection: *mut verbcore_connection,
    start: *mut c_void,
    length: usize,
    mr: *mut verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (memory, mr) = (call.memory(start, length, "start")?, call.out(mr, "mr")?);
        with_connection(call, connection, |its| its.register(memory)).map(|its| mr.put(its.into()))
    })
}

/// Ends a registration.
///
/// Ownership: the caller has the memory back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_deregister(
    connection: *mut verbcore_connection,
    mr: verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_connection(call, connection, |its| Ok(Context::clone(its.context()).deregister(mr.into())?)).map(drop)
    })
}

/// Sends a registered buffer as one message.
///
/// Ownership: the buffer's bytes are the connection's until `verbcore_connection_drain` has succeeded. Threads:
/// any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_send_from(
    connection: *mut verbcore_connection,
    buffer: *const verbcore_buffer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let buffer = call.value(buffer, "buffer")?.into();
        with_connection(call, connection, |its| its.send_from(buffer))
    })
}

/// Waits for the next message to be in a registered buffer, or returns `VERBCORE_END`. The message counts as
/// delivered only once a call has returned it. `length` is set even with `VERBCORE_ERROR_TOO_LONG`.
///
/// Ownership: after a timeout or a cancellation the buffer's bytes are still the connection's, so call again
/// with it. Threads: one receive at a time, beside any other calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_receive_into(
    connection: *mut verbcore_connection,
    buffer: *const verbcore_buffer,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (buffer, length) = (call.value(buffer, "buffer")?.into(), call.out(length, "length")?);
        let receive = |its: &Connection| {
            its.receive_into(buffer).inspect_err(|error| {
                if let Error::Channel(ChannelError::TooLong { length: needed, .. }) = error {
                    length.put((*needed).try_into().unwrap_or(usize::MAX));
                }
            })
        };
        with_connection(call, connection, receive)?.map(|its| length.put(its)).ok_or(VERBCORE_END)
    })
}
