//! The same choice, as other tools spell it.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use verbcore::gid::Side;
use verbcore::types::{Cidr, GidEntry, LinkLayer, RoceVersion};
use verbcore_cli::tables::is_unnamed;

use super::diagnosis::{End, Equals, ends_at};

/// The software device's name. No other tool can open it.
const SOFTWARE_DEVICE: &str = "soft";

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    /// Each tool's name and its settings, ready for a shell.
    pub by_tool: Vec<(&'static str, String)>,
    /// What the user must know to rely on them.
    pub remarks: Vec<String>,
}

/// The settings at one end of `equals`.
pub fn for_other_tools(equals: &Equals<'_>, side: Side) -> Settings {
    let (ends, mut slower) = (ends_at(&equals.fastest, side), ends_at(&equals.slower, side));
    slower.retain(|slow| !ends.iter().any(|end| std::ptr::eq(end.port, slow.port)));
    let mut settings = for_ports(&ends);
    if !slower.is_empty() && !settings.by_tool.is_empty() {
        settings.remarks.push(format!("these go without {}, whose link is known to be slower", list(&slower)));
    }
    settings
}

/// `ends` are one host's equally good ports, with the best first.
fn for_ports(ends: &[End<'_>]) -> Settings {
    let End { port, entry, .. } = ends[0];
    // None of the tools runs on a Mac.
    if port.device.as_str() == SOFTWARE_DEVICE || port.link_layer == LinkLayer::Thunderbolt {
        return Settings::default();
    }
    let index = entry.slot.index;
    let (nccl_index, ucx_index) = (format!("NCCL_IB_GID_INDEX={index}"), format!("UCX_IB_GID_INDEX={index}"));
    if is_unnamed(&port.device) {
        let by_tool = [nccl_index, ucx_index, format!("-x {index}"), format!("-g {index}")];
        let remarks = vec![format!("the index is that of {}, whose name the table does not give", port.device)];
        return Settings {
            by_tool: ["nccl", "ucx", "perftest", "pingpong"].into_iter().zip(by_tool).collect(),
            remarks,
        };
    }

    let mut ends = ends.to_vec();
    ends.sort_by_key(|end| (end.port.device.as_str().len(), &end.port.device, end.port.number));
    let (same, others): (Vec<_>, Vec<_>) = ends.iter().partition(|end| end.entry.slot.index == index);
    let mut remarks = Vec::new();
    // NCCL and UCX take one index for all ports. Where that is wrong for some, each must find its own.
    let mut choose = |tool, one_index: String, search: Option<String>| match search {
        _ if others.is_empty() => format!("{} {one_index}", list(&ends)),
        Some(search) => {
            remarks.push(format!("the ports' GID indexes differ, so {tool} must find each: set no index"));
            format!("{} {search}", list(&ends))
        }
        None => {
            let others = list(&others);
            remarks.push(format!("{tool} takes one GID index, so it goes without {others}, whose index is another"));
            format!("{} {one_index}", list(&same))
        }
    };
    let nccl = choose("NCCL (2.21 or later)", nccl_index, nccl_search(&ends));
    let ucx = choose("UCX", ucx_index, ends.iter().all(is_found_by_ucx).then(|| "UCX_IB_GID_INDEX=auto".into()));
    if ends.len() > 1 && ends.iter().any(|end| end.port.rate.is_none()) {
        remarks.push("the table shows no link rates (`ibv_devinfo -v` does), so remove any slower port".into());
    }
    let one_port = format!("-d {} -i {}", quoted(port.device.as_str()), port.number);
    let by_tool = vec![
        // Without the second `=`, NCCL takes mlx5_1 for a prefix of mlx5_10.
        ("nccl", format!("NCCL_IB_HCA=={nccl}")),
        ("ucx", format!("UCX_NET_DEVICES={ucx}")),
        ("perftest", format!("{one_port} -x {index}")),
        ("pingpong", format!("{one_port} -g {index}")),
    ];
    Settings { by_tool, remarks }
}

fn list(ends: &[End<'_>]) -> String {
    let ports: Vec<_> =
        ends.iter().map(|end| format!("{}:{}", quoted(end.port.device.as_str()), end.port.number)).collect();
    ports.join(",")
}

/// The name comes from someone else's file, and these lines get pasted into a shell.
fn quoted(name: &str) -> Cow<'_, str> {
    // Only a NUL fails, and a name has none.
    shlex::try_quote(name).unwrap_or_default()
}

/// The variables with which NCCL's own search finds the chosen entry, and no other, on each port.
fn nccl_search(ends: &[End<'_>]) -> Option<String> {
    let (version, first) = (ends[0].entry.slot.version?, ends[0].entry.slot.gid.to_ip());
    let finds_only_chosen = |range: Option<Cidr>| {
        let matches = |entry: &&GidEntry| {
            let address = entry.slot.gid.to_ip();
            let is_skipped = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
            let is_in_range = range.is_none_or(|range| range.contains(address));
            entry.slot.version == Some(version) && address.is_ipv4() == first.is_ipv4() && !is_skipped && is_in_range
        };
        ends.iter().all(|end| end.port.gids.iter().filter(matches).eq([end.entry]))
    };
    let (network, length) = common_prefix(ends);
    let range = if finds_only_chosen(None) {
        String::new()
    } else {
        finds_only_chosen(Some(Cidr::new(network, length)?))
            .then(|| format!(" NCCL_IB_ADDR_RANGE={network}/{length}"))?
    };
    let number = if version == RoceVersion::V1 { 1 } else { 2 };
    let family = if first.is_ipv4() { "AF_INET" } else { "AF_INET6" };
    Some(format!("NCCL_IB_ROCE_VERSION_NUM={number} NCCL_IB_ADDR_FAMILY={family}{range}"))
}

/// The smallest subnet that holds every chosen address.
fn common_prefix(ends: &[End<'_>]) -> (IpAddr, u8) {
    let bits = |end: &End<'_>| u128::from_be_bytes(end.entry.slot.gid.octets());
    let length = ends.iter().fold(0, |differing, end| differing | bits(end) ^ bits(&ends[0])).leading_zeros();
    let network = bits(&ends[0]) & !u128::MAX.checked_shr(length).unwrap_or_default();
    if ends[0].entry.slot.gid.is_ipv4() {
        (Ipv4Addr::from_bits(network as u32).into(), length.saturating_sub(96) as u8)
    } else {
        (Ipv6Addr::from_bits(network).into(), length as u8)
    }
}

/// Left to itself, UCX takes a port's first RoCE v2 entry with an IPv4 address.
fn is_found_by_ucx(end: &End<'_>) -> bool {
    let is_preferred = |entry: &&GidEntry| entry.slot.version == Some(RoceVersion::V2) && entry.slot.gid.is_ipv4();
    end.port.gids.iter().filter(is_preferred).min_by_key(|entry| entry.slot.index) == Some(end.entry)
}
