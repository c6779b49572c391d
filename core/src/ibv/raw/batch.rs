//! The data path: lists of requests on the stack, and polling.

use core::ffi::c_int;
use core::ptr;

use heapless::Vec;

use super::{Code, Driver, Handle};
use crate::ibv::sys::*;

/// The most entries in one request.
pub(in crate::ibv) const MAX_SGES: usize = 32;
/// The most requests behind one doorbell.
const REQUESTS: usize = 32;

/// What send and receive requests have in common.
pub(in crate::ibv) trait WorkRequest: Sized {
    fn id(&self) -> u64;
    /// Points it at its entries and at the next request, and returns how many entries it has.
    fn link(&mut self, entries: *mut ibv_sge, next: *mut Self) -> usize;
}

macro_rules! work_requests {
    ($($name:ty),*) => {$(
        impl WorkRequest for $name {
            #[inline]
            fn id(&self) -> u64 {
                self.wr_id
            }

            #[inline]
            fn link(&mut self, entries: *mut ibv_sge, next: *mut Self) -> usize {
                (self.sg_list, self.next) = (entries, next);
                self.num_sge as usize
            }
        }
    )*};
}

work_requests!(ibv_send_wr, ibv_recv_wr);

/// Requests, and the entries of each in turn.
///
/// An entry lies inside a registered region, or inside inline bytes that outlive the post.
pub(in crate::ibv) struct Batch<W> {
    pub requests: Vec<W, REQUESTS>,
    pub entries: Vec<ibv_sge, { 2 * MAX_SGES }>,
}

/// Which request of a batch was refused, if the driver says, and why.
type Refusal = (Option<usize>, Code);

impl<W: WorkRequest> Batch<W> {
    #[inline]
    pub fn new() -> Self {
        Self { requests: Vec::new(), entries: Vec::new() }
    }

    /// Whether any one more request fits.
    #[inline]
    pub fn has_room(&self) -> bool {
        !self.requests.is_full() && self.entries.len() <= MAX_SGES
    }

    #[inline]
    fn post<Q>(&mut self, driver: &Driver, post: Option<PostFn<Q, W>>, queue: &Handle<Q>) -> Result<(), Refusal> {
        let post = post.ok_or((Some(0), Code::Missing))?;
        let (count, first) = (self.requests.len(), self.requests.as_mut_ptr());
        let (entries, mut used) = (self.entries.as_mut_ptr(), 0);
        for index in 0..count {
            let next = if index + 1 < count { first.wrapping_add(index + 1) } else { ptr::null_mut() };
            // SAFETY: the index is in bounds. Going through `first` keeps the earlier links valid.
            used += unsafe { (*first.add(index)).link(entries.wrapping_add(used), next) };
        }
        assert!(count > 0 && used == self.entries.len(), "a batch holds the entries that its requests count");
        let mut refused = ptr::null_mut();
        // SAFETY: the queue is alive, the list is linked and ends in null, and its entries are valid.
        match unsafe { post(queue.get(), first, &raw mut refused) } {
            0 => Ok(()),
            returned => Err(((0..count).find(|index| first.wrapping_add(*index) == refused), driver.code(returned))),
        }
    }
}

impl Driver {
    #[inline]
    pub(in crate::ibv) fn post_send(&self, qp: &Handle<ibv_qp>, batch: &mut Batch<ibv_send_wr>) -> Result<(), Refusal> {
        batch.post(self, self.ops().post_send, qp)
    }

    #[inline]
    pub(in crate::ibv) fn post_recv(&self, qp: &Handle<ibv_qp>, batch: &mut Batch<ibv_recv_wr>) -> Result<(), Refusal> {
        batch.post(self, self.ops().post_recv, qp)
    }

    #[inline]
    pub(in crate::ibv) fn post_srq_recv(
        &self,
        srq: &Handle<ibv_srq>,
        batch: &mut Batch<ibv_recv_wr>,
    ) -> Result<(), Refusal> {
        batch.post(self, self.ops().post_srq_recv, srq)
    }

    /// Fills the start of `room`, and returns that part.
    #[inline]
    pub(in crate::ibv) fn poll_cq<'a>(
        &self,
        cq: &Handle<ibv_cq>,
        room: &'a mut [ibv_wc],
    ) -> Result<&'a [ibv_wc], Code> {
        let poll = self.ops().poll_cq.ok_or(Code::Missing)?;
        // SAFETY: the queue is alive, there is room for that many, and every region that a
        // driver may copy into here is still registered.
        let returned = unsafe { poll(cq.get(), room.len() as c_int, room.as_mut_ptr()) };
        // A negative result is the driver's own code, and not an error number.
        usize::try_from(returned).ok().and_then(|count| room.get(..count)).ok_or(Code::Unset)
    }
}
