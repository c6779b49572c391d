//! The protocol's messages as one ordered stream of bytes each way.
//!
//! Every rail carries all of it, and the receiver takes each byte from the rail that brings it first. So no message
//! is lost with a rail, and none is acknowledged or sent again.

use std::collections::VecDeque;

use super::wire::{Message, Violation};

/// The first byte of a sideband frame that has part of the stream. Its position follows, and then the bytes.
pub(super) const STREAM_FRAME: u8 = 0;
const FRAME_HEADER: usize = 1 + size_of::<u64>();
/// The most bytes that may wait for a rail. Only a peer that asks and does not listen gets there.
const MOST_UNSENT: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Stream {
    /// The bytes that some rail has yet to send, and the position of the first.
    unsent: VecDeque<u8>,
    start: u64,
    /// The bytes that have come and are not yet messages, and the position after the last.
    unread: VecDeque<u8>,
    received: u64,
}

impl Stream {
    /// The message has under 64 KiB.
    pub fn send(&mut self, message: &Message) {
        let mut length = 0;
        message.emit(|piece| length += piece.len());
        self.unsent.extend((length as u16).to_be_bytes());
        message.emit(|piece| self.unsent.extend(piece));
    }

    /// Whether messages that can wait should. A rail whose NIC has failed holds all bytes back until it is given up.
    pub fn is_crowded(&self) -> bool {
        self.unsent.len() > MOST_UNSENT / 2
    }

    /// Where a new rail begins.
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.unsent.len() as u64
    }

    /// Builds a frame of at most `room` bytes from `position` on, and moves that. Returns false if there is none.
    pub fn next_frame(&self, position: &mut u64, room: usize, frame: &mut Vec<u8>) -> bool {
        let length = room.saturating_sub(FRAME_HEADER).min((self.end() - *position) as usize);
        if length > 0 {
            let skipped = (*position - self.start) as usize;
            frame.clear();
            frame.push(STREAM_FRAME);
            frame.extend(position.to_be_bytes());
            frame.extend(self.unsent.range(skipped..skipped + length));
            *position += length as u64;
        }
        length > 0
    }

    /// Every rail has sent what is before `position`.
    pub fn forget_before(&mut self, position: u64) -> Result<(), Violation> {
        self.unsent.drain(..(position - self.start) as usize);
        self.start = position;
        if self.unsent.len() > MOST_UNSENT { Err("requests, but has not taken the answers") } else { Ok(()) }
    }

    /// Takes what is new in a frame, and returns the position after it. `None` means that earlier bytes must come first.
    pub fn receive(&mut self, frame: &[u8]) -> Result<Option<u64>, Violation> {
        let (position, bytes) =
            frame.get(1..).and_then(<[u8]>::split_first_chunk).ok_or("a sideband frame without a position")?;
        let position = u64::from_be_bytes(*position);
        let Some(known) = self.received.checked_sub(position) else { return Ok(None) };
        let new = usize::try_from(known).ok().and_then(|known| bytes.get(known..)).unwrap_or_default();
        self.unread.extend(new);
        self.received += new.len() as u64;
        Ok(Some(position + bytes.len() as u64))
    }

    pub fn next_message(&mut self) -> Result<Option<Message>, Violation> {
        let Some((length, rest)) = self.unread.make_contiguous().split_first_chunk() else { return Ok(None) };
        let Some(bytes) = rest.get(..u16::from_be_bytes(*length).into()) else { return Ok(None) };
        let (message, taken) = (Message::parse(bytes), length.len() + bytes.len());
        self.unread.drain(..taken);
        message.map(Some).ok_or("a message about transfers that cannot be read")
    }

    /// The position after the last message that was read.
    pub fn read_position(&self) -> u64 {
        self.received - self.unread.len() as u64
    }
}

#[test]
fn rails_that_cut_the_stream_differently_deliver_each_message_once_and_in_order() {
    let mut random = fastrand::Rng::with_seed(20);
    let messages: Vec<_> = (0..200).map(|number| Message::Ports(vec![number; random.usize(..3000)])).collect();
    let (mut sender, mut receiver, mut frame, mut got) = (Stream::default(), Stream::default(), Vec::new(), Vec::new());
    messages.iter().for_each(|message| sender.send(message));
    // The first rail dies half-way, and the last has started late.
    let mut positions = [0, 0, 50_000];
    while got.len() < messages.len() {
        let rail = random.usize(usize::from(got.len() > 100)..3);
        let mut position = positions[rail];
        if sender.next_frame(&mut position, random.usize(10..1000), &mut frame)
            && let Some(end) = receiver.receive(&frame).unwrap()
        {
            assert_eq!(end, position);
            positions[rail] = end;
        }
        got.extend(std::iter::from_fn(|| receiver.next_message().unwrap()));
    }
    assert!(got == messages && receiver.read_position() == sender.end());
}
