//! Numbered payloads that one process publishes, and any number of others read in place.
//!
//! Nothing says how far the readers are. The publisher must know that by other means before it reuses a slot.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use super::mapping::{OwnMapping, PeerMapping};

/// The most bytes in a payload.
pub const SLOT_SIZE: usize = 32 << 10;
/// A payload replaces the one this many before it.
pub const SLOTS: u64 = 8;

/// What this side sleeps for. It has a pair of cache lines to itself, and so has the head of each slot.
const WAKE_REQUEST: usize = 0;
const HEAD: usize = 128;
/// In a slot's head: how many payloads have been published up to this one. It is written last.
const COUNT: usize = 0;
const TAG: usize = 8;
const FILE: usize = HEAD + SLOTS as usize * (HEAD + SLOT_SIZE);

#[inline]
fn head(number: u64) -> usize {
    HEAD + (number % SLOTS) as usize * (HEAD + SLOT_SIZE)
}

/// The slots that this process writes.
#[derive(Debug)]
pub struct OwnSlots(OwnMapping);

impl OwnSlots {
    /// Pass the file to the readers.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        OwnMapping::new(FILE).map(|(mapping, file)| (Self(mapping), file))
    }

    /// The payload has at most [`SLOT_SIZE`] bytes.
    #[inline]
    pub fn publish(&mut self, number: u64, tag: u64, payload: &[u8]) {
        self.0.bytes(head(number) + HEAD, payload.len()).copy_from_slice(payload);
        self.0.store(head(number) + TAG, tag);
        self.0.store(head(number) + COUNT, number + 1);
    }

    /// One that it has published.
    #[inline]
    pub fn payload(&mut self, number: u64, length: usize) -> &[u8] {
        self.0.bytes(head(number) + HEAD, length)
    }

    /// Look for the payload again afterwards. Either that finds it, or its publisher finds this request.
    pub fn request_wake(&self, request: u64) {
        self.0.store(WAKE_REQUEST, request);
        fence(Ordering::SeqCst);
    }

    /// Call it between publishing and [`PeerSlots::wake_request`].
    #[inline]
    pub fn flush(&self) {
        fence(Ordering::SeqCst);
    }
}

/// Another process's slots. All in them is untrusted.
#[derive(Debug)]
pub struct PeerSlots(PeerMapping);

impl PeerSlots {
    /// Takes the file of an [`OwnSlots`].
    pub fn new(file: impl AsFd) -> io::Result<Self> {
        let mapping = PeerMapping::new(file)?;
        if mapping.length() == FILE { Ok(Self(mapping)) } else { Err(ErrorKind::InvalidData.into()) }
    }

    /// `None` until that payload has been published.
    #[inline]
    pub fn tag(&self, number: u64) -> Option<u64> {
        let is_there = self.0.load(head(number) + COUNT) == number + 1;
        fence(Ordering::Acquire);
        is_there.then(|| self.0.load(head(number) + TAG))
    }

    /// Two reads of one byte may differ, so no address or length may follow from them.
    #[inline]
    pub fn payload(&self, number: u64, length: usize) -> &[u8] {
        self.0.bytes(head(number) + HEAD, length.min(SLOT_SIZE)).unwrap_or_default()
    }

    /// The last [`OwnSlots::request_wake`], or 0.
    #[inline]
    pub fn wake_request(&self) -> u64 {
        self.0.load(WAKE_REQUEST)
    }
}
