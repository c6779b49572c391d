//! What an operation needs of the ways to other ranks: one ordered stream of messages to and from each.

use super::Call;
use super::buffers::Place;
use super::schedule::Transfer;
use crate::channel::{ChannelError, Label};

/// Why an operation cannot go on.
#[derive(Debug)]
pub enum Stop {
    /// A cable to a neighbour has failed.
    Broken {
        /// The neighbour.
        peer: usize,
        /// Which of its cables.
        cable: usize,
        /// What its channel said.
        error: ChannelError,
    },
    /// A rank that is needed has left.
    Left {
        /// That rank.
        peer: usize,
    },
    /// A rank has sent what the operation does not expect.
    Unexpected {
        /// That rank.
        peer: usize,
        /// This rank's call.
        own: Call,
        /// The other's, unless it is the right one and the message is not.
        theirs: Option<Call>,
    },
    /// A partial sum for an average of integers does not fit their type.
    Overflow,
}

/// What has come of [`Streams::fetch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// Read the message instead.
    Declined,
    /// A device is filling the place. Leave it alone, and ask again.
    Pending,
    /// The whole message is there.
    Done,
}

/// `peer` is a rank of the operation's group. No call blocks.
pub trait Streams {
    /// How many cables take the messages to `peer` in turn.
    fn cables(&mut self, peer: usize) -> usize;

    /// Begins a message, if there is room.
    fn begin(&mut self, peer: usize, label: Label) -> Result<bool, Stop>;

    /// Goes on with that message, and returns how many bytes there was room for.
    fn write(&mut self, peer: usize, bytes: &[u8]) -> Result<usize, Stop>;

    /// The label of the next message, if it has begun to come.
    fn peek(&mut self, peer: usize) -> Result<Option<Label>, Stop>;

    /// Takes some of that message. `None` if no more has come.
    fn read(&mut self, peer: usize, into: &mut [u8]) -> Result<Option<usize>, Stop>;

    /// The same, but `visit` gets the bytes, in pieces and with the count of those before. `spare` says how many to
    /// take, and holds those that cannot be shown in place.
    fn visit(&mut self, peer: usize, spare: &mut [u8], visit: &mut Visitor<'_>) -> Result<Option<usize>, Stop>;

    /// Whether `peer` can READ a message of this length from the caller's buffers.
    fn can_lend(&mut self, _peer: usize, _place: Place, _length: usize) -> bool {
        false
    }

    /// Sends a whole message that way, if there is room. Its bytes stay as they are until `peer` has them.
    fn lend(&mut self, _peer: usize, _place: Place, _label: Label) -> Result<bool, Stop> {
        Ok(false)
    }

    /// Whether all that was lent has been read.
    fn is_repaid(&mut self) -> Result<bool, Stop> {
        Ok(true)
    }

    /// Lets a device put the next message, of which nothing has been taken, into the caller's output.
    fn fetch(&mut self, _peer: usize, _place: Place, _length: usize) -> Result<Fetch, Stop> {
        Ok(Fetch::Declined)
    }
}

/// Gets the count of the bytes before a piece, and the piece.
pub type Visitor<'a> = dyn FnMut(usize, &[u8]) + 'a;

/// How far an operation has come with one other rank.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hop {
    /// That rank.
    pub peer: usize,
    pub(super) outgoing: Cursor,
    pub(super) incoming: Cursor,
}

/// How far one direction has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    /// The transfer that it is at, or `None` after the last.
    pub transfer: Option<Transfer>,
    pub index: usize,
    /// The bytes of that transfer that have moved.
    pub done: usize,
    /// The bytes that the current message still lacks, if one has begun.
    pub message_left: usize,
    /// Whether some of them have moved.
    pub is_partial: bool,
}

impl Cursor {
    pub fn at(transfer: Option<Transfer>) -> Self {
        Self { transfer, ..Self::default() }
    }

    /// Counts bytes of the current message, and moves on after a transfer's last.
    pub fn count(&mut self, bytes: usize, next: impl FnOnce(usize) -> Option<Transfer>) {
        self.done += bytes;
        self.message_left -= bytes;
        self.is_partial = self.message_left > 0;
        if !self.is_partial && self.transfer.as_ref().is_some_and(|transfer| self.done == transfer.length) {
            (self.index, self.done) = (self.index + 1, 0);
            self.transfer = next(self.index);
        }
    }

    /// How many bytes of a transfer have moved. All of one that is over counts as any number.
    pub fn reached(&self, index: usize) -> usize {
        match self.index.cmp(&index) {
            core::cmp::Ordering::Less => 0,
            core::cmp::Ordering::Equal => self.done,
            core::cmp::Ordering::Greater => usize::MAX,
        }
    }
}
