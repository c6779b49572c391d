//! Connections, nodes and completions as futures. It needs the cargo feature `tokio`.
//!
//! The [`Reactor`]'s one thread wakes the tasks. With no thread, run [`drive`] beside them.
//!
//! Every future is safe to cancel: one that is dropped has done all of its work or none. None has a timeout of its
//! own, but a dead peer ends it, and `connect` gives up after [`Options::timeout`](crate::Options::timeout). No drop blocks.

mod connection;
mod context;
mod node;

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::{self, Poll};
use std::time::Duration;

pub use connection::{Acceptor, Connection};
pub use context::Context;
pub use node::Node;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::messages::{Attempt, NodeHandle};
use crate::{Error, Reactor, Result};

/// Moves the packets of a reactor that has no thread, until it is dropped or fails.
pub async fn drive(reactor: Reactor) -> Result<Infallible> {
    let copy = reactor.descriptor()?.try_clone_to_owned().map_err(Error::io("watch the reactor"))?;
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
    #[allow(unsafe_code)]
    let watched = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) };
    let descriptor = watched.map_err(|error| Error::io("watch the reactor")(error.into()))?;
    loop {
        match reactor.progress()? {
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            left => {
                if let Ok(ready) = tokio::time::timeout(left.unwrap_or(Duration::MAX), descriptor.readable()).await {
                    ready.map_err(Error::io("watch the reactor"))?.clear_ready();
                }
            }
        }
    }
}

fn poll<T>(node: &NodeHandle, task: &task::Context<'_>, attempt: &mut impl Attempt<T>) -> Poll<Result<T>> {
    let mut state = node.handle.reactor.lock()?;
    if let Some(found) = node.attempt(&mut state, attempt)? {
        return Poll::Ready(Ok(found));
    }
    state.io.waiters.add_task(node.handle.topic, task.waker());
    // The driver has run since that look, and may have had news.
    node.attempt(&mut state, attempt).transpose().map_or(Poll::Pending, Poll::Ready)
}

async fn until<T>(node: &NodeHandle, mut attempt: impl Attempt<T>) -> Result<T> {
    poll_fn(|task| poll(node, task, &mut attempt)).await
}

/// A value whose drop may wait, and so is left to a thread that may.
#[derive(Debug)]
struct BlockingDrop<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> BlockingDrop<T> {
    fn get(&self) -> &T {
        self.0.as_ref().expect("it is there until it is dropped")
    }

    fn get_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is there until it is dropped")
    }
}

impl<T: Send + 'static> Drop for BlockingDrop<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(|| drop(value));
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::io("finish a blocking call")(error.into()))?
}
