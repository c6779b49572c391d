//! The outgoing direction: cuts messages into frames.

use super::frame::Kind;
use super::work_queues::{Batch, Source, WorkQueues};
use super::{Buffer, ChannelError, Label, Result};
use crate::types::RemoteAddress;
use crate::verbs::Device;

/// The message that is being sent.
#[derive(Clone, Copy, Debug)]
struct Outgoing {
    /// What its next frame is.
    kind: Kind,
    left: u64,
    /// Where the rest is, unless the caller brings it.
    source: Option<Buffer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Open,
    Finishing,
    Finished,
}

#[derive(Debug, Default)]
pub(super) struct Sender {
    /// The size that both sides agreed on.
    pub frame_size: usize,
    /// How many messages are wholly in frames.
    pub messages_sent: u64,
    /// The bytes that are in frames, or that the peer may READ.
    pub bytes: u64,
    current: Option<Outgoing>,
    phase: Phase,
}

impl Sender {
    /// How many bytes the caller still has to write.
    pub fn awaited(&self) -> u64 {
        self.current.filter(|message| message.source.is_none()).map_or(0, |message| message.left)
    }

    /// Whether a new message can begin now. It is an error if waiting would not help.
    pub fn is_free(&self) -> Result<bool> {
        if self.phase != Phase::Open {
            return Err(ChannelError::Misuse("this direction was finished; send before calling finish"));
        }
        if self.awaited() > 0 {
            return Err(ChannelError::Misuse("a message is only partly written; write the rest first, or abort"));
        }
        Ok(self.current.is_none())
    }

    pub fn begin(&mut self, label: Label, source: Option<Buffer>) {
        self.current = Some(Outgoing { kind: Kind::Start(label), left: label.length, source });
    }

    /// The bytes of the longest message that `frames` frames hold.
    pub fn capacity(&self, frames: u32) -> usize {
        let each = self.frame_size.saturating_sub(Kind::More.header_size());
        let label = Kind::Start(Label::default()).header_size() - Kind::More.header_size();
        (frames as usize * each).saturating_sub(label)
    }

    /// The bytes that fill the next frames, of which there are about `size` bytes, and at least one.
    pub fn whole_frames(&self, size: usize) -> usize {
        let frames = (size / self.frame_size.max(1)).max(1);
        let first_header = self.current.map_or(Kind::Start(Label::default()), |message| message.kind).header_size();
        (frames * self.frame_size).saturating_sub(first_header + (frames - 1) * Kind::More.header_size())
    }

    /// How many of these bytes of a stream can all be sent now, as one message.
    pub fn fitting(&self, queues: &mut WorkQueues, length: usize) -> usize {
        let first = self.capacity(1);
        match queues.large.share(length.saturating_sub(first)) {
            Some(share) if queues.room() > 1 && queues.large.has_room(&queues.credits) => first + share,
            Some(_) if queues.credits.window > 1 => 0,
            _ => length.min(self.capacity(queues.room())),
        }
    }

    /// Sends as much of the current message as there is room for, and returns how much.
    pub fn write(&mut self, queues: &mut WorkQueues, device: &mut dyn Device, source: Source<'_>) -> Result<usize> {
        let (mut batch, mut done) = (Batch::new(), 0);
        while let Some(message) = &mut self.current
            && (done < source.len() || message.left == 0)
        {
            if queues.room() == 0 {
                // The device's statistics must show all that is on its way.
                queues.post(device, &mut batch)?;
                queues.lacks_room(device);
                break;
            }
            let large = queues.large.share(source.len() - done).filter(|_| message.kind == Kind::More);
            let length = large.unwrap_or((source.len() - done).min(self.frame_size - message.kind.header_size()));
            let is_last = length as u64 == message.left;
            if large.is_none() {
                queues.send_data(device, &mut batch, message.kind, source.part(done, length), is_last)?;
            } else if queues.large.has_room(&queues.credits) {
                source.part(done, length).copy_to(device, queues.large.next_payload())?;
                queues.send_data(device, &mut batch, Kind::Marker(length as u32), Source::NOTHING, is_last)?;
                queues.large.send(device, queues.credits.data_sent)?;
                queues.post(device, &mut batch)?;
            } else {
                break;
            }
            done += length;
            message.kind = Kind::More;
            message.left -= length as u64;
            message.source = message.source.map(|rest| rest.after(length));
            if is_last {
                self.current = None;
                self.messages_sent += 1;
            }
        }
        queues.post(device, &mut batch)?;
        self.bytes += done as u64;
        Ok(done)
    }

    /// There must be room, and no current message.
    pub fn request_rendezvous(
        &mut self,
        queues: &mut WorkQueues,
        device: &mut dyn Device,
        label: Label,
        at: RemoteAddress,
    ) -> Result<()> {
        (self.messages_sent, self.bytes) = (self.messages_sent + 1, self.bytes.wrapping_add(label.length));
        send_alone(queues, device, Kind::Rendezvous(label, at))
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.phase == Phase::Open {
            self.is_free()?;
            self.phase = Phase::Finishing;
        }
        Ok(())
    }

    pub fn has_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// Whether the peer has taken the end mark, and so all before it.
    pub fn is_delivered(&self, queues: &WorkQueues) -> bool {
        self.phase == Phase::Finished && queues.credits.data_returned == queues.credits.data_sent
    }

    /// Sends what waited only for room.
    pub fn pump(&mut self, queues: &mut WorkQueues, device: &mut dyn Device) -> Result<()> {
        if let Some(Outgoing { source, .. }) = self.current
            && self.awaited() == 0
        {
            self.write(queues, device, source.map_or(Source::NOTHING, Source::Region))?;
        }
        if self.phase == Phase::Finishing && self.current.is_none() && queues.room() > 0 {
            self.phase = Phase::Finished;
            send_alone(queues, device, Kind::End)?;
        }
        Ok(())
    }
}

fn send_alone(queues: &mut WorkQueues, device: &mut dyn Device, kind: Kind) -> Result<()> {
    let mut batch = Batch::new();
    queues.send_data(device, &mut batch, kind, Source::NOTHING, true)?;
    queues.post(device, &mut batch)
}
