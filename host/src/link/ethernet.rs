//! The raw Ethernet link, on systems that have packet sockets.

use super::OpenLink;
use crate::{DeviceChoice, Error, Result};

#[cfg(target_os = "linux")]
pub(crate) fn open(choice: &DeviceChoice) -> Option<Result<OpenLink>> {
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
        let inherited = crate::fork::CloseInChild::new(&socket);
        Ok(OpenLink { inherited, link: Box::new(EthernetLink::new(socket, &config, vec![0; HOLDING])?), descriptor })
    };
    Some(open())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn open(choice: &DeviceChoice) -> Option<Result<OpenLink>> {
    let explanation = "only Linux lets the software device send raw frames; use `soft`, which sends UDP";
    let refusal = || Error::Unavailable { missing: crate::Missing::Device, explanation: explanation.into() };
    matches!(choice, DeviceChoice::SoftEthernet { .. }).then(|| Err(refusal()))
}
