//! Sending through a peer table, and what it reports.

use core::ffi::c_void;
use core::ptr;

use verbcore_core::channel::Buffer;
use verbcore_core::channel::node::{Content, Event, Message};
use verbcore_core::qp::Access;
use verbcore_core::types::Instant;

use super::table::{known, verbcore_peer_id, verbcore_peer_table, with_table};
use crate::boundary::result::{VERBCORE_ERROR_FULL, VERBCORE_NOTHING};
use crate::boundary::{Growing, enter, verbcore_error, verbcore_result};
use crate::values::address::verbcore_identity;
use crate::values::given;
use crate::values::handles::verbcore_mr;

/// A range of a registered region. Unlike a `verbcore_sge`, it may exceed 4 GiB.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_buffer {
    /// The region that it lies in.
    pub mr: verbcore_mr,
    /// In bytes, from the region's start.
    pub offset: usize,
    /// In bytes.
    pub length: usize,
}

impl From<&verbcore_buffer> for Buffer {
    fn from(own: &verbcore_buffer) -> Self {
        Self::new(own.mr.into(), own.offset, own.length)
    }
}

/// A message for `verbcore_peer_table_send`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_message {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Comes back in its event.
    pub id: u64,
    /// The receiver sees it in the message's label.
    pub tag: u64,
    /// Plain bytes, which are copied into frames as room appears.
    pub data: *const c_void,
    /// The bytes at `data`.
    pub length: usize,
    /// Instead of `data`. On RC it is not copied, and the peer can then read all of its region. The region needs no
    /// remote right: `VERBCORE_ACCESS_REMOTE_READ` opens it to every peer of the table. On a vendor's driver, a
    /// region without that right is copied.
    pub buffer: verbcore_buffer,
}

/// The peer's reader has taken the whole of the message `id`.
pub const VERBCORE_PEER_DELIVERED: u32 = 1;
/// The message `id` may not have been taken, and is not sent again. The poll's `error` says why.
pub const VERBCORE_PEER_FAILED: u32 = 2;
/// The peer's channel is new, or may have more to read.
pub const VERBCORE_PEER_ACTIVE: u32 = 3;
/// The peer's channel is over. Read what is left in it, and then disconnect.
pub const VERBCORE_PEER_CLOSED: u32 = 4;
/// The peer's channel is gone, or the attempts to make one have ended. The poll's `error` says why.
pub const VERBCORE_PEER_DISCONNECTED: u32 = 5;

/// What a peer table reports. Each message comes back exactly once, and those to one peer in order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_peer_event {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Whom it is about.
    pub peer: verbcore_peer_id,
    /// For a message: the id that it was sent with.
    pub id: u64,
    /// A `VERBCORE_PEER_*`. Ignore one that you do not know.
    pub kind: u32,
    /// The peer's.
    pub identity: verbcore_identity,
    /// For a message that failed: if 0, none of it has left, so it is safe to send again.
    pub may_have_arrived: u8,
}
growing!(verbcore_message: buffer, verbcore_peer_event: may_have_arrived);

/// A message whose bytes a C caller lends until its event.
pub struct Posted {
    id: u64,
    tag: u64,
    bytes: *const [u8],
    buffer: Option<Buffer>,
}

impl Message for Posted {
    fn content(&self, _device: usize) -> Content<'_> {
        // SAFETY: they were checked when they were posted, and are still lent.
        self.buffer.map_or_else(|| Content::Bytes(unsafe { &*self.bytes }), Content::Registered)
    }

    fn tag(&self) -> u64 {
        self.tag
    }
}

/// Sends a message behind those that wait, and connects if that is needed.
///
/// Ownership: the caller lends the message's bytes until its `VERBCORE_PEER_DELIVERED` or
/// `VERBCORE_PEER_FAILED`. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_send(
    table: *mut verbcore_peer_table,
    now: u64,
    peer: verbcore_peer_id,
    message: *const verbcore_message,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.growing(message, "message")?;
        let (bytes, buffer) = (
            ptr::from_ref(call.bytes(own.data, own.length, "message->data")?),
            given(own.buffer).as_ref().map(Buffer::from),
        );
        if buffer.is_some() && own.length > 0 {
            return call.check(Err("a message has both data and a buffer"));
        }
        with_table(call, table, |node, environment| {
            let peer = known(call, node, peer)?;
            call.check(buffer.map(|buffer| buffer.check(environment.device, Access::empty())).transpose())?;
            let sent = node.send(
                environment,
                Instant::from_nanos(now),
                peer,
                Posted { id: own.id, tag: own.tag, bytes, buffer },
            );
            sent.map_err(|_| {
                call.refuse(VERBCORE_ERROR_FULL, &"too many messages wait; take their events, or raise that limit")
            })
        })
    })
}

/// Takes the next event, or returns `VERBCORE_NOTHING`.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_poll(
    table: *mut verbcore_peer_table,
    event: *mut verbcore_peer_event,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (event, mut own) = (call.growing_out(event, "event")?, verbcore_peer_event::blank());
        with_table(call, table, |node, _| {
            let (kind, peer, id, reason) = match node.poll().ok_or(VERBCORE_NOTHING)? {
                Event::Delivered(peer, message) => (VERBCORE_PEER_DELIVERED, peer, message.id, None),
                Event::Failed { peer, message, reason, may_have_arrived, .. } => {
                    own.may_have_arrived = may_have_arrived.into();
                    (VERBCORE_PEER_FAILED, peer, message.id, Some(reason))
                }
                Event::Active(peer) => (VERBCORE_PEER_ACTIVE, peer, 0, None),
                Event::Closed(peer) => (VERBCORE_PEER_CLOSED, peer, 0, None),
                Event::Disconnected(peer, reason) => (VERBCORE_PEER_DISCONNECTED, peer, 0, Some(reason)),
                _ => return Ok(()),
            };
            reason.iter().for_each(|reason| _ = call.report(reason));
            (own.kind, own.peer, own.id) = (kind, peer.to_bits(), id);
            own.identity = node.identity(peer).map(Into::into).unwrap_or_default();
            Ok(())
        })?;
        event.put(own);
        Ok(())
    })
}
