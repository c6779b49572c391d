//! How requests end.

use verbcore_core::types::Qpn;
use verbcore_core::verbs::{Completion, CompletionKind, Status};

use super::request::*;
use super::{Converted, given};

/// The request succeeded. The statuses have libibverbs' names and numbers, and a NIC may give others.
pub const VERBCORE_STATUS_SUCCESS: u8 = 0;
/// The message is longer than the receive.
pub const VERBCORE_STATUS_LOC_LEN_ERR: u8 = 1;
/// The device could not run the request as it was posted.
pub const VERBCORE_STATUS_LOC_QP_OP_ERR: u8 = 2;
/// A local region is gone.
pub const VERBCORE_STATUS_LOC_PROT_ERR: u8 = 4;
/// The queue pair had already failed. The first failed completion or event says why.
pub const VERBCORE_STATUS_WR_FLUSH_ERR: u8 = 5;
/// The peer's answer does not fit the request.
pub const VERBCORE_STATUS_BAD_RESP_ERR: u8 = 7;
/// The peer wrote with a wrong key or range.
pub const VERBCORE_STATUS_LOC_ACCESS_ERR: u8 = 8;
/// The peer refused the request: its receive's size, its access, the alignment or an MTU is wrong.
pub const VERBCORE_STATUS_REM_INV_REQ_ERR: u8 = 9;
/// The peer's region refused the key, the range or the kind of access.
pub const VERBCORE_STATUS_REM_ACCESS_ERR: u8 = 10;
/// The peer could not use its own receive.
pub const VERBCORE_STATUS_REM_OP_ERR: u8 = 11;
/// The peer does not answer.
pub const VERBCORE_STATUS_RETRY_EXC_ERR: u8 = 12;
/// The peer has no receive posted.
pub const VERBCORE_STATUS_RNR_RETRY_EXC_ERR: u8 = 13;
same! {
    VERBCORE_STATUS_SUCCESS = Status::Success.code(),
    VERBCORE_STATUS_LOC_LEN_ERR = Status::LocalLength.code(),
    VERBCORE_STATUS_LOC_QP_OP_ERR = Status::LocalOperation.code(),
    VERBCORE_STATUS_LOC_PROT_ERR = Status::LocalProtection.code(),
    VERBCORE_STATUS_WR_FLUSH_ERR = Status::Flushed.code(),
    VERBCORE_STATUS_BAD_RESP_ERR = Status::BadResponse.code(),
    VERBCORE_STATUS_LOC_ACCESS_ERR = Status::LocalAccess.code(),
    VERBCORE_STATUS_REM_INV_REQ_ERR = Status::RemoteInvalidRequest.code(),
    VERBCORE_STATUS_REM_ACCESS_ERR = Status::RemoteAccess.code(),
    VERBCORE_STATUS_REM_OP_ERR = Status::RemoteOperation.code(),
    VERBCORE_STATUS_RETRY_EXC_ERR = Status::RetryExceeded.code(),
    VERBCORE_STATUS_RNR_RETRY_EXC_ERR = Status::RnrRetryExceeded.code(),
}

/// In a completion: a receive that a SEND filled.
pub const VERBCORE_OP_RECV: u8 = 6;
/// In a completion: a receive that a WRITE with immediate data used up. Its own bytes are untouched.
pub const VERBCORE_OP_RECV_WRITE: u8 = 7;
codes!(KINDS: CompletionKind, "a completion's opcode is not a VERBCORE_OP_*";
    VERBCORE_OP_SEND = Send, VERBCORE_OP_RECV = Recv, VERBCORE_OP_WRITE = Write, VERBCORE_OP_READ = Read,
    VERBCORE_OP_FETCH_ADD = FetchAdd, VERBCORE_OP_COMPARE_SWAP = CompareSwap, VERBCORE_OP_RECV_WRITE = RecvWrite);

/// The end of a request. After a failure, only `id`, `status` and `qpn` are valid.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct verbcore_completion {
    /// The request's.
    pub id: u64,
    /// The local queue pair.
    pub qpn: u32,
    /// The bytes received, written here or fetched. On UD it includes a header of 40.
    pub length: u32,
    /// The sender's number, in the processor's byte order.
    pub immediate: u32,
    /// The queue pair that sent a UD message, or 0.
    pub source_qpn: u32,
    /// The UDP port that a UD message came from, or 0 if the device does not tell.
    pub source_udp_port: u16,
    /// A `VERBCORE_STATUS_*`.
    pub status: u8,
    /// A `VERBCORE_OP_*`.
    pub opcode: u8,
    /// `VERBCORE_FLAG_IMMEDIATE` if `immediate` is valid.
    pub flags: u8,
    /// Zeros. A later release may give them a meaning, with a flag.
    pub reserved: [u8; 11],
}

impl From<&Completion> for verbcore_completion {
    #[inline]
    fn from(completion: &Completion) -> Self {
        Self {
            id: completion.id,
            qpn: completion.qpn.get(),
            length: completion.length,
            immediate: completion.immediate.unwrap_or(0),
            source_qpn: completion.source_qpn.map_or(0, Qpn::get),
            source_udp_port: completion.source_udp_port.unwrap_or(0),
            status: completion.status.code(),
            opcode: KINDS.code(completion.kind) as u8,
            flags: completion.immediate.map_or(0, |_| VERBCORE_FLAG_IMMEDIATE),
            reserved: [0; 11],
        }
    }
}

impl verbcore_completion {
    pub fn convert(&self) -> Converted<Completion> {
        let mut completion = Completion::default();
        (completion.id, completion.qpn) = (self.id, Qpn::new(self.qpn));
        completion.status = Status::from_code(self.status);
        if completion.status == Status::Success {
            (completion.kind, completion.length) = (KINDS.value(self.opcode)?, self.length);
            completion.immediate = (self.flags & VERBCORE_FLAG_IMMEDIATE != 0).then_some(self.immediate);
            completion.source_qpn = given(self.source_qpn).map(Qpn::new);
            completion.source_udp_port = given(self.source_udp_port);
        }
        Ok(completion)
    }
}
