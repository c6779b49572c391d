//! Checks work requests, and queues them.

use super::common::Common;
use super::config::{BATCHING, NEEDS_SRQ, WINDOWS};
use super::engine::{AddressHandle, Engine};
use super::qp_verbs::STALE_QP;
use super::queue_pair::QueuePair;
use super::store::{Addressee, SendWork, Store, checked};
use crate::features::{ATOMICS, FETCHES, READ_REQUESTER, SRQ, UD, require};
use crate::mem::Slab;
use crate::qp::{Access, QpState};
use crate::verbs::{Cause, ObjectKind, Operation, Payload, Qp, RecvRequest, SendRequest, Srq, SrqSpec, check};

/// How many requests were posted, and why the next was refused.
type Refused = (usize, Cause);

impl Engine<'_> {
    #[inline]
    pub fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), Refused> {
        let qp = self.qps.get_mut(qp.0).ok_or((0, STALE_QP))?;
        let (store, mut outcome) = (&mut self.store, Ok(()));
        for (index, request) in requests.iter().enumerate() {
            let posted = match *request {
                // The commonest request gets a copy of the code in which its kind is a constant.
                SendRequest {
                    id,
                    operation: Operation::Send,
                    payload: Payload::One(sge),
                    immediate: None,
                    flags,
                    destination: None,
                } if BATCHING => post_send(&SendRequest { flags, ..SendRequest::send(id, sge) }, qp, store, &self.ahs),
                _ => post_any_send(request, qp, store, &self.ahs),
            };
            if let Err(cause) = posted {
                outcome = Err((index, cause));
                break;
            }
        }
        qp.settle_posts(store);
        outcome
    }

    pub fn check_send(&self, qp: Qp, request: &SendRequest<'_>, ahead: u32) -> Result<(), Cause> {
        admit(request, ahead, self.qps.get(qp.0).ok_or(STALE_QP)?, &self.store, &self.ahs).map(drop)
    }

    #[inline]
    pub fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        let qp = self.qps.get_mut(qp.0).ok_or((0, STALE_QP))?;
        let (store, Common { state, spec, .. }) = (&mut self.store, &qp.common);
        check::takes_receives(*state, spec).map_err(|cause| (0, cause))?;
        let shape = SrqSpec { pd: spec.pd, depth: spec.recv_depth, max_sges: spec.max_recv_sges };
        let queue = &mut qp.responder.queue;
        let outcome = post_each(requests, |request| store.receives.post(queue, &shape, request, &mut store.regions));
        if *state == QpState::Error {
            qp.enter_failed(QpState::Error, store);
        }
        outcome
    }

    pub fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        require(SRQ, NEEDS_SRQ).map_err(|cause| (0, cause))?;
        let store = &mut self.store;
        store.receives.shared_mut(srq).map_err(|cause| (0, cause))?;
        post_each(requests, |request| store.receives.post_shared(srq, request, &mut store.regions))
    }
}

#[inline]
fn post_each<R>(requests: &[R], mut post: impl FnMut(&R) -> Result<(), Cause>) -> Result<(), Refused> {
    requests.iter().enumerate().try_for_each(|(index, request)| post(request).map_err(|cause| (index, cause)))
}

#[cfg_attr(feature = "batching", inline(never))]
fn post_any_send(
    request: &SendRequest<'_>,
    pair: &mut QueuePair,
    store: &mut Store<'_>,
    ahs: &Slab<'_, AddressHandle>,
) -> Result<(), Cause> {
    post_send(request, pair, store, ahs)
}

#[inline(always)]
fn post_send(
    request: &SendRequest<'_>,
    pair: &mut QueuePair,
    store: &mut Store<'_>,
    ahs: &Slab<'_, AddressHandle>,
) -> Result<(), Cause> {
    let work = admit(request, 0, pair, store, ahs)?;
    pair.requester.push(work, &request.payload, store);
    Ok(())
}

#[inline(always)]
fn check_built(request: &SendRequest<'_>) -> Result<(), Cause> {
    match request.operation {
        Operation::Read(_) if !READ_REQUESTER => {
            Err(Cause::Unsupported("READ without the cargo feature `read-requester`"))
        }
        Operation::FetchAdd { .. } | Operation::CompareSwap { .. } if !ATOMICS => {
            Err(Cause::Unsupported("atomics without the cargo feature `atomics`"))
        }
        _ => Ok(()),
    }
}

/// `ahead` requests will be posted before it.
#[inline(always)]
fn admit(
    request: &SendRequest<'_>,
    ahead: u32,
    pair: &QueuePair,
    store: &Store<'_>,
    ahs: &Slab<'_, AddressHandle>,
) -> Result<SendWork, Cause> {
    let (qp, regions) = (&pair.common, &store.regions);
    check_built(request)?;
    let length = check::send(request, qp.state, &qp.spec, &qp.settings)?;
    let SendRequest { id, operation, ref payload, immediate, flags, ref destination } = *request;
    let (sges, inline) = (checked(payload.sges()), matches!(payload, Payload::Inline(_)));
    let addressee = match destination {
        Some(destination) if UD => {
            let ah = ahs.get(destination.ah.0).ok_or(Cause::StaleHandle(ObjectKind::Ah))?;
            if ah.pd != qp.spec.pd {
                return Err(Cause::WrongDomain(ObjectKind::Ah));
            }
            if ah.is_orphaned {
                return Err(Cause::GidNotFound(ah.route.source));
            }
            Some(Addressee { route: ah.route, qpn: destination.qpn, qkey: destination.qkey })
        }
        _ => None,
    };
    regions.check_list(
        sges,
        qp.spec.pd,
        if FETCHES && operation.fetches() { Access::LOCAL_WRITE } else { Access::empty() },
    )?;
    if pair.requester.is_full(ahead, qp) {
        return Err(Cause::QueueFull);
    }
    let sge_count = sges.len() as u8;
    let packets = if WINDOWS && operation.is_local() { 0 } else { qp.settings.path_mtu.packets(length) };
    Ok(SendWork {
        id,
        first: 0,
        packets,
        length,
        operation,
        immediate,
        flags,
        addressee: [addressee; _],
        sge_count,
        inline,
    })
}
