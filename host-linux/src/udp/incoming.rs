//! Splits coalesced datagrams into packets.

use std::net::{SocketAddr, UdpSocket};

use verbcore_core::wire::{Datagram, Envelope};

use super::{Failures, sys};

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
        deliver: &mut dyn FnMut(&Datagram<'_>),
        failures: &mut Failures,
    ) -> bool {
        // The first packet after a pause is the one that someone waits for. Looking for a second would delay it.
        let wanted = if self.was_idle { 1 } else { BUFFERS };
        let buffers = self.buffers.chunks_exact_mut(BUFFER).take(wanted);
        let outcome = sys::receive::<BUFFERS>(socket, buffers, |from, bytes, segment| {
            let mut envelope = Envelope::new(from.ip().into(), self.local.ip().into());
            (envelope.source_port, envelope.destination_port) = (from.port(), self.local.port());
            if bytes.is_empty() {
                deliver(&Datagram { envelope, header_known: false, payload: bytes });
            }
            for (index, payload) in bytes.chunks(segment.max(1)).enumerate() {
                // Right for our own sends. For another sender's, the engine works the ID out.
                envelope.ipv4_id = index as u16;
                deliver(&Datagram { envelope, header_known: false, payload });
            }
        });
        let count = outcome.unwrap_or_else(|error| {
            if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) {
                failures.add(1, &error);
            }
            0
        });
        self.was_idle = count == 0;
        count == wanted
    }
}
