//! What a request's id says, so that its completion needs no record.

use super::Direction;
use crate::verbs::Completion;

/// The token of the channel that a completion belongs to: the upper half of its id.
pub const fn token(completion: &Completion) -> u32 {
    (completion.id >> 32) as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    /// A receive into this slot.
    Receive(u16),
    Frame,
    /// An empty WRITE, whose ACK shows that the peer's device is alive.
    Probe,
    /// A READ into a bounce buffer.
    BounceRead,
    /// A READ into the reader's buffer.
    Read,
    /// The last such READ for the rendezvous request with this number.
    LastRead(u8),
    /// Part of one of the owner's transfers.
    OneSided(Direction),
}

/// Counts of frames in the send queue. They wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frames {
    pub data: u16,
    pub control: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RequestId {
    pub work: Work,
    /// For a frame or a probe, the frames posted up to here. They are all done when it completes, signalled or not.
    pub posted: Frames,
}

impl RequestId {
    pub fn pack(self, token: u32) -> u64 {
        let (code, argument) = match self.work {
            Work::Receive(slot) => (1, slot),
            Work::Frame => (2, self.posted.data),
            Work::Probe => (3, self.posted.data),
            Work::BounceRead => (4, 0),
            Work::Read => (5, 0),
            Work::LastRead(number) => (6, number.into()),
            Work::OneSided(Direction::Read) => (7, 0),
            Work::OneSided(Direction::Write) => (8, 0),
        };
        let [high, low] = argument.to_be_bytes();
        u64::from(token) << 32 | u64::from(u32::from_be_bytes([code, high, low, self.posted.control]))
    }

    pub fn unpack(id: u64) -> Option<Self> {
        let [code, high, low, control] = (id as u32).to_be_bytes();
        let argument = u16::from_be_bytes([high, low]);
        let work = match code {
            1 => Work::Receive(argument),
            2 => Work::Frame,
            3 => Work::Probe,
            4 => Work::BounceRead,
            5 => Work::Read,
            6 => Work::LastRead(low),
            7 => Work::OneSided(Direction::Read),
            8 => Work::OneSided(Direction::Write),
            _ => return None,
        };
        Some(Self { work, posted: Frames { data: argument, control } })
    }
}
