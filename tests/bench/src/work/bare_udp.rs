//! What UDP can do with no protocol: no header, no CRC, and no copy but the kernel's.
//!
//! The sockets are connected and polled. Bytes go from one real buffer straight into another, in
//! segments of 4 KiB or of one message, as many to a call as the kernel takes (GSO and GRO).

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbcore::allocate;

use super::meeting::{Meeting, PATIENCE, options, parse_seconds, swap, warm_up};
use super::{hosted, sys};
use crate::statistics::Sample;

const SEGMENT: usize = 4096;
const MAX_SEGMENTS: usize = 64;
const MAX_DATAGRAM: usize = 65_507;
/// How many sends may be unread, if the socket holds that many.
const WINDOW: usize = 32;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    /// Print the median of half a round trip in µs, instead of a stream's messages a second
    #[arg(long)]
    ping_pong: bool,
    /// Name the other end in each call, as a RoCEv2 device must
    #[arg(long)]
    unconnected: bool,
    /// Compute each segment's CRC at both ends, as a RoCEv2 device must, and throw it away
    #[arg(long)]
    crc: bool,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    size: u32,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
}

struct End<'a> {
    socket: Socket,
    /// The bytes of one full send.
    run: usize,
    /// How many bytes may be unread.
    window: u64,
    source: &'a [u8],
    sink: &'a mut [u8],
}

pub fn run(arguments: &Arguments) -> Result<f64> {
    let (size, time) = (arguments.size as usize, arguments.seconds);
    let (mut peer, (socket, room)) = (arguments.meeting.meet(&options())?, hosted::socket()?);
    let (segment, run) = (size.min(SEGMENT), full_run(size));
    let length = if arguments.ping_pong { size } else { stream_buffer(size) };
    if length > segment {
        sys::set_udp_option(&socket, libc::UDP_SEGMENT, segment as i32)?;
        sys::set_udp_option(&socket, libc::UDP_GRO, 1)?;
    }
    let window = (run * (room / MAX_DATAGRAM).clamp(1, WINDOW)) as u64;
    // Whole pages, as verbcore's regions are.
    let (mut source, mut sink) = (allocate(length)?, allocate(length)?);
    source.as_mut_slice().fill(1);
    sink.as_mut_slice().fill(2);
    let other = SocketAddr::from((Ipv4Addr::LOCALHOST, swap(&mut peer, &socket.local_addr()?.port())?));
    if !arguments.unconnected {
        socket.connect(other)?;
    }
    let socket = Socket { socket, unconnected: arguments.unconnected.then_some(other), has_crc: arguments.crc };
    let mut end = End { socket, run, window, source: source.as_slice(), sink: sink.as_mut_slice() };
    swap(&mut peer, &())?;

    if arguments.ping_pong {
        return if arguments.meeting.listen { end.echo().map(|()| 0.0) } else { end.ping(time) };
    }
    let (bytes, rate) = if arguments.meeting.listen { end.count(warm_up(time))? } else { (end.stream(time)?, 0.0) };
    let (their_bytes, their_rate) = swap(&mut peer, &(bytes, rate))?;
    ensure!(bytes == their_bytes, "the stream lost bytes: one side counts {bytes}, and the other {their_bytes}");
    Ok(rate.max(their_rate) / size as f64)
}

fn full_run(size: usize) -> usize {
    let segment = size.min(SEGMENT);
    segment * (MAX_DATAGRAM / segment).min(MAX_SEGMENTS)
}

/// About one message. A stream of verbcore's does not cut a send short at the end of each, so nor must this.
fn stream_buffer(size: usize) -> usize {
    let run = full_run(size);
    run * (size / run).max(1)
}

struct Socket {
    socket: UdpSocket,
    /// The other end, if the socket is not connected to it.
    unconnected: Option<SocketAddr>,
    has_crc: bool,
}

impl Socket {
    fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.compute_crcs(bytes);
        self.unconnected.map_or_else(|| self.socket.send(bytes), |to| self.socket.send_to(bytes, to))
    }

    /// Spins, and looks at the clock too seldom to slow that.
    fn receive(&self, into: &mut [u8]) -> Result<usize> {
        let mut since = None;
        loop {
            for _ in 0..10_000 {
                let outcome = match self.unconnected {
                    Some(_) => self.socket.recv_from(into).map(|(length, _)| length),
                    None => self.socket.recv(into),
                };
                if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    return Ok(outcome.inspect(|length| self.compute_crcs(&into[..*length]))?);
                }
            }
            ensure!(since.get_or_insert_with(Instant::now).elapsed() < PATIENCE, "a datagram was lost");
        }
    }

    fn compute_crcs(&self, bytes: &[u8]) {
        if self.has_crc {
            bytes.chunks(SEGMENT).for_each(|segment| _ = std::hint::black_box(verbcore::internal::crc32(0, segment)));
        }
    }
}

/// An empty datagram ends a run.
impl End<'_> {
    fn send_message(&self) -> Result<()> {
        Ok(self.source.chunks(self.run).try_for_each(|run| self.socket.send(run).map(drop))?)
    }

    /// Returns false at the end.
    fn receive_message(&mut self) -> Result<bool> {
        let mut filled = 0;
        while filled < self.sink.len() {
            match self.socket.receive(&mut self.sink[filled..])? {
                0 => return Ok(false),
                length => filled += length,
            }
        }
        Ok(true)
    }

    fn echo(&mut self) -> Result<()> {
        while self.receive_message()? {
            self.send_message()?;
        }
        Ok(())
    }

    fn ping(&mut self, time: Duration) -> Result<f64> {
        let (mut halves, start) = (Vec::with_capacity(1 << 20), Instant::now() + warm_up(time));
        self.send_message()?;
        let mut last = Instant::now();
        while halves.is_empty() || last < start + time {
            self.receive_message()?;
            // As in `verbcore bench`, the books are kept while the next message travels.
            self.send_message()?;
            let before = std::mem::replace(&mut last, Instant::now());
            if before >= start {
                halves.push((last - before).as_secs_f64() * 1e6 / 2.0);
            }
        }
        self.receive_message()?;
        self.socket.send(&[])?;
        ensure!(self.sink == self.source, "the message did not arrive");
        Ok(Sample::from_iter(halves).summary().median)
    }

    /// Returns how many bytes it sent.
    fn stream(&mut self, time: Duration) -> Result<u64> {
        let (mut sent, mut read, end) = (0, [0; 8], Instant::now() + warm_up(time) + time);
        while Instant::now() < end {
            for run in self.source.chunks(self.run) {
                while sent - u64::from_ne_bytes(read) >= self.window {
                    self.socket.receive(&mut read)?;
                }
                sent += self.socket.send(run)? as u64;
            }
        }
        self.socket.send(&[])?;
        Ok(sent)
    }

    /// Returns how many bytes came, and how many a second after the warm-up.
    fn count(&mut self, warm_up: Duration) -> Result<(u64, f64)> {
        let (mut read, mut told, warm_at, mut timed_from) = (0, 0, Instant::now() + warm_up, None);
        loop {
            let offset = (read % self.sink.len() as u64) as usize;
            match self.socket.receive(&mut self.sink[offset..])? {
                0 => break,
                length => read += length as u64,
            }
            if read - told >= self.window / 2 {
                told = read;
                self.socket.send(&read.to_ne_bytes())?;
            }
            if timed_from.is_none() {
                timed_from = Some((Instant::now(), read)).filter(|(now, _)| *now >= warm_at);
            }
        }
        let rate = timed_from.map_or(0.0, |(start, before)| (read - before) as f64 / start.elapsed().as_secs_f64());
        ensure!(self.sink == self.source, "the stream did not fill the buffer");
        Ok((read, rate))
    }
}

#[test]
fn every_send_of_a_stream_is_full() {
    assert_eq!([64, 4096, 64 << 10, 1 << 20].map(stream_buffer), [64 * 64, 15 * 4096, 15 * 4096, 17 * 15 * 4096]);
}
