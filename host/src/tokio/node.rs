//! Nodes.

use super::{BlockingDrop, blocking, until};
use crate::messages::node::{try_drain, try_send};
use crate::messages::one_sided::{try_next_event, try_withdraw};
use crate::transfer::engine::Owner;
use crate::transfer::{Batch, Event, Region};
use crate::verbs::Memory;
use crate::{Identity, Options, Result};

/// A [`Node`](crate::Node) whose waits are futures.
#[derive(Debug)]
pub struct Node(BlockingDrop<crate::Node>);

impl From<crate::Node> for Node {
    fn from(node: crate::Node) -> Self {
        Self(BlockingDrop(Some(node)))
    }
}

impl Node {
    /// As [`Node::bind`](crate::Node::bind).
    pub async fn bind(address: &str, identity: Identity, options: &Options) -> Result<Self> {
        let (address, options) = (address.to_owned(), options.clone());
        blocking(move || crate::Node::bind(&address, identity, &options).map(Self::from)).await
    }

    /// For the calls that do not wait, such as `address`, `add_peer`, `expose` and `start_transfer`.
    pub fn get_ref(&self) -> &crate::Node {
        self.0.get()
    }

    /// As [`Node::send`](crate::Node::send).
    pub async fn send(&self, to: Identity, message: &[u8]) -> Result<()> {
        until(&self.get_ref().node, try_send(to, message)?).await
    }

    /// The next message from any peer.
    pub async fn receive(&self) -> Result<(Identity, Vec<u8>)> {
        self.receive_at_most(u64::MAX).await
    }

    /// As [`Node::receive_at_most`](crate::Node::receive_at_most).
    pub async fn receive_at_most(&self, limit: u64) -> Result<(Identity, Vec<u8>)> {
        until(&self.get_ref().node, self.get_ref().try_receive(limit)).await
    }

    /// Done when the peers have received every message.
    pub async fn drain(&self) -> Result<()> {
        until(&self.get_ref().node, try_drain).await
    }

    /// [Starts](crate::Node::start_transfer) a transfer, and awaits it. It goes on if it is cancelled.
    pub async fn transfer(&self, peer: Identity, batch: &Batch<'_>) -> Result<()> {
        self.get_ref().start_transfer(peer, batch)?.await
    }

    /// As [`Node::withdraw`](crate::Node::withdraw). It goes on if it is cancelled, and the next call gets the memory.
    pub async fn withdraw(&self, region: Region) -> Result<Memory> {
        until(&self.get_ref().node, try_withdraw(Owner::Node, region)).await
    }

    /// As [`Node::next_event`](crate::Node::next_event).
    pub async fn next_event(&self) -> Result<Event> {
        until(&self.get_ref().node, try_next_event).await
    }

    /// As [`Node::close`](crate::Node::close). It goes on if it is cancelled.
    pub async fn close(mut self) -> Result<()> {
        let node = self.0.0.take();
        blocking(|| node.map_or(Ok(()), crate::Node::close)).await
    }
}
