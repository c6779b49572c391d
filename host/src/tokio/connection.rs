//! Connections and acceptors.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use verbcore_core::channel::{Abort, Channel};

use super::{blocking, poll, until};
use crate::bootstrap::address::numeric_address;
use crate::messages::Target;
use crate::messages::one_sided::try_withdraw;
use crate::transfer::{Batch, Region};
use crate::verbs::Memory;
use crate::{Options, Result};

/// A [`Connection`](crate::Connection) whose waits are futures. One task may send while another receives.
///
/// As a byte stream, `shutdown` ends this side's direction. To drop it before that is to abort it.
#[derive(Debug)]
pub struct Connection(crate::Connection);

impl From<crate::Connection> for Connection {
    fn from(mut connection: crate::Connection) -> Self {
        connection.node.handle.is_async = true;
        Self(connection)
    }
}

impl Connection {
    /// As [`Connection::connect`](crate::Connection::connect).
    pub async fn connect(address: &str, options: &Options) -> Result<Self> {
        let target = if numeric_address(address, 0).is_ok() {
            Target::resolve(address, options)?
        } else {
            let (address, options) = (address.to_owned(), options.clone());
            blocking(move || Target::resolve(&address, &options)).await?
        };
        let mut call = Self::from(crate::Connection::dial(target, options)?);
        let established = until(&call.0.node, call.0.try_establish()).await?;
        call.0.established = Some(established);
        Ok(call)
    }

    /// For the calls that do not wait, such as `peer_address`, `liveness`, `expose` and `finish`.
    pub fn get_ref(&self) -> &crate::Connection {
        &self.0
    }

    /// Sends a copy of `message`, once less than 4 MiB and 1,024 messages are undelivered.
    pub async fn send(&self, message: &[u8]) -> Result<()> {
        let turn = until(&self.0.node, self.0.begin_send(message)).await?;
        turn.map_or(Ok(()), |copy| self.0.send_long(message, copy, Duration::ZERO))
    }

    /// The next message. `None` means that the peer has finished, and all of it has come.
    pub async fn receive(&self) -> Result<Option<Vec<u8>>> {
        self.receive_at_most(u64::MAX).await
    }

    /// As [`Connection::receive_at_most`](crate::Connection::receive_at_most).
    pub async fn receive_at_most(&self, limit: u64) -> Result<Option<Vec<u8>>> {
        until(&self.0.node, self.0.try_receive(limit)).await
    }

    /// Done when the peer's program has received all that was sent or written.
    pub async fn drain(&self) -> Result<()> {
        until(&self.0.node, self.0.try_drain()).await
    }

    /// [Starts](crate::Connection::start_transfer) a transfer, and awaits it. It goes on if it is cancelled.
    pub async fn transfer(&self, batch: &Batch<'_>) -> Result<()> {
        self.0.start_transfer(batch)?.await
    }

    /// As [`Connection::withdraw`](crate::Connection::withdraw). It goes on if it is cancelled, and the next call gets the memory.
    pub async fn withdraw(&self, region: Region) -> Result<Memory> {
        until(&self.0.node, try_withdraw(self.0.owner(), region)).await
    }

    /// As [`Connection::next_notice`](crate::Connection::next_notice).
    pub async fn next_notice(&self) -> Result<Vec<u8>> {
        until(&self.0.node, self.0.try_next_notice()).await
    }

    /// As [`Connection::close`](crate::Connection::close). If it is cancelled, this side stays finished.
    pub async fn close(&self) -> Result<()> {
        self.0.finish()?;
        until(&self.0.node, self.0.try_close()).await
    }

    /// As [`Connection::abort_with_code`](crate::Connection::abort_with_code), but the reactor tells the peer afterwards.
    pub fn abort(&self, code: u16, reason: &str) {
        self.0.give_up(Abort::program(code, reason), Duration::ZERO);
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, task: &mut task::Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // A buffer that has no bytes yet must be zeroed first, and a long one would be so at each poll.
        const LONGEST: usize = 256 << 10;
        let room = into.initialize_unfilled_to(into.remaining().min(LONGEST));
        if !room.is_empty() {
            let count = ready!(poll(&self.0.node, task, &mut self.0.try_read(room)))?;
            into.advance(count.unwrap_or(0));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, task: &mut task::Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        poll(&self.0.node, task, &mut self.0.try_write(bytes)).map_err(Into::into)
    }

    fn poll_flush(self: Pin<&mut Self>, _task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Done when the end mark has left. If the connection is dropped then, its reactor has a second to deliver the rest.
    fn poll_shutdown(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        poll(&self.0.node, task, &mut self.0.try_finish(Channel::has_finished)).map_err(Into::into)
    }
}

/// An [`Acceptor`](crate::Acceptor) whose wait is a future.
#[derive(Debug)]
pub struct Acceptor(crate::Acceptor);

impl From<crate::Acceptor> for Acceptor {
    fn from(acceptor: crate::Acceptor) -> Self {
        Self(acceptor)
    }
}

impl Acceptor {
    /// As [`Acceptor::bind`](crate::Acceptor::bind).
    pub async fn bind(address: &str, options: &Options) -> Result<Self> {
        let (address, options) = (address.to_owned(), options.clone());
        blocking(move || crate::Acceptor::bind(&address, &options).map(Self)).await
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// The next peer with the job's key. After an error, call it again.
    pub async fn accept(&self) -> Result<Connection> {
        let handle = self.0.new_handle()?;
        let accepted = until(&self.0.node, self.0.try_accept(&handle)).await?;
        Ok(self.0.connection(handle, accepted).into())
    }
}
