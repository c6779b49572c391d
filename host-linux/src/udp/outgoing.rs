//! Collects packets into runs of equal size, each of which the kernel takes as one datagram.
//!
//! A long payload leaves a gap in the buffer, and the kernel gathers it from registered memory.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, UdpSocket};

use verbcore_core::soft::{Gap, Payloads, Transmit};
use verbcore_core::wire::{Crc32, Envelope, MAX_PACKET, MAX_SEGMENTS};

use super::{Failures, fragmented, needs_fragments, send_in_fragments, sys};

/// The longest UDP payload over IPv4.
const MAX_RUN_BYTES: usize = 65_507;
/// Two runs, which stay in the processor's cache between the CRC and the kernel's copy.
const BUFFER: usize = 128 * 1024;
/// Further payloads are copied.
const MAX_GAPS: usize = 64;

type Pieces<'a> = heapless::Vec<IoSlice<'a>, { sys::MAX_MESSAGES + 2 * MAX_GAPS }>;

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
            && self.packets < MAX_SEGMENTS.into()
            && self.envelope == *envelope
    }

    fn message<'a>(&self, pieces: &'a [IoSlice<'a>], local: SocketAddr) -> sys::Message<'a> {
        // Starting from the local address keeps its scope, which a link-local peer needs.
        let mut to = local;
        to.set_ip(self.envelope.destination.to_ip());
        to.set_port(self.envelope.destination_port);
        sys::Message {
            pieces,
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
    /// Each with the start of its packet in the buffer. A flush leaves none.
    gaps: heapless::Vec<(usize, Gap), MAX_GAPS>,
    /// How many of `runs` the socket has taken.
    sent: usize,
    local: SocketAddr,
    segments: bool,
    crc: Crc32,
}

impl Outgoing {
    pub fn new(local: SocketAddr, segments: bool, crc: Crc32) -> Self {
        let (runs, gaps) = Default::default();
        Self { buffer: vec![0; BUFFER].into(), runs, gaps, sent: 0, local, segments, crc }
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

    /// Whether the last run can take another packet of its size.
    pub fn is_mid_run(&self) -> bool {
        self.segments && self.runs.last().is_some_and(|run| run.takes(&run.envelope, run.segment))
    }

    /// Returns false if there is no room.
    pub fn push(&mut self, packet: &Transmit<'_>) -> bool {
        let (envelope, length, start) = (packet.envelope(), packet.length(), self.used());
        let is_full = self.runs.is_full();
        let run = self.runs.last_mut().filter(|run| self.segments && run.takes(&envelope, length));
        if run.is_none() && is_full {
            return false;
        }
        let mut on_wire = envelope;
        on_wire.ipv4_id = run.as_ref().map_or(0, |run| run.packets as u16);
        let place = &mut self.buffer[start..];
        let written = if self.gaps.is_full() {
            packet.write(&on_wire, place).map(|_| None)
        } else {
            packet.write_around(&on_wire, place)
        };
        let Ok(gap) = written else { return false };
        self.gaps.extend(gap.map(|gap| (start, gap)));
        let end = start + length;
        let Some(run) = run else {
            return self.runs.push(Run { envelope, start, end, segment: length, packets: 1 }).is_ok();
        };
        (run.end, run.packets) = (end, run.packets + 1);
        true
    }

    /// Returns false if the socket is full. A packet that it refuses is lost, as on any network.
    ///
    /// `payloads` is needed if a packet has come since the last flush.
    #[inline]
    pub fn flush(&mut self, socket: &UdpSocket, payloads: Option<Payloads<'_>>, failures: &mut Failures) -> bool {
        self.runs.is_empty() || self.send_all(socket, payloads, failures)
    }

    fn send_all(&mut self, socket: &UdpSocket, payloads: Option<Payloads<'_>>, failures: &mut Failures) -> bool {
        while let Some(&first) = self.runs.get(self.sent) {
            self.sent += match failures.icmp.send(|| self.send_runs(socket, payloads)) {
                Ok(count) => {
                    if self.sent + count < self.runs.len() {
                        failures.icmp.note_short_send();
                    }
                    count.max(1)
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.fill_gaps(payloads);
                    return false;
                }
                Err(error)
                    if (first.packets > 1 && may_be_segmentation(&error))
                        || needs_fragments(&error, &self.buffer[first.start..]) =>
                {
                    self.fill_gaps(payloads);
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
        self.gaps.clear();
        self.sent = 0;
        true
    }

    /// Returns how many of the unsent runs the socket took. An error is about the first.
    fn send_runs(&self, socket: &UdpSocket, payloads: Option<Payloads<'_>>) -> io::Result<usize> {
        let runs = &self.runs[self.sent..];
        if let ([run], []) = (runs, self.gaps.as_slice())
            && let Some(outcome) =
                sys::send_plain(socket, &run.message(&[IoSlice::new(&self.buffer[run.start..run.end])], self.local))
        {
            return outcome;
        }
        self.gather(runs, socket, payloads)
    }

    /// Its tables take pages of stack, which a lone packet must not pay for.
    #[inline(never)]
    fn gather(&self, runs: &[Run], socket: &UdpSocket, payloads: Option<Payloads<'_>>) -> io::Result<usize> {
        let (mut pieces, mut ranges) = (Pieces::new(), heapless::Vec::<_, { sys::MAX_MESSAGES }>::new());
        for run in runs {
            let (first, mut at) = (pieces.len(), run.start);
            for (packet, gap) in self.gaps.iter().filter(|(packet, _)| (run.start..run.end).contains(packet)) {
                pieces.extend([&self.buffer[at..packet + gap.range().start], payload(gap, payloads)].map(IoSlice::new));
                at = packet + gap.range().end;
            }
            pieces.extend([IoSlice::new(&self.buffer[at..run.end])]);
            ranges.extend([(first, pieces.len())]);
        }
        sys::send(
            socket,
            runs.iter().zip(ranges).map(|(run, (first, end))| run.message(&pieces[first..end], self.local)),
        )
    }

    /// For packets that stay longer than their payloads are lent.
    #[cold]
    fn fill_gaps(&mut self, payloads: Option<Payloads<'_>>) {
        while let Some((packet, gap)) = self.gaps.pop() {
            self.buffer[packet..][gap.range()].copy_from_slice(payload(&gap, payloads));
        }
    }

    /// If that works where the run failed, segmentation is to blame, and is not tried again.
    #[cold]
    fn send_singly(&mut self, run: Run, socket: &UdpSocket, failures: &mut Failures) {
        let mut is_too_long = false;
        for start in (run.start..run.end).step_by(run.segment) {
            let single = Run { start, end: run.end.min(start + run.segment), packets: 1, ..run };
            let packet = &mut self.buffer[single.start..single.end];
            let resealed = run.envelope.seal(self.crc, packet);
            debug_assert!(resealed.is_ok());
            let pieces = [IoSlice::new(packet)];
            let mut send =
                || failures.icmp.send(|| sys::send(socket, [single.message(&pieces, self.local)].into_iter()));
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

/// Bytes that are no longer lent go as zeros. The packet then fails its ICRC, and counts as lost.
fn payload<'a>(gap: &Gap, payloads: Option<Payloads<'a>>) -> &'a [u8] {
    static ZEROS: [u8; MAX_PACKET] = [0; MAX_PACKET];
    payloads.and_then(|payloads| payloads.get(gap)).unwrap_or(&ZEROS[..gap.range().len()])
}

/// EIO comes from an interface that cannot checksum, and EINVAL from a socket or a route that cannot segment.
fn may_be_segmentation(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE | libc::EOPNOTSUPP))
}
