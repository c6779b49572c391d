//! The opcode table: what each opcode means, and which headers follow it.

use super::{Aeth, AtomicEth, Deth, Reth};
use crate::features::{UC, UD};
use crate::types::Transport;

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PacketKind {
    /// Data for a posted receive.
    Send,
    /// Data for a named place.
    Write,
    /// Asks for data.
    ReadRequest,
    /// The data that was asked for.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    /// The value that an atomic found.
    AtomicAcknowledge,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
}

impl PacketKind {
    /// Whether it goes from the responder to the requester.
    pub const fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge)
    }

    /// Whether a payload may follow its headers.
    pub const fn has_payload(self) -> bool {
        matches!(self, Self::Send | Self::Write | Self::ReadResponse)
    }
}

/// Where in its message a packet stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Position {
    /// More follow.
    First,
    /// Some came before, and more follow.
    Middle,
    /// Some came before.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    /// The position of a packet that starts its message, ends it, both or neither.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// Whether the packet starts its message.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends its message.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// The meaning of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct OpcodeInfo {
    /// The kind of queue pair that it is for.
    pub transport: Transport,
    /// What the packet does.
    pub kind: PacketKind,
    /// Where in its message it stands.
    pub position: Position,
    /// Whether it carries immediate data.
    pub immediate: bool,
}

impl OpcodeInfo {
    pub(super) const fn has_deth(self) -> bool {
        matches!(self.transport, Transport::Ud)
    }

    pub(super) const fn has_reth(self) -> bool {
        matches!(self.kind, PacketKind::Write | PacketKind::ReadRequest) && self.position.starts()
    }

    pub(super) const fn has_atomic_eth(self) -> bool {
        matches!(self.kind, PacketKind::CompareSwap | PacketKind::FetchAdd)
    }

    pub(super) const fn has_aeth(self) -> bool {
        self.kind.is_response() && !matches!(self.position, Position::Middle)
    }

    const fn extension_length(self) -> usize {
        self.has_deth() as usize * Deth::LENGTH
            + self.has_reth() as usize * Reth::LENGTH
            + self.has_atomic_eth() as usize * AtomicEth::LENGTH
            + self.has_aeth() as usize * Aeth::LENGTH
            + matches!(self.kind, PacketKind::AtomicAcknowledge) as usize * size_of::<u64>()
            + self.immediate as usize * size_of::<u32>()
    }
}

/// The first byte of a packet: three bits of transport, and five of operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Opcode(pub u8);

const OPERATION_COUNT: usize = 21;

/// Kind, position and immediate data, by the opcode's low five bits.
const OPERATIONS: [(PacketKind, Position, bool); OPERATION_COUNT] = {
    use PacketKind::*;
    use Position::*;
    [
        (Send, First, false),
        (Send, Middle, false),
        (Send, Last, false),
        (Send, Last, true),
        (Send, Only, false),
        (Send, Only, true),
        (Write, First, false),
        (Write, Middle, false),
        (Write, Last, false),
        (Write, Last, true),
        (Write, Only, false),
        (Write, Only, true),
        (ReadRequest, Only, false),
        (ReadResponse, First, false),
        (ReadResponse, Middle, false),
        (ReadResponse, Last, false),
        (ReadResponse, Only, false),
        (Acknowledge, Only, false),
        (AtomicAcknowledge, Only, false),
        (CompareSwap, Only, false),
        (FetchAdd, Only, false),
    ]
};

/// `OPERATIONS` turned round: the low five bits by kind, position and immediate data.
const CODES: [[[u8; 2]; 4]; 8] = {
    let mut codes = [[[RESERVED; 2]; 4]; 8];
    let mut code = 0;
    while code < OPERATIONS.len() {
        let (kind, position, immediate) = OPERATIONS[code];
        codes[kind as usize][position as usize][immediate as usize] = code as u8;
        code += 1;
    }
    codes
};

const RESERVED: u8 = 0x1f;
const SEND_LAST_WITH_INVALIDATE: u8 = 0x16;
const SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;

impl Opcode {
    /// A congestion notification packet, which belongs to no transport.
    pub const CNP: Self = Self(0x81);

    /// The opcode with this meaning. If there is none, it is one whose [`Opcode::info`] is `None`.
    #[inline]
    pub const fn new(transport: Transport, kind: PacketKind, position: Position, immediate: bool) -> Self {
        let high = match transport {
            Transport::Rc => 0x00,
            Transport::Uc => 0x20,
            Transport::Ud => 0x60,
        };
        Self(high | CODES[kind as usize][position as usize][immediate as usize])
    }

    /// That of the packet which ends a SEND with invalidate.
    pub const fn invalidating(position: Position) -> Self {
        Self(if position.starts() { SEND_ONLY_WITH_INVALIDATE } else { SEND_LAST_WITH_INVALIDATE })
    }

    /// Whether it carries a key to invalidate, in the place of immediate data.
    #[inline]
    pub const fn invalidates(self) -> bool {
        cfg!(feature = "windows") && matches!(self.0, SEND_LAST_WITH_INVALIDATE | SEND_ONLY_WITH_INVALIDATE)
    }

    /// The transport that its top three bits name.
    #[inline]
    pub const fn transport(self) -> Option<Transport> {
        match self.0 >> 5 {
            0 => Some(Transport::Rc),
            1 => Some(Transport::Uc),
            3 => Some(Transport::Ud),
            _ => None,
        }
    }

    /// What it means. `None` for a CNP, and for opcodes that are reserved or not supported.
    #[inline]
    pub fn info(self) -> Option<OpcodeInfo> {
        self.look_up().0
    }

    /// Its meaning, and the length of the headers between the BTH and the payload.
    #[inline]
    pub(super) fn look_up(self) -> (Option<OpcodeInfo>, u8) {
        // RC's opcodes end at 0x17, UC's at 0x2b, and UD has only 0x64 and 0x65.
        const DENSE: usize = if UC { 0x2c } else { 0x18 };
        // A board leaves the gap before UD's out of its flash.
        const GAP: usize = if cfg!(target_os = "none") { 0x64 - DENSE } else { 0 };
        const COUNT: usize = if UD { 0x66 - GAP } else { DENSE };
        static TABLE: [(Option<OpcodeInfo>, u8); COUNT] = {
            let (mut table, mut index) = ([(None, 0); COUNT], 0);
            while index < table.len() {
                let opcode = Opcode(if index < DENSE { index } else { index + GAP } as u8);
                if let Some(info) = opcode.meaning() {
                    let key = opcode.invalidates() as usize * size_of::<u32>();
                    table[index] = (Some(info), (info.extension_length() + key) as u8);
                }
                index += 1;
            }
            table
        };
        let index = match usize::from(self.0) {
            code @ ..DENSE => code,
            code if code >= DENSE + GAP => code - GAP,
            _ => COUNT,
        };
        TABLE.get(index).copied().unwrap_or((None, 0))
    }

    const fn meaning(self) -> Option<OpcodeInfo> {
        if self.invalidates() {
            let (kind, position) = (PacketKind::Send, Position::new(self.0 == SEND_ONLY_WITH_INVALIDATE, true));
            return Some(OpcodeInfo { transport: Transport::Rc, kind, position, immediate: false });
        }
        let (Some(transport), operation @ ..OPERATION_COUNT) = (self.transport(), self.0 as usize & 0x1f) else {
            return None;
        };
        let (kind, position, immediate) = OPERATIONS[operation];
        let exists = match transport {
            Transport::Rc => true,
            Transport::Uc => matches!(kind, PacketKind::Send | PacketKind::Write),
            Transport::Ud => matches!((kind, position), (PacketKind::Send, Position::Only)),
        };
        if exists { Some(OpcodeInfo { transport, kind, position, immediate }) } else { None }
    }
}
