//! Regions, and one-sided transfers between them.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};
use verbcore::transfer::{self, Batch, Piece};
use verbcore::verbs::RegionSource;
use verbcore::{Access, Error};

use crate::arguments::to_duration;
use crate::buffer::{Buffer, Use};
use crate::endpoint::{Endpoint, Handle, Owner};
use crate::error::Failure;
use crate::wait::{drop_without_gil, interruptible};

/// A buffer that takes part in one-sided transfers, until it is withdrawn or its connection or node is closed.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Region {
    region: transfer::Region,
    owner: Arc<dyn Owner>,
}

impl Region {
    pub fn expose<H: Handle>(
        owner: &Arc<Endpoint<H>>,
        source: &Bound<'_, PyAny>,
        (read, write): (bool, bool),
        expose: impl FnOnce(&H, RegionSource, Access) -> verbcore::Result<transfer::Region> + Send,
    ) -> PyResult<Self> {
        let mut access = Access::empty();
        access.set(Access::REMOTE_READ, read);
        access.set(Access::REMOTE_WRITE, write);
        let buffer = Buffer::new(source, Use::Beyond)?;
        let buffer = if write { buffer.writable()?.0 } else { buffer };
        let region = owner.expose(source.py(), buffer, |handle, source| expose(handle, source, access))?;
        Ok(Self { region, owner: owner.clone() })
    }
}

#[pymethods]
impl Region {
    /// The 24 bytes by which a peer names it. Send them in any way.
    #[getter]
    fn description<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.region.to_bytes())
    }

    /// Its length in bytes.
    #[getter]
    fn nbytes(&self) -> u64 {
        self.region.length()
    }

    /// Ends it. Once this has returned, no peer and no device touches the buffer.
    fn withdraw(&self, py: Python<'_>) -> PyResult<()> {
        self.owner.withdraw(py, self.region)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.withdraw(py)
    }
}

/// The arguments of `read` and `write`.
pub(crate) struct Request<'a, 'py> {
    pub is_write: bool,
    pub local: &'a Region,
    pub remote: PyBackedBytes,
    pub pieces: Option<Bound<'py, PyAny>>,
    pub notice: Option<PyBackedBytes>,
}

impl Request<'_, '_> {
    pub fn start<H: Handle>(
        self,
        py: Python<'_>,
        owner: &Arc<Endpoint<H>>,
        start: impl FnOnce(&H, &Batch<'_>) -> verbcore::Result<transfer::Pending> + Send,
    ) -> PyResult<Transfer> {
        let (local, remote) = (self.local.region, transfer::Region::from_bytes(&self.remote).map_err(Failure::from)?);
        let to_piece = |[local, remote, length]: [u64; 3]| Piece { local, remote, length };
        let pieces = match self.pieces {
            Some(pieces) => pieces.try_iter()?.map(|piece| piece?.extract().map(to_piece)).collect::<PyResult<_>>()?,
            None => vec![to_piece([0, 0, if self.is_write { local } else { remote }.length()])],
        };
        let batch =
            if self.is_write { Batch::write(local, remote, &pieces) } else { Batch::read(local, remote, &pieces) };
        let batch = self.notice.as_deref().map_or(batch, |notice| batch.with_notice(notice));
        let pending = owner.with(py, |handle| Ok(start(handle, &batch)?))?;
        Ok(Transfer { pending: Some(pending), _owner: owner.clone() })
    }
}

/// A READ or a WRITE that has been started. It goes on if it is dropped.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Transfer {
    pending: Option<transfer::Pending>,
    _owner: Arc<dyn Owner>,
}

#[pymethods]
impl Transfer {
    /// Waits for its end, or for `timeout` seconds, and returns whether it has ended. After Ctrl-C it goes on.
    ///
    /// With no `timeout` it raises `Timeout` after that of its connection or node.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let timeout: Option<Duration> = timeout.map(|seconds| to_duration(Some(seconds))).transpose()?;
        let wait = |pending: &transfer::Pending| timeout.map_or_else(|| pending.wait(), |it| pending.wait_within(it));
        interruptible(py, || match self.pending.iter().try_for_each(wait) {
            Err(Error::Stalled { .. }) if timeout.is_some() => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        })
    }

    /// Whether it has ended. It raises what `wait` would.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        interruptible(py, || Ok(self.pending.as_ref().map_or(Ok(true), transfer::Pending::is_complete)?))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        drop_without_gil(self.pending.take());
    }
}
