//! How a queue pair or a connection is doing, and counters by name.

use core::ffi::c_char;
use core::time::Duration;

use verbcore_core::verbs::{LinkKind, SendLimit, Statistics};

use super::port::VERBCORE_NAME_SIZE;
use crate::boundary::result::VERBCORE_MESSAGE_SIZE;
use crate::boundary::{Growing, line, to_chars};

/// A figure that the device does not know.
pub const VERBCORE_UNKNOWN: u64 = 0xffff_ffff_ffff_ffff;

/// The packets take an RDMA device's own wire.
pub const VERBCORE_OVER_RDMA: u32 = 1;
/// They are RoCEv2 from the software device's UDP socket.
pub const VERBCORE_OVER_UDP: u32 = 2;
/// They take the handshake's stream, to a peer that UDP does not reach.
pub const VERBCORE_OVER_TCP: u32 = 3;
/// They are RoCEv2 in the software device's raw Ethernet frames.
pub const VERBCORE_OVER_ETHERNET: u32 = 4;
/// They cross memory that is shared with a process on the same host.
pub const VERBCORE_OVER_SHM: u32 = 5;

/// The program has given the sender nothing more.
pub const VERBCORE_LIMIT_PROGRAM: u32 = 1;
/// The congestion window, or the pace that follows from it.
pub const VERBCORE_LIMIT_CONGESTION_WINDOW: u32 = 2;
/// The socket buffer that the data goes to.
pub const VERBCORE_LIMIT_SOCKET_BUFFER: u32 = 3;
/// `max_rd_atomic` READs or atomics are outstanding.
pub const VERBCORE_LIMIT_READ_DEPTH: u32 = 4;
/// The peer has no receive posted.
pub const VERBCORE_LIMIT_RECEIVER_NOT_READY: u32 = 5;
/// An answer is overdue, and it resends the oldest packet.
pub const VERBCORE_LIMIT_SILENCE: u32 = 6;
/// The peer has its channel's frames, and its program has not read them.
pub const VERBCORE_LIMIT_READER: u32 = 7;
/// All of its channel's frames are on their way.
pub const VERBCORE_LIMIT_CHANNEL_WINDOW: u32 = 8;
same! {
    VERBCORE_OVER_RDMA = LinkKind::Rdma as u32,
    VERBCORE_OVER_UDP = LinkKind::Udp as u32,
    VERBCORE_OVER_TCP = LinkKind::Tcp as u32,
    VERBCORE_OVER_ETHERNET = LinkKind::Ethernet as u32,
    VERBCORE_OVER_SHM = LinkKind::Shm as u32,
    VERBCORE_LIMIT_PROGRAM = SendLimit::Program as u32,
    VERBCORE_LIMIT_CONGESTION_WINDOW = SendLimit::CongestionWindow as u32,
    VERBCORE_LIMIT_SOCKET_BUFFER = SendLimit::SocketBuffer as u32,
    VERBCORE_LIMIT_READ_DEPTH = SendLimit::ReadDepth as u32,
    VERBCORE_LIMIT_RECEIVER_NOT_READY = SendLimit::ReceiverNotReady as u32,
    VERBCORE_LIMIT_SILENCE = SendLimit::Silence as u32,
    VERBCORE_LIMIT_READER = SendLimit::Reader as u32,
    VERBCORE_LIMIT_CHANNEL_WINDOW = SendLimit::ChannelWindow as u32,
}

/// The state of a queue pair, or of a channel on one. Times are in nanoseconds. Each `uint64_t` may be `VERBCORE_UNKNOWN`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_statistics {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The device's name.
    pub device: [c_char; VERBCORE_NAME_SIZE],
    /// All of it as one line, for a log.
    pub text: [c_char; VERBCORE_MESSAGE_SIZE],
    /// A `VERBCORE_OVER_*`.
    pub link: u32,
    /// The path MTU, in bytes.
    pub mtu: u32,
    /// The `VERBCORE_LIMIT_*` that holds the sender back, or 0 if that is not known.
    pub limited_by: u32,
    /// In a group, the rank that the link leads to. Else 0.
    pub rank: u32,
    /// The bytes of payload that have left, each counted once. For a channel, those of its messages.
    pub bytes_sent: u64,
    /// Those that have arrived.
    pub bytes_received: u64,
    /// The send requests that have not been acknowledged. For a channel, the frames that its peer has not read.
    pub outstanding: u64,
    /// The bytes of send requests that have not been acknowledged.
    pub outstanding_bytes: u64,
    /// The request packets that have left, each counted once. A READ counts those that it asks for.
    pub packets: u64,
    /// The request packets that were sent again.
    pub retransmits: u64,
    /// How often the peer had no receive posted.
    pub rnr_naks: u64,
    /// The smoothed round-trip time.
    pub rtt: u64,
    /// The shortest round trip to this peer. What `rtt` has above it is spent in queues.
    pub min_rtt: u64,
    /// How many bytes may be unacknowledged.
    pub window: u64,
    /// The time since anything was acknowledged or delivered. For a channel, since a message's bytes moved.
    pub since_moved: u64,
    /// The time since one of its own requests got further.
    pub since_acknowledged: u64,
    /// The time since any packet came from the peer.
    pub since_heard: u64,
}

/// One of a device's counters.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_counter {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// That of a field of `verbcore_counters`, or one for each reason to drop a packet, such as "dropped_bad_icrc".
    pub name: [c_char; VERBCORE_NAME_SIZE],
    /// The total since the device was opened.
    pub value: u64,
}
growing!(verbcore_statistics: since_heard, verbcore_counter: value);

impl From<Statistics> for verbcore_statistics {
    fn from(its: Statistics) -> Self {
        let count = |count: Option<u64>| count.unwrap_or(VERBCORE_UNKNOWN);
        let nanos = |time: Option<Duration>| count(time.map(|time| time.as_nanos() as u64));
        let mut own = Self {
            link: its.link as u32,
            mtu: its.mtu.bytes(),
            limited_by: its.limited_by.map_or(0, |limit| limit as u32),
            bytes_sent: count(its.bytes_sent),
            bytes_received: count(its.bytes_received),
            outstanding: count(its.outstanding.map(u64::from)),
            outstanding_bytes: count(its.outstanding_bytes),
            packets: count(its.packets),
            retransmits: count(its.retransmits),
            rnr_naks: count(its.rnr_naks),
            rtt: nanos(its.rtt),
            min_rtt: nanos(its.min_rtt),
            window: count(its.window),
            since_moved: nanos(its.since_moved),
            since_acknowledged: nanos(its.since_acknowledged),
            since_heard: nanos(its.since_heard),
            ..Self::blank()
        };
        to_chars(&its.device, &mut own.device);
        line(&its).copy_to(&mut own.text);
        own
    }
}

impl From<(&str, u64)> for verbcore_counter {
    fn from((name, value): (&str, u64)) -> Self {
        let mut own = Self { value, ..Self::blank() };
        to_chars(&name, &mut own.name);
        own
    }
}
