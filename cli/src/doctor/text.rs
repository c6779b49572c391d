//! The answer for people.

use std::fmt;
use std::io::{self, Write};
use std::net::IpAddr;

use verbcore::gid::Reason;
use verbcore::types::{Cidr, LinkLayer, RoceVersion};

use super::diagnosis::{Choices, End, Lack, LeftOut, Route, address_kind};
use super::settings::{Settings, for_other_tools};
use crate::devices::describe;

pub fn write_choices(out: &mut impl Write, choices: &Choices<'_>, left_out: &[LeftOut<'_>]) -> io::Result<()> {
    let best = &choices.best;
    writeln!(out, "verbcore would use")?;
    for end in best.ends() {
        writeln!(out, "  {:<5}  {end}", end.side_name())?;
    }
    writeln!(out, "  why    {}", merits(best, choices.lack).join(", "))?;
    for warning in choices.warnings() {
        writeln!(out, "\nWarning ({}): {warning}", warning.code())?;
    }
    if choices.equals.is_slower(best.pair) {
        writeln!(out, "\nFaster, but verbcore compares rates only if it knows all (`ibv_devinfo -v` shows them)")?;
    } else if choices.others().next().is_some() {
        writeln!(out, "\nAs good")?;
    }
    choices.others().try_for_each(|route| writeln!(out, "  {route}"))?;
    for end in best.ends() {
        let settings = for_other_tools(&choices.equals, end.side);
        write_settings(out, &format!("at the {} end", end.side_name()), &settings)?;
    }

    let is_lower = |route: &&Route<'_>| choices.others().all(|equal| equal.pair != route.pair);
    if choices.alternatives.iter().any(|route| is_lower(&route)) {
        writeln!(out, "\nRanked lower")?;
    }
    for route in choices.alternatives.iter().filter(is_lower) {
        let setback = route.pair.setback.map(|setback| format!(": {setback}")).unwrap_or_default();
        writeln!(out, "  {route}{setback}")?;
    }
    if choices.has_more {
        writeln!(out, "  and more")?;
    }
    if left_out.iter().any(is_worth_listing) {
        writeln!(out)?;
    }
    write_left_out(out, left_out)
}

pub fn write_settings(out: &mut impl Write, place: &str, settings: &Settings) -> io::Result<()> {
    if !settings.by_tool.is_empty() {
        writeln!(out, "\nSettings for other tools, {place}")?;
    }
    for (tool, setting) in &settings.by_tool {
        // zsh takes a value that starts with `=` for a command's name. Scripts split the JSON's value with no shell.
        writeln!(out, "  {tool:<8}  {}", setting.replacen("NCCL_IB_HCA==", "NCCL_IB_HCA='='", 1))?;
    }
    settings.remarks.iter().try_for_each(|remark| writeln!(out, "  Note: {remark}"))
}

pub fn write_left_out(out: &mut impl Write, left_out: &[LeftOut<'_>]) -> io::Result<()> {
    if left_out.iter().any(is_worth_listing) {
        writeln!(out, "Left out")?;
    }
    let mut listed = left_out.iter().filter(|left| is_worth_listing(left));
    listed.try_for_each(|LeftOut { end, reason }| writeln!(out, "  {:<5}  {end}: {reason}", end.side_name()))
}

/// A table may list hundreds of empty slots.
fn is_worth_listing(left: &LeftOut<'_>) -> bool {
    left.reason != Reason::EmptySlot
}

/// What the ranking looks at, as it holds for `route`.
fn merits(route: &Route<'_>, lack: Lack) -> Vec<&'static str> {
    let link_layer = route.local.port.link_layer;
    if link_layer == LinkLayer::InfiniBand {
        return vec!["InfiniBand", "at the lowest slot that has a GUID"];
    }
    let address = route.local.entry.slot.gid.to_ip();
    let mut merits = vec![match address {
        IpAddr::V6(_) if link_layer == LinkLayer::Thunderbolt => "the best that Thunderbolt has without IPv4",
        IpAddr::V4(_) if link_layer == LinkLayer::Thunderbolt => "IPv4, which Thunderbolt needs",
        _ => address_kind(address),
    }];
    if link_layer == LinkLayer::Ethernet {
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        merits.extend(is_link_local.then_some(match lack {
            Lack::Address => "for want of a routable address",
            Lack::CommonFamily => "as the ends have no routable address family in common",
            Lack::UsableAddress => "as the routable addresses are left out or do not pair",
        }));
        merits.push(match route.ends().find_map(|end| end.entry.slot.version) {
            Some(RoceVersion::V1) => "RoCE v1, which does not cross routers",
            Some(_) => "RoCE v2",
            None => "RoCE version not shown (`show_gids` shows it)",
        });
    }
    let subnet = route.local.entry.prefix_length.and_then(|length| Cidr::new(address, length));
    merits.extend(match (route.peer, subnet) {
        (Some(peer), Some(subnet)) if subnet.contains(peer.entry.slot.gid.to_ip()) => Some("in one subnet"),
        (Some(_), Some(_)) => Some("in different subnets, so a route must join them"),
        (Some(_), None) => None,
        (None, _) => Some("judged without a peer's table"),
    });
    merits
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.local)?;
        self.peer.map_or(Ok(()), |peer| write!(f, "\n    with {peer}"))
    }
}

impl fmt::Display for End<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, entry, .. } = self;
        write!(f, "{} port {}, GID index {} ({})", port.device, port.number, entry.slot.index, describe(port, entry))?;
        port.rate.map_or(Ok(()), |rate| write!(f, ", {rate}"))
    }
}
