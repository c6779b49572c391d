//! libibverbs' objects.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use verbcore::types::Gid;
use verbcore::verbs::{Ah, Cq, Mr, Mw, Pd, Qp, Srq};

use super::requests::{AsyncEvent, SendWr};
use super::sys::{ibv_qp_attr, ibv_qp_cap, ibv_sge, ibv_srq_attr, ibv_wc};
use crate::boundary::Ptr;
use crate::event_queue::{EventQueue, Unacknowledged};

/// A function that C calls through a table. 0 means that there is none.
pub type Function = usize;

/// The `pthread_mutex_t` and the `pthread_cond_t` of an object, which only libibverbs itself uses.
#[derive(Default)]
#[repr(C)]
pub struct Locks([u64; (size_of::<libc::pthread_mutex_t>() + size_of::<libc::pthread_cond_t>()) / 8]);

/// Held from one call of the program's to another, as from `ibv_wr_start` to `ibv_wr_complete`.
#[derive(Default)]
pub struct Turn(AtomicBool);

impl Turn {
    pub fn take(&self) {
        while self.0.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    pub fn end(&self) {
        self.0.store(false, Ordering::Release);
    }
}

/// `ibv_device`
#[repr(C)]
pub struct Device {
    pub _ops: [Function; 2],
    pub node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
    pub dev_name: [c_char; 64],
    pub dev_path: [c_char; 256],
    pub ibdev_path: [c_char; 256],
    /// libmlx5 and libefa look here to recognise their own devices.
    pub provider: [usize; 16],
}

/// `ibv_context_ops`
#[derive(Default)]
#[repr(C)]
pub struct Operations {
    pub query_device: Function,
    pub query_port: Function,
    pub _before_alloc_mw: [Function; 5],
    pub alloc_mw: Function,
    pub bind_mw: Function,
    pub dealloc_mw: Function,
    pub _create_cq: Function,
    pub poll_cq: Function,
    pub req_notify_cq: Function,
    pub _before_post_srq_recv: [Function; 7],
    pub post_srq_recv: Function,
    pub _before_post_send: [Function; 4],
    pub post_send: Function,
    pub post_recv: Function,
    pub _rest: [Function; 5],
}

/// The start of `verbs_context`, up to its `sz`.
#[derive(Default)]
#[repr(C)]
pub struct ExtendedOperations {
    pub query_port: Function,
    pub _before_create_cq_ex: [Function; 24],
    pub create_cq_ex: Function,
    pub _private: usize,
    pub query_device_ex: Function,
    pub _before_create_qp_ex: [Function; 5],
    pub create_qp_ex: Function,
    pub _rest: [Function; 5],
    pub sz: usize,
}

/// `verbs_context`
#[repr(C)]
pub struct ExtendedContext {
    pub operations: ExtendedOperations,
    pub context: Context,
}

/// `ibv_context`
#[repr(C)]
pub struct Context {
    pub device: Ptr<Device>,
    pub ops: Operations,
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: c_int,
    pub mutex: [u64; size_of::<libc::pthread_mutex_t>() / 8],
    pub abi_compat: usize,

    pub whole: Cell<Ptr<ExtendedContext>>,
    pub events: EventQueue<AsyncEvent>,
    /// What closing it must destroy.
    pub handles: Mutex<HashSet<Handle>>,
}

/// Something that the device has for a context. Each can be destroyed once those listed before it are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handle {
    Attachment(Qp, Gid),
    Qp(Qp),
    Ah(Ah),
    Mw(Mw),
    Srq(Srq),
    Mr(Mr),
    Cq(Cq),
    Pd(Pd),
}

impl Handle {
    pub fn rank(&self) -> u8 {
        match self {
            Self::Attachment(..) => 0,
            Self::Qp(_) => 1,
            Self::Ah(_) | Self::Mw(_) | Self::Srq(_) => 2,
            Self::Mr(_) | Self::Cq(_) => 3,
            Self::Pd(_) => 4,
        }
    }
}

/// `ibv_pd`
#[repr(C)]
pub struct Domain {
    pub context: Ptr<Context>,
    pub handle: u32,

    pub pd: Pd,
}

/// `ibv_mr`
#[repr(C)]
pub struct Region {
    pub context: Ptr<Context>,
    pub pd: Ptr<Domain>,
    pub addr: Ptr<u8>,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,

    pub mr: Mr,
    pub iova: u64,
}

/// `ibv_mw`
#[repr(C)]
pub struct Window {
    pub context: Ptr<Context>,
    pub pd: Ptr<Domain>,
    pub rkey: Cell<u32>,
    pub handle: u32,
    pub kind: c_uint,

    pub mw: Mw,
}

/// `ibv_ah`
#[repr(C)]
pub struct AddressHandle {
    pub context: Ptr<Context>,
    pub pd: Ptr<Domain>,
    pub handle: u32,

    pub ah: Ah,
}

/// `ibv_comp_channel`
#[repr(C)]
pub struct CompletionChannel {
    pub context: Ptr<Context>,
    pub fd: c_int,
    pub refcnt: AtomicI32,

    pub events: EventQueue<Ptr<CompletionQueue>>,
}

/// `ibv_cq_ex`, which starts as `ibv_cq`.
#[repr(C)]
pub struct CompletionQueue {
    pub context: Ptr<Context>,
    pub channel: Ptr<CompletionChannel>,
    pub cq_context: Cell<Ptr<c_void>>,
    pub handle: u32,
    pub cqe: Cell<c_int>,
    pub locks: Locks,
    pub events_completed: [u32; 2],
    pub comp_mask: u32,
    pub status: Cell<c_uint>,
    pub wr_id: Cell<u64>,
    /// From `start_poll` on, with room for those of later headers.
    pub functions: [Function; 24],

    pub cq: Cq,
    pub unacknowledged: Unacknowledged,
    pub turn: Turn,
    /// The completion that `ibv_wc_read_*` are about.
    pub current: Cell<ibv_wc>,
}

/// `ibv_srq`
#[repr(C)]
pub struct SharedQueue {
    pub context: Ptr<Context>,
    pub srq_context: Cell<Ptr<c_void>>,
    pub pd: Ptr<Domain>,
    pub handle: u32,
    pub locks: Locks,
    pub events_completed: u32,

    pub srq: Srq,
    pub domain: Pd,
    pub attr: Mutex<ibv_srq_attr>,
    pub unacknowledged: Unacknowledged,
}

/// A request that `ibv_wr_*` build.
#[derive(Default)]
pub struct Staged {
    pub request: SendWr,
    pub entries: Vec<ibv_sge>,
    pub inline: Vec<u8>,
}

/// `ibv_qp_ex`, which starts as `ibv_qp`.
#[repr(C)]
pub struct QueuePair {
    pub context: Ptr<Context>,
    pub qp_context: Cell<Ptr<c_void>>,
    pub pd: Ptr<Domain>,
    pub send_cq: Ptr<CompletionQueue>,
    pub recv_cq: Ptr<CompletionQueue>,
    pub srq: Ptr<SharedQueue>,
    pub handle: u32,
    pub qp_num: u32,
    pub state: Cell<c_uint>,
    pub qp_type: c_uint,
    pub locks: Locks,
    pub events_completed: u32,
    pub comp_mask: u64,
    pub wr_id: Cell<u64>,
    pub wr_flags: Cell<c_uint>,
    /// From `wr_atomic_cmp_swp` on, with room for those of later headers.
    pub functions: [Function; 28],

    pub qp: Qp,
    pub domain: Pd,
    pub cap: ibv_qp_cap,
    pub signals_all: bool,
    pub is_extended: bool,
    /// The attributes as the program gave them.
    pub attr: Mutex<ibv_qp_attr>,
    pub unacknowledged: Unacknowledged,
    pub turn: Turn,
    /// `None` after a mistake, which `ibv_wr_complete` reports.
    pub staged: Mutex<Option<Vec<Staged>>>,
}
