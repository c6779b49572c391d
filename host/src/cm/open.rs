//! Chooses the device for an address, and with it the connection manager.

use std::net::SocketAddr;

use super::protocol::Protocol;
use super::soft::SoftManager;
use crate::{Options, Result, address, logging};

/// Both sides prefer IPv4, so a name with several addresses means the same to them.
pub(super) fn resolve(text: &str, default_port: u16, options: &Options) -> Result<SocketAddr> {
    logging::enable(options.log);
    let addresses = address::resolve(text, default_port, options.timeout)?;
    Ok(addresses.iter().copied().find(SocketAddr::is_ipv4).unwrap_or(addresses[0]))
}

pub(super) fn listening(address: SocketAddr, options: &Options) -> Result<Box<dyn Protocol>> {
    Ok(Box::new(SoftManager::listen(address, options)?))
}

pub(super) fn towards(peer: SocketAddr, options: &Options) -> Result<Box<dyn Protocol>> {
    Ok(Box::new(SoftManager::towards(peer, options)?))
}
