//! One user's view of a Thunderbolt port.

mod objects;
mod queue;
mod steps;
mod traffic;
mod verbs;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;
use std::{fmt, io};

use queue::{CompletionQueue, QueuePair};
use verbcore_core::verbs::check::Grant;
use verbcore_core::verbs::{Cause, Completion, Device, DeviceInfo, Mr, ObjectKind};
use watch::Watch;

use crate::lease::{self, Lease};

/// The completion queues are this crate's own, and take memory only for what they hold.
const MAX_CQ_DEPTH: u32 = 1 << 20;
const POLL_BATCH: usize = 32;

/// Objects of one kind, by the bits of their handles.
type Table<T> = BTreeMap<u64, T>;

fn find<T>(table: &Table<T>, bits: u64, kind: ObjectKind) -> Result<&T, Cause> {
    table.get(&bits).ok_or(Cause::StaleHandle(kind))
}

fn find_mut<T>(table: &mut Table<T>, bits: u64, kind: ObjectKind) -> Result<&mut T, Cause> {
    table.get_mut(&bits).ok_or(Cause::StaleHandle(kind))
}

struct Region {
    grant: Grant,
    is_borrowed: bool,
}

/// A Thunderbolt port, which [`Library::open`](crate::Library::open) returns.
///
/// It asks of Apple's driver only what other programs are known to get from it, and does the rest itself:
///
/// - Protection domains and completion queues cost the driver nothing. Regions and queue pairs do.
/// - Depths count frames of 4 KiB. A send and its receive must span the same number of frames.
/// - Receives wait here until RTS. An unsignalled send is signalled, and its completion hidden.
/// - A queue pair connects once. One that fails, or is moved to ERR, is destroyed in the driver and flushed here.
/// - A region cannot be deregistered while any request names it.
/// - No descriptor announces a completion. Sleep no longer than [`Device::progress`] says, and poll again.
pub struct ThunderboltDevice {
    info: DeviceInfo,
    pds: BTreeSet<u64>,
    regions: Table<Region>,
    cqs: Table<CompletionQueue>,
    qps: Table<QueuePair>,
    watch: Watch,
    /// Kept between polls, so that an empty poll clears no memory.
    polled: [Completion; POLL_BATCH],
    silent: (UnixDatagram, UnixDatagram),
    lease: Lease,
}

impl ThunderboltDevice {
    pub(crate) fn new(lease: Lease) -> io::Result<Self> {
        let (mut info, watch) = {
            let hardware = lease.lock();
            (hardware.verbs.info(), Watch::new(hardware.is_plugged()))
        };
        let limits = &mut info.capabilities;
        (limits.max_pds, limits.max_cqs, limits.max_cq_depth) = (u32::MAX, u32::MAX, MAX_CQ_DEPTH);
        let (pds, regions, cqs, qps, polled) = Default::default();
        Ok(Self { info, pds, regions, cqs, qps, watch, polled, silent: UnixDatagram::pair()?, lease })
    }

    /// For a loop that sleeps on every device's descriptor. It is never readable, and closes on exec.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.silent.0.as_fd()
    }

    /// How long to sleep before the next poll: an eighth of the time that nothing has happened,
    /// from 20 µs to 5 ms.
    pub fn poll_interval(&self) -> Duration {
        self.watch.poll_interval()
    }
}

/// Queue pairs go first, as Apple's driver demands. What it refuses to destroy goes with the context.
impl Drop for ThunderboltDevice {
    fn drop(&mut self) {
        if lease::is_forked() {
            return;
        }
        let mut hardware = self.lease.lock();
        self.qps.values().filter_map(|qp| qp.wire.as_ref()).for_each(|wire| _ = hardware.destroy_wire(wire));
        self.regions.keys().for_each(|mr| _ = hardware.verbs.deregister(Mr::from_bits(*mr)));
    }
}

impl fmt::Debug for ThunderboltDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThunderboltDevice").field("name", &self.info.name).finish_non_exhaustive()
    }
}
