//! Gets and acknowledges completion events and asynchronous events.

use std::ffi::{c_uint, c_void};

use crate::abi::objects::{CompletionChannel, CompletionQueue, Context, QueuePair, SharedQueue};
use crate::abi::requests::AsyncEvent;
use crate::abi::sys;
use crate::boundary::{Next, Ptr, Status, block};
use crate::event_queue::Unacknowledged;

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_cq_event(
    channel: Ptr<CompletionChannel>,
    cq: Ptr<Ptr<CompletionQueue>>,
    cq_context: Ptr<Ptr<c_void>>,
) -> Status {
    block("ibv_get_cq_event", || {
        let events = &channel.get()?.events;
        let taken = events.pop(|object| {
            cq.write(object).and(cq_context.write(object.get()?.cq_context.get()))?;
            object.get().map(|cq| cq.unacknowledged.add())
        });
        Ok(taken.transpose()?.map_or(Next::WaitFor(events.descriptor()), |()| Next::Done))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Ptr<CompletionQueue>, count: c_uint) {
    cq.optional().into_iter().for_each(|cq| cq.unacknowledged.acknowledge(count));
}

fn count_of<'a>(&AsyncEvent { element, event_type }: &AsyncEvent) -> Option<&'a Unacknowledged> {
    match event_type {
        sys::IBV_EVENT_CQ_ERR => Some(&element.cast::<CompletionQueue>().optional()?.unacknowledged),
        sys::IBV_EVENT_SRQ_LIMIT_REACHED => Some(&element.cast::<SharedQueue>().optional()?.unacknowledged),
        sys::IBV_EVENT_QP_FATAL..=sys::IBV_EVENT_SQ_DRAINED | sys::IBV_EVENT_QP_LAST_WQE_REACHED => {
            Some(&element.cast::<QueuePair>().optional()?.unacknowledged)
        }
        _ => None,
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_async_event(context: Ptr<Context>, event: Ptr<AsyncEvent>) -> Status {
    block("ibv_get_async_event", || {
        let events = &context.get()?.events;
        let taken = events.pop(|next| event.write(next).map(|()| count_of(&next).map(Unacknowledged::add)));
        Ok(taken.transpose()?.map_or(Next::WaitFor(events.descriptor()), |_| Next::Done))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Ptr<AsyncEvent>) {
    event.optional().and_then(count_of).into_iter().for_each(|count| count.acknowledge(1));
}
