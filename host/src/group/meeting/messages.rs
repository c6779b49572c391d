//! What a rank asks of a coordinator, and the answers.

use std::net::{IpAddr, Ipv6Addr};

use crate::words::printable;

const MAGIC: &[u8; 5] = b"group";
pub(super) const VERSION: u8 = 2;

/// A caller's first message. Every version has these fields, so that jobs of two releases can share a host.
pub(super) struct Request<'a> {
    pub version: u8,
    pub rank: usize,
    pub size: usize,
    pub job: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.rank, self.size].map(|number| (number as u16).to_be_bytes());
        [MAGIC, &[self.version][..], numbers.as_flattened(), self.job].concat()
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[version, a, b, c, d], job) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        Some(Self { version, rank: u16::from_be_bytes([a, b]).into(), size: u16::from_be_bytes([c, d]).into(), job })
    }
}

pub(super) enum Reply {
    /// This coordinator leads the job of this name, and not the caller's.
    OtherJob(String),
    /// The caller is admitted, and these ranks are missing.
    Waiting(String),
    /// All have come. Other hosts reach rank 0's at this address.
    Welcome(IpAddr),
}

impl Reply {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::OtherJob(name) => [&[0], name.as_bytes()].concat(),
            Self::Waiting(ranks) => [&[1], ranks.as_bytes()].concat(),
            Self::Welcome(IpAddr::V4(address)) => [&[2], &address.to_ipv6_mapped().octets()[..]].concat(),
            Self::Welcome(IpAddr::V6(address)) => [&[2], &address.octets()[..]].concat(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (0, name) => Some(Self::OtherJob(printable(name))),
            (1, ranks) => Some(Self::Waiting(printable(ranks))),
            (2, address) => Some(Self::Welcome(Ipv6Addr::from(*address.first_chunk::<16>()?).to_canonical())),
            _ => None,
        }
    }
}

/// What a coordinator tells a caller that has another key. With it, the caller knows whether its own job has
/// two keys, which is a mistake, or it has met another job.
pub(super) fn job_digest(job: &str) -> [u8; 4] {
    crc32fast::hash(job.as_bytes()).to_be_bytes()
}
