//! Work requests.

use core::ffi::c_void;
use core::mem::offset_of;

use verbcore_core::types::QKey;
use verbcore_core::verbs::{Destination, Operation, Payload, RecvRequest, SendFlags, SendRequest, Sge};

use super::address::verbcore_remote;
use super::attrs::qpn;
use super::handles::{verbcore_ah, verbcore_mr};
use super::{Converted, given, mistake};
use crate::boundary::{Call, Outcome};

/// Fills the peer's next receive.
pub const VERBCORE_OP_SEND: u8 = 1;
/// Writes to `remote`. With immediate data it also completes a receive there.
pub const VERBCORE_OP_WRITE: u8 = 2;
/// Reads from `remote`.
pub const VERBCORE_OP_READ: u8 = 3;
/// Adds `operand` to the `uint64_t` at `remote`, and fetches the old value.
pub const VERBCORE_OP_FETCH_ADD: u8 = 4;
/// Replaces the `uint64_t` at `remote` with `operand` if it equals `compare`, and fetches the old value.
pub const VERBCORE_OP_COMPARE_SWAP: u8 = 5;

/// The request starts only when all earlier READs and atomics have completed.
pub const VERBCORE_FLAG_FENCE: u8 = 0x1;
/// It gets a completion only if it fails. Its slot stays taken until a later one is polled.
pub const VERBCORE_FLAG_UNSIGNALLED: u8 = 0x2;
/// Its receive wakes a peer that waits for solicited completions.
pub const VERBCORE_FLAG_SOLICITED: u8 = 0x4;
/// It has immediate data.
pub const VERBCORE_FLAG_IMMEDIATE: u8 = 0x8;
same! {
    VERBCORE_FLAG_FENCE = SendFlags::FENCE.bits(),
    VERBCORE_FLAG_UNSIGNALLED = SendFlags::SIGNALLED.bits(),
    VERBCORE_FLAG_SOLICITED = SendFlags::SOLICITED.bits(),
}

/// A range of a local region: one entry of a scatter or gather list.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_sge {
    /// The region that it lies in.
    pub mr: verbcore_mr,
    /// In bytes, from the region's start.
    pub offset: usize,
    /// In bytes.
    pub length: u32,
}

// Lists pass both ways without a copy.
const _: () = assert!(
    size_of::<Sge>() == size_of::<verbcore_sge>()
        && align_of::<Sge>() == align_of::<verbcore_sge>()
        && offset_of!(Sge, offset) == offset_of!(verbcore_sge, offset)
        && offset_of!(Sge, length) == offset_of!(verbcore_sge, length)
);

/// A request for a send queue.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct verbcore_send {
    /// Comes back in the completion.
    pub id: u64,
    /// The bytes to send, or the place for those that are fetched.
    pub sges: *const verbcore_sge,
    /// How many `sges` there are.
    pub sge_count: usize,
    /// Instead of `sges`: unregistered bytes, which are copied when a SEND or a WRITE is posted.
    pub inline_data: *const c_void,
    /// The bytes at `inline_data`.
    pub inline_length: usize,
    /// For a WRITE, a READ or an atomic. An atomic needs eight aligned bytes.
    pub remote: verbcore_remote,
    /// What an atomic adds, or swaps in.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
    /// Only for UD: the way to the peer.
    pub ah: verbcore_ah,
    /// Only for UD: the peer's queue pair.
    pub dest_qpn: u32,
    /// Only for UD: that queue pair's key.
    pub qkey: u32,
    /// With `VERBCORE_FLAG_IMMEDIATE`: a number for the peer's completion, in the processor's byte order.
    pub immediate: u32,
    /// A `VERBCORE_OP_*`.
    pub opcode: u8,
    /// `VERBCORE_FLAG_*` bits.
    pub flags: u8,
    /// Ignored. A later release may give them a meaning, with a flag or an opcode.
    pub reserved: [u8; 10],
}

/// A request for a receive queue.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_recv {
    /// Comes back in the completion.
    pub id: u64,
    /// The place for the message.
    pub sges: *const verbcore_sge,
    /// How many `sges` there are.
    pub sge_count: usize,
}

impl verbcore_send {
    #[inline]
    pub fn read<'c>(&self, call: Call<'c>) -> Outcome<SendRequest<'c>> {
        let payload = match (self.inline_length, self.sge_count) {
            (0, count) => Payload::List(call.list(self.sges.cast(), count, "a request's sges")?),
            (length, 0) => Payload::Inline(call.bytes(self.inline_data, length, "a request's inline_data")?),
            _ => return call.check(Err("a request has both sges and inline_data")),
        };
        call.check(self.convert(payload))
    }

    #[inline]
    fn convert<'c>(&self, payload: Payload<'c>) -> Converted<SendRequest<'c>> {
        let remote = self.remote.into();
        let operation = match self.opcode {
            VERBCORE_OP_SEND => Operation::Send,
            VERBCORE_OP_WRITE => Operation::Write(remote),
            VERBCORE_OP_READ => Operation::Read(remote),
            VERBCORE_OP_FETCH_ADD => Operation::FetchAdd { remote, add: self.operand },
            VERBCORE_OP_COMPARE_SWAP => Operation::CompareSwap { remote, compare: self.compare, swap: self.operand },
            _ => return Err(mistake("a request's opcode is not a VERBCORE_OP_* that can be sent")),
        };
        let mut request = SendRequest::new(self.id, operation, payload);
        let flags = SendFlags::from_bits((self.flags & !VERBCORE_FLAG_IMMEDIATE) ^ VERBCORE_FLAG_UNSIGNALLED);
        request.flags = flags.ok_or(mistake("a request has a flag that does not exist"))?;
        request.immediate = (self.flags & VERBCORE_FLAG_IMMEDIATE != 0).then_some(self.immediate);
        if let Some(ah) = given(self.ah) {
            request.destination = Some(Destination { ah: ah.into(), qpn: qpn(self.dest_qpn)?, qkey: QKey(self.qkey) });
        }
        Ok(request)
    }

    /// The result points into `request`.
    pub fn describe(request: &SendRequest<'_>) -> Self {
        let sges = request.payload.sges();
        let mut own = Self { id: request.id, sges: sges.as_ptr().cast(), sge_count: sges.len(), ..Self::default() };
        if let Payload::Inline(bytes) = request.payload {
            (own.inline_data, own.inline_length) = (bytes.as_ptr().cast(), bytes.len());
        }
        (own.opcode, own.remote, own.operand, own.compare) = match request.operation {
            Operation::Write(remote) => (VERBCORE_OP_WRITE, remote.into(), 0, 0),
            Operation::Read(remote) => (VERBCORE_OP_READ, remote.into(), 0, 0),
            Operation::FetchAdd { remote, add } => (VERBCORE_OP_FETCH_ADD, remote.into(), add, 0),
            Operation::CompareSwap { remote, compare, swap } => {
                (VERBCORE_OP_COMPARE_SWAP, remote.into(), swap, compare)
            }
            _ => (VERBCORE_OP_SEND, own.remote, 0, 0),
        };
        own.flags =
            request.flags.bits() ^ VERBCORE_FLAG_UNSIGNALLED | request.immediate.map_or(0, |_| VERBCORE_FLAG_IMMEDIATE);
        own.immediate = request.immediate.unwrap_or(0);
        if let Some(Destination { ah, qpn, qkey }) = request.destination {
            (own.ah, own.dest_qpn, own.qkey) = (ah.into(), qpn.get(), qkey.0);
        }
        own
    }
}

impl verbcore_recv {
    #[inline]
    pub fn read<'c>(&self, call: Call<'c>) -> Outcome<RecvRequest<'c>> {
        Ok(RecvRequest::new(self.id, call.list::<Sge>(self.sges.cast(), self.sge_count, "a request's sges")?))
    }

    /// The result points into `request`.
    pub fn describe(request: &RecvRequest<'_>) -> Self {
        let sges = request.payload.sges();
        Self { id: request.id, sges: sges.as_ptr().cast(), sge_count: sges.len() }
    }
}
