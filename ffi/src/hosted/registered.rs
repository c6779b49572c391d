//! A connection's messages between registered buffers, which RC does not copy.

use std::ffi::c_void;

use verbcore::channel::ChannelError;
use verbcore::{Connection, Context, Device, Error, Transfer};

use super::connection::{verbcore_connection, with_connection};
use crate::boundary::result::VERBCORE_END;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::peers::{verbcore_buffer, verbcore_label};
use crate::values::handles::verbcore_mr;
use crate::values::region::verbcore_mr_spec;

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

/// As `verbcore_connection_register`, for any kind of memory. `spec->access` is ignored. Memory that the processor
/// cannot touch, such as a dmabuf, is never copied: each message from it or into it goes by READ, or is refused.
///
/// Ownership: as `verbcore_connection_register`. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_register_with(
    connection: *mut verbcore_connection,
    spec: *const verbcore_mr_spec,
    mr: *mut verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let ((source, _), mr) = (call.source_of(spec)?, call.out(mr, "mr")?);
        with_connection(call, connection, |its| its.register_with(source)).map(|its| mr.put(its.into()))
    })
}

/// Waits for the next message's length and tag, and leaves it there, or returns `VERBCORE_END`.
///
/// Ownership: it keeps nothing. Threads: one receive at a time, beside any other calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_peek(
    connection: *mut verbcore_connection,
    label: *mut verbcore_label,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let label = call.out(label, "label")?;
        with_connection(call, connection, Connection::peek)?.map(|its| label.put(its.into())).ok_or(VERBCORE_END)
    })
}

/// Sends a registered buffer as one message, with a tag for the peer's `verbcore_connection_peek`. It waits only as
/// `verbcore_connection_send` does. `ticket` is complete when the peer's program has received the message.
///
/// Ownership: the buffer's bytes are the connection's until then. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_start_send(
    connection: *mut verbcore_connection,
    buffer: *const verbcore_buffer,
    tag: u64,
    ticket: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (buffer, ticket) = (call.value(buffer, "buffer")?.into(), call.out(ticket, "ticket")?);
        with_connection(call, connection, |its| its.start_send(buffer, tag)).map(|its| ticket.put(its.to_bits()))
    })
}

/// Waits for the next message to begin, and lets it go on into a registered buffer, or returns `VERBCORE_END`. The
/// next can be started before `ticket` is complete.
///
/// Ownership: the buffer's bytes are the connection's until then. Threads: one receive at a time, beside any other
/// calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_start_receive(
    connection: *mut verbcore_connection,
    buffer: *const verbcore_buffer,
    label: *mut verbcore_label,
    ticket: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let buffer = call.value(buffer, "buffer")?.into();
        let (label, ticket) = (call.out(label, "label")?, call.out(ticket, "ticket")?);
        let started = with_connection(call, connection, |its| its.start_receive(buffer))?.ok_or(VERBCORE_END)?;
        label.put(started.0.into());
        ticket.put(started.1.to_bits());
        Ok(())
    })
}

/// Waits until a send or a receive that this connection has started is complete. Those of one direction complete in
/// order.
///
/// Ownership: if it succeeds, the caller has the buffer's bytes back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_complete(
    connection: *mut verbcore_connection,
    ticket: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let transfer = call.check(Transfer::from_bits(ticket).ok_or("ticket is not from a send or a receive"))?;
        with_connection(call, connection, |its| its.complete(transfer))
    })
}
