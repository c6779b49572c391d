//! `verbcore devices`: this host's ports and their GID tables.

use std::io::{self, Write};

use anyhow::Result;
use verbcore::types::{GidEntry, LinkLayer, ROCE_UDP_PORT};
use verbcore_cli::tables::{Port, json};

use crate::device_argument::DeviceArgument;
use crate::host;
use crate::stdio::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON list of ports, which `verbcore doctor` can read
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgument,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let ports = host::ports(&arguments.device.options()?)?;
    let mut out = Output;
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&json::to_records(&ports))?)?;
    } else {
        ports.iter().try_for_each(|port| write_port(&mut out, port))?;
    }
    Ok(())
}

fn write_port(out: &mut impl Write, port: &Port) -> io::Result<()> {
    let (link_layer, state) = (json::link_layer_name(port.link_layer), json::state_name(port.state));
    write!(out, "{} port {}: {link_layer}, {state}", port.device, port.number)?;
    if let Some(rate) = port.rate {
        write!(out, ", {rate}")?;
    }
    if let Some(mtu) = port.mtu {
        write!(out, ", MTU {mtu}")?;
    }
    if let Some(lid) = port.lid.filter(|_| port.link_layer == LinkLayer::InfiniBand) {
        write!(out, ", LID {}", lid.0)?;
    }
    if port.udp_port != ROCE_UDP_PORT {
        write!(out, ", UDP port {}", port.udp_port)?;
    }
    writeln!(out, "{}", if port.gids.is_empty() { ", no GIDs" } else { "" })?;
    port.gids.iter().try_for_each(|entry| writeln!(out, "  {:>3}  {}", entry.slot.index, describe(port, entry)))
}

/// The address, and what else is known of it.
pub fn describe(port: &Port, entry: &GidEntry) -> String {
    let prefix = entry.prefix_length.map(|length| format!("/{length}")).unwrap_or_default();
    let has_type = entry.slot.version.is_some() || port.link_layer == LinkLayer::InfiniBand;
    let kind = if has_type { json::type_name(port, entry) } else { json::link_layer_name(port.link_layer) };
    let interface = entry.interface.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    format!("{}{prefix}, {kind}{interface}", entry.slot.gid.to_ip())
}
