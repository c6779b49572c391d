//! The kernel's connection manager, on an RDMA device.

mod notices;
mod open;
mod queue_pair;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use verbcore_core::connect::Agreement;
use verbcore_core::connect::cm::Ending;
use verbcore_core::types::Name;
use verbcore_core::verbs::{self, Cause};
use verbcore_linux::cm::{CmError, Depths, RdmaCm};

use super::protocol::{Proposal, Protocol};
use super::{ACCEPT_DATA, ConnectionId, Ended, Event, REJECT_DATA, REQUEST_DATA};
use crate::fork::{CloseInChild, ForkGuard};
use crate::{ConnectOptions, Device, Error, Missing, Qp, Result, os};

/// The kernel's limit too.
const MOST_UNFINISHED: u16 = 1024;

struct Call {
    qp: Qp,
    options: ConnectOptions,
    data: Vec<u8>,
    /// Why the last attempt failed.
    setback: Ending,
}

enum Stage {
    /// The kernel has an attempt under way.
    Calling(Call),
    /// Between two attempts.
    Pausing(Call),
    Requested(Depths),
    Accepted(Agreement),
    Connected,
    /// The id stays, so that the kernel repeats its DREQ. For the program it is over.
    Closing,
}

struct Link {
    stage: Stage,
    peer: SocketAddr,
    /// Times count from the manager's epoch.
    give_up: Duration,
    timer: Option<Duration>,
}

pub(super) struct RdmaManager {
    _inherited: CloseInChild,
    kernel: RdmaCm,
    device: Name,
    address: SocketAddr,
    is_iwarp: bool,
    links: HashMap<ConnectionId, Link>,
    timers: BTreeSet<(Duration, u64)>,
    /// The requests that are not yet connected. Ids rise, so the first is the oldest.
    unfinished: BTreeSet<u64>,
    events: VecDeque<Event>,
    epoch: Instant,
    timeout: Duration,
    fork_guard: ForkGuard,
}

fn explain(error: CmError) -> Error {
    let missing = match error {
        CmError::Os { action, source } => return Error::io(action)(source),
        CmError::NoLibrary(_) => Missing::Library,
        CmError::NoPermission(_) => Missing::Permission,
        _ => Missing::Device,
    };
    Error::Unavailable { missing, explanation: error.to_string() }
}

fn check_data(action: &'static str, data: &[u8], room: usize) -> Result<()> {
    Ok(Cause::at_most("the private data's length", data.len() as u64, room as u64).map_err(verbs::Error::of(action))?)
}

/// iWARP alone does not pad private data.
fn padded(data: &[u8], room: usize) -> Vec<u8> {
    data.iter().copied().chain(std::iter::repeat(0)).take(room.max(data.len())).collect()
}

impl RdmaManager {
    /// A child shares the channel, and would take the parent's events.
    fn check_owner(&self) -> Result<()> {
        Ok(self.fork_guard.check()?)
    }

    /// Enters a stage, with a fresh deadline unless it is `Connected`.
    fn enter(&mut self, id: ConnectionId, peer: SocketAddr, stage: Stage) {
        self.take(id);
        let give_up = self.epoch.elapsed().saturating_add(self.timeout);
        let timer = (!matches!(stage, Stage::Connected)).then_some(give_up);
        self.put(id, Link { stage, peer, give_up, timer });
    }

    fn put(&mut self, id: ConnectionId, link: Link) {
        self.timers.extend(link.timer.map(|time| (time, id.to_bits())));
        if matches!(link.stage, Stage::Requested(_) | Stage::Accepted(_)) {
            self.unfinished.insert(id.to_bits());
        }
        self.links.insert(id, link);
    }

    fn take(&mut self, id: ConnectionId) -> Option<Link> {
        let link = self.links.remove(&id)?;
        self.timers.remove(&(link.timer.unwrap_or_default(), id.to_bits()));
        self.unfinished.remove(&id.to_bits());
        Some(link)
    }

    fn end(&mut self, id: ConnectionId, peer: SocketAddr, ending: Ending, data: &[u8]) {
        self.take(id);
        self.kernel.destroy(id);
        let ended = Ended::new(id, peer, ending, &padded(data, REJECT_DATA), self.timeout);
        self.events.push_back(Event::Ended(ended));
    }

    fn fail(&mut self, id: ConnectionId, error: Error) {
        self.take(id);
        self.kernel.destroy(id);
        self.events.push_back(Event::Ended(Ended { id, error, data: Vec::new() }));
    }

    fn waiting(&self, action: &'static str, id: ConnectionId) -> Result<(SocketAddr, Depths)> {
        self.check_owner()?;
        match self.links.get(&id) {
            Some(Link { stage: Stage::Requested(depths), peer, .. }) => Ok((*peer, *depths)),
            _ => Err(verbs::Error::new(action, Cause::Invalid("it has been answered already, or has ended")).into()),
        }
    }

    fn refuse(&mut self, id: ConnectionId, reason: &[u8]) -> Result<()> {
        check_data("reject a request", reason, REJECT_DATA)?;
        self.waiting("reject a request", id)?;
        // On iWARP only data tells a rejection from a port that nobody listens on. A failure means
        // that the caller has gone.
        _ = self.kernel.reject(id, &padded(reason, REJECT_DATA));
        self.take(id);
        self.kernel.destroy(id);
        Ok(())
    }

    fn hang_up(&mut self, id: ConnectionId) {
        self.events.retain(|event| event.id() != id);
        if self.check_owner().is_err() || self.refuse(id, &[]).is_ok() {
            return;
        }
        // The kernel disconnects only what is established.
        self.confirm(id);
        match self.take(id) {
            Some(link @ Link { stage: Stage::Closing, .. }) => self.put(id, link),
            Some(Link { stage: Stage::Accepted(_) | Stage::Connected, peer, .. })
                if self.kernel.disconnect(id).is_ok() =>
            {
                self.enter(id, peer, Stage::Closing);
            }
            Some(_) => self.kernel.destroy(id),
            None => {}
        }
    }

    fn start_attempt(&mut self, id: ConnectionId, peer: SocketAddr) -> Result<()> {
        let mut source = Some(self.address).filter(|own| !own.ip().is_unspecified());
        source.iter_mut().for_each(|source| source.set_port(0));
        self.kernel.resolve_address(id, source, peer, self.timeout).map_err(explain)
    }
}

impl Protocol for RdmaManager {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn connect(&mut self, device: &mut dyn Device, peer: SocketAddr, own: Proposal<'_>) -> Result<ConnectionId> {
        let Proposal { qp, data, options } = own;
        check_data("call a listener", data, REQUEST_DATA)?;
        queue_pair::check(device, qp)?;
        let id = self.kernel.new_id();
        self.start_attempt(id, peer).inspect_err(|_| self.kernel.destroy(id))?;
        let call = Call { qp, options: *options, data: data.to_vec(), setback: Ending::TimedOut };
        self.enter(id, peer, Stage::Calling(call));
        Ok(id)
    }

    fn accept(&mut self, device: &mut dyn Device, id: ConnectionId, own: Proposal<'_>) -> Result<()> {
        let Proposal { qp, data, options } = own;
        check_data("accept a request", data, ACCEPT_DATA)?;
        let (peer, allowed) = self.waiting("accept a request", id)?;
        queue_pair::check(device, qp)?;
        let agreement = self.set_up(device, id, qp, allowed, options)?;
        let depths = Depths { own: agreement.max_rd_atomic, peer: agreement.max_dest_rd_atomic };
        self.kernel.accept(id, &queue_pair::offer(device, own, depths)?).map_err(explain)?;
        self.enter(id, peer, Stage::Accepted(agreement));
        Ok(())
    }

    fn reject(&mut self, _device: &mut dyn Device, id: ConnectionId, reason: &[u8]) -> Result<()> {
        self.refuse(id, reason)
    }

    fn confirm(&mut self, id: ConnectionId) -> Option<Event> {
        if !self.is_iwarp && self.check_owner().is_ok() && matches!(self.links.get(&id)?.stage, Stage::Accepted(_)) {
            // It fails if the RTU has come meanwhile. Either way the kernel reports the connection.
            _ = self.kernel.confirm(id);
        }
        None
    }

    fn disconnect(&mut self, _device: &mut dyn Device, id: ConnectionId) {
        self.hang_up(id);
    }

    fn poll(&mut self, device: &mut dyn Device) -> Result<Option<Event>> {
        self.check_owner()?;
        while self.events.is_empty() {
            let now = self.epoch.elapsed();
            if let Some(notice) = self.kernel.poll().map_err(explain)? {
                self.handle_notice(device, notice)?;
            } else if let Some((_, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
                self.handle_timer(ConnectionId::from_bits(*id), now);
            } else {
                break;
            }
        }
        Ok(self.events.pop_front())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.kernel.descriptor())
    }

    fn time_left(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|(time, _)| time.saturating_sub(self.epoch.elapsed()));
        if self.events.is_empty() { timer } else { Some(Duration::ZERO) }
    }

    fn has_message(&mut self, _device: &mut dyn Device) -> verbs::Result<bool> {
        let mut channel = [os::readable(self.kernel.descriptor())];
        os::sleep_on(&mut channel, Duration::ZERO);
        Ok(!channel[0].revents().is_empty())
    }
}

/// Destroying an iWARP id would reset its stream, so each is closed in order first.
impl Drop for RdmaManager {
    fn drop(&mut self) {
        self.links.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.hang_up(id));
    }
}
