//! Collects packets into runs of equal size, each of which the kernel takes as one datagram.
//!
//! A stream's runs are built in its peer's [ring](super::ring), and spliced. The kernel copies all others.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use verbcore_core::soft::{Delivery, MAX_SEGMENTED_BYTES, MAX_SEGMENTED_PACKETS, Transmit};
use verbcore_core::types::Instant;
use verbcore_core::wire::{Crc32, Envelope, IcrcSeeds, MAX_PACKET, MAX_SEGMENTS};

use super::fused_crc::copy_with_crc;
use super::ring::{RingId, Rings};
use super::splice::Pipe;
use super::{Failures, fragmented, needs_fragments, send_in_fragments, sys};

/// The longest UDP payload over IPv4.
const MAX_RUN_BYTES: usize = 65_507;
/// What one call of `push` may add, with every packet's headers.
const MOST_PUSHED: usize = MAX_SEGMENTED_BYTES as usize + MAX_PACKET;
/// This much is sent before another run begins, while it is still in the processor's cache.
const BATCH_BYTES: usize = 56 << 10;
const BUFFER: usize = BATCH_BYTES + MAX_RUN_BYTES + MOST_PUSHED;
const MOST_RUNS: usize = sys::MAX_MESSAGES + MAX_SEGMENTED_PACKETS as usize;
/// A shorter run is cheaper to copy than to splice, which takes two more system calls.
const SHORTEST_SPLICE: usize = 12 << 10;
/// After so many failures in a row it stops splicing.
const SPLICE_TRIES: u8 = 8;

/// Adjacent packets with one envelope and one size. Only the last may be shorter.
#[derive(Clone, Copy)]
struct Run {
    envelope: Envelope,
    /// Without one, it is in the buffer.
    ring: Option<RingId>,
    start: usize,
    end: usize,
    segment: usize,
    packets: usize,
    /// How many more packets it can take.
    room: usize,
    has_failed_splice: bool,
}

impl Run {
    fn is_worth_splicing(&self) -> bool {
        self.ring.is_some() && !self.has_failed_splice && self.end - self.start >= SHORTEST_SPLICE
    }

    fn message<'a>(&self, bytes: &'a [u8], local: SocketAddr) -> sys::Message<'a> {
        // Starting from the local address keeps its scope, which a link-local peer needs.
        let mut to = local;
        to.set_ip(self.envelope.destination.to_ip());
        to.set_port(self.envelope.destination_port);
        sys::Message {
            bytes,
            to,
            segment: (self.packets > 1).then_some(self.segment as u16),
            traffic_class: self.envelope.traffic_class,
            hop_limit: self.envelope.hop_limit,
        }
    }
}

pub(super) struct Outgoing {
    buffer: Box<[u8]>,
    used: usize,
    rings: Rings,
    /// It is made when it is first needed.
    pipe: Option<Pipe>,
    failed_splices: u8,
    runs: heapless::Vec<Run, MOST_RUNS>,
    /// The bytes of all runs.
    pending: usize,
    /// How many of `runs` the socket has taken.
    sent: usize,
    local: SocketAddr,
    segments: bool,
    crc: Crc32,
    seeds: IcrcSeeds,
}

impl Outgoing {
    pub fn new(local: SocketAddr, segments: bool, crc: Crc32) -> Self {
        let (buffer, (rings, runs, seeds)) = (vec![0; BUFFER].into(), Default::default());
        Self {
            buffer,
            used: 0,
            rings,
            pipe: None,
            failed_splices: 0,
            runs,
            pending: 0,
            sent: 0,
            local,
            segments,
            crc,
            seeds,
        }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.runs.len() <= sys::MAX_MESSAGES && self.pending + MOST_PUSHED <= BUFFER
    }

    #[inline]
    pub fn is_mid_run(&self) -> bool {
        self.runs.last().is_some_and(|run| run.room > 0)
    }

    pub fn is_splicing(&self) -> bool {
        self.pipe.is_some()
    }

    /// How many packets the last run can take, or else the next.
    #[inline]
    pub fn room_in_run(&self) -> u32 {
        self.runs.last().map(|run| run.room as u32).filter(|room| *room > 0).unwrap_or(if self.segments {
            MAX_SEGMENTS.into()
        } else {
            1
        })
    }

    #[inline]
    pub fn push(&mut self, now: Instant, packet: &Transmit<'_>, socket: &UdpSocket, failures: &mut Failures) {
        let envelope = packet.envelope();
        if let Some(run) = self.runs.last_mut().filter(|run| run.envelope != envelope) {
            run.room = 0;
        }
        let stream =
            packet.delivery().filter(|_| self.segments && self.failed_splices < SPLICE_TRIES).and_then(|delivery| {
                let peer = (envelope.destination, envelope.destination_port);
                Some((self.rings.find(peer, packet.payload_length(), now, self.runs.is_empty())?, delivery))
            });
        packet.for_each_segment(|segment| {
            let length = segment.length();
            let fits = self.runs.last().is_some_and(|run| run.room > 0 && length <= run.segment);
            if !(fits || self.begin_run(envelope, length, stream, socket, failures)) || !self.append(segment, length) {
                failures.add(1, &ErrorKind::WouldBlock.into());
            }
        });
        if let Some((ring, delivery)) = stream {
            self.rings.mark(ring, &delivery);
        }
    }

    /// Returns false if there is no room.
    #[inline]
    fn begin_run(
        &mut self,
        envelope: Envelope,
        segment: usize,
        stream: Option<(RingId, Delivery)>,
        socket: &UdpSocket,
        failures: &mut Failures,
    ) -> bool {
        if self.pending >= BATCH_BYTES || self.runs.len() >= sys::MAX_MESSAGES {
            self.send_all(socket, failures);
        }
        let place = stream.and_then(|(ring, delivery)| Some((ring, self.rings.begin(ring, MAX_RUN_BYTES, &delivery)?)));
        let (ring, start) = (place.map(|(ring, _)| ring), place.map_or(self.used, |(_, start)| start));
        let room = if self.segments { (MAX_RUN_BYTES / segment).min(MAX_SEGMENTS.into()) } else { 1 };
        self.runs
            .push(Run { envelope, ring, start, end: start, segment, packets: 0, room, has_failed_splice: false })
            .is_ok()
    }

    /// Builds a packet at the end of the last run. Returns false if there is no room.
    #[inline]
    fn append(&mut self, packet: &Transmit<'_>, length: usize) -> bool {
        let Some(run) = self.runs.last_mut() else { return false };
        let place = &mut run.ring.map_or(&mut *self.buffer, |ring| self.rings.bytes_mut(ring))[run.end..];
        let mut on_wire = run.envelope;
        on_wire.ipv4_id = run.packets as u16;
        let copy = |so_far, from: &[u8], to: &mut [u8]| copy_with_crc(self.crc, so_far, from, to);
        if packet.write_in_stream(&on_wire, place, &mut self.seeds, copy).is_err() {
            self.runs.truncate(self.runs.len() - usize::from(self.runs.last().is_some_and(|run| run.packets == 0)));
            return false;
        }
        match run.ring {
            Some(ring) => self.rings.advance(ring, length),
            None => self.used += length,
        }
        (run.end, run.packets, self.pending) = (run.end + length, run.packets + 1, self.pending + length);
        run.room = if length < run.segment { 0 } else { run.room - 1 };
        true
    }

    /// Returns false if the socket is full. A packet that it refuses is lost, as on any network.
    #[inline]
    pub fn flush(&mut self, socket: &UdpSocket, failures: &mut Failures) -> bool {
        self.runs.is_empty() || self.send_all(socket, failures)
    }

    fn bytes(&self, run: &Run) -> &[u8] {
        &run.ring.map_or(&*self.buffer, |ring| self.rings.bytes(ring))[run.start..run.end]
    }

    fn send_all(&mut self, socket: &UdpSocket, failures: &mut Failures) -> bool {
        while let Some(&first) = self.runs.get(self.sent) {
            if first.is_worth_splicing() {
                if self.splice(&first, socket, failures) {
                    self.sent += 1;
                    continue;
                }
                self.runs[self.sent].has_failed_splice = true;
            }
            let copied = 1 + self.runs[self.sent + 1..].iter().take_while(|run| !run.is_worth_splicing()).count();
            let runs = &self.runs[self.sent..][..copied.min(sys::MAX_MESSAGES)];
            self.sent += match failures.icmp.send(|| self.send_runs(runs, socket)) {
                Ok(count) => {
                    if count < runs.len() {
                        failures.icmp.note_short_send();
                    }
                    count.max(1)
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error)
                    if (first.packets > 1 && may_be_segmentation(&error))
                        || needs_fragments(&error, self.bytes(&first)) =>
                {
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
        (self.used, self.pending, self.sent) = (0, 0, 0);
        true
    }

    /// Returns how many of the runs the socket took. An error is about the first.
    fn send_runs(&self, runs: &[Run], socket: &UdpSocket) -> io::Result<usize> {
        let message = |run: &Run| run.message(self.bytes(run), self.local);
        if let [run] = runs
            && let Some(outcome) = sys::send_plain(socket, &message(run))
        {
            return outcome;
        }
        sys::send(socket, runs.iter().map(message))
    }

    /// Returns false if the run must be copied instead, which also finds out what is wrong.
    #[inline(never)]
    fn splice(&mut self, run: &Run, socket: &UdpSocket, failures: &mut Failures) -> bool {
        if self.failed_splices >= SPLICE_TRIES {
            return false;
        }
        let mut is_network_at_fault = false;
        let outcome = self.pipe.take().map_or_else(|| Pipe::new(socket), Ok).and_then(|pipe| {
            let message = run.message(self.bytes(run), self.local);
            let begin = || {
                let outcome = failures.icmp.send(|| sys::begin_datagram(socket, &message));
                outcome.inspect_err(|error| is_network_at_fault = !may_be_segmentation(error))
            };
            pipe.send(socket, message.bytes, begin).map(|()| pipe)
        });
        match outcome {
            Ok(pipe) => (self.pipe, self.failed_splices) = (Some(pipe), 0),
            // A lost route or a full queue passes.
            Err(error) if is_network_at_fault || matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS)) => {
            }
            Err(_) => self.failed_splices += 1,
        }
        self.pipe.is_some()
    }

    /// If that works where the run failed, segmentation is to blame, and is not tried again.
    #[cold]
    fn send_singly(&mut self, run: Run, socket: &UdpSocket, failures: &mut Failures) {
        let mut is_too_long = false;
        for start in (run.start..run.end).step_by(run.segment) {
            let single = Run { start, end: run.end.min(start + run.segment), packets: 1, ..run };
            let bytes = run.ring.map_or(&mut *self.buffer, |ring| self.rings.bytes_mut(ring));
            let packet = &mut bytes[single.start..single.end];
            let resealed = run.envelope.seal(self.crc, packet);
            debug_assert!(resealed.is_ok());
            let mut send =
                || failures.icmp.send(|| sys::send(socket, [single.message(packet, self.local)].into_iter()));
            let mut outcome = if is_too_long { send_in_fragments(socket, &mut send) } else { send() };
            if !is_too_long && outcome.as_ref().is_err_and(|error| needs_fragments(error, packet)) {
                (outcome, is_too_long) = (send_in_fragments(socket, send), true);
                failures.add(0, &fragmented());
            }
            match outcome {
                Ok(_) => self.segments &= start != run.start || is_too_long || run.packets == 1,
                Err(error) => failures.add(1, &error),
            }
        }
    }
}

/// EIO comes from an interface that cannot checksum, and EINVAL from a socket or a route that cannot segment.
fn may_be_segmentation(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE | libc::EOPNOTSUPP))
}
