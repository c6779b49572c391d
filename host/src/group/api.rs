//! A group from its start to its end.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use verbcore_core::group::{Advance, Shape};

use super::blocking::Borrowed;
use super::handle::{GroupHandle, Member};
use super::meeting::{self, Wait};
use super::rendezvous::Rendezvous;
use super::router::{FAREWELL, WORLD};
use super::{Cause, Counts, DataType, Launch, Monitor, Operation, Topology, setup};
use crate::{Canceller, Listener, Options, Reactor, Result, Statistics, logging};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// One rank of a job. All ranks make the same collective calls in the same order, and get the same bits.
///
/// A *block* is one rank's share of a buffer that has one for each rank, in their order. A thread that waits
/// does the work of its operation; otherwise the thread of its [`Reactor`] does.
///
/// Any error ends the group, on every rank, with one [`Fault`](super::Fault). Dropping it is
/// [`Group::close`]. Do one of the two before the process exits, or others may lack its last bytes.
///
/// ```no_run
/// use verbcore::group::{Launch, Reduction};
/// use verbcore::{Group, Options};
///
/// let mut group = Group::join(&Launch::from_env()?, &Options::from_env()?)?;
/// let mut gradients = vec![group.rank() as f32; 1000];
/// group.all_reduce_in_place(&mut gradients, Reduction::Sum)?;
/// group.close()
/// # ?; Ok::<(), verbcore::Error>(())
/// ```
pub struct Group {
    /// It is shared with the groups that are split from it.
    pub(super) handle: Arc<GroupHandle>,
    pub(super) member: Member,
    pub(super) shape: Shape,
    pub(super) description: String,
    /// How long it waits to leave, until it has.
    pub(super) close_timeout: Option<Duration>,
}

impl Group {
    /// Meets the other ranks of its job, and connects to its neighbours.
    ///
    /// It waits [`Options::meeting_timeout`] for all to come, and logs for whom. Each later step waits at most
    /// [`Options::timeout`].
    pub fn join(launch: &Launch, options: &Options) -> Result<Self> {
        Self::join_reporting(launch, options, log_wait)
    }

    /// The same, but `report` gets the lines that say for whom this rank waits: after 5 s, and then every 30 s.
    pub fn join_reporting(launch: &Launch, options: &Options, mut report: impl FnMut(&str)) -> Result<Self> {
        logging::enable(options.log);
        let launch = &launch.completed()?;
        let mut wait = Wait::new(launch.rank, options.meeting_timeout(), &mut report);
        let rendezvous = match (launch.rank, launch.size) {
            (_, 1) => Rendezvous::new(Vec::new(), launch, options.address.ip(), options),
            (0, _) => meeting::lead(meeting::listen(launch, options, &mut wait)?, launch, options, wait)?,
            _ => meeting::follow(launch, options, wait)?,
        };
        Self::connect(rendezvous, launch, options)
    }

    /// [`Group::join`] for a rank 0 that already listens, such as on a port that the system chose.
    pub fn lead(listener: Listener, launch: &Launch, options: &Options) -> Result<Self> {
        let launch = &launch.completed()?;
        if launch.rank != 0 {
            let (value, expected) = (launch.rank.to_string(), "0 to lead a group");
            return Err(crate::Error::Setting { name: "the rank", value, expected });
        }
        let mut report = log_wait;
        let wait = Wait::new(0, options.meeting_timeout(), &mut report);
        Self::connect(meeting::lead(listener, launch, options, wait)?, launch, options)
    }

    fn connect(mut rendezvous: Rendezvous, launch: &Launch, options: &Options) -> Result<Self> {
        let connected = setup::connect(&mut rendezvous, launch, options);
        let (handle, shape, description) = connected.inspect_err(|error| rendezvous.give_up(error))?;
        note!(Info, "{description}");
        let member = Member { id: WORLD, timeout: DEFAULT_TIMEOUT };
        Ok(Self { handle: Arc::new(handle), member, shape, description, close_timeout: Some(options.timeout) })
    }

    /// The reactor that keeps it alive between calls.
    pub fn reactor(&self) -> &Reactor {
        &self.handle.handle.reactor
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.shape.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.shape.size()
    }

    /// How they are joined.
    pub fn topology(&self) -> Topology {
        self.shape.topology()
    }

    /// The ranks next to it, lowest first: all others in a mesh, and otherwise those beside it in the ring.
    pub fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.shape.neighbours()
    }

    /// Says to a person which rank this is, and which devices and links it uses.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// How each of its links is doing, with the rank that it leads to.
    pub fn statistics(&self) -> Result<Vec<(usize, Statistics)>> {
        self.monitor().statistics()
    }

    /// With it, another thread can read those while an operation is slow or stuck.
    pub fn monitor(&self) -> Monitor {
        self.handle.monitor()
    }

    /// How long an operation waits for live ranks while no byte moves: 10 minutes by default.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.member.timeout = timeout;
    }

    /// With it, another thread can end the wait for an operation. That ends the group, and all that share its links.
    pub fn canceller(&self) -> Canceller {
        self.handle.handle.canceller()
    }

    /// For an event loop between operations. It is readable once the group has ended, as the next operation then says.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.handle.descriptor()
    }

    /// Ends the group on every rank with [`Cause::Refused`], in place of an operation
    /// that this rank will not make. A binding calls it when it rejects an operation's arguments itself, or the
    /// other ranks would pair that operation with this rank's next.
    pub fn refuse(&mut self) {
        // It fails only in a forked child, which is no rank.
        _ = self.handle.end(Cause::Refused);
    }

    /// Ends the group on every rank with [`Cause::Cancelled`], and so every operation that has been started.
    pub fn abort(&mut self) {
        // It fails only in a forked child, which is no rank.
        _ = self.handle.end(Cause::Cancelled);
    }

    /// Leaves the group, once the operations that it has started have ended. It succeeds when the neighbours have all
    /// that this rank sent, and does not wait for their programs. The other ranks can still send to each other, unless
    /// this one would have to forward that.
    ///
    /// Groups that were [split](Group::split) from each other close their links with the last of them. Unless the
    /// ranks form a mesh, that waits until every rank has closed all of its own, with no timeout.
    ///
    /// Where rank 0 relays the tcp link for them, it waits until they have left, or for the [timeout](Group::set_timeout).
    pub fn close(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        let Some(timeout) = self.close_timeout.take() else { return Ok(()) };
        let (handle, member, mut seen) = (&self.handle, self.member, 0);
        if std::thread::panicking() {
            handle.end(Cause::Cancelled)?;
        }
        let finished = handle.drive(Member { timeout, ..member }, |router, _| {
            let (unfinished, moves) = router.links().check().map(|()| router.activity(member.id))?;
            let has_moved = std::mem::replace(&mut seen, moves) != moves;
            Ok(Some(if unfinished == 0 {
                Advance::Done
            } else if has_moved {
                Advance::Moved
            } else {
                Advance::Waiting
            }))
        });
        let (is_last, needs_farewell) =
            handle.with_router(|it, network| (it.close(network, member.id), it.needs_farewell()))?;
        finished?;
        if is_last && needs_farewell {
            let request = (Operation::Barrier, DataType::U8, Counts::default());
            // The others may work in their groups for hours. Those have timeouts of their own, and a dead rank is a fault.
            let farewell = Member { id: FAREWELL, timeout: Duration::MAX };
            handle.run(farewell, [Borrowed { request, input: None, output: &mut [] }])?;
        }
        if is_last { handle.leave(member, timeout) } else { Ok(()) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The other ranks have been told of any failure.
        _ = self.leave();
    }
}

fn log_wait(line: &str) {
    note!(Warn, "{line}");
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
