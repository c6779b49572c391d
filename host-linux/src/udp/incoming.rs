//! Splits coalesced datagrams into packets.

use std::net::{SocketAddr, UdpSocket};

use verbcore_core::types::Instant;
use verbcore_core::wire::{Datagram, Envelope};

use super::Failures;
use super::sys::{self, Coalesced};

/// Holds any datagram, coalesced or not.
const BUFFER: usize = 64 * 1024;
/// More would leave the processor's cache before the engine has read them.
const BUFFERS: usize = 4;

pub(super) struct Incoming {
    buffers: Box<[u8]>,
    local: SocketAddr,
    was_idle: bool,
}

impl Incoming {
    pub fn new(local: SocketAddr) -> Self {
        Self { buffers: vec![0; BUFFERS * BUFFER].into(), local, was_idle: true }
    }

    /// Returns whether more may be waiting.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>),
        failures: &mut Failures,
    ) -> bool {
        failures.icmp.start_receiving(socket, now);
        // The first packet after a pause is the one that someone waits for. Looking for a second would delay it.
        let wanted = if self.was_idle { 1 } else { BUFFERS };
        let split = |coalesced: Coalesced<'_>| split(&coalesced, self.local, deliver);
        let outcome = if self.was_idle {
            sys::receive_one(socket, &mut self.buffers[..BUFFER], split)
        } else {
            sys::receive::<BUFFERS>(socket, self.buffers.chunks_exact_mut(BUFFER), split)
        };
        let count = outcome.unwrap_or_else(|error| {
            if let Some(error) = failures.icmp.receive_failed(socket, now, error) {
                failures.add(1, &error);
            }
            0
        });
        self.was_idle = count == 0;
        count == wanted
    }
}

#[inline]
fn split(
    &Coalesced { from, bytes, segment, traffic_class }: &Coalesced<'_>,
    local: SocketAddr,
    deliver: &mut dyn FnMut(&Datagram<'_>),
) {
    let mut datagram = Datagram::from_socket(Envelope::new(from.ip().into(), local.ip().into()), bytes);
    (datagram.envelope.source_port, datagram.envelope.destination_port) = (from.port(), local.port());
    datagram.envelope.traffic_class = traffic_class;
    let mut rest = bytes;
    loop {
        (datagram.payload, rest) = rest.split_at(segment.max(1).min(rest.len()));
        deliver(&datagram);
        if rest.is_empty() {
            return;
        }
        // Right for a segmented send that has stayed whole. For any other, the engine works the ID out.
        datagram.envelope.ipv4_id = datagram.envelope.ipv4_id.wrapping_add(1);
    }
}
