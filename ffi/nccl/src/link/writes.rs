//! The WRITEs of one message. There is one, unless the message is longer than a device allows.
//!
//! The last has immediate data: the buffer's index in its receive, and above that how many units came before.

use verbcore::verbs::{Payload, Sge};
use verbcore::{RemoteAddress, SendRequest};

use super::clear_to_send::{MOST_PARTS, Target};

/// Each WRITE but the last has a multiple of it, so none ends inside a line of LL128.
const UNIT: u32 = 4096;
/// The id of a WRITE that is not its message's last.
pub(super) const PIECE: u64 = 1;

/// What is left to post.
pub(super) struct Writes {
    /// `None` for a message of no bytes.
    from: Option<Sge>,
    to: RemoteAddress,
    index: u32,
    done: u32,
}

impl Writes {
    pub fn new(from: Option<Sge>, to: &Target) -> Self {
        Self { from, to: to.remote, index: to.index, done: 0 }
    }

    /// The next request, and what is left after it.
    pub fn next(self, max_message: u32) -> (SendRequest<'static>, Option<Self>) {
        let Some(Sge { mr, offset, length }) = self.from.filter(|from| from.length > max_message.max(UNIT)) else {
            let request = SendRequest::write(0, self.from.map_or(Payload::EMPTY, Payload::One), self.to);
            return (request.with_immediate(self.done / UNIT * MOST_PARTS as u32 + self.index), None);
        };
        let piece = (max_message / UNIT).max(1) * UNIT;
        let from = Some(mr.slice(offset + piece as usize, length - piece));
        let rest = Self { from, to: self.to.plus(piece.into()), done: self.done + piece, ..self };
        (SendRequest::write(PIECE, mr.slice(offset, piece), self.to), Some(rest))
    }
}

/// The buffer's index and the message's length, from its last WRITE.
pub(super) fn arrival(immediate: u32, last_length: u32) -> Option<(u32, u32)> {
    let before = (immediate / MOST_PARTS as u32).checked_mul(UNIT)?;
    Some((immediate % MOST_PARTS as u32, before.checked_add(last_length)?))
}

#[cfg(test)]
mod tests {
    use verbcore::Mr;

    use super::*;

    #[test]
    fn the_last_write_tells_the_whole_length() {
        let target = Target { index: 5, remote: RemoteAddress::default(), capacity: 0, tag: 0 };
        for (length, max_message, expected) in
            [(1, 1 << 30, 1), (10_000, 10_000, 1), (10_001, 10_000, 2), (i32::MAX as u32, 8 << 20, 256)]
        {
            let (mut rest, mut requests) =
                (Some(Writes::new(Some(Mr::default().slice(3, length)), &target)), Vec::new());
            while let Some((request, left)) = rest.map(|rest| rest.next(max_message)) {
                requests.push(request);
                rest = left;
            }
            let lengths: Vec<_> = requests.iter().map(|request| request.payload.length() as u32).collect();
            assert_eq!(
                (lengths.len(), lengths.iter().sum(), lengths.iter().max() <= Some(&max_message)),
                (expected, length, true)
            );
            assert_eq!(arrival(requests[expected - 1].immediate.unwrap(), lengths[expected - 1]), Some((5, length)));
        }
        assert_eq!(arrival(u32::MAX, 0), None);
    }
}
