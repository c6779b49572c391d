//! What a rank keeps for each neighbour, and for each stream.

use std::collections::VecDeque;

use verbcore_core::channel::{Label, Ticket};
use verbcore_core::group::RankLink;
use verbcore_core::types::Instant;

use super::address::{Address, Control};

/// A message on the heap: one to forward, or one that was in the way of others.
#[derive(Debug)]
pub(super) struct Parcel {
    pub address: Address,
    pub tag: u64,
    /// An operation may have taken its first bytes straight from the link.
    pub bytes: Vec<u8>,
    /// How many have been filled, written or taken.
    pub done: usize,
}

impl Parcel {
    pub fn new(address: Address, tag: u64, bytes: Vec<u8>) -> Self {
        Self { address, tag, bytes, done: 0 }
    }

    pub fn credit(address: Address) -> Self {
        let bytes = address.lane.tag().map(|tag| tag.0.to_be_bytes().to_vec());
        Self::new(address, address.tag(Control::Credit), bytes.unwrap_or_default())
    }

    pub fn label(&self) -> Label {
        Label { length: self.bytes.len() as u64, tag: self.tag }
    }
}

/// One lane between this rank and another, in one group.
#[derive(Debug, Default)]
pub(super) struct Flow {
    /// The bytes that this rank has sent, and has no credit for yet.
    pub outstanding: usize,
    /// The bytes that it has taken, and has given no credit for yet.
    pub taken: usize,
    /// They come before whatever is still on a link.
    pub inbox: VecDeque<Parcel>,
}

/// The next message from a neighbour.
#[derive(Debug)]
pub(super) enum Head {
    None,
    /// It is the neighbour's own and for this rank, and stays on the link for its operation. This has the bytes that are left.
    Held(Label),
    /// A device is putting it into its operation's output.
    Fetching(Ticket),
    Spilling(Parcel),
    End,
}

/// The links to one neighbour, as all streams share them.
#[derive(Debug)]
pub(super) struct Port {
    pub peer: usize,
    /// A link that is being made on demand.
    pub dialling: Option<Box<RankLink>>,
    /// They leave before any further message of this rank's operations.
    pub queue: VecDeque<Parcel>,
    /// Whether the first of those has begun.
    pub is_writing: bool,
    /// The stream that is selected each way.
    pub sending: Address,
    pub receiving: Address,
    /// Whether a stream has waited for the selected one's message to end.
    pub is_contended: bool,
    pub head: Head,
    /// Whether there may be more to read or room to write.
    pub has_news: bool,
    /// Whether an operation waits for something that may be behind the head.
    pub is_wanted: bool,
    /// Since when no operation has taken anything of a held head.
    pub stuck_since: Option<Instant>,
}

impl Port {
    pub fn new(rank: usize, peer: usize) -> Self {
        Self {
            peer,
            dialling: None,
            queue: VecDeque::new(),
            is_writing: false,
            sending: Address::between(rank, peer),
            receiving: Address::between(peer, rank),
            is_contended: false,
            head: Head::None,
            has_news: true,
            is_wanted: false,
            stuck_since: None,
        }
    }

    /// An operation has taken bytes of the head, or with `is_last` all that was left.
    pub fn note_taken(&mut self, bytes: usize, is_last: bool) {
        (self.is_wanted, self.stuck_since) = (false, None);
        match &mut self.head {
            Head::Held(left) if !is_last => left.length -= bytes as u64,
            _ => (self.head, self.has_news) = (Head::None, true),
        }
    }
}
