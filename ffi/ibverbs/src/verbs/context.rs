//! Opens and closes contexts, and fills the tables through which C's inline functions call.

use std::mem::offset_of;

use super::devices::the_device;
use super::{cq, cq_ex, memory, object, poll, post, qp, query};
use crate::abi::objects::{Context, Device, ExtendedContext, ExtendedOperations, Function, Operations};
use crate::boundary::{Ptr, Result, Status, call};
use crate::event_queue::{EventQueue, lock};
use crate::process::{opened, process};

/// Programs spread their queues over these, and some insist on several. They are all alike.
pub const COMPLETION_VECTORS: i32 = 64;

pub fn open() -> Result<Ptr<Context>> {
    let (device, events) = (process().and_then(|_| the_device())?, EventQueue::new()?);
    let operations = ExtendedOperations {
        query_port: query::query_port as *const () as Function,
        create_cq_ex: cq_ex::create_cq_ex as *const () as Function,
        query_device_ex: query::query_device_ex as *const () as Function,
        create_qp_ex: qp::create_qp_ex as *const () as Function,
        sz: size_of::<ExtendedOperations>() + offset_of!(Context, whole),
        ..Default::default()
    };
    let ops = Operations {
        query_device: query::ibv_query_device as *const () as Function,
        query_port: query::ibv_query_port as *const () as Function,
        alloc_mw: memory::alloc_mw as *const () as Function,
        bind_mw: post::bind_mw as *const () as Function,
        dealloc_mw: memory::dealloc_mw as *const () as Function,
        poll_cq: poll::poll_cq as *const () as Function,
        req_notify_cq: cq::req_notify_cq as *const () as Function,
        post_srq_recv: post::post_srq_recv as *const () as Function,
        post_send: post::post_send as *const () as Function,
        post_recv: post::post_recv as *const () as Function,
        ..Default::default()
    };
    let context = Context {
        device,
        ops,
        // It takes no command, but programs duplicate it before they learn that they cannot import it.
        cmd_fd: events.descriptor(),
        async_fd: events.descriptor(),
        num_comp_vectors: COMPLETION_VECTORS,
        mutex: Default::default(),
        abi_compat: usize::MAX,
        whole: Default::default(),
        events,
        handles: Default::default(),
    };
    let whole = Ptr::new(ExtendedContext { operations, context });
    whole.get()?.context.whole.set(whole);
    Ok(Ptr::to(&whole.get()?.context))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: Ptr<Device>) -> Ptr<Context> {
    call("ibv_open_device", || device.get().and_then(|_| open()))
}

/// As the kernel does, it destroys what the program has left, so that no peer can still write to that memory.
#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: Ptr<Context>) -> Status {
    call("ibv_close_device", || {
        let mut handles: Vec<_> = lock(&context.get()?.handles).drain().collect();
        handles.sort_by_key(|handle| handle.rank());
        if let Some(process) = opened().filter(|_| !handles.is_empty()) {
            process.device.call(|registry, device| {
                handles.iter().for_each(|handle| _ = object::release(registry, device, *handle))
            })?;
        }
        context.get()?.whole.get().free();
        Ok(())
    })
}
