//! What the processes of one world share: files in its folder, mapped as atomics.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::{FRAME, MAX_FRAMES};

pub(crate) const STATE_FILE: &str = "state";
pub(crate) const VIOLATIONS_FILE: &str = "violations";
pub(crate) const MAX_PORTS: usize = 64;
pub(crate) const GID_SLOTS: usize = 8;

#[repr(C)]
pub(crate) struct State {
    pub profile: AtomicU32,
    pub reorders: AtomicBool,
    pub crashes: AtomicBool,
    pub port_count: AtomicU32,
    pub ports: [PortState; MAX_PORTS],
}

#[repr(C)]
pub(crate) struct PortState {
    pub mac: AtomicU32,
    /// The N of `rdma_enN`.
    pub number: AtomicU32,
    /// The port at the other end of its cable.
    pub peer: AtomicU32,
    pub is_plugged: AtomicBool,
    pub is_slow: AtomicBool,
    /// Whether new queue pairs connect, and then carry nothing.
    pub is_lossy: AtomicBool,
    /// How often its cable has been pulled. No queue pair outlives a pull.
    pub pulls: AtomicU32,
    pub last_qpn: AtomicU32,
    gids: [[AtomicU64; 2]; GID_SLOTS],
    pub qps: Owners<10>,
    pub cqs: Owners<11>,
    pub domains: Owners<11>,
    pub regions: Owners<100>,
    pub large_messages: AtomicU64,
    pub early_sends: AtomicU64,
}

impl PortState {
    /// The bytes are in network order. An empty slot is zero.
    pub fn gid(&self, slot: usize) -> [u64; 2] {
        self.gids.get(slot).map_or([0; 2], |halves| halves.each_ref().map(|half| half.load(SeqCst)))
    }

    pub fn set_gid(&self, slot: usize, gid: [u64; 2]) {
        self.gids[slot].iter().zip(gid).for_each(|(half, value)| half.store(value, SeqCst));
    }
}

/// The process that holds each of a device's objects. Those of a process that has died are free.
#[repr(C)]
pub(crate) struct Owners<const N: usize>([AtomicU32; N]);

impl<const N: usize> Owners<N> {
    /// Takes one of the first `limit` places.
    pub fn claim(&self, limit: usize) -> Option<usize> {
        let take = |owner| (!is_alive(owner)).then(std::process::id);
        self.0.iter().take(limit).position(|place| place.fetch_update(SeqCst, SeqCst, take).is_ok())
    }

    pub fn release(&self, place: usize) {
        self.0[place].store(0, SeqCst);
    }

    /// It counts those that a dead process never gave back, until they are taken again.
    pub fn held(&self) -> usize {
        self.0.iter().filter(|place| place.load(SeqCst) != 0).count()
    }
}

fn is_alive(process: u32) -> bool {
    // SAFETY: signal 0 only asks whether the process exists.
    process != 0 && (process == std::process::id() || unsafe { libc::kill(process as i32, 0) } == 0)
}

const WORDS: usize = FRAME as usize / 8;

/// The frames on their way to one queue pair. The counts only rise.
#[repr(C)]
pub(crate) struct Wire {
    /// The queue pair that it is connected to.
    pub sender: AtomicU32,
    pub is_closed: AtomicBool,
    pub capacity: AtomicU64,
    /// The frames of all receives so far. A sender waits for these credits.
    pub credited: AtomicU64,
    pub written: AtomicU64,
    pub consumed: AtomicU64,
    frames: [Frame; MAX_FRAMES as usize],
}

#[repr(C)]
struct Frame {
    length: AtomicU32,
    is_last: AtomicBool,
    words: [AtomicU64; WORDS],
}

impl Wire {
    fn frame(&self, count: u64) -> &Frame {
        &self.frames[(count % self.capacity.load(SeqCst)) as usize]
    }

    /// Returns whether there was a credit.
    pub fn write(&self, bytes: &[u8], is_last: bool) -> bool {
        let count = self.written.load(SeqCst);
        if count >= self.credited.load(SeqCst).min(self.consumed.load(SeqCst) + self.capacity.load(SeqCst)) {
            return false;
        }
        let frame = self.frame(count);
        // SAFETY: the frame has room, and its reader does not touch it until the count has risen.
        unsafe { frame.words.as_ptr().cast::<u8>().cast_mut().copy_from(bytes.as_ptr(), bytes.len().min(8 * WORDS)) };
        frame.length.store(bytes.len() as u32, SeqCst);
        frame.is_last.store(is_last, SeqCst);
        self.written.store(count + 1, SeqCst);
        true
    }

    /// Shows the oldest frame to `take`, with whether it ends its message.
    pub fn read<T>(&self, take: impl FnOnce(&[u8], bool) -> T) -> Option<T> {
        let count = self.consumed.load(SeqCst);
        let frame = (count < self.written.load(SeqCst)).then(|| self.frame(count))?;
        let length = frame.length.load(SeqCst).min(FRAME) as usize;
        // SAFETY: the writer does not touch the frame again until the count has risen.
        let bytes = unsafe { std::slice::from_raw_parts(frame.words.as_ptr().cast(), length) };
        let taken = take(bytes, frame.is_last.load(SeqCst));
        self.consumed.store(count + 1, SeqCst);
        Some(taken)
    }
}

/// # Safety
///
/// It is made of atomics alone.
pub(crate) unsafe trait Atomics {}
// SAFETY: see their fields.
unsafe impl Atomics for State {}
// SAFETY: see their fields.
unsafe impl Atomics for Wire {}

/// A file as a value. It starts as zeros, and takes room only where it is written.
pub(crate) struct Mapped<T: Atomics>(NonNull<T>);

// SAFETY: it gives access only to atomics.
unsafe impl<T: Atomics> Send for Mapped<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Atomics> Sync for Mapped<T> {}

impl<T: Atomics> Mapped<T> {
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create_new(path)?.set_len(size_of::<T>() as u64)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, rights) = (File::options().read(true).write(true).open(path)?, libc::PROT_READ | libc::PROT_WRITE);
        if file.metadata()?.len() != size_of::<T>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: a new mapping changes no existing memory.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), size_of::<T>(), rights, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).map(Self).ok_or_else(io::Error::last_os_error)
    }
}

impl<T: Atomics> std::fmt::Debug for Mapped<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mapped").finish_non_exhaustive()
    }
}

impl<T: Atomics> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping has the value's size, and only this crate's atomics write to it.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Atomics> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference outlives this value.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}
