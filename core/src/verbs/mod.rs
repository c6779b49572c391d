//! The [`Device`] trait, and all that goes into it and comes out of it.

mod borrowed;
mod capabilities;
mod cause;
#[doc(hidden)]
pub mod check;
mod completion;
mod counters;
mod device;
mod error;
mod event;
mod handle;
mod objects;
pub(crate) mod region_copy;
mod request;
mod source;
mod statistics;

pub use borrowed::{BorrowedRegion, ReturnError};
pub use capabilities::{Capabilities, DeviceInfo, Features, RegionFeatures};
#[doc(hidden)]
pub use cause::Detail;
pub use cause::{Cause, CauseKind};
pub use completion::{Completion, CompletionKind, Status};
pub use counters::{Counters, DropReason};
pub use device::Device;
pub use error::{Error, PostError, RegisterError, Result};
pub use event::{Event, Notify};
pub use handle::{Ah, Cq, Mr, Mw, ObjectKind, Pd, Qp, Srq};
pub(crate) use handle::{Find, vacancy};
pub use objects::{QpInfo, QpSpec, RegionInfo, RegionSpec, SrqSpec, WindowKind};
pub use request::{Destination, Operation, Payload, RecvRequest, SendFlags, SendRequest, Sge};
pub use source::{FileOffset, MemoryKind, RegionSource};
pub use statistics::{LinkKind, SendLimit, Statistics};

pub use crate::mem::{Memory, OutOfBounds};

/// The most bytes that one [`Device::write_region`] is sure to place in order.
pub const ORDERED_WRITE: usize = 1024;

/// A UD receive starts with this many bytes of network header. IPv4 fills the last 20.
pub const UD_HEADER: u32 = 40;
