//! Frames on their way to and from the socket, many to a system call.

use std::io::ErrorKind;

use socket2::Socket;

use super::sys::{self, Arrival, BATCH};

const ADDRESSES: usize = 12;
const TAG: usize = 4;
/// Both addresses, a VLAN tag and the type.
const HEADER: usize = ADDRESSES + TAG + 2;

pub(super) struct Incoming {
    /// Each slot starts with room to put a VLAN tag back.
    slots: Box<[u8]>,
    slot_size: usize,
    arrivals: [Arrival; BATCH],
    next: usize,
    count: usize,
}

impl Incoming {
    pub fn new(mtu: usize) -> Self {
        let slot_size = TAG + HEADER + mtu;
        Self { slots: vec![0; slot_size * BATCH].into(), slot_size, arrivals: Default::default(), next: 0, count: 0 }
    }

    pub fn next(&mut self, socket: &Socket, errors: &mut u64) -> Option<&[u8]> {
        if self.next == self.count {
            // A batch that was not full emptied the socket, so another call would be wasted.
            let was_last = (1..BATCH).contains(&self.count);
            (self.next, self.count) = (0, 0);
            if was_last {
                return None;
            }
            let buffers = self.slots.chunks_exact_mut(self.slot_size).map(|slot| &mut slot[TAG..]);
            match sys::receive(socket, buffers, &mut self.arrivals) {
                Ok(count) => self.count = count,
                Err(error) => *errors += u64::from(error.kind() != ErrorKind::WouldBlock),
            }
        }
        let Arrival { length, is_cut_short, tag } = *self.arrivals[..self.count].get(self.next)?;
        let slot = &mut self.slots[self.next * self.slot_size..][..TAG + length];
        self.next += 1;
        *errors += u64::from(is_cut_short);
        Some(with_tag(slot, tag))
    }
}

/// The frame in a slot, as it was on the wire.
pub(super) fn with_tag(slot: &mut [u8], tag: Option<[u8; TAG]>) -> &[u8] {
    let Some(tag) = tag.filter(|_| slot.len() >= TAG + ADDRESSES) else { return &slot[TAG..] };
    slot.copy_within(TAG..TAG + ADDRESSES, 0);
    slot[ADDRESSES..][..TAG].copy_from_slice(&tag);
    slot
}

pub(super) struct Outgoing {
    slots: Box<[u8]>,
    slot_size: usize,
    lengths: [usize; BATCH],
    sent: usize,
    count: usize,
}

impl Outgoing {
    pub fn new(mtu: usize) -> Self {
        let slot_size = HEADER + mtu;
        Self { slots: vec![0; slot_size * BATCH].into(), slot_size, lengths: [0; BATCH], sent: 0, count: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.count == BATCH
    }

    pub fn free_slot(&mut self) -> Option<&mut [u8]> {
        self.slots.chunks_exact_mut(self.slot_size).nth(self.count)
    }

    /// Returns whether there was such a frame in a free slot.
    pub fn push(&mut self, length: usize) -> bool {
        let fits = !self.is_full() && length <= self.slot_size;
        if fits {
            self.lengths[self.count] = length;
            self.count += 1;
        }
        fits
    }

    /// Returns whether no frame is left.
    pub fn flush(&mut self, socket: &Socket, errors: &mut u64) -> bool {
        while self.sent < self.count {
            let frames =
                self.slots.chunks_exact(self.slot_size).zip(self.lengths).map(|(slot, length)| &slot[..length]);
            match sys::send(socket, frames.take(self.count).skip(self.sent)) {
                Ok(count) => self.sent += count,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return false,
                Err(_) => (self.sent, *errors) = (self.sent + 1, *errors + 1),
            }
        }
        (self.sent, self.count) = (0, 0);
        true
    }
}
