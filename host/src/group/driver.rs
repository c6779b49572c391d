//! The core's group as one of a reactor's drivers.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use verbcore_core::channel::{ChannelOptions, Layout, token};
use verbcore_core::group::{self, Devices, Neighbour, RankLink};
use verbcore_core::types::Instant;

use super::streams::Streams;
use crate::reactor::{DeviceId, Driver, DriverId, Io, TopicId};
use crate::signal::Signal;
use crate::{Completion, Cq, Device, Pd, Result};

const BATCH: usize = 16;
/// The most batches that one run takes from one device.
const BATCHES: usize = 16;

pub(super) type Core = group::Group<Vec<Neighbour>, Vec<u8>>;

/// What the links on one device share.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub pd: Pd,
    pub cq: Cq,
    pub layout: Layout,
}

pub(super) struct GroupDevices<'a> {
    pub ids: &'a [DeviceId],
    pub io: &'a mut Io,
}

impl Devices for GroupDevices<'_> {
    #[inline]
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.io.device(self.ids[index])
    }
}

#[derive(Default)]
pub(super) struct GroupDriver {
    /// Monitors find it by this for as long as it lives.
    pub id: Option<Arc<DriverId>>,
    pub devices: Vec<DeviceId>,
    /// One is made when a link first needs it, because a device may have only a few.
    pub domains: BTreeMap<usize, Domain>,
    /// The links that are being tried, by their candidates' numbers, until there is a group.
    pub trials: BTreeMap<usize, RankLink>,
    pub core: Option<Core>,
    /// They are behind the lock because a forked child, which lacks their mappings, must not drop them.
    #[cfg(target_os = "linux")]
    pub slots: Option<super::slots::Slots>,
    pub streams: Streams,
    /// Room for a poll, which most turns would clear for nothing.
    pub completions: [Completion; BATCH],
    /// That of the handle, while it lives.
    pub topic: Option<TopicId>,
    /// It is set once there is a fault.
    pub ended: Option<Arc<Signal>>,
    /// When the core next needs `progress`.
    pub due: Option<Instant>,
    /// Whether a completion has come since, which may be a neighbour's end mark.
    pub has_completions: bool,
    /// Whether anything has happened since the operation last waited.
    pub may_advance: bool,
    /// Whether the operation has left its devices anything to transmit.
    pub may_have_posted: bool,
    /// Whether the next run may be the last before a sleep. Only that one looks for end marks.
    pub is_going_idle: bool,
    /// After this long, a silent rank is dead.
    pub silence: Duration,
    /// When this process last came back from a long stop, and how long that was.
    pub stop: Option<(Instant, Duration)>,
}

impl GroupDriver {
    /// `links` is the most that the device will have at once.
    pub fn domain(&mut self, io: &mut Io, index: usize, options: &ChannelOptions, links: usize) -> Result<Domain> {
        if let Some(domain) = self.domains.get(&index) {
            return Ok(*domain);
        }
        let device = io.device(self.devices[index]);
        let (layout, pd) = (Layout::best(options, &device.info().capabilities)?, device.create_pd()?);
        let cq = device.create_cq(layout.cq_depth().saturating_mul(links as u32));
        let cq = cq.inspect_err(|_| _ = device.destroy_pd(pd))?;
        Ok(*self.domains.entry(index).or_insert(Domain { pd, cq, layout }))
    }

    pub fn destroy_trials(&mut self, io: &mut Io, is_over: impl Fn(usize) -> bool) {
        self.trials.retain(|number, link| {
            // It fails only on a device that has gone, and taken the link with it.
            is_over(*number).then(|| link.destroy(io.device(self.devices[link.device()]))).is_none()
        });
    }

    /// Hands out completions. Returns how many the busiest device had.
    #[inline]
    fn poll(&mut self, io: &mut Io) -> usize {
        let (completions, mut most) = (&mut self.completions, 0);
        let devices = &mut GroupDevices { ids: &self.devices, io };
        for (&index, domain) in &self.domains {
            for batch in 0..BATCHES {
                // The other devices must go on, to carry the news of this one. One that fails now proves no link.
                let polled = devices.device(index).poll_cq(domain.cq, completions);
                let fail = |error: &_| self.core.iter_mut().for_each(|core| core.fail_device(devices, index, *error));
                let count = polled.inspect_err(fail).unwrap_or(0);
                for completion in &completions[..count] {
                    self.core.iter_mut().for_each(|core| core.handle(devices, index, completion));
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
        let had_fault = self.core.as_ref().is_some_and(|core| core.fault().is_some());
        // Neighbours that gave this process up may have exited without a word, and then they look dead in turn.
        if let Some(due) = self.due.filter(|due| *due <= now && !had_fault) {
            let recent = self.stop.filter(|(end, _)| now.since(*end) / 2 <= self.silence);
            self.stop = (now.since(due) >= self.silence / 2).then_some((now, now.since(due))).or(recent);
        }
        let count = self.poll(io);
        let mut has_news = count > 0;
        self.has_completions |= has_news;
        if let Some(core) = &mut self.core {
            while let Some(rank) = self.streams.next_suspect(!had_fault) {
                core.suspect(now, rank);
                self.due = Some(now);
            }
            let may_have_ended = mem::take(&mut self.is_going_idle) && mem::take(&mut self.has_completions);
            if self.due.is_some_and(|due| due <= now || may_have_ended) {
                self.due = core.progress(&mut GroupDevices { ids: &self.devices, io }, now);
                has_news |= self.due.is_none();
                self.may_advance = true;
            }
            if core.fault().is_some() {
                has_news |= !had_fault;
                self.ended.iter().for_each(|signal| signal.set());
            }
        }
        self.may_advance |= has_news;
        self.topic.filter(|_| has_news).into_iter().for_each(|topic| io.waiters.wake(topic));
        if count == BATCHES * BATCH { Some(now) } else { self.due }
    }

    fn note_ready(&mut self, key: u64) {
        self.streams.ready.push(key);
    }

    fn arm(&mut self, io: &mut Io) {
        self.domains.iter().for_each(|(index, domain)| io.arm(self.devices[*index], domain.cq));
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
        if let Some(core) = &mut self.core {
            if core.is_closed() {
                self.streams.detach();
            }
            // A software device sends the ACK that a queue pair owes when it is destroyed.
            _ = core.release(&mut GroupDevices { ids: &self.devices, io });
        }
        self.devices.iter().for_each(|device| io.release_device(*device));
    }
}
