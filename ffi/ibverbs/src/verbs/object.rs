//! What creating and destroying is like for every kind of object.

use verbcore::{Device, verbs};

use crate::abi::objects::{Context, Handle};
use crate::boundary::{Failure, Ptr, Result};
use crate::event_queue::{Unacknowledged, lock};
use crate::process::{Registry, opened};

/// Makes closing the context destroy it.
pub fn record(context: Ptr<Context>, handle: Handle) {
    context.optional().into_iter().for_each(|context| _ = lock(&context.handles).insert(handle));
}

pub fn release(registry: &mut Registry, device: &mut dyn Device, handle: Handle) -> verbs::Result<()> {
    match handle {
        Handle::Attachment(qp, group) => device.detach_multicast(qp, group),
        Handle::Qp(qp) => device.destroy_qp(qp).map(|()| _ = registry.qps.remove(&qp)),
        Handle::Ah(ah) => device.destroy_ah(ah),
        Handle::Mw(mw) => device.destroy_window(mw),
        Handle::Srq(srq) => device.destroy_srq(srq).map(|()| _ = registry.srqs.remove(&srq)),
        Handle::Mr(mr) => {
            let key = device.region(mr)?.remote.key;
            device.deregister(mr).map(|_| _ = registry.regions.remove(&key.0))
        }
        Handle::Cq(cq) => device.destroy_cq(cq).map(|()| _ = registry.cqs.remove(&cq)),
        Handle::Pd(pd) => device.destroy_pd(pd),
    }
}

/// Returns false for an object that this process's device does not have: its context has been closed, or it is a parent's.
/// Destroying that succeeds, and touches nothing.
pub fn destroy(context: Ptr<Context>, handle: Handle) -> Result<bool> {
    match opened().map(|process| process.call(|registry, device| release(registry, device, handle))) {
        Some(Ok(())) => Ok(context.optional().is_some_and(|context| lock(&context.handles).remove(&handle))),
        Some(Err(failure)) if !Failure::is_stale(&failure) => Err(failure),
        _ => Ok(false),
    }
}

/// Frees an object that has been destroyed, once no event can name it.
pub fn free_after_events<T>(function: &str, object: Ptr<T>, context: Ptr<Context>, unacknowledged: &Unacknowledged) {
    context
        .optional()
        .into_iter()
        .for_each(|context| _ = context.events.remove(|event| event.element == object.cast()));
    if unacknowledged.await_all(function) {
        object.free();
    }
}
