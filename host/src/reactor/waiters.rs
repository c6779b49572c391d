//! Who waits for what, and who watches the descriptors for them.
//!
//! Each handle has a topic, on which threads, a descriptor and futures wait alike. One sleeping thread, the
//! leader, watches the descriptors. The others follow, each on its topic's condition variable.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use verbcore_core::types::Instant;

use super::spin_time::SpinTime;
use super::sync::{Condvar, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicId(usize);

#[derive(Default)]
pub(super) struct Topic {
    /// How often it has been woken.
    pub wakes: u64,
    pub followers: u32,
    pub changed: Arc<Condvar>,
    signal: Option<Arc<Signal>>,
    tasks: Vec<Waker>,
}

pub(super) struct Leader {
    pub topic: TopicId,
    pub wakes_at: Instant,
}

pub(crate) struct Waiters {
    topics: Slab<Topic>,
    /// The topics that have followers, once for each.
    pub(super) following: Vec<TopicId>,
    pub(super) leader: Option<Leader>,
    /// Wakes the leader.
    pub(super) alarm: Arc<Signal>,
    /// The newest wait that is awake. Only that one goes on spinning for as long as packets move.
    pub(super) spinner: Option<u64>,
    pub(super) last_wait: u64,
    pub(super) spin: SpinTime,
    /// Whether a follower will wake soon by itself, to see if it must lead.
    pub(super) has_standby: bool,
    /// They are woken after the lock is released, because waking a task may drop it.
    pub(super) due_tasks: Vec<Waker>,
    /// These are dropped then, because that is slow or runs the program's own code.
    pub discarded: Vec<Box<dyn Send>>,
    /// Whether any topic has been woken in this turn.
    pub(super) has_news: bool,
}

impl Waiters {
    pub fn new(alarm: Arc<Signal>) -> Self {
        Self {
            topics: Slab::new(),
            following: Vec::with_capacity(8),
            leader: None,
            alarm,
            spinner: None,
            last_wait: 0,
            spin: SpinTime::default(),
            has_standby: false,
            due_tasks: Vec::new(),
            discarded: Vec::new(),
            has_news: false,
        }
    }

    pub fn add_topic(&mut self) -> TopicId {
        TopicId(self.topics.insert(Topic::default()))
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.due_tasks.extend(self.topics.remove(topic.0).tasks);
    }

    #[inline]
    pub(super) fn topic(&mut self, topic: TopicId) -> &mut Topic {
        &mut self.topics[topic.0]
    }

    /// Tells all who wait on the topic that something has happened.
    #[inline(always)]
    pub fn wake(&mut self, id: TopicId) {
        self.has_news = true;
        let Some(topic) = self.topics.get_mut(id.0) else { return };
        if topic.signal.is_none() && topic.tasks.is_empty() && topic.followers == 0 && self.leader.is_none() {
            topic.wakes += 1;
        } else {
            self.wake_sleepers(id);
        }
    }

    #[inline(never)]
    fn wake_sleepers(&mut self, id: TopicId) {
        let topic = &mut self.topics[id.0];
        topic.signal.iter().for_each(|signal| signal.set());
        if !topic.tasks.is_empty() {
            self.due_tasks.append(&mut topic.tasks);
        }
        self.wake_threads(id);
    }

    /// The topic may be gone, or be another's by now.
    #[inline]
    pub fn wake_threads(&mut self, id: TopicId) {
        let Some(topic) = self.topics.get_mut(id.0) else { return };
        topic.wakes += 1;
        if topic.followers > 0 {
            topic.changed.notify_all();
        }
        if self.leader.as_ref().is_some_and(|leader| leader.topic == id) {
            self.wake_leader();
        }
    }

    #[inline]
    pub fn wake_leader(&mut self) {
        // Nothing can bring a time that has passed forward, so it is woken only once.
        if self.leader.as_mut().is_some_and(|leader| mem::take(&mut leader.wakes_at) != Instant::default()) {
            self.alarm.set();
        }
    }

    /// Each `wake` makes the signal readable.
    pub fn set_signal(&mut self, topic: TopicId, signal: Option<Arc<Signal>>) {
        self.topics[topic.0].signal = signal;
    }

    /// The next `wake` wakes the task.
    pub fn add_task(&mut self, topic: TopicId, task: &Waker) {
        let tasks = &mut self.topics[topic.0].tasks;
        if !tasks.iter().any(|known| known.will_wake(task)) {
            tasks.push(task.clone());
        }
    }

    #[inline]
    pub(super) fn has_work_for_unlock(&self) -> bool {
        !self.due_tasks.is_empty() || !self.discarded.is_empty()
    }

    /// Call it when a thread stops waiting. If nobody else turns the reactor, a follower takes over.
    #[inline]
    pub(super) fn hand_over(&mut self) {
        if let Some(topic) = self.following.last()
            && self.leader.is_none()
            && self.spinner.is_none()
            && !self.has_standby
        {
            self.topics[topic.0].changed.notify_one();
        }
    }
}
