//! Waits without the GIL, which a signal handler's exception ends.

use std::cell::{Cell, RefCell};

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use verbcore::internal::INTERRUPT_PERIOD;

use crate::error::{Failure, Result};

thread_local! {
    /// What a signal handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Whether a wait of this very thread is suspended below the present call, and so cannot end meanwhile.
pub fn is_in_signal_handler() -> bool {
    IS_IN_HANDLER.get()
}

fn run_signal_handlers(py: Python<'_>) -> PyResult<()> {
    let outer = IS_IN_HANDLER.replace(true);
    let outcome = py.check_signals();
    IS_IN_HANDLER.set(outer);
    outcome
}

pub fn is_interrupted() -> bool {
    if RAISED.with_borrow(Option::is_none) {
        RAISED.set(Python::try_attach(run_signal_handlers).and_then(PyResult::err));
    }
    RAISED.with_borrow(Option::is_some)
}

/// Releases the GIL for `work`, which calls [`is_interrupted`] itself.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(work);
    RAISED.take().map_or_else(|| outcome.map_err(|failure| failure.into_exception(py)), Err)
}

/// Releases the GIL for `work`, whose waits a signal can end.
pub fn interruptible<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    detached(py, || verbcore::interruptible(is_interrupted, work))
}

/// Waits for another thread's call, which has a deadline of its own. Call it without the GIL.
pub fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    loop {
        match mutex.try_lock_for(INTERRUPT_PERIOD) {
            Some(guard) => return Ok(guard),
            None if is_in_signal_handler() => return Err(Failure::Busy),
            None if is_interrupted() => return Err(verbcore::Error::Cancelled.into()),
            None => {}
        }
    }
}

/// Drops a handle, which may wait for its peers.
pub fn drop_without_gil<T: Send>(handle: T) {
    Python::try_attach(|py| {
        let dropped = interruptible(py, || {
            drop(handle);
            Ok(())
        });
        dropped.unwrap_or_else(|raised| raised.write_unraisable(py, None));
    });
}
