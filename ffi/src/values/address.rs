//! Addresses, identities, and the way to a peer.

use verbcore_core::connect::Identity;
use verbcore_core::qp::Path;
use verbcore_core::types::{Cidr, Gid, GidSlot, Lid, RemoteAddress, RemoteKey, RoceVersion};

use super::{Converted, given, mistake, overlay};
use crate::boundary::Growing;

/// RoCE straight on Ethernet.
pub const VERBCORE_ROCE_V1: u8 = 1;
/// RoCE in UDP.
pub const VERBCORE_ROCE_V2: u8 = 2;
codes!(VERSIONS: RoceVersion, "a version is not a VERBCORE_ROCE_*"; VERBCORE_ROCE_V1 = V1, VERBCORE_ROCE_V2 = V2);

/// An IPv6 address, or an IPv4 address as `VERBCORE_IPV4` writes it.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_gid {
    /// In network order.
    pub bytes: [u8; 16],
}

impl From<verbcore_gid> for Gid {
    fn from(gid: verbcore_gid) -> Self {
        Self::new(gid.bytes)
    }
}

impl From<Gid> for verbcore_gid {
    fn from(gid: Gid) -> Self {
        Self { bytes: gid.octets() }
    }
}

/// An address and its subnet. All zeros is none.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct verbcore_cidr {
    /// Any address in the subnet.
    pub address: verbcore_gid,
    /// In the address's own family: 24, not 120, for IPv4.
    pub prefix_length: u8,
}

impl verbcore_cidr {
    pub fn convert(self) -> Converted<Option<Cidr>> {
        let cidr = given(self).map(|cidr| Cidr::new(Gid::from(cidr.address).to_ip(), cidr.prefix_length));
        cidr.map(|cidr| cidr.ok_or(mistake("a prefix is longer than its address"))).transpose()
    }
}

/// An address, and where it is in a port's GID table.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct verbcore_gid_slot {
    /// The address.
    pub gid: verbcore_gid,
    /// Its place in the port's table.
    pub index: u8,
    /// A `VERBCORE_ROCE_*`, or 0 if it is not known.
    pub version: u8,
}

impl verbcore_gid_slot {
    pub fn convert(self) -> Converted<GidSlot> {
        let mut slot = GidSlot::new(self.index, self.gid.into());
        slot.version = VERSIONS.optional(self.version)?;
        Ok(slot)
    }
}

impl From<GidSlot> for verbcore_gid_slot {
    fn from(slot: GidSlot) -> Self {
        Self {
            gid: slot.gid.into(),
            index: slot.index,
            version: slot.version.map_or(0, |its| VERSIONS.code(its) as u8),
        }
    }
}

/// A place in a peer's memory.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct verbcore_remote {
    /// What the peer's device calls the byte. It need not be a pointer.
    pub address: u64,
    /// The key of the region.
    pub key: u32,
}

impl From<verbcore_remote> for RemoteAddress {
    fn from(remote: verbcore_remote) -> Self {
        Self { address: remote.address, key: RemoteKey(remote.key) }
    }
}

impl From<RemoteAddress> for verbcore_remote {
    fn from(remote: RemoteAddress) -> Self {
        Self { address: remote.address, key: remote.key.0 }
    }
}

/// The way to a peer: what verbs calls an address vector.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_path {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The device looks it up again, in case its slot has moved.
    pub source: verbcore_gid_slot,
    /// The peer's address.
    pub destination: verbcore_gid,
    /// The local port. Default: 1.
    pub port: u8,
    /// Default: 64.
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// InfiniBand's, from 0 to 15.
    pub service_level: u8,
    /// The peer's, on InfiniBand.
    pub lid: u16,
    /// The peer's. Default: 4791.
    pub udp_port: u16,
    /// IPv6's: 20 bits.
    pub flow_label: u32,
    /// The peer's `verbcore_port.receive_buffer`.
    pub receive_buffer: u32,
}
growing!(verbcore_path: receive_buffer);

impl verbcore_path {
    pub fn convert(&self) -> Converted<Path> {
        let mut path = Path::new(self.source.convert()?, self.destination.into());
        overlay(&mut path.port.0, self.port);
        overlay(&mut path.hop_limit, self.hop_limit);
        overlay(&mut path.udp_port, self.udp_port);
        (path.traffic_class, path.service_level, path.lid) = (self.traffic_class, self.service_level, Lid(self.lid));
        (path.flow_label, path.receive_buffer) = (self.flow_label, given(self.receive_buffer));
        Ok(path)
    }
}

impl From<&Path> for verbcore_path {
    fn from(path: &Path) -> Self {
        let Path { hop_limit, traffic_class, service_level, udp_port, flow_label, .. } = *path;
        Self {
            source: path.source.into(),
            destination: path.destination.into(),
            port: path.port.0,
            hop_limit,
            traffic_class,
            service_level,
            lid: path.lid.0,
            udp_port,
            flow_label,
            receive_buffer: path.receive_buffer.unwrap_or(0),
            ..Self::blank()
        }
    }
}

/// Bytes that name one program of a job, such as a rank or a UUID. It outlasts a restart.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct verbcore_identity {
    /// At most 20.
    pub length: u8,
    /// The first `length` count.
    pub bytes: [u8; 20],
}
const _: () = assert!(Identity::MAX_LENGTH == 20);

impl verbcore_identity {
    pub fn convert(&self) -> Converted<Identity> {
        self.bytes
            .get(..self.length.into())
            .and_then(Identity::new)
            .ok_or(mistake("an identity is longer than 20 bytes"))
    }
}

impl From<Identity> for verbcore_identity {
    fn from(identity: Identity) -> Self {
        let mut own = Self { length: identity.as_bytes().len() as u8, ..Self::default() };
        own.bytes[..identity.as_bytes().len()].copy_from_slice(identity.as_bytes());
        own
    }
}
