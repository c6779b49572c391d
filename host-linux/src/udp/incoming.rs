//! Splits coalesced datagrams into packets.

use std::net::{SocketAddr, UdpSocket};

use verbcore_core::types::Instant;
use verbcore_core::wire::{Datagram, Envelope};

use super::Failures;
use super::splice::ALIGNMENT;
use super::sys::{self, Coalesced};
use crate::socket::set_option;

/// Holds any datagram, coalesced or not.
const BUFFER: usize = 64 * 1024;
/// More would leave the processor's cache before the engine has read them.
const BUFFERS: usize = 4;
/// Reading the traffic class costs a tenth of a microsecond a datagram. After so many short ones in a row that do not
/// allow ECN, it stops until a long one comes.
const SHORT_RUN: u32 = 256;
const SHORT: usize = 256;
const ECN_BITS: u8 = 0b11;

pub(super) struct Incoming {
    buffers: Box<[u8]>,
    local: SocketAddr,
    was_idle: bool,
    /// How many such datagrams have come.
    short_run: u32,
    reads_class: bool,
}

impl Incoming {
    pub fn new(local: SocketAddr) -> Self {
        Self {
            buffers: vec![0; BUFFERS * BUFFER + ALIGNMENT].into(),
            local,
            was_idle: true,
            short_run: 0,
            reads_class: false,
        }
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
        if self.reads_class != (self.short_run < SHORT_RUN) {
            self.toggle_class(socket);
        }
        let split = |coalesced: Coalesced<'_>| {
            let is_short = coalesced.bytes.len() < SHORT && coalesced.traffic_class & ECN_BITS == 0;
            self.short_run = if is_short { self.short_run.saturating_add(1) } else { 0 };
            split(&coalesced, self.local, deliver);
        };
        // On Zen 3 the kernel copies at a fifth of its speed to a place just above its source's, within a page.
        let skipped = self.buffers.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let buffers = &mut self.buffers[skipped..];
        let outcome = if self.was_idle {
            sys::receive_one(socket, &mut buffers[..BUFFER], split)
        } else {
            sys::receive::<BUFFERS>(socket, buffers.chunks_exact_mut(BUFFER), split)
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

    /// If it fails, marks of congestion go unseen.
    #[cold]
    fn toggle_class(&mut self, socket: &UdpSocket) {
        self.reads_class = !self.reads_class;
        _ = match self.local {
            SocketAddr::V4(_) => set_option(socket, libc::IPPROTO_IP, libc::IP_RECVTOS, i32::from(self.reads_class)),
            SocketAddr::V6(_) => {
                set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS, i32::from(self.reads_class))
            }
        };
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
