//! smoltcp with a DHCP client, as the board would have it without verbcore.

use cortex_m::singleton;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::Device;
use smoltcp::socket::dhcpv4::{Event, Socket};
use smoltcp::time::Duration;
use smoltcp::wire::{EthernetAddress, IpCidr};
use verbcore_core::types::Instant;
use verbcore_core::wire::MacAddress;

pub struct IpStack {
    interface: Interface,
    sockets: SocketSet<'static>,
    dhcp: SocketHandle,
}

impl IpStack {
    // Inlined, its temporaries would stay in the task's stack frame.
    #[inline(never)]
    pub fn new(phy: &mut impl Device, mac: MacAddress, seed: [u8; 8]) -> Self {
        let mut config = Config::new(EthernetAddress(mac.0).into());
        config.random_seed = u64::from_le_bytes(seed);
        let mut dhcp = Socket::new();
        let mut retries = dhcp.get_retry_config();
        retries.discover_timeout = Duration::from_secs(1);
        dhcp.set_retry_config(retries);
        let mut sockets = SocketSet::new(&mut singleton!(: [SocketStorage; 1] = [SocketStorage::EMPTY]).unwrap()[..]);
        let interface = Interface::new(config, phy, smoltcp::time::Instant::ZERO);
        Self { interface, dhcp: sockets.add(dhcp), sockets }
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Returns when to call again at the latest.
    pub fn poll(&mut self, phy: &mut impl Device, now: Instant) -> Option<Instant> {
        let now = smoltcp::time::Instant::from_micros((now.as_nanos() / 1000) as i64);
        self.interface.poll(now, phy, &mut self.sockets);
        if let Some(event) = self.sockets.get_mut::<Socket>(self.dhcp).poll() {
            let (address, router) = match event {
                Event::Configured(lease) => (Some(IpCidr::Ipv4(lease.address)), lease.router),
                Event::Deconfigured => (None, None),
            };
            self.interface.update_ip_addrs(|own| *own = address.into_iter().collect());
            self.interface.routes_mut().remove_default_ipv4_route();
            if let Some(router) = router {
                self.interface.routes_mut().add_default_ipv4_route(router).expect("the table is empty");
            }
        }
        let deadline = self.interface.poll_at(now, &self.sockets)?;
        Some(Instant::from_nanos(deadline.total_micros() as u64 * 1000))
    }
}
