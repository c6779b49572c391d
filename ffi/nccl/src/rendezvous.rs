//! The listen handle, which NCCL carries from the receiver to the sender.
//!
//! It holds a name, a version, an IPv6 or mapped address, a port, a secret, the listener's number, and a CRC-32 of those.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::failure::{Failure, Result};

/// `NCCL_NET_HANDLE_MAXSIZE`.
pub type Bytes = [u8; 128];
/// It joins the job's key, so a handle reaches only the process that made it, whoever has its port now.
pub type Secret = [u8; 16];

const NAME: &[u8; 8] = b"verbcore";
/// It also stands for what the two ends say to each other.
const VERSION: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rendezvous {
    pub address: SocketAddr,
    pub secret: Secret,
    /// Which of the listeners at that address.
    pub listener: u64,
}

impl Rendezvous {
    pub fn to_bytes(self) -> Bytes {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut fields =
            [NAME, &[VERSION][..], &ip.octets(), &self.address.port().to_be_bytes(), &self.secret].concat();
        fields.extend(self.listener.to_be_bytes());
        fields.extend(crc32fast::hash(&fields).to_be_bytes());
        std::array::from_fn(|index| fields.get(index).copied().unwrap_or(0))
    }

    pub fn parse(bytes: &Bytes) -> Result<Self> {
        let rest = &mut bytes.iter().copied();
        if take(rest) != *NAME {
            return Err(Failure::argument(
                "the handle does not come from this plugin's listen; give every rank the same NCCL_NET_PLUGIN",
            ));
        }
        if take(rest) != [VERSION] {
            return Err(Failure::argument("the handle has another version; run the same release on every rank"));
        }
        let address = SocketAddr::new(Ipv6Addr::from(take::<16>(rest)).to_canonical(), u16::from_be_bytes(take(rest)));
        let (secret, listener) = (take(rest), u64::from_be_bytes(take(rest)));
        if crc32fast::hash(&bytes[..bytes.len() - rest.len()]).to_be_bytes() != take(rest) {
            return Err(Failure::argument("the handle was damaged on its way from the listener"));
        }
        Ok(Self { address, secret, listener })
    }
}

fn take<const N: usize>(rest: &mut impl Iterator<Item = u8>) -> [u8; N] {
    std::array::from_fn(|_| rest.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_comes_back_whole_or_not_at_all() {
        for address in ["192.0.2.7:40000", "[2001:db8::7]:1"] {
            let sent = Rendezvous { address: address.parse().unwrap(), secret: *b"0123456789abcdef", listener: 7 };
            assert_eq!(Rendezvous::parse(&sent.to_bytes()).unwrap(), sent);
            for bit in 0..55 * 8 {
                let mut damaged = sent.to_bytes();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(Rendezvous::parse(&damaged).is_err(), "bit {bit}");
            }
        }
    }
}
