//! Gives a node its device, its blocks of frames and the program's callbacks.

use core::fmt::Display;
use core::ptr;

use verbcore_core::channel::node::{BootstrapMessage, Environment};
use verbcore_core::connect::{Identity, PeerId};
use verbcore_core::verbs::{Device, Memory};

use super::config::verbcore_peer_table_config;
use crate::boundary::hooks::{self, VERBCORE_LOG_INFO};
use crate::boundary::text::line;
use crate::values::address::verbcore_identity;

pub struct TableEnvironment<'a> {
    pub device: &'a mut dyn Device,
    /// One place for each block. It is empty while a connection has the block.
    pub blocks: &'a mut [Option<Memory>],
    /// A C caller has vouched for its callbacks, until the table closes.
    pub config: &'a verbcore_peer_table_config,
}

impl Environment for TableEnvironment<'_> {
    fn device(&mut self, _index: usize) -> &mut dyn Device {
        self.device
    }

    fn allocate(&mut self, length: usize) -> Option<Memory> {
        self.blocks.iter_mut().find_map(|place| place.take_if(|block| block.len() >= length))
    }

    fn release(&mut self, memory: Memory) {
        if let Some(place) = self.blocks.iter_mut().find(|place| place.is_none()) {
            *place = Some(memory);
        }
    }

    fn send(&mut self, message: BootstrapMessage<'_>) {
        let to = message.to.map(|(_, identity)| verbcore_identity::from(identity));
        let (to, bytes) = (to.as_ref().map_or(ptr::null(), ptr::from_ref), message.bytes);
        // SAFETY: the callback is vouched for, and its arguments outlive it.
        self.config
            .send
            .into_iter()
            .for_each(|send| unsafe { send(self.config.context, to, bytes.as_ptr(), bytes.len()) });
    }

    fn admit(&mut self, caller: Identity) -> bool {
        // SAFETY: as for `send`.
        self.config.admit.is_none_or(|admit| unsafe { admit(self.config.context, &caller.into()) })
    }

    fn explain(&mut self, _peer: PeerId, words: &dyn Display) {
        hooks::log(VERBCORE_LOG_INFO, line(words));
    }
}
