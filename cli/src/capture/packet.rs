//! Checks what one packet shows by itself: its BTH, its length and its pad.

use std::fmt;

use verbcore_core::types::PKey;
use verbcore_core::wire::{Headers, NakCode, Opcode, OpcodeInfo, Packet, PacketKind, Position, Syndrome};

use super::findings::{Code, Findings, Remark};
use super::segments::Segment;

pub const BTH: usize = 12;
pub const ICRC: usize = 4;
pub const SHORTEST_PACKET: usize = BTH + ICRC;
/// Eight holes of two `u16` each.
const LONGEST_HOLE_LIST: u32 = 32;

/// A packet's transport headers, whatever follows them.
pub struct Head {
    /// Only the BTH, if the others were not all captured.
    pub headers: Headers,
    pub info: Option<OpcodeInfo>,
    /// That of the BTH and the headers that its opcode calls for.
    length: usize,
    pub pad: usize,
}

impl Head {
    /// `None` without a whole BTH.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        // The core reads only a whole packet, so it gets one of a length that suits any opcode.
        let mut stand_in = [0; 64];
        let known = bytes.len().min(stand_in.len());
        stand_in[..known].copy_from_slice(&bytes[..known]);
        let Packet { headers, payload } = Packet::parse(&stand_in).ok().filter(|_| known >= BTH)?;
        let pad = usize::from(bytes[1] >> 4 & 3);
        let length = stand_in.len() - payload.len() - pad - ICRC;
        let headers = if known >= length { headers } else { Headers::new(headers.bth) };
        Some(Self { headers, info: headers.bth.opcode.info(), length, pad })
    }

    /// Whether it is as a software device sends it. Of random bytes, one datagram in 500 million is.
    pub fn is_typical(&self) -> bool {
        let bth = self.headers.bth;
        (self.info.is_some() || bth.opcode == Opcode::CNP)
            && (bth.version, bth.pkey, bth.congestion & 0x3f) == (0, PKey::DEFAULT, 0)
    }

    /// The bytes for the payload and the pad, in a packet of this length.
    pub fn room(&self, packet_length: usize) -> Option<u32> {
        packet_length.checked_sub(self.length + ICRC)?.try_into().ok()
    }
}

pub struct Checked<'a> {
    pub head: Head,
    /// That of the payload. `None` if it is unknown, or has been reported as wrong.
    pub length: Option<u32>,
    /// As much of it as was captured.
    pub payload: &'a [u8],
}

/// An opcode as the specification names it, without its transport and its immediate data.
pub struct Name(pub OpcodeInfo);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = match self.0.position {
            _ if !self.0.kind.has_payload() => "",
            Position::First => " FIRST",
            Position::Middle => " MIDDLE",
            Position::Last => " LAST",
            Position::Only => " ONLY",
        };
        write!(f, "{}{position}", kind_name(self.0.kind))
    }
}

pub fn kind_name(kind: PacketKind) -> &'static str {
    match kind {
        PacketKind::Send => "SEND",
        PacketKind::Write => "WRITE",
        PacketKind::ReadRequest => "READ request",
        PacketKind::ReadResponse => "READ response",
        PacketKind::Acknowledge => "ACK",
        PacketKind::AtomicAcknowledge => "atomic ACK",
        _ => "atomic",
    }
}

pub fn check_without_bth(segment: &Segment<'_>, findings: &mut Findings) {
    if segment.is_length_known && segment.length < SHORTEST_PACKET {
        let length = segment.length;
        findings.add(Code::BadLength, format_args!("it has {length} bytes, and a BTH and an ICRC alone take 16"));
    }
}

pub fn check<'a>(head: Head, segment: &Segment<'a>, findings: &mut Findings) -> Checked<'a> {
    check_bth(&head, findings);
    let body = segment.bytes.get(head.length..).unwrap_or_default();
    let info = head.info.filter(|_| segment.is_length_known);
    let length = info.and_then(|info| check_length(&head, info, segment.length, body, findings));
    Checked { payload: &body[..body.len().min(length.unwrap_or(0) as usize)], length, head }
}

fn check_bth(head: &Head, findings: &mut Findings) {
    let bth = head.headers.bth;
    match bth.opcode.0 {
        _ if head.info.is_some() || bth.opcode == Opcode::CNP => {}
        // FLUSH, ATOMIC WRITE and XRC.
        0x1c | 0x1d | 0xa0..=0xb4 | 0xb6 | 0xb7 => findings.note(Remark::UncheckedOpcode),
        opcode => findings.add(Code::BadOpcode, format_args!("RC, UC and UD have no opcode {opcode:#04x}")),
    }
    if bth.version != 0 {
        findings.add(Code::BadHeader, format_args!("its transport version is {}, and must be 0", bth.version));
    }
    if bth.pkey.0 & 0x7fff == 0 {
        findings.add(Code::BadHeader, format_args!("its P_Key {:#06x} is invalid; the default is 0xffff", bth.pkey.0));
    }
    if bth.destination.get() == 0 {
        findings.add(Code::BadHeader, "RoCE has no queue pair 0");
    }
}

/// Returns the payload's length, if nothing is wrong with that.
fn check_length(head: &Head, info: OpcodeInfo, total: usize, body: &[u8], findings: &mut Findings) -> Option<u32> {
    let (name, pad) = (Name(info), head.pad);
    let Some(room) = head.room(total) else {
        let least = head.length + ICRC;
        findings.add(Code::BadLength, format_args!("this {name} has {total} bytes; its headers and ICRC take {least}"));
        return None;
    };
    if !room.is_multiple_of(4) {
        findings.add(Code::BadPadding, format_args!("its {room} bytes of payload are not padded to a multiple of 4"));
        return None;
    }
    if pad > 0 && (room == 0 || !info.position.ends()) {
        findings.add(Code::BadPadding, format_args!("this {name} has the pad count {pad}, and can have no pad"));
        return None;
    }
    let length = room - pad as u32;
    if body.get(length as usize..room as usize).is_some_and(|pad| pad.iter().any(|byte| *byte != 0)) {
        findings.add(Code::BadPadding, format_args!("its pad count is {pad}, and those bytes are not zeros"));
        return None;
    }
    if !info.kind.has_payload() && length > 0 {
        let is_sequence_nak = head.headers.aeth.is_none_or(|aeth| aeth.syndrome == Syndrome::Nak(NakCode::Sequence));
        if info.kind == PacketKind::Acknowledge && is_sequence_nak && pad == 0 && length <= LONGEST_HOLE_LIST {
            findings.note(Remark::HoleList);
        } else {
            findings.add(Code::BadLength, format_args!("this {name} has {length} bytes of payload, and may have none"));
        }
        return None;
    }
    Some(length)
}
