//! The answer for several hosts, for people and for programs.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::differences::Difference;
use super::pairs::Finding;
use super::{Cluster, Names, ranges};
use crate::doctor::json::{end as end_to_json, settings as settings_to_json};
use crate::doctor::text;

/// The JSON has all of them.
const MAX_ITEMS_SHOWN: usize = 12;
const MAX_SETTINGS_SHOWN: usize = 3;
const MAX_LIST_SHOWN: usize = 200;

pub fn write_text(out: &mut impl Write, cluster: &Cluster<'_>) -> io::Result<()> {
    let verdict =
        cluster.failure().map_or("every pair can connect, as far as tables show".into(), |failure| failure.message);
    writeln!(out, "{} hosts ({}): {verdict}", cluster.hosts.len(), list(&cluster.hosts))?;
    let unusable = cluster
        .unusable
        .iter()
        .map(|(cause, hosts)| format!("{} with any host ({}): {cause}", list(hosts), cause.code));
    write_section(out, "Cannot connect", unusable.chain(cluster.cannot_connect.iter().map(finding)))?;
    write_section(out, "Warnings", cluster.warnings.iter().map(finding))?;
    write_section(out, "Differ from the rest", cluster.differences.iter().map(difference))?;
    if cluster.differences.is_empty() {
        writeln!(out, "\nNo host's table differs from the rest.")?;
    }
    if let Some((hosts, route)) = &cluster.example {
        writeln!(out, "\nBetween {} and {}, verbcore would use", hosts[0], hosts[1])?;
        hosts.iter().zip(route.ends()).try_for_each(|(host, end)| writeln!(out, "  {host}  {end}"))?;
    }
    for (settings, hosts) in cluster.settings.iter().take(MAX_SETTINGS_SHOWN) {
        text::write_settings(out, &format!("on {}", list(hosts)), settings)?;
    }
    if let Some(more @ 1..) = cluster.settings.len().checked_sub(MAX_SETTINGS_SHOWN) {
        writeln!(out, "\nThe other hosts need {more} more sets of settings, which --json lists.")?;
    }
    Ok(())
}

fn write_section(out: &mut impl Write, title: &str, items: impl Iterator<Item = String>) -> io::Result<()> {
    let mut items = items.peekable();
    if items.peek().is_some() {
        writeln!(out, "\n{title}")?;
    }
    items.by_ref().take(MAX_ITEMS_SHOWN).try_for_each(|item| writeln!(out, "  {item}"))?;
    match items.count() {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which --json lists"),
    }
}

pub fn list(hosts: &Names<'_>) -> String {
    let list = ranges::fold(hosts.iter().copied());
    match list.char_indices().nth(MAX_LIST_SHOWN) {
        Some((end, _)) => format!("{}... ({} hosts)", &list[..end], hosts.len()),
        None => list,
    }
}

fn finding(Finding { hosts, peers, cause }: &Finding<'_>) -> String {
    let peers = if peers.is_empty() { "each other".into() } else { list(peers) };
    format!("{} with {peers} ({}): {cause}", list(hosts), cause.code)
}

fn difference(Difference { hosts, port, what, value, usual }: &Difference<'_>) -> String {
    let subject = match *what {
        "port" => "",
        "mtu" => "'s MTU",
        "gid-index" => "'s best GID index",
        "address" => "'s best address",
        other => &format!("'s {}", other.replace('-', " ")),
    };
    format!("{}: {} port {}{subject} is {value}, not {usual}", list(hosts), port.device, port.number)
}

pub fn to_json(cluster: &Cluster<'_>) -> Value {
    let finding = |Finding { hosts, peers, cause }: &Finding<'_>| {
        let peers = if peers.is_empty() { hosts } else { peers };
        json!({ "hosts": hosts, "peers": peers, "code": cause.code, "message": cause.message })
    };
    let unusable = cluster
        .unusable
        .iter()
        .map(|(cause, hosts)| json!({ "hosts": hosts, "peers": null, "code": cause.code, "message": cause.message }));
    let differences = cluster.differences.iter().map(|Difference { hosts, port, what, value, usual }| {
        json!({ "hosts": hosts, "device": port.device.as_str(), "port": port.number.0, "what": what, "value": value, "usual": usual })
    });
    let settings = cluster.settings.iter().map(|(settings, hosts)| json!({ "hosts": hosts, "settings": settings_to_json(settings), "remarks": settings.remarks }));
    let mut codes: Vec<_> = cluster.warnings.iter().map(|finding| finding.cause.code).collect();
    codes.sort_unstable();
    codes.dedup();
    let example = |side: usize| {
        let (hosts, route) = cluster.example.as_ref()?;
        let mut end = end_to_json(route.ends().nth(side)?);
        end["host"] = hosts[side].into();
        Some(end)
    };
    json!({
        "hosts": cluster.hosts,
        "cannot_connect": unusable.chain(cluster.cannot_connect.iter().map(finding)).collect::<Value>(),
        "warnings": codes,
        "warned_pairs": cluster.warnings.iter().map(finding).collect::<Value>(),
        "differences": differences.collect::<Value>(),
        "host_settings": settings.collect::<Value>(),
        "local": example(0),
        "peer": example(1),
    })
}
