//! Pairs each send with a buffer of the oldest receive that still has one free.
//!
//! The sender does it. Several ranks may share a connection, each with its own tag, and one may run
//! ahead. If its sends left at once, they would block the one that the oldest receive still needs.
//!
//! So each receive sends an invitation: the tag and the capacity of each buffer, as two 32-bit
//! big-endian numbers. A send waits for one, and its message's tag is then the buffer's place in it.

use verbcore::Connection;

use super::requests::{MOST_PARTS, Part, Requests, at_once};
use crate::failure::{Failure, Result, Status};

const SEAT_SIZE: usize = 8;

/// A buffer of the receive that is being filled, which no send has taken yet.
pub struct Seat {
    place: u64,
    tag: i32,
    capacity: usize,
}

/// Returns false if the connection cannot take it yet.
pub fn invite(connection: &Connection, parts: &[Part]) -> Result<bool> {
    let capacity = |part: &Part| u32::try_from(part.buffer.length).unwrap_or(u32::MAX);
    let seats = parts.iter().flat_map(|part| [part.tag.to_be_bytes(), capacity(part).to_be_bytes()]);
    Ok(at_once(connection.send(&seats.flatten().collect::<Vec<_>>()))?.is_some())
}

fn next_invitation(connection: &Connection) -> Result<Option<Vec<Seat>>> {
    let Some(label) = at_once(connection.peek())? else { return Ok(None) };
    let is_invitation = |length| (1..=MOST_PARTS).any(|parts| length == (parts * SEAT_SIZE) as u64);
    label.filter(|label| is_invitation(label.length)).ok_or_else(out_of_step)?;
    let seat = |(&[a, b, c, d, capacity @ ..], place): (&[u8; SEAT_SIZE], _)| Seat {
        place,
        tag: i32::from_be_bytes([a, b, c, d]),
        capacity: u32::from_be_bytes(capacity) as usize,
    };
    Ok(at_once(connection.receive())?.flatten().map(|bytes| bytes.as_chunks().0.iter().zip(0..).map(seat).collect()))
}

/// Starts each waiting send that has a seat. Those of one tag keep their order.
pub fn start_sends(connection: &Connection, requests: &mut Requests, seats: &mut Vec<Seat>) -> Result<()> {
    let mut passed = 0;
    while let Some(&key) = requests.waiting.get(passed) {
        if seats.is_empty() {
            let Some(invitation) = next_invitation(connection)? else { break };
            *seats = invitation;
        }
        let Some(part) = requests.all.get_mut(key).and_then(|send| send.parts.first_mut()) else { break };
        let Some(index) = seats.iter().position(|seat| seat.tag == part.tag) else {
            passed += 1;
            continue;
        };
        let (length, Seat { place, capacity, .. }) = (part.buffer.length, &seats[index]);
        if length > *capacity {
            return Err(Failure::too_large(format_args!("a send exceeds its receive: {length} > {capacity} bytes")));
        }
        let Some(transfer) = at_once(connection.start_send(part.buffer, *place))? else { break };
        part.moved = Some(length);
        requests.moving.push_back((key, transfer));
        requests.waiting.remove(passed);
        seats.remove(index);
        if seats.is_empty() {
            passed = 0;
        }
    }
    Ok(())
}

/// Lets each message that has come go on into its buffer.
pub fn start_receives(connection: &Connection, requests: &mut Requests) -> Result<()> {
    while let Some(&key) = requests.waiting.front()
        && let Some(receive) = requests.all.get_mut(key)
        && let Some(label) = at_once(connection.peek())?
    {
        let part = label.and_then(|label| receive.parts.get_mut(usize::try_from(label.tag).ok()?));
        let part = part.filter(|part| part.moved.is_none()).ok_or_else(out_of_step)?;
        let Some((label, transfer)) = at_once(connection.start_receive(part.buffer))?.flatten() else { break };
        part.moved = Some(label.length as usize);
        requests.moving.push_back((key, transfer));
        if receive.parts.iter().all(|part| part.moved.is_some()) {
            requests.waiting.pop_front();
        }
    }
    Ok(())
}

fn out_of_step() -> Failure {
    Failure::new(Status::RemoteError, "the peer broke the plugin's protocol")
}
