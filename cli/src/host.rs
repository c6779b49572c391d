//! What `devices` and `doctor` know of this host.

use anyhow::Result;
use verbcore::types::PortNumber;
use verbcore::{Context, Device, Options};
use verbcore_cli::tables::Port;
use verbcore_core::gid::Filter;

/// The variables, with `--device` over them.
pub fn options(device: Option<&str>) -> Result<Options> {
    let mut options = Options::from_env()?;
    if let Some(device) = device {
        options.device = device.parse()?;
    }
    Ok(options)
}

/// No setting narrows the choice.
pub fn filter_for_file(_: &Options) -> Filter {
    Filter::default()
}

/// The port of the device that `options` names.
pub fn ports(options: &Options) -> Result<Vec<Port>> {
    let context = Context::open(options)?;
    let (info, number) = (context.info(), PortNumber::FIRST);
    let (state, gids) = (context.port(number)?, context.gid(number, 0)?);
    let mut port = Port::new(info.name, number, state.link_layer, gids.into_iter().collect());
    (port.node_guid, port.mtu, port.udp_port) = (Some(info.node_guid), Some(state.mtu), state.udp_port);
    Ok(vec![port])
}
