//! The calls that a script can make.

use std::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use verbcore_core::qp::{Access, AttrMask, QpState};
use verbcore_core::types::Transport;
use verbcore_core::verbs::{ObjectKind, SendFlags};

use crate::script::Draw;

/// Chooses a handle, counting from the newest. If there is none, it is the handle to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// Among the objects that exist.
    Live(u8),
    /// Among those that were destroyed.
    Stale(u8),
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A SEND.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A fetch-and-add.
    FetchAdd,
    /// A compare-and-swap.
    CompareSwap,
}

/// One entry of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its region.
    pub mr: Pick,
    /// Where it starts.
    pub offset: usize,
    /// Its bytes.
    pub length: u32,
}

/// A send request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// What it does.
    pub kind: Kind,
    /// Its list.
    pub entries: Vec<Entry>,
    /// Sends this many inline bytes instead.
    pub inline: Option<u8>,
    /// The region that it aims at.
    pub remote: Pick,
    /// Whether it has immediate data.
    pub immediate: bool,
    /// How it is run.
    pub flags: SendFlags,
    /// On UD, the address handle.
    pub ah: Pick,
    /// Gives RC or UC a destination, or UD none.
    pub misaddressed: bool,
}

/// A value that no device accepts. It counts only if its attribute is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// A state that the queue pair is not in.
    CurrentState,
    /// A port that the device lacks.
    Port,
    /// An index beyond the partition table.
    PKeyIndex,
    /// An address that the port lacks.
    SourceGid,
    /// More outstanding READs than the device allows.
    RdAtomic,
    /// The same, for the peer.
    DestRdAtomic,
}

/// One call, or a few that belong together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// Creates a protection domain.
    CreatePd,
    /// Registers new memory.
    Register {
        /// The domain.
        pd: Pick,
        /// In bytes.
        length: u16,
        /// The rights.
        access: Access,
    },
    /// Creates a completion queue.
    CreateCq {
        /// How many entries it holds.
        depth: u32,
    },
    /// Creates a shared receive queue.
    CreateSrq {
        /// The domain.
        pd: Pick,
        /// How many entries it holds.
        depth: u32,
    },
    /// Creates an address handle.
    CreateAh {
        /// The domain.
        pd: Pick,
    },
    /// Creates a queue pair.
    CreateQp {
        /// The service.
        transport: Transport,
        /// The domain.
        pd: Pick,
        /// Where its sends and its receives complete.
        cqs: [Pick; 2],
        /// The shared receive queue.
        srq: Option<Pick>,
        /// How many entries it holds.
        depth: u32,
        /// Whether it is QP1.
        management: bool,
    },
    /// Destroys or deregisters an object of this kind.
    Destroy(ObjectKind, Pick),
    /// Gives the attributes that the transition requires, with those of `toggled` added or left out.
    Modify {
        /// The queue pair.
        qp: Pick,
        /// The state to go to, or `None` to stay.
        to: Option<QpState>,
        /// The attributes to add or to leave out.
        toggled: AttrMask,
        /// One wrong value.
        flaw: Option<Flaw>,
        /// The queue pair to connect to.
        peer: Pick,
    },
    /// Takes the legal steps to RTS, for a queue pair and its peer.
    Connect(Pick, Pick),
    /// Posts these sends to a queue pair.
    PostSend(Pick, Vec<Work>),
    /// Posts a receive with this list to a queue pair.
    PostRecv(Pick, Vec<Entry>),
    /// The same, to a shared queue.
    PostSrqRecv(Pick, Vec<Entry>),
    /// Writes a range and reads it back.
    Copy(Entry),
    /// Takes completions.
    Poll {
        /// The completion queue.
        cq: Pick,
        /// The most to take.
        room: u8,
    },
    /// Asks for a completion event.
    ArmCq {
        /// The completion queue.
        cq: Pick,
        /// Whether only a solicited completion raises it.
        solicited: bool,
    },
    /// Asks for a limit event.
    ArmSrq {
        /// The shared receive queue.
        srq: Pick,
        /// The number of receives below which it is raised.
        limit: u32,
    },
    /// Lets time pass, and takes all events.
    Progress(Duration),
}

fn pick(u: &mut Unstructured<'_>) -> Pick {
    match u.byte() {
        ..150 => Pick::Live(0),
        nth @ 150..246 => Pick::Live(nth % 4),
        nth => Pick::Stale(nth % 4),
    }
}

fn entry(u: &mut Unstructured<'_>) -> Entry {
    let offset = if u.one_in(8) { u.pick(&[1, 400, 992, 993, 1000, 1001, usize::MAX]) } else { 0 };
    let length = if u.one_in(8) { u.pick(&[1000, 1001, u32::MAX]) } else { u.pick(&[8, 8, 8, 0, 256, 257, 600]) };
    Entry { mr: pick(u), offset, length }
}

fn entries(u: &mut Unstructured<'_>) -> Vec<Entry> {
    (0..u.pick(&[1, 1, 1, 1, 1, 0, 2, 3])).map(|_| entry(u)).collect()
}

fn work(u: &mut Unstructured<'_>) -> Work {
    use Kind::*;
    Work {
        kind: u.pick(&[Send, Send, Send, Send, Write, Write, Read, FetchAdd, CompareSwap]),
        entries: entries(u),
        inline: u.one_in(8).then(|| u.pick(&[0, 8, 32, 33])),
        remote: pick(u),
        immediate: u.one_in(5),
        flags: SendFlags::from_bits_truncate(u.pick(&[2, 2, 2, 0, 0, 3, 6])),
        ah: pick(u),
        misaddressed: u.one_in(32),
    }
}

fn modify(u: &mut Unstructured<'_>) -> Call {
    use {Flaw::*, QpState::*};
    let toggles = (0..u.pick(&[0, 0, 0, 1, 1, 2])).fold(0, |bits, _| bits | 2 << u.below(20));
    Call::Modify {
        qp: pick(u),
        to: (!u.one_in(8)).then(|| u.pick(&[Init, Init, Rtr, Rtr, Rts, Rts, Rts, Sqd, Sqd, Sqe, Error, Reset])),
        toggled: AttrMask::from_bits_truncate(toggles),
        flaw: u.one_in(6).then(|| u.pick(&[CurrentState, Port, PKeyIndex, SourceGid, RdAtomic, DestRdAtomic])),
        peer: pick(u),
    }
}

impl Arbitrary<'_> for Call {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        use {ObjectKind::*, Transport::*};
        let depth = |u: &mut Unstructured<'_>| u.pick(&[4, 4, 4, 6, 6, 2, 1, 0, u32::MAX]);
        Ok(match u.byte() {
            0..26 => Self::CreateQp {
                transport: u.pick(&[Rc, Rc, Uc, Ud]),
                pd: pick(u),
                cqs: [pick(u), pick(u)],
                srq: u.one_in(5).then(|| pick(u)),
                depth: depth(u),
                management: u.one_in(12),
            },
            26..28 => Self::CreatePd,
            28..36 => {
                let access = if u.one_in(2) { Access::from_bits_truncate(u.byte().into()) } else { Access::all() };
                Self::Register { pd: pick(u), length: u.pick(&[1000, 1000, 1000, 8, 7]), access }
            }
            36..41 => Self::CreateCq { depth: depth(u) },
            41..46 => Self::CreateSrq { pd: pick(u), depth: depth(u) },
            46..49 => Self::CreateAh { pd: pick(u) },
            49..67 => Self::Destroy(u.pick(&[Qp, Qp, Qp, Mr, Mr, Pd, Cq, Srq, Ah]), pick(u)),
            67..112 => modify(u),
            112..136 => Self::Connect(pick(u), pick(u)),
            136..178 => Self::PostSend(pick(u), (0..u.pick(&[1, 1, 2, 3])).map(|_| work(u)).collect()),
            178..200 => Self::PostRecv(pick(u), entries(u)),
            200..207 => Self::PostSrqRecv(pick(u), entries(u)),
            207..210 => Self::Copy(entry(u)),
            210..224 => Self::Poll { cq: pick(u), room: u.pick(&[16, 16, 1, 0]) },
            224..228 => Self::ArmCq { cq: pick(u), solicited: u.one_in(2) },
            228..231 => Self::ArmSrq { srq: pick(u), limit: depth(u) },
            231.. => Self::Progress(Duration::from_micros(u.pick(&[0, 10, 100, 100, 2000, 20_000]))),
        })
    }
}
