//! What the caller chooses when it creates a connection manager.

use core::time::Duration;

use super::machine::Machine;
use super::qp1::Qp1;
use super::table::Table;
use crate::features::{CM_CONNECT, CM_LISTEN, require};
use crate::mem::InStorage;
use crate::types::ProcessSlot;
use crate::verbs::Cause;

/// The settings of a [`Manager`](super::Manager).
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Config {
    /// The port to listen on, in rdma_cm's TCP port space. By default none.
    pub port: Option<u16>,
    /// How many connections there can be, at most 2^20. One that has ended is remembered until
    /// `timeout` has passed or its place is needed.
    pub connections: u32,
    /// How many of them may be requests that are not yet connected. One more displaces the oldest,
    /// so set it to the number of queue pairs that you can spare. By default, all.
    pub backlog: u32,
    /// How many messages can wait each way: 4 by default. The device needs that many send slots,
    /// receive slots and address handles, and twice as many completions.
    pub depth: u32,
    /// The deadline of a call, and of each answer: 10 s by default.
    pub timeout: Duration,
    /// Random bytes, from which ids and first PSNs come. They must differ at each start, or a peer takes a new
    /// call for a repeat of an old one, and does not answer.
    pub seed: [u8; 16],
    /// Whether it reports every request and refusal, touches no queue pair, and reports the end of its own disconnects.
    #[doc(hidden)]
    pub is_manual: bool,
    /// The top byte of its ids, where processes share an address.
    #[doc(hidden)]
    pub process_slot: Option<ProcessSlot>,
}

impl Config {
    /// The default settings.
    pub const fn new(connections: u32, seed: [u8; 16]) -> Self {
        let (timeout, is_manual, process_slot) = (Duration::from_secs(10), false, None);
        Self { port: None, connections, backlog: connections, depth: 4, timeout, seed, is_manual, process_slot }
    }

    /// The bytes of storage that the table of connections needs, at any alignment.
    pub const fn storage_size(&self) -> usize {
        InStorage::<Machine>::footprint(Table::footprint(self.connections).and(Qp1::footprint(self.depth))).bytes()
    }

    /// The bytes of memory that it registers, for messages.
    pub const fn buffer_size(&self) -> usize {
        Qp1::buffer_size(self.depth)
    }

    pub(super) fn check(&self, storage: usize, buffers: usize) -> Result<(), Cause> {
        if self.connections == 0 || self.backlog == 0 || self.depth == 0 {
            return Err(Cause::Invalid("connections, backlog and depth must each be at least 1"));
        }
        require(
            CM_LISTEN || self.port.is_none(),
            Cause::Unsupported("listening without the cargo feature `cm-listen`"),
        )?;
        require(
            CM_LISTEN || CM_CONNECT,
            Cause::Unsupported("it without the cargo feature `cm-connect` or `cm-listen`"),
        )?;
        Cause::at_most("the limit on connections", self.connections, 1u32 << 20)?;
        Cause::at_most("the storage that the settings need", self.storage_size() as u64, storage as u64)?;
        Cause::at_most("the memory that the settings need", self.buffer_size() as u64, buffers as u64)
    }
}

/// It leaves the seed out, because every id comes from that.
impl core::fmt::Debug for Config {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Config")
            .field("port", &self.port)
            .field("connections", &self.connections)
            .finish_non_exhaustive()
    }
}
