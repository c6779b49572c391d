//! The two ends of a path, against its port.

use crate::qp::Path;
use crate::types::{GidEntry, GidSlot, Lid, LinkLayer, ROCE_UDP_PORT, RoceVersion};
use crate::verbs::{Capabilities, Cause, Features};

/// The slot that the path's source has now. RoCE v1 and v2 entries share a value, and the wrong one
/// connects and then carries nothing.
pub(crate) fn source(path: &Path, slots: u16, read: impl Fn(u8) -> Option<GidEntry>) -> Result<GidSlot, Cause> {
    let is_meant = |version| path.source.version.zip(version).is_none_or(|(meant, found)| meant == found);
    let holding = |index| {
        let slot = (u16::from(index) < slots).then(|| read(index))??.slot;
        (slot.gid == path.source.gid && is_meant(slot.version)).then_some(slot)
    };
    if let Some(hinted) = holding(path.source.index) {
        return Ok(hinted);
    }
    let mut v1 = None;
    for slot in (0..=u8::MAX).filter_map(holding) {
        if slot.version != Some(RoceVersion::V1) {
            return Ok(slot);
        }
        v1.get_or_insert(slot);
    }
    v1.ok_or(Cause::GidNotFound(path.source.gid))
}

pub(crate) fn destination(path: &Path, link_layer: LinkLayer, capabilities: &Capabilities) -> Result<(), Cause> {
    let address = path.destination.to_ip();
    let mistake = match link_layer {
        _ if path.udp_port != ROCE_UDP_PORT && !capabilities.features.contains(Features::ANY_UDP_PORT) => {
            return Err(Cause::Unsupported("peers on a UDP port other than 4791; free that port on the peer's host"));
        }
        LinkLayer::InfiniBand if path.lid == Lid(0) => "a path on InfiniBand needs the peer's LID, which is never 0",
        LinkLayer::Ethernet if path.source.gid.is_ipv4() != path.destination.is_ipv4() => {
            "one GID is IPv4 and the other IPv6; choose a pair of one family"
        }
        LinkLayer::Ethernet if address.is_unspecified() || address.is_multicast() || path.hop_limit == 0 => {
            "a path needs a unicast destination and a hop limit above 0"
        }
        _ => return Ok(()),
    };
    Err(Cause::Invalid(mistake))
}
