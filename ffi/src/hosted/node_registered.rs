//! A node's messages between registered buffers, which RC does not copy.

use verbcore::channel::ChannelError;
use verbcore::{Device, Error, Mr};

use super::handles::lock;
use super::node::{identity, verbcore_node, with_node};
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::peers::verbcore_buffer;
use crate::values::address::verbcore_identity;
use crate::values::handles::verbcore_mr;
use crate::values::region::verbcore_mr_spec;

/// Connects, and registers memory for messages to and from this peer, and any other on the same device. `spec->access`
/// is ignored. No peer can read it until part of it is sent, and the receiver can then read all of it.
///
/// Ownership: the caller lends the memory until it is deregistered or the node is closed. Threads: any, and several
/// at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_register(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    spec: *const verbcore_mr_spec,
    mr: *mut verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (peer, (source, _), mr) = (identity(call, peer)?, call.source_of(spec)?, call.out(mr, "mr")?);
        with_node(call, node, |its, own| {
            let context = call.check(its.connect(peer))?.clone();
            let registered = call.check(its.register_with(peer, source))?;
            lock(&own.regions).insert((peer, registered), context);
            mr.put(registered.into());
            Ok(())
        })
    })
}

/// Ends a registration that was made for this peer, who need not be connected.
///
/// Ownership: the caller has the memory back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_deregister(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    mr: verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let key = (identity(call, peer)?, Mr::from(mr));
        with_node(call, node, |_, own| {
            let mut regions = lock(&own.regions);
            call.check(regions.get_mut(&key).ok_or_else(|| call.stale("region"))?.deregister(key.1))?;
            regions.remove(&key);
            Ok(())
        })
    })
}

/// Sends a registered buffer as one message. If it comes back as undelivered, it has no bytes.
///
/// Ownership: the buffer's bytes are the node's until `verbcore_node_drain` has succeeded. Threads: any, and several
/// at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_send_from(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    buffer: *const verbcore_buffer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (peer, buffer) = (identity(call, peer)?, call.value(buffer, "buffer")?.into());
        with_node(call, node, |its, _| call.check(its.send_from(peer, buffer)))
    })
}

/// Waits for one peer's next message to be in a registered buffer. The message counts as delivered only once a call
/// has returned it. `length` is set even with `VERBCORE_ERROR_TOO_LONG`.
///
/// Ownership: after a timeout or a cancellation the buffer's bytes are still the node's, so call again with it.
/// Threads: one receive from each peer at a time, beside any other calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_receive_into(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    buffer: *const verbcore_buffer,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (peer, buffer) = (identity(call, peer)?, call.value(buffer, "buffer")?.into());
        let length = call.out(length, "length")?;
        with_node(call, node, |its, _| {
            let received = its.receive_into(peer, buffer);
            if let Err(Error::Channel(ChannelError::TooLong { length: needed, .. })) = received {
                length.put(needed.try_into().unwrap_or(usize::MAX));
            }
            call.check(received).map(|its| length.put(its))
        })
    })
}
