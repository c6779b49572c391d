//! An open device, how its calls report failure, and its queries.

use core::ffi::c_int;
use core::fmt;
use core::ptr::NonNull;

use super::{Functions, Handle};
use crate::ibv::sys::*;
use crate::types::PortNumber;

/// How a call failed.
#[derive(Clone, Copy)]
pub(in crate::ibv) enum Code {
    /// A positive error number.
    Number(i32),
    /// It gave no number.
    Unset,
    /// The library has no such function.
    Missing,
}

/// An open libibverbs context. Dropping it closes the context.
pub struct Driver {
    pub(super) functions: Functions,
    pub(super) context: Handle<ibv_context>,
    pub(super) channel: Handle<ibv_comp_channel>,
}

impl Driver {
    /// Takes a context over.
    ///
    /// # Safety
    ///
    /// - `functions` are those of one libibverbs, which stays loaded.
    /// - Its `ibv_open_device` returned `context`, and nothing else closes that.
    pub unsafe fn new(functions: Functions, context: NonNull<ibv_context>) -> Self {
        Self { functions, context: Handle(Some(context)), channel: Handle::NONE }
    }

    /// The context, for the calls that only a shim makes. It closes with the driver.
    pub fn context(&self) -> NonNull<ibv_context> {
        self.context.0.expect("only a device that is being dropped abandons its context")
    }

    /// Runs a call that returns 0 on success. Libraries return the number, its negative, or -1 with `errno`.
    pub(super) fn status(&self, call: impl FnOnce() -> c_int) -> Result<(), Code> {
        self.swap_errno(0);
        match call() {
            0 => Ok(()),
            returned => Err(self.code(returned)),
        }
    }

    /// Runs a call that returns null on failure.
    pub(super) fn created<T>(&self, call: impl FnOnce() -> *mut T) -> Result<Handle<T>, Code> {
        // Some drivers fail without setting it, and an older value would mislead.
        self.swap_errno(0);
        NonNull::new(call()).map(|object| Handle(Some(object))).ok_or_else(|| self.code(-1))
    }

    #[cold]
    pub(super) fn code(&self, returned: c_int) -> Code {
        match if returned == -1 { self.swap_errno(0) } else { returned } {
            0 => Code::Unset,
            number => Code::Number(number.saturating_abs()),
        }
    }

    fn swap_errno(&self, value: c_int) -> c_int {
        // SAFETY: the C library returns this thread's own `errno`.
        unsafe { (self.functions.errno_location)().replace(value) }
    }

    #[inline]
    pub(super) fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and the library fills these once, when it opens it.
        unsafe { &(*self.context.get()).ops }
    }

    /// The device's entry in the library's list.
    pub(in crate::ibv) fn device(&self) -> &ibv_device {
        // SAFETY: an open context keeps its device alive, and nothing changes that.
        unsafe { &*(*self.context.get()).device }
    }

    pub(in crate::ibv) fn query_device(&self) -> Result<ibv_device_attr, Code> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: the context is open, and `attr` has the layout that the call fills.
        self.status(|| unsafe { (self.functions.ibv_query_device)(self.context.get(), &raw mut attr) })?;
        Ok(attr)
    }

    pub(in crate::ibv) fn query_port(&self, port: PortNumber) -> Result<ibv_port_attr, Code> {
        let mut room = [ibv_port_attr::default(); 2];
        // SAFETY: the context is open, and `room` is longer than any version's attributes.
        self.status(|| unsafe { (self.functions.ibv_query_port)(self.context.get(), port.0, room.as_mut_ptr()) })?;
        Ok(room[0])
    }

    pub(in crate::ibv) fn query_pkey(&self, port: PortNumber, index: u16) -> Result<u16, Code> {
        let (query, mut key) = (self.functions.ibv_query_pkey, 0);
        // SAFETY: the context is open, and the call writes one `u16`.
        self.status(|| unsafe { query(self.context.get(), port.0, index.into(), &raw mut key) })?;
        Ok(u16::from_be(key))
    }

    /// How many interrupts the device has for completion events.
    pub(in crate::ibv) fn completion_vectors(&self) -> u32 {
        // SAFETY: the context is open, and the library sets this once, when it opens it.
        unsafe { (*self.context.get()).num_comp_vectors }.try_into().unwrap_or(0)
    }

    /// Whether the library has shared receive queues.
    pub(in crate::ibv) fn has_srqs(&self) -> bool {
        self.functions.ibv_create_srq.is_some() && self.ops().post_srq_recv.is_some()
    }

    /// Whether the library has address handles.
    pub(in crate::ibv) fn has_ahs(&self) -> bool {
        self.functions.ibv_create_ah.is_some()
    }

    /// Leaves the context open for ever. No call may follow.
    pub(in crate::ibv) fn abandon(&mut self) {
        (self.channel, self.context) = (Handle::NONE, Handle::NONE);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let (Some(channel), Some(destroy)) = (self.channel.0, self.functions.ibv_destroy_comp_channel) {
            // SAFETY: the channel is ours and is not used again. The call refuses while a queue uses it.
            unsafe { destroy(channel.as_ptr()) };
        }
        if let Some(context) = self.context.0 {
            // SAFETY: the context is ours, and neither it nor its objects are used again.
            unsafe { (self.functions.ibv_close_device)(context.as_ptr()) };
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
