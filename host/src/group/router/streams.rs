//! One operation's streams, as the switch carries them.

use verbcore_core::channel::{Label, Piece, Ticket};
use verbcore_core::group::{Area, Blocks, Fetch, Neighbour, Place, Stop, Streams, Topology, Visitor, Work};

use super::address::{Address, Lane};
use super::loan::Registrar;
use super::members::Members;
use super::port::{Flow, Head, Parcel, Port};
use super::switch::{Switch, select};
use super::{Mode, Network};

/// Below these sizes a copy costs less than registering the buffers, and than the round trip of a READ.
const SHORTEST_REGISTERED: usize = 1 << 20;
const SHORTEST_LENT: usize = 64 << 10;

/// What an operation keeps between its turns. Ranks are those of [`WORLD`](super::WORLD).
#[derive(Debug, Default)]
pub(super) struct Paths {
    /// On a switched network, the ranks that it reaches with no link of their own, lowest first.
    pub forwarded: Vec<usize>,
    /// The neighbours whose links it has looked at. Those that READ have the most bytes that a frame holds.
    readers: Vec<(usize, Option<usize>)>,
    /// The last message that each neighbour has been lent.
    lent: Vec<(usize, Ticket)>,
    /// The bytes that it has taken from all its streams.
    taken: usize,
}

impl Paths {
    /// A neighbour that has yet to READ what it was lent.
    pub fn debtor(&self) -> Option<usize> {
        self.lent.last().map(|(rank, _)| *rank)
    }

    /// The neighbour that gets the messages for `rank`.
    #[inline]
    pub fn first_hop(&self, switch: &Switch, rank: usize) -> usize {
        let is_direct =
            switch.links.shape().topology() == Topology::Switched && self.forwarded.binary_search(&rank).is_err();
        if is_direct { rank } else { switch.next_hop(rank) }
    }
}

pub(super) struct JobStreams<'a> {
    pub switch: &'a mut Switch,
    pub network: &'a mut dyn Network,
    pub members: &'a Members,
    pub paths: &'a mut Paths,
    pub registrar: Registrar<'a>,
    pub work: Work,
    pub blocks: Blocks<'a>,
    /// The one that it sends on, and the one that it receives on.
    pub lanes: [Lane; 2],
    pub mode: Mode,
}

/// A port that has a stream's next message as its head.
struct Arrival<'a> {
    port: &'a mut Port,
    neighbour: &'a mut Neighbour,
}

impl JobStreams<'_> {
    fn address(&self, peer: usize, lane: Lane) -> Address {
        let (destination, group) = self.members.place(peer);
        Address { source: self.switch.rank(), destination, group, lane, is_blocking: self.mode == Mode::Alone }
    }

    fn flow(&mut self, peer: usize, lane: Lane) -> Result<&mut Flow, Stop> {
        let closed = Stop::Left { peer: self.switch.rank() };
        self.switch.flow(self.members.id, self.members.place(peer).0, lane).ok_or(closed)
    }

    /// Lets `send` begin a message of this length, if the stream and its link have room.
    fn with_room(
        &mut self,
        peer: usize,
        length: usize,
        send: impl FnOnce(&mut Neighbour, &mut dyn Network, &mut Registrar<'_>) -> Result<bool, Stop>,
    ) -> Result<bool, Stop> {
        let (address, window) = (self.address(peer, self.lanes[0]), self.switch.window());
        if self.flow(peer, address.lane)?.outstanding + length > window {
            self.switch.port(address.destination).into_iter().for_each(|(port, _)| port.is_wanted = true);
            return Ok(false);
        }
        let via = self.paths.first_hop(self.switch, address.destination);
        self.switch.flush(self.network, via)?;
        let Some((port, neighbour)) = self.switch.port(via) else { return Ok(false) };
        if neighbour.is_sending() || !port.queue.is_empty() {
            port.is_contended |= port.sending != address;
            return Ok(false);
        }
        // A long operation would otherwise keep the link until it is over.
        if std::mem::take(&mut port.is_contended) && port.sending == address {
            port.has_news = true;
            return Ok(false);
        }
        if !select(&mut port.sending, neighbour, self.network, address)?
            || !send(neighbour, self.network, &mut self.registrar)?
        {
            return Ok(false);
        }
        self.flow(peer, address.lane)?.outstanding += length;
        Ok(true)
    }

    /// The stream's next message, if its inbox is empty and that is on a link.
    fn arrival<'s>(switch: &'s mut Switch, members: &Members, peer: usize, lane: Lane) -> Option<Arrival<'s>> {
        let (port, neighbour) = switch.port(members.place(peer).0)?;
        let is_next = matches!(port.head, Head::Held(_) | Head::Fetching(_))
            && (port.receiving.group, port.receiving.lane) == (members.id, lane);
        is_next.then_some(Arrival { port, neighbour })
    }

    /// Takes up to `most` bytes, from the inbox or else from the link.
    fn take<T: ?Sized>(
        &mut self,
        peer: usize,
        (most, sink): (usize, &mut T),
        from_heap: impl FnOnce(&mut T, &[u8]),
        from_link: impl FnOnce(&mut T, &mut Neighbour, &mut dyn Network) -> Result<Option<Piece>, Stop>,
    ) -> Result<Option<usize>, Stop> {
        let inbox = &mut self.flow(peer, self.lanes[1])?.inbox;
        let count = if let Some(parcel) = inbox.front_mut() {
            let count = most.min(parcel.bytes.len() - parcel.done);
            from_heap(sink, &parcel.bytes[parcel.done..][..count]);
            parcel.done += count;
            if parcel.done == parcel.bytes.len() {
                inbox.pop_front();
            }
            count
        } else {
            let Some(it) = Self::arrival(self.switch, self.members, peer, self.lanes[1]) else { return Ok(None) };
            let Some(piece) = from_link(sink, it.neighbour, self.network)? else { return Ok(None) };
            it.port.note_taken(piece.length, piece.is_last);
            piece.length
        };
        self.give_credit(peer, count).map(|()| Some(count))
    }

    fn give_credit(&mut self, peer: usize, bytes: usize) -> Result<(), Stop> {
        self.paths.taken += bytes;
        // A collective needs no such care, because no rank that forwards for it can leave before its end.
        let to_come = if matches!(self.lanes[1], Lane::Data(_)) { self.work.length() - self.paths.taken } else { 0 };
        let (credit, window, flow) = (self.switch.credit(), self.switch.window(), self.flow(peer, self.lanes[1])?);
        flow.taken += bytes;
        if flow.taken < credit {
            return Ok(());
        }
        let is_blocking = flow.taken + to_come > window;
        flow.taken -= credit;
        let address = Address { is_blocking, ..self.address(peer, self.lanes[1]) };
        let via = self.paths.first_hop(self.switch, address.destination);
        self.switch.post(self.network, via, Parcel::credit(address))
    }

    /// Whether a rank should READ a message of this length from the caller's buffers. Several cables must each keep their turn.
    fn is_direct(&mut self, peer: usize, length: usize) -> bool {
        let rank = self.members.place(peer).0;
        if self.work.length() < SHORTEST_REGISTERED
            || length < SHORTEST_LENT
            || self.paths.first_hop(self.switch, rank) != rank
        {
            return false;
        }
        if let Some((_, reads)) = self.paths.readers.iter().find(|(other, _)| *other == rank) {
            return reads.is_some_and(|frame| length > frame);
        }
        let Some([link]) = self.switch.links.neighbour(rank).map(Neighbour::links_mut) else { return false };
        let reads = link.channel().is_direct() && self.network.has_fast_reads(link);
        self.paths.readers.push((rank, reads.then(|| link.channel().piece_length(0))));
        self.is_direct(peer, length)
    }
}

impl Streams for JobStreams<'_> {
    fn cables(&mut self, peer: usize) -> usize {
        let via = self.paths.first_hop(self.switch, self.members.place(peer).0);
        self.switch.links.neighbour(via).map_or(1, |neighbour| neighbour.links_mut().len())
    }

    fn begin(&mut self, peer: usize, label: Label) -> Result<bool, Stop> {
        self.with_room(peer, label.length as usize, |neighbour, network, _| neighbour.begin(network, label))
    }

    fn write(&mut self, peer: usize, bytes: &[u8]) -> Result<usize, Stop> {
        let via = self.paths.first_hop(self.switch, self.members.place(peer).0);
        let Some((port, neighbour)) = self.switch.port(via) else { return Ok(0) };
        let count = neighbour.write(self.network, bytes)?;
        port.has_news |= !neighbour.is_sending() && !port.queue.is_empty();
        Ok(count)
    }

    fn peek(&mut self, peer: usize) -> Result<Option<Label>, Stop> {
        let (rank, lane) = (self.members.place(peer).0, self.lanes[1]);
        self.switch.sift(self.network, rank)?;
        if let Some(parcel) = self.flow(peer, lane)?.inbox.front() {
            return Ok(Some(parcel.label()));
        }
        let is_other =
            |other: Lane| other.kind() != lane.kind() && (self.mode == Mode::Alone || other == Lane::Collective);
        if let Some((port, _)) = self.switch.port(rank) {
            match port.head {
                Head::Held(label) if (port.receiving.group, port.receiving.lane) == (self.members.id, lane) => {
                    return Ok(Some(label));
                }
                Head::End => return Err(Stop::Left { peer: rank }),
                _ => port.is_wanted = true,
            }
        } else if let Some(peer) = self.switch.find_gap(rank) {
            // The sender's fault may have no way round either.
            return Err(Stop::Left { peer });
        }
        match self.switch.find_blocked(self.members.id, rank, is_other).filter(|_| self.mode != Mode::Started) {
            Some(tag) => Err(self.work.reject(&self.members.shape, self.blocks, peer, tag)),
            None => Ok(None),
        }
    }

    fn read(&mut self, peer: usize, into: &mut [u8]) -> Result<Option<usize>, Stop> {
        let copy = |into: &mut [u8], bytes: &[u8]| into[..bytes.len()].copy_from_slice(bytes);
        self.take(peer, (into.len(), into), copy, |into, neighbour, network| neighbour.read(network, into))
    }

    fn visit(&mut self, peer: usize, spare: &mut [u8], visit: &mut Visitor<'_>) -> Result<Option<usize>, Stop> {
        let sink = (spare.len(), visit);
        self.take(
            peer,
            sink,
            |visit, bytes| visit(0, bytes),
            |visit, neighbour, network| neighbour.visit(network, spare, visit),
        )
    }

    fn can_lend(&mut self, peer: usize, place: Place, length: usize) -> bool {
        self.is_direct(peer, length)
            && self.switch.links.neighbour(self.members.place(peer).0).is_some_and(|neighbour| {
                self.registrar.buffer(self.network, &neighbour.links_mut()[0], place, length).is_some()
            })
    }

    fn lend(&mut self, peer: usize, place: Place, Label { length, tag }: Label) -> Result<bool, Stop> {
        let (rank, mut ticket) = (self.members.place(peer).0, None);
        self.with_room(peer, length as usize, |neighbour, network, registrar| {
            let buffer = registrar.buffer(network, &neighbour.links_mut()[0], place, length as usize);
            ticket = buffer.map_or(Ok(None), |buffer| neighbour.send_from(network, buffer, tag))?;
            Ok(ticket.is_some())
        })?;
        if let Some(ticket) = ticket {
            self.paths.lent.retain(|(other, _)| *other != rank);
            self.paths.lent.push((rank, ticket));
        }
        Ok(ticket.is_some())
    }

    fn is_repaid(&mut self) -> Result<bool, Stop> {
        while let Some(&(rank, ticket)) = self.paths.lent.last() {
            if !self.switch.links.neighbour(rank).map_or(Ok(true), |neighbour| neighbour.is_done(0, ticket))? {
                return Ok(false);
            }
            self.paths.lent.pop();
        }
        Ok(true)
    }

    fn fetch(&mut self, peer: usize, place: Place, length: usize) -> Result<Fetch, Stop> {
        if place.area != Area::Output || length < SHORTEST_LENT || !self.flow(peer, self.lanes[1])?.inbox.is_empty() {
            return Ok(Fetch::Declined);
        }
        let Some(Arrival { port, neighbour }) = Self::arrival(self.switch, self.members, peer, self.lanes[1]) else {
            return Ok(Fetch::Declined);
        };
        if let Head::Fetching(ticket) = port.head {
            if !neighbour.is_done(0, ticket)? {
                return Ok(Fetch::Pending);
            }
            port.note_taken(length, true);
            return self.give_credit(peer, length).map(|()| Fetch::Done);
        }
        let buffer = match neighbour.links_mut() {
            [link] if link.channel().is_at_rendezvous() => self.registrar.buffer(self.network, link, place, length),
            _ => None,
        };
        let ticket = buffer.map_or(Ok(None), |buffer| neighbour.receive_into(self.network, buffer))?;
        let Some(ticket) = ticket else { return Ok(Fetch::Declined) };
        port.head = Head::Fetching(ticket);
        Ok(Fetch::Pending)
    }
}
