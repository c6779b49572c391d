//! Messages and transfers to many peers.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use verbcore::transfer::{self, Audience};
use verbcore::verbs::Memory;
use verbcore::{Canceller, DEFAULT_PORT, internal};

use crate::arguments::{self, Address, Peer};
use crate::buffer::{Buffer, Use};
use crate::endpoint::{Endpoint, Handle};
use crate::error::name_of;
use crate::transfer::{Region, Request, Transfer};
use crate::wait::interruptible;

impl Handle for verbcore::Node {
    const NAME: &'static str = "node";

    fn canceller(&self) -> Canceller {
        self.canceller()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.set_timeout(timeout);
    }

    fn end(&mut self) -> verbcore::Result<()> {
        self.shut_down()
    }

    fn withdraw(&self, region: transfer::Region) -> verbcore::Result<Memory> {
        self.withdraw(region)
    }
}

/// Something that one of a node's peers has done.
#[pyclass(frozen, get_all, module = "verbcore")]
pub(crate) struct Event {
    /// `connected`, `disconnected`, `notice`, or `overflow` if so many were unread that some comings and goings are left out.
    kind: String,
    peer: Option<Peer>,
    notice: Option<Vec<u8>>,
    /// Why the peer has gone, as `Disconnected.cause` names it.
    cause: Option<String>,
}

impl From<transfer::Event> for Event {
    fn from(event: transfer::Event) -> Self {
        let bare = Self { kind: name_of(&event), peer: None, notice: None, cause: None };
        match event {
            transfer::Event::Connected(peer) => Self { peer: Some(Peer(peer)), ..bare },
            transfer::Event::Disconnected(peer, why) => {
                Self { peer: Some(Peer(peer)), cause: Some(name_of(why)), ..bare }
            }
            transfer::Event::Notice(peer, notice) => Self { peer: Some(Peer(peer)), notice: Some(notice), ..bare },
            _ => bare,
        }
    }
}

/// Listens on `address`, and reaches any number of peers, each connected on first use. Threads may share it.
#[pyclass(frozen, module = "verbcore")]
pub(crate) struct Node {
    endpoint: Arc<Endpoint<verbcore::Node>>,
    /// Where it listens, as `IP:PORT`.
    #[pyo3(get)]
    address: String,
    look_up_timeout: Duration,
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (address, identity, **options))]
    fn new(py: Python<'_>, address: Address, identity: Peer, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = arguments::options(options)?;
        let node = interruptible(py, || Ok(verbcore::Node::bind(&address.0, identity.0, &options)?))?;
        let (address, timeout) = (node.address().to_string(), options.timeout);
        Ok(Self { endpoint: Endpoint::new(node, timeout), address, look_up_timeout: timeout })
    }

    /// Says where a peer listens. Nothing is sent. A name stands for its first address.
    fn add_peer(&self, py: Python<'_>, peer: Peer, address: Address) -> PyResult<()> {
        self.endpoint.with(py, |node| {
            let addresses = internal::resolve(&address.0, DEFAULT_PORT, self.look_up_timeout)?;
            Ok(node.add_peer(peer.0, addresses[0])?)
        })
    }

    /// Disconnects a peer, and forgets it.
    fn remove_peer(&self, py: Python<'_>, peer: Peer) -> PyResult<()> {
        self.endpoint.with(py, |node| Ok(node.remove_peer(peer.0)?))
    }

    /// The peers that are connected now.
    fn connected_peers(&self, py: Python<'_>) -> PyResult<Vec<Peer>> {
        self.endpoint.with(py, |node| Ok(node.connected_peers()?.into_iter().map(Peer).collect()))
    }

    /// Sends a copy of a buffer's bytes as one message, to a peer that was added or that has called.
    fn send(&self, py: Python<'_>, peer: Peer, message: &Bound<'_, PyAny>) -> PyResult<()> {
        let message = Buffer::new(message, Use::During)?;
        self.endpoint.with(py, |node| Ok(node.send(peer.0, message.as_ref())?))
    }

    /// Waits for any peer's next message, of at most `limit` bytes, and returns the peer and the message.
    #[pyo3(signature = (limit=None))]
    fn receive(&self, py: Python<'_>, limit: Option<u64>) -> PyResult<(Peer, Vec<u8>)> {
        let (peer, message) = self.endpoint.with(py, |node| Ok(node.receive_at_most(limit.unwrap_or(u64::MAX))?))?;
        Ok((Peer(peer), message))
    }

    /// The same into the start of a buffer. It returns the peer, and the message's length in bytes.
    fn receive_into(&self, py: Python<'_>, buffer: &Bound<'_, PyAny>) -> PyResult<(Peer, usize)> {
        let mut buffer = Buffer::new(buffer, Use::During)?.writable()?;
        self.endpoint.with(py, |node| {
            let (peer, message) = node.receive_at_most(buffer.as_mut().len() as u64)?;
            Ok((Peer(peer), buffer.fill(&message)))
        })
    }

    /// Waits until the peers' programs have received all that was sent.
    fn drain(&self, py: Python<'_>) -> PyResult<()> {
        self.endpoint.with(py, |node| Ok(node.drain()?))
    }

    /// Makes a buffer a region, which all peers or `only` one may `read` or `write`. With neither it serves this
    /// side's own transfers.
    #[pyo3(signature = (buffer, *, read=false, write=false, only=None))]
    fn expose(&self, buffer: &Bound<'_, PyAny>, read: bool, write: bool, only: Option<Peer>) -> PyResult<Region> {
        let audience = only.map_or(Audience::All, |peer| Audience::Only(peer.0));
        Region::expose(&self.endpoint, buffer, (read, write), |node, source, access| {
            node.expose(source, access, audience)
        })
    }

    /// Starts to READ `pieces`, each `(local offset, remote offset, length)` in bytes, or else all of `remote`.
    #[pyo3(signature = (peer, local, remote, pieces=None, *, notice=None))]
    fn read(
        &self,
        py: Python<'_>,
        peer: Peer,
        local: &Region,
        remote: PyBackedBytes,
        pieces: Option<Bound<'_, PyAny>>,
        notice: Option<PyBackedBytes>,
    ) -> PyResult<Transfer> {
        let request = Request { is_write: false, local, remote, pieces, notice };
        request.start(py, &self.endpoint, |node, batch| node.start_transfer(peer.0, batch))
    }

    /// Starts to WRITE `pieces`, each `(local offset, remote offset, length)` in bytes, or else all of `local`.
    #[pyo3(signature = (peer, local, remote, pieces=None, *, notice=None))]
    fn write(
        &self,
        py: Python<'_>,
        peer: Peer,
        local: &Region,
        remote: PyBackedBytes,
        pieces: Option<Bound<'_, PyAny>>,
        notice: Option<PyBackedBytes>,
    ) -> PyResult<Transfer> {
        let request = Request { is_write: true, local, remote, pieces, notice };
        request.start(py, &self.endpoint, |node, batch| node.start_transfer(peer.0, batch))
    }

    /// Waits until a peer has come or gone, or one of its transfers has brought a notice.
    fn next_event(&self, py: Python<'_>) -> PyResult<Event> {
        self.endpoint.with(py, |node| Ok(node.next_event()?.into()))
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

    /// Waits up to a second for the peers to receive what is left. It raises if a message may not have arrived.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.endpoint.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _value: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        // A failure must not hide the exception that is on its way.
        self.close(kind.py()).or_else(|error| if kind.is_none() { Err(error) } else { Ok(()) })
    }
}
