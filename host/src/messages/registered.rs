//! A connection's messages between registered buffers.

use verbcore_core::channel::{Buffer, Channel, Label};
use verbcore_core::verbs::Memory;

use super::Connection;
use super::site::Parcel;
use super::talk::{Talk, healthy};
use crate::{Context, Device, Mr, Result};

/// A send or a receive that goes on after its call. It means something only to the connection that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "its buffer is in use until it is complete"]
pub struct Transfer(Work);

/// Each direction completes in order, so a count stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Send(u64),
    Receive(u64),
}

/// Messages between registered buffers, which on RC are not copied. Any way of sending works with
/// any way of receiving.
impl Connection {
    /// The device, for the bytes of regions and to deregister them. Do not poll it or wait on it.
    pub fn context(&self) -> &Context {
        &self.waiter.running.devices()[self.device]
    }

    /// Registers memory for the calls below. The peer cannot read it until part of it is sent, and can then
    /// read all of it. On iWARP the peer can write it. Dropping the connection deregisters it.
    ///
    /// After a failure, [`Error::into_memory`](crate::Error::into_memory) gives the memory back.
    pub fn register(&self, memory: Memory) -> Result<Mr> {
        let mut place = Some(memory);
        let outcome = self.waiter.running.call(|engine| {
            let mr = engine.register(self.peer, &mut place)?;
            let Talk { regions, own_pd, .. } = engine.talks.entry(self.peer).or_default();
            *own_pd = engine.core.node().own_domain(self.peer);
            if regions.len() == regions.capacity() {
                regions.retain(|mr| self.context().region(*mr).is_ok());
            }
            regions.push(mr);
            Ok(mr)
        });
        outcome.map_err(|error| error.with_memory(place))
    }

    /// Sends a buffer as one message. Leave it alone until [`Connection::drain`] has succeeded.
    pub fn send_from(&self, buffer: Buffer) -> Result<()> {
        self.start_send(buffer, 0).map(drop)
    }

    /// Waits for the next message to be in `buffer`, and returns its length, or `None` at the end.
    ///
    /// After a timeout or a cancellation, leave the buffer alone and call again with the same one. The
    /// message counts as delivered only once a call has returned it.
    pub fn receive_into(&self, buffer: Buffer) -> Result<Option<usize>> {
        self.wait(|engine| {
            if let Some(length) = engine.take_filled(self.peer, buffer) {
                return Ok(Some(Some(length)));
            }
            let next =
                engine.with_inbox(self.peer, |inbox, channel, device| inbox.receive_into(channel, device, buffer));
            Ok(self.found(next?))
        })
    }

    /// Sends a buffer as one message, with a tag for the peer's [`Connection::peek`]. The transfer
    /// is complete when the peer's program has received it. It waits only as [`Connection::send`] does.
    pub fn start_send(&self, buffer: Buffer, tag: u64) -> Result<Transfer> {
        self.wait(|engine| {
            engine.check_source(self.peer, buffer)?;
            let queued = self.queue(engine, || Parcel::Registered(buffer, tag))?;
            let talk = engine.talks.entry(self.peer).or_default();
            Ok(queued.map(|()| Transfer(Work::Send(talk.delivered + u64::from(talk.messages)))))
        })
    }

    /// Waits for the next message to begin, and lets it go on into `buffer`. The next can be started
    /// before it is complete. `None` means the end.
    pub fn start_receive(&self, buffer: Buffer) -> Result<Option<(Label, Transfer)>> {
        let started = self.wait(|engine| {
            let next = engine.with_inbox(self.peer, |inbox, channel, device| {
                inbox.aim(channel, device, buffer, Channel::receive_into)
            });
            Ok(self.found(next?))
        });
        Ok(started?.map(|(label, count)| (label, Transfer(Work::Receive(count)))))
    }

    /// Waits until a transfer is complete, and its buffer is free. Those of one direction complete in order.
    pub fn complete(&self, transfer: Transfer) -> Result<()> {
        self.wait(|engine| {
            let is_complete = engine.talks.get(&self.peer).is_some_and(|talk| match transfer.0 {
                Work::Send(count) => talk.delivered >= count,
                Work::Receive(count) => talk.inbox.filled >= count,
            });
            if is_complete {
                return Ok(Some(()));
            }
            engine.with_channel(self.peer, |channel, _| healthy(channel).map(|()| None))
        })
    }
}
