//! A libibverbs that records what it is asked, and fails where a test says so.
//!
//! Each test has a thread, and so a library, of its own. The error numbers are Darwin's, to show
//! that the core takes their meaning from the shim.

#![allow(unsafe_code)]

mod library;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::ptr::NonNull;

pub use library::{driver, functions};
use verbcore_core::ibv::sys::*;
use verbcore_core::ibv::{Errno, Shim};
use verbcore_core::types::{GidEntry, LinkRate, PortNumber};
use verbcore_core::verbs::{Capabilities, Features, Memory};

pub const EPERM: i32 = 1;
pub const EIO: i32 = 5;
pub const EBADF: i32 = 9;
pub const ENOMEM: i32 = 12;
pub const EFAULT: i32 = 14;
pub const EBUSY: i32 = 16;
pub const EINVAL: i32 = 22;
pub const EAGAIN: i32 = 35;
pub const ETIMEDOUT: i32 = 60;
pub const ENODATA: i32 = 96;
pub const EOPNOTSUPP: i32 = 102;

/// A request as the library got it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Posted {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: [u8; 4],
    /// Address, length and key.
    pub entries: Vec<(u64, u32, u32)>,
    /// The members of the union that the opcode uses.
    pub target: Vec<u64>,
}

#[derive(Default)]
pub struct State {
    /// The names of the functions called, in order.
    pub calls: Vec<&'static str>,
    /// The error number with which each of these functions fails.
    pub failing: HashMap<&'static str, i32>,
    pub transport_type: i32,
    pub port: ibv_port_attr,
    pub system_rate: Option<LinkRate>,
    pub gids: Vec<GidEntry>,
    pub lock_limit: Option<u64>,
    pub missing_features: Features,
    pub vendor_id: u32,
    pub pci_vendor: Option<u32>,
    pub completion_vectors: i32,
    pub is_scatter_to_cqe_off: bool,
    pub lacks_uc: bool,
    /// As bnxt_re, it refuses a queue pair without setting errno.
    pub refuses_silently: bool,
    /// As hns, it grants at most this many inline bytes, and refuses a send with more.
    pub lowers_inline_to: Option<u32>,
    /// As mana, it takes inline bytes for an entry with a key.
    pub ignores_inline: bool,
    pub lacks_dmabufs: bool,
    pub max_inline: u32,
    pub inherited: bool,
    pub posts_singly: bool,
    pub next_rkey: Option<u32>,
    /// The one operation whose bytes it places in order.
    pub ordered_opcode: Option<u32>,

    /// The rights of the latest registration.
    pub access: i32,
    pub address: usize,
    pub iova: Option<u64>,
    /// The descriptor, the offset and the length.
    pub dmabuf: Option<(i32, u64, usize)>,
    pub qp_states: HashMap<u32, u32>,
    pub modified: Option<(ibv_qp_attr, i32)>,
    pub ah: Option<ibv_ah_attr>,
    pub posted: Vec<Posted>,
    /// How many requests it takes in all.
    pub room: Option<usize>,
    pub completions: VecDeque<ibv_wc>,
    /// Each queue that was created, in order.
    pub cqs: Vec<*mut ibv_cq>,
    pub qps: Vec<*mut ibv_qp>,
    pub srqs: Vec<*mut ibv_srq>,
    /// The completion vector of each queue.
    pub vectors: Vec<i32>,
    /// The `solicited_only` of each arming.
    pub armings: Vec<i32>,
    pub fired: VecDeque<*mut ibv_cq>,
    pub events: VecDeque<ibv_async_event>,
    pub unacknowledged: u32,
    pub live: Vec<*mut c_void>,
    pub released: usize,
}

thread_local!(static STATE: RefCell<State> = RefCell::default());

pub fn with<T>(visit: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(visit)
}

pub fn fail(function: &'static str, code: i32) {
    with(|state| state.failing.insert(function, code));
}

pub fn take_calls() -> Vec<&'static str> {
    with(|state| std::mem::take(&mut state.calls))
}

/// Completes the request that was posted at this place in the order.
pub fn complete(request: usize, adjust: impl FnOnce(&mut ibv_wc)) {
    let mut completion = ibv_wc { wr_id: with(|state| state.posted[request].id), ..ibv_wc::default() };
    adjust(&mut completion);
    with(|state| state.completions.push_back(completion));
}

/// Memory that counts its release.
pub fn memory(length: usize) -> Memory {
    unsafe fn release(start: NonNull<u8>, length: usize) {
        // SAFETY: `memory` leaked this box.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start.as_ptr(), length)) });
        with(|state| state.released += 1);
    }
    let start = NonNull::from(Box::leak(vec![0u8; length].into_boxed_slice())).cast();
    // SAFETY: the box is the result's alone, until `release` rebuilds it.
    unsafe { Memory::from_raw(start, length, Some(release)) }
}

pub struct FakeShim;

impl Shim for FakeShim {
    fn gid(&self, _: PortNumber, index: u8) -> Option<GidEntry> {
        with(|state| state.gids.iter().find(|entry| entry.slot.index == index).cloned())
    }

    fn meaning(&self, code: i32) -> Errno {
        match code {
            EPERM => Errno::NotPermitted,
            EIO => Errno::DeviceGone,
            ENOMEM => Errno::NoRoom,
            EFAULT => Errno::BadAddress,
            EBUSY => Errno::Busy,
            EINVAL => Errno::Invalid,
            EAGAIN => Errno::TryAgain,
            ETIMEDOUT => Errno::Unreachable,
            ENODATA => Errno::NoEntry,
            EOPNOTSUPP => Errno::Unsupported,
            _ => Errno::Other,
        }
    }

    fn rate(&self, _: PortNumber) -> Option<LinkRate> {
        with(|state| state.system_rate)
    }

    fn pci_vendor(&self) -> Option<u32> {
        with(|state| state.pci_vendor)
    }

    fn is_scatter_to_cqe_off(&self) -> bool {
        with(|state| state.is_scatter_to_cqe_off)
    }

    fn spreads_interrupts(&self) -> bool {
        true
    }

    fn restrict(&self, capabilities: &mut Capabilities) {
        capabilities.features -= with(|state| state.missing_features);
    }

    fn exceeded_lock_limit(&self, wanted: u64) -> Option<u64> {
        with(|state| state.lock_limit).filter(|limit| wanted > *limit)
    }

    fn posts_lists(&self) -> bool {
        !with(|state| state.posts_singly)
    }

    fn is_inherited(&self) -> bool {
        with(|state| state.inherited)
    }
}
