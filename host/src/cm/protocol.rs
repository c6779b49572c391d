//! What the kernel's connection manager and our own have in common.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::{ConnectionId, Event};
use crate::{Completion, ConnectOptions, Context, Cq, Qp, Result};

/// [`Manager`](super::Manager) describes the methods. Only `sleep` blocks.
pub(super) trait Protocol: Send {
    fn context(&self) -> &Context;
    fn address(&self) -> SocketAddr;
    fn connect(&mut self, peer: SocketAddr, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<ConnectionId>;
    fn accept(&mut self, id: ConnectionId, qp: Qp, data: &[u8], options: &ConnectOptions) -> Result<()>;
    fn reject(&mut self, id: ConnectionId, reason: &[u8]) -> Result<()>;
    fn confirm(&mut self, id: ConnectionId) -> Option<Event>;
    fn disconnect(&mut self, id: ConnectionId);
    fn poll(&mut self) -> Result<Option<Event>>;
    fn descriptor(&self) -> BorrowedFd<'_>;
    fn time_left(&self) -> Option<Duration>;

    /// Returns when `poll` may have work, when `cq` has completions, or after `timeout`.
    fn sleep(&mut self, cq: Option<Cq>, completions: &mut [Completion], timeout: Duration) -> Result<usize>;

    /// Why peers may be unable to reach this side.
    fn handicap(&self) -> Option<&str> {
        None
    }
}
