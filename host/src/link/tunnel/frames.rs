//! Cuts a byte stream into frames, and queues those that are to be written.

use std::io::{self, ErrorKind, Write};

use verbcore_core::connect::{FrameHeader, FrameKind, HandshakeError};

/// Keeps the start of a frame whose end has not come.
pub(super) struct Splitter(pub Vec<u8>);

/// The kind and the whole length of the frame that starts `bytes`, once its header is there.
fn measure(bytes: &[u8]) -> Result<Option<(FrameKind, usize)>, HandshakeError> {
    let header = bytes.first_chunk().copied().map(FrameHeader::parse).transpose()?;
    Ok(header.map(|header| (header.kind(), FrameHeader::LENGTH + header.body_length())))
}

impl Splitter {
    /// Passes on each frame that `bytes` complete.
    pub fn split(&mut self, mut bytes: &[u8], mut take: impl FnMut(FrameKind, &[u8])) -> Result<(), HandshakeError> {
        let started = &mut self.0;
        while !started.is_empty() {
            let frame = measure(started)?;
            let lacking = frame.map_or(FrameHeader::LENGTH, |(_, length)| length) - started.len();
            if let (Some((kind, _)), 0) = (frame, lacking) {
                take(kind, &started[FrameHeader::LENGTH..]);
                started.clear();
            } else if bytes.is_empty() {
                return Ok(());
            } else {
                let (piece, rest) = bytes.split_at(lacking.min(bytes.len()));
                started.extend_from_slice(piece);
                bytes = rest;
            }
        }
        while let Some((kind, length)) = measure(bytes)?.filter(|(_, length)| *length <= bytes.len()) {
            take(kind, &bytes[FrameHeader::LENGTH..length]);
            bytes = &bytes[length..];
        }
        started.extend_from_slice(bytes);
        Ok(())
    }
}

/// Whole frames that the stream has not taken yet.
#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    /// How many of those it has taken.
    start: usize,
    /// How many bytes it has ever taken.
    pub written: u64,
    /// A stream of the program's own may hold bytes back.
    needs_flush: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn is_flushed(&self) -> bool {
        self.len() == 0 && !self.needs_flush
    }

    /// Adds a frame, and returns its body to fill.
    pub fn push(&mut self, header: FrameHeader) -> &mut [u8] {
        if self.start > self.len() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(&header.to_bytes());
        let body = self.bytes.len();
        self.bytes.resize(body + header.body_length(), 0);
        &mut self.bytes[body..]
    }

    /// It ends with `WouldBlock` if the stream is full.
    pub fn write_to(&mut self, stream: &mut dyn Write) -> io::Result<()> {
        while self.start < self.bytes.len() {
            match stream.write(&self.bytes[self.start..]) {
                Ok(0) => return Err(ErrorKind::BrokenPipe.into()),
                Ok(count) => {
                    (self.start, self.written, self.needs_flush) =
                        (self.start + count, self.written + count as u64, true);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if self.needs_flush { stream.flush().map(|()| self.needs_flush = false) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_whole_wherever_the_stream_is_cut() {
        let (bodies, mut outbox, mut stream) =
            ([&b"one"[..], b"", &[7; 300], b"", b"x"], Outbox::default(), Vec::new());
        for body in bodies {
            outbox.push(FrameHeader::new(FrameKind::Message, body.len()).unwrap()).copy_from_slice(body);
        }
        outbox.write_to(&mut stream).unwrap();
        for size in 1..=stream.len() {
            let (mut splitter, mut found) = (Splitter(Vec::new()), Vec::new());
            stream.chunks(size).for_each(|piece| splitter.split(piece, |_, body| found.push(body.to_vec())).unwrap());
            assert_eq!(found, bodies, "in pieces of {size}");
        }
    }

    #[test]
    fn an_impossible_header_is_refused() {
        for header in [[0, 0, 0, 0], [4, 0xff, 0xff, 0xff]] {
            assert_eq!(Splitter(Vec::new()).split(&header, |_, _| panic!()), Err(HandshakeError::Malformed));
        }
    }
}
