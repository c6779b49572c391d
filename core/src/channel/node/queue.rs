//! Messages from `send` until their outcome is known.

use super::{Content, Event, Message};
use crate::channel::message::Milestone;
use crate::channel::{Channel, Label, Result, Ticket};
use crate::connect::{PeerId, Reason};
use crate::mem::{Arena, Footprint, Key, Slab};
use crate::verbs::Device;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Waiting,
    /// The channel has taken this many of its bytes.
    Begun(usize),
    InFlight(Ticket),
    Delivered,
    Failed {
        reason: Reason,
        may_have_arrived: bool,
    },
}

struct Queued<M> {
    message: M,
    peer: PeerId,
    progress: Progress,
    next: Option<Key>,
}

/// Messages in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Queue {
    /// The first and the last.
    ends: Option<(Key, Key)>,
    /// The first that is not wholly in frames.
    unsent: Option<Key>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.ends.is_none()
    }
}

pub(super) struct Messages<'s, M> {
    all: Slab<'s, Queued<M>>,
    /// Those whose outcome is yet to be reported.
    settled: Queue,
}

impl<'s, M> Messages<'s, M> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Slab::<Queued<M>>::footprint(capacity)
    }

    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        Self { all: Slab::new(arena, capacity, 1), settled: Queue::default() }
    }

    pub fn push(&mut self, queue: &mut Queue, peer: PeerId, message: M) -> core::result::Result<(), M> {
        let Some(key) = self.all.vacancy() else { return Err(message) };
        self.all.insert(key, Queued { message, peer, progress: Progress::Waiting, next: None });
        append(&mut self.all, queue, key);
        queue.unsent.get_or_insert(key);
        Ok(())
    }

    pub fn fail_all(&mut self, queue: &mut Queue, reason: Reason) {
        while let Some((first, _)) = queue.ends {
            let may_have_arrived = self.all[first].progress != Progress::Waiting;
            self.settle_first(queue, Progress::Failed { reason, may_have_arrived });
        }
        queue.unsent = None;
    }

    pub fn collect_receipts(&mut self, queue: &mut Queue, channel: &Channel) {
        while let Some((first, _)) = queue.ends
            && matches!(self.all[first].progress, Progress::InFlight(ticket) if channel.is_done(ticket) == Ok(true))
        {
            self.settle_first(queue, Progress::Delivered);
        }
    }

    fn settle_first(&mut self, queue: &mut Queue, outcome: Progress) {
        if let Some(key) = detach(&mut self.all, queue) {
            self.all[key].progress = outcome;
            append(&mut self.all, &mut self.settled, key);
        }
    }

    pub fn next_outcome(&mut self) -> Option<Event<M>> {
        let key = detach(&mut self.all, &mut self.settled)?;
        let Queued { message, peer, progress, .. } = self.all.remove(key)?;
        Some(match progress {
            Progress::Failed { reason, may_have_arrived } => Event::Failed { peer, message, reason, may_have_arrived },
            _ => Event::Delivered(peer, message),
        })
    }
}

impl<M: Message> Messages<'_, M> {
    /// Gives the channel as much as it has room for. `index` is that of `device`.
    pub fn pump(
        &mut self,
        queue: &mut Queue,
        channel: &mut Channel,
        device: &mut dyn Device,
        index: usize,
    ) -> Result<()> {
        channel.queues.wants_receipts = !queue.is_empty();
        while let Some(key) = queue.unsent {
            let Queued { message, progress, next, .. } = &mut self.all[key];
            let (content, tag) = (message.content(index), message.tag());
            if *progress == Progress::Waiting {
                let has_begun = match content {
                    Content::Bytes(bytes) => channel.begin(device, Label { length: bytes.len() as u64, tag })?,
                    Content::Registered(buffer) => channel.send_from(device, buffer, tag)?.is_some(),
                    Content::Rest(_) => true,
                };
                if !has_begun {
                    break;
                }
                *progress = Progress::Begun(0);
            }
            if let (Content::Bytes(bytes) | Content::Rest(bytes), Progress::Begun(taken)) = (content, &mut *progress)
                && *taken < bytes.len()
            {
                *taken += channel.write(device, &bytes[*taken..])?;
            }
            if channel.sender.awaited() > 0 || !channel.sender.is_free()? {
                break;
            }
            *progress = Progress::InFlight(Ticket(Milestone::FramesReleased(channel.queues.credits.data_sent)));
            queue.unsent = *next;
        }
        Ok(())
    }
}

fn append<M>(all: &mut Slab<'_, Queued<M>>, queue: &mut Queue, key: Key) {
    if let Some((_, last)) = queue.ends {
        all[last].next = Some(key);
    }
    queue.ends = Some((queue.ends.map_or(key, |(first, _)| first), key));
}

fn detach<M>(all: &mut Slab<'_, Queued<M>>, queue: &mut Queue) -> Option<Key> {
    let (first, last) = queue.ends?;
    queue.ends = all[first].next.take().map(|next| (next, last));
    Some(first)
}
