//! Chooses the device for an address, and with it the connection manager.

use std::net::SocketAddr;

use super::protocol::Protocol;
use super::soft::SoftManager;
use crate::bootstrap::address;
use crate::{Context, DeviceChoice, Error, Options, Result, logging};

/// A connection manager, and its device.
pub(crate) type Opened = (Box<dyn Protocol>, Context);

/// Both sides prefer IPv4, so a name with several addresses means the same to them.
pub(crate) fn resolve(text: &str, default_port: u16, options: &Options) -> Result<SocketAddr> {
    logging::enable(options.log);
    let addresses = address::resolve(text, default_port, options.timeout)?;
    Ok(addresses.iter().copied().find(SocketAddr::is_ipv4).unwrap_or(addresses[0]))
}

pub(crate) fn listening(address: SocketAddr, options: &Options) -> Result<Opened> {
    choose(
        address,
        options,
        || kernel(address, true, options),
        |because| SoftManager::listen(address, options, because),
    )
}

/// The address with which a manager that is opened towards `peer` calls.
pub(crate) fn source(peer: SocketAddr, options: &Options) -> Result<SocketAddr> {
    let has_address = matches!(options.device, DeviceChoice::SoftAt(_) | DeviceChoice::SoftEthernet { .. });
    if has_address { Ok(options.address) } else { address::source_towards(peer) }
}

pub(crate) fn towards(peer: SocketAddr, options: &Options) -> Result<Opened> {
    let source = source(peer, options)?;
    choose(peer, options, || kernel(source, false, options), |because| SoftManager::calling(source, options, because))
}

fn choose(
    address: SocketAddr,
    options: &Options,
    kernel: impl FnOnce() -> Result<Opened>,
    soft: impl FnOnce(Option<&Error>) -> Result<(SoftManager, Context)>,
) -> Result<Opened> {
    let because = match options.device {
        DeviceChoice::Named(_) | DeviceChoice::AnyOf(_) => return kernel(),
        DeviceChoice::Auto if !address.ip().is_loopback() => match kernel() {
            Err(error @ Error::Unavailable { .. }) => Some(error),
            other => return other,
        },
        _ => None,
    };
    soft(because.as_ref()).map(|(manager, context)| (Box::new(manager) as _, context))
}

#[cfg(target_os = "linux")]
fn kernel(address: SocketAddr, listens: bool, options: &Options) -> Result<Opened> {
    super::rdma::RdmaManager::open(address, listens, options)
        .map(|(manager, context)| (Box::new(manager) as _, context))
}

#[cfg(not(target_os = "linux"))]
fn kernel(_: SocketAddr, _: bool, _: &Options) -> Result<Opened> {
    let explanation = "only Linux has a connection manager for RDMA devices; meet over TCP, or use `soft`".into();
    Err(Error::Unavailable { missing: crate::Missing::Library, explanation })
}
