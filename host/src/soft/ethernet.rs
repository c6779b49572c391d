//! The raw Ethernet link, on systems that have packet sockets.

use super::Connected;
use crate::{DeviceChoice, Error, Result};

#[cfg(target_os = "linux")]
pub(super) fn open(choice: &DeviceChoice) -> Option<Result<Connected>> {
    use std::os::fd::AsFd;

    use verbcore_core::soft::{EthernetConfig, EthernetLink};
    use verbcore_linux::PacketSocket;

    /// For packets that wait while their neighbour is resolved.
    const HOLDING: usize = 1 << 20;

    let DeviceChoice::SoftEthernet { interface, address, second_address, vlan, gateway } = choice else { return None };
    let open = || {
        let failed = || Error::io(format!("send raw frames on {interface}"));
        let socket = PacketSocket::open(interface.as_str()).map_err(failed())?;
        let descriptor = socket.as_fd().try_clone_to_owned().map_err(failed())?;
        let mut config = EthernetConfig::new(socket.mac(), *address);
        (config.second_address, config.vlan, config.gateway) = (*second_address, *vlan, *gateway);
        Ok((Box::new(EthernetLink::new(socket, &config, vec![0; HOLDING])?) as _, descriptor))
    };
    Some(open())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn open(choice: &DeviceChoice) -> Option<Result<Connected>> {
    let explanation = "only Linux lets the software device send raw frames; use `soft`, which sends UDP";
    let refusal = || Error::Unavailable { missing: crate::Missing::Device, explanation: explanation.into() };
    matches!(choice, DeviceChoice::SoftEthernet { .. }).then(|| Err(refusal()))
}
