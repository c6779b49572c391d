//! What the stock programs tell each other over TCP: `LID:QPN:PSN:GID` in hexadecimal, and a zero.

use anyhow::{Context, Result};
use verbcore::types::{Gid, Lid, Psn, Qpn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    /// Ethernet has no LIDs, so a software device that is not on UDP port 4791 puts its port here.
    pub lid: Lid,
    pub qpn: Qpn,
    pub psn: Psn,
    pub gid: Gid,
}

impl Address {
    pub const LENGTH: usize = 52;

    pub fn to_bytes(self) -> Vec<u8> {
        let gid = u128::from_be_bytes(self.gid.octets());
        format!("{:04x}:{:06x}:{:06x}:{gid:032x}\0", self.lid.0, self.qpn.get(), self.psn.get()).into_bytes()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::fields(bytes).context("the other side is not an ibv_*_pingpong; check the address and the port")
    }

    fn fields(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.strip_suffix('\0')?.split(':');
        let mut hex = |digits| u128::from_str_radix(fields.next().filter(|field| field.len() == digits)?, 16).ok();
        Some(Self {
            lid: Lid(hex(4)? as u16),
            qpn: Qpn::new(hex(6)? as u32),
            psn: Psn::new(hex(6)? as u32),
            gid: Gid::new(hex(32)?.to_be_bytes()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8; Address::LENGTH] = b"0000:000011:a1b2c3:00000000000000000000ffffc0000202\0";

    #[test]
    fn reads_and_writes_the_stock_form() {
        let gid = "192.0.2.2".parse().unwrap();
        let address = Address { lid: Lid(0), qpn: Qpn::new(0x11), psn: Psn::new(0xa1_b2c3), gid };
        assert_eq!(Address::parse(TEXT).unwrap(), address);
        assert_eq!(address.to_bytes(), TEXT);
    }

    #[test]
    fn refuses_a_wrong_byte_anywhere() {
        for at in 0..TEXT.len() {
            let mut text = *TEXT;
            text[at] = b'z';
            assert!(Address::parse(&text).is_err(), "byte {at}");
        }
    }
}
