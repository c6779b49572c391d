//! What the driver's refusals mean on Thunderbolt, where that differs from other devices.

use verbcore_core::ibv::Errno;
use verbcore_core::verbs::{Cause, Error};

use crate::abi;

/// The same failure, with another cause.
pub(crate) fn reword(action: &'static str, error: Error, cause: Cause) -> Error {
    let reworded = Error::new(action, cause);
    error.os_error().map_or(reworded, |code| reworded.with_os_error(code))
}

fn errno(error: Error) -> Option<Errno> {
    error.os_error().map(abi::meaning)
}

/// For a call that creates something. A limit shows as `EBUSY` for queue pairs, and as `ENOMEM` for regions.
pub(crate) fn creating(action: &'static str, limit: Cause) -> impl Fn(Error) -> Error {
    move |error| match (error.cause(), errno(error)) {
        (Cause::Exhausted { .. }, _) | (_, Some(Errno::Busy | Errno::NoRoom)) => reword(action, error, limit),
        _ => error,
    }
}

/// For the step to RTR. `unaddressed` is the port's interface, if that has no IPv4 address.
pub(crate) fn connecting(error: Error, unaddressed: Option<&'static str>) -> Cause {
    match (error.cause(), errno(error), unaddressed) {
        (Cause::PortDown(_), ..) => Cause::Unplugged,
        (Cause::GidNotFound(_), _, Some(interface))
        | (_, Some(Errno::Invalid | Errno::BadAddress | Errno::Unreachable), Some(interface)) => {
            Cause::NoAddress(interface)
        }
        (_, Some(Errno::Invalid | Errno::BadAddress), None) => Cause::Driver(
            "the driver refused the peer's GID, as it does when the peer's port has no IPv4 address; \
             run `verbcore doctor` on the other Mac",
        ),
        (_, Some(Errno::Busy), _) => Cause::Driver(
            "the driver has no receive queue left, as happens after a crash; \
             end the programs that use this port, and if that does not help, restart this Mac",
        ),
        (cause, ..) => cause,
    }
}
