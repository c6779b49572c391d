//! A team from its opening to its end.

use core::time::Duration;

use verbcore_core::group::{self, Advance, Blocks, Cause, Devices, Hop, Neighbour, OFFER_SIZE, RankLink, Request};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Completion, Device};

use super::config::Plan;
use super::links::{Domain, VERBCORE_OFFER_SIZE};
use crate::boundary::result::{VERBCORE_END, VERBCORE_ERROR_STATE, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, Storage};
use crate::values::collective::{Work, verbcore_collective};

/// The most completions that one turn takes.
const BUDGET: usize = 64;

type Core = group::Team<&'static mut [Neighbour], &'static mut [Hop], &'static mut [u8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Meeting,
    Started,
    /// The start or the close has failed.
    Broken,
}

pub struct Team {
    core: Core,
    domain: Domain,
    stage: Stage,
    timeout: Duration,
    /// When the operation or the leaving last moved. It is set at the first turn.
    moved_at: Option<Instant>,
    work: Option<Work>,
    ends: Ends,
    is_leaving: bool,
    /// Whether an operation was refused, which the other ranks would pair with this rank's next.
    is_refused: bool,
}

/// Where the blocks of the operation's input and output end, if it has counts.
struct Ends {
    room: [&'static mut [usize]; 2],
    used: [usize; 2],
}

impl Ends {
    fn set(&mut self, counts: [&[usize]; 2]) {
        for (room, counts) in self.room.iter_mut().zip(counts) {
            room.iter_mut().zip(Blocks::ends(counts)).for_each(|(place, end)| *place = end);
        }
        self.used = counts.map(<[usize]>::len);
    }

    fn blocks(&self) -> Blocks<'_> {
        Blocks { input: &self.room[0][..self.used[0]], output: &self.room[1][..self.used[1]] }
    }
}

struct OneDevice<'a>(&'a mut dyn Device);

impl Devices for OneDevice<'_> {
    fn device(&mut self, _index: usize) -> &mut dyn Device {
        self.0
    }
}

impl Stage {
    /// Refuses a call that belongs to another stage.
    fn expect(self, call: Call<'_>, wanted: Self) -> Outcome {
        let why = match self {
            _ if self == wanted => return Ok(()),
            Self::Meeting => "the team has not started; call verbcore_team_start",
            Self::Started => "the team has been started before",
            Self::Broken => "the team has failed to start or to close; close it",
        };
        Err(call.refuse(VERBCORE_ERROR_STATE, &why))
    }
}

impl Team {
    pub fn storage_size(plan: &Plan) -> usize {
        let count = plan.shape.neighbours().count();
        let blocks = (plan.layout.block_size() + plan.alignment).saturating_mul(count);
        let (hops, ends) = (Storage::room_for::<Hop>(count), Storage::room_for::<usize>(2 * plan.shape.size()));
        Storage::total(&[Storage::room_for::<Neighbour>(count), hops, ends, plan.scratch, blocks])
    }

    pub fn open(call: Call<'_>, device: &mut dyn Device, plan: Plan, storage: &mut Storage<'_>) -> Outcome<Self> {
        let (count, mut peers) = (plan.shape.neighbours().count(), plan.shape.neighbours());
        let neighbours = storage.list_of(count, |_, _| Ok(Neighbour::new(peers.next().unwrap_or(0))))?;
        let hops = storage.list_of(count, |_, _| Ok(Hop::default()))?;
        let room = storage.list_of(2 * plan.shape.size(), |_, _| Ok(0))?.split_at_mut(plan.shape.size()).into();
        let scratch = storage.zeros(plan.scratch, 1)?;
        let domain = Domain::open(call, device, &plan)?;
        if let Err(failure) = domain.create_links(call, device, &plan, neighbours, storage) {
            neighbours.iter_mut().flat_map(Neighbour::links_mut).for_each(|link| _ = link.destroy(device));
            domain.close(device);
            return Err(failure);
        }
        Ok(Self {
            core: call.check(Core::new(plan.shape.clone(), neighbours, hops, scratch))?,
            domain,
            stage: Stage::Meeting,
            timeout: plan.timeout,
            moved_at: None,
            work: None,
            ends: Ends { room, used: [0; 2] },
            is_leaving: false,
            is_refused: false,
        })
    }

    pub fn offer(&mut self, device: &dyn Device, rank: u32) -> Option<[u8; VERBCORE_OFFER_SIZE]> {
        let link =
            self.core.links.links_mut().find(|link| link.peer() == rank as usize && self.stage == Stage::Meeting)?;
        let mut bytes = [0; VERBCORE_OFFER_SIZE];
        bytes[..OFFER_SIZE].copy_from_slice(&link.offer(device));
        Some(bytes)
    }

    pub fn accept(&mut self, call: Call<'_>, device: &mut dyn Device, offer: &[u8]) -> Outcome {
        let sender = call.check(RankLink::sender_of(offer))?;
        let link = self.core.links.links_mut().find(|link| link.peer() == sender && self.stage != Stage::Broken);
        let link = call.check(link.ok_or("the offer is for another rank, or is not a neighbour's"))?;
        call.check(link.accept(device, offer))
    }

    pub fn start(&mut self, call: Call<'_>, device: &mut dyn Device, now: Instant) -> Outcome {
        self.stage.expect(call, Stage::Meeting)?;
        if let Some(link) = self.core.links.links_mut().find(|link| !link.is_connected()) {
            let peer = link.peer();
            let why = format_args!("the offer of rank {peer} is missing; accept it");
            return Err(call.refuse(VERBCORE_ERROR_STATE, &why));
        }
        let started = self.core.links.links_mut().try_for_each(|link| link.start(device, now));
        self.stage = if started.is_ok() { Stage::Started } else { Stage::Broken };
        call.check(started)
    }

    pub fn begin(&mut self, call: Call<'_>, device: &mut dyn Device, collective: &verbcore_collective) -> Outcome {
        let shape = self.core.links.shape();
        let (work, counts) = collective.convert(call, shape.rank(), shape.size())?;
        self.stage.expect(call, Stage::Started)?;
        if self.work.is_some() {
            return Err(call.refuse(VERBCORE_ERROR_STATE, &"an operation is running; call progress until it is done"));
        }
        if self.is_leaving {
            return Err(call.refuse(VERBCORE_ERROR_STATE, &"the rank has left the team; open another"));
        }
        let (input, output) = work.buffers(call)?;
        self.ends.set(counts);
        let (Work { operation, data_type, .. }, lengths) = (work, (input.map(<[u8]>::len), output.len()));
        let request = Request { operation, data_type, lengths, blocks: self.ends.blocks() };
        call.check(self.core.start(&mut OneDevice(device), &request))?;
        (self.work, self.moved_at) = (Some(work), None);
        Ok(())
    }

    /// Only notes it, because the team may not have started, or its device may be busy.
    pub fn refuse(&mut self) {
        // A rank that has left makes no next operation, and the others already fail if they need it.
        self.is_refused |= !self.is_leaving;
    }

    pub fn share_refusal(&mut self, device: &mut dyn Device) {
        if self.stage == Stage::Started && self.is_refused {
            self.core.links.end(&mut OneDevice(device), Cause::Refused);
        }
    }

    pub fn leave(&mut self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        self.stage.expect(call, Stage::Started)?;
        self.core.leave(&mut OneDevice(device));
        (self.work, self.moved_at, self.is_leaving) = (None, None, true);
        Ok(())
    }

    /// `set_due` is called after a fault too, because a team that has failed still has to tell its neighbours.
    pub fn turn(
        &mut self,
        call: Call<'_>,
        device: &mut dyn Device,
        now: Instant,
        set_due: impl FnOnce(Option<Instant>),
    ) -> Outcome {
        self.stage.expect(call, Stage::Started)?;
        let (core, devices) = (&mut self.core, &mut OneDevice(device));
        let (mut completion, mut is_busy) = ([Completion::default()], false);
        for _ in 0..BUDGET {
            match devices.0.poll_cq(self.domain.cq, &mut completion) {
                Ok(0) => break,
                Ok(_) => core.links.handle(devices, 0, &completion[0]),
                Err(error) => {
                    core.links.fail_device(devices, 0, error);
                    break;
                }
            }
            is_busy = true;
        }

        let moved_at = self.moved_at.get_or_insert(now);
        if let Some(work) = self.work {
            let (input, output) = work.buffers(call)?;
            match core.advance(devices, self.ends.blocks(), input, output) {
                Ok(Advance::Waiting) => {}
                Ok(Advance::Moved) => (*moved_at, is_busy) = (now, true),
                // A fault is reported below.
                Ok(Advance::Done) | Err(_) => self.work = None,
            }
        }
        let is_waiting = self.work.is_some() || self.is_leaving && !core.links.is_closed();
        let give_up_at = Some(*moved_at + self.timeout).filter(|_| is_waiting && core.links.fault().is_none());
        if give_up_at.is_some_and(|time| time <= now) {
            core.time_out(devices);
        }
        set_due([core.links.progress(devices, now), give_up_at, is_busy.then_some(now)].into_iter().flatten().min());

        if let Some(fault) = core.links.fault() {
            self.work = None;
            return call.check(Err(group::GroupError::from(fault)));
        }
        match (self.is_leaving, core.links.is_closed(), self.work) {
            (true, true, _) => Err(VERBCORE_END),
            (false, _, None) => Ok(()),
            _ => Err(VERBCORE_NOTHING),
        }
    }

    pub fn close(&mut self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        self.stage = Stage::Broken;
        call.check(self.core.links.release(&mut OneDevice(device)))?;
        self.domain.close(device);
        Ok(())
    }
}
