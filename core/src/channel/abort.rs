//! Why one side gave a channel up, as the last frame tells the other.

use crate::types::Name;

/// The bytes of a group's fault.
pub(crate) const FAULT_SIZE: usize = 21;
const CODE: usize = 2;
const MOST_WORDS: usize = 63;
/// The lengths that an abort's payload may have.
pub(super) const LENGTHS: core::ops::RangeInclusive<u32> = CODE as u32..=MOST_BYTES as u32;
const MOST_BYTES: usize = 2 * CODE + MOST_WORDS;

/// Why one side gave a channel up. Match on this, and never on its words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Abort {
    /// Its program aborted the channel.
    #[error("{words}")]
    Program {
        /// A number of the program's own, or 0.
        code: u16,
        /// For people.
        words: Name,
    },
    /// Its program dropped the connection without closing it.
    #[error("its program dropped the connection")]
    Dropped,
    /// Its node was told to disconnect.
    #[error("it was disconnected")]
    Disconnected,
    /// It took the other side for dead.
    #[error("its keep-alives were not answered in time")]
    KeepAlive,
    /// A frame did not reach it in order.
    #[error("a frame was lost, repeated or reordered on the way to it")]
    OutOfSequence,
    /// A large frame did not reach it whole.
    #[error("a large frame was lost or damaged")]
    LargeFrame,
    /// The other side broke the protocol.
    #[error("it got a frame that breaks the protocol")]
    Protocol,
    /// Its device refused a call.
    #[error("its device refused a call")]
    Device,
    /// Its group has ended, with the [`Fault`](crate::group::Fault) that these bytes hold.
    #[error("its group has ended")]
    GroupFault([u8; FAULT_SIZE]),
}

impl Abort {
    /// A program's abort, with the first 63 bytes of `words`.
    pub fn program(code: u16, words: &str) -> Self {
        Self::Program { code, words: Name::new(words) }
    }

    fn code(&self) -> u16 {
        match self {
            Self::Program { .. } => 1,
            Self::Dropped => 2,
            Self::Disconnected => 3,
            Self::KeepAlive => 4,
            Self::OutOfSequence => 5,
            Self::LargeFrame => 6,
            Self::Protocol => 7,
            Self::Device => 8,
            Self::GroupFault(_) => 9,
        }
    }

    pub(super) fn to_bytes(&self) -> heapless::Vec<u8, MOST_BYTES> {
        let mut bytes = heapless::Vec::from_array(self.code().to_be_bytes());
        match self {
            Self::Program { code, words } => bytes.extend(code.to_be_bytes().into_iter().chain(words.as_str().bytes())),
            Self::GroupFault(fault) => bytes.extend(*fault),
            _ => {}
        }
        bytes
    }

    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        let (code, rest) = payload.split_first_chunk()?;
        Some(match u16::from_be_bytes(*code) {
            1 => {
                let (code, words) = rest.split_first_chunk()?;
                Self::program(u16::from_be_bytes(*code), words.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
            }
            2 => Self::Dropped,
            3 => Self::Disconnected,
            4 => Self::KeepAlive,
            5 => Self::OutOfSequence,
            6 => Self::LargeFrame,
            7 => Self::Protocol,
            8 => Self::Device,
            9 => Self::GroupFault(rest.try_into().ok()?),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Abort::{self, *};
    use super::{FAULT_SIZE, LENGTHS};

    #[test]
    fn each_abort_has_its_number_and_comes_back_whole() {
        let (program, fault) = (Abort::program(0xabcd, &"x".repeat(100)), GroupFault([7; FAULT_SIZE]));
        let all = [program, Dropped, Disconnected, KeepAlive, OutOfSequence, LargeFrame, Protocol, Device, fault];
        for (abort, code) in all.into_iter().zip(1..) {
            let bytes = abort.to_bytes();
            assert!(bytes.starts_with(&[0, code]) && LENGTHS.contains(&(bytes.len() as u32)));
            assert_eq!(Abort::parse(&bytes), Some(abort));
        }
    }
}
