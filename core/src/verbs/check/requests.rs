//! Work requests, and the regions that they name.

use crate::qp::{Access, QpSettings, QpState};
use crate::types::{MAX_MESSAGE, Transport};
use crate::verbs::{
    Capabilities, Cause, Features, ObjectKind, Operation, OutOfBounds, Payload, Pd, QpSpec, RecvRequest, SendRequest,
    Sge,
};

/// Checks all of a send but the handles that it names, and returns its length.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn send(
    request: &SendRequest<'_>,
    state: QpState,
    spec: &QpSpec,
    settings: &QpSettings,
) -> Result<u32, Cause> {
    if !state.accepts_sends() {
        return Err(Cause::WrongState(state));
    }
    let length = request.payload.length();
    Cause::at_most("the number of gather entries", request.payload.sges().len() as u64, spec.max_send_sges)?;
    Cause::at_most("the message's length", length, MAX_MESSAGE)?;
    if matches!(request.payload, Payload::Inline(_)) {
        Cause::at_most("the number of inline bytes", length, spec.max_inline)?;
    }
    if request.operation.fetches() {
        fetch(request, spec.transport, settings.max_rd_atomic == 0 && state != QpState::Error)?;
    }
    if request.operation.needs_windows() {
        return window(request, spec.transport).map(|()| length as u32);
    }
    match (spec.transport, request.destination) {
        (Transport::Ud, Some(_)) if request.operation != Operation::Send => {
            return Err(Cause::Invalid("UD can only SEND; use UC or RC"));
        }
        (Transport::Ud, Some(_)) => Cause::at_most("a UD message's length", length, settings.path_mtu.bytes())?,
        (Transport::Ud, None) => return Err(Cause::Invalid("a UD send needs a destination")),
        (_, Some(_)) => return Err(Cause::Invalid("only a UD send takes a destination")),
        (_, None) => {}
    }
    Ok(length as u32)
}

fn fetch(request: &SendRequest<'_>, transport: Transport, never_starts: bool) -> Result<(), Cause> {
    let mistake = if transport != Transport::Rc {
        "READs and atomics need RC"
    } else if matches!(request.payload, Payload::Inline(_)) || request.immediate.is_some() {
        "READs and atomics can be neither inline nor carry immediate data"
    } else if !matches!(request.operation, Operation::Read(_)) && request.payload.length() != 8 {
        "an atomic needs exactly 8 local bytes for its result"
    } else if never_starts {
        "max_rd_atomic is 0, so no READ or atomic could ever start; connect with at least 1"
    } else {
        return Ok(());
    };
    Err(Cause::Invalid(mistake))
}

fn window(request: &SendRequest<'_>, transport: Transport) -> Result<(), Cause> {
    let mistake = match request.operation {
        _ if !cfg!(feature = "windows") => return Err(Cause::Unsupported("memory windows")),
        _ if request.immediate.is_some() || request.destination.is_some() => {
            "a request about a window takes neither immediate data nor a destination"
        }
        Operation::SendAndInvalidate(_) if transport == Transport::Rc => return Ok(()),
        Operation::SendAndInvalidate(_) => "a SEND that invalidates needs RC",
        _ if request.payload != Payload::EMPTY => "binding and invalidating take no payload",
        Operation::Fail(_) => return Ok(()),
        _ if transport == Transport::Ud => "windows need RC or UC",
        _ => return Ok(()),
    };
    Err(Cause::Invalid(mistake))
}

/// Some drivers accept what they cannot do, and then do something else.
#[inline]
pub(crate) fn capable(request: &SendRequest<'_>, length: u32, capabilities: &Capabilities) -> Result<(), Cause> {
    let lacks = |feature| !capabilities.features.contains(feature);
    Err(Cause::Unsupported(match request.operation {
        Operation::Write(_) if lacks(Features::WRITE) => "WRITE",
        Operation::Read(_) if lacks(Features::READ) => "READ",
        Operation::FetchAdd { .. } | Operation::CompareSwap { .. } if lacks(Features::ATOMICS) => "atomics",
        _ if request.operation.needs_windows() => "memory windows",
        _ if request.immediate.is_some() && lacks(Features::IMMEDIATE) => "immediate data",
        _ if length == 0 && lacks(Features::EMPTY_MESSAGES) => "empty messages",
        _ => return Cause::at_most("the message's length", length, capabilities.max_message),
    }))
}

/// Checks that a queue pair takes receives of its own.
#[inline]
pub(crate) fn takes_receives(state: QpState, spec: &QpSpec) -> Result<(), Cause> {
    if spec.srq.is_some() {
        return Err(Cause::Invalid("the queue pair uses a shared receive queue; post there"));
    }
    if state.accepts_receives() { Ok(()) } else { Err(Cause::WrongState(state)) }
}

/// Checks all of a receive but the regions that it names.
#[inline]
pub(crate) fn receive(request: &RecvRequest<'_>, max_sges: u32) -> Result<(), Cause> {
    if matches!(request.payload, Payload::Inline(_)) {
        return Err(Cause::Invalid("a receive cannot be inline; name a region"));
    }
    Cause::at_most("the number of scatter entries", request.payload.sges().len() as u64, max_sges)
}

/// What a region offers to the requests that name it.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub pd: Pd,
    pub access: Access,
    pub length: usize,
}

impl Grant {
    /// Checks one entry of a request that is posted in `pd`.
    #[inline]
    pub fn covers(self, sge: &Sge, pd: Pd, needed: Access) -> Result<(), Cause> {
        if self.pd != pd {
            return Err(Cause::WrongDomain(ObjectKind::Mr));
        }
        if !self.access.contains(needed) {
            return Err(Cause::MissingAccess(needed));
        }
        OutOfBounds::check(sge.offset, sge.length as usize, self.length).map_err(Cause::OutOfBounds)
    }
}
