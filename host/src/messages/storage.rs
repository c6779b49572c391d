//! The core's node, in memory of its own.

use self_cell::{MutBorrow, self_cell};
use verbcore_core::channel::Channel;
use verbcore_core::channel::node::{Environment, Node, NodeConfig};
use verbcore_core::connect::PeerId;

use super::environment::Queued;
use crate::Result;
use crate::memory::Storage;

pub(crate) type CoreNode<'s> = Node<'s, Queued>;

self_cell!(
    struct Cell {
        owner: MutBorrow<Storage>,
        #[covariant]
        dependent: CoreNode,
    }
);

pub(crate) struct StoredNode(Cell);

impl StoredNode {
    pub fn new(config: &NodeConfig, environment: &mut dyn Environment) -> Result<Self> {
        let storage = MutBorrow::new(Storage::new(config.storage_size::<Queued>())?);
        Ok(Self(Cell::try_new(storage, |storage| Node::new(storage.borrow_mut().bytes(), config, environment))?))
    }

    pub fn node(&self) -> &CoreNode<'_> {
        self.0.borrow_dependent()
    }

    pub fn with<'a, T>(&'a mut self, work: impl for<'s> FnOnce(&'a mut CoreNode<'s>) -> T) -> T {
        self.0.with_dependent_mut(|_, node| work(node))
    }

    /// As [`Node::channel`].
    pub fn channel(&mut self, peer: PeerId) -> Option<(&mut Channel, usize)> {
        self.with(|node| node.channel(peer))
    }
}
