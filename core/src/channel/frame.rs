//! The frame format, which docs/protocols/channel.md describes.

use super::growth::Level;
use super::protocol::{LARGE_SIZE_BITS, VERSION};
use super::{ChannelError, Label, Result, abort};
use crate::types::{Qpn, RemoteAddress, RemoteKey};

const COMMON: usize = 16;
const LABELLED: usize = COMMON + 16;
pub(super) const MAX_HEADER: usize = LABELLED + 12;
const WANTS_REPORT_FLAG: u8 = 1;
/// Where the two [`GrowthFields`] start among the flags. Each has two bits.
const LEVEL_BIT: u8 = 1;
const WANTED_BIT: u8 = 3;
/// Where in a frame its sequence number is.
pub(super) const SEQUENCE: usize = 4;
pub(super) const OVERWRITTEN: ChannelError =
    ChannelError::Misuse("something else wrote to the channel's block; give it its own");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A message begins. Its first bytes follow.
    Start(Label),
    /// More bytes of that message.
    More,
    /// A whole message, for the receiver to READ.
    Rendezvous(Label, RemoteAddress),
    /// No more messages.
    End,
    /// Only the header's counts.
    Report,
    /// An [`Abort`](super::Abort) follows.
    Abort,
    /// This many more bytes of the message are in the next large frame.
    Marker(u32),
    /// A report that also says how far its sender has got with large frames.
    Notice(Notice),
    /// A report whose payload is for the owner's one-sided transfers.
    Sideband,
}

/// The steps to large frames. Each side only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Unused,
    /// It has a second queue pair.
    Created,
    /// That is connected, and has receives for the probes.
    Listening,
    /// Those came intact, and the receives are posted again.
    Proven,
    /// It has given up.
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Notice {
    pub stage: Stage,
    pub size_bits: u8,
    pub qpn: Qpn,
}

impl Notice {
    fn parse([stage, size_bits]: [u8; 2], qpn: u32) -> Result<Self> {
        let stages = [Stage::Unused, Stage::Created, Stage::Listening, Stage::Proven, Stage::Closed];
        let fits = |stage: &&Stage| **stage == Stage::Closed || LARGE_SIZE_BITS.contains(&size_bits.into());
        let notice = stages.get(usize::from(stage)).filter(fits);
        let notice = notice.map(|stage| Self { stage: *stage, size_bits, qpn: Qpn::new(qpn) });
        notice.ok_or(ChannelError::Protocol("a notice of large frames that cannot exist"))
    }
}

impl Kind {
    pub const fn header_size(&self) -> usize {
        match self {
            Self::Start(_) => LABELLED,
            Self::Rendezvous(..) => MAX_HEADER,
            Self::Marker(_) => COMMON + 4,
            Self::Notice(_) => COMMON + 8,
            _ => COMMON,
        }
    }
}

/// What each frame says of the frames that came the other way. Both counts wrap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    pub data_released: u32,
    pub controls_seen: u8,
}

/// What each frame says of windows that grow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GrowthFields {
    /// Its sender has grown to this level, and posted its receives.
    pub level: Level,
    /// Its sender asks the other side for those of this one.
    pub wanted: Level,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    /// The sender wants a frame back once this one is released.
    pub wants_report: bool,
    pub growth: GrowthFields,
    pub sequence: u32,
    /// The bytes that follow the header.
    pub payload: u32,
    pub report: Report,
}

impl Header {
    /// Writes `kind.header_size()` bytes at the start of `into`.
    pub fn emit<const N: usize>(&self, into: &mut [u8; N]) {
        let (code, label) = match self.kind {
            Kind::Start(label) => (1, Some(label)),
            Kind::More => (2, None),
            Kind::Rendezvous(label, source) => {
                into[LABELLED..MAX_HEADER].copy_from_slice(&source.to_bytes());
                (3, Some(label))
            }
            Kind::End => (4, None),
            Kind::Report => (5, None),
            Kind::Abort => (6, None),
            Kind::Marker(length) => {
                into[16..20].copy_from_slice(&length.to_be_bytes());
                (7, None)
            }
            Kind::Notice(Notice { stage, size_bits, qpn }) => {
                into[16..20].copy_from_slice(&[stage as u8, size_bits, 0, 0]);
                into[20..24].copy_from_slice(&qpn.get().to_be_bytes());
                (8, None)
            }
            Kind::Sideband => (9, None),
        };
        let growth = (self.growth.level as u8) << LEVEL_BIT | (self.growth.wanted as u8) << WANTED_BIT;
        let flags = growth | if self.wants_report { WANTS_REPORT_FLAG } else { 0 };
        into[..4].copy_from_slice(&[VERSION, code, flags, self.report.controls_seen]);
        into[4..8].copy_from_slice(&self.sequence.to_be_bytes());
        into[8..12].copy_from_slice(&self.payload.to_be_bytes());
        into[12..16].copy_from_slice(&self.report.data_released.to_be_bytes());
        if let Some(Label { length, tag }) = label {
            into[16..24].copy_from_slice(&length.to_be_bytes());
            into[24..32].copy_from_slice(&tag.to_be_bytes());
        }
    }

    /// Reads the start of a frame of `length` bytes. What lies beyond that length has no effect.
    pub fn parse(bytes: &[u8; MAX_HEADER], length: u32) -> Result<Self> {
        if (length as usize) < COMMON {
            return Err(ChannelError::Protocol("a frame that is shorter than a header"));
        }
        let [version, code, flags, controls_seen, ..] = *bytes;
        if version != VERSION {
            return Err(ChannelError::Version(version));
        }
        let word = |at: usize| u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let long = |at: usize| u64::from(word(at)) << 32 | u64::from(word(at + 4));
        let label = Label { length: long(16), tag: long(24) };
        let payload = word(8);
        let kind = match (code, payload) {
            (1, _) => Kind::Start(label),
            (2, 1..) => Kind::More,
            (3, 0) => Kind::Rendezvous(label, RemoteAddress { address: long(32), key: RemoteKey(word(40)) }),
            (4, 0) => Kind::End,
            (5, 0) => Kind::Report,
            (6, _) if abort::LENGTHS.contains(&payload) => Kind::Abort,
            (7, 0) => Kind::Marker(word(16)),
            (8, 0) if length as usize >= COMMON + 8 => Kind::Notice(Notice::parse([bytes[16], bytes[17]], word(20))?),
            (9, 1..) => Kind::Sideband,
            _ => {
                return Err(ChannelError::Protocol("a frame of an unknown kind, or of a length that its kind forbids"));
            }
        };
        if kind.header_size() as u64 + u64::from(payload) != u64::from(length) {
            return Err(ChannelError::Protocol("a frame whose length differs from what its header says"));
        }
        let report = Report { data_released: word(12), controls_seen };
        let level_at = |bit: u8| Level::ALL[usize::from(flags >> bit & 3)];
        let growth = GrowthFields { level: level_at(LEVEL_BIT), wanted: level_at(WANTED_BIT) };
        Ok(Self { kind, wants_report: flags & WANTS_REPORT_FLAG != 0, growth, sequence: word(4), payload, report })
    }

    /// Reads a data frame again that has passed [`Header::parse`], and finds its length.
    pub fn parse_kept(bytes: &[u8; MAX_HEADER], frame_size: u32) -> Result<(Self, u32)> {
        let payload = u32::from_be_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]);
        let lengths = [COMMON, LABELLED, MAX_HEADER].map(|header| payload.saturating_add(header as u32));
        let mut fitting = lengths.into_iter().filter(|length| *length <= frame_size);
        fitting.find_map(|length| Some((Self::parse(bytes, length).ok()?, length))).ok_or(OVERWRITTEN)
    }
}
