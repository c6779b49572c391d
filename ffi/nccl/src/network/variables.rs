//! NCCL's variables, in its syntax. It has put those of `nccl.conf` into the environment by now.

use verbcore::PortInfo;
use verbcore::gid::PortName;
use verbcore::types::Name;

use crate::failure::{Failure, Result};

/// The variables of NCCL's own transport that the plugin reads.
const HONOURED: [&str; 10] = [
    "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_HCA",
    "NCCL_IB_PCI_RELAXED_ORDERING",
    "NCCL_IB_PKEY",
    "NCCL_IB_PKEY_VALUE",
    "NCCL_IB_RETRY_CNT",
    "NCCL_IB_SL",
    "NCCL_IB_TC",
    "NCCL_IB_TIMEOUT",
];

/// The others that are set, sorted.
pub fn ignored() -> Vec<String> {
    let set =
        std::env::vars_os().filter(|(_, value)| !value.is_empty()).filter_map(|(name, _)| name.into_string().ok());
    let mut names: Vec<_> = set.filter(|name| name.starts_with("NCCL_IB_") && !HONOURED.contains(&&**name)).collect();
    names.sort();
    names
}

pub fn text(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// `None` if it is unset or -1, which is NCCL's own way to say so.
pub fn number<T: TryFrom<i64>>(name: &str, expected: &str) -> Result<Option<T>> {
    converted(name, expected, |number| T::try_from(number).ok())
}

/// The same, for a value that not every number has.
pub fn converted<T>(name: &str, expected: &str, convert: impl FnOnce(i64) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = text(name).filter(|value| integer(value) != Some(-1)) else { return Ok(None) };
    let number = integer(&value).and_then(convert);
    number.map(Some).ok_or_else(|| Failure::argument(format_args!("{name} is {value:?}, but must be {expected}")))
}

pub fn flag(name: &str) -> Result<Option<bool>> {
    converted(name, "0 or 1", |number| Some(number != 0))
}

/// Decimal, hexadecimal or octal, as in C.
fn integer(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    match (text.strip_prefix("0x"), text.starts_with('0')) {
        (Some(digits), _) => u32::from_str_radix(digits, 16).ok().map(i64::from),
        (None, true) => i64::from_str_radix(&text, 8).ok(),
        (None, false) => text.parse().ok(),
    }
}

/// `[^][=]NAME[:PORT[:RAIL[:PLANE]]],...`: prefixes, or with `=` whole names, to use, or with `^` to avoid.
/// Letter case does not count.
#[derive(Default)]
pub struct NameList {
    excludes: bool,
    is_exact: bool,
    items: Vec<Item>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Item {
    name: String,
    port: Option<i16>,
    pub rail: Option<i16>,
    pub plane: Option<i16>,
}

impl NameList {
    pub fn of(name: &str) -> Result<Option<Self>> {
        let Some(value) = text(name) else { return Ok(None) };
        let expected = "a list such as a,b:1 or ^=a, with numbers after the colons";
        let list = Self::parse(&value);
        list.map(Some).ok_or_else(|| Failure::argument(format_args!("{name} is {value:?}, but must be {expected}")))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (excludes, text) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
        let (is_exact, text) = text.strip_prefix('=').map_or((false, text), |rest| (true, rest));
        let mut items = Vec::new();
        for mut fields in text.split(',').map(|item| item.split(':')) {
            let Some(name) = fields.next().map(str::trim).filter(|name| !name.is_empty()) else { continue };
            let mut number = || match fields.next().map(str::trim) {
                None | Some("" | "-1") => Some(None),
                Some(digits) => digits.parse().ok().map(Some),
            };
            items.push(Item { name: name.to_ascii_lowercase(), port: number()?, rail: number()?, plane: number()? });
        }
        Some(Self { excludes, is_exact, items })
    }

    /// Whether it asks for this very name.
    pub fn names(&self, name: &str) -> bool {
        !self.excludes && self.items.iter().any(|item| item.name == name)
    }

    /// Whether it says what to use, and not only what to avoid.
    pub fn chooses(&self) -> bool {
        !self.excludes && !self.items.is_empty()
    }

    /// Whether it admits a network interface.
    pub fn admits_interface(&self, name: &str) -> bool {
        self.verdict(self.items.iter().find(|item| self.fits(item, name))).is_some()
    }

    /// What the list says of an RDMA port, if it admits it. An interface's whole name stands for its device.
    pub fn admit(&self, port: &PortInfo) -> Option<Item> {
        let names_port = |item: &&Item| {
            let is_named = self.fits(item, port.device.as_str()) || PortName::from(&item.name()).matches(port);
            is_named && item.port.is_none_or(|wanted| wanted == i16::from(port.number.0))
        };
        self.verdict(self.items.iter().find(names_port))
    }

    fn fits(&self, item: &Item, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        if self.is_exact { name == item.name } else { name.starts_with(&item.name) }
    }

    fn verdict(&self, found: Option<&Item>) -> Option<Item> {
        ((found.is_some() || self.items.is_empty()) != self.excludes).then(|| found.cloned().unwrap_or_default())
    }
}

impl Item {
    fn name(&self) -> Name {
        Name::new(&self.name)
    }

    /// The network interface of `port` that this names, if it names one and not the device.
    pub fn interface_of(&self, port: &PortInfo) -> Option<Name> {
        let mut interfaces = port.gids.iter().filter_map(|entry| entry.interface.clone());
        let is_device = port.device.as_str().eq_ignore_ascii_case(&self.name);
        interfaces.find(|name| !is_device && name.as_str().eq_ignore_ascii_case(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use verbcore::types::{GidEntry, LinkLayer, PortNumber};

    use super::*;

    fn port(device: &str, number: u8) -> PortInfo {
        let mut entry = GidEntry::new(0, "192.0.2.1".parse().unwrap());
        entry.interface = Some(Name::new(&format!("eth{}{number}", device.len())));
        PortInfo::new(Name::new(device), PortNumber(number), LinkLayer::Ethernet, vec![entry])
    }

    #[test]
    fn numbers_are_read_as_in_c() {
        let texts = ["106", " 0x6A ", "0152", "0", "-1", "", "3x", "0x", "08", "0x-1"];
        assert_eq!(
            texts.map(integer),
            [Some(106), Some(106), Some(106), Some(0), Some(-1), None, None, None, None, None]
        );
    }

    #[test]
    fn a_list_chooses_ports_as_nccl_does() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("rxe0", 1)];
        for (text, expected) in [
            ("mlx5", [true, true, true, false]),
            ("mlx5_1:1", [true, false, true, false]),
            ("=mlx5_1", [true, true, false, false]),
            ("=mlx5_1:2,,rxe0:", [false, true, false, true]),
            ("^mlx5_1", [false, false, false, true]),
            ("^=mlx5_1:1,rxe0", [false, true, true, false]),
            (" =MLX5_1:1, Rxe0", [true, false, false, true]),
            ("ETH62", [false, true, false, false]),
            ("^eth41", [true, true, true, false]),
            ("eth", [false; 4]),
            (",", [true; 4]),
            ("^", [false; 4]),
        ] {
            let list = NameList::parse(text).unwrap();
            assert_eq!(ports.map(|(name, number)| list.admit(&port(name, number)).is_some()), expected, "{text}");
        }
        let item = NameList::parse("a:1:0:0,rxe0::3:2").unwrap().admit(&port("rxe0", 1)).unwrap();
        assert_eq!((item.rail, item.plane), (Some(3), Some(2)));
        assert!(NameList::parse("rxe0:first").is_none());
    }
}
