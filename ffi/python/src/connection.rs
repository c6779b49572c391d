//! Messages and transfers to one peer.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use verbcore::verbs::Memory;
use verbcore::{Canceller, transfer};

use crate::arguments::{self, Address};
use crate::buffer::{Buffer, Use};
use crate::endpoint::{Endpoint, Handle};
use crate::transfer::{Region, Request, Transfer};
use crate::wait::interruptible;

impl Handle for verbcore::Connection {
    const NAME: &'static str = "connection";

    fn canceller(&self) -> Canceller {
        self.canceller()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.set_timeout(timeout);
    }

    fn end(&mut self) -> verbcore::Result<()> {
        self.abort("its program gave it up");
        Ok(())
    }

    fn withdraw(&self, region: transfer::Region) -> verbcore::Result<Memory> {
        self.withdraw(region)
    }
}

/// Ordered messages and one-sided transfers, to and from the `Acceptor` at `address`. Threads may share it.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Connection {
    endpoint: Arc<Endpoint<verbcore::Connection>>,
    /// The other side's `IP:PORT`, if the two met over TCP.
    #[pyo3(get)]
    peer_address: Option<String>,
}

impl Connection {
    pub fn from_rust(connection: verbcore::Connection, timeout: Duration) -> Self {
        let peer_address = connection.peer_address().map(|address| address.to_string());
        Self { endpoint: Endpoint::new(connection, timeout), peer_address }
    }
}

#[pymethods]
impl Connection {
    #[new]
    #[pyo3(signature = (address, **options))]
    fn new(py: Python<'_>, address: Address, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = arguments::options(options)?;
        interruptible(py, || Ok(Self::from_rust(verbcore::Connection::connect(&address.0, &options)?, options.timeout)))
    }

    /// Sends a buffer's bytes as one message. The buffer is free when this returns.
    fn send(&self, py: Python<'_>, message: &Bound<'_, PyAny>) -> PyResult<()> {
        let message = Buffer::new(message, Use::During)?;
        self.endpoint.with(py, |connection| Ok(connection.send(message.as_ref())?))
    }

    /// Waits for the next message, of at most `limit` bytes. `None` means that the peer has finished.
    #[pyo3(signature = (limit=None))]
    fn receive(&self, py: Python<'_>, limit: Option<u64>) -> PyResult<Option<Vec<u8>>> {
        self.endpoint.with(py, |connection| Ok(connection.receive_at_most(limit.unwrap_or(u64::MAX))?))
    }

    /// The same into the start of a buffer. It returns the message's length in bytes.
    fn receive_into(&self, py: Python<'_>, buffer: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        let mut buffer = Buffer::new(buffer, Use::During)?.writable()?;
        self.endpoint.with(py, |connection| {
            Ok(connection.receive_at_most(buffer.as_mut().len() as u64)?.map(|message| buffer.fill(&message)))
        })
    }

    /// Waits until the peer's program has received all that was sent.
    fn drain(&self, py: Python<'_>) -> PyResult<()> {
        self.endpoint.with(py, |connection| Ok(connection.drain()?))
    }

    /// Says that this side will send no more.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.endpoint.with(py, |connection| Ok(connection.finish()?))
    }

    /// Makes a buffer a region, which the peer may `read` or `write`. With neither it serves this side's own transfers.
    #[pyo3(signature = (buffer, *, read=false, write=false))]
    fn expose(&self, buffer: &Bound<'_, PyAny>, read: bool, write: bool) -> PyResult<Region> {
        Region::expose(&self.endpoint, buffer, (read, write), verbcore::Connection::expose)
    }

    /// Starts to READ `pieces`, each `(local offset, remote offset, length)` in bytes, or else all of `remote`.
    #[pyo3(signature = (local, remote, pieces=None, *, notice=None))]
    fn read(
        &self,
        py: Python<'_>,
        local: &Region,
        remote: PyBackedBytes,
        pieces: Option<Bound<'_, PyAny>>,
        notice: Option<PyBackedBytes>,
    ) -> PyResult<Transfer> {
        let request = Request { is_write: false, local, remote, pieces, notice };
        request.start(py, &self.endpoint, verbcore::Connection::start_transfer)
    }

    /// Starts to WRITE `pieces`, each `(local offset, remote offset, length)` in bytes, or else all of `local`.
    #[pyo3(signature = (local, remote, pieces=None, *, notice=None))]
    fn write(
        &self,
        py: Python<'_>,
        local: &Region,
        remote: PyBackedBytes,
        pieces: Option<Bound<'_, PyAny>>,
        notice: Option<PyBackedBytes>,
    ) -> PyResult<Transfer> {
        let request = Request { is_write: true, local, remote, pieces, notice };
        request.start(py, &self.endpoint, verbcore::Connection::start_transfer)
    }

    /// Waits for the notice of one of the peer's transfers.
    fn next_notice(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.endpoint.with(py, |connection| Ok(connection.next_notice()?))
    }

    /// How many seconds each call may wait. With 0 none waits, and with `None` each waits for as long as it takes.
    #[getter]
    fn timeout(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.endpoint.timeout(py)
    }

    #[setter]
    fn set_timeout(&self, seconds: Option<f64>) -> PyResult<()> {
        self.endpoint.set_timeout(seconds)
    }

    /// Finishes, and waits until the peer closes too. It raises unless each side has received all that the other sent.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.endpoint.is_closed() {
            return Ok(());
        }
        let closed = self.endpoint.with(py, |connection| Ok(connection.close()?));
        closed.and(self.endpoint.close(py))
    }

    /// Closes it at once. The peer's calls raise `Disconnected`, with the first 63 bytes of `reason`.
    #[pyo3(signature = (reason="its program gave it up"))]
    fn abort(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        if self.endpoint.is_closed() {
            return Ok(());
        }
        let told = self.endpoint.with(py, |connection| {
            connection.abort(reason);
            Ok(())
        });
        told.and(self.endpoint.close(py))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// After an exception it aborts, so that the peer cannot take what it got for the whole.
    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _value: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        if kind.is_none() { self.close(kind.py()) } else { self.abort(kind.py(), "its program raised an exception") }
    }
}
