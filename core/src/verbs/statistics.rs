//! How one connection is doing, for whoever asks why it is slow or stuck.

use core::fmt;
use core::time::Duration;

use crate::types::{Mtu, Name};

/// What carries a queue pair's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LinkKind {
    /// An RDMA device's own wire.
    Rdma = 1,
    /// RoCEv2 from the software device's UDP socket.
    Udp,
    /// The handshake's stream, to a peer that UDP does not reach.
    Tcp,
    /// RoCEv2 in the software device's raw Ethernet frames.
    Ethernet,
    /// Memory that the software device shares with a process on the same host.
    Shm,
}

impl LinkKind {
    /// `rdma`, `udp`, `tcp`, `ethernet` or `shm`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rdma => "rdma",
            Self::Udp => "udp",
            Self::Tcp => "tcp",
            Self::Ethernet => "ethernet",
            Self::Shm => "shm",
        }
    }
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why a sender is not sending more at this moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SendLimit {
    /// The program has given it nothing more.
    Program = 1,
    /// The congestion window, or the pace that follows from it.
    CongestionWindow,
    /// The socket buffer that the data goes to.
    SocketBuffer,
    /// `max_rd_atomic` READs or atomics are outstanding.
    ReadDepth,
    /// The peer has no receive posted.
    ReceiverNotReady,
    /// An answer is overdue, and it resends the oldest packet.
    Silence,
    /// The peer has its channel's frames, and its program has not read them.
    Reader,
    /// All of its channel's frames are on their way.
    ChannelWindow,
}

impl fmt::Display for SendLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Program => "this program",
            Self::CongestionWindow => "the congestion window",
            Self::SocketBuffer => "the socket buffer",
            Self::ReadDepth => "max_rd_atomic",
            Self::ReceiverNotReady => "the peer's receives",
            Self::Silence => "the peer's silence",
            Self::Reader => "the peer's reader",
            Self::ChannelWindow => "the channel's window",
        })
    }
}

/// The state of a queue pair, or of a channel on one. What its device does not know is `None`. It prints as one line.
///
/// docs/troubleshooting.md says how to read it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Statistics {
    /// The device's name.
    pub device: Name,
    /// What carries the packets.
    pub link: LinkKind,
    /// The path MTU.
    pub mtu: Mtu,
    /// The bytes of payload that have left, each counted once. For a channel, those of its messages.
    pub bytes_sent: Option<u64>,
    /// Those that have arrived.
    pub bytes_received: Option<u64>,
    /// The send requests that have not been acknowledged. For a channel, the frames that its peer has not read.
    pub outstanding: Option<u32>,
    /// The bytes of send requests that have not been acknowledged.
    pub outstanding_bytes: Option<u64>,
    /// The request packets that have left, each counted once. A READ counts those that it asks for.
    pub packets: Option<u64>,
    /// The request packets that were sent again.
    pub retransmits: Option<u64>,
    /// How often the peer had no receive posted.
    pub rnr_naks: Option<u64>,
    /// The smoothed round-trip time.
    pub rtt: Option<Duration>,
    /// The shortest round trip to this peer. What `rtt` has above it is spent in queues.
    pub min_rtt: Option<Duration>,
    /// How many bytes may be unacknowledged.
    pub window: Option<u64>,
    /// The time since anything was acknowledged or delivered. For a channel, since a message's bytes moved.
    pub since_moved: Option<Duration>,
    /// The time since one of its own requests got further.
    pub since_acknowledged: Option<Duration>,
    /// The time since any packet came from the peer.
    pub since_heard: Option<Duration>,
    /// What holds the sender back.
    pub limited_by: Option<SendLimit>,
}

impl Statistics {
    /// For implementors of a device: nothing is known but these.
    pub const fn new(device: Name, link: LinkKind, mtu: Mtu) -> Self {
        Self {
            device,
            link,
            mtu,
            bytes_sent: None,
            bytes_received: None,
            outstanding: None,
            outstanding_bytes: None,
            packets: None,
            retransmits: None,
            rnr_naks: None,
            rtt: None,
            min_rtt: None,
            window: None,
            since_moved: None,
            since_acknowledged: None,
            since_heard: None,
            limited_by: None,
        }
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}, MTU {}", self.device, self.link, self.mtu)?;
        if let (Some(sent), Some(received)) = (self.bytes_sent, self.bytes_received) {
            write!(f, ", {sent} B sent, {received} B received")?;
        }
        if let Some(outstanding) = self.outstanding {
            write!(f, ", {outstanding} outstanding")?;
        }
        if let (Some(retransmits), Some(packets)) = (self.retransmits, self.packets) {
            write!(f, ", {retransmits} retransmits in {packets} packets")?;
        }
        if let Some(naks @ 1..) = self.rnr_naks {
            write!(f, ", {naks} RNR NAKs")?;
        }
        if let (Some(rtt), Some(least)) = (self.rtt, self.min_rtt) {
            write!(f, ", RTT {rtt:.1?} (least {least:.1?})")?;
        }
        if let Some(window) = self.window {
            write!(f, ", window {window} B")?;
        }
        for (what, time) in [("moved", self.since_moved), ("heard", self.since_heard)] {
            time.map_or(Ok(()), |time| write!(f, ", {what} {time:.1?} ago"))?;
        }
        self.limited_by.map_or(Ok(()), |limit| write!(f, ", limited by {limit}"))
    }
}
