//! Binding, resolving and listening.

use std::ffi::c_uint;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use verbcore::internal::{PortClaim, Reach};
use verbcore::types::Gid;

use super::Ids;
use super::ports::{Port, service_of};
use super::record::State;
use crate::abi::cm::{EventKind, Id};
use crate::boundary::{Failure, Ptr, Result, explain};

fn wildcard_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

impl Ids {
    pub(super) fn is_on_host(&self, address: IpAddr) -> bool {
        self.host.contains(address.to_canonical())
    }

    /// A closed device serves every address of its host.
    fn check_source(&self, address: IpAddr) -> Result<()> {
        let (address, own) = (address.to_canonical(), self.site.address);
        if address.is_unspecified() || address.is_loopback() || address == own {
            Ok(())
        } else if !self.is_on_host(address) {
            Err(Failure::new(
                libc::EADDRNOTAVAIL,
                format!("{address} is no address of this host; the device has {own}"),
            ))
        } else if self.site.reach == Reach::Network {
            Err(Failure::new(libc::ENODEV, format!("the device has {own}, not {address}; see --interface")))
        } else {
            Ok(())
        }
    }

    pub fn bind(&mut self, id: Ptr<Id>, mut address: SocketAddr) -> Result<()> {
        let (object, record) = (id.get()?, self.record(id)?);
        record.expect(&[State::New], "it has an address already")?;
        let sharing = record.sharing;
        self.check_source(address.ip())?;
        address.set_port(self.ports.bind(id, object.ps, address, sharing)?);
        let record = self.record(id)?;
        (record.state, record.source) = (State::Bound, Some(address));
        record.port = Some(Port::Bound(service_of(object.ps, address.port())));
        object.show_addresses(Some(address), None);
        Ok(())
    }

    pub fn listen(&mut self, id: Ptr<Id>) -> Result<()> {
        if self.record(id)?.state == State::New {
            self.bind(id, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let record = self.record(id)?;
        record.expect(&[State::Bound], "only one that is new or bound can listen")?;
        let service = service_of(id.get()?.ps, record.source.map_or(0, |source| source.port()));
        self.ports.listen(id, service)?;
        self.record(id).map(|record| record.state = State::Listening)
    }

    /// The device behind an address. On this host that is this one, unless a listener's own is at that very address.
    pub(super) fn gid_for(&self, destination: SocketAddr, port_space: c_uint) -> Gid {
        let (address, own) = (destination.ip().to_canonical(), self.site.address);
        let has_own_device = || {
            address.is_ipv4() == own.is_ipv4()
                && PortClaim::listener(address, service_of(port_space, destination.port())).is_some()
        };
        if address == own || (self.is_on_host(address) && !has_own_device()) { own.into() } else { address.into() }
    }

    fn check_reach(&self, destination: IpAddr) -> Result<(), String> {
        let (destination, own) = (destination.to_canonical(), self.site.address);
        if destination.is_multicast() || self.is_on_host(destination) {
            Ok(())
        } else if self.site.reach == Reach::Host {
            Err("it is on another host, to which the device is closed; open it with `verbcore run --interface NAME`"
                .into())
        } else if destination.is_ipv4() != own.is_ipv4() {
            Err(format!("the device's address, {own}, is of the other family; give --interface an address"))
        } else {
            Ok(())
        }
    }

    /// The event says how it went.
    pub fn resolve_address(
        &mut self,
        id: Ptr<Id>,
        source: Option<SocketAddr>,
        mut destination: SocketAddr,
    ) -> Result<()> {
        let (object, record) = (id.get()?, self.record(id)?);
        record.expect(&[State::New, State::Bound], "only one that is new or bound can resolve an address")?;
        let is_new = record.state == State::New;
        let mut source = record.source.or(source).unwrap_or((wildcard_like(destination.ip()), 0).into());
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Failure::invalid(format!(
                "{} and {} are of different families",
                source.ip(),
                destination.ip()
            )));
        }
        if is_new && source.port() != 0 {
            self.bind(id, source)?;
        } else if is_new {
            self.check_source(source.ip())?;
        }
        if destination.ip().is_unspecified() {
            destination.set_ip(if destination.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        if let Err(why) = self.check_reach(destination.ip()) {
            explain(format_args!("{} cannot be resolved: {why}", destination.ip()));
            return Id::report(id, EventKind::AddrError, -libc::ENETUNREACH);
        }
        if source.port() == 0 {
            source.set_port(self.ports.take_source()?);
            self.record(id)?.port = Some(Port::Source(source.port()));
        }
        if source.ip().is_unspecified() {
            source.set_ip(match self.site.address {
                _ if self.is_on_host(destination.ip()) => destination.ip(),
                IpAddr::V4(own) if destination.is_ipv6() => own.to_ipv6_mapped().into(),
                own => own,
            });
        }
        object.show_addresses(Some(source), Some(destination));
        object.show_gids(self.site.address.into(), self.gid_for(destination, object.ps));
        let record = self.record(id)?;
        (record.state, record.source, record.destination) = (State::AddressResolved, Some(source), Some(destination));
        Id::report(id, EventKind::AddrResolved, 0)
    }

    pub fn resolve_route(&mut self, id: Ptr<Id>) -> Result<()> {
        let record = self.record(id)?;
        record.expect(&[State::AddressResolved], "resolve its address first")?;
        record.state = State::RouteResolved;
        id.get()?.show_route(self.mtu);
        Id::report(id, EventKind::RouteResolved, 0)
    }
}
