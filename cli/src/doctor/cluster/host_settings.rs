//! Each host's settings for other tools. Those take one kind of address for all peers, so every host needs the same.

use std::collections::{BTreeMap, BTreeSet};

use verbcore::gid::{self, Filter, GidError, Side};
use verbcore::types::{GidEntry, LinkLayer, RoceVersion};
use verbcore_cli::tables::Port;

use super::Names;
use super::pairs::Member;
use super::report::list;
use crate::doctor::diagnosis::{Equals, address_kind};
use crate::doctor::settings::{Settings, for_other_tools};

/// A link layer, a family and scope, and whether the version is RoCE v2. Entries of one kind can pair.
type Kind = (u8, &'static str, bool);
type Kinds = BTreeSet<Kind>;

/// A host, and one that it connects to.
type Partners<'a, 'm> = (&'m Member<'a>, &'m Member<'a>);

/// The settings and their hosts, with the commonest first.
pub fn find<'a>(partners: &[Partners<'a, '_>]) -> Result<Vec<(Settings, Names<'a>)>, GidError> {
    let all_routes = |only| partners.iter().map(|&pair| routes(pair, only)).collect::<Result<Vec<_>, _>>();
    let (mut chosen, mut remark) = (all_routes(None)?, None);
    let kinds: Vec<_> =
        chosen.iter().map(|equals| equals.fastest[0].local).map(|end| kinds_of(end.port, end.entry)).collect();
    if !kinds.is_empty() && common(kinds.iter().cloned()).is_empty() {
        let others = partners.iter().zip(&kinds).filter(|(_, own)| own.is_disjoint(&kinds[0]));
        let others = list(&others.map(|((member, _), _)| member.name).collect());
        remark = Some(match best_shared_kind(partners).map(|kind| all_routes(Some(kind))) {
            Some(Ok(shared)) => {
                chosen = shared;
                format!("these use the best kind of address that every host has, so that {others} can connect too")
            }
            _ => format!(
                "these settings cannot connect all hosts: no link layer, address family and RoCE version suits \
                 every one, and {others} got another than {}",
                partners[0].0.name
            ),
        });
    }

    let mut hosts = BTreeMap::<Settings, Names<'a>>::new();
    for ((member, _), equals) in partners.iter().zip(&chosen) {
        let mut settings = for_other_tools(equals, Side::Local);
        settings.remarks.extend(remark.clone());
        hosts.entry(settings).or_default().push(member.name);
    }
    let mut hosts: Vec<_> = hosts.into_iter().filter(|(settings, _)| !settings.by_tool.is_empty()).collect();
    hosts.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
    Ok(hosts)
}

/// The best routes between two hosts, of any kind or of `only` one.
fn routes<'a>((member, partner): Partners<'a, '_>, only: Option<Kind>) -> Result<Equals<'a>, GidError> {
    let [local, peer] =
        [member, partner].map(|host| narrowed(host, |kinds| only.is_none_or(|kind| kinds.contains(&kind))));
    Ok(Equals::new(&gid::rank(&local, Some(&peer), &Filter::default())?, member.ports, partner.ports))
}

fn best_shared_kind(partners: &[Partners<'_, '_>]) -> Option<Kind> {
    let of_port = |port: &Port| port.gids.iter().flat_map(|entry| kinds_of(port, entry)).collect::<Kinds>();
    let shared = common(partners.iter().map(|(member, _)| member.usable.iter().flat_map(of_port).collect()));
    let ports = narrowed(partners[0].0, |kinds| !kinds.is_disjoint(&shared));
    let best = gid::rank(&ports, None, &Filter::default()).ok()?.best().local;
    let entry = ports[best.port].gids.iter().find(|entry| entry.slot == best.slot)?;
    kinds_of(&ports[best.port], entry).intersection(&shared).max().copied()
}

/// An entry of unknown version is of two kinds.
fn kinds_of(port: &Port, entry: &GidEntry) -> Kinds {
    let address = if port.link_layer == LinkLayer::InfiniBand { "" } else { address_kind(entry.slot.gid.to_ip()) };
    let fits = |is_v2: &bool| entry.slot.version.is_none_or(|version| (version == RoceVersion::V2) == *is_v2);
    [false, true].into_iter().filter(fits).map(|is_v2| (port.link_layer as u8, address, is_v2)).collect()
}

fn common(sets: impl Iterator<Item = Kinds>) -> Kinds {
    sets.reduce(|common, kinds| &common & &kinds).unwrap_or_default()
}

fn narrowed(member: &Member<'_>, keep: impl Fn(Kinds) -> bool) -> Vec<Port> {
    let mut ports = member.usable.clone();
    for (port, whole) in ports.iter_mut().zip(&member.usable) {
        port.gids.retain(|entry| keep(kinds_of(whole, entry)));
    }
    ports
}
