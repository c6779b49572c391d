//! Events behind a descriptor that is readable while any wait, and the count of those that a program holds.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use verbcore::internal::Deadline;

use crate::boundary::{Result, explain};

/// libibverbs would wait for ever.
const PATIENCE_FOR_ACKS: Duration = Duration::from_secs(10);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct EventQueue<T> {
    /// It is connected to itself. Unlike an eventfd, it can be awaited without being emptied, and emptied without a wait.
    socket: Socket,
    events: Mutex<VecDeque<T>>,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.bind(&SockAddr::unix("")?)?;
        socket.connect(&socket.local_addr()?)?;
        Ok(Self { socket, events: Mutex::default() })
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Each event is a new edge for `epoll`, unless the socket is full and so readable anyway.
    pub fn push(&self, event: T) {
        let mut events = lock(&self.events);
        events.push_back(event);
        _ = self.socket.send_with_flags(&[0], libc::MSG_DONTWAIT);
    }

    /// `take` runs before any [`EventQueue::remove`] could miss the event.
    pub fn pop<U>(&self, take: impl FnOnce(T) -> U) -> Option<U> {
        let mut events = lock(&self.events);
        let taken = events.pop_front().map(take);
        self.clear_if_empty(&events);
        taken
    }

    pub fn count(&self) -> usize {
        lock(&self.events).len()
    }

    /// For a queue that is about to be freed. It leaves the descriptor alone, which a parent process may share.
    pub fn take_all(&self) -> VecDeque<T> {
        std::mem::take(&mut lock(&self.events))
    }

    pub fn remove(&self, is_meant: impl Fn(&T) -> bool) -> Vec<T> {
        let mut events = lock(&self.events);
        if !events.iter().any(&is_meant) {
            return Vec::new();
        }
        let (removed, kept): (Vec<_>, Vec<_>) = events.drain(..).partition(is_meant);
        *events = kept.into();
        self.clear_if_empty(&events);
        removed
    }

    fn clear_if_empty(&self, events: &VecDeque<T>) {
        while events.is_empty()
            && self
                .socket
                .recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_DONTWAIT)
                .is_ok_and(|length| length > 0)
        {}
    }
}

/// How many of an object's events the program has got and not acknowledged. Another thread may still be using the object.
#[derive(Default)]
pub struct Unacknowledged(AtomicU32);

impl Unacknowledged {
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn acknowledge(&self, count: u32) {
        _ = self.0.fetch_update(Ordering::Release, Ordering::Relaxed, |held| Some(held.saturating_sub(count)));
    }

    /// Returns whether the object may be freed.
    pub fn await_all(&self, function: &str) -> bool {
        let patience = Deadline::after(PATIENCE_FOR_ACKS);
        while let held @ 1.. = self.0.load(Ordering::Acquire) {
            if patience.left().is_none() {
                explain(format_args!(
                    "{function} has waited in vain for {held} events to be acknowledged; on a NIC it would hang"
                ));
                return false;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        true
    }
}
