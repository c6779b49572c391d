//! Devices and ports, as people name them.

use core::fmt;
use core::str::FromStr;

use super::PortTable;
use crate::types::{GidEntry, LinkLayer, Name, PortNumber};

const MAX_LIST_BYTES: usize = 255;

/// A device or a network interface, and perhaps one port of it: `mlx5_1`, `mlx5_1:1` or `eth2`.
/// Letter case does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PortName<'a> {
    /// The device's or the interface's name.
    pub name: &'a str,
    /// The number after the colon.
    pub port: Option<PortNumber>,
}

impl<'a> PortName<'a> {
    /// Reads each item of a list. Commas or spaces separate them.
    pub fn parse_list(text: &'a str) -> impl Iterator<Item = Result<Self, ParseDevicesError>> {
        items(text).map(Self::parse)
    }

    fn parse(item: &'a str) -> Result<Self, ParseDevicesError> {
        let (name, port) = item.split_once(':').map_or((item, None), |(name, port)| (name, Some(port)));
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        if name.is_empty() || !is_plain || Name::new(name).as_str() != name {
            return Err(ParseDevicesError::Name);
        }
        let number = |text: &str| text.parse().ok().filter(|number| *number > 0).ok_or(ParseDevicesError::Port);
        Ok(Self { name, port: port.map(number).transpose()?.map(PortNumber) })
    }

    /// Whether this names `port`, or the interface of one of its entries.
    pub fn matches<G: AsRef<[GidEntry]>>(self, port: &PortTable<G>) -> bool {
        self.names_whole(port) || port.gids.as_ref().iter().any(|entry| self.admits(port, entry))
    }

    /// An interface stands for its own addresses only: a VLAN's name must not choose another VLAN's.
    pub(super) fn admits<G>(self, port: &PortTable<G>, entry: &GidEntry) -> bool {
        let is_interface = entry.interface.as_ref().is_some_and(|name| self.is(name.as_str()));
        self.names_whole(port) || (is_interface && self.has_number_of(port))
    }

    fn names_whole<G>(self, port: &PortTable<G>) -> bool {
        let device = port.device.as_str();
        // A Mac's `rdma_en2` belongs to `en2`, even in a table that lists no interfaces.
        let interface = device.strip_prefix("rdma_").filter(|_| port.link_layer == LinkLayer::Thunderbolt);
        (self.is(device) || interface.is_some_and(|name| self.is(name))) && self.has_number_of(port)
    }

    fn is(self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    fn has_number_of<G>(self, port: &PortTable<G>) -> bool {
        self.port.is_none_or(|number| number == port.number)
    }
}

impl<'a> From<&'a Name> for PortName<'a> {
    fn from(name: &'a Name) -> Self {
        Self { name: name.as_str(), port: None }
    }
}

impl fmt::Display for PortName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.port.map_or(Ok(()), |number| write!(f, ":{number}"))
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// One or more [`PortName`]s, such as `mlx5_0,mlx5_1:1,eth4`, in at most 255 bytes. Their order does not count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DeviceList(heapless::String<MAX_LIST_BYTES, u8>);

impl DeviceList {
    /// The items.
    pub fn iter(&self) -> impl Iterator<Item = PortName<'_>> {
        PortName::parse_list(&self.0).flatten()
    }
}

impl FromStr for DeviceList {
    type Err = ParseDevicesError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut list = heapless::String::new();
        for item in items(text) {
            PortName::parse(item)?;
            let comma = if list.is_empty() { "" } else { "," };
            list.push_str(comma).and_then(|()| list.push_str(item)).map_err(|_| ParseDevicesError::TooLong)?;
        }
        if list.is_empty() { Err(ParseDevicesError::Name) } else { Ok(Self(list)) }
    }
}

impl fmt::Display for DeviceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The text is not a list of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ParseDevicesError {
    /// A name is missing, too long, or has a character that no device's has.
    #[error("a device's name has 1 to 63 letters, digits, `_`, `-` or `.`")]
    Name,
    /// What follows a colon is not a port's number.
    #[error("a port's number, after the colon, is from 1 to 255")]
    Port,
    /// The list does not fit a [`DeviceList`].
    #[error("a list of devices has at most {MAX_LIST_BYTES} bytes")]
    TooLong,
}
