//! The calls of a group.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbcore_core::group::{Shape, as_bytes, with_bytes_mut};

use super::handle::GroupHandle;
use super::meeting::{self, Wait};
use super::rendezvous::Rendezvous;
use super::{DataType, Element, Launch, Monitor, Operation, Reduction, Topology, setup};
use crate::{Canceller, Listener, Options, Reactor, Result, Statistics, logging};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// One rank of a job. All ranks make the same collective calls in the same order, and get the same bits.
///
/// A *block* is one rank's share of a buffer that has one for each rank, in their order. The calling
/// thread does an operation's work; between calls its [`Reactor`] keeps it alive.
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
    group: GroupHandle,
    shape: Shape,
    description: String,
    /// How long it waits to leave, until it has.
    close_timeout: Option<Duration>,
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
        Self::start(rendezvous, launch, options)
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
        Self::start(meeting::lead(listener, launch, options, wait)?, launch, options)
    }

    fn start(mut rendezvous: Rendezvous, launch: &Launch, options: &Options) -> Result<Self> {
        let connected = setup::connect(&mut rendezvous, launch, options);
        let (mut group, shape, description) = connected.inspect_err(|error| rendezvous.give_up(error))?;
        note!(Info, "{description}");
        group.handle.timeout = DEFAULT_TIMEOUT;
        Ok(Self { group, shape, description, close_timeout: Some(options.timeout) })
    }

    /// The reactor that keeps it alive between calls.
    pub fn reactor(&self) -> &Reactor {
        &self.group.handle.reactor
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

    /// The ranks that [`Group::send`] and [`Group::receive`] reach, lowest first.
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
        self.group.monitor()
    }

    /// How long an operation waits for live ranks while no byte moves: 10 minutes by default.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.group.handle.timeout = timeout;
    }

    /// With it, another thread can end an operation. That ends the group.
    pub fn canceller(&self) -> Canceller {
        self.group.handle.canceller()
    }

    /// For an event loop between operations. It is readable once the group has ended, as the next operation then says.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.group.descriptor()
    }

    /// Waits until every rank has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.run(Operation::Barrier, DataType::U8, None, &mut [])
    }

    /// Every rank's `output` gets the reduction of all inputs.
    pub fn all_reduce<T: Element>(&mut self, input: &[T], output: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::AllReduce(reduction), Some(input), output)
    }

    /// The same, in one buffer.
    pub fn all_reduce_in_place<T: Element>(&mut self, data: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::AllReduce(reduction), None, data)
    }

    /// `output` gets the reduction of this rank's block of all inputs.
    pub fn reduce_scatter<T: Element>(&mut self, input: &[T], output: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::ReduceScatter(reduction), Some(input), output)
    }

    /// The same, with the result in this rank's block. The other blocks do not change.
    pub fn reduce_scatter_in_place<T: Element>(&mut self, data: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::ReduceScatter(reduction), None, data)
    }

    /// Each rank's `input` becomes that rank's block of every `output`.
    pub fn all_gather<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.typed(Operation::AllGather, Some(input), output)
    }

    /// The same, with the input in this rank's block.
    pub fn all_gather_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        self.typed(Operation::AllGather, None, data)
    }

    /// Block `j` of rank `i`'s `input` becomes block `i` of rank `j`'s `output`.
    pub fn all_to_all<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.typed(Operation::AllToAll, Some(input), output)
    }

    /// The same, in one buffer.
    pub fn all_to_all_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        self.typed(Operation::AllToAll, None, data)
    }

    /// Every rank's `output` gets the root's `input`. The other ranks' inputs may be empty.
    pub fn broadcast<T: Element>(&mut self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Broadcast { root }, Some(input), output)
    }

    /// The same, in one buffer.
    pub fn broadcast_in_place<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Broadcast { root }, None, data)
    }

    /// Sends to a neighbour. It returns once that has called [`Group::receive`] with the same type and
    /// length, and all the bytes are on their way.
    pub fn send<T: Element>(&mut self, data: &[T], to: usize) -> Result<()> {
        self.typed(Operation::Send { to }, Some(data), &mut [])
    }

    /// Fills `data` with what a neighbour sends.
    pub fn receive<T: Element>(&mut self, data: &mut [T], from: usize) -> Result<()> {
        self.typed(Operation::Receive { from }, None, data)
    }

    /// Any operation, on bytes whose type is known only at run time. With no input it is in place.
    pub fn run(
        &mut self,
        operation: Operation,
        data_type: DataType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        self.group.run(operation, data_type, input, output)
    }

    /// Ends the group on every rank with [`Cause::Refused`](super::Cause::Refused), in place of an operation
    /// that this rank will not make. A binding calls it when it rejects an operation's arguments itself, or the
    /// other ranks would pair that operation with this rank's next.
    pub fn refuse(&mut self) {
        // It fails only in a forked child, which is no rank.
        _ = self.group.refuse();
    }

    fn typed<T: Element>(&mut self, operation: Operation, input: Option<&[T]>, output: &mut [T]) -> Result<()> {
        with_bytes_mut(output, |output| self.run(operation, T::DATA_TYPE, input.map(as_bytes), output))
    }

    /// Leaves the group. It succeeds when the neighbours have all that this rank sent, and does not wait
    /// for their programs. The other ranks can still send to each other.
    ///
    /// Where rank 0 relays the tcp link for them, it waits until they have left, or for the [timeout](Group::set_timeout).
    pub fn close(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        self.close_timeout.take().map_or(Ok(()), |timeout| self.group.leave(std::thread::panicking(), timeout))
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
