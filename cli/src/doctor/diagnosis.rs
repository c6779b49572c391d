//! The policy's answer, with each index turned back into the port and entry that it names.

use std::net::IpAddr;

use verbcore::gid::{self, Choice, Filter, GidError, Pair, Reason, Side};
use verbcore::types::{GidEntry, LinkLayer};
use verbcore_cli::tables::Port;

/// Two large hosts have thousands of pairs, and nobody reads that far.
const MAX_ALTERNATIVES: usize = 16;

pub struct Diagnosis<'a> {
    pub choices: Result<Choices<'a>, GidError>,
    pub left_out: Vec<LeftOut<'a>>,
}

pub struct Choices<'a> {
    pub best: Route<'a>,
    pub alternatives: Vec<Route<'a>>,
    pub has_more: bool,
    /// Why `best` is not routable, if it is not.
    pub lack: Lack,
}

#[derive(Clone, Copy)]
pub enum Lack {
    /// An end has no routable address.
    Address,
    /// Both have some, but in different families.
    CommonFamily,
    /// Those that there are cannot be used or paired.
    UsableAddress,
}

impl Lack {
    fn new(local: &[Port], peer: Option<&[Port]>, link_layer: LinkLayer) -> Self {
        let families = |ports: &[Port]| {
            let entries = ports.iter().filter(|port| port.link_layer == link_layer).flat_map(|port| &port.gids);
            let addresses = entries.map(|entry| entry.slot.gid.to_ip()).filter(|address| !address.is_unspecified());
            addresses.fold((false, false), |(ipv4, ipv6), address| match address {
                IpAddr::V4(address) => (ipv4 || !address.is_link_local(), ipv6),
                IpAddr::V6(address) => (ipv4, ipv6 || !address.is_unicast_link_local()),
            })
        };
        match (families(local), peer.map(families)) {
            ((false, false), _) | (_, Some((false, false))) => Self::Address,
            ((true, false), Some((false, true))) | ((false, true), Some((true, false))) => Self::CommonFamily,
            _ => Self::UsableAddress,
        }
    }
}

pub struct Route<'a> {
    pub local: End<'a>,
    pub peer: Option<End<'a>>,
    pub pair: Pair,
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub side: Side,
    pub port: &'a Port,
    pub entry: &'a GidEntry,
}

pub struct LeftOut<'a> {
    pub end: End<'a>,
    pub reason: Reason,
}

impl<'a> Diagnosis<'a> {
    pub fn new(local: &'a [Port], peer: Option<&'a [Port]>, filter: &Filter) -> Self {
        let end = |side, choice: Choice| {
            let port = &if side == Side::Local { local } else { peer.unwrap_or_default() }[choice.port];
            let entry = port.gids.iter().find(|entry| entry.slot == choice.slot);
            End { side, port, entry: entry.expect("the policy names only entries that it was given") }
        };
        let route = |pair: Pair| Route {
            local: end(Side::Local, pair.local),
            peer: pair.peer.map(|choice| end(Side::Peer, choice)),
            pair,
        };
        let choices = gid::rank(local, peer, filter).map(|ranking| {
            let mut rest = ranking.pairs().skip(1).map(route);
            let alternatives = rest.by_ref().take(MAX_ALTERNATIVES).collect();
            let best = route(ranking.best());
            let lack = Lack::new(local, peer, best.local.port.link_layer);
            Choices { best, alternatives, has_more: rest.next().is_some(), lack }
        });
        let left_out = gid::left_out(local, peer, filter);
        Self {
            choices,
            left_out: left_out.map(|left| LeftOut { end: end(left.side, left.entry), reason: left.reason }).collect(),
        }
    }
}

impl<'a> Route<'a> {
    pub fn ends(&self) -> impl Iterator<Item = End<'a>> {
        [self.local].into_iter().chain(self.peer)
    }
}

impl End<'_> {
    pub fn side_name(self) -> &'static str {
        if self.side == Side::Local { "local" } else { "peer" }
    }
}
