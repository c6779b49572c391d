//! One descriptor that stands for several, for a listener or a peer that is on no reactor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

#[derive(Debug)]
pub(super) struct Readiness(Poll);

impl Readiness {
    pub fn new() -> io::Result<Self> {
        Poll::new().map(Self)
    }

    /// Forgets what was readable. It is then readable as soon as one of `descriptors` is, which may be now.
    pub fn watch(&mut self, descriptors: &[impl AsFd]) -> io::Result<()> {
        // Only a signal makes it fail, which costs one needless wake-up.
        _ = self.0.poll(&mut Events::with_capacity(descriptors.len()), Some(Duration::ZERO));
        // The poller reports only changes, and a new registration counts as one.
        descriptors.iter().try_for_each(|descriptor| {
            self.forget(descriptor);
            self.0.registry().register(&mut SourceFd(&descriptor.as_fd().as_raw_fd()), Token(0), Interest::READABLE)
        })
    }

    pub fn forget(&self, descriptor: impl AsFd) {
        // It fails only for one that was not watched.
        _ = self.0.registry().deregister(&mut SourceFd(&descriptor.as_fd().as_raw_fd()));
    }
}

impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.registry().as_fd()
    }
}
