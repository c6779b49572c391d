//! A connection that is being made in a thread, because opening a device blocks.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::{fmt, mem, panic};

use verbcore_core::channel::ChannelError;

use super::Connection;
use crate::os::{self, Lineage};
use crate::{Error, Options, Result};

/// A connection on its way, from [`Connection::start_connect`].
///
/// Dropping it does not wait. Its thread goes on to an outcome, and aborts the connection if it made one.
pub struct Connecting {
    thread: Option<JoinHandle<Result<Connection>>>,
    /// It reaches its end when the thread has an outcome.
    signal: UnixStream,
    lineage: Lineage,
}

impl Connection {
    /// As [`Connection::connect`], but it returns at once, and a thread makes the call.
    pub fn start_connect(address: &str, options: &Options) -> Result<Connecting> {
        let (address, options) = (address.to_owned(), options.clone());
        Connecting::start(move || Self::connect(&address, &options))
    }
}

impl Connecting {
    pub(super) fn start(connect: impl FnOnce() -> Result<Connection> + Send + 'static) -> Result<Self> {
        let started = UnixStream::pair().and_then(|(signal, other_end)| {
            signal.set_nonblocking(true)?;
            let work = move || {
                let outcome = connect();
                // Closing would not do, if a forked child has a copy.
                _ = other_end.shutdown(Shutdown::Both);
                outcome
            };
            Ok(Self { thread: Some(os::spawn(work)?), signal, lineage: Lineage::current() })
        });
        started.map_err(Error::io("start a thread for a connection"))
    }

    /// The connection or the error, once, and `None` before that. It does not wait.
    pub fn poll(&mut self) -> Result<Option<Connection>> {
        self.lineage.check("finish connecting")?;
        self.has_outcome().then(|| self.outcome()).transpose()
    }

    /// For an event loop. It is readable once [`Connecting::poll`] has an outcome.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }

    pub(super) fn has_outcome(&self) -> bool {
        (&self.signal).read(&mut [0]).is_ok()
    }

    /// It waits for the thread.
    pub(super) fn outcome(&mut self) -> Result<Connection> {
        let thread = self.thread.take().ok_or(ChannelError::Misuse("this call has had its outcome; start another"))?;
        thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        // The thread does not exist in a forked child.
        if self.lineage.has_forked() {
            mem::forget(self.thread.take());
        }
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting").finish_non_exhaustive()
    }
}
