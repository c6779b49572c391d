//! What a device has sent, received and dropped.

use core::fmt;

macro_rules! reasons {
    ($($variant:ident, $name:literal: $text:literal, $cause:literal;)*) => {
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

            /// The name of its counter, such as `dropped_bad_icrc`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("dropped_", $name),)*
                }
            }

            /// What usually leads to it.
            pub const fn likely_cause(self) -> &'static str {
                match self {
                    $(Self::$variant => $cause,)*
                }
            }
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
    Malformed, "malformed": "was cut short, or had lengths that do not add up",
        "something that is not RoCEv2 sends to this UDP port";
    BadIcrc, "bad_icrc": "had a wrong ICRC",
        "NAT has changed its addresses or ports, or the network damages packets";
    WrongVersion, "wrong_version": "had a transport version other than 0",
        "the sender fills in the BTH wrongly";
    UnknownQp, "unknown_qp": "was for a queue pair that does not exist",
        "its connection has closed, or the sender has a wrong QPN or UDP port";
    WrongTransport, "wrong_transport": "had an opcode that is not for its queue pair's transport",
        "the two queue pairs are not both RC, UC or UD";
    WrongPKey, "wrong_pkey": "was for another partition",
        "the sender has a P_Key other than 0xffff, which is the software device's only one";
    WrongAddress, "wrong_address": "did not travel between its connection's two addresses",
        "the peer sends from another GID than the one that this side was given";
    WrongState, "wrong_state": "was for a queue pair that is not ready for it",
        "the peer sent before this side was in RTR, or after its queue pair had failed";
    WrongQKey, "wrong_qkey": "had a wrong Q_Key",
        "the sender names another Q_Key than the UD queue pair has";
    OutOfSequence, "out_of_sequence": "came after a gap",
        "the network lost or reordered a packet, or the two sides disagree on the first PSN";
    StaleResponse, "stale_response": "answered a request that is not outstanding",
        "a request was resent and answered twice, which does no harm";
    BadResponse, "bad_response": "was a response that does not fit its request",
        "the two sides have different path MTUs";
    UnknownDuplicate, "unknown_duplicate": "repeated a READ or an atomic of which there is no record",
        "the peer's max_rd_atomic is above this side's max_dest_rd_atomic, or the repeat came very late";
    NoReceive, "no_receive": "found no receive posted",
        "this program posts receives more slowly than its peer sends";
    ReceiveTooSmall, "receive_too_small": "was longer than its receive",
        "the receives are shorter than the peer's messages; one on UD needs 40 bytes more";
    InvalidRequest, "invalid_request": "broke the protocol, or asked for what its queue pair does not allow",
        "the two sides have different path MTUs, or the queue pair lacks that remote right";
    AccessDenied, "access_denied": "named memory that its key does not allow",
        "the peer has a stale rkey or a wrong range, or the region lacks that remote right";
    ReceiveRegionGone, "receive_region_gone": "found that its receive's region was deregistered",
        "this program deregistered a region that a posted receive names, or gave a wrong lkey";
    DontFragmentClear, "dont_fragment_clear": "was sent with IPv4's Don't Fragment clear, which RoCEv2 forbids",
        "the sender's IP stack builds the header, and does not set that flag";
}

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Totals since the device was created. It prints those that are not 0, by name.
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $field: u64,)*
            drops: [u64; DropReason::ALL.len()],
        }

        impl Counters {
            /// Every counter with its name: those of the fields, and then each [`DropReason::name`].
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
                let drops = DropReason::ALL.iter().map(|reason| (reason.name(), self.dropped(*reason)));
                [$((stringify!($field), self.$field),)*].into_iter().chain(drops)
            }
        }
    };
}

counters! {
    /// Packets given to the link.
    packets_sent,
    /// Packets taken from the link, dropped ones included.
    packets_received,
    /// Request packets that had been sent before.
    retransmits,
    /// Times that the early timer ran out, which spends no retry.
    early_resends,
    /// Times that the ACK timeout ran out.
    timeouts,
    /// Request packets that had been executed before.
    duplicates,
    /// NAKs sent, other than RNR.
    naks_sent,
    /// NAKs received, other than RNR.
    naks_received,
    /// RNR NAKs sent.
    rnr_naks_sent,
    /// RNR NAKs received.
    rnr_naks_received,
    /// Congestion notifications received.
    cnps_received,
    /// Packets that the link could not send, and failed attempts to receive.
    link_errors,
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

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Counters");
        self.named().filter(|(_, count)| *count > 0).for_each(|(name, count)| _ = fields.field(name, &count));
        fields.finish_non_exhaustive()
    }
}
