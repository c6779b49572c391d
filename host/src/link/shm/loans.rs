//! Payloads that stay in the sender's regions, for the peer to copy from there.

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;

use verbcore_core::soft::Loan;
use verbcore_core::verbs::Mr;
use verbcore_linux::shm::{Position, Reference, Rings};

use super::socket::{Message, Socket};
use crate::memory::shared;

/// The most regions of one peer that a device maps.
pub(super) const MOST_SHARES: usize = 1024;

/// A window of requests and one of READ data, in the shortest loans.
const USUAL_UNREAD: usize = 1024;

#[derive(Clone, Copy)]
struct Share {
    number: u64,
    /// The addresses that its file is mapped at here.
    start: usize,
    end: usize,
}

/// What one peer has been lent.
#[derive(Default)]
pub(super) struct Loans {
    /// `None` for a region whose memory no other process can map.
    regions: HashMap<Mr, Option<Share>>,
    /// A stream sends from one region again and again.
    last: Option<(Mr, Option<Share>)>,
    /// Those that the peer has, with the numbers in `unshared`.
    shares: usize,
    next_number: u64,
    /// The peer has yet to be told that it can unmap these.
    unshared: Vec<u64>,
    unread: VecDeque<(Position, Loan)>,
}

impl Loans {
    /// Where the peer finds these bytes of a region, if it can. The first time, it gets the region's file.
    #[inline]
    pub fn refer_to(&mut self, mr: Mr, bytes: &[u8], socket: &Socket) -> Option<Reference> {
        let share = match self.last {
            Some((last, share)) if last == mr => share,
            _ => self.look_up(mr, bytes, socket),
        }?;
        // Foreign memory may span several allocations.
        let start = bytes.as_ptr().addr();
        (share.start <= start && start + bytes.len() <= share.end)
            .then(|| Reference { share: share.number, offset: (start - share.start) as u64 })
    }

    fn look_up(&mut self, mr: Mr, bytes: &[u8], socket: &Socket) -> Option<Share> {
        if !self.regions.contains_key(&mr) {
            self.tell_unshared(socket);
            let mut share = None;
            if let Some((range, file)) = shared::file_at(bytes.as_ptr().addr()).filter(|_| self.shares < MOST_SHARES) {
                socket.send(Message::Share(self.next_number), Some(file.as_fd())).ok()?;
                share = Some(Share { number: self.next_number, start: range.start, end: range.end });
                (self.next_number, self.shares) = (self.next_number + 1, self.shares + 1);
            }
            self.regions.insert(mr, share);
        }
        self.last.insert((mr, self.regions[&mr])).1
    }

    #[inline]
    pub fn add(&mut self, position: Position, loan: Loan, rings: &mut Rings) {
        if self.unread.len() == self.unread.capacity() {
            self.forget_before(rings.consumed());
            self.unread.reserve(USUAL_UNREAD.saturating_sub(self.unread.len()));
        }
        self.unread.push_back((position, loan));
    }

    #[inline]
    fn forget_before(&mut self, consumed: Position) {
        while self.unread.front().is_some_and(|(position, _)| *position < consumed) {
            self.unread.pop_front();
        }
    }

    pub fn withdraw(&mut self, rings: &mut Rings, is_over: &dyn Fn(Loan) -> bool) {
        if !self.unread.is_empty() {
            self.forget_before(rings.consumed());
            self.unread.retain(|(position, loan)| is_over(*loan).then(|| rings.withdraw(*position)).is_none());
        }
    }

    pub fn forget_region(&mut self, mr: Mr, rings: &mut Rings, socket: &Socket) {
        self.last = None;
        self.withdraw(rings, &|loan| loan.mr == mr);
        if let Some(Some(share)) = self.regions.remove(&mr) {
            self.unshared.push(share.number);
            self.tell_unshared(socket);
        }
    }

    /// The peer's mapping would keep the pages in use. One that does not read its socket hears later.
    pub fn tell_unshared(&mut self, socket: &Socket) {
        while self.unshared.last().is_some_and(|number| socket.send(Message::Unshare(*number), None).is_ok()) {
            self.unshared.pop();
            self.shares -= 1;
        }
    }
}
