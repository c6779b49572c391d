//! The packets of a run.

use std::io::{self, Write};
use std::sync::Arc;

use verbcore_core::types::Instant;
use verbcore_core::wire::{Datagram, Packet};

/// A packet as it entered the network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// When it left.
    pub time: Instant,
    /// The whole IP packet.
    pub bytes: Arc<[u8]>,
    /// Whether it was injected, and not sent by a device.
    pub forged: bool,
    /// Whether the network dropped it.
    pub lost: bool,
}

impl Sent {
    /// Its IP and UDP headers and its payload, unless it is malformed.
    pub fn datagram(&self) -> Option<Datagram<'_>> {
        Datagram::parse(&self.bytes).ok()
    }

    /// Its transport headers and its data, unless it is malformed.
    pub fn packet(&self) -> Option<Packet<'_>> {
        Packet::parse(self.datagram()?.payload).ok()
    }
}

/// Packets in the order in which they were sent. Each is there once, as its sender made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capture(pub Vec<Sent>);

impl Capture {
    /// Writes a pcap file with virtual times, which Wireshark reads as RoCEv2.
    pub fn write_pcap(&self, mut to: impl Write) -> io::Result<()> {
        const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
        const VERSION_2_4: u32 = 4 << 16 | 2;
        const RAW_IP: u32 = 101;
        let header = [NANOSECOND_MAGIC, VERSION_2_4, 0, 0, u16::MAX.into(), RAW_IP];
        to.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        for Sent { time, bytes, .. } in &self.0 {
            let (time, length) = (time.since(Instant::default()), bytes.len() as u32);
            let record = [time.as_secs() as u32, time.subsec_nanos(), length, length];
            to.write_all(record.map(u32::to_le_bytes).as_flattened())?;
            to.write_all(bytes)?;
        }
        to.flush()
    }
}
