//! Messages on a stream: a greeting each way, and then a length byte before each message.

use core::time::Duration;

use verbcore_core::verbs::Device;

use super::VERSION;
use super::field::{Bytes, Field};
use crate::{Host, Stream, StreamError, Turn};

const MAGIC: [u8; 8] = *b"vcconfrm";

/// A stream, and all that a wait on it needs.
pub(crate) struct Session<'a> {
    pub stream: &'a mut dyn Stream,
    pub host: &'a mut dyn Host,
    /// It must keep answering packets while the stream is waited for.
    pub device: &'a mut dyn Device,
    pub patience: Duration,
}

impl Session<'_> {
    pub fn greet(&mut self, turn: Turn) -> Result<(), StreamError> {
        let mut greeting = [0; MAGIC.len() + 2];
        greeting[..MAGIC.len()].copy_from_slice(&MAGIC);
        greeting[MAGIC.len()..].copy_from_slice(&[VERSION, turn as u8]);
        self.write_all(&greeting)?;
        self.read_exact(&mut greeting)?;
        match greeting {
            [magic @ .., _, _] if magic != MAGIC => Err(StreamError::Malformed),
            [.., version, _] if version != VERSION => Err(StreamError::Version(version)),
            [.., other] if other == turn as u8 => Err(StreamError::SameTurn),
            _ => Ok(()),
        }
    }

    pub fn send(&mut self, message: &impl Field) -> Result<(), StreamError> {
        let mut bytes = Bytes::from_array([0]);
        message.put(&mut bytes).ok_or(StreamError::Malformed)?;
        bytes[0] = (bytes.len() - 1) as u8;
        self.write_all(&bytes)
    }

    pub fn receive<M: Field>(&mut self) -> Result<M, StreamError> {
        let (mut length, mut bytes) = ([0], [0; u8::MAX as usize]);
        self.read_exact(&mut length)?;
        let bytes = &mut bytes[..length[0].into()];
        self.read_exact(bytes)?;
        let mut input = &*bytes;
        M::take(&mut input).filter(|_| input.is_empty()).ok_or(StreamError::Malformed)
    }

    fn write_all(&mut self, bytes: &[u8]) -> Result<(), StreamError> {
        self.transfer(bytes.len(), &mut |stream, done| stream.write(&bytes[done..]))
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<(), StreamError> {
        self.transfer(bytes.len(), &mut |stream, done| stream.read(&mut bytes[done..]))
    }

    fn transfer(&mut self, length: usize, step: &mut Step<'_>) -> Result<(), StreamError> {
        let (deadline, mut done) = (self.host.now() + self.patience, 0);
        while done < length {
            let now = self.host.now();
            let moved = step(self.stream, done)?;
            done = done.saturating_add(moved);
            if moved == 0 {
                if now >= deadline {
                    return Err(StreamError::Silent);
                }
                self.device.progress(now);
                self.host.idle();
            }
        }
        Ok(())
    }
}

/// Moves some bytes, given how many have been moved.
type Step<'a> = dyn FnMut(&mut dyn Stream, usize) -> Result<usize, StreamError> + 'a;
