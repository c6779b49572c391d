//! What a link sees of a packet that it is to send.

use core::fmt;
use core::ops::Range;

use super::config::BATCHING;
use super::segments::Segment;
use super::store::{Place, Regions, Source, Store};
use crate::features::SCATTER;
use crate::types::{Qpn, Transport};
use crate::wire::{Envelope, HeaderBytes, IcrcSeeds, WireError};

/// A shorter payload is cheaper to copy than to gather.
const SHORTEST_GAP: usize = 2048;

/// A packet that is not built yet, so that its payload is copied at most once: into the link's buffer.
pub struct Transmit<'a> {
    pub(super) store: &'a Store<'a>,
    pub(super) destination_port: u16,
    pub(super) segment: [Option<Segment<'a>>; BATCHING as usize],
}

impl<'a> Transmit<'a> {
    /// What the engine has just described.
    #[inline]
    pub(super) fn of(store: &'a Store<'a>) -> Self {
        Self { store, destination_port: store.outgoing.envelope.destination_port, segment: [None; _] }
    }

    #[inline]
    fn header_bytes(&self) -> &'a HeaderBytes {
        self.segment.first().copied().flatten().map_or(&self.store.outgoing.headers, |segment| segment.headers)
    }

    #[inline]
    fn source(&self) -> Source {
        let skipped = self.segment.first().copied().flatten().map_or(0, |segment| segment.offset);
        match self.store.outgoing.source {
            Source::Region { place, is_steady } => Source::Region { place: place.plus(skipped), is_steady },
            Source::Request { node, offset } => Source::Request { node, offset: offset + skipped },
        }
    }

    /// The IP and UDP headers that it must travel in, with an IPv4 ID of 0.
    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope { destination_port: self.destination_port, ..self.store.outgoing.envelope }
    }

    /// The same packet, to another UDP port.
    #[inline]
    #[must_use]
    #[doc(hidden)]
    pub fn to_port(&self, destination_port: u16) -> Self {
        Self { destination_port, ..*self }
    }

    /// The queue pair that it is for.
    #[inline]
    pub fn receiver(&self) -> Qpn {
        self.store.outgoing.headers.bth().destination
    }

    /// The queue pair that sends it.
    #[inline]
    pub fn sender(&self) -> Qpn {
        self.store.outgoing.from
    }

    /// The transport that its opcode names.
    #[inline]
    pub fn transport(&self) -> Option<Transport> {
        self.store.outgoing.headers.bth().opcode.transport()
    }

    /// The length of the UDP payload: at most [`MAX_PACKET`](crate::wire::MAX_PACKET).
    #[inline]
    pub fn length(&self) -> usize {
        self.header_bytes().packet_length()
    }

    /// Builds the UDP payload at the start of `buffer`, and returns its length.
    ///
    /// The ICRC covers `envelope`, so pass the one that the packet will really have: that of
    /// [`Transmit::envelope`], with the IPv4 ID that the link or its kernel gives it.
    #[inline]
    pub fn write(&self, envelope: &Envelope, buffer: &mut [u8]) -> Result<usize, WireError> {
        let Store { crc, outgoing, .. } = self.store;
        self.header_bytes().write(
            |payload| self.copy_payload(payload),
            envelope,
            outgoing.hidden(envelope),
            *crc,
            buffer,
        )
    }

    /// The same, for a link that keeps `seeds`. `copy` may copy a payload and continue a CRC over it, in one pass.
    #[inline(always)]
    #[doc(hidden)]
    pub fn write_in_stream(
        &self,
        envelope: &Envelope,
        buffer: &mut [u8],
        seeds: &mut IcrcSeeds,
        copy: impl FnOnce(u32, &[u8], &mut [u8]) -> Option<u32>,
    ) -> Result<usize, WireError> {
        let Store { regions, crc, outgoing, .. } = self.store;
        let copy = |so_far, into: &mut [u8]| match self.source() {
            Source::Region { place, .. } => copy(so_far, regions.lend(place, into.len())?, into),
            Source::Request { .. } => None,
        };
        let (fill, hidden) = (|into: &mut [u8]| self.copy_payload(into), outgoing.hidden(envelope));
        self.header_bytes().write_in_stream((copy, fill), (envelope, hidden), (*crc, seeds), buffer)
    }

    /// `into` has the payload's length, which is not 0.
    #[inline]
    #[doc(hidden)]
    pub fn copy_payload(&self, into: &mut [u8]) {
        let Store { regions, sends, .. } = self.store;
        match self.source() {
            Source::Region { place, .. } => regions.read(place, into),
            Source::Request { node, offset } if SCATTER => sends.copy_payload(node, offset, regions, into),
            Source::Request { .. } => {}
        }
    }

    /// Like [`Transmit::write`], for a link that can gather. It may leave a long payload in
    /// registered memory, and then returns the gap in `buffer` where that belongs.
    ///
    /// The link must send or copy the payload before its next [`flush`](super::Link::flush) returns.
    #[inline]
    pub fn write_around(&self, envelope: &Envelope, buffer: &mut [u8]) -> Result<Option<Gap>, WireError> {
        let Store { regions, crc, outgoing, .. } = self.store;
        let Range { start, end } = self.header_bytes().payload();
        if let Source::Region { place, is_steady: true } = self.source()
            && end - start >= SHORTEST_GAP
            && self.header_bytes().is_unpadded()
            && let Some(payload) = regions.lend(place, end - start)
        {
            return self
                .header_bytes()
                .write_around(payload, envelope, outgoing.hidden(envelope), *crc, buffer)
                .map(|()| Some(Gap { place, start, end }));
        }
        self.write(envelope, buffer).map(|_| None)
    }

    /// For a link that sends its batch before [`flush`](super::Link::flush).
    #[inline]
    pub fn payloads(&self) -> Payloads<'a> {
        Payloads(&self.store.regions)
    }
}

impl fmt::Debug for Transmit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transmit").field("envelope", &self.envelope()).field("length", &self.length()).finish()
    }
}

/// A payload that [`Transmit::write_around`] has left out of its packet.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    place: Place,
    start: usize,
    end: usize,
}

impl Gap {
    /// Where in the packet it belongs.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }
}

/// Lends a link the bytes that belong in gaps.
#[derive(Clone, Copy)]
pub struct Payloads<'a>(pub(super) &'a Regions<'a>);

impl<'a> Payloads<'a> {
    /// `None` only if the gap was kept beyond a flush, and its region has gone.
    #[inline]
    pub fn get(&self, gap: &Gap) -> Option<&'a [u8]> {
        self.0.lend(gap.place, gap.end - gap.start)
    }
}

impl fmt::Debug for Payloads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payloads").finish_non_exhaustive()
    }
}
