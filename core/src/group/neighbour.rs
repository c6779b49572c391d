//! The cables to one neighbour, as one stream each way: each message takes the next cable in turn.

use super::schedule::Transfer;
use super::{Devices, GroupError, RankLink, Result};
use crate::channel::{ChannelError, Label, Next};

/// The most cables between two ranks. A later release may raise it.
pub const MAX_CABLES: usize = 8;

/// How far one direction has come.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// The transfer that it is at, or `None` after the last.
    pub transfer: Option<Transfer>,
    pub index: usize,
    /// The bytes of that transfer that have moved.
    pub done: usize,
    /// The bytes that the message on `cable` still lacks, if one has begun.
    pub message_left: usize,
    pub cable: usize,
}

/// Why the transfer with a neighbour cannot go on.
#[derive(Debug)]
pub(super) enum Stop {
    /// The cable failed, or its peer broke the protocol.
    Broken(usize, ChannelError),
    /// The neighbour's message has this other tag.
    Mismatch(usize, u64),
    Left,
}

/// The links to one neighbour.
#[derive(Debug)]
pub struct Neighbour {
    pub(super) peer: usize,
    pub(super) links: heapless::Vec<RankLink, MAX_CABLES>,
    pub(super) outgoing: Cursor,
    pub(super) incoming: Cursor,
}

impl Neighbour {
    /// The neighbour of this rank, with no link yet.
    pub fn new(peer: usize) -> Self {
        Self { peer, links: heapless::Vec::new(), outgoing: Cursor::default(), incoming: Cursor::default() }
    }

    /// Adds a link to that rank. Both ends add theirs in the same order.
    pub fn add(&mut self, link: RankLink) -> Result<()> {
        self.links.push(link).map_err(|_| GroupError::Misuse("two ranks have at most 8 cables between them"))
    }

    /// Its links, in the order in which they were added.
    pub fn links_mut(&mut self) -> &mut [RankLink] {
        &mut self.links
    }

    /// Begins a message, unless the one before still waits for room.
    pub(super) fn begin(&mut self, devices: &mut dyn Devices, length: usize, tag: u64) -> Outcome<bool> {
        let at = self.outgoing.cable;
        if self.links[at].has_ended {
            return Err(Stop::Left);
        }
        let (channel, device) = self.links[at].with_device(devices);
        let has_begun = channel.begin(device, Label { length: length as u64, tag }).map_err(broken(at))?;
        if has_begun {
            self.outgoing.message_left = length;
        }
        Ok(has_begun)
    }

    pub(super) fn write(&mut self, devices: &mut dyn Devices, bytes: &[u8]) -> Outcome<usize> {
        let at = self.outgoing.cable;
        let (channel, device) = self.links[at].with_device(devices);
        channel.write(device, bytes).map_err(broken(at))
    }

    /// Looks for the next message, and returns whether it has begun. It must fit what the transfer lacks.
    pub(super) fn open(&mut self, devices: &mut dyn Devices, lacking: usize, tag: u64) -> Outcome<bool> {
        let at = self.incoming.cable;
        let (channel, device) = self.links[at].with_device(devices);
        match channel.peek(device).map_err(broken(at))? {
            Next::Pending => Ok(false),
            Next::End => Err(Stop::Left),
            Next::Ready(label) if label.tag != tag => Err(Stop::Mismatch(at, label.tag)),
            Next::Ready(label) if label.length > lacking as u64 || (label.length == 0 && lacking > 0) => {
                Err(Stop::Broken(at, ChannelError::Protocol("a message that does not fit the operation")))
            }
            Next::Ready(label) => {
                self.incoming.message_left = label.length as usize;
                Ok(true)
            }
        }
    }

    /// Checks that no message waits, and no end mark.
    pub(super) fn expect_nothing(&mut self, devices: &mut dyn Devices) -> Outcome<()> {
        let at = self.incoming.cable;
        let (channel, device) = self.links[at].with_device(devices);
        match channel.peek(device).map_err(broken(at))? {
            Next::Pending => Ok(()),
            Next::End => Err(Stop::Left),
            Next::Ready(label) => Err(Stop::Mismatch(at, label.tag)),
        }
    }

    /// `None` if no more of the open message has come.
    pub(super) fn read(&mut self, devices: &mut dyn Devices, into: &mut [u8], unit: usize) -> Outcome<Option<usize>> {
        let at = self.incoming.cable;
        let (channel, device) = self.links[at].with_device(devices);
        let Next::Ready(piece) = channel.read(device, into).map_err(broken(at))? else { return Ok(None) };
        if piece.length % unit == 0 { Ok(Some(piece.length)) } else { Err(Stop::Broken(at, SPLIT_ELEMENT)) }
    }

    /// The same, as [`Channel::visit`](crate::channel::Channel::visit).
    pub(super) fn visit(
        &mut self,
        devices: &mut dyn Devices,
        spare: &mut [u8],
        unit: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Outcome<Option<usize>> {
        let (at, mut is_whole) = (self.incoming.cable, true);
        let (channel, device) = self.links[at].with_device(devices);
        let next = channel.visit(device, spare, &mut |before, bytes| {
            is_whole &= bytes.len() % unit == 0;
            visit(before, bytes);
        });
        let Next::Ready(piece) = next.map_err(broken(at))? else { return Ok(None) };
        if is_whole { Ok(Some(piece.length)) } else { Err(Stop::Broken(at, SPLIT_ELEMENT)) }
    }
}

const SPLIT_ELEMENT: ChannelError = ChannelError::Protocol("a frame that ends inside an element");

type Outcome<T> = core::result::Result<T, Stop>;

fn broken(cable: usize) -> impl Fn(ChannelError) -> Stop {
    move |error| Stop::Broken(cable, error)
}

impl Cursor {
    /// Goes to the first transfer. The turn of the cables carries on from the operation before.
    pub fn start(&mut self, transfer: Option<Transfer>) {
        *self = Self { transfer, cable: self.cable, ..Self::default() };
    }

    /// Counts bytes of the current message, and moves on after its last.
    pub fn count(&mut self, bytes: usize, cables: usize, next: impl FnOnce(usize) -> Option<Transfer>) {
        self.done += bytes;
        self.message_left -= bytes;
        if self.message_left == 0 {
            self.cable = (self.cable + 1) % cables;
            if self.transfer.is_some_and(|transfer| self.done == transfer.length) {
                (self.index, self.done) = (self.index + 1, 0);
                self.transfer = next(self.index);
            }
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
