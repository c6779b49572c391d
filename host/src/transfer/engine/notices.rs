//! Notices, from the end of their data until the peer has them among its events.

use std::collections::VecDeque;

use super::rail::{Phase, Rail};
use super::stream::Stream;
use super::wire::{Message, RailId, Violation};
use crate::Identity;
use crate::transfer::Batch;
use crate::transfer::event::Events;
use crate::transfer::pending::Promise;

/// The most notices that one side may have sent and not had an answer to.
const MOST_UNHEARD: usize = 64;

struct Arrived {
    bytes: Vec<u8>,
    /// The position in the stream after it.
    end: u64,
    /// The rails that have carried its WRITEs.
    rails: Vec<RailId>,
}

#[derive(Default)]
pub(super) struct Notices {
    unsent: VecDeque<(Vec<RailId>, Vec<u8>, Promise)>,
    unheard: VecDeque<Promise>,
    arrived: VecDeque<Arrived>,
}

impl Notices {
    /// All requests of its transfer have completed.
    pub fn queue(&mut self, rails: Vec<RailId>, bytes: Vec<u8>, promise: Promise) {
        self.unsent.push_back((rails, bytes, promise));
    }

    pub fn send(&mut self, stream: &mut Stream, rails: &[Rail]) {
        while self.unheard.len() < MOST_UNHEARD
            && !stream.is_crowded()
            && let Some((mut used, bytes, promise)) = self.unsent.pop_front()
        {
            used.retain(|id| rails.iter().any(|rail| rail.id == *id));
            stream.send(&Message::Notice(used, bytes));
            self.unheard.push_back(promise);
        }
    }

    /// Returns the promise that is now kept.
    pub fn note_heard(&mut self) -> Result<Promise, Violation> {
        self.unheard.pop_front().ok_or("a receipt for a notice that was never sent")
    }

    pub fn receive(&mut self, stream: &Stream, rails: Vec<RailId>, bytes: Vec<u8>) -> Result<(), Violation> {
        if self.arrived.len() == MOST_UNHEARD || bytes.len() > Batch::LONGEST_NOTICE {
            return Err("too many notices, or one that is too long");
        }
        self.arrived.push_back(Arrived { bytes, end: stream.read_position(), rails });
        Ok(())
    }

    /// Returns whether a notice waits only for room among the events.
    ///
    /// A NIC acknowledges a WRITE before its bytes are in memory, and only a later completion on the same queue pair
    /// shows that they are. So a notice waits until it has come on each rail that has carried its data.
    pub fn deliver(&mut self, stream: &mut Stream, rails: &[Rail], events: &mut Events, peer: Identity) -> bool {
        while let Some(Arrived { bytes, end, rails: used }) = self.arrived.front_mut() {
            if rails.iter().any(|rail| used.contains(&rail.id) && rail.phase != Phase::Closing && rail.received < *end)
            {
                return false;
            }
            if !events.takes_notices() {
                return true;
            }
            events.note_notice(peer, std::mem::take(bytes));
            stream.send(&Message::Heard);
            self.arrived.pop_front();
        }
        false
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.unheard.is_empty()
    }

    pub fn into_promises(self) -> impl Iterator<Item = Promise> {
        self.unheard.into_iter().chain(self.unsent.into_iter().map(|(.., promise)| promise))
    }
}

#[test]
fn notices_wait_for_a_stuck_rail_and_do_not_fail_the_connection() {
    use crate::reactor::Handle;
    use crate::transfer::Pending;

    const COUNT: usize = 5000;
    let parent = Handle::new(&crate::Reactor::without_thread().unwrap(), Default::default()).unwrap();
    let (mut notices, mut stream) = (Notices::default(), Stream::default());
    for _ in 0..COUNT {
        notices.queue(Vec::new(), vec![0; Batch::LONGEST_NOTICE], Pending::new(&parent).unwrap().1);
    }
    // Another rail carries them and brings their receipts, while one stays where it is.
    let mut heard_while_stuck = |stream: &mut Stream| {
        let (stuck_at, mut heard) = (stream.end(), 0);
        loop {
            notices.send(stream, &[]);
            assert_eq!(stream.forget_before(stuck_at), Ok(()));
            if notices.note_heard().is_err() {
                return heard;
            }
            heard += 1;
        }
    };
    let mut heard = 0;
    for _ in 0..3 {
        stream.forget_before(stream.end()).unwrap();
        heard += heard_while_stuck(&mut stream);
    }
    assert_eq!(heard, COUNT);
}
