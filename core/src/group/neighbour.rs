//! The cables to one neighbour, as one stream each way: each message takes the next cable in turn.

use super::streams::{Stop, Visitor};
use super::{Devices, GroupError, RankLink};
use crate::channel::{Buffer, ChannelError, Label, Next, Piece, Ticket};

/// The most cables between two ranks. A later release may raise it.
pub const MAX_CABLES: usize = 8;

/// The links to one neighbour.
#[derive(Debug)]
pub struct Neighbour {
    pub(super) peer: usize,
    pub(super) links: heapless::Vec<RankLink, MAX_CABLES>,
    /// The cables whose turn it is.
    sending: usize,
    receiving: usize,
    /// The bytes that the outgoing message still lacks.
    unwritten: usize,
}

impl Neighbour {
    /// The neighbour of this rank, with no link yet.
    pub fn new(peer: usize) -> Self {
        Self { peer, links: heapless::Vec::new(), sending: 0, receiving: 0, unwritten: 0 }
    }

    /// Its rank.
    pub fn peer(&self) -> usize {
        self.peer
    }

    /// Adds a link to that rank. Both ends add theirs in the same order.
    pub fn add(&mut self, link: RankLink) -> super::Result<()> {
        self.links.push(link).map_err(|_| GroupError::Misuse("two ranks have at most 8 cables between them"))
    }

    /// Its links, in the order in which they were added.
    pub fn links_mut(&mut self) -> &mut [RankLink] {
        &mut self.links
    }

    /// Whether it has left, and so takes no more messages.
    pub fn has_left(&self) -> bool {
        self.links.iter().any(|link| link.has_ended)
    }

    /// Whether a message is only partly written.
    pub fn is_sending(&self) -> bool {
        self.unwritten > 0
    }

    /// Begins a message, unless the one before still waits for room.
    pub fn begin(&mut self, devices: &mut dyn Devices, label: Label) -> Result<bool, Stop> {
        let broken = self.next_cable()?;
        let (channel, device) = self.links[self.sending].with_device(devices);
        let has_begun = channel.begin(device, label).map_err(broken)?;
        if has_begun {
            self.unwritten = label.length as usize;
            self.count_sent(0);
        }
        Ok(has_begun)
    }

    /// Goes on with that message, and returns how many bytes there was room for.
    pub fn write(&mut self, devices: &mut dyn Devices, bytes: &[u8]) -> Result<usize, Stop> {
        let broken = self.broken(self.sending);
        let (channel, device) = self.links[self.sending].with_device(devices);
        channel.write(device, bytes).map_err(broken).inspect(|count| self.count_sent(*count))
    }

    /// Sends a registered buffer as one message, if there is room. The ticket is of the cable whose turn it was.
    pub fn send_from(&mut self, devices: &mut dyn Devices, buffer: Buffer, tag: u64) -> Result<Option<Ticket>, Stop> {
        let broken = self.next_cable()?;
        let (channel, device) = self.links[self.sending].with_device(devices);
        Ok(channel.send_from(device, buffer, tag).map_err(broken)?.inspect(|_| self.count_sent(0)))
    }

    /// The label of the next message.
    pub fn peek(&mut self, devices: &mut dyn Devices) -> Result<Next<Label>, Stop> {
        let broken = self.broken(self.receiving);
        let (channel, device) = self.links[self.receiving].with_device(devices);
        channel.peek(device).map_err(broken)
    }

    /// Takes some of that message. `None` if no more has come.
    pub fn read(&mut self, devices: &mut dyn Devices, into: &mut [u8]) -> Result<Option<Piece>, Stop> {
        let (channel, device) = self.links[self.receiving].with_device(devices);
        let next = channel.read(device, into);
        self.count_received(next)
    }

    /// The same, as [`Streams::visit`](super::Streams::visit).
    pub fn visit(
        &mut self,
        devices: &mut dyn Devices,
        spare: &mut [u8],
        visit: &mut Visitor<'_>,
    ) -> Result<Option<Piece>, Stop> {
        let (channel, device) = self.links[self.receiving].with_device(devices);
        let next = channel.visit(device, spare, visit);
        self.count_received(next)
    }

    /// Starts to move that message into a registered buffer. The ticket is of the cable whose turn it was.
    pub fn receive_into(&mut self, devices: &mut dyn Devices, buffer: Buffer) -> Result<Option<Ticket>, Stop> {
        let broken = self.broken(self.receiving);
        let (channel, device) = self.links[self.receiving].with_device(devices);
        let Next::Ready((_, ticket)) = channel.receive_into(device, buffer).map_err(broken)? else { return Ok(None) };
        self.receiving = (self.receiving + 1) % self.links.len();
        Ok(Some(ticket))
    }

    /// Whether a ticket of one of its cables is done.
    pub fn is_done(&self, cable: usize, ticket: Ticket) -> Result<bool, Stop> {
        self.links[cable].channel().is_done(ticket).map_err(self.broken(cable))
    }

    /// Gives it a completion, in case it sleeps.
    pub fn wake(&mut self, devices: &mut dyn Devices) {
        let (channel, device) = self.links[0].with_device(devices);
        channel.wake_peer(device);
    }

    /// Counts bytes that have passed each way by other means, such as shared memory.
    pub fn count_external(&mut self, bytes: usize) {
        self.links[0].channel_mut().count_external(bytes as u64);
    }

    fn next_cable(&self) -> Result<impl Fn(ChannelError) -> Stop + use<>, Stop> {
        if self.links[self.sending].has_ended {
            Err(Stop::Left { peer: self.peer })
        } else {
            Ok(self.broken(self.sending))
        }
    }

    fn broken(&self, cable: usize) -> impl Fn(ChannelError) -> Stop + use<> {
        let peer = self.peer;
        move |error| Stop::Broken { peer, cable, error }
    }

    fn count_sent(&mut self, bytes: usize) {
        self.unwritten -= bytes;
        if self.unwritten == 0 {
            self.sending = (self.sending + 1) % self.links.len();
        }
    }

    fn count_received(&mut self, next: Result<Next<Piece>, ChannelError>) -> Result<Option<Piece>, Stop> {
        let Next::Ready(piece) = next.map_err(self.broken(self.receiving))? else { return Ok(None) };
        if piece.is_last {
            self.receiving = (self.receiving + 1) % self.links.len();
        }
        Ok(Some(piece))
    }
}
