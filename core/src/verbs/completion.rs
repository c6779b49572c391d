//! How requests end.

use core::fmt;

use crate::types::Qpn;

macro_rules! statuses {
    ($($variant:ident = $code:literal, $name:literal, $explanation:literal;)*) => {
        /// How a request ended. It prints as its libibverbs name and number, its cause and its cure.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        #[doc(alias = "ibv_wc_status")]
        pub enum Status {
            /// It succeeded.
            #[default]
            Success,
            $(#[doc = concat!("`", $name, "`: ", $explanation, ".")] $variant,)*
            /// Any other failure, with the number that the device gave it.
            Other(u8),
        }

        impl Status {
            /// The status with this number in libibverbs.
            pub const fn from_code(code: u8) -> Self {
                match code {
                    0 => Self::Success,
                    $($code => Self::$variant,)*
                    _ => Self::Other(code),
                }
            }

            /// Its number in libibverbs.
            pub const fn code(self) -> u8 {
                match self {
                    Self::Success => 0,
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code,
                }
            }
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::Success => f.write_str("success"),
                    $(Self::$variant => f.write_str(concat!($explanation, " (", $name, ", status ", $code, ")")),)*
                    Self::Other(code) => write!(f, "the device reported a failure (status {code})"),
                }
            }
        }
    };
}

statuses! {
    LocalLength = 1, "LOC_LEN_ERR", "the message is longer than the receive; post larger receives";
    LocalOperation = 2, "LOC_QP_OP_ERR", "the device could not run the request as it was posted";
    LocalProtection = 4, "LOC_PROT_ERR", "a local region is gone, or does not cover the request; keep it registered until that completes";
    Flushed = 5, "WR_FLUSH_ERR", "the queue pair had already failed; look at the first failed completion or event";
    WindowBind = 6, "MW_BIND_ERR",
        "the window cannot be bound or invalidated so; check its type, its key, the range and the region's rights";
    BadResponse = 7, "BAD_RESP_ERR", "the peer's answer does not fit the request";
    LocalAccess = 8, "LOC_ACCESS_ERR", "the peer wrote with a wrong key or range; check the address that it was given";
    RemoteInvalidRequest = 9, "REM_INV_REQ_ERR",
        "the responder refused the request; check its receive's size, its queue pair's access, alignment and both MTUs";
    RemoteAccess = 10, "REM_ACCESS_ERR", "the peer's region refused access; check the key, the range and its rights";
    RemoteOperation = 11, "REM_OP_ERR", "the peer could not use its own receive; look at its completions";
    RetryExceeded = 12, "RETRY_EXC_ERR",
        "the peer does not answer; check that it is alive, that its GID is reachable, and that the path carries the MTU";
    RnrRetryExceeded = 13, "RNR_RETRY_EXC_ERR", "the peer has no receive posted; post them earlier, or raise rnr_retry";
}

/// What kind of request completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_wc_opcode")]
pub enum CompletionKind {
    /// A SEND.
    #[default]
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A fetch-and-add.
    FetchAdd,
    /// A compare-and-swap.
    CompareSwap,
    /// A receive that a SEND filled.
    Recv,
    /// A receive that a WRITE with immediate data used up. Its own bytes are untouched.
    RecvWrite,
    /// A receive that a SEND filled, which has also invalidated the window whose key is in `immediate`.
    RecvInvalidate,
    /// The binding of a window.
    BindWindow,
    /// The invalidation of a window.
    InvalidateWindow,
}

/// The end of a request. After a failure, only `id`, `status` and `qpn` are valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias("ibv_wc", "CQE"))]
pub struct Completion {
    /// The request's id.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// The local queue pair.
    pub qpn: Qpn,
    /// What kind of request it was.
    pub kind: CompletionKind,
    /// The bytes received, written here or fetched. On UD it includes the 40-byte header.
    pub length: u32,
    /// The immediate data that a receive got.
    pub immediate: Option<u32>,
    /// The queue pair that sent a UD message.
    pub source_qpn: Option<Qpn>,
    /// The UDP port that a UD message came from, if the device tells. Only verbcore's software
    /// device receives on the port that it sends from; answer any other on 4791.
    pub source_udp_port: Option<u16>,
}
