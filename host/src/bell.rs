//! A descriptor that is readable from `ring` until `clear`.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

pub(crate) struct Bell {
    sender: UnixDatagram,
    receiver: UnixDatagram,
    /// Changed only under its owner's lock.
    is_ringing: AtomicBool,
}

impl Bell {
    pub fn new() -> Result<Self> {
        let pair = UnixDatagram::pair().and_then(|(sender, receiver)| {
            sender.set_nonblocking(true).and(receiver.set_nonblocking(true)).map(|()| (sender, receiver))
        });
        let (sender, receiver) = pair.map_err(Error::io("create a socket pair"))?;
        Ok(Self { sender, receiver, is_ringing: AtomicBool::new(false) })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }

    pub fn ring(&self) {
        if !self.is_ringing.load(Ordering::Relaxed) {
            self.is_ringing.store(self.sender.send(&[0]).is_ok(), Ordering::Relaxed);
        }
    }

    pub fn clear(&self) {
        if self.is_ringing.swap(false, Ordering::Relaxed) {
            drop(self.receiver.recv(&mut [0]));
        }
    }
}
