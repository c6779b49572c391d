//! What the commands know of this host.

use std::net::Ipv6Addr;

use verbcore::gid::rank;
use verbcore::types::{Gid, GidEntry, GidSlot, Lid, LinkLayer, Name, PortNumber};
use verbcore::{Context, Listener, Options, Peer, PortInfo, Result, survey};
use verbcore_cli::tables::Port;

use crate::tell;

/// Waits for one peer. It says where if the system chose the port, or a person is watching.
pub fn accept(address: &str, options: &Options) -> Result<Peer> {
    let mut listener = Listener::bind(address, options)?;
    if address.ends_with(":0") || std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        tell(format_args!("listening on {}", listener.address()));
    }
    listener.accept()
}

/// The ports that `options` names. It tells the user why any are missing.
pub fn ports(options: &Options) -> Result<Vec<Port>> {
    let survey = survey(options)?;
    for problem in &survey.problems {
        tell(format_args!("{problem}"));
    }
    Ok(survey.ports)
}

/// Opens the device, and chooses the port and the GID, for a peer of which only an address is known.
pub fn open_towards(options: &Options, peer: Gid, lid: Option<Lid>) -> Result<(Context, PortInfo, GidSlot)> {
    let peer = guess_ports(peer, lid, survey(options)?.ports);
    let context = Context::open_towards(options, &peer)?;
    tell(format_args!("using {}", context.description()));
    let mut ports = context.ports()?;
    // Such a peer sends no table, so its one address can only guide the choice.
    let filter = options.filter();
    let local = rank(&ports, Some(&peer), &filter).or_else(|_| rank(&ports, None, &filter))?.best().local;
    Ok((context, ports.swap_remove(local.port), local.slot))
}

/// The ports that a peer may have, from the little that it or the user tells.
fn guess_ports(gid: Gid, lid: Option<Lid>, mut ours: Vec<PortInfo>) -> Vec<PortInfo> {
    // A peer with one of our RDMA ports' addresses, or at loopback, is on this host.
    let has_it = |port: &PortInfo| gid.to_ip().is_loopback() || port.gids.iter().any(|entry| entry.slot.gid == gid);
    ours.retain(|port| port.node_guid.is_some() && has_it(port));
    if !ours.is_empty() {
        for port in ours.iter_mut().filter(|_| !gid.to_ip().is_loopback()) {
            port.gids.retain(|entry| entry.slot.gid == gid);
        }
        return ours;
    }
    let port = |link_layer, gid| {
        let mut port = PortInfo::new(Name::new("peer"), PortNumber::FIRST, link_layer, vec![GidEntry::new(0, gid)]);
        port.lid = lid;
        port
    };
    // On InfiniBand the stock programs route by LID and send no GID, so any stands in for it.
    let any_gid = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).into();
    vec![port(LinkLayer::Ethernet, gid), port(LinkLayer::InfiniBand, any_gid)]
}
