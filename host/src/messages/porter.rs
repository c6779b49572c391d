//! A thread that connects the callers of a TCP port while the program does something else.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Connection;
use super::doorway::Doorway;
use crate::bell::Bell;
use crate::os::{self, Lineage};
use crate::{Error, Result};

/// With this many outcomes that nobody has taken, callers wait their turn.
const MOST_WAITING: usize = 16;

#[derive(Default)]
struct State {
    waiting: VecDeque<Result<Connection>>,
    last_refusal: Option<Error>,
    is_closing: bool,
}

struct Lobby {
    state: Mutex<State>,
    for_program: Bell,
    for_porter: Bell,
}

impl Lobby {
    /// Only a caller's own logger could have poisoned it.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut doorway: Doorway) {
        let (mut outcome, mut refusal) = (None, None);
        loop {
            let mut state = self.lock();
            self.for_porter.clear();
            if state.is_closing {
                return;
            }
            state.last_refusal = refusal.take().or(state.last_refusal.take());
            if let Some(outcome) = outcome.take() {
                state.waiting.push_back(outcome);
                self.for_program.ring();
            }
            let has_room = state.waiting.len() < MOST_WAITING;
            drop(state);
            let mut watched = if has_room { doorway.descriptors() } else { Vec::new() };
            watched.push(os::readable(self.for_porter.descriptor()));
            os::sleep_on(&mut watched, Duration::MAX);
            if has_room {
                outcome = doorway.poll(&mut refusal).transpose();
            }
        }
    }
}

pub(super) struct Porter {
    lobby: Arc<Lobby>,
    thread: Option<JoinHandle<()>>,
    lineage: Lineage,
}

impl Porter {
    pub fn start(doorway: Doorway) -> Result<Self> {
        let lobby = Arc::new(Lobby { state: Mutex::default(), for_program: Bell::new()?, for_porter: Bell::new()? });
        let served = lobby.clone();
        let thread =
            Some(os::spawn(move || served.serve(doorway)).map_err(Error::io("start a thread for the callers"))?);
        Ok(Self { lobby, thread, lineage: Lineage::current() })
    }

    /// It is readable while an outcome waits.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.lobby.for_program.descriptor()
    }

    /// As [`Doorway::poll`].
    pub fn poll(&self, last_refusal: &mut Option<Error>) -> Result<Option<Connection>> {
        self.lineage.check("accept a connection")?;
        let mut state = self.lobby.lock();
        *last_refusal = state.last_refusal.take().or(last_refusal.take());
        if state.waiting.len() == MOST_WAITING {
            self.lobby.for_porter.ring();
        }
        let outcome = state.waiting.pop_front();
        if state.waiting.is_empty() {
            self.lobby.for_program.clear();
        }
        outcome.transpose()
    }
}

impl Drop for Porter {
    fn drop(&mut self) {
        if self.lineage.has_forked() {
            // The thread does not exist in the child, and the connections are the parent's.
            return mem::forget((self.thread.take(), self.lobby.clone()));
        }
        let mut state = self.lobby.lock();
        state.is_closing = true;
        self.lobby.for_porter.ring();
        drop(state);
        drop(self.thread.take().map(JoinHandle::join));
    }
}
