//! A host and a stream for programs that have `std`.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use verbcore_core::types::Instant;

use crate::{Host, Stream, StreamError};

/// The operating system's clock, sleep and randomness.
#[derive(Debug)]
pub struct StdHost {
    start: std::time::Instant,
}

impl Default for StdHost {
    fn default() -> Self {
        Self { start: std::time::Instant::now() }
    }
}

impl Host for StdHost {
    fn now(&mut self) -> Instant {
        Instant::default() + self.start.elapsed()
    }

    fn idle(&mut self) {
        std::thread::sleep(Duration::from_micros(20));
    }

    fn random(&mut self) -> u32 {
        // Each `RandomState` has keys of its own.
        RandomState::new().hash_one(()) as u32
    }
}

/// Makes a [`Stream`] of any `Read + Write`.
///
/// Give it a short timeout or make it non-blocking, or else a silent peer stops the suite for good.
/// On TCP, turn Nagle's algorithm off.
#[derive(Debug)]
pub struct IoStream<T>(pub T);

impl<T: Read + Write> Stream for IoStream<T> {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError> {
        // A buffered writer may still hold the message that this read awaits an answer to.
        moved(self.0.flush().and_then(|()| self.0.read(into)))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError> {
        let written = moved(self.0.write(from))?;
        // The last message of a run has no read after it. A flush that must wait is not an error.
        moved(self.0.flush().map(|()| 1)).map(|_| written)
    }
}

fn moved(result: io::Result<usize>) -> Result<usize, StreamError> {
    match result.map_err(|error| error.kind()) {
        Ok(count @ 1..) => Ok(count),
        Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => Ok(0),
        Ok(0) | Err(_) => Err(StreamError::Closed),
    }
}
