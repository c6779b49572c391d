//! A group with one call that starts any operation. `verbcore.group` gives each a method.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use verbcore::group::{DeviceFile, Launch, Topology};
use verbcore::{Canceller, Listener};

use crate::arguments::{self, Address, choose, to_duration};
use crate::buffer::Use;
use crate::call::{Call, natural};
use crate::error::{Failure, Result};
use crate::pending::Pending;
use crate::wait::{drop_without_gil, interruptible, lock};

#[pyclass(frozen, module = "verbcore._native")]
pub(crate) struct Group {
    /// Only a split and the close hold it while they wait.
    group: Mutex<Option<verbcore::Group>>,
    canceller: Canceller,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    #[pyo3(get)]
    topology: String,
    #[pyo3(get)]
    description: String,
}

impl Group {
    fn new(group: verbcore::Group) -> Self {
        let (rank, size, topology) = (group.rank(), group.size(), group.topology().to_string());
        let (description, canceller) = (group.description().into(), group.canceller());
        Self { rank, size, topology, description, canceller, group: Mutex::new(Some(group)) }
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut verbcore::Group) -> verbcore::Result<T> + Send,
    ) -> PyResult<T> {
        interruptible(py, || Ok(work(lock(&self.group)?.as_mut().ok_or(Failure::Closed("group"))?)?))
    }

    /// Otherwise the other ranks would pair a call that was refused with this rank's next.
    fn unless_refused<T>(&self, py: Python<'_>, arguments: PyResult<T>) -> PyResult<T> {
        arguments.or_else(|error| self.end(py, verbcore::Group::refuse).and(Err(error)))
    }

    fn end(&self, py: Python<'_>, how: fn(&mut verbcore::Group)) -> PyResult<()> {
        interruptible(py, || lock(&self.group).map(|mut group| group.iter_mut().for_each(how)))
    }
}

fn launch(rank: Option<i64>, size: Option<i64>, coordinator: Option<Address>) -> Result<Launch> {
    if let Some(negative) = rank.into_iter().chain(size).find(|number| *number < 0) {
        return Err(Failure::Argument(format!("a rank or a size is {negative}, but must be 0 or more")));
    }
    let mut launch = match (rank.map(natural), size.map(natural), &coordinator) {
        (None, None, None) => Launch::from_env()?,
        (None, None, Some(Address(address))) => Launch::from_variables(|name| match name {
            "VERBCORE_COORDINATOR" => Some(address.into()),
            name => std::env::var_os(name),
        })?,
        (Some(rank), Some(size), _) if size == 1 || coordinator.is_some() => Launch::new(rank, size, "127.0.0.1"),
        _ => return Err(Failure::Argument("give rank, size and coordinator together, or use a launcher".into())),
    };
    coordinator.into_iter().for_each(|address| launch.coordinator = address.0);
    Ok(launch)
}

#[pymethods]
impl Group {
    #[staticmethod]
    #[pyo3(signature = (rank, size, coordinator, job, topology, device_file, announce, **options))]
    #[expect(clippy::too_many_arguments)]
    fn join(
        py: Python<'_>,
        rank: Option<i64>,
        size: Option<i64>,
        coordinator: Option<Address>,
        job: Option<String>,
        topology: Option<&str>,
        device_file: Option<PathBuf>,
        announce: Option<Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (mut launch, options) = (launch(rank, size, coordinator)?, arguments::options(options)?);
        launch.job = job.unwrap_or(launch.job);
        if let Some(name) = topology {
            launch.topology = Some(choose("topology", name, &[Topology::Mesh, Topology::Ring, Topology::Switched])?);
        }
        if let Some(path) = device_file {
            launch.devices = Some(DeviceFile::read(path).map_err(Failure::from)?);
        }
        let Some(announce) = announce.filter(|_| launch.rank == 0) else {
            return interruptible(py, || Ok(Self::new(verbcore::Group::join(&launch, &options)?)));
        };
        let listener = interruptible(py, || Ok(Listener::bind(&launch.coordinator, &options)?))?;
        announce.call1((listener.address().to_string(),))?;
        interruptible(py, || Ok(Self::new(verbcore::Group::lead(listener, &launch, &options)?)))
    }

    /// `is_awaited` promises that the caller waits at once, and aborts the group if that is interrupted.
    fn start(&self, call: &Bound<'_, PyAny>, is_awaited: bool) -> PyResult<Pending> {
        let (py, usage) = (call.py(), if is_awaited { Use::During } else { Use::Beyond });
        let request = self.unless_refused(py, call.extract::<Call<'_>>().and_then(|call| call.check(usage)))?;
        self.with(py, |group| request.start(group).map(Pending::new))
    }

    fn split(&self, py: Python<'_>, color: &Bound<'_, PyAny>, key: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let arguments = color.extract().and_then(|color| Ok((color, key.extract()?)));
        let (color, key) = self.unless_refused(py, arguments)?;
        self.with(py, |group| Ok(group.split(color, key)?.map(Self::new)))
    }

    fn subgroup(&self, py: Python<'_>, ranks: &Bound<'_, PyAny>) -> PyResult<Self> {
        let ranks: Vec<_> = self.unless_refused(py, ranks.extract::<Vec<i64>>())?.into_iter().map(natural).collect();
        self.with(py, |group| group.subgroup(&ranks).map(Self::new))
    }

    fn set_timeout(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<()> {
        let timeout = to_duration(seconds)?;
        self.with(py, |group| {
            group.set_timeout(timeout);
            Ok(())
        })
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        if self.group.is_locked() {
            self.canceller.cancel();
        }
        self.end(py, verbcore::Group::abort)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        interruptible(py, || {
            let mut group = lock(&self.group)?;
            Ok(group.take().map_or(Ok(()), verbcore::Group::close)?)
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        drop_without_gil(self.group.get_mut().take());
    }
}
