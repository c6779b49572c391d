//! The engine's description of the packet that leaves next.

use super::regions::Place;
use crate::mem::Node;
use crate::qp::Path;
use crate::soft::config::BATCHING;
use crate::types::{Gid, Mtu, Psn, Qpn};
use crate::wire::{Aeth, Bth, Envelope, HeaderBytes, HiddenFields};

/// The part of a path that goes into packets.
#[derive(Clone, Copy)]
pub(in crate::soft) struct Route {
    pub source: Gid,
    destination: Gid,
    flow_label: u32,
    udp_port: u16,
    traffic_class: u8,
    hop_limit: u8,
    fixed_ipv4_id: bool,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        let Path { destination, flow_label, udp_port, traffic_class, hop_limit, .. } = *path;
        Self {
            source: path.source.gid,
            destination,
            flow_label,
            udp_port,
            traffic_class,
            hop_limit,
            fixed_ipv4_id: false,
        }
    }

    pub fn with_fixed_ipv4_id(self, fixed_ipv4_id: bool) -> Self {
        Self { fixed_ipv4_id, ..self }
    }

    /// Whether a packet came the opposite way.
    pub fn is_reverse_of(&self, envelope: &Envelope) -> bool {
        envelope.source == self.destination && envelope.destination == self.source
    }
}

/// Where a payload is. The engine has checked that its regions exist.
#[derive(Clone, Copy)]
pub(in crate::soft) enum Source {
    /// In one region. It `is_steady` unless the packet is sent again, which may be because a
    /// careless program changed it between the ICRC and the link's reading it.
    Region { place: Place, is_steady: bool },
    /// Inline, or in a list.
    Request { node: Node, offset: u32 },
}

/// It is written in place, because moving it would cost more than filling it.
#[derive(Clone, Copy)]
pub(in crate::soft) struct Outgoing {
    pub from: Qpn,
    pub envelope: Envelope,
    pub fixed_ipv4_id: bool,
    pub headers: HeaderBytes,
    /// It means nothing in a packet with no payload.
    pub source: Source,
    /// How many PSNs it stands for.
    pub span: u32,
    /// Where it stands for several: the payload of each.
    pub mtu: Mtu,
    /// Where it stands for several of RC: the peer has read all of their kind before this one.
    pub confirmed: Option<Psn>,
    /// Whether it is READ data that may land in any order.
    pub in_any_order: bool,
    /// Whether its queue pair's last packet went through shared memory.
    pub uses_shm: bool,
}

/// Says that the device's [`Outgoing`] holds a new packet.
pub(in crate::soft) struct Described;

impl Outgoing {
    pub fn new() -> Self {
        let source = Source::Region { place: Place::default(), is_steady: false };
        let envelope = Envelope::new(Gid::default(), Gid::default());
        let (from, headers) = (Qpn::default(), HeaderBytes::EMPTY);
        Self {
            from,
            envelope,
            fixed_ipv4_id: false,
            headers,
            source,
            span: 1,
            mtu: Mtu::default(),
            confirmed: None,
            in_any_order: false,
            uses_shm: false,
        }
    }

    /// How many packets it puts on the link.
    #[inline]
    pub fn packets(&self) -> u32 {
        if BATCHING && !self.uses_shm { self.span } else { 1 }
    }

    /// What the ICRC is computed for, if the packet travels in `envelope`.
    #[inline]
    pub fn hidden(&self, envelope: &Envelope) -> HiddenFields {
        if self.fixed_ipv4_id { HiddenFields::FIXED } else { HiddenFields::of(envelope) }
    }

    /// Begins a packet with `payload` bytes. Further headers and the source are the caller's to add.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn start(&mut self, route: Route, bth: &Bth, payload: u32) -> Described {
        let Route { source, destination, flow_label, udp_port: destination_port, traffic_class, hop_limit, .. } = route;
        self.fixed_ipv4_id = route.fixed_ipv4_id;
        if BATCHING {
            (self.span, self.in_any_order) = (1, false);
        }
        let envelope = &mut self.envelope;
        (envelope.source, envelope.destination, envelope.destination_port) = (source, destination, destination_port);
        (envelope.flow_label, envelope.traffic_class, envelope.hop_limit) = (flow_label, traffic_class, hop_limit);
        self.headers.start(bth, payload as usize);
        Described
    }

    #[inline]
    pub fn acknowledgement(&mut self, route: Route, bth: &Bth, aeth: Aeth) -> Described {
        let described = self.start(route, bth, 0);
        self.headers.push(Some(aeth));
        described
    }
}
