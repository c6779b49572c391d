//! A connection's messages between registered buffers, which RC does not copy.

use std::collections::HashSet;
use std::ffi::c_void;
use std::sync::Mutex;

use verbcore::{Context, Device};
use verbcore_core::verbs::Mr;

use super::connection::{OpenConnection, verbcore_connection, with_connection};
use super::handles::lock;
use crate::boundary::result::VERBCORE_END;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::peers::verbcore_buffer;
use crate::values::handles::verbcore_mr;

/// What a connection has registered. Connections that a connection manager has accepted share a device, which
/// would keep these regions open to peers after the program has freed them.
pub struct Regions {
    context: Context,
    registered: Mutex<HashSet<Mr>>,
}

impl Regions {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), registered: Mutex::default() }
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        lock(&self.registered).drain().for_each(|mr| _ = self.context.deregister(mr));
    }
}

/// Registers memory, so that on RC its messages are not copied. Once part of a region was sent, the peer can
/// read all of it, and on iWARP write it too.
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
        let own = call.hosted::<OpenConnection>(connection)?;
        let region = with_connection(call, connection, |its| its.register(memory))?;
        lock(&own.regions.registered).insert(region);
        mr.put(region.into());
        Ok(())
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
        let Regions { context, registered } = &call.hosted::<OpenConnection>(connection)?.regions;
        call.check(context.clone().deregister(mr.into())).map(|_| _ = lock(registered).remove(&mr.into()))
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

/// Waits for the next message to be in a registered buffer, or returns `VERBCORE_END`.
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
        with_connection(call, connection, |its| its.receive_into(buffer))?
            .map(|its| length.put(its))
            .ok_or(VERBCORE_END)
    })
}
