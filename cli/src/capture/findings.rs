//! Collects faults and notes.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Serialize, Serializer};
use verbcore_core::types::{Gid, Psn, Qpn};
use verbcore_core::wire::{Bth, Envelope};

/// The kind of a fault. docs/wire-tools.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Code {
    BadIcrc,
    BadHeader,
    BadOpcode,
    BadLength,
    BadPadding,
    Fragmented,
    OpcodeOrder,
    PsnGap,
    Retransmission,
    Nak,
    Rnr,
    Rejected,
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BadIcrc => "bad-icrc",
            Self::BadHeader => "bad-header",
            Self::BadOpcode => "bad-opcode",
            Self::BadLength => "bad-length",
            Self::BadPadding => "bad-padding",
            Self::Fragmented => "fragmented",
            Self::OpcodeOrder => "opcode-order",
            Self::PsnGap => "psn-gap",
            Self::Retransmission => "retransmission",
            Self::Nak => "nak",
            Self::Rnr => "rnr",
            Self::Rejected => "rejected",
        })
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Its kind.
    pub code: Code,
    /// Counted from 1, as Wireshark does.
    pub frame: u64,
    /// Which packet it is, and what is wrong with it.
    pub message: String,
}

/// Something about the capture or its ends that is no fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    /// Its kind.
    pub code: &'static str,
    /// The first frame that it is about.
    pub frame: u64,
    /// How often it applies.
    pub count: u64,
    /// What it means.
    pub message: &'static str,
}

impl Note {
    /// Whether it is a mistake, unless both ends are verbcore.
    pub fn needs_verbcore_ends(&self) -> bool {
        let remarks = [Remark::FixedIpv4Id, Remark::HoleList, Remark::WriteFiller, Remark::OtherPort];
        remarks.iter().any(|remark| remark.code_and_message().0 == self.code)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    CutFile,
    DamagedFile,
    UnreadableFrame,
    SnapLength,
    UnknownLink,
    RoceV1,
    TooManyFlows,
    UncheckedOpcode,
    Copy,
    Coalesced,
    UdpChecksum,
    FixedIpv4Id,
    HoleList,
    WriteFiller,
    OtherPort,
    DropIn,
}

impl Remark {
    fn code_and_message(self) -> (&'static str, &'static str) {
        match self {
            Self::CutFile => ("cut-file", "the file is cut short inside this frame"),
            Self::DamagedFile => ("damaged-file", "the file is damaged here, and the rest of it was not read"),
            Self::UnreadableFrame => ("unreadable-frame", "the frame's record is damaged, and was skipped"),
            Self::SnapLength => (
                "snap-length",
                "the snap length has cut the frame short, so no ICRC in it was checked; `tcpdump -s 0` keeps all",
            ),
            Self::UnknownLink => {
                ("unknown-link", "the link type is not Ethernet, Linux cooked, loopback or raw IP, and was skipped")
            }
            Self::RoceV1 => ("roce-v1", "the frame is RoCE v1, and was skipped; a RoCEv2 peer does not take it"),
            Self::TooManyFlows => {
                ("too-many-flows", "packets of flows after the first 16,384 were checked only one by one")
            }
            Self::UncheckedOpcode => {
                ("unchecked-opcode", "of XRC, FLUSH and ATOMIC WRITE, only the BTH and ICRC were checked")
            }
            Self::Copy => {
                ("captured-twice", "the capture has the packet twice, from two places on its host; it counts once")
            }
            Self::Coalesced => ("coalesced", "GSO or GRO has joined several packets in one frame; each was checked"),
            Self::UdpChecksum => (
                "udp-checksum",
                "the UDP checksum is neither right nor 0. That is usual in a capture on the sending host; \
                 from the wire, a socket drops such a packet",
            ),
            Self::FixedIpv4Id => (
                "fixed-ipv4-id",
                "the ICRC is for the IPv4 ID 0, not for the header's. Two verbcore ends agree on that; \
                 a NIC or Soft-RoCE drops such a packet",
            ),
            Self::HoleList => {
                ("hole-list", "the sequence NAK lists holes to resend. Only two verbcore ends agree on that")
            }
            Self::WriteFiller => {
                ("write-filler", "16 zeros follow a full packet of a WRITE. Only two verbcore ends agree on that")
            }
            Self::OtherPort => (
                "other-port",
                "the packet is not for UDP port 4791, the only one that a NIC takes; with its bytes swapped that is 46866",
            ),
            Self::DropIn => {
                ("drop-in", "the datagram is a greeting or a forwarded copy between processes of `verbcore run`")
            }
        }
    }
}

pub struct Findings {
    /// The one that is being checked.
    pub frame: u64,
    /// How many faults the current packet has.
    pub in_packet: u64,
    addresses: (Gid, Gid),
    numbers: Option<(Qpn, Psn)>,
    limit: u64,
    untaken: Vec<Finding>,
    counts: BTreeMap<Code, u64>,
    notes: BTreeMap<Remark, Note>,
}

impl Findings {
    pub fn new(limit: u64) -> Self {
        Self {
            frame: 0,
            in_packet: 0,
            addresses: Default::default(),
            numbers: None,
            limit,
            untaken: Vec::new(),
            counts: BTreeMap::new(),
            notes: BTreeMap::new(),
        }
    }

    pub fn start_packet(&mut self, envelope: &Envelope, bth: Option<&Bth>) {
        (self.addresses, self.in_packet) = ((envelope.source, envelope.destination), 0);
        self.numbers = bth.map(|bth| (bth.destination, bth.psn));
    }

    pub fn add(&mut self, code: Code, what: impl Display) {
        let count = self.counts.entry(code).or_default();
        (*count, self.in_packet) = (*count + 1, self.in_packet + 1);
        if *count <= self.limit {
            let (source, destination) = (self.addresses.0.to_ip(), self.addresses.1.to_ip());
            // Wireshark shows a QPN in hexadecimal and a PSN in decimal.
            let numbers = self.numbers.map(|(qpn, psn)| format!(" QP {qpn} PSN {}", psn.get())).unwrap_or_default();
            let message = format!("{source} > {destination}{numbers}: {what}");
            self.untaken.push(Finding { code, frame: self.frame, message });
        }
    }

    pub fn note(&mut self, remark: Remark) {
        let (code, message) = remark.code_and_message();
        self.notes.entry(remark).or_insert(Note { code, frame: self.frame, count: 0, message }).count += 1;
    }

    pub fn take(&mut self) -> impl Iterator<Item = Finding> {
        self.untaken.drain(..)
    }

    pub fn finish(self) -> (BTreeMap<Code, u64>, Vec<Note>) {
        (self.counts, self.notes.into_values().collect())
    }
}
