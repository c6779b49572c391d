//! Creates, changes and destroys libibverbs' objects.

use core::ffi::c_int;
use core::ptr::{self, NonNull};

use super::{Code, Driver};
use crate::ibv::sys::*;
use crate::qp::AttrMask;

/// The only pointer to one of the library's objects, until that is destroyed.
pub(in crate::ibv) struct Handle<T>(pub(super) Option<NonNull<T>>);

// SAFETY: libibverbs' objects belong to no thread.
unsafe impl<T> Send for Handle<T> {}

impl<T> Handle<T> {
    pub(super) const NONE: Self = Self(None);

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.expect("a destroyed object leaves its table").as_ptr()
    }

    fn or_null(&self) -> *mut T {
        self.0.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

/// Queues carry their slot in the library's context field, which events hand back.
fn tag(slot: u32) -> *mut core::ffi::c_void {
    ptr::without_provenance_mut(slot as usize)
}

macro_rules! destructors {
    ($($method:ident: $object:ty = $function:ident;)*) => {$(
        /// The handle is empty afterwards, unless this fails.
        pub(in crate::ibv) fn $method(&self, handle: &mut Handle<$object>) -> Result<(), Code> {
            let Some(object) = handle.0 else { return Ok(()) };
            let destroy: Option<unsafe extern "C" fn(*mut $object) -> c_int> = self.functions.$function.into();
            let destroy = destroy.ok_or(Code::Missing)?;
            // SAFETY: the object is alive, and its only handle is emptied if it goes. The call
            // waits for unacknowledged events, but each is acknowledged as soon as it is read.
            self.status(|| unsafe { destroy(object.as_ptr()) })?;
            handle.0 = None;
            Ok(())
        }
    )*};
}

impl Driver {
    destructors! {
        destroy_pd: ibv_pd = ibv_dealloc_pd;
        destroy_mr: ibv_mr = ibv_dereg_mr;
        destroy_cq: ibv_cq = ibv_destroy_cq;
        destroy_srq: ibv_srq = ibv_destroy_srq;
        destroy_qp: ibv_qp = ibv_destroy_qp;
        destroy_ah: ibv_ah = ibv_destroy_ah;
    }

    pub(in crate::ibv) fn create_pd(&self) -> Result<Handle<ibv_pd>, Code> {
        // SAFETY: the context is open.
        self.created(|| unsafe { (self.functions.ibv_alloc_pd)(self.context.get()) })
    }

    pub(in crate::ibv) fn create_cq(&self, slot: u32, depth: u32, vector: u32) -> Result<Handle<ibv_cq>, Code> {
        let (create, depth) = (self.functions.ibv_create_cq, depth.try_into().unwrap_or(c_int::MAX));
        // SAFETY: the context is open, the channel is its own or null, and the library never follows the tag.
        self.created(|| unsafe {
            create(self.context.get(), depth, tag(slot), self.channel.or_null(), vector as c_int)
        })
    }

    pub(in crate::ibv) fn create_srq(
        &self,
        slot: u32,
        pd: &Handle<ibv_pd>,
        attr: ibv_srq_attr,
    ) -> Result<Handle<ibv_srq>, Code> {
        let create = self.functions.ibv_create_srq.ok_or(Code::Missing)?;
        let mut init = ibv_srq_init_attr { srq_context: tag(slot), attr };
        // SAFETY: the domain is alive, and `init` outlives the call.
        self.created(|| unsafe { create(pd.get(), &raw mut init) })
    }

    pub(in crate::ibv) fn arm_srq(&self, srq: &Handle<ibv_srq>, srq_limit: u32) -> Result<(), Code> {
        let modify = self.functions.ibv_modify_srq.ok_or(Code::Missing)?;
        let mut attr = ibv_srq_attr { srq_limit, ..ibv_srq_attr::default() };
        // SAFETY: the queue is alive, and `attr` outlives the call.
        self.status(|| unsafe { modify(srq.get(), &raw mut attr, IBV_SRQ_LIMIT) })
    }

    pub(in crate::ibv) fn create_ah(&self, pd: &Handle<ibv_pd>, mut attr: ibv_ah_attr) -> Result<Handle<ibv_ah>, Code> {
        let create = self.functions.ibv_create_ah.ok_or(Code::Missing)?;
        // SAFETY: the domain is alive, and `attr` outlives the call.
        self.created(|| unsafe { create(pd.get(), &raw mut attr) })
    }

    /// Returns the queue pair, its number, and the sizes that the driver has granted.
    pub(in crate::ibv) fn create_qp(
        &self,
        slot: u32,
        pd: &Handle<ibv_pd>,
        [send_cq, recv_cq]: [&Handle<ibv_cq>; 2],
        srq: Option<&Handle<ibv_srq>>,
        qp_type: core::ffi::c_uint,
        cap: ibv_qp_cap,
    ) -> Result<(Handle<ibv_qp>, u32, ibv_qp_cap), Code> {
        let (send_cq, recv_cq, srq) = (send_cq.get(), recv_cq.get(), srq.map_or(ptr::null_mut(), Handle::get));
        let mut init = ibv_qp_init_attr { qp_context: tag(slot), send_cq, recv_cq, srq, cap, qp_type, sq_sig_all: 0 };
        // SAFETY: every object in `init` is alive, and the library refuses to destroy one that is in use.
        let qp = self.created(|| unsafe { (self.functions.ibv_create_qp)(pd.get(), &raw mut init) })?;
        // SAFETY: it has just been created.
        let number = unsafe { (*qp.get()).qp_num };
        Ok((qp, number, init.cap))
    }

    pub(in crate::ibv) fn modify_qp(
        &self,
        qp: &Handle<ibv_qp>,
        mut attr: ibv_qp_attr,
        mask: AttrMask,
    ) -> Result<(), Code> {
        // SAFETY: the queue pair is alive, and `attr` outlives the call.
        self.status(|| unsafe { (self.functions.ibv_modify_qp)(qp.get(), &raw mut attr, mask.bits() as c_int) })
    }

    pub(in crate::ibv) fn query_qp(&self, qp: &Handle<ibv_qp>, mask: c_int) -> Result<ibv_qp_attr, Code> {
        let (mut attr, mut init) = (ibv_qp_attr::default(), ibv_qp_init_attr::default());
        // SAFETY: the queue pair is alive, and both outputs have the layouts that the call fills.
        self.status(|| unsafe { (self.functions.ibv_query_qp)(qp.get(), &raw mut attr, mask, &raw mut init) })?;
        Ok(attr)
    }

    pub(in crate::ibv) fn places_in_order(&self, qp: &Handle<ibv_qp>, opcode: u32) -> bool {
        // SAFETY: the queue pair is alive. With no flags, 1 promises the order of the whole message.
        self.functions.ibv_query_qp_data_in_order.is_some_and(|query| unsafe { query(qp.get(), opcode, 0) } == 1)
    }
}
