//! Receiving from the channel of one peer.

use core::ffi::c_void;

use verbcore_core::channel::{Channel, ChannelError, Label, Next, Ticket};
use verbcore_core::verbs::Device;

use super::messages::verbcore_buffer;
use super::table::{known, verbcore_peer_id, verbcore_peer_table, with_table};
use crate::boundary::result::{VERBCORE_END, VERBCORE_ERROR_DISCONNECTED, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};

/// What a receiver knows of a message before it takes any of its bytes.
#[repr(C)]
pub struct verbcore_label {
    /// In bytes.
    pub length: u64,
    /// What the sender chose, or 0.
    pub tag: u64,
}

impl From<Label> for verbcore_label {
    fn from(Label { length, tag }: Label) -> Self {
        Self { length, tag }
    }
}

/// Stands for a receive that goes on after its call. It lasts until the channel after its own is gone.
pub type verbcore_ticket = u64;

/// A ticket's top 16 bits say which of the peer's channels it belongs to.
const EPOCH_SHIFT: u32 = 48;

fn with_channel<T>(
    call: Call<'_>,
    (table, peer): (*mut verbcore_peer_table, verbcore_peer_id),
    work: impl FnOnce(&mut Channel, &mut dyn Device) -> Result<Next<T>, ChannelError>,
) -> Outcome<T> {
    with_table(call, table, |node, environment| {
        let channel = node.channel(known(call, node, peer)?);
        let (channel, _) =
            channel.ok_or_else(|| call.refuse(VERBCORE_ERROR_DISCONNECTED, &"the peer is not connected"))?;
        match call.check(work(channel, environment.device))? {
            Next::Ready(value) => Ok(value),
            Next::Pending => Err(VERBCORE_NOTHING),
            Next::End => Err(VERBCORE_END),
        }
    })
}

/// The label of the message that the next read or receive will take from. Like those two, it may return
/// `VERBCORE_NOTHING` until the peer's next `VERBCORE_PEER_ACTIVE`, or `VERBCORE_END`.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_channel_peek(
    table: *mut verbcore_peer_table,
    peer: verbcore_peer_id,
    label: *mut verbcore_label,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let label = call.out(label, "label")?;
        with_channel(call, (table, peer), Channel::peek).map(|its| label.put(its.into()))
    })
}

/// Copies out what has come of the next message, as far as it fits. `length` gets how many bytes, and `is_last`
/// whether the message ends with them.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_channel_read(
    table: *mut verbcore_peer_table,
    peer: verbcore_peer_id,
    into: *mut c_void,
    capacity: usize,
    length: *mut usize,
    is_last: *mut bool,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let into = call.buffer(into, capacity, "into")?;
        let (length, is_last) = (call.out(length, "length")?, call.out(is_last, "is_last")?);
        let piece = with_channel(call, (table, peer), |channel, device| channel.read(device, into))?;
        length.put(piece.length);
        is_last.put(piece.is_last);
        Ok(())
    })
}

/// Starts to move the next message into a registered buffer, on RC with no copy. The region needs
/// `VERBCORE_ACCESS_LOCAL_WRITE`. The next message can be started before this one is done.
///
/// Ownership: the buffer's bytes are the channel's until the ticket is done or the peer is disconnected.
/// Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_channel_receive_into(
    table: *mut verbcore_peer_table,
    peer: verbcore_peer_id,
    buffer: *const verbcore_buffer,
    label: *mut verbcore_label,
    ticket: *mut verbcore_ticket,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let buffer = call.value(buffer, "buffer")?.into();
        let (label, ticket) = (call.out(label, "label")?, call.out(ticket, "ticket")?);
        let epoch = with_table(call, table, |node, _| Ok(node.epoch(known(call, node, peer)?)))?;
        let started = with_channel(call, (table, peer), |channel, device| channel.receive_into(device, buffer))?;
        label.put(started.0.into());
        ticket.put(u64::from(epoch) << EPOCH_SHIFT | started.1.to_bits());
        Ok(())
    })
}

/// Returns `VERBCORE_OK` if a receive is done, `VERBCORE_NOTHING` if it is not yet, and an error if it never
/// will be. Ask after `VERBCORE_PEER_DISCONNECTED` too: the message may have been delivered just before.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_channel_is_done(
    table: *mut verbcore_peer_table,
    peer: verbcore_peer_id,
    ticket: verbcore_ticket,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (epoch, ticket) = ((ticket >> EPOCH_SHIFT) as u16, Ticket::from_bits(ticket % (1 << EPOCH_SHIFT)));
        let (age, was_received) = with_table(call, table, |node, _| {
            known(call, node, peer).map(|peer| (node.epoch(peer).wrapping_sub(epoch), node.was_received(peer, ticket)))
        })?;
        let as_next = |is_done| if is_done { Next::Ready(()) } else { Next::Pending };
        match age {
            0 => with_channel(call, (table, peer), |channel, _| channel.is_done(ticket).map(as_next)),
            1 if was_received => Ok(()),
            _ => Err(call.refuse(VERBCORE_ERROR_DISCONNECTED, &"the ticket's channel is gone")),
        }
    })
}
