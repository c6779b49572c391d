//! A group's operation that has been started.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use verbcore::internal::INTERRUPT_PERIOD;
use verbcore::{Error, group};

use crate::arguments::to_duration;
use crate::error::{Failure, Result};
use crate::wait::{detached, drop_without_gil, is_interrupted};

/// A [`group::Pending`] with any buffers.
pub(crate) trait Started: Send {
    fn wait_for(&mut self, patience: Duration) -> verbcore::Result<bool>;

    /// Waits, lets go of the buffers, and returns a receive's source.
    fn finish(self: Box<Self>) -> verbcore::Result<Option<usize>>;
}

impl<B: 'static> Started for group::Pending<B> {
    fn wait_for(&mut self, patience: Duration) -> verbcore::Result<bool> {
        self.wait_for(patience)
    }

    fn finish(self: Box<Self>) -> verbcore::Result<Option<usize>> {
        let source = self.source();
        self.wait().and(source)
    }
}

#[derive(Default)]
struct State {
    started: Option<Box<dyn Started>>,
    source: Option<usize>,
    /// Each later wait gives it again.
    failure: Option<Failure>,
}

impl State {
    fn wait_for(&mut self, patience: Duration) -> Result<bool> {
        if let Some(started) = self.started.take_if(|started| !matches!(started.wait_for(patience), Ok(false))) {
            match started.finish() {
                Ok(source) => self.source = source,
                Err(error) => self.failure = Some(error.into()),
            }
        }
        self.failure.clone().map_or(Ok(self.started.is_none()), Err)
    }
}

/// An operation that goes on while the program computes. It keeps its buffers until it has ended.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Pending(Mutex<State>);

impl Pending {
    pub fn new(started: Box<dyn Started>) -> Self {
        Self(Mutex::new(State { started: Some(started), ..State::default() }))
    }

    /// It waits in periods, because an interrupted wait of the group's own would end the group.
    fn wait_within(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            let patience = timeout.saturating_sub(start.elapsed()).min(INTERRUPT_PERIOD);
            if self.0.try_lock_for(patience).map_or(Ok(false), |mut state| state.wait_for(patience))? {
                return Ok(true);
            }
            if start.elapsed() >= timeout {
                return Ok(false);
            }
            if is_interrupted() {
                return Err(Error::Cancelled.into());
            }
        }
    }
}

#[pymethods]
impl Pending {
    /// Waits for its end, or for `timeout` seconds, and returns whether it has ended. After Ctrl-C it goes on.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let timeout = to_duration(timeout)?;
        detached(py, || self.wait_within(timeout))
    }

    /// Whether it has ended. It raises what `wait` would.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        self.wait(py, Some(0.0))
    }

    /// The rank whose send a receive has taken, once a wait has seen its end.
    #[getter]
    fn source(&self, py: Python<'_>) -> Option<usize> {
        py.detach(|| self.0.lock().source)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.get_mut().started.take().into_iter().for_each(drop_without_gil);
    }
}
