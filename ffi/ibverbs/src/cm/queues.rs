//! An id's queue pair, its completion queues and its shared receive queue.

use std::cell::Cell;
use std::ffi::c_uint;

use verbcore::qp::{AttrMask, QpState};

use super::with_ids;
use crate::abi::cm::Id;
use crate::abi::objects::{CompletionChannel, CompletionQueue, Domain, QueuePair};
use crate::abi::requests::{IBV_QP_INIT_ATTR_PD, IBV_SRQ_INIT_ATTR_PD, QpInit, QpInitEx, SrqInit, SrqInitEx};
use crate::abi::sys::ibv_qp_attr;
use crate::boundary::{Failure, Ptr, Result, Status, call};
use crate::verbs::cq::{self, CqSpec};
use crate::verbs::{modify, qp, srq};

const TO_RTS: [QpState; 3] = [QpState::Init, QpState::Rtr, QpState::Rts];

fn attr_for(id: Ptr<Id>, state: QpState) -> Result<(ibv_qp_attr, AttrMask)> {
    with_ids(|ids, _| ids.record(id)?.qp_attr(state, id.get()?.is_datagram()))
}

fn walk(id: Ptr<Id>, qp: &QueuePair, states: &[QpState]) -> Result<()> {
    states.iter().try_for_each(|state| attr_for(id, *state).and_then(|(attr, mask)| modify(qp, &attr, mask)))
}

/// Takes its queue pair to RTS, if it has one.
pub fn connect(id: Ptr<Id>) -> Result<()> {
    id.get()?.qp.get().optional().map_or(Ok(()), |qp| walk(id, qp, &TO_RTS))
}

/// Takes its queue pair to ERROR, if it has one.
pub fn fail(id: &Id) -> Result<()> {
    let attr = ibv_qp_attr { qp_state: QpState::Error as c_uint, ..Default::default() };
    id.qp.get().optional().map_or(Ok(()), |qp| modify(qp, &attr, AttrMask::STATE))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_init_qp_attr(id: Ptr<Id>, attr: Ptr<ibv_qp_attr>, mask: Ptr<u32>) -> Status {
    call("rdma_init_qp_attr", || {
        let state = QpState::ALL.get(attr.get()?.qp_state as usize).copied().unwrap_or(QpState::Reset);
        attr_for(id, state).and_then(|(found, bits)| attr.write(found).and(mask.write(bits.bits())))
    })
}

/// Its own, unless the program gives one.
fn domain_for(id: &Id, given: Ptr<Domain>) -> Result<Ptr<Domain>> {
    let context = id
        .verbs
        .get()
        .given()
        .ok_or(Failure::invalid("the id has no device yet; bind it to an address, or resolve one"))?;
    let pd = given.given().unwrap_or(id.pd.get());
    (pd.get()?.context == context)
        .then_some(pd)
        .ok_or(Failure::invalid("the pd must come from the id's own context, id->verbs"))
}

type OwnQueue<'a> = (&'a Cell<Ptr<CompletionQueue>>, &'a Cell<Ptr<CompletionChannel>>);

fn own_queues(id: &Id) -> [OwnQueue<'_>; 2] {
    [(&id.send_cq, &id.send_cq_channel), (&id.recv_cq, &id.recv_cq_channel)]
}

fn own_cq(id: Ptr<Id>, (own, channel): OwnQueue<'_>, depth: u32) -> Result<Ptr<CompletionQueue>> {
    if own.get().is_null() {
        let context = id.get()?.verbs.get();
        channel.set(cq::create_channel(context)?);
        let spec = CqSpec { depth: depth.max(1).into(), cq_context: id.cast(), channel: channel.get(), vector: 0 };
        own.set(cq::create(context, spec, [0; _])?);
    }
    Ok(own.get())
}

fn destroy_own_queues(id: &Id) {
    for (own, channel) in own_queues(id) {
        own.take().given().map(|own| cq::ibv_destroy_cq(own));
        channel.take().given().map(|channel| cq::ibv_destroy_comp_channel(channel));
    }
}

fn add_qp(id: Ptr<Id>, init: &mut QpInitEx) -> Result<()> {
    let object = id.get()?;
    let [sends, receives] = own_queues(object);
    init.send_cq = init.send_cq.given().map_or_else(|| own_cq(id, sends, init.cap.max_send_wr), Ok)?;
    init.recv_cq = init.recv_cq.given().map_or_else(|| own_cq(id, receives, init.cap.max_recv_wr), Ok)?;
    init.srq = init.srq.given().unwrap_or(object.srq.get());
    let created = qp::create_extended(Ptr::to_mut(init))?;
    let states = if object.is_datagram() { &TO_RTS[..] } else { &TO_RTS[..1] };
    walk(id, created.get()?, states).inspect_err(|_| _ = qp::ibv_destroy_qp(created))?;
    object.pd.set(init.pd);
    object.qp.set(created);
    Ok(())
}

fn create_extended(id: Ptr<Id>, init: &mut QpInitEx) -> Result<()> {
    let object = id.get()?;
    if !object.qp.get().is_null() {
        return Err(Failure::invalid("the id has a queue pair already"));
    }
    init.pd = domain_for(object, if init.comp_mask & IBV_QP_INIT_ATTR_PD == 0 { Ptr::NULL } else { init.pd })?;
    init.comp_mask |= IBV_QP_INIT_ATTR_PD;
    add_qp(id, init).inspect_err(|_| destroy_own_queues(object))
}

/// It stores what it has granted and created in `init`.
pub fn create_qp(id: Ptr<Id>, pd: Ptr<Domain>, init: &mut QpInit) -> Result<()> {
    let QpInit { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *init;
    let comp_mask = IBV_QP_INIT_ATTR_PD;
    let mut whole =
        QpInitEx { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, comp_mask, pd, ..Default::default() };
    create_extended(id, &mut whole)?;
    (init.send_cq, init.recv_cq, init.srq, init.cap) = (whole.send_cq, whole.recv_cq, whole.srq, whole.cap);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp(id: Ptr<Id>, pd: Ptr<Domain>, init: Ptr<QpInit>) -> Status {
    call("rdma_create_qp", || init.update(|init| create_qp(id, pd, init))?)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp_ex(id: Ptr<Id>, init: Ptr<QpInitEx>) -> Status {
    call("rdma_create_qp_ex", || init.update(|init| create_extended(id, init))?)
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_qp(id: Ptr<Id>) {
    let Some(id) = id.optional() else { return };
    id.qp.take().given().map(|own| qp::ibv_destroy_qp(own));
    destroy_own_queues(id);
}

fn create_srq(id: &Id, pd: Ptr<Domain>, init: Ptr<SrqInit>) -> Result<()> {
    let pd = domain_for(id, pd)?;
    id.srq.set(srq::create(pd, init)?);
    id.pd.set(pd);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq(id: Ptr<Id>, pd: Ptr<Domain>, init: Ptr<SrqInit>) -> Status {
    call("rdma_create_srq", || create_srq(id.get()?, pd, init))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq_ex(id: Ptr<Id>, init: Ptr<SrqInitEx>) -> Status {
    call("rdma_create_srq_ex", || {
        let pd = if init.get()?.comp_mask & IBV_SRQ_INIT_ATTR_PD == 0 { Ptr::NULL } else { init.get()?.pd };
        srq::check_basic(init.get()?).and_then(|()| create_srq(id.get()?, pd, init.cast()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_srq(id: Ptr<Id>) {
    id.optional().and_then(|id| id.srq.take().given()).map(|own| srq::ibv_destroy_srq(own));
}
