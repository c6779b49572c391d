//! A link that is two queues in memory.

use std::collections::VecDeque;

use verbcore_core::soft::{Link, Transmit};
use verbcore_core::wire::{Datagram, Envelope};

use super::*;

#[derive(Clone, Debug)]
pub struct Frame {
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

pub struct MemoryLink {
    pub gid: Gid,
    pub port: Port,
    pub inbox: VecDeque<Frame>,
    pub outbox: Vec<Frame>,
    /// How many more packets it takes.
    pub room: usize,
    pub header_known: bool,
}

impl MemoryLink {
    pub fn new(gid: Gid) -> Self {
        let port = Port::new(LinkLayer::Ethernet, Mtu::B1024);
        Self { gid, port, inbox: VecDeque::new(), outbox: Vec::new(), room: usize::MAX, header_known: true }
    }
}

impl Link for MemoryLink {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| GidEntry::new(0, self.gid))
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        for Frame { envelope, bytes } in self.inbox.drain(..) {
            deliver(&Datagram { envelope, header_known: self.header_known, payload: &bytes });
        }
        false
    }

    fn is_ready(&mut self) -> bool {
        self.room > 0
    }

    fn send(&mut self, _now: Instant, packet: &Transmit<'_>) {
        self.room = self.room.checked_sub(1).expect("the device sends only when the link is ready");
        // Not zeros, so that padding which was never written shows.
        let (envelope, mut bytes) = (packet.envelope(), vec![0xee; packet.length()]);
        assert_eq!(packet.write(&envelope, &mut bytes), Ok(packet.length()));
        self.outbox.push(Frame { envelope, bytes });
    }
}
