//! verbcore's own threads. They get no signals, because those belong to the program.
//!
//! `std` takes a lock whenever one of its threads starts or ends. A child that was forked at that moment hangs in
//! its first `thread::spawn`, so these come from the C library.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use crate::time::Deadline;

const STACK: usize = 2 << 20;
/// A thread may need the loader's lock to start, and its creator may hold that.
const LONGEST_START: Duration = Duration::from_millis(500);

type Work = Box<dyn FnOnce() + Send>;

/// It runs on if this is dropped.
#[derive(Debug)]
pub struct Thread(libc::pthread_t);

impl Thread {
    /// A panic ends only the thread.
    ///
    /// It returns once the thread has its heap, for which the C library calls `mmap` and `munmap`. libfabric and UCX
    /// rewrite the code of those right after they have opened a device, and a thread that is inside one then crashes.
    pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        stay_loaded();
        let has_heap = Arc::new(AtomicBool::new(false));
        let (flag, patience) = (has_heap.clone(), Deadline::after(LONGEST_START));
        let thread = Self::create(Box::new(move || {
            drop(black_box(Box::new(0u8)));
            flag.store(true, Ordering::Release);
            work();
        }))?;
        while !has_heap.load(Ordering::Acquire) && patience.left().is_some() {
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok(thread)
    }

    fn create(work: Work) -> io::Result<Self> {
        let work = Box::into_raw(Box::new(work));
        // SAFETY: the attributes are initialised before use. Either the thread or this function takes `work` back.
        with_signals_blocked(|| unsafe {
            let (mut attributes, mut thread) = (mem::zeroed(), mem::zeroed());
            libc::pthread_attr_init(&raw mut attributes);
            libc::pthread_attr_setstacksize(&raw mut attributes, STACK);
            let failure = libc::pthread_create(&raw mut thread, &raw const attributes, run, work.cast());
            libc::pthread_attr_destroy(&raw mut attributes);
            if failure != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(failure));
            }
            Ok(Self(thread))
        })
    }

    /// Waits until it has ended, unless it is the calling thread.
    pub fn join(self) {
        // SAFETY: it has been neither joined nor detached, and after a join it is not used again.
        if unsafe { libc::pthread_self() != self.0 && libc::pthread_join(self.0, ptr::null_mut()) == 0 } {
            mem::forget(self);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: it has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` gave this thread the box. The name ends in a zero.
    let work = unsafe {
        #[cfg(target_os = "macos")]
        libc::pthread_setname_np(c"verbcore".as_ptr());
        #[cfg(target_os = "linux")]
        libc::pthread_setname_np(libc::pthread_self(), c"verbcore".as_ptr());
        Box::from_raw(work.cast::<Work>())
    };
    _ = catch_unwind(AssertUnwindSafe(work));
    ptr::null_mut()
}

/// Keeps the shared object that holds this code in memory after `dlclose`, because a thread may outlive every
/// handle. A linker flag would not reach a user's own library that links verbcore statically.
fn stay_loaded() {
    // Not a `Once`: a thread that waited for one could hold the loader's lock.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if IS_PINNED.load(Ordering::Acquire) {
        return;
    }
    // SAFETY: zero is a value of `Dl_info`. The name that `dladdr` gives lasts as long as this code is loaded,
    // and with `RTLD_NOLOAD` no code is loaded or run.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr((&raw const IS_PINNED).cast(), &raw mut object) != 0
            && libc::dlopen(object.dli_fname, flags).is_null()
        {
            // This code is in the program itself, which is never unloaded. The error is not the program's.
            libc::dlerror();
        }
    }
    IS_PINNED.store(true, Ordering::Release);
}

/// A thread inherits its creator's signal mask, so one started in here never gets a signal.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a value of `sigset_t`, and both calls get pointers to live sets.
    let previous = unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut previous);
        previous
    };
    let started = start();
    // SAFETY: `previous` is the set that the call above filled.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const previous, ptr::null_mut()) };
    started
}
