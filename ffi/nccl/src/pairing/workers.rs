//! Threads for handshakes, because `connect` and `accept` must not block. None is left when there is no work.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use verbcore::internal::Thread;

use crate::failure::{Failure, Result, Status};
use crate::sync::lock;

/// A peer that is silent holds one of them until its timeout.
const MOST_THREADS: usize = 32;

type Job = Box<dyn FnOnce() + Send>;

/// Callers and listeners each need their own, or two ranks could fill theirs with calls to each other.
pub struct Workers(Mutex<State>);

struct State {
    jobs: VecDeque<Job>,
    threads: usize,
}

impl Workers {
    pub const fn new() -> Self {
        Self(Mutex::new(State { jobs: VecDeque::new(), threads: 0 }))
    }

    pub fn run(&'static self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut state = lock(&self.0);
        if state.threads < MOST_THREADS {
            match Thread::spawn(|| self.work()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => {
                    return Err(Failure::new(Status::SystemError, error).of("cannot start a thread"));
                }
                Err(_) => {}
            }
        }
        state.jobs.push_back(Box::new(job));
        Ok(())
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            // The panic's hook has logged it.
            _ = panic::catch_unwind(AssertUnwindSafe(job));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.0);
        let job = state.jobs.pop_front();
        state.threads -= usize::from(job.is_none());
        job
    }
}
