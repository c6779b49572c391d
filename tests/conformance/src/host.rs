//! What the caller supplies.

use verbcore_core::types::Instant;

/// The system that the suite runs on.
pub trait Host {
    /// A monotonic clock. The devices get the same time in `progress`.
    fn now(&mut self) -> Instant;

    /// Called on each turn of a wait. It may sleep for a moment, or advance a virtual clock.
    fn idle(&mut self);

    /// Random bits, for first PSNs and for the bytes that are moved. They need not be secret.
    fn random(&mut self) -> u32;
}

/// A reliable, ordered byte stream to the other process, such as a socket or a UART.
///
/// A call should not block for long: the suite keeps its deadlines between calls.
pub trait Stream {
    /// Takes the bytes that have arrived, and returns how many: 0 if there are none yet.
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError>;

    /// Sends as many bytes as there is room for, and returns how many: 0 if there is no room yet.
    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError>;
}

/// Why a run in two processes could not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The stream has ended or failed.
    #[error("the stream to the other process has closed; look at that process's output")]
    Closed,
    /// Nothing came for as long as the suite's patience.
    #[error("the other process is silent; check that it runs the suite, or raise the suite's patience")]
    Silent,
    /// The bytes are not the suite's protocol.
    #[error("the other process does not speak the suite's protocol; check what the stream is joined to")]
    Malformed,
    /// The other process has this other version of the protocol.
    #[error("the other process speaks version {0} of the suite's protocol; build both from one release")]
    Version(u8),
    /// Both processes were given the same turn.
    #[error("both processes have the same turn; give one the first and the other the second")]
    SameTurn,
}
