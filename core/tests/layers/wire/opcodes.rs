//! All 256 opcodes, against a table of their meanings and headers.

use verbcore_core::types::Transport::{self, *};
use verbcore_core::wire::PacketKind::{self, *};
use verbcore_core::wire::Position::{self, *};
use verbcore_core::wire::{Headers, Opcode, Packet, WireError};

/// The opcode, its meaning, the headers after the BTH, and their length.
const TABLE: [(u8, Transport, PacketKind, Position, &str, usize); 37] = [
    (0x00, Rc, Send, First, "", 0),
    (0x01, Rc, Send, Middle, "", 0),
    (0x02, Rc, Send, Last, "", 0),
    (0x03, Rc, Send, Last, "ImmDt", 4),
    (0x04, Rc, Send, Only, "", 0),
    (0x05, Rc, Send, Only, "ImmDt", 4),
    (0x06, Rc, Write, First, "RETH", 16),
    (0x07, Rc, Write, Middle, "", 0),
    (0x08, Rc, Write, Last, "", 0),
    (0x09, Rc, Write, Last, "ImmDt", 4),
    (0x0a, Rc, Write, Only, "RETH", 16),
    (0x0b, Rc, Write, Only, "RETH ImmDt", 20),
    (0x0c, Rc, ReadRequest, Only, "RETH", 16),
    (0x0d, Rc, ReadResponse, First, "AETH", 4),
    (0x0e, Rc, ReadResponse, Middle, "", 0),
    (0x0f, Rc, ReadResponse, Last, "AETH", 4),
    (0x10, Rc, ReadResponse, Only, "AETH", 4),
    (0x11, Rc, Acknowledge, Only, "AETH", 4),
    (0x12, Rc, AtomicAcknowledge, Only, "AETH AtomicAckETH", 12),
    (0x13, Rc, CompareSwap, Only, "AtomicETH", 28),
    (0x14, Rc, FetchAdd, Only, "AtomicETH", 28),
    (0x16, Rc, Send, Last, "IETH", 4),
    (0x17, Rc, Send, Only, "IETH", 4),
    (0x20, Uc, Send, First, "", 0),
    (0x21, Uc, Send, Middle, "", 0),
    (0x22, Uc, Send, Last, "", 0),
    (0x23, Uc, Send, Last, "ImmDt", 4),
    (0x24, Uc, Send, Only, "", 0),
    (0x25, Uc, Send, Only, "ImmDt", 4),
    (0x26, Uc, Write, First, "RETH", 16),
    (0x27, Uc, Write, Middle, "", 0),
    (0x28, Uc, Write, Last, "", 0),
    (0x29, Uc, Write, Last, "ImmDt", 4),
    (0x2a, Uc, Write, Only, "RETH", 16),
    (0x2b, Uc, Write, Only, "RETH ImmDt", 20),
    (0x64, Ud, Send, Only, "DETH", 8),
    (0x65, Ud, Send, Only, "DETH ImmDt", 12),
];

fn meaning(code: u8) -> Option<(Transport, PacketKind, Position, bool)> {
    let (_, transport, kind, position, headers, _) = TABLE.into_iter().find(|row| row.0 == code)?;
    Some((transport, kind, position, headers.contains("ImmDt")))
}

fn layout(code: u8) -> (&'static str, usize) {
    TABLE.into_iter().find(|row| row.0 == code).map_or(("", 0), |row| (row.4, row.5))
}

fn names(headers: &Headers) -> String {
    let present = [
        headers.deth.map(|_| "DETH"),
        headers.reth.map(|_| "RETH"),
        headers.atomic.map(|_| "AtomicETH"),
        headers.aeth.map(|_| "AETH"),
        headers.atomic_ack.map(|_| "AtomicAckETH"),
        headers.immediate.map(|_| if headers.bth.opcode.invalidates() { "IETH" } else { "ImmDt" }),
    ];
    present.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_opcode_has_its_meaning_or_none() {
    for code in 0..=u8::MAX {
        assert_eq!(
            Opcode(code).info().map(|info| (info.transport, info.kind, info.position, info.immediate)),
            meaning(code),
            "{code:#x}"
        );
        let transport = [(0x00, Rc), (0x20, Uc), (0x60, Ud)].into_iter().find(|(high, _)| *high == code & 0xe0);
        assert_eq!(Opcode(code).transport(), transport.map(|(_, transport)| transport), "{code:#x}");
    }
}

#[test]
fn every_meaning_has_its_opcode_or_one_that_means_nothing() {
    for transport in [Rc, Uc, Ud] {
        for kind in [Send, Write, ReadRequest, ReadResponse, Acknowledge, AtomicAcknowledge, CompareSwap, FetchAdd] {
            for position in [First, Middle, Last, Only] {
                for immediate in [false, true] {
                    let info = (transport, kind, position, immediate);
                    let exists = TABLE.iter().any(|row| meaning(row.0) == Some(info));
                    assert_eq!(meaning(Opcode::new(transport, kind, position, immediate).0), exists.then_some(info));
                }
            }
        }
    }
}

#[test]
fn every_opcode_parses_its_headers_and_refuses_every_shorter_length() {
    for code in 0..=u8::MAX {
        let (headers, extended) = layout(code);
        let mut bytes = [0; 64];
        bytes[0] = code;
        for length in 0..=bytes.len() {
            let expected = match length.checked_sub(12 + extended + 4) {
                None => Err(WireError::Truncated),
                Some(payload) if payload % 4 != 0 => Err(WireError::BadLength),
                Some(payload) => Ok((headers.to_owned(), payload)),
            };
            let parsed = Packet::parse(&bytes[..length]).map(|packet| (names(&packet.headers), packet.payload.len()));
            assert_eq!(parsed, expected, "{code:#x} at {length}");
        }
    }
}

#[test]
fn kinds_know_their_direction_and_whether_they_carry_data() {
    for (code, _, kind, ..) in TABLE {
        assert_eq!(kind.is_response(), (0x0d..=0x12).contains(&code), "{code:#x}");
        assert_eq!(kind.has_payload(), !matches!(code, 0x0c | 0x11..=0x14), "{code:#x}");
    }
}

#[test]
fn a_position_says_whether_it_starts_and_ends_its_message() {
    for (position, starts, ends) in
        [(First, true, false), (Middle, false, false), (Last, false, true), (Only, true, true)]
    {
        assert_eq!(Position::new(starts, ends), position);
        assert_eq!((position.starts(), position.ends()), (starts, ends));
    }
}
