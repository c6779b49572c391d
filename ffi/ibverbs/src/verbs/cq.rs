//! Completion queues and their channels.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;

use verbcore::verbs::Notify;

use super::object::{destroy, free_after_events, record};
use crate::abi::objects::{CompletionChannel, CompletionQueue, Context, Function, Handle};
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::event_queue::EventQueue;
use crate::process::{MAX_CQE, process};

pub fn create_channel(context: Ptr<Context>) -> Result<Ptr<CompletionChannel>> {
    let events = context.get().and_then(|_| EventQueue::new())?;
    Ok(Ptr::new(CompletionChannel { context, fd: events.descriptor(), refcnt: 0.into(), events }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: Ptr<Context>) -> Ptr<CompletionChannel> {
    call("ibv_create_comp_channel", || create_channel(context))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: Ptr<CompletionChannel>) -> Code {
    call("ibv_destroy_comp_channel", || match channel.get()?.refcnt.load(Ordering::Acquire) {
        0 => {
            channel.free();
            Ok(())
        }
        users => Err(Failure::new(libc::EBUSY, format!("{users} completion queues still use it; destroy them first"))),
    })
}

/// NICs round it up so too, and programs come to rely on that.
fn depth_for(wanted: impl Into<i64>) -> Result<u32> {
    match Failure::at_most("cqe", wanted, MAX_CQE)? {
        0 => Err(Failure::invalid("cqe must be at least 1")),
        wanted => Ok((wanted + 1).next_power_of_two() - 1),
    }
}

pub struct CqSpec {
    pub depth: i64,
    pub cq_context: Ptr<c_void>,
    pub channel: Ptr<CompletionChannel>,
    pub vector: i64,
}

pub fn create(context: Ptr<Context>, spec: CqSpec, functions: [Function; 24]) -> Result<Ptr<CompletionQueue>> {
    let (CqSpec { cq_context, channel, .. }, depth) = (&spec, depth_for(spec.depth)?);
    Failure::at_most("comp_vector", spec.vector, context.get()?.num_comp_vectors - 1)?;
    process()?.call(|registry, device| {
        let cq = device.create_cq(depth).map_err(Failure::of_creating)?;
        let object = Ptr::new(CompletionQueue {
            context,
            channel: *channel,
            cq_context: (*cq_context).into(),
            handle: cq.index() as u32,
            cqe: (depth as c_int).into(),
            locks: Default::default(),
            events_completed: [0; 2],
            comp_mask: 0,
            status: Default::default(),
            wr_id: Default::default(),
            functions,
            cq,
            unacknowledged: Default::default(),
            turn: Default::default(),
            current: Default::default(),
        });
        channel.optional().map(|channel| channel.refcnt.fetch_add(1, Ordering::Relaxed));
        registry.cqs.insert(cq, object);
        record(context, Handle::Cq(cq));
        Ok::<_, Failure>(object)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: Ptr<Context>,
    cqe: c_int,
    cq_context: Ptr<c_void>,
    channel: Ptr<CompletionChannel>,
    vector: c_int,
) -> Ptr<CompletionQueue> {
    call("ibv_create_cq", || {
        create(context, CqSpec { depth: cqe.into(), cq_context, channel, vector: vector.into() }, [0; _])
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: Ptr<CompletionQueue>, cqe: c_int) -> Code {
    call("ibv_resize_cq", || {
        let (cq, depth) = (cq.get()?, depth_for(cqe)?);
        process()?.call(|_, device| device.resize_cq(cq.cq, depth).map_err(Failure::of_creating))?;
        cq.cqe.set(depth as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_cq(object: Ptr<CompletionQueue>) -> Code {
    call("ibv_destroy_cq", || {
        let cq = object.get()?;
        let is_own = destroy(cq.context, Handle::Cq(cq.cq))?;
        if let Some(channel) = cq.channel.optional() {
            if is_own {
                channel.events.remove(|event| *event == object);
            }
            channel.refcnt.fetch_sub(1, Ordering::Release);
        }
        if is_own {
            free_after_events("ibv_destroy_cq", object, cq.context, &cq.unacknowledged);
        }
        Ok(())
    })
}

pub extern "C" fn req_notify_cq(cq: Ptr<CompletionQueue>, solicited_only: c_int) -> Code {
    call("ibv_req_notify_cq", || {
        let (cq, notify) = (cq.get()?.cq, if solicited_only == 0 { Notify::Any } else { Notify::Solicited });
        Ok(process()?.device.arm(|_, device| device.arm_cq(cq, notify))??)
    })
}
