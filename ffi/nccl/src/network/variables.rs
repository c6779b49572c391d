//! NCCL's variables, in its syntax. It has put those of `nccl.conf` into the environment by now.

use crate::failure::{Failure, Result};

pub fn text(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// `None` if it is unset or -1, which is NCCL's own way to say so.
pub fn number<T: TryFrom<i64>>(name: &str, expected: &str) -> Result<Option<T>> {
    let Some(value) = text(name).filter(|value| integer(value) != Some(-1)) else { return Ok(None) };
    let number = integer(&value).and_then(|number| T::try_from(number).ok());
    number.map(Some).ok_or_else(|| Failure::argument(format_args!("{name} is {value:?}, but must be {expected}")))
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
        let (excludes, text) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
        let (is_exact, text) = text.strip_prefix('=').map_or((false, text), |rest| (true, rest));
        let mut items = Vec::new();
        for mut fields in text.split(',').map(|item| item.split(':')) {
            let Some(name) = fields.next().filter(|name| !name.is_empty()) else { continue };
            let mut number = || match fields.next().map(str::trim) {
                None | Some("" | "-1") => Some(None),
                Some(digits) => digits.parse().ok().map(Some),
            };
            items.push(Item { name: name.into(), port: number()?, rail: number()?, plane: number()? });
        }
        Some(Self { excludes, is_exact, items })
    }

    /// Whether it asks for this very name.
    pub fn names(&self, name: &str) -> bool {
        !self.excludes && self.items.iter().any(|item| item.name == name)
    }

    /// What the list says of a device or an interface, if it admits it.
    pub fn admit(&self, name: &str, port: Option<u8>) -> Option<Item> {
        let fits = |item: &&Item| {
            let has_port = item.port.zip(port).is_none_or(|(wanted, port)| wanted == i16::from(port));
            has_port && if self.is_exact { name == item.name } else { name.starts_with(&item.name) }
        };
        let item = self.items.iter().find(fits);
        ((item.is_some() || self.items.is_empty()) != self.excludes).then(|| item.cloned().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            (",", [true; 4]),
            ("^", [false; 4]),
        ] {
            let list = NameList::parse(text).unwrap();
            assert_eq!(ports.map(|(name, port)| list.admit(name, Some(port)).is_some()), expected, "{text}");
        }
        let item = NameList::parse("a:1:0:0,rxe0::3:2").unwrap().admit("rxe0", Some(1)).unwrap();
        assert_eq!((item.rail, item.plane), (Some(3), Some(2)));
        assert!(NameList::parse("rxe0:first").is_none());
    }
}
