//! What a device has sent, received and dropped.

use core::fmt;

macro_rules! reasons {
    ($($variant:ident: $text:literal,)*) => {
        /// Why a packet was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum DropReason {
            $(#[doc = concat!("It ", $text, ".")] $variant,)*
        }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl fmt::Display for DropReason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

reasons! {
    Malformed: "was cut short, or had lengths that do not add up",
    BadIcrc: "had a wrong ICRC",
    WrongVersion: "had a transport version other than 0",
    UnknownQp: "was for a queue pair that does not exist",
    WrongTransport: "had an opcode that is not for its queue pair's transport",
    WrongPKey: "was for another partition",
    WrongAddress: "did not travel between its connection's two addresses",
    WrongState: "was for a queue pair that is not ready for it",
    WrongQKey: "had a wrong Q_Key",
    OutOfSequence: "came after a gap",
    StaleResponse: "answered a request that is not outstanding",
    BadResponse: "was a response that does not fit its request",
    UnknownDuplicate: "repeated a READ or an atomic of which there is no record",
    NoReceive: "found no receive posted",
    ReceiveTooSmall: "was longer than its receive",
    InvalidRequest: "broke the protocol, or asked for what its queue pair does not allow",
    AccessDenied: "named memory that its key does not allow",
    ReceiveRegionGone: "found that its receive's region was deregistered",
    DontFragmentClear: "was sent with IPv4's Don't Fragment clear, which RoCEv2 forbids",
}

/// Totals since the device was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Packets given to the link.
    pub packets_sent: u64,
    /// Packets taken from the link, dropped ones included.
    pub packets_received: u64,
    /// Request packets that had been sent before.
    pub retransmits: u64,
    /// Times that the early timer ran out, which spends no retry.
    pub early_resends: u64,
    /// Times that the ACK timeout ran out.
    pub timeouts: u64,
    /// Request packets that had been executed before.
    pub duplicates: u64,
    /// NAKs sent, other than RNR.
    pub naks_sent: u64,
    /// NAKs received, other than RNR.
    pub naks_received: u64,
    /// RNR NAKs sent.
    pub rnr_naks_sent: u64,
    /// RNR NAKs received.
    pub rnr_naks_received: u64,
    /// Congestion notifications received.
    pub cnps_received: u64,
    /// Packets that the link could not send, and failed attempts to receive.
    pub link_errors: u64,
    drops: [u64; DropReason::ALL.len()],
}

impl Counters {
    /// How many packets were dropped for this reason. Those that earned a NAK count too.
    pub const fn dropped(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }

    /// Counts one dropped packet.
    pub const fn count_drop(&mut self, reason: DropReason) {
        self.drops[reason as usize] += 1;
    }
}
