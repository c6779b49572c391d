//! A group from its start to its end: operations, completions, time and failure.

use super::buffers::{Buffers, RELAYS, segment_size};
use super::hop::{Cable, Devices, Hop, Stop};
use super::run::Run;
use super::schedule::{Plan, Schedule};
use super::{Advance, Call, Cause, DataType, Fault, GroupError, Operation, Result, Shape, Trouble};
use crate::channel::{Abort, ChannelError, Next, token};
use crate::types::{Instant, PortState};
use crate::verbs::{Completion, Error};

#[derive(Clone, Copy, Debug)]
struct Running {
    plan: Plan,
    /// Those of the input and the output.
    lengths: (Option<usize>, usize),
    copied: usize,
}

/// One rank of a group. `H` holds its hops and `S` its scratch space: slices, or boxes where there is a heap.
///
/// When it is closed, call [`Group::release`] and destroy the queue pairs.
#[derive(Debug)]
pub struct Group<H, S> {
    shape: Shape,
    hops: H,
    scratch: S,
    segment: usize,
    running: Option<Running>,
    is_leaving: bool,
    fault: Option<Fault>,
    detail: Option<ChannelError>,
}

impl<H: AsRef<[Hop]> + AsMut<[Hop]>, S: AsMut<[u8]>> Group<H, S> {
    /// `hops` has one for each of the shape's neighbours, in that order. For `scratch`, see
    /// [`SCRATCH_SIZE`](super::SCRATCH_SIZE).
    pub fn new(shape: Shape, hops: H, mut scratch: S) -> Result<Self> {
        if !hops.as_ref().iter().map(|hop| hop.peer).eq(shape.neighbours())
            || hops.as_ref().iter().any(|hop| hop.cables.is_empty())
        {
            return Err(GroupError::Misuse("a group needs one hop with a cable for each neighbour, lowest rank first"));
        }
        let segment = segment_size(scratch.as_mut().len());
        let segment = segment.ok_or(GroupError::Misuse("a group needs at least 320 bytes of scratch space"))?;
        Ok(Self { shape, hops, scratch, segment, running: None, is_leaving: false, fault: None, detail: None })
    }

    /// This rank's place.
    pub fn shape(&self) -> &Shape {
        &self.shape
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
        self.check()?;
        let call = if self.running.is_some() || self.is_leaving {
            Err(GroupError::Misuse("an operation can start only after the one before, and before the rank leaves"))
        } else {
            Call::new(&self.shape, operation, data_type, lengths)
        };
        let (call, whole) = call.inspect_err(|_| self.end(devices, Cause::Refused))?;
        let plan = Plan { call, whole, is_in_place: lengths.0.is_none(), segment: self.segment };
        let schedule = Schedule { shape: &self.shape, plan: &plan };
        for hop in self.hops.as_mut() {
            hop.outgoing.start(schedule.outgoing(hop.peer, 0));
            hop.incoming.start(schedule.incoming(hop.peer, 0));
        }
        self.running = Some(Running { plan, lengths, copied: 0 });
        Ok(())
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
        let buffers = Buffers { input: input.unwrap_or_default(), output, relay, bounce };
        let (schedule, own) = (Schedule { shape: &self.shape, plan }, plan.call);
        let (at, stop) = match (Run { schedule, hops: self.hops.as_mut(), devices, buffers, copied }).advance() {
            Ok(advance) => {
                self.running.take_if(|_| advance == Advance::Done);
                return Ok(advance);
            }
            Err(stopped) => stopped,
        };
        let peer = self.hops.as_ref()[at].peer;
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
        self.check().map(|()| Advance::Waiting)
    }

    /// Takes one completion from the device with this number.
    pub fn handle(&mut self, devices: &mut dyn Devices, device: usize, completion: &Completion) {
        let found = self.hops.as_ref().binary_search_by_key(&token(completion), |hop| hop.peer as u32);
        let Ok(at) = found else { return };
        for number in 0..self.hops.as_ref()[at].cables.len() {
            let cable = &mut self.hops.as_mut()[at].cables[number];
            if cable.device == device {
                // A channel ignores the completions of other queue pairs.
                cable.channel.handle(devices.device(device), completion);
                self.inspect(devices, at, number);
            }
        }
    }

    /// Sends keep-alives and answers neighbours that leave, and says when to call again. Call it also
    /// after completions that come between operations. `None` means that no channel is left.
    pub fn progress(&mut self, devices: &mut dyn Devices, now: Instant) -> Option<Instant> {
        let mut due = None;
        for at in 0..self.hops.as_ref().len() {
            for number in 0..self.hops.as_ref()[at].cables.len() {
                self.look_for_end(devices, at, number);
                let cable = &mut self.hops.as_mut()[at].cables[number];
                due = due.into_iter().chain(cable.channel.progress(devices.device(cable.device), now)).min();
                self.inspect(devices, at, number);
            }
        }
        due
    }

    /// Ends the group on every rank, because this one has waited for too long.
    pub fn time_out(&mut self, devices: &mut dyn Devices) {
        let cursors = self.hops.as_ref().iter().flat_map(|hop| [(&hop.incoming, 0, hop), (&hop.outgoing, 1, hop)]);
        let slowest = cursors
            .filter(|(cursor, ..)| cursor.transfer.is_some())
            .min_by_key(|(cursor, side, _)| (*side, cursor.index, cursor.message_left > 0, cursor.done));
        let open = || self.hops.as_ref().iter().find(|hop| hop.cables.iter().any(|cable| !cable.channel.is_closed()));
        let peer = slowest.map(|(.., hop)| hop).or_else(open).map_or(self.shape.rank(), |hop| hop.peer);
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
        let on_it = |(at, hop): (usize, &Hop)| Some((at, hop.cables.iter().position(|cable| cable.device == device)?));
        if let Some((at, cable)) = self.hops.as_ref().iter().enumerate().find_map(on_it) {
            self.break_link(devices, at, cable, error.into());
        }
    }

    /// Says that this rank starts no more operations. Those that need it fail from now on.
    pub fn leave(&mut self, devices: &mut dyn Devices) {
        if self.running.is_some() {
            self.cancel(devices);
        }
        self.is_leaving = true;
        for Cable { device, channel, .. } in self.hops.as_mut().iter_mut().flat_map(|hop| &mut hop.cables) {
            // The channel keeps a failure, and `progress` finds it.
            _ = channel.finish(devices.device(*device));
        }
    }

    /// Whether the neighbours have all that this rank sent, or have been told of the fault, or are dead.
    pub fn is_closed(&self) -> bool {
        self.hops.as_ref().iter().flat_map(|hop| &hop.cables).all(|cable| cable.channel.is_closed())
    }

    /// Destroys what the channels have made on the devices by themselves.
    pub fn release(&mut self, devices: &mut dyn Devices) {
        for Cable { device, channel, .. } in self.hops.as_mut().iter_mut().flat_map(|hop| &mut hop.cables) {
            channel.release(devices.device(*device));
        }
    }

    fn check(&self) -> Result<()> {
        self.fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// A neighbour's end mark is answered with this side's own, so that it can go.
    fn look_for_end(&mut self, devices: &mut dyn Devices, at: usize, number: usize) {
        let hop = &mut self.hops.as_mut()[at];
        let Cable { device, channel, has_ended, .. } = &mut hop.cables[number];
        let peer = match channel.peek(devices.device(*device)) {
            Ok(Next::Ready(_)) if self.is_leaving => self.shape.rank(),
            Ok(Next::End) if !*has_ended => {
                *has_ended = true;
                // It is refused in the middle of a message.
                let Err(ChannelError::Misuse(_)) = channel.finish(devices.device(*device)) else { return };
                hop.peer
            }
            _ => return,
        };
        self.end(devices, Cause::Left { peer });
    }

    fn inspect(&mut self, devices: &mut dyn Devices, at: usize, number: usize) {
        let cable = &self.hops.as_ref()[at].cables[number];
        // A neighbour that has left owes no more answers.
        let counts = |error: &&ChannelError| !cable.has_ended || matches!(error, ChannelError::PeerAborted(_));
        if let Some(error) = cable.channel.failure().filter(|_| self.fault.is_none()).filter(counts) {
            self.break_link(devices, at, number, error.clone());
        }
    }

    fn break_link(&mut self, devices: &mut dyn Devices, at: usize, number: usize, error: ChannelError) {
        let hop = &self.hops.as_ref()[at];
        let (peer, cable) = (hop.peer, &hop.cables[number]);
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
        let is_down = devices.device(cable.device).port(cable.port).is_ok_and(|port| port.state != PortState::Active);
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
        for Cable { device, channel, .. } in self.hops.as_mut().iter_mut().flat_map(|hop| &mut hop.cables) {
            channel.abort_with(devices.device(*device), Abort::GroupFault(fault.to_bytes()));
        }
    }
}
