//! A group from its start to its end: operations, completions, time and failure.

mod external;

use super::buffers::{Buffers, RELAYS, segment_size};
use super::neighbour::Stop;
use super::run::Run;
use super::schedule::{Plan, Schedule};
use super::{
    Advance, Call, Cause, DataType, Devices, Fault, GroupError, Neighbour, Operation, RankLink, Result, Shape, Trouble,
};
use crate::channel::{Abort, ChannelError, Next, token};
use crate::types::{Instant, PortState};
use crate::verbs::{self, Completion, Error};

#[derive(Clone, Copy, Debug)]
struct Running {
    plan: Plan,
    /// Those of the input and the output.
    lengths: (Option<usize>, usize),
    copied: usize,
    /// The rank that an [external](Group::start_external) operation last waited for.
    awaited: Option<usize>,
}

/// One rank of a group. `H` holds its neighbours and `S` its scratch space: slices, or boxes where there is a heap.
///
/// When it is closed, call [`Group::release`].
#[derive(Debug)]
pub struct Group<H, S> {
    shape: Shape,
    neighbours: H,
    scratch: S,
    segment: usize,
    running: Option<Running>,
    is_leaving: bool,
    fault: Option<Fault>,
    detail: Option<ChannelError>,
}

impl<H: AsRef<[Neighbour]> + AsMut<[Neighbour]>, S: AsMut<[u8]>> Group<H, S> {
    /// `neighbours` has one for each of the shape's neighbours, in that order. For `scratch`, see
    /// [`SCRATCH_SIZE`](super::SCRATCH_SIZE).
    pub fn new(shape: Shape, neighbours: H, mut scratch: S) -> Result<Self> {
        if !neighbours.as_ref().iter().map(|neighbour| neighbour.peer).eq(shape.neighbours())
            || neighbours.as_ref().iter().any(|neighbour| neighbour.links.is_empty())
        {
            return Err(GroupError::Misuse("a group needs a link to each neighbour, lowest rank first"));
        }
        let segment = segment_size(scratch.as_mut().len());
        let segment = segment.ok_or(GroupError::Misuse("a group needs at least 320 bytes of scratch space"))?;
        Ok(Self { shape, neighbours, scratch, segment, running: None, is_leaving: false, fault: None, detail: None })
    }

    /// This rank's place.
    pub fn shape(&self) -> &Shape {
        &self.shape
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

    /// Begins an operation on buffers of these lengths, in bytes. With no input it is in place.
    pub fn start(
        &mut self,
        devices: &mut dyn Devices,
        operation: Operation,
        data_type: DataType,
        lengths: (Option<usize>, usize),
    ) -> Result<()> {
        let plan = self.begin(devices, operation, data_type, lengths)?;
        let schedule = Schedule { shape: &self.shape, plan: &plan };
        for neighbour in self.neighbours.as_mut() {
            neighbour.outgoing.start(schedule.outgoing(neighbour.peer, 0));
            neighbour.incoming.start(schedule.incoming(neighbour.peer, 0));
        }
        Ok(())
    }

    #[inline]
    fn begin(
        &mut self,
        devices: &mut dyn Devices,
        operation: Operation,
        data_type: DataType,
        lengths: (Option<usize>, usize),
    ) -> Result<Plan> {
        self.check()?;
        let call = if self.running.is_some() || self.is_leaving {
            Err(GroupError::Misuse("an operation can start only after the one before, and before the rank leaves"))
        } else {
            Call::new(&self.shape, operation, data_type, lengths)
        };
        let (call, whole) = call.inspect_err(|_| self.end(devices, Cause::Refused))?;
        let plan = Plan { call, whole, is_in_place: lengths.0.is_none(), segment: self.segment };
        self.running = Some(Running { plan, lengths, copied: 0, awaited: None });
        Ok(plan)
    }

    /// Does what can be done now of the operation. Pass the same buffers each time, and leave them
    /// alone in between. After an error the output holds nothing of use.
    pub fn advance(&mut self, devices: &mut dyn Devices, input: Option<&[u8]>, output: &mut [u8]) -> Result<Advance> {
        self.check()?;
        let lengths = (input.map(<[u8]>::len), output.len());
        let Some(Running { plan, copied, .. }) = self.running.as_mut().filter(|running| running.lengths == lengths)
        else {
            self.end(devices, Cause::Refused);
            return Err(GroupError::Misuse("advance needs an operation that was started with these buffers' lengths"));
        };
        let (relay, bounce) = self.scratch.as_mut().split_at_mut(RELAYS * self.segment);
        let buffers = Buffers { input: input.unwrap_or_default(), output, relay };
        let schedule = Schedule { shape: &self.shape, plan };
        match (Run { schedule, neighbours: self.neighbours.as_mut(), devices, buffers, bounce, copied }).advance() {
            Ok(advance) => {
                self.running.take_if(|_| advance == Advance::Done);
                Ok(advance)
            }
            Err((at, stop)) => self.stop(devices, at, stop).map(|()| Advance::Waiting),
        }
    }

    /// Ends the group, because the operation cannot go on with a neighbour.
    #[cold]
    fn stop(&mut self, devices: &mut dyn Devices, at: usize, stop: Stop) -> Result<()> {
        let Some(own) = self.running.map(|running| running.plan.call) else { return self.check() };
        let peer = self.neighbours.as_ref()[at].peer;
        match stop {
            Stop::Left => self.end(devices, Cause::Left { peer }),
            Stop::Broken(cable, error) => self.break_link(devices, at, cable, error),
            Stop::Mismatch(cable, tag) => match Call::from_bits(tag) {
                Some(theirs) if theirs != own.counterpart(self.shape.rank()) => {
                    self.end(devices, Cause::Mismatch { peer, own, theirs });
                }
                _ => self.break_link(
                    devices,
                    at,
                    cable,
                    ChannelError::Protocol("a tag of another release or scratch size"),
                ),
            },
        }
        self.check()
    }

    /// Takes one completion from the device with this number.
    pub fn handle(&mut self, devices: &mut dyn Devices, device: usize, completion: &Completion) {
        let found =
            self.neighbours.as_ref().binary_search_by_key(&token(completion), |neighbour| neighbour.peer as u32);
        let Ok(at) = found else { return };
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

    /// Says that a rank's process seems to have ended. Call [`Group::progress`] next, for the new deadline.
    ///
    /// Unless that rank answers or has left, its links fail as in [`Channel::suspect`](crate::channel::Channel::suspect).
    /// It does nothing if the rank is no neighbour.
    pub fn suspect(&mut self, now: Instant, rank: usize) {
        self.links_mut().filter(|link| link.peer() == rank).for_each(|link| link.channel_mut().suspect(now));
    }

    /// Ends the group on every rank, because this one has waited for too long.
    pub fn time_out(&mut self, devices: &mut dyn Devices) {
        let cursors = self
            .neighbours
            .as_ref()
            .iter()
            .flat_map(|neighbour| [(&neighbour.incoming, 0, neighbour), (&neighbour.outgoing, 1, neighbour)]);
        let slowest = cursors
            .filter(|(cursor, ..)| cursor.transfer.is_some())
            .min_by_key(|(cursor, side, _)| (*side, cursor.index, cursor.message_left > 0, cursor.done));
        let open = || {
            self.neighbours
                .as_ref()
                .iter()
                .find(|neighbour| neighbour.links.iter().any(|link| !link.channel().is_closed()))
        };
        let on_channels = slowest.map(|(.., neighbour)| neighbour).or_else(open).map(|neighbour| neighbour.peer);
        let peer = self.running.and_then(|running| running.awaited).or(on_channels).unwrap_or(self.shape.rank());
        self.end(devices, Cause::TimedOut { peer });
    }

    /// Ends the group on every rank, because this one's program gives up.
    pub fn cancel(&mut self, devices: &mut dyn Devices) {
        self.end(devices, Cause::Cancelled);
    }

    /// Ends the group on every rank, because a layer above has refused an operation before [`Group::start`].
    /// Otherwise the other ranks would pair that operation with this rank's next.
    pub fn refuse(&mut self, devices: &mut dyn Devices) {
        self.end(devices, Cause::Refused);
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

    /// Says that this rank starts no more operations. Those that need it fail from now on.
    pub fn leave(&mut self, devices: &mut dyn Devices) {
        if self.running.is_some() {
            self.cancel(devices);
        }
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

    #[inline]
    fn check(&self) -> Result<()> {
        self.fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// A neighbour's end mark is answered with this side's own, so that it can go.
    fn look_for_end(&mut self, devices: &mut dyn Devices, at: usize, number: usize) {
        let neighbour = &mut self.neighbours.as_mut()[at];
        let link = &mut neighbour.links[number];
        let device = devices.device(link.device());
        let peer = match link.channel_mut().peek(device) {
            Ok(Next::Ready(_)) if self.is_leaving => self.shape.rank(),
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

    fn break_link(&mut self, devices: &mut dyn Devices, at: usize, number: usize, error: ChannelError) {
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
        if self.fault.is_none() {
            self.detail = Some(error);
        }
        self.end(devices, Cause::Link { peer, cable: number, trouble });
    }

    fn end(&mut self, devices: &mut dyn Devices, cause: Cause) {
        self.spread(devices, Fault { rank: self.shape.rank(), cause });
    }

    /// Keeps the first fault, and passes it on over every cable that still works.
    fn spread(&mut self, devices: &mut dyn Devices, fault: Fault) {
        if self.fault.is_some() {
            return;
        }
        (self.fault, self.running) = (Some(fault), None);
        for link in self.links_mut() {
            let (channel, device) = link.with_device(devices);
            channel.abort_with(device, Abort::GroupFault(fault.to_bytes()));
        }
    }
}
