//! A link that is two queues in memory.

use std::collections::VecDeque;

use verbcore_core::soft::{Link, Transmit};
use verbcore_core::wire::{Datagram, Envelope};

use super::*;

pub type Packet = (Envelope, Vec<u8>);

pub struct MemoryLink {
    pub gid: Gid,
    pub port: Port,
    pub inbox: VecDeque<Packet>,
    pub outbox: Vec<Packet>,
}

impl Link for MemoryLink {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| GidEntry::new(0, self.gid))
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        for (envelope, bytes) in self.inbox.drain(..) {
            deliver(&Datagram { envelope, header_known: true, payload: &bytes });
        }
        false
    }

    fn send(&mut self, _now: Instant, packet: &Transmit<'_>) {
        let (envelope, mut bytes) = (packet.envelope(), vec![0; packet.length()]);
        packet.write(&envelope, &mut bytes).unwrap();
        self.outbox.push((envelope, bytes));
    }
}
