//! What a run of traffic is made of.

use std::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use verbcore_core::gid::Family;
use verbcore_core::qp::Access;
use verbcore_core::types::{AckTimeout, Mtu, Psn, RetryCount, RnrTimer, Transport};

use crate::Faults;
use crate::script::Draw;

/// The longest message, and the size of the region that WRITEs and READs aim at.
pub(crate) const LONGEST: usize = 13_000;
pub(super) const LONGEST_DELAY: Duration = Duration::from_millis(5);

/// The connections between the two hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// From one to three. Connection `n` has end `2n` on one host, and end `2n + 1` on the other.
    pub connections: Vec<Transport>,
    /// Whether a host's queue pairs share one receive queue.
    pub shared_receives: bool,
    /// The addresses.
    pub family: Family,
    /// The path MTU.
    pub mtu: Mtu,
    /// The depth of every queue: from 1 to 16.
    pub depth: u32,
    /// How many packets fit the receiver's buffer, if it says.
    pub window: Option<u32>,
    /// How many READs and atomics may be outstanding: from 1 to 16.
    pub rd_atomic: u8,
    /// Whether the devices resend before the timeout.
    pub early_resend: bool,
    /// The ACK timeout.
    pub timeout: AckTimeout,
    /// The retries after silence.
    pub retry_count: RetryCount,
    /// The retries after an RNR NAK.
    pub rnr_retry: RetryCount,
    /// The wait after an RNR NAK.
    pub rnr_timer: RnrTimer,
    /// What the queue pairs do not allow.
    pub denied: Access,
    /// End 0's first PSN. Those of the others are close to it.
    pub psn: Psn,
    /// How many early packets each device can keep. With none it goes back N.
    pub early_packets: [u32; 2],
    /// How many packets each link takes at once.
    pub batch: u32,
}

impl Arbitrary<'_> for Setup {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        use Transport::{Rc, Uc, Ud};
        let retries = |count| RetryCount::new(count).unwrap_or_default();
        let rights = [Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
        let mut setup = Self {
            connections: (0..u.pick(&[1, 1, 1, 2, 3])).map(|_| u.pick(&[Rc, Rc, Rc, Rc, Rc, Uc, Uc, Ud])).collect(),
            shared_receives: u.one_in(4),
            family: u.pick(&[Family::Ipv4, Family::Ipv6]),
            mtu: u.pick(&[Mtu::B256, Mtu::B256, Mtu::B512, Mtu::B1024, Mtu::B1024, Mtu::B2048, Mtu::B4096]),
            depth: u.pick(&[16, 16, 8, 4, 2, 1]),
            window: u.pick(&[None, None, Some(1), Some(2), Some(5), Some(16)]),
            rd_atomic: u.pick(&[16, 1, 2, 4]),
            early_resend: !u.one_in(3),
            timeout: AckTimeout::new(u.pick(&[14, 12, 10, 8])).unwrap_or_default(),
            retry_count: retries(u.pick(&[7, 7, 7, 7, 7, 3, 1, 0])),
            rnr_retry: retries(u.pick(&[7, 7, 7, 7, 7, 6, 1, 0])),
            rnr_timer: RnrTimer::new(u.pick(&[14, 14, 12, 9])).unwrap_or_default(),
            denied: if u.one_in(16) { u.pick(&rights) } else { Access::empty() },
            psn: Psn::new(u.pick(&[0, 0, 0, 1 << 23])).minus(u.below(40).into()),
            early_packets: u.pick(&[[64, 64], [64, 64], [0, 0], [3, 3], [0, 64], [64, 0]]),
            batch: 1,
        };
        // The PSN's byte has bits to spare.
        setup.batch = [1, 64, 3, 64][setup.psn.get() as usize % 4];
        Ok(setup)
    }
}

/// What a request does. On UC a READ or an atomic becomes a WRITE, and on UD all become SENDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A SEND.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A fetch-and-add.
    FetchAdd,
    /// A compare-and-swap that finds what it expects.
    Swap,
    /// A compare-and-swap that does not.
    MissedSwap,
}

/// Where in the peer's memory a request aims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aim {
    /// At this offset, or as near to it as fits.
    At(u16),
    /// One byte too far.
    PastEnd,
    /// Just before the region.
    BeforeStart,
    /// With a key that has one wrong bit. On UD that is the Q_Key.
    WrongKey,
    /// At a region that lacks the right.
    WrongRights,
    /// At a region of another protection domain.
    WrongDomain,
    /// At an odd address, which is wrong only for an atomic.
    Misaligned,
}

/// One request for a send queue.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What it does.
    pub op: Op,
    /// Its bytes.
    pub length: u16,
    /// Where it aims.
    pub aim: Aim,
    /// The entries of its list, up to four. With 0, a short SEND or WRITE is inline.
    pub pieces: u8,
    /// Whether a SEND or a WRITE has immediate data.
    pub immediate: bool,
    /// Whether it completes only on failure.
    pub unsignalled: bool,
    /// Whether it waits for earlier READs and atomics.
    pub fenced: bool,
}

impl Request {
    /// A signalled request with one entry, at the start of the peer's region.
    pub const fn new(op: Op, length: u16) -> Self {
        Self { op, length, aim: Aim::At(0), pieces: 1, immediate: false, unsignalled: false, fenced: false }
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} of {} bytes {:?} in {} pieces", self.op, self.length, self.aim, self.pieces)?;
        let flags = [(self.immediate, "immediate"), (self.unsignalled, "unsignalled"), (self.fenced, "fenced")];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

impl Arbitrary<'_> for Request {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        use {Aim::*, Op::*};
        let op =
            u.pick(&[Send, Send, Send, Write, Write, Write, Read, Read, Read, FetchAdd, FetchAdd, Swap, MissedSwap]);
        let aim = match u.byte() {
            choice @ ..244 => At([0, 0, 8, 300, u16::from(choice) * 50, u16::MAX][usize::from(choice % 6)]),
            wrong => [PastEnd, BeforeStart, WrongKey, WrongRights, WrongDomain, Misaligned][usize::from(wrong % 6)],
        };
        let (length, pieces) = (length(u), u.below(5));
        Ok(Self { op, length, aim, pieces, immediate: u.one_in(3), unsignalled: u.one_in(3), fenced: u.one_in(6) })
    }
}

/// Mostly at or next to a multiple of an MTU.
fn length(u: &mut Unstructured<'_>) -> u16 {
    let base: u16 = u.pick(&[0, 0, 0, 64, 256, 256, 512, 768, 1024, 1024, 2048, 3072, 4096, 8192, 12_288]);
    let extra = u.byte();
    base.saturating_add_signed([0, 0, 1, -1, (extra / 2).into()][usize::from(extra % 5)])
}

/// A region that can be deregistered while it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Region {
    /// The one that the peer's WRITEs and READs aim at.
    Target,
    /// That of an outstanding send, counted from the oldest.
    Send(u8),
    /// That of a posted receive, counted from the oldest.
    Receive(u8),
}

/// One thing that happens. Its first number is an end of a connection, modulo the number of ends.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// Posts a request.
    Post(u8, Request),
    /// Posts receives.
    Receive {
        /// Where.
        end: u8,
        /// How many.
        count: u8,
        /// The bytes of each, without the UD header.
        length: u16,
        /// The entries of each list, from one to four.
        pieces: u8,
    },
    /// Lets time pass.
    Run(Duration),
    /// Changes the network. No packet is held back for more than 5 ms.
    Faults(Faults),
    /// Drops some of the next packets.
    Lose {
        /// How many pass first.
        after: u8,
        /// How many are dropped.
        count: u8,
    },
    /// Drops all that this end's host sends.
    Cut(u8),
    /// Makes the network perfect.
    Heal,
    /// Deregisters a region.
    Deregister(u8, Region),
    /// Goes from RTS to SQD.
    Drain(u8),
    /// Goes from SQD or SQE to RTS.
    Resume(u8),
    /// Goes to ERR.
    Fail(u8),
    /// Goes to RESET.
    Reset(u8),
    /// Destroys the queue pair, and creates another.
    Destroy(u8),
    /// Connects again wherever an end is in ERR or RESET.
    Repair,
}

impl Arbitrary<'_> for Step {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let kind = u.byte();
        let end = u.below(6);
        Ok(match kind {
            0..112 => Self::Post(end, u.arbitrary()?),
            112..144 => {
                let length = if u.one_in(10) { length(u) } else { LONGEST as u16 };
                Self::Receive { end, count: 1 + u.below(4), length, pieces: 1 + u.below(4) }
            }
            144..196 => Self::Run(Duration::from_micros(u.pick(&[0, 10, 11, 20, 30, 100, 100, 1100, 3000, 20_000]))),
            196..204 => Self::Faults(faults(u)),
            204..214 => Self::Lose { after: u.below(8), count: u.pick(&[1, 1, 1, 2, 5]) },
            214..216 => Self::Cut(end),
            216..222 => Self::Heal,
            222..226 => {
                let nth = u.below(4);
                Self::Deregister(end, u.pick(&[Region::Target, Region::Send(nth), Region::Receive(nth)]))
            }
            226..229 => Self::Drain(end),
            229..237 => Self::Resume(end),
            237 => Self::Fail(end),
            238 => Self::Reset(end),
            239 => Self::Destroy(end),
            240.. => Self::Repair,
        })
    }
}

fn faults(u: &mut Unstructured<'_>) -> Faults {
    Faults {
        loss: u.pick(&[0.0, 0.02, 0.1, 0.3]),
        duplication: u.pick(&[0.0, 0.05, 0.4]),
        reordering: u.pick(&[0.0, 0.05, 0.4]),
        longest_delay: u.pick(&[Duration::from_micros(30), Duration::from_micros(300), LONGEST_DELAY]),
        corruption: u.pick(&[0.0, 0.0, 0.1]),
        congestion: u.pick(&[0.0, 0.0, 0.4]),
        ..Faults::NONE
    }
}
