//! Lets a task await the device, on any executor.

use core::future::poll_fn;
use core::task::{Context, Poll};

use super::SoftDevice;

/// A driver or a link that can wake a task.
pub trait PollReceive {
    /// Ready while a frame waits. Otherwise the next one must wake the context's task, so register
    /// the waker before looking.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()>;
}

impl<T: PollReceive + ?Sized> PollReceive for &mut T {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        (**self).poll_receive(context)
    }
}

impl<L: PollReceive> SoftDevice<'_, L> {
    /// Ready while a frame waits, or there are packets to send.
    pub fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.engine.has_output() { Poll::Ready(()) } else { self.link.poll_receive(context) }
    }

    /// Waits until [`progress`](crate::verbs::Device::progress) has packets to move. The device has no clock, so
    /// race this against a timer for the deadline that `progress` gave. Dropping it loses nothing.
    ///
    /// It yields at least once, so that a busy device leaves other tasks their turns.
    pub async fn ready(&mut self) {
        let mut has_yielded = false;
        poll_fn(|context| {
            let readiness = self.poll_ready(context);
            if !core::mem::replace(&mut has_yielded, true) && readiness.is_ready() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            readiness
        })
        .await;
    }
}
