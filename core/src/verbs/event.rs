//! What a device reports outside completions.

use super::{Cq, Qp, Srq};
use crate::types::PortNumber;

/// Which completion raises [`Event::Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Notify {
    /// The next one.
    Any,
    /// The next that failed, or whose sender marked it as solicited.
    Solicited,
}

/// An asynchronous event. One that repeats before it is polled may be reported once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_async_event")]
pub enum Event {
    /// An armed queue got a completion, and is no longer armed.
    Completion(Cq),
    /// A completion found the queue full. The queue takes no more.
    CqOverrun(Cq),
    /// A queue pair in RTR got its first packet.
    Established(Qp),
    /// A queue pair in SQD has finished the sends that it had started.
    Drained(Qp),
    /// A queue pair failed, and no completion says why.
    QpFatal(Qp),
    /// A queue pair failed because its peer sent an invalid request.
    QpInvalidRequest(Qp),
    /// A queue pair failed because its peer used a wrong key or range.
    QpAccessViolation(Qp),
    /// A queue pair in ERR will take no more receives from its shared queue.
    LastReceive(Qp),
    /// An armed shared queue has fallen below its limit, and is no longer armed.
    SrqLimit(Srq),
    /// A port can carry traffic again.
    PortUp(PortNumber),
    /// A port has lost its link.
    PortDown(PortNumber),
    /// A port's GID table has changed.
    GidChanged(PortNumber),
    /// A port's LID, partition table or subnet manager has changed.
    PortChanged(PortNumber),
    /// A shared queue has failed, and with it the queue pairs that use it.
    SrqFatal(Srq),
    /// The device has failed or was removed. Drop it, and open it again.
    DeviceFatal,
}
