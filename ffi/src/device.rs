//! A device of any kind.

use core::any::Any;

use verbcore_core::types::{Instant, PortNumber};
use verbcore_core::verbs::Device;

use crate::boundary::atomic::{AtomicUsize, Ordering};
use crate::boundary::result::{VERBCORE_ERROR_STALE, VERBCORE_ERROR_UNSUPPORTED, VERBCORE_NOTHING};
use crate::boundary::{Call, Explain, LentKind, Outcome, Placed, enter, verbcore_error, verbcore_result};
use crate::values;
use crate::values::event::verbcore_event;
use crate::values::info::{verbcore_counters, verbcore_device_info};
use crate::values::port::{verbcore_gid_entry, verbcore_port};
use crate::values::statistics::verbcore_counter;

/// An open device.
///
/// Any threads may use one from `verbcore_device_open` or `verbcore_peer_open_device` at once. One in lent
/// storage takes one call at a time, from any thread, and refuses a second with `VERBCORE_ERROR_BUSY`.
///
/// Close a connection manager, a peer table or a team before its device. If it outlives the device, it can only be
/// closed, and only while any storage that the device was lent can still be read.
pub struct verbcore_device(());

#[cfg(feature = "drivers")]
pub trait AnyDevice: Device + Any {}
#[cfg(feature = "drivers")]
impl<D: Device + Any> AnyDevice for D {}

#[cfg(feature = "drivers")]
type Kind = dyn AnyDevice;
/// With one kind the optimiser needs no table of methods, which would keep every verb in the image.
#[cfg(not(feature = "drivers"))]
type Kind = crate::porting::soft::Soft;

/// What a call works on.
#[cfg(feature = "drivers")]
pub type Verbs<'a> = dyn Device + 'a;
#[cfg(not(feature = "drivers"))]
pub type Verbs<'a> = Kind;

pub struct LentDevice {
    device: Placed<Kind>,
    /// Tells it from an earlier device in the same storage, whose handles may be the same.
    serial: usize,
}

/// The device that an object in lent storage was opened on.
#[derive(Clone, Copy)]
pub struct Parent {
    device: *mut verbcore_device,
    serial: usize,
}

impl LentDevice {
    pub fn new(device: &'static mut Kind) -> Self {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        Self { device: Placed(device), serial: OPENED.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn downcast<D: Any>(&mut self) -> Option<&mut D> {
        (&mut *self.device as &mut dyn Any).downcast_mut()
    }
}

impl LentKind for LentDevice {
    type Opaque = verbcore_device;
    const NAME: &str = "device";
    const SEAL: usize = 0x7d3a_91c5;
}

impl Call<'_> {
    #[inline]
    pub fn with_device<T>(
        self,
        device: *mut verbcore_device,
        work: impl FnOnce(&mut Verbs<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        #[cfg(feature = "hosted")]
        if crate::hosted::is_handle(device) {
            return work(&mut self.context(device)?);
        }
        self.with_lent(device, |own: &mut LentDevice| work(own.device.0))
    }

    #[inline(never)]
    pub fn parent(self, device: *mut verbcore_device) -> Outcome<Parent> {
        #[cfg(feature = "hosted")]
        if crate::hosted::is_handle(device) {
            return Ok(Parent { device, serial: 0 });
        }
        self.with_lent(device, |own: &mut LentDevice| Ok(Parent { device, serial: own.serial }))
    }

    #[inline]
    pub fn with_parent<T>(self, parent: Parent, work: impl FnOnce(&mut Verbs<'_>) -> Outcome<T>) -> Outcome<T> {
        self.check_parent(parent)?;
        self.with_device(parent.device, work)
    }

    #[inline(never)]
    fn check_parent(self, parent: Parent) -> Outcome {
        if self.parent(parent.device)?.serial == parent.serial { Ok(()) } else { Err(self.stale(LentDevice::NAME)) }
    }

    /// Runs `tidy`, unless the device has closed and left nothing to tidy.
    #[inline]
    pub fn leave_parent(self, parent: Parent, tidy: impl FnOnce(&mut Verbs<'_>) -> Outcome) -> Outcome {
        match self.with_parent(parent, |device| Ok(tidy(device))) {
            Err(VERBCORE_ERROR_STALE) => Ok(()),
            outcome => outcome?,
        }
    }

    #[inline]
    pub fn verb<T, E: Explain>(
        self,
        device: *mut verbcore_device,
        verb: impl FnOnce(&mut Verbs<'_>) -> Result<T, E>,
    ) -> Outcome<T> {
        self.with_device(device, |device| self.check(verb(device)))
    }
}

/// Closes a device, and destroys the objects that are left on it.
///
/// Ownership: the caller has the storage back, and all registered memory that a driver does not refuse to
/// deregister. Threads: any, with no other call on the device under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_close(
    device: *mut verbcore_device,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        #[cfg(feature = "hosted")]
        if crate::hosted::is_handle(device) {
            return call.close_context(device);
        }
        call.close_lent(device, |device: &mut Option<LentDevice>| {
            *device = None;
            Ok(())
        })
    })
}

/// Says what the device is, and what it can do.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_query(
    device: *mut verbcore_device,
    info: *mut verbcore_device_info,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let info = call.growing_out(info, "info")?;
        call.with_device(device, |device| Ok(device.info())).map(|its| info.put(its.into()))
    })
}

/// The state of a port now.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_query_port(
    device: *mut verbcore_device,
    number: u8,
    port: *mut verbcore_port,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let port = call.growing_out(port, "port")?;
        call.verb(device, |device| device.port(PortNumber(number))).map(|its| port.put(its.into()))
    })
}

/// One slot of a port's GID table now, or `VERBCORE_NOTHING`. An empty slot is a hole, not the end of the
/// table.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_query_gid(
    device: *mut verbcore_device,
    port: u8,
    index: u8,
    entry: *mut verbcore_gid_entry,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let entry = call.out(entry, "entry")?;
        let found = call.verb(device, |device| device.gid(PortNumber(port), index))?;
        found.map(|its| entry.put(its.into())).ok_or(VERBCORE_NOTHING)
    })
}

/// Packet counts. Only the software device keeps them.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_counters(
    device: *mut verbcore_device,
    counters: *mut verbcore_counters,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let counters = call.growing_out(counters, "counters")?;
        let kept = call.with_device(device, |device| Ok(device.counters()))?;
        kept.map(|its| counters.put(its.into()))
            .ok_or_else(|| call.refuse(VERBCORE_ERROR_UNSUPPORTED, &"the device keeps no counters"))
    })
}

/// Each counter with its name. They count from 0, and after the last it returns `VERBCORE_NOTHING`, as it does at
/// once on a device that keeps none.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_counter(
    device: *mut verbcore_device,
    index: u32,
    counter: *mut verbcore_counter,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let counter = call.growing_out(counter, "counter")?;
        let kept = call.with_device(device, |device| Ok(device.counters()))?;
        kept.and_then(|its| its.named().nth(index as usize)).map(|its| counter.put(its.into())).ok_or(VERBCORE_NOTHING)
    })
}

/// Does a bounded amount of work. `deadline`, unless it is NULL, gets the time of the next call at the latest,
/// or `VERBCORE_NEVER`.
///
/// A device in lent storage moves packets only here, so call it also after posting and when frames arrive. A
/// hosted one needs it only if its thread is off.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_progress(
    device: *mut verbcore_device,
    now: u64,
    deadline: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let deadline = call.optional_out(deadline, "deadline")?;
        let next = call.with_device(device, |device| Ok(device.progress(Instant::from_nanos(now))));
        next.map(|next| deadline.put(values::deadline(next)))
    })
}

/// Takes the next asynchronous event, or returns `VERBCORE_NOTHING`.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_poll_event(
    device: *mut verbcore_device,
    event: *mut verbcore_event,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let event = call.growing_out(event, "event")?;
        call.verb(device, |device| device.poll_event())?.map(|its| event.put(its.into())).ok_or(VERBCORE_NOTHING)
    })
}
