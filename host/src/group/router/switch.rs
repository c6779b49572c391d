//! Carries the streams of all groups over a rank's links, and forwards those of other ranks.
//!
//! A message stays on its link until its operation takes it, so the usual case has no copy. If it may be in the way of
//! another, it is *spilled* to the heap. Each stream has a window, which bounds what is spilled or waits to be forwarded.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, Label, Next};
use verbcore_core::group::{Links, Neighbour, Stop, Topology};
use verbcore_core::types::Instant;

use super::Network;
use super::address::{Address, Control, GroupId, Lane, Tag, is_control};
use super::port::{Flow, Head, Parcel, Port};

/// No rank can see whether messages to forward are behind one that is held, so it is spilled after this long.
const LONGEST_HOLD: Duration = Duration::from_millis(1);
/// A stream's window, in segments. No message is longer than one of those.
const WINDOW: usize = 8;
const CREDITS_IN_A_WINDOW: usize = 4;

/// By the other rank, and then by the lane.
type Flows = BTreeMap<(usize, Lane), Flow>;

#[derive(Debug)]
pub(in crate::group) struct Switch {
    pub links: Links<Vec<Neighbour>>,
    /// Lowest rank first.
    pub(super) ports: Vec<Port>,
    /// Those of each group that is open.
    pub(super) flows: BTreeMap<GroupId, Flows>,
    pub(super) segment: usize,
    /// Whether a link has started whose timers have not been asked for.
    pub(super) has_new_link: bool,
}

impl Switch {
    pub(super) fn new(links: Links<Vec<Neighbour>>, segment: usize) -> Self {
        let ports = links.shape().neighbours().map(|peer| Port::new(links.shape().rank(), peer)).collect();
        Self { links, ports, flows: BTreeMap::new(), segment, has_new_link: false }
    }

    pub(super) fn rank(&self) -> usize {
        self.links.shape().rank()
    }

    /// Whether any rank may have to forward.
    pub(super) fn forwards(&self) -> bool {
        self.links.shape().topology() != Topology::Mesh && self.links.shape().size() > 3
    }

    pub(super) fn window(&self) -> usize {
        WINDOW * self.segment
    }

    pub(super) fn credit(&self) -> usize {
        self.window() / CREDITS_IN_A_WINDOW
    }

    #[inline]
    pub(super) fn position(&self, peer: usize) -> Result<usize, usize> {
        self.ports.binary_search_by_key(&peer, |port| port.peer)
    }

    /// A port that is not dialling, and its cables.
    #[inline]
    pub(super) fn port(&mut self, peer: usize) -> Option<(&mut Port, &mut Neighbour)> {
        let at = self.position(peer).ok()?;
        Some((&mut self.ports[at], self.links.neighbour(peer)?))
    }

    /// `None` if the group is closed.
    #[inline]
    pub(super) fn flow(&mut self, group: GroupId, peer: usize, lane: Lane) -> Option<&mut Flow> {
        Some(self.flows.get_mut(&group)?.entry((peer, lane)).or_default())
    }

    /// Forgets the counts of a stream whose send or receive has ended, unless its tag is 0, because a program may use
    /// each tag once. Both ends do so. A credit that comes later lets the next send exceed its window by that much.
    pub(super) fn retire_flow(&mut self, group: GroupId, peer: usize, lane: Lane) {
        if let Some(flows) = self.flows.get_mut(&group).filter(|_| lane.tag().is_some()) {
            let inbox = flows.remove(&(peer, lane)).unwrap_or_default().inbox;
            flows.extend((!inbox.is_empty()).then_some(((peer, lane), Flow { inbox, ..Flow::default() })));
        }
    }

    /// Whether a message of this stream has come. If not, it may be behind another, which is then spilled.
    pub(super) fn has_message(&mut self, group: GroupId, peer: usize, lane: Lane) -> bool {
        let flow = self.flows.get(&group).and_then(|flows| flows.get(&(peer, lane)));
        flow.is_some_and(|flow| !flow.inbox.is_empty())
            || self.port(peer).is_some_and(|(port, _)| {
                let is_head = matches!(port.head, Head::Held(_));
                let is_next = is_head && (port.receiving.group, port.receiving.lane) == (group, lane);
                port.is_wanted |= !is_next;
                is_next
            })
    }

    /// The neighbour that a message goes to if its ranks have no link of their own. It never changes, so streams stay in order.
    pub(super) fn next_hop(&self, destination: usize) -> usize {
        match self.links.shape().topology() {
            Topology::Ring => self.towards(destination, |_| 1),
            Topology::Switched => self.towards(destination, |distance| 1 << distance.ilog2()),
            _ => destination,
        }
    }

    /// On a ring, the neighbour that brings the messages of `source`, if it has left and all that it sent has been taken.
    pub(super) fn find_gap(&self, source: usize) -> Option<usize> {
        let (shape, size) = (self.links.shape(), self.links.shape().size());
        let place = (shape.topology() == Topology::Ring).then(|| shape.place_of(source))??;
        // The opposite rank sends forward too, so its messages come from behind.
        let via = shape.ahead(if 2 * place < size { 1 } else { size - 1 });
        matches!(self.ports[self.position(via).ok()?].head, Head::End).then_some(via)
    }

    /// The rank that is `stride` places along the shorter way round, given the length of that way.
    pub(super) fn towards(&self, destination: usize, stride: impl Fn(usize) -> usize) -> usize {
        let (shape, size) = (self.links.shape(), self.links.shape().size());
        let place = shape.place_of(destination).unwrap_or(1);
        shape.ahead(if 2 * place <= size { stride(place) } else { size - stride(size - place) })
    }

    /// Queues a parcel for a neighbour, and makes the link if there is none.
    pub(super) fn post(&mut self, network: &mut dyn Network, peer: usize, parcel: Parcel) -> Result<(), Stop> {
        if self.links.is_leaving() {
            let is_spare = is_spare_credit(&parcel, self.links.shape().size());
            return if is_spare { Ok(()) } else { Err(Stop::Left { peer: self.rank() }) };
        }
        let at = self.dial(network, peer)?;
        self.ports[at].queue.push_back(parcel);
        self.ports[at].has_news = true;
        Ok(())
    }

    /// Does what needs no operation, on each port that has news. Returns whether anything moved.
    pub(super) fn pump(&mut self, network: &mut dyn Network) -> Result<bool, Stop> {
        let (mut has_moved, mut at) = (false, 0);
        // One port's work gives others news, and may add ports.
        while let Some(port) = self.ports.get_mut(at) {
            at += 1;
            if mem::take(&mut port.has_news) {
                let peer = port.peer;
                has_moved |= self.sift(network, peer)? | self.flush(network, peer)?;
            }
        }
        Ok(has_moved)
    }

    pub(super) fn has_news(&self) -> bool {
        self.ports.iter().any(|port| port.has_news)
    }

    /// Takes a neighbour's messages up to one that is held. Returns whether it took anything.
    pub(super) fn sift(&mut self, network: &mut dyn Network, peer: usize) -> Result<bool, Stop> {
        let mut has_moved = false;
        while let Some((port, neighbour)) = self.port(peer) {
            match &mut port.head {
                Head::None => match neighbour.peek(network)? {
                    Next::Pending => break,
                    Next::End => (port.head, has_moved) = (Head::End, true),
                    Next::Ready(label) => self.admit(peer, label)?,
                },
                Head::Spilling(parcel) => {
                    let Some(piece) = neighbour.read(network, &mut parcel.bytes[parcel.done..])? else { break };
                    (parcel.done, has_moved) = (parcel.done + piece.length, true);
                    if piece.is_last
                        && let Head::Spilling(parcel) = mem::replace(&mut port.head, Head::None)
                    {
                        self.deliver(network, peer, Parcel { done: 0, ..parcel })?;
                    }
                }
                Head::Held(_) | Head::Fetching(_) | Head::End => break,
            }
        }
        Ok(has_moved)
    }

    /// Makes a message the head of its port.
    fn admit(&mut self, peer: usize, label: Label) -> Result<(), Stop> {
        let (rank, Ok(at)) = (self.rank(), self.position(peer)) else { return Ok(()) };
        let address = self.ports[at].receiving;
        let is_own = !is_control(label.tag) && (address.source, address.destination) == (peer, rank);
        self.ports[at].head = if label.length > self.window() as u64 {
            return Err(protocol(peer, "a message that exceeds its stream's window"));
        } else if !is_own {
            Head::Spilling(Parcel::new(address, label.tag, vec![0; label.length as usize]))
        } else if self.flows.contains_key(&address.group) {
            Head::Held(label)
        } else {
            return Err(Stop::Left { peer: rank });
        };
        Ok(())
    }

    fn deliver(&mut self, network: &mut dyn Network, from: usize, mut parcel: Parcel) -> Result<(), Stop> {
        let (rank, credit, mut control) = (self.rank(), self.credit(), None);
        if is_control(parcel.tag) {
            let parsed = Address::parse(parcel.tag, self.links.shape().size());
            let (kind, address) = parsed.ok_or_else(|| protocol(from, "a control message that cannot be read"))?;
            (control, parcel.address) = (Some(kind), address);
        }
        let Address { source, destination, group, lane, .. } = parcel.address;
        match control {
            Some(Control::Select) => self.port(from).into_iter().for_each(|(port, _)| port.receiving = parcel.address),
            Some(Control::Retag) => {
                let retag = |(port, _): (&mut Port, _)| port.receiving.lane = lane.with_tag(Tag(group));
                self.port(from).into_iter().for_each(retag);
            }
            _ if destination != rank => self.post(network, self.next_hop(destination), parcel)?,
            Some(Control::Offer) => self.take_offer(network, source, &parcel.bytes)?,
            Some(Control::Accepted) => self.start_link(network, source)?,
            Some(Control::Credit) => {
                let lane = lane.with_tag(Tag(parcel.bytes.first_chunk().copied().map_or(0, u32::from_be_bytes)));
                let flow = self.flows.get_mut(&group).and_then(|flows| flows.get_mut(&(source, lane)));
                flow.into_iter().for_each(|flow| flow.outstanding = flow.outstanding.saturating_sub(credit));
            }
            None => self.flow(group, source, lane).ok_or(Stop::Left { peer: rank })?.inbox.push_back(parcel),
        }
        Ok(())
    }

    /// Writes a neighbour's parcels, as far as there is room. Returns whether it wrote anything.
    pub(super) fn flush(&mut self, network: &mut dyn Network, peer: usize) -> Result<bool, Stop> {
        let (size, mut has_moved) = (self.links.shape().size(), false);
        let Some((port, neighbour)) = self.port(peer) else { return Ok(false) };
        while let Some(parcel) = port.queue.front_mut() {
            if !port.is_writing {
                if neighbour.has_left() && is_spare_credit(parcel, size) {
                    port.queue.pop_front();
                    continue;
                }
                let address = Some(parcel.address).filter(|_| !is_control(parcel.tag));
                if neighbour.is_sending()
                    || !address.map_or(Ok(true), |address| select(&mut port.sending, neighbour, network, address))?
                    || !neighbour.begin(network, parcel.label())?
                {
                    break;
                }
                (port.is_writing, has_moved) = (true, true);
            }
            if !parcel.bytes.is_empty() {
                let count = neighbour.write(network, &parcel.bytes[parcel.done..])?;
                (parcel.done, has_moved) = (parcel.done + count, has_moved || count > 0);
            }
            if parcel.done < parcel.bytes.len() {
                break;
            }
            port.is_writing = false;
            port.queue.pop_front();
        }
        Ok(has_moved)
    }

    /// Starts to move a held head to the heap.
    pub(super) fn spill(port: &mut Port) {
        if let Head::Held(Label { length, tag }) = port.head {
            port.head = Head::Spilling(Parcel::new(port.receiving, tag, vec![0; length as usize]));
            port.has_news = true;
        }
    }

    /// Spills the heads that may be in the way. Returns when the next will be.
    pub(super) fn clear_the_way(&mut self, now: Instant) -> Option<Instant> {
        let (forwards, mut due) = (self.forwards(), None);
        for port in &mut self.ports {
            let is_wanted = mem::take(&mut port.is_wanted);
            match port.head {
                Head::Held(_) => {
                    let limit = forwards.then(|| *port.stuck_since.get_or_insert(now) + LONGEST_HOLD);
                    if is_wanted || limit.is_some_and(|limit| limit <= now) {
                        Self::spill(port);
                    } else {
                        due = due.into_iter().chain(limit).min();
                    }
                }
                Head::None | Head::End => port.stuck_since = None,
                Head::Fetching(_) | Head::Spilling(_) => {}
            }
        }
        due
    }

    /// The tag of a message by which `peer` waits, on one of these lanes, for a call that this rank has not made.
    pub(super) fn find_blocked(&self, group: GroupId, peer: usize, is_other: impl Fn(Lane) -> bool) -> Option<u64> {
        let flows = self.flows.get(&group)?.range((peer, Lane::Collective)..(peer + 1, Lane::Collective));
        let firsts = flows.filter(|((_, lane), _)| is_other(*lane)).filter_map(|(_, flow)| flow.inbox.front());
        firsts.filter(|parcel| parcel.address.is_blocking).map(|parcel| parcel.tag).next()
    }

    /// The tag of a message by which a neighbour shows that it is not in the collective of [`WORLD`](super::WORLD)
    /// that this rank makes with no messages.
    #[cfg(target_os = "linux")]
    #[inline]
    pub fn find_dissent(
        &mut self,
        network: &mut dyn Network,
        peer: usize,
        is_alone: bool,
    ) -> Result<Option<u64>, Stop> {
        loop {
            let Ok(at) = self.position(peer) else { return Ok(None) };
            let port = &mut self.ports[at];
            match port.head {
                Head::End => return Err(Stop::Left { peer }),
                Head::Held(_)
                    if is_alone || (port.receiving.group, port.receiving.lane) == (super::WORLD, Lane::Collective) =>
                {
                    Self::spill(port);
                    self.sift(network, peer)?;
                }
                _ => break port.is_wanted = true,
            }
        }
        let flow = self.flows.get(&super::WORLD).and_then(|flows| flows.get(&(peer, Lane::Collective)));
        let collective = flow.and_then(|flow| flow.inbox.front());
        Ok(collective.map(|parcel| parcel.tag).or_else(|| self.find_blocked(super::WORLD, peer, |_| is_alone)))
    }

    /// Forgets a group. It is an error if a message waits for it.
    pub(super) fn close(&mut self, group: GroupId) -> Result<(), Stop> {
        let flows = self.flows.remove(&group).unwrap_or_default();
        let is_for_it = |port: &Port| matches!(port.head, Head::Held(_)) && port.receiving.group == group;
        let is_needed = flows.values().any(|flow| !flow.inbox.is_empty()) || self.ports.iter().any(is_for_it);
        if is_needed { Err(Stop::Left { peer: self.rank() }) } else { Ok(()) }
    }

    /// Whether it has nothing of other ranks' in its hands.
    pub(super) fn is_flushed(&self) -> bool {
        let is_idle = |port: &Port| port.queue.is_empty() && !matches!(port.head, Head::Spilling(_));
        self.ports.iter().all(|port| is_idle(port) && port.dialling.is_none())
    }
}

/// Whether it is a credit that no send waits for, and so may be dropped when a rank on its way has left.
fn is_spare_credit(parcel: &Parcel, size: usize) -> bool {
    matches!(Address::parse(parcel.tag, size), Some((Control::Credit, Address { is_blocking: false, .. })))
}

/// Makes `address` the stream that a link carries. Returns false if there is no room yet.
pub(super) fn select(
    current: &mut Address,
    neighbour: &mut Neighbour,
    network: &mut dyn Network,
    address: Address,
) -> Result<bool, Stop> {
    let untagged = |address: Address| Address { lane: address.lane.with_tag(Tag(0)), ..address };
    let mut tell = |tag| neighbour.begin(network, Label { length: 0, tag });
    if untagged(*current) != untagged(address) {
        if !tell(address.tag(Control::Select))? {
            return Ok(false);
        }
        *current = untagged(address);
    }
    if *current != address {
        let Tag(group) = address.lane.tag().unwrap_or_default();
        if !tell(Address { group, ..address }.tag(Control::Retag))? {
            return Ok(false);
        }
        *current = address;
    }
    Ok(true)
}

pub(super) fn protocol(peer: usize, what: &'static str) -> Stop {
    Stop::Broken { peer, cable: 0, error: ChannelError::Protocol(what) }
}
