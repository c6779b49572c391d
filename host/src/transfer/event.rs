//! What peers have done, until the program asks.

use std::collections::{HashSet, VecDeque};

use verbcore_core::connect::Reason;

use crate::Identity;

/// While this many notices are unread, further ones wait, and so do their transfers.
const MOST_NOTICES: usize = 4096;
const MOST_EVENTS: usize = 1 << 16;

/// Something that one of a node's peers has done. Those of one peer come in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The peer has come: either side has connected to the other.
    Connected(Identity),
    /// The peer has gone. It is [`Reason::Broken`] if the peer is dead. Its last messages may still be unread.
    Disconnected(Identity, Reason),
    /// All pieces of one of the peer's batches have been moved, and this is its notice.
    Notice(Identity, Vec<u8>),
    /// So many events were unread that some comings and goings are left out here. Notices never are.
    /// [`Node::connected_peers`](crate::Node::connected_peers) says who is there.
    Overflow,
}

#[derive(Default)]
pub(crate) struct Events {
    queue: VecDeque<Event>,
    notices: usize,
    /// The peers that have come and not gone.
    present: HashSet<Identity>,
}

impl Events {
    pub fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front().inspect(|event| self.notices -= usize::from(matches!(event, Event::Notice(..))))
    }

    pub fn note_coming(&mut self, peer: Identity) {
        if self.present.insert(peer) {
            self.push_or_overflow(Event::Connected(peer));
        }
    }

    pub fn note_going(&mut self, peer: Identity, reason: Reason) {
        if self.present.remove(&peer) {
            self.push_or_overflow(Event::Disconnected(peer, reason));
        }
    }

    pub(super) fn takes_notices(&self) -> bool {
        self.notices < MOST_NOTICES
    }

    pub(super) fn note_notice(&mut self, peer: Identity, notice: Vec<u8>) {
        self.notices += 1;
        self.queue.push_back(Event::Notice(peer, notice));
    }

    fn push_or_overflow(&mut self, event: Event) {
        if self.queue.len() < MOST_EVENTS {
            self.queue.push_back(event);
        } else if self.queue.back() != Some(&Event::Overflow) {
            self.queue.push_back(Event::Overflow);
        }
    }
}

#[test]
fn unread_comings_and_goings_end_in_one_overflow_and_notices_still_pass() {
    let mut events = Events::default();
    for _ in 0..MOST_EVENTS {
        events.note_coming(1.into());
        events.note_going(1.into(), Reason::Closed);
    }
    assert!(events.takes_notices());
    events.note_notice(2.into(), vec![7]);
    let last: Vec<_> = std::iter::from_fn(|| events.pop()).skip(MOST_EVENTS).collect();
    assert_eq!(last, [Event::Overflow, Event::Notice(2.into(), vec![7])]);
}
