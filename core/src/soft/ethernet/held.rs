//! IP packets that wait for their next hop, in order, in lent bytes.

use crate::types::Gid;
use crate::wire::{Reader, WireError, Writer};

/// The next hop and the length go before each packet.
pub(super) const OVERHEAD: usize = 16 + 2;

pub(super) enum Fate {
    Leaves,
    /// It stays, unless an urgent packet needs the room.
    Stays,
    /// It stays, and the link takes no more packets than it could hold beside this one.
    StaysUrgent,
}

pub(super) struct Held<B> {
    bytes: B,
    used: usize,
    urgent: usize,
}

impl<B: AsMut<[u8]>> Held<B> {
    pub const fn new(bytes: B) -> Self {
        Self { bytes, used: 0, urgent: 0 }
    }

    #[inline]
    pub const fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    pub fn has_room(&mut self, length: usize) -> bool {
        self.used + OVERHEAD + length <= self.bytes.as_mut().len()
    }

    pub fn has_room_beside_urgent(&mut self, length: usize) -> bool {
        self.urgent + OVERHEAD + length <= self.bytes.as_mut().len()
    }

    pub fn push(
        &mut self,
        next_hop: Gid,
        length: usize,
        is_urgent: bool,
        packet: &dyn Fn(&mut Writer<'_>) -> Result<(), WireError>,
    ) -> Result<(), WireError> {
        let mut writer = Writer(&mut self.bytes.as_mut()[self.used..]);
        writer.put(&next_hop.octets())?;
        writer.u16(length as u16)?;
        packet(&mut Writer(writer.skip(length)?))?;
        self.used += OVERHEAD + length;
        self.urgent += if is_urgent { OVERHEAD + length } else { 0 };
        Ok(())
    }

    /// Asks for the fate of each packet, oldest first, and closes the gaps.
    pub fn sweep(&mut self, fate: &mut dyn FnMut(Gid, &[u8]) -> Fate) {
        let bytes = &mut self.bytes.as_mut()[..self.used];
        let mut start = 0;
        (self.used, self.urgent) = (0, 0);
        while let Some((next_hop, packet)) = first(&bytes[start..]) {
            let size = OVERHEAD + packet.len();
            let fate = fate(next_hop, packet);
            if !matches!(fate, Fate::Leaves) {
                move_down(&mut bytes[self.used..start + size], start - self.used);
                self.used += size;
            }
            self.urgent += if matches!(fate, Fate::StaysUrgent) { size } else { 0 };
            start += size;
        }
    }
}

/// Moves all but the first `gap` bytes to the front. `copy_within` would link 1.5 KiB of `memmove` into firmware.
fn move_down(mut bytes: &mut [u8], gap: usize) {
    while gap > 0 && bytes.len() > gap {
        let (to, rest) = bytes.split_at_mut(gap);
        let length = gap.min(rest.len());
        to[..length].copy_from_slice(&rest[..length]);
        bytes = rest;
    }
}

fn first(bytes: &[u8]) -> Option<(Gid, &[u8])> {
    let mut reader = Reader(bytes);
    let (next_hop, length) = (Gid::new(reader.take().ok()?), reader.u16().ok()?);
    Some((next_hop, reader.0.get(..length.into())?))
}
