//! Why an entry is in no pair, and why there is no pair at all.

use super::candidate::{Candidate, Host, NO_FILTER, check_sizes, objection_to_port, verdicts};
use super::{Choice, Filter, GidError, PortTable, Reason, Side};
use crate::types::{GidEntry, LinkLayer};

/// An entry that is in no pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LeftOut {
    /// Whose entry it is.
    pub side: Side,
    /// Which entry.
    pub entry: Choice,
    /// The rule that it fails.
    pub reason: Reason,
}

/// Every entry that [`rank`](super::rank), given the same arguments, puts in no pair: the local
/// ones, then the peer's. It works when `rank` fails too, but lists nothing for tables that are too large.
pub fn left_out<'a, G: AsRef<[GidEntry]>>(
    local: &'a [PortTable<G>],
    peer: Option<&'a [PortTable<G>]>,
    filter: &'a Filter,
) -> impl Iterator<Item = LeftOut> {
    let fits = check_sizes(local, peer).is_ok();
    let local = Host { ports: local, filter };
    let peer = peer.map(|ports| Host { ports, filter: &NO_FILTER });
    let ends = [Some((Side::Local, local, peer)), peer.map(|peer| (Side::Peer, peer, Some(local)))];
    ends.into_iter().flatten().filter(move |_| fits).flat_map(|(side, host, other)| {
        host.ports.iter().enumerate().flat_map(move |(position, port)| {
            verdicts(port, host.filter).filter_map(move |(entry, objection)| {
                let candidate = Candidate { position, port, entry };
                let reason = objection.or_else(|| why_unpaired(candidate, other?))?;
                Some(LeftOut { side, entry: candidate.choice(), reason })
            })
        })
    })
}

/// The objection of the partner that came closest, unless there is a partner with none.
fn why_unpaired<'a, G: AsRef<[GidEntry]>>(candidate: Candidate<'a, G>, other: Host<'a, G>) -> Option<Reason> {
    other.candidates().try_fold(Reason::NoPartner, |closest, other| Some(closest.max(candidate.objection_to(other)?)))
}

/// The first rule that leaves nothing, given that no pair exists.
pub(super) fn why_no_pair<'a, G: AsRef<[GidEntry]>>(local: Host<'a, G>, peer: Option<Host<'a, G>>) -> GidError {
    let is_up = |port: &&PortTable<G>| matches!(objection_to_port(port), None | Some(Reason::NoLid | Reason::Iwarp));
    let ends = || [(Side::Local, Some(local)), (Side::Peer, peer)].into_iter().filter_map(|end| Some((end.0, end.1?)));
    for (side, host) in ends() {
        if !host.admitted_ports().any(|port| is_up(&port)) {
            return GidError::NoUsableGid(side, host.admitted_ports().filter_map(objection_to_port).min());
        }
    }

    let both_have =
        |layer| ends().all(|(_, host)| host.admitted_ports().filter(is_up).any(|port| port.link_layer == layer));
    let layers = [LinkLayer::Ethernet, LinkLayer::InfiniBand, LinkLayer::Thunderbolt]
        .map(|layer| both_have(layer).then_some(layer));
    if layers.iter().all(Option::is_none) {
        return if both_have(LinkLayer::Iwarp) { GidError::NeedsRdmaCm } else { GidError::LinkLayerMismatch };
    }

    let is_shared = |port: &PortTable<G>| layers.contains(&Some(port.link_layer));
    for (side, host) in ends() {
        if !host.candidates().any(|candidate| is_shared(candidate.port)) {
            let closest = host.admitted_ports().filter(|port| is_shared(port)).map(|port| {
                let of_entries = verdicts(port, host.filter).filter_map(|(_, objection)| objection).max();
                objection_to_port(port).or(of_entries).unwrap_or(Reason::EmptySlot)
            });
            return GidError::NoUsableGid(side, closest.max());
        }
    }

    match local.candidates().filter_map(|candidate| why_unpaired(candidate, peer?)).max() {
        Some(Reason::SameAddress) => GidError::SameAddress,
        Some(Reason::Family) => GidError::NoCommonAddressFamily,
        Some(Reason::Version) => GidError::NoCommonRoceVersion,
        _ => GidError::LinkLayerMismatch,
    }
}
