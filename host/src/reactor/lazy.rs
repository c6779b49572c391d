//! A reactor that exists only while it is used.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::{Reactor, Shared};
use crate::Result;

/// Gives its callers the same reactor, and keeps no descriptor open once they have all dropped it.
#[derive(Debug, Default)]
pub struct LazyReactor(Mutex<Weak<Shared>>);

impl LazyReactor {
    /// The one that is in use, or else a new one with a progress thread.
    pub fn get(&self) -> Result<Reactor> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let reactor = current.upgrade().map_or_else(Reactor::new, |shared| Ok(Reactor(shared)))?;
        *current = Arc::downgrade(&reactor.0);
        Ok(reactor)
    }
}
