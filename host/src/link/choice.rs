//! Which links the software device may use, as people write it.

use std::str::FromStr;

use crate::{Error, Result};

pub(crate) const LINK_FORMS: &str = "a list of shm, udp and tcp";

/// The links over which the software device may reach a peer. It takes the fastest that works. By default all.
///
/// It parses from a list such as `udp,tcp`, in any order and letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Links {
    /// Shared memory, on Linux, to a process of the same user in the same network namespace. A capture or an
    /// injected fault turns it off.
    pub shm: bool,
    /// Standard RoCEv2. It is the only link to a peer that is not verbcore.
    pub udp: bool,
    /// The handshake's own stream, for a peer that UDP does not reach.
    pub tcp: bool,
}

impl Links {
    /// What a device has that sends its packets itself.
    pub(crate) const DIRECT: Self = Self { shm: false, udp: true, tcp: false };
    /// What a device has that stands beside a NIC.
    pub(crate) const SHM: Self = Self { shm: true, udp: false, tcp: false };
}

impl Default for Links {
    fn default() -> Self {
        Self { shm: true, udp: true, tcp: true }
    }
}

pub(crate) fn parse_links(text: &str) -> Option<Links> {
    let mut links = Links { shm: false, udp: false, tcp: false };
    for name in text.split([',', ';', ' ']).map(str::trim).filter(|name| !name.is_empty()) {
        match name.to_ascii_lowercase().as_str() {
            "udp" => links.udp = true,
            "tcp" => links.tcp = true,
            "shm" => links.shm = true,
            _ => return None,
        }
    }
    (links.shm || links.udp || links.tcp).then_some(links)
}

impl FromStr for Links {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_links(text).ok_or_else(|| Error::Setting { name: "the links", value: text.into(), expected: LINK_FORMS })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_lists_as_people_type_them() {
        for text in ["shm,udp,tcp", "TCP, udp, Shm", "shm udp tcp", "shm,udp,tcp,", "tcp;udp;shm"] {
            assert_eq!(parse_links(text), Some(Links::default()), "{text}");
        }
        assert_eq!(parse_links("Tcp"), Some(Links { shm: false, udp: false, tcp: true }));
        assert_eq!(["", ",", "udp,ib", "udp+tcp"].map(parse_links), [None; 4]);
    }
}
