//! Collects packets into runs of equal size, each of which the kernel takes as one datagram.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use verbcore_core::soft::Transmit;
use verbcore_core::wire::{Crc32, Envelope, MAX_PACKET};

use super::{Failures, sys};

/// The longest UDP payload over IPv4.
const MAX_RUN_BYTES: usize = 65_507;
/// What kernels before 6.9 accept.
const MAX_RUN_PACKETS: usize = 64;
/// Two runs, which stay in the processor's cache between the CRC and the kernel's copy.
const BUFFER: usize = 128 * 1024;

/// Adjacent packets with one envelope and one size. Only the last may be shorter.
#[derive(Clone, Copy)]
struct Run {
    envelope: Envelope,
    start: usize,
    end: usize,
    segment: usize,
    packets: usize,
}

impl Run {
    fn takes(&self, envelope: &Envelope, length: usize) -> bool {
        let bytes = self.end - self.start;
        length <= self.segment
            && bytes == self.packets * self.segment
            && bytes + length <= MAX_RUN_BYTES
            && self.packets < MAX_RUN_PACKETS
            && self.envelope == *envelope
    }

    fn message<'a>(&self, buffer: &'a [u8], local: SocketAddr) -> sys::Message<'a> {
        // Starting from the local address keeps its scope, which a link-local peer needs.
        let mut to = local;
        to.set_ip(self.envelope.destination.to_ip());
        to.set_port(self.envelope.destination_port);
        sys::Message {
            bytes: &buffer[self.start..self.end],
            to,
            segment: (self.packets > 1).then_some(self.segment as u16),
            traffic_class: self.envelope.traffic_class,
            hop_limit: self.envelope.hop_limit,
        }
    }
}

pub(super) struct Outgoing {
    buffer: Box<[u8]>,
    runs: heapless::Vec<Run, { sys::MAX_MESSAGES }>,
    /// How many of `runs` the socket has taken.
    sent: usize,
    local: SocketAddr,
    segments: bool,
    crc: Crc32,
}

impl Outgoing {
    pub fn new(local: SocketAddr, segments: bool, crc: Crc32) -> Self {
        Self { buffer: vec![0; BUFFER].into(), runs: heapless::Vec::new(), sent: 0, local, segments, crc }
    }

    fn used(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end)
    }

    /// It says no before a run that the buffer would cut short, because short runs are slow.
    pub fn has_room(&self) -> bool {
        let needed = match self.runs.last() {
            Some(run) if run.end - run.start + run.segment > MAX_RUN_BYTES => MAX_RUN_BYTES,
            _ => MAX_PACKET,
        };
        !self.runs.is_full() && self.used() + needed <= BUFFER
    }

    /// Returns false if there is no room.
    pub fn push(&mut self, packet: &Transmit<'_>) -> bool {
        let (envelope, length, start) = (packet.envelope(), packet.length(), self.used());
        let run = self.runs.last_mut().filter(|run| self.segments && run.takes(&envelope, length));
        let mut on_wire = envelope;
        on_wire.ipv4_id = run.as_ref().map_or(0, |run| run.packets as u16);
        if packet.write(&on_wire, &mut self.buffer[start..]).is_err() {
            return false;
        }
        let end = start + length;
        let Some(run) = run else {
            return self.runs.push(Run { envelope, start, end, segment: length, packets: 1 }).is_ok();
        };
        (run.end, run.packets) = (end, run.packets + 1);
        true
    }

    /// Returns false if the socket is full. A packet that it refuses is lost, as on any network.
    pub fn flush(&mut self, socket: &UdpSocket, failures: &mut Failures) -> bool {
        while let Some(&first) = self.runs.get(self.sent) {
            let messages = self.runs[self.sent..].iter().map(|run| run.message(&self.buffer, self.local));
            let alone = (messages.len() == 1).then(|| first.message(&self.buffer, self.local));
            let outcome = alone.and_then(|message| sys::send_plain(socket, &message));
            self.sent += match outcome.unwrap_or_else(|| sys::send(socket, messages)) {
                Ok(count) => count.max(1),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) if first.packets > 1 && may_be_segmentation(&error) => {
                    self.send_singly(first, socket, failures);
                    1
                }
                Err(error) => {
                    failures.add(first.packets, &error);
                    1
                }
            };
        }
        self.runs.clear();
        self.sent = 0;
        true
    }

    /// If that works where the run failed, segmentation is to blame, and is not tried again.
    fn send_singly(&mut self, run: Run, socket: &UdpSocket, failures: &mut Failures) {
        for start in (run.start..run.end).step_by(run.segment) {
            let single = Run { start, end: run.end.min(start + run.segment), packets: 1, ..run };
            let resealed = run.envelope.seal(self.crc, &mut self.buffer[single.start..single.end]);
            debug_assert!(resealed.is_ok());
            match sys::send(socket, [single.message(&self.buffer, self.local)].into_iter()) {
                Ok(_) => self.segments &= start != run.start,
                Err(error) => failures.add(1, &error),
            }
        }
    }
}

/// EIO comes from an interface that cannot checksum, and EINVAL from a socket or a route that cannot segment.
fn may_be_segmentation(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE | libc::EOPNOTSUPP))
}
