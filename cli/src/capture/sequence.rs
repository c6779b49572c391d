//! Follows the PSNs of a flow's requests or of its READ data, and the messages that they make up.
//!
//! Only a packet beyond all earlier ones moves it on, so going back N and resending single holes look alike.

use verbcore_core::types::{Mtu, Psn};
use verbcore_core::wire::{OpcodeInfo, PacketKind};

use super::findings::{Code, Findings};
use super::packet::{Name, kind_name};

/// No sender has a window of this many packets, so one that goes back further has started again.
const FURTHEST_RESEND: i32 = 1 << 18;
const MTUS: [Mtu; 5] = [Mtu::B256, Mtu::B512, Mtu::B1024, Mtu::B2048, Mtu::B4096];

#[derive(Clone, Copy)]
pub struct Step {
    pub psn: Psn,
    pub info: OpcodeInfo,
    /// That of its payload, if it is known and right.
    pub length: Option<u32>,
    /// The length that a RETH gives the message which it starts.
    pub total: Option<u32>,
    pub pad: usize,
}

#[derive(Clone, Copy, Default)]
enum Message {
    /// A capture may start in the middle of one. After a fault this also keeps the next packets from being blamed.
    #[default]
    Unknown,
    Complete,
    Open(PacketKind, Option<Progress>),
}

#[derive(Clone, Copy)]
struct Progress {
    total: u32,
    placed: u64,
}

/// The PSNs of one packet. Any but a READ request takes one, as a READ of 0 bytes does.
#[derive(Clone, Copy)]
struct Span {
    psn: Psn,
    read_length: u32,
}

impl Span {
    /// The PSN after it. With no known MTU, that is `hoped` if any MTU makes it so.
    fn end(self, mtu: Option<Mtu>, hoped: Psn) -> Psn {
        let end = |mtu: Mtu| self.psn.plus(mtu.packets(self.read_length));
        end(mtu.or_else(|| MTUS.into_iter().find(|mtu| end(*mtu) == hoped)).unwrap_or(Mtu::B4096))
    }
}

#[derive(Default)]
pub struct Sequence {
    furthest: Option<Span>,
    /// The latest packet, if it was resent.
    resent: Option<Span>,
    message: Message,
    is_gap_excused: bool,
    /// The last packet was damaged, and took one PSN.
    is_one_excused: bool,
}

impl Sequence {
    pub fn excuse_gap(&mut self) {
        self.is_gap_excused = true;
    }

    pub fn excuse_one_packet(&mut self) {
        self.is_one_excused = true;
    }

    /// Returns whether the packet is new.
    pub fn follow_request(&mut self, step: Step, mtu: Option<Mtu>, findings: &mut Findings) -> bool {
        let is_read = step.info.kind == PacketKind::ReadRequest;
        let span = Span { psn: step.psn, read_length: step.total.filter(|_| is_read).unwrap_or(0) };
        if let Some(furthest) = self.furthest {
            let (expected, length) = (furthest.end(mtu, step.psn), furthest.read_length);
            let is_sure = mtu.is_some() || Mtu::B256.packets(length) == 1;
            let (ahead, wanted) = (step.psn.since(expected), expected.get());
            if (-FURTHEST_RESEND..0).contains(&ahead) {
                // A READ may be asked for again in pieces.
                self.is_gap_excused |= !is_sure;
                self.go_back(span, expected, mtu, findings);
                return false;
            }
            match ahead {
                0 => {}
                1 if self.is_one_excused => {}
                _ if self.is_gap_excused => {}
                ..0 => {
                    findings.add(Code::PsnGap, format_args!("the PSN jumps back from {wanted}, too far for a resend"))
                }
                _ if is_sure => findings.add(Code::PsnGap, format_args!("PSN {wanted} was due, so {ahead} missing")),
                _ => findings.add(
                    Code::PsnGap,
                    format_args!("at no MTU does it follow the READ of {length} bytes at PSN {}", furthest.psn.get()),
                ),
            }
            if ahead != 0 {
                self.message = Message::Unknown;
            }
        }
        self.advance(step, span, findings);
        (self.is_gap_excused, self.is_one_excused) = (is_read && step.total.is_none(), false);
        true
    }

    /// Returns whether the packet is new. `is_asked_for` says that a READ request has its PSN.
    pub fn follow_read_data(&mut self, step: Step, is_asked_for: bool, findings: &mut Findings) -> bool {
        let (starts, span) = (step.info.position.starts(), Span { psn: step.psn, read_length: 0 });
        if let Some(Span { psn: furthest, .. }) = self.furthest {
            let ahead = step.psn.since(furthest.plus(1));
            if (-FURTHEST_RESEND..0).contains(&ahead) {
                self.go_back(span, furthest.plus(1), None, findings);
                return false;
            }
            // Other requests take the PSNs between two responses.
            let is_inside_response = !starts || matches!(self.message, Message::Open(..));
            let is_excused = self.is_gap_excused || (ahead == 1 && self.is_one_excused);
            if ahead != 0 && is_inside_response && !is_excused {
                findings.add(Code::PsnGap, format_args!("READ data is missing since PSN {}", furthest.get()));
            }
            // A READ that was asked for again may restart with FIRST in the middle of its message.
            if ahead != 0 || (starts && is_asked_for) {
                self.message = Message::Unknown;
            }
        }
        self.advance(step, span, findings);
        (self.is_gap_excused, self.is_one_excused) = (false, false);
        true
    }

    /// A run of resent packets is one finding.
    fn go_back(&mut self, span: Span, expected: Psn, mtu: Option<Mtu>, findings: &mut Findings) {
        if self.resent.replace(span).is_none_or(|before| before.end(mtu, span.psn) != span.psn) {
            let (behind, wanted) = (expected.since(span.psn), expected.get());
            findings.add(
                Code::Retransmission,
                format_args!("it is {behind} behind the next new PSN, {wanted}, so it was sent again or overtaken"),
            );
        }
        self.message = Message::Unknown;
    }

    fn advance(&mut self, step: Step, span: Span, findings: &mut Findings) {
        (self.furthest, self.resent) = (Some(span), None);
        self.message = self.next_message(step, findings);
    }

    fn next_message(&self, step: Step, findings: &mut Findings) -> Message {
        let (info, name) = (step.info, Name(step.info));
        let progress = match (self.message, info.position.starts()) {
            (Message::Open(kind, progress), false) if kind == info.kind => progress,
            (Message::Open(kind, _), _) => {
                let kind = kind_name(kind);
                findings.add(Code::OpcodeOrder, format_args!("this {name} comes inside a {kind} that has had no LAST"));
                return Message::Unknown;
            }
            (Message::Complete, false) => {
                findings.add(Code::OpcodeOrder, format_args!("this {name} has no FIRST before it"));
                return Message::Unknown;
            }
            (Message::Unknown, false) => None,
            (_, true) => step.total.filter(|_| info.kind.has_payload()).map(|total| Progress { total, placed: 0 }),
        };
        let progress = progress.and_then(|progress| progress.add(step, findings));
        if info.position.ends() { Message::Complete } else { Message::Open(info.kind, progress) }
    }
}

impl Progress {
    /// `None` once the lengths cannot be added up.
    fn add(self, step: Step, findings: &mut Findings) -> Option<Self> {
        let (total, placed) = (u64::from(self.total), self.placed + u64::from(step.length?));
        let (name, ends) = (Name(step.info), step.info.position.ends());
        if if ends { placed == total } else { placed < total } {
            return Some(Self { placed, ..self });
        }
        if ends && placed + step.pad as u64 == total.next_multiple_of(4) {
            let (pad, right) = (step.pad, total.wrapping_neg() % 4);
            findings.add(
                Code::BadPadding,
                format_args!("its pad count is {pad}, and the RETH's length of {total} calls for {right}"),
            );
        } else {
            let more = if ends { "" } else { " with more to come" };
            findings.add(
                Code::BadLength,
                format_args!("this {name} brings its message to {placed} bytes{more}, and the RETH has {total}"),
            );
        }
        None
    }
}
