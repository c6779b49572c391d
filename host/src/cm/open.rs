//! Chooses the device for an address, and with it the connection manager.

use std::net::SocketAddr;

use super::protocol::Protocol;
use super::soft::SoftManager;
use crate::{DeviceChoice, Error, Options, Result, address, logging};

/// Both sides prefer IPv4, so a name with several addresses means the same to them.
pub(super) fn resolve(text: &str, default_port: u16, options: &Options) -> Result<SocketAddr> {
    logging::enable(options.log);
    let addresses = address::resolve(text, default_port, options.timeout)?;
    Ok(addresses.iter().copied().find(SocketAddr::is_ipv4).unwrap_or(addresses[0]))
}

pub(super) fn listening(address: SocketAddr, options: &Options) -> Result<Box<dyn Protocol>> {
    choose(
        address,
        options,
        || kernel(address, true, options),
        |because| SoftManager::listen(address, options, because),
    )
}

pub(super) fn towards(peer: SocketAddr, options: &Options) -> Result<Box<dyn Protocol>> {
    let kernel = || kernel(address::source_towards(peer)?, false, options);
    choose(peer, options, kernel, |because| SoftManager::towards(peer, options, because))
}

fn choose(
    address: SocketAddr,
    options: &Options,
    kernel: impl FnOnce() -> Result<Box<dyn Protocol>>,
    soft: impl FnOnce(Option<&Error>) -> Result<SoftManager>,
) -> Result<Box<dyn Protocol>> {
    let because = match options.device {
        DeviceChoice::Named(_) | DeviceChoice::AnyOf(_) => return kernel(),
        DeviceChoice::Auto if !address.ip().is_loopback() => match kernel() {
            Err(error @ Error::Unavailable { .. }) => Some(error),
            other => return other,
        },
        _ => None,
    };
    Ok(Box::new(soft(because.as_ref())?))
}

#[cfg(target_os = "linux")]
fn kernel(address: SocketAddr, listens: bool, options: &Options) -> Result<Box<dyn Protocol>> {
    Ok(Box::new(super::rdma::RdmaManager::open(address, listens, options)?))
}

#[cfg(not(target_os = "linux"))]
fn kernel(_: SocketAddr, _: bool, _: &Options) -> Result<Box<dyn Protocol>> {
    let explanation = "only Linux has a connection manager for RDMA devices; meet over TCP, or use `soft`".into();
    Err(Error::Unavailable { missing: crate::Missing::Library, explanation })
}
