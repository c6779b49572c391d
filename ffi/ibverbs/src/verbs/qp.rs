//! Creates, queries and destroys queue pairs.

use std::ffi::{c_int, c_uint};

use verbcore::{QpSpec, Transport};

use super::builder;
use super::object::{destroy, free_after_events, record};
use crate::abi::objects::{Context, Domain, Handle, QueuePair};
use crate::abi::requests::{IBV_QP_INIT_ATTR_PD, QpInit, QpInitEx};
use crate::abi::sys::{self, ibv_qp_attr, ibv_qp_cap};
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::event_queue::lock;
use crate::process::{MAX_INLINE, MAX_SGE, MAX_WR, process};

const CREATE_FLAGS: u32 = 1 << 2;
const SEND_OPS_FLAGS: u32 = 1 << 6;
/// NICs grant about this much unasked, and programs come to rely on that.
const LEAST_INLINE: u32 = 64;

fn transport_of(qp_type: c_uint) -> Result<Transport> {
    match qp_type {
        sys::IBV_QPT_RC => Ok(Transport::Rc),
        sys::IBV_QPT_UC => Ok(Transport::Uc),
        sys::IBV_QPT_UD => Ok(Transport::Ud),
        _ => Err(Failure::unsupported(format_args!("the qp_type {qp_type}, only RC, UC and UD"))),
    }
}

/// Depths are rounded up, as on a NIC.
fn grant(wanted: &ibv_qp_cap, has_own_receives: bool) -> Result<ibv_qp_cap> {
    let depth = |what, wanted| Failure::at_most(what, wanted, MAX_WR).map(u32::next_power_of_two);
    let entries = |what, wanted| Failure::at_most(what, wanted, MAX_SGE).map(|count| count.max(1));
    Ok(ibv_qp_cap {
        max_send_wr: depth("max_send_wr", wanted.max_send_wr)?,
        max_recv_wr: if has_own_receives { depth("max_recv_wr", wanted.max_recv_wr)? } else { 0 },
        max_send_sge: entries("max_send_sge", wanted.max_send_sge)?,
        max_recv_sge: if has_own_receives { entries("max_recv_sge", wanted.max_recv_sge)? } else { 0 },
        max_inline_data: Failure::at_most("max_inline_data", wanted.max_inline_data, MAX_INLINE)?.max(LEAST_INLINE),
    })
}

fn create(pd: Ptr<Domain>, init: &QpInit, is_extended: bool) -> Result<Ptr<QueuePair>> {
    let (&Domain { context, pd: domain, .. }, &QpInit { send_cq, recv_cq, srq, qp_type, .. }) = (pd.get()?, init);
    let (transport, cap) = (transport_of(qp_type)?, grant(&init.cap, srq.is_null())?);
    let mut spec = QpSpec::new(transport, domain, send_cq.get()?.cq, cap.max_send_wr);
    (spec.recv_cq, spec.srq, spec.recv_depth) = (recv_cq.get()?.cq, srq.optional().map(|srq| srq.srq), cap.max_recv_wr);
    (spec.max_send_sges, spec.max_recv_sges, spec.max_inline) =
        (cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data);
    process()?.call(|registry, device| {
        let qp = device.create_qp(&spec).map_err(Failure::of_creating)?;
        let object = Ptr::new(QueuePair {
            context,
            qp_context: init.qp_context.into(),
            pd,
            send_cq,
            recv_cq,
            srq,
            handle: qp.index() as u32,
            qp_num: device.query_qp(qp)?.qpn.get(),
            state: Default::default(),
            qp_type,
            locks: Default::default(),
            events_completed: 0,
            comp_mask: 0,
            wr_id: Default::default(),
            wr_flags: Default::default(),
            functions: builder::functions(),
            qp,
            domain,
            cap,
            signals_all: init.sq_sig_all != 0,
            is_extended,
            attr: Default::default(),
            unacknowledged: Default::default(),
            turn: Default::default(),
            staged: Default::default(),
        });
        registry.qps.insert(qp, object);
        record(context, Handle::Qp(qp));
        Ok::<_, Failure>(object)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: Ptr<Domain>, init: Ptr<QpInit>) -> Ptr<QueuePair> {
    call("ibv_create_qp", || {
        let qp = create(pd, init.get()?, false)?;
        let cap = qp.get()?.cap;
        init.update(|init| init.cap = cap).map(|()| qp)
    })
}

/// It stores the sizes that it has granted in `attr`.
pub fn create_extended(attr: Ptr<QpInitEx>) -> Result<Ptr<QueuePair>> {
    let init = attr.get()?;
    let has = |bit| init.comp_mask & bit != 0;
    if init.comp_mask & !(IBV_QP_INIT_ATTR_PD | CREATE_FLAGS | SEND_OPS_FLAGS) != 0
        || (has(CREATE_FLAGS) && init.create_flags != 0)
    {
        return Err(Failure::unsupported("XRC, offloads or create_flags"));
    }
    if has(SEND_OPS_FLAGS) && init.send_ops_flags & !builder::operations_of(transport_of(init.qp_type)?) != 0 {
        return Err(Failure::unsupported(format_args!(
            "the send_ops_flags {:#x} on this transport",
            init.send_ops_flags
        )));
    }
    let pd = init
        .pd
        .given()
        .filter(|_| has(IBV_QP_INIT_ATTR_PD))
        .ok_or(Failure::invalid("it needs IBV_QP_INIT_ATTR_PD and a pd"))?;
    let qp = create(pd, attr.cast().get()?, has(SEND_OPS_FLAGS))?;
    let cap = qp.get()?.cap;
    attr.update(|init| init.cap = cap).map(|()| qp)
}

pub extern "C" fn create_qp_ex(_: Ptr<Context>, attr: Ptr<QpInitEx>) -> Ptr<QueuePair> {
    call("ibv_create_qp_ex", || create_extended(attr))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: Ptr<QueuePair>) -> Ptr<QueuePair> {
    let refusal = || Failure::invalid("the queue pair was created without IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
    call("ibv_qp_to_qp_ex", || qp.get()?.is_extended.then_some(qp).ok_or_else(refusal))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp(qp: Ptr<QueuePair>, attr: Ptr<ibv_qp_attr>, _mask: c_int, init: Ptr<QpInit>) -> Code {
    call("ibv_query_qp", || {
        let qp = qp.get()?;
        let (&QueuePair { send_cq, recv_cq, srq, cap, qp_type, .. }, process) = (qp, process()?);
        let state = process.call(|_, device| device.query_qp(qp.qp))?.state as c_uint;
        qp.state.set(state);
        let given = *lock(&qp.attr);
        let path_mtu = if qp_type == sys::IBV_QPT_UD { process.port.mtu as c_uint } else { given.path_mtu };
        attr.write(ibv_qp_attr { qp_state: state, cur_qp_state: state, cap, path_mtu, ..given })?;
        init.write(QpInit {
            qp_context: qp.qp_context.get(),
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all: qp.signals_all.into(),
        })
    })
}

/// The software device places every message's bytes in ascending order.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(_: Ptr<QueuePair>, _opcode: c_uint, flags: u32) -> c_int {
    const RETURN_CAPS: u32 = 1;
    const WHOLE_MESSAGE_AND_ALIGNED_128_BYTES: c_int = 3;
    if flags == RETURN_CAPS { WHOLE_MESSAGE_AND_ALIGNED_128_BYTES } else { (flags == 0).into() }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_qp(object: Ptr<QueuePair>) -> Code {
    call("ibv_destroy_qp", || {
        let qp = object.get()?;
        if destroy(qp.context, Handle::Qp(qp.qp))? {
            free_after_events("ibv_destroy_qp", object, qp.context, &qp.unacknowledged);
        }
        Ok(())
    })
}
