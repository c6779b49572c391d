//! What a request's id says, so that its completion needs no record.

use crate::verbs::Completion;

/// The token of the channel that a completion belongs to: the upper half of its id.
pub const fn token(completion: &Completion) -> u32 {
    (completion.id >> 32) as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    /// A receive into this slot.
    Receive(u8),
    Frame,
    /// An empty WRITE, whose ACK shows that the peer's device is alive.
    Probe,
    /// A READ into a bounce buffer.
    BounceRead,
    /// A READ into the reader's buffer.
    Read,
    /// The last such READ for the rendezvous request with this number.
    LastRead(u8),
}

/// Counts of frames in the send queue. They wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frames {
    pub data: u8,
    pub control: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RequestId {
    pub work: Work,
    /// The frames posted up to here. They are all done when a frame or a probe completes, signalled or not.
    pub posted: Frames,
}

impl RequestId {
    pub fn pack(self, token: u32) -> u64 {
        let (code, argument) = match self.work {
            Work::Receive(slot) => (1, slot),
            Work::Frame => (2, 0),
            Work::Probe => (3, 0),
            Work::BounceRead => (4, 0),
            Work::Read => (5, 0),
            Work::LastRead(number) => (6, number),
        };
        u64::from(token) << 32 | u64::from(u32::from_be_bytes([code, argument, self.posted.data, self.posted.control]))
    }

    pub fn unpack(id: u64) -> Option<Self> {
        let [code, argument, data, control] = (id as u32).to_be_bytes();
        let work = match code {
            1 => Work::Receive(argument),
            2 => Work::Frame,
            3 => Work::Probe,
            4 => Work::BounceRead,
            5 => Work::Read,
            6 => Work::LastRead(argument),
            _ => return None,
        };
        Some(Self { work, posted: Frames { data, control } })
    }
}
