//! The user's override.

use core::fmt;

use super::candidate::is_empty_slot;
use super::{DeviceList, GidError, PortName, PortTable};
use crate::types::{Cidr, Gid, GidEntry, Name, PortNumber, RoceVersion};

/// The kind of address that a GID holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Family {
    /// `::ffff:a.b.c.d`.
    Ipv4,
    /// Anything else.
    Ipv6,
}

impl Family {
    /// The family of `gid`.
    pub const fn of(gid: Gid) -> Self {
        if gid.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

/// Narrows the choice among the local entries. An entry must match every part that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Filter {
    /// Only this device, or this network interface, in any letter case.
    pub device: Option<Name>,
    /// Only these devices, ports and interfaces.
    pub devices: Option<DeviceList>,
    /// Only ports with this number.
    pub port: Option<PortNumber>,
    /// Only this GID index.
    pub index: Option<u8>,
    /// Only addresses of this network interface.
    pub interface: Option<Name>,
    /// Only addresses in this subnet.
    pub subnet: Option<Cidr>,
    /// Only this version, and entries whose version is not known.
    pub version: Option<RoceVersion>,
    /// Only this family.
    pub family: Option<Family>,
}

/// A field of a [`Filter`], in the order in which they are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FilterPart {
    /// [`Filter::device`] or [`Filter::devices`].
    Device,
    /// [`Filter::port`], and its value.
    Port(PortNumber),
    /// [`Filter::index`], and its value.
    Index(u8),
    /// [`Filter::interface`].
    Interface,
    /// [`Filter::subnet`].
    Subnet,
    /// [`Filter::version`].
    Version,
    /// [`Filter::family`].
    Family,
}

impl Filter {
    /// Whether `entry`, of `port`, matches. [`usable`](super::usable) applies the policy's own rules too.
    pub fn admits<G>(&self, port: &PortTable<G>, entry: &GidEntry) -> bool {
        self.objection(port, entry).is_none()
    }

    /// The first part that `entry` does not match.
    pub(super) fn objection<G>(&self, port: &PortTable<G>, entry: &GidEntry) -> Option<FilterPart> {
        let gid = entry.slot.gid;
        let is_on =
            |name: &Name| entry.interface.as_ref().is_some_and(|own| own.as_str().eq_ignore_ascii_case(name.as_str()));
        let other_interface = self.interface.as_ref().is_some_and(|name| !is_on(name));
        let other_version = self.version.zip(entry.slot.version).is_some_and(|(wanted, version)| wanted != version);
        self.objection_to_names(port.number, |name| name.admits(port, entry))
            .or(self.index.filter(|&index| index != entry.slot.index).map(FilterPart::Index))
            .or(other_interface.then_some(FilterPart::Interface))
            .or(self.subnet.filter(|subnet| !subnet.contains(gid.to_ip())).map(|_| FilterPart::Subnet))
            .or(other_version.then_some(FilterPart::Version))
            .or(self.family.filter(|&family| family != Family::of(gid)).map(|_| FilterPart::Family))
    }

    pub(super) fn objection_to_port<G: AsRef<[GidEntry]>>(&self, port: &PortTable<G>) -> Option<FilterPart> {
        self.objection_to_names(port.number, |name| name.matches(port))
    }

    fn objection_to_names(&self, number: PortNumber, fits: impl Fn(PortName<'_>) -> bool) -> Option<FilterPart> {
        let is_named = self.device.as_ref().is_none_or(|name| fits(name.into()))
            && self.devices.as_ref().is_none_or(|list| list.iter().any(&fits));
        (!is_named).then_some(FilterPart::Device).or(self.port.filter(|&port| port != number).map(FilterPart::Port))
    }

    /// Blames the part that removes the last port or address. Empty tables are not the filter's fault.
    pub(super) fn check<G: AsRef<[GidEntry]>>(&self, ports: &[PortTable<G>]) -> Result<(), GidError> {
        blame(ports.iter().map(|port| self.objection_to_port(port)))?;
        blame(ports.iter().filter(|port| self.objection_to_port(port).is_none()).flat_map(|port| {
            let addresses = port.gids.as_ref().iter().filter(|entry| !is_empty_slot(port.link_layer, entry));
            addresses.map(|entry| self.objection(port, entry))
        }))
    }
}

fn blame(mut objections: impl Iterator<Item = Option<FilterPart>>) -> Result<(), GidError> {
    let last_part = objections.try_fold(None, |last, objection| Some(last.max(Some(objection?))));
    last_part.flatten().map_or(Ok(()), |part| Err(GidError::FilterMatchesNothing(part)))
}

impl fmt::Display for FilterPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device => f.write_str("device"),
            Self::Port(number) => write!(f, "port {number}"),
            Self::Index(index) => write!(f, "GID index {index}"),
            Self::Interface => f.write_str("network interface"),
            Self::Subnet => f.write_str("subnet"),
            Self::Version => f.write_str("RoCE version"),
            Self::Family => f.write_str("address family"),
        }
    }
}
