//! Shared receive queues.

use std::ffi::c_int;

use verbcore::verbs::SrqSpec;

use super::object::{destroy, free_after_events, record};
use crate::abi::objects::{Domain, Handle, SharedQueue};
use crate::abi::requests::{IBV_SRQ_INIT_ATTR_PD, SrqInit, SrqInitEx};
use crate::abi::sys::{IBV_SRQ_LIMIT, ibv_srq_attr};
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::event_queue::lock;
use crate::process::{MAX_SGE, MAX_WR, process};

/// It stores the sizes that it has granted in `init`.
pub fn create(pd: Ptr<Domain>, init: Ptr<SrqInit>) -> Result<Ptr<SharedQueue>> {
    let (&Domain { context, pd: domain, .. }, &SrqInit { srq_context, attr }) = (pd.get()?, init.get()?);
    let mut spec = SrqSpec::new(domain, Failure::at_most("max_wr", attr.max_wr, MAX_WR)?.max(1));
    spec.max_sges = Failure::at_most("max_sge", attr.max_sge, MAX_SGE)?.max(1);
    let granted = ibv_srq_attr { max_wr: spec.depth, max_sge: spec.max_sges, srq_limit: 0 };
    let object = process()?.call(|registry, device| {
        let srq = device.create_srq(&spec).map_err(Failure::of_creating)?;
        let object = Ptr::new(SharedQueue {
            context,
            srq_context: srq_context.into(),
            pd,
            handle: srq.index() as u32,
            locks: Default::default(),
            events_completed: 0,
            srq,
            domain,
            attr: granted.into(),
            unacknowledged: Default::default(),
        });
        registry.srqs.insert(srq, object);
        record(context, Handle::Srq(srq));
        Ok::<_, Failure>(object)
    })?;
    init.update(|init| (init.attr.max_wr, init.attr.max_sge) = (granted.max_wr, granted.max_sge)).map(|_| object)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(pd: Ptr<Domain>, init: Ptr<SrqInit>) -> Ptr<SharedQueue> {
    call("ibv_create_srq", || create(pd, init))
}

pub fn check_basic(init: &SrqInitEx) -> Result<()> {
    const TYPE: u32 = 1;
    let is_basic =
        init.comp_mask & !(TYPE | IBV_SRQ_INIT_ATTR_PD) == 0 && (init.comp_mask & TYPE == 0 || init.srq_type == 0);
    if is_basic { Ok(()) } else { Err(Failure::unsupported("XRC or tag matching")) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(srq: Ptr<SharedQueue>, attr: Ptr<ibv_srq_attr>, mask: c_int) -> Code {
    call("ibv_modify_srq", || {
        let (srq, limit) = (srq.get()?, attr.get()?.srq_limit);
        match mask {
            0 => Ok(()),
            IBV_SRQ_LIMIT => {
                process()?.call(|_, device| device.arm_srq(srq.srq, limit).map(|()| lock(&srq.attr).srq_limit = limit))
            }
            _ => Err(Failure::unsupported("resizing a shared receive queue")),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: Ptr<SharedQueue>, attr: Ptr<ibv_srq_attr>) -> Code {
    call("ibv_query_srq", || attr.write(*lock(&srq.get()?.attr)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_srq(object: Ptr<SharedQueue>) -> Code {
    call("ibv_destroy_srq", || {
        let srq = object.get()?;
        if destroy(srq.context, Handle::Srq(srq.srq))? {
            free_after_events("ibv_destroy_srq", object, srq.context, &srq.unacknowledged);
        }
        Ok(())
    })
}
