//! The core's node, in memory of its own.

#![allow(unsafe_code)]

use verbcore_core::channel::node::{Environment, Node, NodeConfig};
use verbcore_core::verbs::Memory;

use crate::{Result, allocate};

pub(super) struct StoredNode<M: 'static> {
    /// It must never be moved out of here, or it could outlive the block. It is dropped first,
    /// because it is declared first.
    pub node: Node<'static, M>,
    _block: Memory,
}

impl<M> StoredNode<M> {
    pub fn new(config: &NodeConfig, environment: &mut dyn Environment) -> Result<Self> {
        let block = allocate(config.storage_size::<M>())?;
        // SAFETY: `block` owns these bytes, which do not move with it. It is kept beside the node,
        // is never read again, and is dropped after it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(block.as_ptr().as_ptr().cast(), block.len()) };
        Ok(Self { node: Node::new(bytes, config, environment)?, _block: block })
    }
}
