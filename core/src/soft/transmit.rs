//! What a link sees of a packet that it is to send.

use core::fmt;
use core::ops::Range;

use super::store::{Place, Regions, Source, Store};
use crate::types::{Qpn, Transport};
use crate::wire::{Envelope, WireError};

/// A shorter payload is cheaper to copy than to gather.
const SHORTEST_GAP: usize = 2048;

/// A packet that is not built yet, so that its payload is copied at most once: into the link's buffer.
pub struct Transmit<'a> {
    pub(super) store: &'a Store<'a>,
    pub(super) destination_port: u16,
}

impl<'a> Transmit<'a> {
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
        Self { store: self.store, destination_port }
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
        self.store.outgoing.headers.packet_length()
    }

    /// Builds the UDP payload at the start of `buffer`, and returns its length.
    ///
    /// The ICRC covers `envelope`, so pass the one that the packet will really have: that of
    /// [`Transmit::envelope`], with the IPv4 ID that the link or its kernel gives it.
    #[inline]
    pub fn write(&self, envelope: &Envelope, buffer: &mut [u8]) -> Result<usize, WireError> {
        let Store { crc, outgoing, .. } = self.store;
        outgoing.headers.write(|payload| self.copy_payload(payload), envelope, outgoing.hidden(envelope), *crc, buffer)
    }

    /// `into` has the payload's length, which is not 0.
    #[inline]
    #[doc(hidden)]
    pub fn copy_payload(&self, into: &mut [u8]) {
        let Store { regions, sends, outgoing, .. } = self.store;
        match outgoing.source {
            Source::Region { place, .. } => regions.read(place, into),
            Source::Request { node, offset } => sends.copy_payload(node, offset, regions, into),
        }
    }

    /// Like [`Transmit::write`], for a link that can gather. It may leave a long payload in
    /// registered memory, and then returns the gap in `buffer` where that belongs.
    ///
    /// The link must send or copy the payload before its next [`flush`](super::Link::flush) returns.
    #[inline]
    pub fn write_around(&self, envelope: &Envelope, buffer: &mut [u8]) -> Result<Option<Gap>, WireError> {
        let Store { regions, crc, outgoing, .. } = self.store;
        let Range { start, end } = outgoing.headers.payload();
        if let Source::Region { place, is_steady: true } = outgoing.source
            && end - start >= SHORTEST_GAP
            && (end - start).is_multiple_of(4)
            && let Some(payload) = regions.lend(place, end - start)
        {
            return outgoing
                .headers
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
