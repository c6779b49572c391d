//! Work requests.

use super::{Ah, CompletionKind, Mr, Mw, Status};
use crate::qp::Access;
use crate::types::{QKey, Qpn, RemoteAddress, RemoteKey};

/// A range of a local region: one entry of a scatter or gather list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
#[doc(alias("ibv_sge", "lkey"))]
pub struct Sge {
    /// The region.
    pub mr: Mr,
    /// Where in the region the range starts.
    pub offset: usize,
    /// Its length in bytes.
    pub length: u32,
}

impl Mr {
    /// A range of this region. It is checked when a request that names it is posted.
    pub const fn slice(self, offset: usize, length: u32) -> Sge {
        Sge { mr: self, offset, length }
    }
}

/// The local bytes of a request. An [`Sge`] or a list of them converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Payload<'a> {
    /// One range.
    One(Sge),
    /// Any number of ranges, in order.
    List(&'a [Sge]),
    /// Unregistered bytes, copied when a SEND or a WRITE is posted.
    Inline(&'a [u8]),
}

impl Payload<'_> {
    /// No bytes.
    pub const EMPTY: Payload<'static> = Payload::List(&[]);

    /// The ranges. Inline bytes have none.
    #[inline]
    pub const fn sges(&self) -> &[Sge] {
        match self {
            Self::One(sge) => core::slice::from_ref(sge),
            Self::List(sges) => sges,
            Self::Inline(_) => &[],
        }
    }

    /// How many bytes it has.
    #[inline]
    pub fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            _ => self.sges().iter().fold(0, |sum, sge| sum.saturating_add(sge.length.into())),
        }
    }
}

impl From<Sge> for Payload<'_> {
    fn from(sge: Sge) -> Self {
        Self::One(sge)
    }
}

impl<'a> From<&'a [Sge]> for Payload<'a> {
    fn from(sges: &'a [Sge]) -> Self {
        Self::List(sges)
    }
}

impl<'a, const N: usize> From<&'a [Sge; N]> for Payload<'a> {
    fn from(sges: &'a [Sge; N]) -> Self {
        Self::List(sges)
    }
}

/// What a send request does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_wr_opcode")]
pub enum Operation {
    /// Fills the peer's next receive.
    #[default]
    Send,
    /// Writes to the peer's memory. With immediate data it also completes a receive there.
    Write(RemoteAddress),
    /// Reads the peer's memory.
    Read(RemoteAddress),
    /// Adds to a `u64` in the peer's memory, and fetches the old value.
    FetchAdd {
        /// Eight aligned bytes.
        remote: RemoteAddress,
        /// What to add. The sum wraps.
        add: u64,
    },
    /// Replaces a `u64` in the peer's memory if it has an expected value, and fetches the old one.
    CompareSwap {
        /// Eight aligned bytes.
        remote: RemoteAddress,
        /// The expected value.
        compare: u64,
        /// Its replacement.
        swap: u64,
    },
    /// On RC: fills the peer's next receive, and invalidates its window of type 2 that has this key.
    SendAndInvalidate(RemoteKey),
    /// Lets the peer reach part of a region through a window. It waits for all earlier requests, and has no payload.
    #[doc(alias = "ibv_bind_mw")]
    BindWindow {
        /// The window.
        window: Mw,
        /// The [low byte](RemoteKey::with_tag) of its key from now on.
        tag: u8,
        /// A region that [allows windows](super::RegionSpec::allows_windows).
        region: Mr,
        /// Where in the region the window starts.
        offset: usize,
        /// Its length in bytes.
        length: usize,
        /// The remote rights that it grants.
        access: Access,
        /// Whether the peer calls its first byte 0, and not by its address in the region.
        is_zero_based: bool,
    },
    /// Takes back the key of this device's window of type 2. It waits for all earlier requests, and has no payload.
    InvalidateWindow(RemoteKey),
    /// Fails with this status in its turn, as a mistake does on a NIC.
    #[doc(hidden)]
    Fail(Status),
}

impl Operation {
    /// Whether the peer answers with data: a READ or an atomic.
    #[inline]
    pub const fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::FetchAdd { .. } | Self::CompareSwap { .. })
    }

    /// Whether it sends no packet.
    #[inline]
    pub(crate) const fn is_local(&self) -> bool {
        matches!(self, Self::BindWindow { .. } | Self::InvalidateWindow(_) | Self::Fail(_))
    }

    /// Whether only a device with memory windows has it.
    #[inline]
    pub(crate) const fn needs_windows(&self) -> bool {
        self.is_local() || matches!(self, Self::SendAndInvalidate(_))
    }

    /// What its completion says.
    #[inline]
    pub const fn completion_kind(&self) -> CompletionKind {
        match self {
            Self::Send | Self::SendAndInvalidate(_) | Self::Fail(_) => CompletionKind::Send,
            Self::BindWindow { .. } => CompletionKind::BindWindow,
            Self::InvalidateWindow(_) => CompletionKind::InvalidateWindow,
            Self::Write(_) => CompletionKind::Write,
            Self::Read(_) => CompletionKind::Read,
            Self::FetchAdd { .. } => CompletionKind::FetchAdd,
            Self::CompareSwap { .. } => CompletionKind::CompareSwap,
        }
    }
}

flags! {
    /// How a send request is run. The bits are libibverbs'.
    #[doc(alias = "ibv_send_flags")]
    pub struct SendFlags: u8 {
        /// It starts only when all earlier READs and atomics have completed.
        const FENCE = 1;
        /// It gets a completion even if it succeeds.
        const SIGNALLED = 1 << 1;
        /// Its receive wakes a peer that waits for solicited completions.
        const SOLICITED = 1 << 2;
    }
}

impl SendFlags {
    /// Nobody polls the place of a READ's data. It is outside [`SendFlags::all`], and only the software device reads it.
    pub(crate) const IN_ANY_ORDER: Self = Self::from_bits_retain(1 << 7);
}

/// Where a UD message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Destination {
    /// The way to the peer's port.
    pub ah: Ah,
    /// The peer's queue pair.
    pub qpn: Qpn,
    /// That queue pair's key. One with its top bit set stands for the sender's own.
    pub qkey: QKey,
}

/// A request for a send queue. The constructors make it signalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use]
#[doc(alias("ibv_send_wr", "WR"))]
pub struct SendRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What it does.
    pub operation: Operation,
    /// The bytes to send, or the place for those that are fetched.
    pub payload: Payload<'a>,
    /// For SEND and WRITE: a number that appears in the peer's completion.
    pub immediate: Option<u32>,
    /// How it is run.
    pub flags: SendFlags,
    /// For UD, and only for UD.
    pub destination: Option<Destination>,
}

impl<'a> SendRequest<'a> {
    /// Any operation.
    pub fn new(id: u64, operation: Operation, payload: impl Into<Payload<'a>>) -> Self {
        Self { id, operation, payload: payload.into(), immediate: None, flags: SendFlags::SIGNALLED, destination: None }
    }

    /// A SEND.
    pub fn send(id: u64, from: impl Into<Payload<'a>>) -> Self {
        Self::new(id, Operation::Send, from)
    }

    /// An RDMA WRITE.
    pub fn write(id: u64, from: impl Into<Payload<'a>>, to: RemoteAddress) -> Self {
        Self::new(id, Operation::Write(to), from)
    }

    /// An RDMA READ.
    pub fn read(id: u64, into: impl Into<Payload<'a>>, from: RemoteAddress) -> Self {
        Self::new(id, Operation::Read(from), into)
    }

    /// A fetch-and-add. `old` gets the eight bytes that it found, in native order.
    pub fn fetch_add(id: u64, old: Sge, remote: RemoteAddress, add: u64) -> Self {
        Self::new(id, Operation::FetchAdd { remote, add }, old)
    }

    /// A compare-and-swap. `old` gets the eight bytes that it found, in native order.
    pub fn compare_swap(id: u64, old: Sge, remote: RemoteAddress, compare: u64, swap: u64) -> Self {
        Self::new(id, Operation::CompareSwap { remote, compare, swap }, old)
    }

    /// Adds immediate data.
    pub const fn with_immediate(self, immediate: u32) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// Addresses a UD message.
    pub const fn to(self, destination: Destination) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// Asks for a completion only on failure. Its slot stays taken until a later one is polled.
    pub const fn unsignalled(self) -> Self {
        Self { flags: self.flags.difference(SendFlags::SIGNALLED), ..self }
    }

    /// Sets [`SendFlags::FENCE`].
    pub const fn fenced(self) -> Self {
        Self { flags: self.flags.union(SendFlags::FENCE), ..self }
    }

    /// Sets [`SendFlags::SOLICITED`].
    pub const fn solicited(self) -> Self {
        Self { flags: self.flags.union(SendFlags::SOLICITED), ..self }
    }
}

/// A request for a receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use]
#[doc(alias = "ibv_recv_wr")]
pub struct RecvRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// The place for the message. It cannot be inline.
    pub payload: Payload<'a>,
}

impl<'a> RecvRequest<'a> {
    /// A receive into regions that allow local writes.
    pub fn new(id: u64, into: impl Into<Payload<'a>>) -> Self {
        Self { id, payload: into.into() }
    }
}
