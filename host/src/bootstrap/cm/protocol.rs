//! What the kernel's connection manager and our own have in common.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::{ConnectionId, Event};
use crate::{ConnectOptions, Device, Qp, Result};

/// What one side brings to a connection.
#[derive(Clone, Copy)]
pub(crate) struct Proposal<'a> {
    pub qp: Qp,
    pub data: &'a [u8],
    pub options: &'a ConnectOptions,
}

/// [`Manager`](super::Manager) describes the methods. None blocks.
pub(crate) trait Protocol: Send {
    fn address(&self) -> SocketAddr;
    fn connect(&mut self, device: &mut dyn Device, peer: SocketAddr, proposal: Proposal<'_>) -> Result<ConnectionId>;
    fn accept(&mut self, device: &mut dyn Device, id: ConnectionId, proposal: Proposal<'_>) -> Result<()>;
    fn reject(&mut self, device: &mut dyn Device, id: ConnectionId, reason: &[u8]) -> Result<()>;
    fn confirm(&mut self, id: ConnectionId) -> Option<Event>;
    fn disconnect(&mut self, device: &mut dyn Device, id: ConnectionId);
    fn poll(&mut self, device: &mut dyn Device) -> Result<Option<Event>>;
    fn time_left(&self) -> Option<Duration>;

    /// `None` if its messages are the device's packets.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Whether a message waits for `poll`.
    fn has_message(&mut self, device: &mut dyn Device) -> verbcore_core::verbs::Result<bool>;

    /// Disconnects all, unless dropping it does.
    fn shut_down(&mut self, _device: &mut dyn Device) {}

    /// Whether it may still have to repeat a DREQ.
    fn is_disconnecting(&self) -> bool {
        false
    }

    /// Why peers may be unable to reach this side.
    fn handicap(&self) -> Option<&str> {
        None
    }
}
