//! A team from its opening to its end.

use core::time::Duration;

use verbcore_core::group::{Advance, Devices, Group, Hop, Shape};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Completion, Device};

use super::config::Plan;
use super::links::{Link, Links};
use crate::boundary::result::{VERBCORE_END, VERBCORE_ERROR_STATE, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, Storage, verbcore_result};
use crate::values::collective::Work;

/// The most completions that one turn takes.
const BUDGET: usize = 64;

type Core = Group<&'static mut [Hop], &'static mut [u8]>;

#[allow(clippy::large_enum_variant)] // There is no heap to box one in.
enum Stage {
    Meeting(Shape, &'static mut [Hop], &'static mut [u8]),
    Started(Core),
    /// The start or the close has failed.
    Broken,
}

pub struct Team {
    pub links: Links,
    stage: Stage,
    timeout: Duration,
    /// When the operation or the leaving last moved. It is set at the first turn.
    moved_at: Option<Instant>,
    work: Option<Work>,
    is_leaving: bool,
    /// Whether an operation was refused, which the other ranks would pair with this rank's next.
    is_refused: bool,
}

struct Only<'a>(&'a mut dyn Device);

impl Devices for Only<'_> {
    fn device(&mut self, _index: usize) -> &mut dyn Device {
        self.0
    }
}

impl Stage {
    fn core(&mut self, call: Call<'_>) -> Outcome<&mut Core> {
        match self {
            Self::Started(core) => Ok(core),
            other => Err(other.refuse(call)),
        }
    }

    /// For a call that belongs to another stage.
    fn refuse(&self, call: Call<'_>) -> verbcore_result {
        let why = match self {
            Self::Meeting(..) => "the team has not started; call verbcore_team_start",
            Self::Started(_) => "the team has been started before",
            Self::Broken => "the team has failed to start or to close; close it",
        };
        call.refuse(VERBCORE_ERROR_STATE, &why)
    }
}

impl Team {
    pub fn storage_size(plan: &Plan) -> usize {
        let count = plan.shape.neighbours().count();
        let blocks = (plan.layout.block_size() + plan.alignment).saturating_mul(count);
        Storage::total(&[Storage::room_for::<Link>(count), Storage::room_for::<Hop>(count), plan.scratch, blocks])
    }

    pub fn open(call: Call<'_>, device: &mut dyn Device, plan: Plan, storage: &mut Storage<'_>) -> Outcome<Self> {
        let (count, mut peers) = (plan.shape.neighbours().count(), plan.shape.neighbours());
        let hops = storage.list_of(count, |_, _| Ok(Hop::new(peers.next().unwrap_or(0))))?;
        let scratch = storage.zeros(plan.scratch, 1)?;
        let mut links = Links::new(&plan, storage.list_of(count, |_, _| Ok(Link::default()))?);
        links.create(call, device, &plan, storage).inspect_err(|_| _ = links.destroy(call, device))?;
        let stage = Stage::Meeting(plan.shape.clone(), hops, scratch);
        Ok(Self {
            links,
            stage,
            timeout: plan.timeout,
            moved_at: None,
            work: None,
            is_leaving: false,
            is_refused: false,
        })
    }

    pub fn start(&mut self, call: Call<'_>, device: &mut dyn Device, now: Instant) -> Outcome {
        if !matches!(self.stage, Stage::Meeting(..)) {
            return Err(self.stage.refuse(call));
        }
        self.links.check_accepted(call)?;
        if let Stage::Meeting(shape, hops, scratch) = core::mem::replace(&mut self.stage, Stage::Broken) {
            self.links.start(call, device, hops, now)?;
            self.stage = Stage::Started(call.check(Core::new(shape, hops, scratch))?);
        }
        Ok(())
    }

    pub fn begin(&mut self, call: Call<'_>, device: &mut dyn Device, work: Work) -> Outcome {
        let core = self.stage.core(call)?;
        if self.work.is_some() {
            return Err(call.refuse(VERBCORE_ERROR_STATE, &"an operation is running; call progress until it is done"));
        }
        if self.is_leaving {
            return Err(call.refuse(VERBCORE_ERROR_STATE, &"the rank has left the team; open another"));
        }
        let (input, output) = work.buffers(call, core.shape().rank(), core.shape().size())?;
        let lengths = (input.map(<[u8]>::len), output.len());
        call.check(core.start(&mut Only(device), work.operation, work.data_type, lengths))?;
        (self.work, self.moved_at) = (Some(work), None);
        Ok(())
    }

    /// Only notes it, because the team may not have started, or its device may be busy.
    pub fn refuse(&mut self) {
        // A rank that has left makes no next operation, and the others already fail if they need it.
        self.is_refused |= !self.is_leaving;
    }

    pub fn share_refusal(&mut self, device: &mut dyn Device) {
        if let (Stage::Started(core), true) = (&mut self.stage, self.is_refused) {
            core.refuse(&mut Only(device));
        }
    }

    pub fn leave(&mut self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        self.stage.core(call)?.leave(&mut Only(device));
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
        let (core, devices) = (self.stage.core(call)?, &mut Only(device));
        let (mut completion, mut is_busy) = ([Completion::default()], false);
        for _ in 0..BUDGET {
            match devices.0.poll_cq(self.links.cq.unwrap_or_default(), &mut completion) {
                Ok(0) => break,
                Ok(_) => core.handle(devices, 0, &completion[0]),
                Err(error) => {
                    core.fail_device(devices, 0, error);
                    break;
                }
            }
            is_busy = true;
        }

        let moved_at = self.moved_at.get_or_insert(now);
        if let Some(work) = self.work {
            let (input, output) = work.buffers(call, core.shape().rank(), core.shape().size())?;
            match core.advance(devices, input, output) {
                Ok(Advance::Waiting) => {}
                Ok(Advance::Moved) => (*moved_at, is_busy) = (now, true),
                // A fault is reported below.
                Ok(Advance::Done) | Err(_) => self.work = None,
            }
        }
        let is_waiting = self.work.is_some() || self.is_leaving && !core.is_closed();
        let give_up_at = Some(*moved_at + self.timeout).filter(|_| is_waiting && core.fault().is_none());
        if give_up_at.is_some_and(|time| time <= now) {
            core.time_out(devices);
        }
        set_due([core.progress(devices, now), give_up_at, is_busy.then_some(now)].into_iter().flatten().min());

        if let Some(fault) = core.fault() {
            self.work = None;
            return call.check(Err(verbcore_core::group::GroupError::from(fault)));
        }
        match (self.is_leaving, core.is_closed(), self.work) {
            (true, true, _) => Err(VERBCORE_END),
            (false, _, None) => Ok(()),
            _ => Err(VERBCORE_NOTHING),
        }
    }

    pub fn close(&mut self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        if let Stage::Started(core) = &mut self.stage {
            core.release(&mut Only(device));
        }
        self.stage = Stage::Broken;
        self.links.destroy(call, device)
    }
}
