//! Two devices on the Ethernet link, joined in memory.

use std::sync::mpsc::{Receiver, Sender, channel};

use verbcore_core::soft::{EthernetConfig, EthernetDevice, Frames, Limits, SoftConfig};
use verbcore_core::types::{Cidr, GidSlot, PortNumber};
use verbcore_core::verbs::{Device, Memory, Result};
use verbcore_core::wire::MacAddress;

pub type Board = EthernetDevice<'static, Controller>;

pub struct Controller {
    incoming: Receiver<Vec<u8>>,
    outgoing: Sender<Vec<u8>>,
    received: Vec<u8>,
    to_send: [u8; 1518],
}

impl Frames for Controller {
    fn mtu(&self) -> u32 {
        1500
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.received = self.incoming.try_recv().ok()?;
        Some(&self.received)
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.to_send)
    }

    fn send(&mut self, length: usize) {
        // The other end may be unplugged.
        _ = self.outgoing.send(self.to_send[..length].to_vec());
    }
}

pub fn controllers() -> [Controller; 2] {
    let ((to_first, at_first), (to_second, at_second)) = (channel(), channel());
    [(at_first, to_second), (at_second, to_first)].map(|(incoming, outgoing)| Controller {
        incoming,
        outgoing,
        received: Vec::new(),
        to_send: [0; _],
    })
}

pub fn open(controller: Controller, number: u8, limits: Limits, address: Cidr) -> Result<Board> {
    let storage = Box::leak(Box::new_uninit_slice(limits.storage_size_on_ethernet(1500)));
    let addresses = EthernetConfig::new(MacAddress([2, 0, 0, 0, 0, number]), address);
    Board::in_place(storage, &SoftConfig::new(limits, [number; 16]), Box::leak(Box::new(controller)), &addresses)
}

pub fn boards() -> [Board; 2] {
    let [first, second] = controllers();
    [(first, 1), (second, 2)].map(|(controller, number)| {
        open(controller, number, Limits::new(4, 8), Cidr::new([192, 0, 2, number].into(), 24).unwrap()).unwrap()
    })
}

pub fn source(board: &Board) -> GidSlot {
    board.gid(PortNumber::FIRST, 0).unwrap().unwrap().slot
}

/// It starts at a multiple of 64, as the conformance suite asks.
pub fn memory(length: usize) -> Memory {
    let bytes = vec![0; length + 64].leak();
    let padding = bytes.as_ptr().align_offset(64);
    (&mut bytes[padding..][..length]).into()
}
