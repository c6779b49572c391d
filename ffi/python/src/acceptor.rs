//! The side that waits for connections.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use verbcore::Canceller;

use crate::arguments::{self, Address};
use crate::connection::Connection;
use crate::endpoint::{Endpoint, Handle};
use crate::wait::{interruptible, lock};

/// Threads take turns at accepting.
struct Shared(Mutex<verbcore::Acceptor>, Canceller);

impl Handle for Shared {
    const NAME: &'static str = "acceptor";

    fn canceller(&self) -> Canceller {
        self.1.clone()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.0.get_mut().set_timeout(timeout);
    }
}

/// Listens on `address` for connections. Port 0 takes any free one.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Acceptor {
    endpoint: Arc<Endpoint<Shared>>,
    /// Where it listens, as `IP:PORT`.
    #[pyo3(get)]
    address: String,
    /// The first timeout of each connection.
    first_timeout: Duration,
}

#[pymethods]
impl Acceptor {
    #[new]
    #[pyo3(signature = (address, **options))]
    fn new(py: Python<'_>, address: Address, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = arguments::options(options)?;
        let acceptor = interruptible(py, || Ok(verbcore::Acceptor::bind(&address.0, &options)?))?;
        let (address, canceller) = (acceptor.address().to_string(), acceptor.canceller());
        let endpoint = Endpoint::new(Shared(Mutex::new(acceptor), canceller), options.timeout);
        Ok(Self { endpoint, address, first_timeout: options.timeout })
    }

    /// Waits for a caller that has the same key.
    fn accept(&self, py: Python<'_>) -> PyResult<Connection> {
        self.endpoint.with(py, |shared| Ok(Connection::from_rust(lock(&shared.0)?.accept()?, self.first_timeout)))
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

    /// Stops listening. The connections that it has accepted go on.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.endpoint.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}
