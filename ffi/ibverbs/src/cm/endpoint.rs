//! Synchronous ids that one call sets up.

use super::events::{acknowledge, next};
use super::{id, queues};
use crate::abi::cm::{AddrInfo, Id, RAI_PASSIVE, qp_type_of};
use crate::abi::objects::Domain;
use crate::abi::requests::QpInit;
use crate::boundary::{Failure, Next, Ptr, Result, Status, block, call};

fn set_up(id: Ptr<Id>, info: &AddrInfo, pd: Ptr<Domain>, init: Ptr<QpInit>) -> Result<()> {
    let object = id.get()?;
    _ = init.update(|init| init.qp_type = object.qp_type.get());
    if info.ai_flags & RAI_PASSIVE != 0 {
        object.pd.set(pd);
        object.qp_init.set(init.optional().copied());
        return id::bind(id, info.ai_src_addr);
    }
    id::resolve_address(id, info.ai_src_addr, info.ai_dst_addr).and_then(|()| id::resolve_route(id))?;
    if init.is_null() { Ok(()) } else { init.update(|init| queues::create_qp(id, pd, init))? }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_ep(id: Ptr<Ptr<Id>>, info: Ptr<AddrInfo>, pd: Ptr<Domain>, init: Ptr<QpInit>) -> Status {
    call("rdma_create_ep", || {
        let info = id.get().and(info.get())?;
        let usual = qp_type_of(info.ai_port_space)?;
        let created = id::create(
            Ptr::NULL,
            Ptr::NULL,
            info.ai_port_space,
            if info.ai_qp_type == 0 { usual } else { info.ai_qp_type },
        )?;
        set_up(created, info, pd, init).inspect_err(|_| rdma_destroy_ep(created))?;
        id.write(created)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: Ptr<Id>) {
    queues::rdma_destroy_qp(id);
    queues::rdma_destroy_srq(id);
    id::rdma_destroy_id(id);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_get_request(listener: Ptr<Id>, id: Ptr<Ptr<Id>>) -> Status {
    block("rdma_get_request", || {
        let listener = id.get().and(listener.get())?;
        if !listener.is_synchronous.get() {
            return Err(Failure::invalid("it is only for an id that was created without a channel"));
        }
        let channel = listener.channel.get().get()?;
        let Some(event) = next(channel)? else { return Ok(Next::WaitFor(channel.fd)) };
        if event.get()?.listen_id.is_null() {
            acknowledge(event);
            return Err(Failure::invalid("the id does not listen"));
        }
        let caller = event.get()?.id;
        caller.get()?.event.set(event);
        if let Some(mut init) = listener.qp_init.get() {
            queues::create_qp(caller, listener.pd.get(), &mut init).inspect_err(|_| _ = id::rdma_destroy_id(caller))?;
        }
        id.write(caller).map(|()| Next::Done)
    })
}
