//! Completions and events.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::task::Poll;

use verbcore_core::verbs::{self, Event};

use super::BlockingDrop;
use crate::context::take_completions;
use crate::{Completion, Cq, Device, Result};

/// A [`Context`](crate::Context) whose waits are futures. It has all of that one's verbs.
#[derive(Debug)]
pub struct Context(BlockingDrop<crate::Context>);

impl From<crate::Context> for Context {
    fn from(context: crate::Context) -> Self {
        Self(BlockingDrop(Some(context)))
    }
}

impl Clone for Context {
    fn clone(&self) -> Self {
        self.0.get().clone().into()
    }
}

impl Context {
    /// Stores the oldest completions once there is one, and returns how many.
    pub async fn completions(&self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        self.until(Some(cq), |device| take_completions(device, cq, completions)).await
    }

    /// The next asynchronous event.
    pub async fn event(&self) -> Result<Event> {
        self.until(None, |device| device.poll_event()).await
    }

    async fn until<T>(
        &self,
        cq: Option<Cq>,
        mut find: impl FnMut(&mut dyn Device) -> verbs::Result<Option<T>>,
    ) -> Result<T> {
        poll_fn(|task| {
            let mut state = self.reactor().lock()?;
            if let Some(found) = self.look(&mut state.io, cq, false, &mut find)? {
                return Poll::Ready(Ok(found));
            }
            // An RDMA device has needed none so far.
            self.reactor().start_thread(&mut state)?;
            state.io.waiters.add_task(self.topic(), task.waker());
            self.look(&mut state.io, cq, true, &mut find)?.map_or(Poll::Pending, |found| Poll::Ready(Ok(found)))
        })
        .await
    }
}

impl Deref for Context {
    type Target = crate::Context;

    fn deref(&self) -> &crate::Context {
        self.0.get()
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut crate::Context {
        self.0.get_mut()
    }
}
