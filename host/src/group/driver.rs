//! A rank's router as one of a reactor's drivers.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, token};
use verbcore_core::group::{Devices, RankLink};
use verbcore_core::types::{Instant, earliest};
use verbcore_core::verbs::{self, Cause, LinkKind};

use super::dialler::Dialler;
use super::domains::Domains;
use super::router::{Network, Router};
use super::streams::Streams;
use crate::reactor::{DeviceId, Driver, DriverId, Io, TopicId};
use crate::signal::Signal;
use crate::{Completion, Device, Error, time};

const BATCH: usize = 16;
/// The most batches that one run takes from one CQ.
const BATCHES: usize = 16;
const LONGEST_RTT_FOR_READS: Duration = Duration::from_micros(250);
const PACKETS_FOR_A_RETRANSMIT: u64 = 200;

/// A rank's devices, and what it needs to make links on them.
#[derive(Default)]
pub(super) struct Equipment {
    pub devices: Vec<DeviceId>,
    pub domains: Domains,
    /// Only a switched network has one.
    pub dialler: Option<Dialler>,
    /// Why that could not create a link.
    pub refusal: Option<Error>,
}

pub(super) struct GroupNetwork<'a> {
    pub equipment: &'a mut Equipment,
    pub io: &'a mut Io,
}

impl Devices for GroupNetwork<'_> {
    #[inline]
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.io.device(self.equipment.devices[index])
    }
}

impl Network for GroupNetwork<'_> {
    fn create_link(&mut self, peer: usize) -> Result<RankLink, ChannelError> {
        let refused = || verbs::Error::new("make a link on demand", Cause::Invalid("a ring needs none")).into();
        let Equipment { devices, domains, dialler, refusal } = self.equipment;
        dialler.as_ref().ok_or_else(refused)?.create(self.io, devices, domains, peer).map_err(|error| {
            *refusal = Some(error);
            refused()
        })
    }

    fn now(&self) -> Instant {
        time::now()
    }

    /// On UDP a READ saves two copies, but takes one more trip and is slower to repair.
    fn has_fast_reads(&mut self, link: &RankLink) -> bool {
        let statistics = self.device(link.device()).statistics(link.qp());
        statistics.is_ok_and(|its| match its.link {
            LinkKind::Udp => {
                let is_clean = its.retransmits.unwrap_or(0) <= its.packets.unwrap_or(0) / PACKETS_FOR_A_RETRANSMIT;
                is_clean && its.min_rtt.is_some_and(|rtt| rtt <= LONGEST_RTT_FOR_READS)
            }
            link => matches!(link, LinkKind::Rdma | LinkKind::Shm),
        })
    }
}

#[derive(Default)]
pub(super) struct GroupDriver {
    /// Monitors find it by this for as long as it lives.
    pub id: Option<Arc<DriverId>>,
    pub equipment: Equipment,
    /// The links that are being tried, by their candidates' numbers, until there is a router.
    pub trials: BTreeMap<usize, RankLink>,
    pub router: Option<Router>,
    pub streams: Streams,
    /// Room for a poll, which most turns would clear for nothing.
    pub completions: [Completion; BATCH],
    /// That of the handle, while it lives.
    pub topic: Option<TopicId>,
    /// It is set once there is a fault.
    pub ended: Option<Arc<Signal>>,
    /// When the router next needs `progress`.
    pub due: Option<Instant>,
    /// When it next needs `advance`, if no completion comes before.
    pub work_due: Option<Instant>,
    /// Whether a completion has come since `progress`, which may be a neighbour's end mark.
    pub has_completions: bool,
    /// Whether the next run may be the last before a sleep. Only that one looks for end marks.
    pub is_going_idle: bool,
    /// After this long, a silent rank is dead.
    pub silence: Duration,
    /// When this process last came back from a long stop, and how long that was.
    pub stop: Option<(Instant, Duration)>,
}

impl GroupDriver {
    /// For a call that follows the set-up.
    #[inline]
    pub fn parts<'a>(&'a mut self, io: &'a mut Io) -> (&'a mut Router, GroupNetwork<'a>) {
        (
            self.router.as_mut().expect("operations follow the set-up"),
            GroupNetwork { equipment: &mut self.equipment, io },
        )
    }

    /// Lets the router work, and wakes those who wait if anything moved.
    #[inline]
    pub fn advance(&mut self, io: &mut Io, now: Instant, may_sleep: bool) {
        let Some(router) = &mut self.router else { return };
        self.work_due = router.advance(&mut GroupNetwork { equipment: &mut self.equipment, io }, now, may_sleep);
        self.due = if router.take_new_link() { Some(now) } else { self.due };
        io.waiters.discarded.extend(router.discarded.drain(..).map(|loan| Box::new(loan) as _));
        self.topic.filter(|_| self.work_due == Some(now)).into_iter().for_each(|topic| io.waiters.wake(topic));
    }

    pub fn destroy_trials(&mut self, io: &mut Io, is_over: impl Fn(usize) -> bool) {
        self.trials.retain(|number, link| {
            // It fails only on a device that has gone, and taken the link with it.
            is_over(*number).then(|| link.destroy(io.device(self.equipment.devices[link.device()]))).is_none()
        });
    }

    /// Hands out completions. Returns how many the busiest CQ had.
    #[inline]
    fn poll(&mut self, io: &mut Io) -> usize {
        let (completions, mut most) = (&mut self.completions, 0);
        let devices = &mut GroupNetwork { equipment: &mut self.equipment, io };
        for at in 0..devices.equipment.domains.cqs.len() {
            let (index, cq) = devices.equipment.domains.cqs[at];
            for batch in 0..BATCHES {
                // The other devices must go on, to carry the news of this one. One that fails now proves no link.
                let polled = devices.device(index).poll_cq(cq, completions);
                let fail =
                    |error: &_| self.router.iter_mut().for_each(|it| it.links().fail_device(devices, index, *error));
                let count = polled.inspect_err(fail).unwrap_or(0);
                for completion in &completions[..count] {
                    self.router.iter_mut().for_each(|router| router.handle(devices, index, completion));
                    let is_its =
                        |link: &&mut RankLink| (link.device(), link.peer()) == (index, token(completion) as usize);
                    self.trials
                        .values_mut()
                        .filter(is_its)
                        .for_each(|link| link.channel_mut().handle(devices.device(index), completion));
                }
                most = most.max(batch * BATCH + count);
                if count < BATCH {
                    break;
                }
            }
        }
        most
    }
}

impl Driver for GroupDriver {
    fn run(&mut self, io: &mut Io, now: Instant) -> Option<Instant> {
        let had_fault = self.router.as_ref().is_some_and(|router| router.fault().is_some());
        // Neighbours that gave this process up may have exited without a word, and then they look dead in turn.
        if let Some(due) = self.due.filter(|due| *due <= now && !had_fault) {
            let recent = self.stop.filter(|(end, _)| now.since(*end) / 2 <= self.silence);
            self.stop = (now.since(due) >= self.silence / 2).then_some((now, now.since(due))).or(recent);
        }
        let count = self.poll(io);
        let mut has_news = count > 0;
        self.has_completions |= has_news;
        if let Some(router) = &mut self.router {
            while let Some(rank) = self.streams.next_suspect(!had_fault) {
                router.links().suspect(now, rank);
                self.due = Some(now);
            }
            let (network, may_sleep) =
                (&mut GroupNetwork { equipment: &mut self.equipment, io }, mem::take(&mut self.is_going_idle));
            let may_have_ended = may_sleep && mem::take(&mut self.has_completions);
            let is_due = self.due.is_some_and(|due| due <= now || may_have_ended);
            if is_due {
                self.due = router.progress(network, now);
                has_news |= self.due.is_none();
            }
            if has_news || is_due || router.is_polling() || self.work_due.is_some_and(|due| due <= now) {
                self.advance(io, now, may_sleep);
            }
            if self.router.as_ref().is_some_and(|router| router.fault().is_some()) {
                has_news |= !had_fault;
                self.ended.iter().for_each(|signal| signal.set());
            }
        }
        self.topic.filter(|_| has_news).into_iter().for_each(|topic| io.waiters.wake(topic));
        if count == BATCHES * BATCH { Some(now) } else { earliest(self.due, self.work_due) }
    }

    fn note_ready(&mut self, key: u64) {
        self.streams.ready.push(key);
    }

    fn arm(&mut self, io: &mut Io) {
        self.equipment.domains.cqs.iter().for_each(|(index, cq)| io.arm(self.equipment.devices[*index], *cq));
        self.is_going_idle = true;
    }

    /// A rank that exits without leaving has failed.
    fn has_debts(&mut self) -> bool {
        false
    }

    fn is_finished(&self) -> bool {
        self.topic.is_none()
    }

    fn close(mut self: Box<Self>, io: &mut Io) {
        self.destroy_trials(io, |_| true);
        if let Some(router) = &mut self.router {
            if router.is_closed() {
                self.streams.detach();
            }
            // A software device sends the ACK that a queue pair owes when it is destroyed.
            router.release(&mut GroupNetwork { equipment: &mut self.equipment, io });
            io.waiters.discarded.extend(router.discarded.drain(..).map(|loan| Box::new(loan) as _));
        }
        self.equipment.devices.iter().for_each(|device| io.release_device(*device));
    }
}
