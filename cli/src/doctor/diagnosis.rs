//! The policy's answer, with each index turned back into the port and entry that it names.

use std::collections::HashSet;
use std::net::IpAddr;

use verbcore::gid::{self, Choice, Filter, GidError, Pair, Ranking, Reason, Setback, Side, Warning};
use verbcore::types::{GidEntry, LinkLayer, LinkRate};
use verbcore_cli::tables::Port;

/// Two large hosts have thousands of pairs, and nobody reads that far.
const MAX_ALTERNATIVES: usize = 16;

/// NCCL takes no more devices.
pub const MAX_EQUALS: usize = 32;

pub struct Diagnosis<'a> {
    pub choices: Result<Choices<'a>, GidError>,
    pub left_out: Vec<LeftOut<'a>>,
}

pub struct Choices<'a> {
    pub best: Route<'a>,
    pub equals: Equals<'a>,
    pub alternatives: Vec<Route<'a>>,
    pub has_more: bool,
    /// Why the best route is not routable, if it is not.
    pub lack: Lack,
}

/// The routes that the policy holds to be as good as the best. It ignores rates unless it knows them all.
pub struct Equals<'a> {
    /// The routes to use side by side, in the policy's order. There is at least one.
    pub fastest: Vec<Route<'a>>,
    /// The routes that are known to be slower than one of those. The best may be here.
    pub slower: Vec<Route<'a>>,
}

impl<'a> Equals<'a> {
    pub fn new(ranking: &Ranking<'_, Vec<GidEntry>>, local: &'a [Port], peer: &'a [Port]) -> Self {
        let routes: Vec<_> =
            ranking.equally_good().take(MAX_EQUALS).map(|pair| Route::new(pair, local, peer)).collect();
        let top = routes.iter().filter_map(Route::rate).max();
        let (fastest, slower) = routes.into_iter().partition(|route| route.rate().is_none() || route.rate() == top);
        Self { fastest, slower }
    }

    pub fn is_slower(&self, pair: Pair) -> bool {
        self.slower.iter().any(|route| route.pair == pair)
    }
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
        let peer_ports = peer.unwrap_or_default();
        let choices = gid::rank(local, peer, filter).map(|ranking| {
            let (best, equals) =
                (Route::new(ranking.best(), local, peer_ports), Equals::new(&ranking, local, peer_ports));
            let mut rest = ranking.pairs().skip(1).map(|mut pair| {
                if equals.is_slower(pair) {
                    pair.setback = Some(Setback::Rate);
                }
                Route::new(pair, local, peer_ports)
            });
            let alternatives = rest.by_ref().take(MAX_ALTERNATIVES).collect();
            let (has_more, lack) = (rest.next().is_some(), Lack::new(local, peer, best.local.port.link_layer));
            Choices { best, equals, alternatives, has_more, lack }
        });
        let left_out = gid::left_out(local, peer, filter).map(|left| {
            let ports = if left.side == Side::Local { local } else { peer_ports };
            LeftOut { end: End::new(left.side, left.entry, ports), reason: left.reason }
        });
        Self { choices, left_out: left_out.collect() }
    }
}

impl<'a> Choices<'a> {
    /// The routes that the settings name, except the best.
    pub fn others(&self) -> impl Iterator<Item = &Route<'a>> {
        self.equals.fastest.iter().filter(|route| route.pair != self.best.pair)
    }

    /// The first warning of each kind about the best route, and those that the settings name.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut codes = HashSet::new();
        let warnings = [&self.best].into_iter().chain(self.others()).flat_map(|route| route.pair.warnings());
        warnings.filter(|warning| codes.insert(warning.code())).collect()
    }
}

/// One end of each route, with each port once.
pub fn ends_at<'a>(routes: &[Route<'a>], side: Side) -> Vec<End<'a>> {
    let mut ports = HashSet::new();
    let ends = routes.iter().flat_map(Route::ends).filter(|end| end.side == side);
    ends.filter(|end| ports.insert((&end.port.device, end.port.number))).collect()
}

/// The address's family and scope.
pub fn address_kind(address: IpAddr) -> &'static str {
    match address {
        _ if address.is_loopback() && address.is_ipv4() => "loopback",
        _ if address.is_loopback() => "IPv6 loopback",
        IpAddr::V4(address) if address.is_link_local() => "link-local IPv4",
        IpAddr::V6(address) if address.is_unicast_link_local() => "link-local IPv6",
        IpAddr::V4(_) => "routable IPv4",
        IpAddr::V6(_) => "routable IPv6",
    }
}

impl<'a> Route<'a> {
    pub fn new(pair: Pair, local: &'a [Port], peer: &'a [Port]) -> Self {
        let peer = pair.peer.map(|choice| End::new(Side::Peer, choice, peer));
        Self { local: End::new(Side::Local, pair.local, local), peer, pair }
    }

    /// The lower of the ends' rates that are known.
    fn rate(&self) -> Option<LinkRate> {
        self.ends().filter_map(|end| end.port.rate).min()
    }

    pub fn ends(&self) -> impl Iterator<Item = End<'a>> + use<'a> {
        [self.local].into_iter().chain(self.peer)
    }
}

impl<'a> End<'a> {
    fn new(side: Side, choice: Choice, ports: &'a [Port]) -> Self {
        let port = &ports[choice.port];
        let entry = port.gids.iter().find(|entry| entry.slot == choice.slot);
        Self { side, port, entry: entry.expect("the policy names only entries that it was given") }
    }

    pub fn side_name(self) -> &'static str {
        if self.side == Side::Local { "local" } else { "peer" }
    }
}
