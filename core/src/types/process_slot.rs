//! How a QPN names one of the processes that share an address.

use super::Qpn;

/// One of up to 254 processes on an address. It is the top byte of that process's QPNs and of its
/// connection manager's ids, and it has a UDP port of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ProcessSlot(u8);

impl ProcessSlot {
    /// Below the ports that systems give out by themselves.
    const BASE_PORT: u16 = 0x6100;
    /// How many there are.
    pub const COUNT: u8 = 254;
    /// The port after the last slot's. No slot has it.
    pub const SPARE_PORT: u16 = Self::BASE_PORT + 255;
    /// The queue pairs of one process. Their QPNs have 16 bits, of which two are random.
    pub const MOST_QPS: u32 = 1 << 14;

    /// From 1 to [`Self::COUNT`].
    pub const fn new(number: u8) -> Option<Self> {
        if number >= 1 && number <= Self::COUNT { Some(Self(number)) } else { None }
    }

    /// The one that would have this queue pair.
    pub const fn of_qpn(qpn: Qpn) -> Option<Self> {
        Self::new((qpn.get() >> 16) as u8)
    }

    /// The one whose connection manager would have this id.
    pub const fn of_connection(id: u32) -> Option<Self> {
        Self::new((id >> 24) as u8)
    }

    /// The one that has this UDP port.
    pub const fn of_udp_port(port: u16) -> Option<Self> {
        if port & 0xff00 == Self::BASE_PORT { Self::new(port as u8) } else { None }
    }

    /// Its number.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// Binding it is what takes the slot.
    pub const fn udp_port(self) -> u16 {
        Self::BASE_PORT + self.0 as u16
    }
}
