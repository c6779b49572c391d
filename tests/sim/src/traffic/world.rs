//! The two hosts, and what each step does to them.

use std::collections::VecDeque;
use std::time::Duration;

use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::soft::Limits;
use verbcore_core::types::{Instant, RemoteAddress};
use verbcore_core::verbs::{Ah, Cq, Payload, Pd, RecvRequest, Srq, SrqSpec};

use super::buffer::Buffer;
use super::connection::End;
use super::records::original_target;
use super::step::{LONGEST, LONGEST_DELAY};
use super::{Op, PATIENCE, Reached, Region, Request, Setup, Step};
use crate::memory::{Guarded, SECRET};
use crate::storage::check_all_free;
use crate::violation::Verdict;
use crate::{Faults, Host, HostConfig, Simulator};

/// A healed network needs a small fraction of this to end all that the queues can hold.
const STORM: usize = 100_000;

/// Who sends packets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    Honest,
    /// A forger too, so data and statuses prove nothing.
    Forged,
    /// Only a forger: the two hosts never hear each other.
    ForgerAlone,
}

pub(super) type Receives = VecDeque<(u64, Buffer)>;

/// What a host's queue pairs share.
pub(crate) struct Side {
    pub host: Host,
    pub(super) pd: Pd,
    other_pd: Pd,
    pub(super) cq: Cq,
    pub(super) ah: Ah,
    pub(super) srq: Option<Srq>,
    pub(super) shared_receives: Receives,
    protected: Vec<(Guarded, &'static [u8])>,
    pub read_only: RemoteAddress,
    pub private: RemoteAddress,
    pub foreign: RemoteAddress,
}

pub(crate) struct World<'a> {
    pub sim: &'a mut Simulator,
    pub setup: &'a Setup,
    pub sides: [Side; 2],
    /// End `n` is on side `n % 2`, and its peer is end `n ^ 1`.
    pub ends: Vec<End>,
    pub(super) trust: Trust,
    /// Whether the network has a fault now.
    pub(super) is_disturbed: bool,
    /// When its last fault ended.
    pub(super) healed_at: Instant,
    /// What is polled now happened after this.
    pub(super) polled_at: Instant,
    pub(super) last_id: u64,
    pub(super) reached: Reached,
}

/// Each queue pair may hold a receive for good, for a message whose end never comes.
fn shared_depth(setup: &Setup) -> u32 {
    setup.depth + setup.connections.len() as u32
}

impl Side {
    fn new(sim: &mut Simulator, host: Host, peer: Host, setup: &Setup) -> Verdict<Self> {
        const SECRETS: &[u8] = &[SECRET; LONGEST];
        let device = sim.device(host);
        let (pd, other_pd) = (device.create_pd()?, device.create_pd()?);
        let mut shared = SrqSpec::new(pd, shared_depth(setup));
        shared.max_sges = 4;
        let mut protected = Vec::new();
        let mut protect = |pd, bytes, access| -> Verdict<_> {
            let region = Guarded::register(device, pd, bytes, access)?;
            let remote = device.region(region.mr)?.remote;
            protected.push((region, bytes));
            Ok(remote)
        };
        Ok(Self {
            read_only: protect(pd, original_target(), Access::LOCAL_WRITE | Access::REMOTE_READ)?,
            private: protect(pd, SECRETS, Access::LOCAL_WRITE)?,
            foreign: protect(other_pd, SECRETS, Access::all())?,
            cq: device.create_cq(128)?,
            ah: device.create_ah(pd, &host.path_to(peer, setup.family))?,
            srq: setup.shared_receives.then(|| device.create_srq(&shared)).transpose()?,
            shared_receives: Receives::new(),
            host,
            pd,
            other_pd,
            protected,
        })
    }

    fn close(self, sim: &mut Simulator, setup: &Setup) -> Verdict {
        let device = sim.device(self.host);
        if let Some(srq) = self.srq {
            // Every queue pair is gone, so the queue holds exactly the receives that have not completed.
            let (depth, held) = (shared_depth(setup) as usize, self.shared_receives.len());
            let empty = [RecvRequest::new(0, Payload::EMPTY)];
            let room = (0..=depth).take_while(|_| device.post_srq_recv(srq, &empty).is_ok()).count();
            ensure!(held + room == depth, "a shared queue of {depth} with {held} receives has room for {room}");
            device.destroy_srq(srq)?;
        }
        self.shared_receives.into_iter().try_for_each(|(_, mut buffer)| buffer.deregister(device))?;
        for (region, original) in self.protected {
            ensure!(region.release(device)? == original, "a region that no peer may write was changed");
        }
        device.destroy_ah(self.ah)?;
        device.destroy_cq(self.cq)?;
        device.destroy_pd(self.pd)?;
        device.destroy_pd(self.other_pd)?;
        check_all_free(device, &self.host.path_to(self.host, setup.family), |_| false)
    }
}

impl<'a> World<'a> {
    pub fn new(sim: &'a mut Simulator, setup: &'a Setup, trust: Trust) -> Verdict<Self> {
        ensure!((1..=3).contains(&setup.connections.len()), "a setup needs from one to three connections");
        let mut limits = Limits::new(4, 16);
        (limits.regions, limits.reads, limits.max_sges) = (144, 64, 4);
        let [a, b] = setup.early_packets.map(|early_packets| {
            limits.early_packets = early_packets;
            sim.add_host(&HostConfig {
                limits,
                mtu: setup.mtu,
                early_resend: setup.early_resend,
                batch: setup.batch,
                ..HostConfig::default()
            })
        });
        let (a, b) = (a?, b?);
        let sides = [Side::new(sim, a, b, setup)?, Side::new(sim, b, a, setup)?];
        let (ends, healed_at, polled_at, reached) = Default::default();
        let mut world =
            Self { sim, setup, sides, ends, trust, is_disturbed: false, healed_at, polled_at, last_id: 0, reached };
        world.heal();
        setup.connections.iter().try_for_each(|transport| world.add_connection(*transport))?;
        Ok(world)
    }

    pub fn end(&self, number: u8) -> usize {
        usize::from(number) % self.ends.len()
    }

    pub fn take(&mut self, step: &Step) -> Verdict {
        match *step {
            Step::Post(end, request) => self.post(self.end(end), request)?,
            Step::Receive { end, count, length, pieces } => {
                self.receive(self.end(end), count.into(), length, pieces)?
            }
            Step::Run(duration) => self.sim.run_for(duration),
            Step::Faults(faults) => {
                let longest_delay = faults.longest_delay.min(LONGEST_DELAY);
                self.disturb().set_faults(Faults { latency: Faults::NONE.latency, longest_delay, ..faults });
            }
            Step::Lose { after, count } => self.disturb().lose(after.into(), count.into()),
            Step::Cut(end) => self.cut(self.end(end) % 2),
            Step::Heal => self.heal(),
            Step::Deregister(end, region) => self.deregister(self.end(end), region)?,
            Step::Drain(end) => self.drain(self.end(end))?,
            Step::Resume(end) => self.resume(self.end(end))?,
            Step::Fail(end) => self.fail(self.end(end))?,
            Step::Reset(end) => self.reset(self.end(end), false)?,
            Step::Destroy(end) => self.reset(self.end(end), true)?,
            Step::Repair => self.repair()?,
        }
        self.poll()
    }

    fn disturb(&mut self) -> &mut Simulator {
        self.is_disturbed = true;
        self.ends.iter_mut().for_each(|end| end.flow.was_disturbed = true);
        self.sim
    }

    fn cut(&mut self, side: usize) {
        let (from, to) = (self.sides[side].host, self.sides[side ^ 1].host);
        self.disturb().cut(from, to);
    }

    fn heal(&mut self) {
        self.sim.heal();
        if std::mem::take(&mut self.is_disturbed) {
            self.healed_at = self.sim.now();
        }
        if self.trust == Trust::ForgerAlone {
            (0..2).for_each(|side| self.cut(side));
        }
    }

    /// Waits until no packet that has been sent so far can still be on its way.
    pub(super) fn outlast_packets(&mut self) -> Verdict {
        self.sim.run_for(LONGEST_DELAY + 2 * Faults::NONE.latency);
        self.poll()
    }

    fn deregister(&mut self, index: usize, region: Region) -> Verdict {
        let (side, end) = (&mut self.sides[index % 2], &mut self.ends[index]);
        let device = self.sim.device(side.host);
        let buffer = match region {
            Region::Target => {
                end.target.deregister(device)?;
                self.ends[index ^ 1].flow.lost_target = true;
                None
            }
            Region::Send(nth) => end.sends.get_mut(nth.into()).and_then(Option::as_mut),
            Region::Receive(nth) => {
                let queue = if side.srq.is_some() { &mut side.shared_receives } else { &mut end.receives };
                queue.get_mut(nth.into()).map(|(_, buffer)| buffer)
            }
        };
        buffer.map_or(Ok(()), |buffer| buffer.deregister(device))
    }

    fn drain(&mut self, index: usize) -> Verdict {
        let mut attrs = QpAttrs::to(QpState::Sqd);
        attrs.notify_drained = Some(true);
        if self.ends[index].state == QpState::Rts { self.modify(index, &attrs) } else { Ok(()) }
    }

    fn resume(&mut self, index: usize) -> Verdict {
        let end = &mut self.ends[index];
        if !matches!(end.state, QpState::Sqd | QpState::Sqe) {
            return Ok(());
        }
        end.has_failed_send = false;
        end.flow.requests.iter_mut().for_each(|posted| posted.is_held = false);
        self.modify(index, &QpAttrs::to(QpState::Rts))
    }

    fn fail(&mut self, index: usize) -> Verdict {
        if self.ends[index].state == QpState::Reset { Ok(()) } else { self.modify(index, &QpAttrs::to(QpState::Error)) }
    }

    /// Heals the network, lets everything end, audits it, and takes both hosts apart.
    pub fn finish(mut self) -> Verdict<Reached> {
        self.heal();
        self.await_sends()?;
        self.outlast_packets()?;
        for first in (0..self.ends.len()).step_by(2) {
            let stayed_up = self.is_up(first);
            (first..first + 2).try_for_each(|index| self.fail(index))?;
            self.poll()?;
            self.disconnect(first, stayed_up)?;
        }
        for (end, side) in self.ends.iter().zip(self.sides.iter().cycle()) {
            self.sim.device(side.host).destroy_qp(end.qp)?;
        }
        self.sides.into_iter().try_for_each(|side| side.close(self.sim, self.setup))?;
        Ok(self.reached)
    }

    fn await_sends(&mut self) -> Verdict {
        const SHORTEST_WAIT: Duration = Duration::from_micros(100);
        let (deadline, most_packets) = (self.sim.now() + PATIENCE, self.sim.capture().0.len() + STORM);
        let mut wait = SHORTEST_WAIT;
        while let Some(waiting) = self.ends.iter().find(|end| !end.sends.is_empty()) {
            ensure!(self.sim.now() < deadline, "{} never ended on a healed network", waiting.oldest_send());
            ensure!(self.sim.capture().0.len() < most_packets, "{} causes a storm of packets", waiting.oldest_send());
            (0..self.ends.len()).try_for_each(|index| self.help_along(index))?;
            let before = self.reached.successes + self.reached.failures;
            self.sim.run_for(wait);
            self.poll()?;
            wait = if self.reached.successes + self.reached.failures > before { SHORTEST_WAIT } else { wait * 2 };
        }
        Ok(())
    }

    /// Removes every lawful reason for an end's sends to wait.
    fn help_along(&mut self, index: usize) -> Verdict {
        self.resume(index)?;
        let end = &self.ends[index];
        if end.outstanding().last().is_some_and(|posted| posted.request.unsignalled) {
            self.post(index, Request::new(Op::Send, 0))?;
        }
        // A forger can use up receives, and so can the other queue pairs of a shared queue.
        let messages = self.ends[index].outstanding().iter().filter(|posted| posted.takes_receive()).count();
        let wanted = messages.saturating_sub(self.ends[index ^ 1].receives.len());
        self.receive(index ^ 1, wanted, LONGEST as u16, 1)?;
        self.poll()
    }
}
