//! The messages of the transfer protocol, which docs/protocols/transfers.md describes.

use verbcore_core::channel::Direction;

use crate::transfer::region::RegionId;
use crate::{Access, RemoteAddress};

/// What the peer has sent against the protocol. It completes "the peer sent ...".
pub(super) type Violation = &'static str;

/// A rail's number, as this side sees it. Those that it has offered are positive, and the peer's are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RailId(pub i32);

impl RailId {
    /// The connection's own channel.
    pub const MAIN: Self = Self(0);

    pub const fn is_ours(self) -> bool {
        self.0 > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NoRegion,
    CannotRegister,
    DeviceMemory,
}

/// What the owner says of its region, for one rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub start: RemoteAddress,
    pub length: u64,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// Asks for a region's key.
    Open(RegionId, RailId),
    Grant(RegionId, RailId, Key),
    Refuse(RegionId, RailId, Refusal),
    /// The owner wants all keys of a region back.
    Revoke(RegionId),
    /// No request with those keys is outstanding, and none will follow.
    Release(RegionId),
    /// With the rails that have carried its WRITEs.
    Notice(Vec<RailId>, Vec<u8>),
    /// The oldest notice is among the program's events.
    Heard,
    /// Stands for a READ or a WRITE of so many bytes at an offset, where the sideband must carry them.
    Copy(Direction, RegionId, u64, u32),
    /// The bytes of the oldest such WRITE are in place.
    Stored,
    AskPorts,
    Ports(Vec<u8>),
    /// The bytes of the handshake's answer: the port that the other side is to use, and this side's queue pair.
    Offer(RailId, Vec<u8>),
    /// Those of the handshake's offer.
    Accept(RailId, Vec<u8>),
    /// This side has no queue pair for that rail any more.
    Close(RailId),
    /// This side has lost the connection, and none of its transfers is left.
    Finish,
}

const REFUSALS: [Refusal; 3] = [Refusal::NoRegion, Refusal::CannotRegister, Refusal::DeviceMemory];
pub(super) const DIRECTIONS: [Direction; 2] = [Direction::Read, Direction::Write];

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn region(&mut self) -> Option<RegionId> {
        self.long().map(RegionId)
    }

    /// The sender's rails are the other side's here.
    fn rail(&mut self) -> Option<RailId> {
        i32::from_be_bytes(self.take()?).checked_neg().map(RailId)
    }

    fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0).to_vec()
    }
}

impl Message {
    /// Passes its bytes to `put`, in pieces.
    pub fn emit(&self, mut put: impl FnMut(&[u8])) {
        let (code, region, rail) = match *self {
            Self::Open(region, rail) => (1, Some(region), Some(rail)),
            Self::Grant(region, rail, _) => (2, Some(region), Some(rail)),
            Self::Refuse(region, rail, _) => (3, Some(region), Some(rail)),
            Self::Revoke(region) => (4, Some(region), None),
            Self::Release(region) => (5, Some(region), None),
            Self::Notice(..) => (6, None, None),
            Self::Heard => (7, None, None),
            Self::Copy(_, region, ..) => (8, Some(region), None),
            Self::Stored => (9, None, None),
            Self::AskPorts => (10, None, None),
            Self::Ports(_) => (11, None, None),
            Self::Offer(rail, _) => (12, None, Some(rail)),
            Self::Accept(rail, _) => (13, None, Some(rail)),
            Self::Close(rail) => (14, None, Some(rail)),
            Self::Finish => (15, None, None),
        };
        put(&[code]);
        region.into_iter().for_each(|region| put(&region.0.to_be_bytes()));
        rail.into_iter().for_each(|rail| put(&rail.0.to_be_bytes()));
        match self {
            Self::Grant(.., Key { start, length, access }) => {
                put(&start.to_bytes());
                put(&length.to_be_bytes());
                put(&[access.bits() as u8]);
            }
            Self::Refuse(.., refusal) => put(&[*refusal as u8]),
            Self::Notice(rails, bytes) => {
                put(&[rails.len() as u8]);
                rails.iter().for_each(|rail| put(&rail.0.to_be_bytes()));
                put(bytes);
            }
            Self::Copy(direction, _, offset, length) => {
                put(&[*direction as u8]);
                put(&offset.to_be_bytes());
                put(&length.to_be_bytes());
            }
            Self::Ports(bytes) | Self::Offer(_, bytes) | Self::Accept(_, bytes) => put(bytes),
            _ => {}
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let its = &mut Fields(bytes);
        let message = match its.byte()? {
            1 => Self::Open(its.region()?, its.rail()?),
            2 => {
                let (region, rail, start) =
                    (its.region()?, its.rail()?, RemoteAddress::from_bytes(&its.take::<12>()?)?);
                let (length, access) = (its.long()?, Access::from_bits_truncate(its.byte()?.into()));
                Self::Grant(region, rail, Key { start, length, access })
            }
            3 => Self::Refuse(its.region()?, its.rail()?, *REFUSALS.get(usize::from(its.byte()?))?),
            4 => Self::Revoke(its.region()?),
            5 => Self::Release(its.region()?),
            6 => Self::Notice((0..its.byte()?).map(|_| its.rail()).collect::<Option<_>>()?, its.rest()),
            7 => Self::Heard,
            8 => {
                let (region, direction) = (its.region()?, *DIRECTIONS.get(usize::from(its.byte()?))?);
                Self::Copy(direction, region, its.long()?, u32::from_be_bytes(its.take()?))
            }
            9 => Self::Stored,
            10 => Self::AskPorts,
            11 => Self::Ports(its.rest()),
            12 => Self::Offer(its.rail()?, its.rest()),
            13 => Self::Accept(its.rail()?, its.rest()),
            14 => Self::Close(its.rail()?),
            15 => Self::Finish,
            _ => return None,
        };
        its.0.is_empty().then_some(message)
    }
}

#[test]
fn whatever_parses_is_emitted_again_with_its_rails_turned_round() {
    let bytes_of = |message: &Message| {
        let mut bytes = Vec::new();
        message.emit(|piece| bytes.extend_from_slice(piece));
        bytes
    };
    let (mut random, mut kinds) = (fastrand::Rng::with_seed(20), std::collections::HashSet::new());
    for _ in 0..100_000 {
        let mut bytes: Vec<u8> = (0..random.usize(1..40)).map(|_| random.u8(..) >> random.u8(..8)).collect();
        bytes[0] %= 17;
        if let Some(message) = Message::parse(&bytes) {
            let at_the_peer = Message::parse(&bytes_of(&message)).unwrap();
            assert_eq!(Message::parse(&bytes_of(&at_the_peer)), Some(message));
            kinds.insert(bytes[0]);
        }
    }
    assert_eq!(kinds.len(), 15);
}
