//! Which stream a message belongs to, and the control messages that say so.
//!
//! An operation's tag is full, so a link has a current stream each way, and a control message selects another.

use verbcore_core::group::{CALL_BITS, MAX_RANKS};

/// A group's number on one rank. Each rank chooses its own.
pub type GroupId = u32;

/// The group that the ranks have joined.
pub const WORLD: GroupId = 0;

const RANK_BITS: u32 = MAX_RANKS.ilog2();

/// A send matches only a receive with the same tag. Those that name none have 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub u32);

/// Sends and receives are matched apart from collectives, from those that go the other way, and from other tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Collective,
    /// From a send to its receive.
    Data(Tag),
    /// From a receive to its send.
    Ready(Tag),
}

impl Lane {
    const KINDS: [Self; 3] = [Self::Collective, Self::Data(Tag(0)), Self::Ready(Tag(0))];

    pub fn kind(self) -> usize {
        match self {
            Self::Collective => 0,
            Self::Data(_) => 1,
            Self::Ready(_) => 2,
        }
    }

    /// `None` for tag 0, which no control message names.
    pub fn tag(self) -> Option<Tag> {
        match self {
            Self::Collective | Self::Data(Tag(0)) | Self::Ready(Tag(0)) => None,
            Self::Data(tag) | Self::Ready(tag) => Some(tag),
        }
    }

    pub fn with_tag(self, tag: Tag) -> Self {
        [Self::Collective, Self::Data(tag), Self::Ready(tag)][self.kind()]
    }
}

/// Its ranks are those of [`WORLD`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub source: usize,
    pub destination: usize,
    /// As the destination numbers it.
    pub group: GroupId,
    pub lane: Lane,
    /// Whether the source can do nothing else in that group until the destination has made the matching call.
    /// In a credit, whether the destination's send cannot end without it.
    pub is_blocking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// The operations' messages that follow on this link have this address, and tag 0.
    Select,
    /// The source has taken a quarter of a window from the destination's stream. Its bytes are the tag, unless that is 0.
    Credit,
    /// Its bytes describe the source's end of a new link.
    Offer,
    /// The higher rank has posted its receives on that link.
    Accepted,
    /// The selected stream has another tag, which stands in place of the group.
    Retag,
}

impl Address {
    /// The stream that a link starts with.
    pub fn between(source: usize, destination: usize) -> Self {
        Self { source, destination, group: WORLD, lane: Lane::Collective, is_blocking: true }
    }

    pub fn tag(self, control: Control) -> u64 {
        let ranks = (self.source as u64) << RANK_BITS | self.destination as u64;
        let kinds = (control as u64) << 3 | (self.lane.kind() as u64) << 1 | u64::from(self.is_blocking);
        (kinds << (2 * RANK_BITS) | ranks) << GroupId::BITS | u64::from(self.group)
    }

    /// `None` unless it is a control message among `size` ranks.
    pub fn parse(tag: u64, size: usize) -> Option<(Control, Self)> {
        let (ranks, kinds) = ((tag >> GroupId::BITS) as usize, (tag >> (GroupId::BITS + 2 * RANK_BITS)) as usize);
        let [source, destination] = [ranks >> RANK_BITS, ranks].map(|rank| rank % MAX_RANKS);
        let control =
            *[Control::Select, Control::Credit, Control::Offer, Control::Accepted, Control::Retag].get(kinds >> 3)?;
        let lane = *Lane::KINDS.get(kinds >> 1 & 3)?;
        let address = Self { source, destination, group: tag as GroupId, lane, is_blocking: kinds & 1 == 1 };
        (source < size && destination < size && source != destination).then_some((control, address))
    }
}

pub(super) fn is_control(tag: u64) -> bool {
    tag >> CALL_BITS == 0
}

#[test]
fn a_control_tag_keeps_every_field_and_names_only_ranks_that_exist() {
    let address =
        Address { source: 1023, destination: 1022, group: u32::MAX, lane: Lane::Ready(Tag(0)), is_blocking: true };
    let tag = address.tag(Control::Accepted);
    assert!(is_control(tag));
    assert_eq!(Address::parse(tag, 1024), Some((Control::Accepted, address)));
    assert_eq!(Address::parse(tag, 1023), None);
    assert_eq!(Address::parse(tag | 1 << 58, 1024), None);
}
