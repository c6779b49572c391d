//! A rank's links from their start to their end: completions, time, leaving and failure.

use super::call::CALL_BITS;
use super::{Cause, Devices, Fault, GroupError, Neighbour, RankLink, Result, Shape, Stop, Trouble};
use crate::channel::{Abort, ChannelError, Next, token};
use crate::types::{Instant, PortState};
use crate::verbs::{self, Completion, Error};

/// The links of one rank. `H` holds its neighbours: a slice, or a vector where there is a heap.
///
/// When it is closed, call [`Links::release`].
#[derive(Debug)]
pub struct Links<H> {
    shape: Shape,
    neighbours: H,
    is_leaving: bool,
    fault: Option<Fault>,
    detail: Option<ChannelError>,
}

impl<H: AsRef<[Neighbour]> + AsMut<[Neighbour]>> Links<H> {
    /// `neighbours` has one for each of the shape's neighbours, in that order.
    pub fn new(shape: Shape, neighbours: H) -> Result<Self> {
        if !neighbours.as_ref().iter().map(|neighbour| neighbour.peer).eq(shape.neighbours())
            || neighbours.as_ref().iter().any(|neighbour| neighbour.links.is_empty())
        {
            return Err(GroupError::Misuse("a group needs a link to each neighbour, lowest rank first"));
        }
        Ok(Self { shape, neighbours, is_leaving: false, fault: None, detail: None })
    }

    /// This rank's place.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Keep them in the order of their ranks, and give each a link that has started.
    pub fn neighbours_mut(&mut self) -> &mut H {
        &mut self.neighbours
    }

    /// The neighbour with this rank.
    #[inline]
    pub fn neighbour(&mut self, peer: usize) -> Option<&mut Neighbour> {
        self.position(peer).map(|at| &mut self.neighbours.as_mut()[at])
    }

    #[inline]
    fn position(&self, peer: usize) -> Option<usize> {
        self.neighbours.as_ref().binary_search_by_key(&peer, |neighbour| neighbour.peer).ok()
    }

    pub(super) fn split(&mut self) -> (&Shape, &mut [Neighbour]) {
        (&self.shape, self.neighbours.as_mut())
    }

    /// Whether [`Links::leave`] has been called.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// Its links, lowest neighbour first. All must have started before the first operation or `progress`.
    pub fn links_mut(&mut self) -> impl Iterator<Item = &mut RankLink> {
        self.neighbours.as_mut().iter_mut().flat_map(|neighbour| &mut neighbour.links)
    }

    /// Why the group has ended, if it has.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// If the fault is that of one of this rank's own links, what its channel said.
    pub fn detail(&self) -> Option<&ChannelError> {
        self.detail.as_ref()
    }

    /// Ends the group on every rank, because an operation cannot go on. Returns the fault.
    #[cold]
    pub fn stop(&mut self, devices: &mut dyn Devices, stop: Stop) -> Fault {
        let (peer, cable, error) = match stop {
            Stop::Left { peer } => return self.end(devices, Cause::Left { peer }),
            Stop::Overflow => return self.end(devices, Cause::Overflow),
            Stop::Unexpected { peer, own, theirs: Some(theirs) } => {
                return self.end(devices, Cause::Mismatch { peer, own, theirs });
            }
            Stop::Unexpected { peer, .. } => {
                (peer, 0, ChannelError::Protocol("a message that does not fit the operation"))
            }
            Stop::Broken { peer, cable, error } => (peer, cable, error),
        };
        match self.position(peer) {
            Some(at) => self.break_link(devices, at, cable, error),
            None => self.blame_link(devices, Cause::Link { peer, cable, trouble: Trouble::of(&error) }, error),
        }
    }

    /// Takes one completion from the device with this number. Its [`token`] is its neighbour's rank.
    pub fn handle(&mut self, devices: &mut dyn Devices, device: usize, completion: &Completion) {
        let Some(at) = self.position(token(completion) as usize) else { return };
        for number in 0..self.neighbours.as_ref()[at].links.len() {
            let link = &mut self.neighbours.as_mut()[at].links[number];
            if link.device() == device {
                // A channel ignores the completions of other queue pairs.
                link.channel_mut().handle(devices.device(device), completion);
                self.inspect(devices, at, number);
            }
        }
    }

    /// Sends keep-alives and answers neighbours that leave, and says when to call again. Call it also
    /// after completions that come between operations. `None` means that no channel is left.
    pub fn progress(&mut self, devices: &mut dyn Devices, now: Instant) -> Option<Instant> {
        let mut due = None;
        for at in 0..self.neighbours.as_ref().len() {
            for number in 0..self.neighbours.as_ref()[at].links.len() {
                self.look_for_end(devices, at, number);
                let (channel, device) = self.neighbours.as_mut()[at].links[number].with_device(devices);
                due = due.into_iter().chain(channel.progress(device, now)).min();
                self.inspect(devices, at, number);
            }
        }
        due
    }

    /// Says that a rank's process seems to have ended. Call [`Links::progress`] next, for the new deadline.
    ///
    /// Unless that rank answers or has left, its links fail as in [`Channel::suspect`](crate::channel::Channel::suspect).
    /// It does nothing if the rank is no neighbour.
    pub fn suspect(&mut self, now: Instant, rank: usize) {
        self.links_mut().filter(|link| link.peer() == rank).for_each(|link| link.channel_mut().suspect(now));
    }

    /// Ends the group on every rank, because this one has waited for too long: for `peer`, or else for a link to close.
    pub fn time_out(&mut self, devices: &mut dyn Devices, peer: Option<usize>) {
        let is_open = |neighbour: &&Neighbour| neighbour.links.iter().any(|link| !link.channel().is_closed());
        let open = self.neighbours.as_ref().iter().find(is_open).map(|neighbour| neighbour.peer);
        self.end(devices, Cause::TimedOut { peer: peer.or(open).unwrap_or(self.shape.rank()) });
    }

    /// Ends the group on every rank, because a device can no longer be polled.
    pub fn fail_device(&mut self, devices: &mut dyn Devices, device: usize, error: Error) {
        let on_it = |(at, neighbour): (usize, &Neighbour)| {
            Some((at, neighbour.links.iter().position(|link| link.device() == device)?))
        };
        if let Some((at, cable)) = self.neighbours.as_ref().iter().enumerate().find_map(on_it) {
            self.break_link(devices, at, cable, error.into());
        }
    }

    /// Says that this rank sends no more messages. Operations that need it fail from now on.
    pub fn leave(&mut self, devices: &mut dyn Devices) {
        self.is_leaving = true;
        for link in self.links_mut() {
            let (channel, device) = link.with_device(devices);
            // The channel keeps a failure, and `progress` finds it.
            _ = channel.finish(device);
        }
    }

    /// Whether the neighbours have all that this rank sent, or have been told of the fault, or are dead.
    pub fn is_closed(&self) -> bool {
        self.neighbours.as_ref().iter().flat_map(|neighbour| &neighbour.links).all(|link| link.channel().is_closed())
    }

    /// Destroys every link that it can, and returns the first failure. Then only this call may be repeated.
    pub fn release(&mut self, devices: &mut dyn Devices) -> verbs::Result<()> {
        let mut outcome = Ok(());
        for link in self.links_mut() {
            outcome = outcome.and(link.destroy(devices.device(link.device())));
        }
        outcome
    }

    /// Fails once the group has ended.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// A neighbour's end mark is answered with this side's own, so that it can go.
    fn look_for_end(&mut self, devices: &mut dyn Devices, at: usize, number: usize) {
        let neighbour = &mut self.neighbours.as_mut()[at];
        let link = &mut neighbour.links[number];
        let device = devices.device(link.device());
        let peer = match link.channel_mut().peek(device) {
            Ok(Next::Ready(label)) if self.is_leaving && label.tag >> CALL_BITS != 0 => self.shape.rank(),
            Ok(Next::End) if !link.has_ended => {
                link.has_ended = true;
                // It is refused in the middle of a message.
                let Err(ChannelError::Misuse(_)) = link.channel_mut().finish(device) else { return };
                neighbour.peer
            }
            _ => return,
        };
        self.end(devices, Cause::Left { peer });
    }

    fn inspect(&mut self, devices: &mut dyn Devices, at: usize, number: usize) {
        let link = &self.neighbours.as_ref()[at].links[number];
        // A neighbour that has left owes no more answers.
        let counts = |error: &&ChannelError| !link.has_ended || matches!(error, ChannelError::PeerAborted(_));
        if let Some(error) = link.channel().failure().filter(|_| self.fault.is_none()).filter(counts) {
            self.break_link(devices, at, number, error.clone());
        }
    }

    fn break_link(&mut self, devices: &mut dyn Devices, at: usize, number: usize, error: ChannelError) -> Fault {
        let neighbour = &self.neighbours.as_ref()[at];
        let (peer, link) = (neighbour.peer, &neighbour.links[number]);
        if let ChannelError::PeerAborted(abort) = &error {
            let of_this_link = |trouble| Cause::Link { peer: self.shape.rank(), cable: number, trouble };
            let told = match abort {
                Abort::GroupFault(bytes) => Fault::parse(bytes, self.shape.size()),
                _ => Trouble::told_by(abort).map(|trouble| Fault { rank: peer, cause: of_this_link(trouble) }),
            };
            if let Some(fault) = told {
                return self.spread(devices, fault);
            }
        }
        let is_down = devices.device(link.device()).port(link.port()).is_ok_and(|port| port.state != PortState::Active);
        let trouble = if is_down { Trouble::PortDown } else { Trouble::of(&error) };
        self.blame_link(devices, Cause::Link { peer, cable: number, trouble }, error)
    }

    fn blame_link(&mut self, devices: &mut dyn Devices, cause: Cause, error: ChannelError) -> Fault {
        if self.fault.is_none() {
            self.detail = Some(error);
        }
        self.end(devices, cause)
    }

    /// Ends the group on every rank, unless it has ended. Returns the first fault.
    pub fn end(&mut self, devices: &mut dyn Devices, cause: Cause) -> Fault {
        self.spread(devices, Fault { rank: self.shape.rank(), cause })
    }

    /// Keeps the first fault, and passes it on over every cable that still works.
    fn spread(&mut self, devices: &mut dyn Devices, fault: Fault) -> Fault {
        if let Some(first) = self.fault {
            return first;
        }
        self.fault = Some(fault);
        for link in self.links_mut() {
            let (channel, device) = link.with_device(devices);
            channel.abort_with(device, Abort::GroupFault(fault.to_bytes()));
        }
        fault
    }
}
