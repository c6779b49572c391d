//! What a check may ask of an end. A local end gets these values, and a remote one their bytes.

#[macro_use]
mod field;
mod session;

pub(crate) use session::Session;
use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{AckTimeout, Gid, Lid, Mtu, Psn, Qpn, RemoteAddress, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{Completion, Features};

use crate::verdict::Text;

/// Raise it whenever the bytes or the meaning of a message change.
const VERSION: u8 = 3;

records! {
    /// A range of an end's region.
    struct Span { offset: u32, length: u32 }

    /// The bytes that `seed` gives, from position `start` on.
    struct Pattern { seed: u32, start: u32 }

    /// How to reach an end.
    struct Address { gid: Gid, lid: Lid, udp_port: u16, receive_buffer: Option<u32> }

    /// What an end can do.
    struct Description {
        address: Address,
        features: Features,
        mtu: Mtu,
        memory: u32,
        depth: u32,
        longest_message: u32,
        rd_atomic: u8,
        counts_frames: bool,
        takes_iova: bool,
    }

    /// The objects that an end creates for a check.
    struct Setup {
        transport: Transport,
        region_access: Access,
        region_in_other_domain: bool,
        region_at_iova: bool,
        depth: u32,
        sges: u32,
        inline: u32,
        shared_receives: bool,
        separate_cqs: bool,
    }

    /// What a peer needs to know of those objects.
    struct Opened { qpn: Qpn, region: RemoteAddress, region_length: u64 }

    /// The attributes that a check may choose.
    struct Tuning {
        access: Access,
        mtu: Mtu,
        psn: Psn,
        timeout: AckTimeout,
        retries: RetryCount,
        rnr_retries: RetryCount,
        rnr_timer: RnrTimer,
        rd_atomic: u8,
    }

    /// All that the steps from RESET to RTS need.
    struct Connection { peer: Address, peer_qpn: Qpn, peer_psn: Psn, tuning: Tuning }
}

messages! {
    enum Call {
        1 => Describe,
        2 => Open(setup: Setup),
        3 => Step(to: QpState, connection: Connection),
        4 => QueryState,
        5 => Send(id: u64, from: Span, solicited: bool),
        6 => Receive(id: u64, into: Span),
        7 => Poll,
        8 => Fill(pattern: Pattern, length: u32),
        9 => Compare(span: Span, pattern: Pattern),
        10 => Store(offset: u32, value: u64),
        11 => Load(offset: u32),
        12 => Deregister,
        13 => Progress,
        14 => Close,
        15 => EndTurn,
    }

    enum Answer {
        1 => Done,
        2 => Failed(why: Text),
        3 => Description(description: Description),
        4 => Opened(opened: Opened),
        5 => State(state: QpState),
        6 => Polled(completion: Option<Completion>),
        7 => Word(value: u64),
    }
}

impl Span {
    pub const fn new(offset: u32, length: u32) -> Self {
        Self { offset, length }
    }

    pub const fn end(self) -> u32 {
        self.offset + self.length
    }
}
