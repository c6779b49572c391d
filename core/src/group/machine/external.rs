//! Collectives of a mesh whose bytes the host moves by itself, such as through shared memory.
//!
//! The host must show each rank the tags of all others before it finishes. The group still finds a rank that has
//! left or died, or that has made a call which uses the channels.

use super::Group;
use crate::group::neighbour::Stop;
use crate::group::{DataType, Devices, Neighbour, Operation, Result};

/// `at` is a neighbour's place among the neighbours.
impl<H: AsRef<[Neighbour]> + AsMut<[Neighbour]>, S: AsMut<[u8]>> Group<H, S> {
    /// In place of [`Group::start`]. Returns the tag that all ranks must have.
    #[inline]
    pub fn start_external(
        &mut self,
        devices: &mut dyn Devices,
        operation: Operation,
        data_type: DataType,
        lengths: (Option<usize>, usize),
    ) -> Result<u64> {
        self.begin(devices, operation, data_type, lengths).map(|plan| plan.tag(plan.call))
    }

    /// Says that a neighbour has not done its part, as seen after its completions were handled. Anything that
    /// it has sent on its channels then belongs to another call.
    #[inline]
    pub fn await_external(&mut self, devices: &mut dyn Devices, at: usize) -> Result<()> {
        self.check()?;
        let neighbour = &mut self.neighbours.as_mut()[at];
        self.running.iter_mut().for_each(|running| running.awaited = Some(neighbour.peer));
        neighbour.expect_nothing(devices).or_else(|stop| self.stop(devices, at, stop))
    }

    /// Ends the group on every rank, because a neighbour has this other tag.
    pub fn reject_external(&mut self, devices: &mut dyn Devices, at: usize, tag: u64) -> Result<()> {
        self.stop(devices, at, Stop::Mismatch(0, tag))
    }

    /// Gives a neighbour that may be asleep a completion.
    pub fn wake(&mut self, devices: &mut dyn Devices, at: usize) {
        let (channel, device) = self.neighbours.as_mut()[at].links[0].with_device(devices);
        channel.wake_peer(device);
    }

    /// Ends the operation, in which this rank has swapped its whole buffer with each neighbour.
    #[inline]
    pub fn finish_external(&mut self) -> Result<()> {
        let whole = self.running.take().map_or(0, |running| running.plan.whole);
        for neighbour in self.neighbours.as_mut() {
            neighbour.links[0].channel_mut().count_external(whole as u64);
        }
        self.check()
    }
}
