//! Checks work requests, and queues them.

use super::common::Common;
use super::engine::{AddressHandle, Engine};
use super::qp_verbs::STALE_QP;
use super::store::{Addressee, Regions, SendWork};
use crate::mem::Slab;
use crate::qp::{Access, QpState};
use crate::types::{MAX_MESSAGE, Transport};
use crate::verbs::{Cause, ObjectKind, Operation, Payload, Qp, RecvRequest, SendRequest, Srq, SrqSpec};

/// How many requests were posted, and why the next was refused.
type Refused = (usize, Cause);

impl Engine<'_> {
    #[inline]
    pub fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), Refused> {
        let qp = self.qps.get_mut(qp.0).ok_or((0, STALE_QP))?;
        let outcome = post_each(requests, |request| {
            let work = check_send(request, &qp.common, &self.store.regions, &self.ahs)?;
            if qp.requester.is_full(&qp.common) {
                return Err(Cause::QueueFull);
            }
            qp.requester.push(work, &request.payload, &mut self.store);
            Ok(())
        });
        if matches!(qp.common.state, QpState::Sqe | QpState::Error) {
            qp.common.failing = Some(qp.common.state);
        }
        qp.settle(&mut self.store);
        outcome
    }

    #[inline]
    pub fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        let qp = self.qps.get_mut(qp.0).ok_or((0, STALE_QP))?;
        let (store, Common { state, spec, .. }) = (&mut self.store, &qp.common);
        if spec.srq.is_some() {
            return Err((0, Cause::Invalid("the queue pair uses a shared receive queue; post there")));
        }
        if !state.accepts_receives() {
            return Err((0, Cause::WrongState(*state)));
        }
        let shape = SrqSpec { pd: spec.pd, depth: spec.recv_depth, max_sges: spec.max_recv_sges };
        let queue = &mut qp.responder.queue;
        let outcome = post_each(requests, |request| store.receives.post(queue, &shape, request, &store.regions));
        if *state == QpState::Error {
            qp.enter_failed(QpState::Error, store);
        }
        outcome
    }

    pub fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        let store = &mut self.store;
        store.receives.shared_mut(srq).map_err(|cause| (0, cause))?;
        post_each(requests, |request| store.receives.post_shared(srq, request, &store.regions))
    }
}

#[inline]
fn post_each<R>(requests: &[R], mut post: impl FnMut(&R) -> Result<(), Cause>) -> Result<(), Refused> {
    requests.iter().enumerate().try_for_each(|(index, request)| post(request).map_err(|cause| (index, cause)))
}

#[inline]
fn check_send(
    request: &SendRequest<'_>,
    qp: &Common,
    regions: &Regions<'_>,
    ahs: &Slab<'_, AddressHandle>,
) -> Result<SendWork, Cause> {
    if !qp.state.accepts_sends() {
        return Err(Cause::WrongState(qp.state));
    }
    let SendRequest { id, operation, payload, immediate, flags, .. } = *request;
    let (length, sges, inline) = (payload.length(), payload.sges(), matches!(payload, Payload::Inline(_)));
    Cause::at_most("the number of gather entries", sges.len() as u64, qp.spec.max_send_sges)?;
    Cause::at_most("the message's length", length, MAX_MESSAGE)?;
    if inline {
        Cause::at_most("the number of inline bytes", length, qp.spec.max_inline)?;
    }
    if operation.fetches() {
        check_fetch(request, qp)?;
    }
    let addressee = match (qp.spec.transport, request.destination) {
        (Transport::Ud, Some(destination)) => {
            if operation != Operation::Send {
                return Err(Cause::Invalid("UD can only SEND; use UC or RC"));
            }
            Cause::at_most("a UD message's length", length, qp.mtu())?;
            let ah = ahs.get(destination.ah.0).ok_or(Cause::StaleHandle(ObjectKind::Ah))?;
            if ah.pd != qp.spec.pd {
                return Err(Cause::WrongDomain(ObjectKind::Ah));
            }
            Some(Addressee { route: ah.route, qpn: destination.qpn, qkey: destination.qkey })
        }
        (Transport::Ud, None) => return Err(Cause::Invalid("a UD send needs a destination")),
        (_, Some(_)) => return Err(Cause::Invalid("only a UD send takes a destination")),
        (_, None) => None,
    };
    regions.check_list(sges, qp.spec.pd, if operation.fetches() { Access::LOCAL_WRITE } else { Access::empty() })?;
    let (length, sge_count) = (length as u32, sges.len() as u8);
    let packets = qp.settings.path_mtu.packets(length);
    Ok(SendWork { id, first: 0, packets, length, operation, immediate, flags, addressee, sge_count, inline })
}

fn check_fetch(request: &SendRequest<'_>, qp: &Common) -> Result<(), Cause> {
    let mistake = if !qp.is_reliable() {
        "READs and atomics need RC"
    } else if matches!(request.payload, Payload::Inline(_)) || request.immediate.is_some() {
        "READs and atomics can be neither inline nor carry immediate data"
    } else if !matches!(request.operation, Operation::Read(_)) && request.payload.length() != 8 {
        "an atomic needs exactly 8 local bytes for its result"
    } else if qp.settings.max_rd_atomic == 0 && qp.state != QpState::Error {
        "max_rd_atomic is 0, so no READ or atomic could ever start; connect with at least 1"
    } else {
        return Ok(());
    };
    Err(Cause::Invalid(mistake))
}
