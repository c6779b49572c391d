//! What a device reports outside completions.

use verbcore_core::types::PortNumber;
use verbcore_core::verbs::Event;

use super::handles::{verbcore_cq, verbcore_qp, verbcore_srq};
use super::{Converted, mistake};
use crate::boundary::Growing;

/// An armed `cq` got a completion, and is no longer armed.
pub const VERBCORE_EVENT_COMPLETION: u32 = 1;
/// A completion found `cq` full. It takes no more.
pub const VERBCORE_EVENT_CQ_OVERRUN: u32 = 2;
/// `qp`, in RTR, got its first packet.
pub const VERBCORE_EVENT_ESTABLISHED: u32 = 3;
/// `qp`, in SQD, has finished the sends that it had started.
pub const VERBCORE_EVENT_DRAINED: u32 = 4;
/// `qp` failed, and no completion says why.
pub const VERBCORE_EVENT_QP_FATAL: u32 = 5;
/// `qp` failed because its peer sent an invalid request.
pub const VERBCORE_EVENT_QP_INVALID_REQUEST: u32 = 6;
/// `qp` failed because its peer used a wrong key or range.
pub const VERBCORE_EVENT_QP_ACCESS_VIOLATION: u32 = 7;
/// `qp`, in ERR, will take no more receives from its shared queue.
pub const VERBCORE_EVENT_LAST_RECEIVE: u32 = 8;
/// An armed `srq` has fallen below its limit, and is no longer armed.
pub const VERBCORE_EVENT_SRQ_LIMIT: u32 = 9;
/// `srq` has failed, and with it the queue pairs that use it.
pub const VERBCORE_EVENT_SRQ_FATAL: u32 = 10;
/// `port` can carry traffic again.
pub const VERBCORE_EVENT_PORT_UP: u32 = 11;
/// `port` has lost its link.
pub const VERBCORE_EVENT_PORT_DOWN: u32 = 12;
/// The GID table of `port` has changed.
pub const VERBCORE_EVENT_GID_CHANGED: u32 = 13;
/// The LID, partitions or subnet manager of `port` have changed.
pub const VERBCORE_EVENT_PORT_CHANGED: u32 = 14;
/// The device has failed or was removed. Close it, and open it again.
pub const VERBCORE_EVENT_DEVICE_FATAL: u32 = 15;

/// An asynchronous event.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_event {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// A `VERBCORE_EVENT_*`, which says which other field is set. Ignore one that you do not know.
    pub kind: u32,
    /// The port's number, for an event of a port.
    pub port: u8,
    /// For an event of a completion queue.
    pub cq: verbcore_cq,
    /// For an event of a queue pair.
    pub qp: verbcore_qp,
    /// For an event of a shared receive queue.
    pub srq: verbcore_srq,
}
growing!(verbcore_event: srq);

macro_rules! conversions {
    (objects: $($kind:ident = $variant:ident($field:ident),)* ; ports: $($port_kind:ident = $port_variant:ident,)*) => {
        impl From<Event> for verbcore_event {
            fn from(event: Event) -> Self {
                let mut own = Self::blank();
                match event {
                    $(Event::$variant(object) => (own.kind, own.$field) = ($kind, object.into()),)*
                    $(Event::$port_variant(port) => (own.kind, own.port) = ($port_kind, port.0),)*
                    Event::DeviceFatal => own.kind = VERBCORE_EVENT_DEVICE_FATAL,
                    _ => {}
                }
                own
            }
        }

        impl verbcore_event {
            pub fn convert(&self) -> Converted<Event> {
                Ok(match self.kind {
                    $($kind => Event::$variant(self.$field.into()),)*
                    $($port_kind => Event::$port_variant(PortNumber(self.port)),)*
                    VERBCORE_EVENT_DEVICE_FATAL => Event::DeviceFatal,
                    _ => return Err(mistake("an event's kind is not a VERBCORE_EVENT_*")),
                })
            }
        }
    };
}

conversions! {
    objects:
    VERBCORE_EVENT_COMPLETION = Completion(cq),
    VERBCORE_EVENT_CQ_OVERRUN = CqOverrun(cq),
    VERBCORE_EVENT_ESTABLISHED = Established(qp),
    VERBCORE_EVENT_DRAINED = Drained(qp),
    VERBCORE_EVENT_QP_FATAL = QpFatal(qp),
    VERBCORE_EVENT_QP_INVALID_REQUEST = QpInvalidRequest(qp),
    VERBCORE_EVENT_QP_ACCESS_VIOLATION = QpAccessViolation(qp),
    VERBCORE_EVENT_LAST_RECEIVE = LastReceive(qp),
    VERBCORE_EVENT_SRQ_LIMIT = SrqLimit(srq),
    VERBCORE_EVENT_SRQ_FATAL = SrqFatal(srq),
    ; ports:
    VERBCORE_EVENT_PORT_UP = PortUp,
    VERBCORE_EVENT_PORT_DOWN = PortDown,
    VERBCORE_EVENT_GID_CHANGED = GidChanged,
    VERBCORE_EVENT_PORT_CHANGED = PortChanged,
}
