//! Connecting, accepting, rejecting and disconnecting.

use std::ffi::c_uint;

use verbcore::connect::cm::RejectReason;
use verbcore::types::{Qpn, RetryCount};

use super::events::{acknowledge, complete, step};
use super::{queues, with_ids};
use crate::abi::cm::{ConnParam, Id};
use crate::abi::sys::IBV_EVENT_COMM_EST;
use crate::boundary::{Failure, Ptr, Result, Status, call};
use crate::ids::Offer;
use crate::process::MAX_RD_ATOMIC;

/// `RDMA_MAX_RESP_RES` and `RDMA_MAX_INIT_DEPTH`.
const AS_MANY_AS_POSSIBLE: u8 = 0xff;
const UNSUPPORTED_OPTION: RejectReason = RejectReason(35);

/// `most` has the responder resources and the initiator depth for a program that leaves them open.
fn offer_of<'a>(id: &Id, param: Ptr<ConnParam>, most: [u8; 2]) -> Result<Offer<'a>> {
    let (qp, retries) = (id.qp.get().optional(), RetryCount::MAX.get());
    let open = ConnParam {
        responder_resources: AS_MANY_AS_POSSIBLE,
        initiator_depth: AS_MANY_AS_POSSIBLE,
        ..ConnParam::default()
    };
    let param = match param.optional() {
        Some(param) => *param,
        None if qp.is_some() || id.is_datagram() => {
            ConnParam { retry_count: retries, rnr_retry_count: retries, ..open }
        }
        None => return Err(Failure::invalid("an id without a queue pair needs a conn_param with a qp_num")),
    };
    let depth = |what, wanted, most: u8| match wanted {
        _ if id.is_datagram() => Ok(0),
        AS_MANY_AS_POSSIBLE => Ok(most.min(MAX_RD_ATOMIC)),
        _ => Failure::at_most(what, wanted, MAX_RD_ATOMIC).map(|_| wanted),
    };
    Ok(Offer {
        qpn: Qpn::new(qp.map_or(param.qp_num, |qp| qp.qp_num)),
        responder_resources: depth("responder_resources", param.responder_resources, most[0])?,
        initiator_depth: depth("initiator_depth", param.initiator_depth, most[1])?,
        retry_count: param.retry_count,
        rnr_retry: param.rnr_retry_count,
        shares_receives: qp.map_or(param.srq != 0, |qp| !qp.srq.is_null()),
        data: data_at(param.private_data, param.private_data_len)?,
    })
}

fn data_at<'a>(data: Ptr<u8>, length: u8) -> Result<&'a [u8]> {
    data.slice(if data.is_null() { 0 } else { length.into() })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_connect(id: Ptr<Id>, param: Ptr<ConnParam>) -> Status {
    call("rdma_connect", || {
        let offer = offer_of(id.get()?, param, [MAX_RD_ATOMIC; 2])?;
        step(id, |ids, device| ids.connect(device, id, &offer))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_accept(id: Ptr<Id>, param: Ptr<ConnParam>) -> Status {
    call("rdma_accept", || {
        let object = id.get()?;
        let (is_synchronous, is_datagram) = (object.is_synchronous.get(), object.is_datagram());
        let offer = with_ids(|ids, _| {
            let asked =
                ids.record(id)?.negotiated.map_or([0; 2], |asked| [asked.responder_resources, asked.initiator_depth]);
            offer_of(object, param, asked).and_then(|offer| ids.prepare_acceptance(id, &offer).map(|()| offer))
        })?;
        if !is_datagram {
            queues::connect(id)?;
        }
        with_ids(|ids, device| ids.accept(device, id, &offer)).inspect_err(|_| _ = queues::fail(object))?;
        if is_synchronous && is_datagram {
            acknowledge(object.event.take());
        }
        if is_synchronous && !is_datagram { complete(object) } else { Ok(()) }
    })
}

fn reject(id: Ptr<Id>, reason: RejectReason, data: Ptr<u8>, length: u8) -> Result<()> {
    with_ids(|ids, device| ids.reject(device, id, reason, data_at(data, length)?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_reject(id: Ptr<Id>, data: Ptr<u8>, length: u8) -> Status {
    call("rdma_reject", || reject(id, RejectReason::APPLICATION, data, length))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_reject_ece(id: Ptr<Id>, data: Ptr<u8>, length: u8) -> Status {
    call("rdma_reject_ece", || reject(id, UNSUPPORTED_OPTION, data, length))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: Ptr<Id>) -> Status {
    call("rdma_establish", || {
        if !id.get()?.qp.get().is_null() {
            return Err(Failure::invalid("it is only for an id without a queue pair of its own"));
        }
        with_ids(|ids, device| ids.establish(device, id))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: Ptr<Id>, event: c_uint) -> Status {
    call("rdma_notify", || match event {
        IBV_EVENT_COMM_EST => with_ids(|ids, _| ids.confirm(id)),
        _ => Err(Failure::invalid("the event must be IBV_EVENT_COMM_EST")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_disconnect(id: Ptr<Id>) -> Status {
    call("rdma_disconnect", || {
        let object = id.get()?;
        let is_synchronous = queues::fail(object).map(|()| object.is_synchronous.get())?;
        let is_event_due = with_ids(|ids, device| ids.disconnect(device, id))?;
        if is_synchronous && (is_event_due || object.channel.get().get()?.events.count() > 0) {
            complete(object)
        } else {
            Ok(())
        }
    })
}
