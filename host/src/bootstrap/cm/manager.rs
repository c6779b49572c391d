//! The one interface to both connection managers.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::protocol::{Proposal, Protocol};
use super::{Connected, ConnectionId, Event, Request, open};
use crate::options::ConnectDefaults;
use crate::reactor::Target;
use crate::time::Deadline;
use crate::{Completion, ConnectOptions, Context, Cq, Error, Options, Qp, Result};

/// A device, and the connections of its RC queue pairs.
///
/// Only the methods whose names start with `wait` block. Each call and each answer has the deadline
/// [`Options::timeout`]. Keep polling or waiting while connections exist: that is what answers peers.
/// Dropping it disconnects them all.
pub struct Manager {
    protocol: Box<dyn Protocol>,
    context: Context,
    /// Events that a wait for something else passed over.
    passed: VecDeque<Event>,
    timeout: Duration,
    defaults: ConnectDefaults,
    linger: Duration,
}

impl Manager {
    /// Opens the device that has the address `HOST[:PORT]`, and listens there. It can call too.
    ///
    /// Port 0 means any. With [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) the device is an
    /// RDMA device if one has the address, and else the software device.
    pub fn bind(address: &str, default_port: u16, options: &Options) -> Result<Self> {
        let address = open::resolve(address, default_port, options)?;
        Self::new(open::listening(address, options)?, options)
    }

    /// Opens the device that reaches `HOST[:PORT]`, and returns that address for [`Manager::connect`].
    pub fn open_towards(address: &str, default_port: u16, options: &Options) -> Result<(Self, SocketAddr)> {
        let peer = open::resolve(address, default_port, options)?;
        Ok((Self::new(open::towards(peer, options)?, options)?, peer))
    }

    fn new((protocol, context): open::Opened, options: &Options) -> Result<Self> {
        if let Some(descriptor) = protocol.descriptor() {
            context.reactor().lock()?.io.watch(descriptor, Target::Topic(context.topic()), false)?;
        }
        let (timeout, linger, defaults) =
            (options.timeout, options.linger, options.connect_defaults(options.peer_timeout));
        Ok(Self { protocol, context, passed: VecDeque::new(), timeout, defaults, linger })
    }

    /// The device on which to create the queue pairs. Clone it to use it.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Its own address. The port is 0 unless it listens.
    pub fn address(&self) -> SocketAddr {
        self.protocol.address()
    }

    /// Starts a call for a queue pair in RESET, or in INIT with its receives posted, with at most
    /// [`REQUEST_DATA`](super::REQUEST_DATA) bytes.
    ///
    /// It goes on while nobody listens, so the two sides may start in either order.
    pub fn connect(&mut self, peer: SocketAddr, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<ConnectionId> {
        let options = &self.defaults.fill(options);
        self.protocol.connect(&mut self.context, peer, Proposal { qp, data, options })
    }

    /// Answers a request with such a queue pair, and at most [`ACCEPT_DATA`](super::ACCEPT_DATA) bytes.
    ///
    /// Send only once it is connected. After an error, `reject` or `disconnect` the request.
    pub fn accept(&mut self, id: ConnectionId, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<()> {
        let options = &self.defaults.fill(options);
        self.protocol.accept(&mut self.context, id, Proposal { qp, data, options })
    }

    /// Refuses a request, with at most [`REJECT_DATA`](super::REJECT_DATA) bytes. If they are text,
    /// the caller's error shows it. No event follows.
    pub fn reject(&mut self, id: ConnectionId, reason: &[u8]) -> Result<()> {
        self.protocol.reject(&mut self.context, id, reason)
    }

    /// Says that a message has arrived on an accepted queue pair. If the handshake's last message
    /// was lost, [`Event::Connected`] then comes without waiting for its repeat.
    pub fn confirm(&mut self, id: ConnectionId) {
        self.passed.extend(self.protocol.confirm(id));
    }

    /// Ends a connection, a call or a request, and tells the peer. No event follows, and a stale id
    /// is ignored. Let sends complete first, and destroy the queue pair afterwards.
    pub fn disconnect(&mut self, id: ConnectionId) {
        self.passed.retain(|event| event.id() != id);
        self.protocol.disconnect(&mut self.context, id);
    }

    /// Takes the next event, if there is one.
    pub fn poll(&mut self) -> Result<Option<Event>> {
        self.passed.pop_front().map_or_else(|| self.protocol.poll(&mut self.context), |event| Ok(Some(event)))
    }

    /// Waits for the next event, for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Event>> {
        self.wait_for(Deadline::after(timeout), |_| true)
    }

    /// Waits for an event or for completions on `cq`, for at most `timeout`. Returns how many
    /// completions it stored, or the event: never both.
    ///
    /// Completions that came before the peer's disconnect are returned before it.
    pub fn wait_with(
        &mut self,
        cq: Cq,
        completions: &mut [Completion],
        timeout: Duration,
    ) -> Result<(usize, Option<Event>)> {
        let deadline = Deadline::after(timeout);
        loop {
            // Even a queue that is never empty must leave the peers their answers.
            if self.passed.is_empty() {
                self.passed.extend(self.protocol.poll(&mut self.context)?);
            }
            let left = deadline.left().filter(|_| self.passed.is_empty());
            let count = self.sleep(Some(cq), completions, left.unwrap_or_default())?;
            if count > 0 {
                return Ok((count, None));
            }
            if left.is_none() {
                return Ok((0, self.poll()?));
            }
        }
    }

    /// Waits for the next request. Other events are kept for later.
    pub fn wait_request(&mut self) -> Result<Request> {
        let deadline = Deadline::after(self.timeout);
        match self.wait_for(deadline, |event| matches!(event, Event::Request(_)))? {
            Some(Event::Request(request)) => Ok(request),
            _ => Err(self.nobody_called()),
        }
    }

    /// Waits until a call or an accepted request is connected. Other events are kept for later.
    ///
    /// A caller may never finish, so a listener that is open to strangers uses [`Manager::wait`].
    pub fn wait_connected(&mut self, id: ConnectionId) -> Result<Connected> {
        // The connection's own deadline comes first, and has the better explanation.
        let deadline = Deadline::after(self.timeout.saturating_add(Duration::from_secs(1)));
        match self.wait_for(deadline, |event| event.id() == id && !matches!(event, Event::Request(_)))? {
            Some(Event::Connected(connection)) => Ok(connection),
            Some(Event::Ended(ended)) => Err(ended.error),
            _ => Err(deadline.missed("that connection is not being set up".into())),
        }
    }

    /// The error for a listener that has waited in vain. It says so if a stock peer could not have reached it.
    #[doc(hidden)]
    pub fn nobody_called(&self) -> Error {
        let cure = self.protocol.handicap().unwrap_or("start the other side, or check the address that it calls");
        Error::Timeout { after: self.timeout, reason: format!("nobody connected to {}; {cure}", self.address()) }
    }

    /// For an event loop: poll until there is no event when this is readable, and at [`Manager::deadline`].
    ///
    /// On the software device it is the context's own, so follow [`Context::descriptor`] too, with
    /// the progress thread off.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.protocol.descriptor().unwrap_or_else(|| self.context.descriptor())
    }

    /// When to poll again at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let left = if self.passed.is_empty() { self.protocol.time_left()? } else { Duration::ZERO };
        Instant::now().checked_add(left)
    }

    fn wait_for(&mut self, deadline: Deadline, is_wanted: impl Fn(&Event) -> bool) -> Result<Option<Event>> {
        if let Some(place) = self.passed.iter().position(&is_wanted) {
            return Ok(self.passed.remove(place));
        }
        loop {
            let left = deadline.left();
            match self.protocol.poll(&mut self.context)? {
                Some(event) if is_wanted(&event) => return Ok(Some(event)),
                Some(event) => self.pass_over(event),
                None => _ = self.sleep(None, &mut [], left.unwrap_or_default())?,
            }
            if left.is_none() {
                return Ok(None);
            }
        }
    }

    /// A request that ends before the program has seen it is forgotten, so strangers cannot fill the memory.
    fn pass_over(&mut self, event: Event) {
        let is_its_request = |passed: &Event| matches!(passed, Event::Request(request) if request.id == event.id());
        match self.passed.iter().position(is_its_request) {
            Some(place) => drop(self.passed.remove(place)),
            None => self.passed.push_back(event),
        }
    }

    fn sleep(&mut self, cq: Option<Cq>, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        let timeout = self.protocol.time_left().map_or(timeout, |left| left.min(timeout));
        let found = self.context.wait_for(timeout, cq, |device| {
            let count = cq.map_or(Ok(0), |cq| device.poll_cq(cq, completions))?;
            Ok((count > 0 || self.protocol.has_message(device)?).then_some(count))
        });
        Ok(found?.unwrap_or(0))
    }
}

/// It stays a moment, to repeat a DREQ that is lost.
impl Drop for Manager {
    fn drop(&mut self) {
        self.protocol.shut_down(&mut self.context);
        let deadline = Deadline::after(self.linger);
        while let Some(left) = deadline.left().filter(|_| self.protocol.is_disconnecting()) {
            if self.sleep(None, &mut [], left).and_then(|_| self.poll()).is_err() {
                break;
            }
        }
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("context", self.context()).field("address", &self.address()).finish()
    }
}
