//! Reads events, and acknowledges each at once: destroying an object waits for its acknowledgements.

use core::ffi::{c_int, c_uint};
use core::ptr;

use super::{Code, Driver, Handle};
use crate::ibv::sys::*;
use crate::types::PortNumber;
use crate::verbs::Notify;

/// What an asynchronous event is about. Queues are named by their slot.
#[derive(Clone, Copy)]
pub(in crate::ibv) enum Subject {
    Cq(u32),
    Qp(u32),
    Srq(u32),
    Port(PortNumber),
    Device,
}

impl Driver {
    /// Creates the channel that all completion queues share, if the library has channels.
    pub(in crate::ibv) fn open_channel(&mut self) -> Result<(), Code> {
        if let Some(create) = self.functions.ibv_create_comp_channel {
            // SAFETY: the context is open.
            self.channel = self.created(|| unsafe { create(self.context.get()) })?;
        }
        Ok(())
    }

    pub(in crate::ibv) fn descriptors(&self) -> impl Iterator<Item = c_int> + use<> {
        // SAFETY: the channel is alive.
        let completions = self.channel.0.map(|channel| unsafe { (*channel.as_ptr()).fd });
        // SAFETY: the context is open.
        let others = self.functions.ibv_get_async_event.map(|_| unsafe { (*self.context.get()).async_fd });
        completions.into_iter().chain(others)
    }

    pub(in crate::ibv) fn arm_cq(&self, cq: &Handle<ibv_cq>, notify: Notify) -> Result<(), Code> {
        let arm = self.channel.0.and(self.ops().req_notify_cq).ok_or(Code::Missing)?;
        // SAFETY: the queue is alive, and belongs to the context that the function came from.
        self.status(|| unsafe { arm(cq.get(), (notify == Notify::Solicited).into()) })
    }

    /// The slot of a completion queue that has fired.
    pub(in crate::ibv) fn next_completion_event(&self) -> Result<u32, Code> {
        let (get, ack) = self.functions.ibv_get_cq_event.zip(self.functions.ibv_ack_cq_events).ok_or(Code::Missing)?;
        let channel = self.channel.0.ok_or(Code::Missing)?;
        let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and the call writes the two pointers.
        self.status(|| unsafe { get(channel.as_ptr(), &raw mut cq, &raw mut tag) })?;
        // SAFETY: the queue is alive, since destroying one takes its unread events away.
        unsafe { ack(cq, 1) };
        Ok(tag.addr() as u32)
    }

    pub(in crate::ibv) fn next_async_event(&self) -> Result<(Subject, c_uint), Code> {
        let functions = &self.functions;
        let (get, ack) = functions.ibv_get_async_event.zip(functions.ibv_ack_async_event).ok_or(Code::Missing)?;
        let mut event = ibv_async_event { element: ibv_event_element { cq: ptr::null_mut() }, event_type: 0 };
        // SAFETY: the context is open, and `event` has the layout that the call fills.
        self.status(|| unsafe { get(self.context.get(), &raw mut event) })?;
        // SAFETY: the type says which member is set, and its object lives until the event is acknowledged.
        let subject = unsafe {
            match event.event_type {
                IBV_EVENT_CQ_ERR => Subject::Cq((*event.element.cq).cq_context.addr() as u32),
                IBV_EVENT_QP_FATAL..=IBV_EVENT_SQ_DRAINED | IBV_EVENT_QP_LAST_WQE_REACHED => {
                    Subject::Qp((*event.element.qp).qp_context.addr() as u32)
                }
                IBV_EVENT_SRQ_ERR | IBV_EVENT_SRQ_LIMIT_REACHED => {
                    Subject::Srq((*event.element.srq).srq_context.addr() as u32)
                }
                IBV_EVENT_PORT_ACTIVE..=IBV_EVENT_SM_CHANGE | IBV_EVENT_CLIENT_REREGISTER | IBV_EVENT_GID_CHANGE => {
                    Subject::Port(PortNumber(event.element.port_num as u8))
                }
                _ => Subject::Device,
            }
        };
        // SAFETY: the library has just returned this event.
        unsafe { ack(&raw mut event) };
        Ok((subject, event.event_type))
    }
}
