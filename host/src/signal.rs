//! A descriptor that is readable from `set` until `clear`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

pub(crate) struct Signal {
    reader: Arc<File>,
    writer: Arc<File>,
    /// Changed only under the lock of the reactor or the tunnel that has it.
    is_set: AtomicBool,
}

#[cfg(target_os = "linux")]
fn ends() -> io::Result<[Arc<File>; 2]> {
    use rustix::event::{EventfdFlags, eventfd};
    let both = Arc::new(File::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
    Ok([both.clone(), both])
}

#[cfg(not(target_os = "linux"))]
fn ends() -> io::Result<[Arc<File>; 2]> {
    let (reader, writer) = std::os::unix::net::UnixDatagram::pair()?;
    reader.set_nonblocking(true)?;
    Ok([reader, writer].map(|end| Arc::new(std::os::fd::OwnedFd::from(end).into())))
}

impl Signal {
    pub fn new() -> Result<Arc<Self>> {
        let [reader, writer] = ends().map_err(Error::io("create a descriptor"))?;
        Ok(Arc::new(Self { reader, writer, is_set: AtomicBool::new(false) }))
    }

    pub fn set(&self) {
        if !self.is_set.load(Ordering::Relaxed) {
            self.is_set.store((&*self.writer).write(&1u64.to_ne_bytes()).is_ok(), Ordering::Relaxed);
        }
    }

    pub fn clear(&self) {
        if self.is_set.swap(false, Ordering::Relaxed) {
            _ = (&*self.reader).read(&mut [0; 8]);
        }
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
