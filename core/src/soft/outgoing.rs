//! A packet on its way from the engine to the link.

use core::fmt;

use super::store::{Place, Store};
use crate::mem::Node;
use crate::qp::Path;
use crate::types::Gid;
use crate::wire::{Envelope, Headers, WireError};

/// The part of a path that goes into packets.
#[derive(Clone, Copy)]
pub(super) struct Route {
    source: Gid,
    destination: Gid,
    flow_label: u32,
    udp_port: u16,
    traffic_class: u8,
    hop_limit: u8,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        let Path { destination, flow_label, udp_port, traffic_class, hop_limit, .. } = *path;
        Self { source: path.source.gid, destination, flow_label, udp_port, traffic_class, hop_limit }
    }

    /// Whether a packet came the opposite way.
    pub fn is_reverse_of(&self, envelope: &Envelope) -> bool {
        envelope.source == self.destination && envelope.destination == self.source
    }
}

/// Where a payload is. The engine has checked that its regions exist.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Nothing,
    Request { node: Node, offset: u32 },
    Region(Place),
}

pub(super) struct Outgoing {
    pub route: Route,
    pub headers: Headers,
    pub source: Source,
    pub length: u32,
}

impl Outgoing {
    pub fn without_payload(route: Route, headers: Headers) -> Self {
        Self { route, headers, source: Source::Nothing, length: 0 }
    }
}

/// A packet that is not built yet, so that its payload is copied only once: into the link's buffer.
pub struct Transmit<'a> {
    pub(super) outgoing: &'a Outgoing,
    pub(super) store: &'a Store<'a>,
}

impl Transmit<'_> {
    /// The IP and UDP headers that it must travel in, with an IPv4 ID of 0.
    #[inline]
    pub fn envelope(&self) -> Envelope {
        let Route { source, destination, flow_label, udp_port, traffic_class, hop_limit } = self.outgoing.route;
        Envelope {
            source_port: self.store.udp_port,
            destination_port: udp_port,
            flow_label,
            traffic_class,
            hop_limit,
            ..Envelope::new(source, destination)
        }
    }

    /// The length of the UDP payload: at most [`MAX_PACKET`](crate::wire::MAX_PACKET).
    #[inline]
    pub fn length(&self) -> usize {
        self.outgoing.headers.packet_length(self.outgoing.length as usize)
    }

    /// Builds the UDP payload at the start of `buffer`, and returns its length.
    ///
    /// The ICRC covers `envelope`, so pass the one that the packet will really have: that of
    /// [`Transmit::envelope`], with the IPv4 ID that the link or its kernel gives it.
    pub fn write(&self, envelope: &Envelope, buffer: &mut [u8]) -> Result<usize, WireError> {
        let Store { regions, sends, crc, .. } = self.store;
        let fill = |payload: &mut [u8]| match self.outgoing.source {
            Source::Nothing => {}
            Source::Request { node, offset } => sends.copy_payload(node, offset, regions, payload),
            Source::Region(place) => regions.read(place, payload),
        };
        self.outgoing.headers.emit_packet(self.outgoing.length as usize, fill, envelope, *crc, buffer)
    }
}

impl fmt::Debug for Transmit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transmit").field("headers", &self.outgoing.headers).finish_non_exhaustive()
    }
}
