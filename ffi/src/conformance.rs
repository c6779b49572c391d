//! The conformance suite.

use core::ffi::{c_char, c_void};

use verbcore_conformance::{End, Host, Outcome as Verdict, Report, Stream, StreamError, Suite, Turn};
use verbcore_core::types::{Instant, PortNumber};

use crate::boundary::result::{VERBCORE_ERROR_DISCONNECTED, VERBCORE_ERROR_STORAGE};
use crate::boundary::{Call, Explain, Growing, Outcome, enter, verbcore_error, verbcore_result, with_line};
use crate::device::verbcore_device;
use crate::values::address::verbcore_gid_slot;
use crate::values::{given, overlay_time};

/// The device did what the check expects.
pub const VERBCORE_CHECK_PASSED: u32 = 1;
/// The device did something else.
pub const VERBCORE_CHECK_FAILED: u32 = 2;
/// The device lacks what the check needs.
pub const VERBCORE_CHECK_NOT_SUPPORTED: u32 = 3;

/// The least memory that an end needs. With more, up to 1 MiB, the longest messages grow.
pub const VERBCORE_CONFORMANCE_MEMORY: usize = 32768;
same! { VERBCORE_CONFORMANCE_MEMORY = End::MIN_MEMORY, }

/// One end of the checks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_conformance_end {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The device that it is on.
    pub device: *mut verbcore_device,
    /// Aligned to 8 bytes, and as the device asks.
    pub memory: *mut c_void,
    /// Of `memory`: at least `VERBCORE_CONFORMANCE_MEMORY`.
    pub length: usize,
    /// The address that it sends from, from `verbcore_device_query_gid`.
    pub source: verbcore_gid_slot,
    /// Default: 1.
    pub port: u8,
}

/// The system that the suite runs on. No callback may call a device under test.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_conformance_suite {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Passed to each callback.
    pub context: *mut c_void,
    /// A monotonic clock. The devices get the same time.
    pub now: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Optional. It runs on each turn of a wait, and may sleep for a moment or advance a virtual clock.
    pub idle: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Optional. It gets each check's `VERBCORE_CHECK_*`, and a line with its name and what went wrong.
    pub report: Option<unsafe extern "C" fn(context: *mut c_void, outcome: u32, line: *const c_char)>,
    /// With a far end in another process: takes the bytes that have arrived on a reliable stream, and returns how
    /// many. That is 0 if there are none yet, and below 0 if the stream has ended.
    pub read: Option<unsafe extern "C" fn(context: *mut c_void, into: *mut u8, capacity: usize) -> isize>,
    /// Its other direction: sends as many bytes as there is room for, and returns as `read` does.
    pub write: Option<unsafe extern "C" fn(context: *mut c_void, from: *const u8, length: usize) -> isize>,
    /// Optional. Only the checks whose names contain this run.
    pub only: *const c_char,
    /// How long to wait for what must happen. Default: 5 s.
    pub patience: u64,
    /// How long to watch for what must not happen. Default: 20 ms.
    pub quiet: u64,
    /// First PSNs and the bytes that are moved come from it.
    pub seed: u32,
    /// Of two processes, exactly one sets it.
    pub goes_second: u8,
}
growing!(verbcore_conformance_end: port, verbcore_conformance_suite: goes_second);

/// How many checks ended in each way.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_conformance_summary {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The checks that passed. The three counts add up to those that ran.
    pub passed: u32,
    /// The checks that failed.
    pub failed: u32,
    /// The checks that need what the device lacks.
    pub not_supported: u32,
}
growing!(verbcore_conformance_summary: not_supported);

/// Callbacks that a C caller has vouched for.
#[derive(Clone, Copy)]
struct System(verbcore_conformance_suite);

impl Host for System {
    fn now(&mut self) -> Instant {
        // SAFETY: the callback is vouched for.
        Instant::from_nanos(self.0.now.map_or(0, |now| unsafe { now(self.0.context) }))
    }

    fn idle(&mut self) {
        // SAFETY: the callback is vouched for.
        self.0.idle.into_iter().for_each(|idle| unsafe { idle(self.0.context) });
    }

    fn random(&mut self) -> u32 {
        self.0.seed = self.0.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.0.seed.rotate_left(16)
    }
}

fn moved(count: Option<isize>, most: usize) -> Result<usize, StreamError> {
    count.and_then(|count| usize::try_from(count).ok()).filter(|count| *count <= most).ok_or(StreamError::Closed)
}

impl Stream for System {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError> {
        // SAFETY: the callback is vouched for, and gets the true length.
        moved(self.0.read.map(|read| unsafe { read(self.0.context, into.as_mut_ptr(), into.len()) }), into.len())
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError> {
        // SAFETY: the callback is vouched for, and gets the true length.
        moved(self.0.write.map(|write| unsafe { write(self.0.context, from.as_ptr(), from.len()) }), from.len())
    }
}

impl System {
    fn report(&self, report: &Report<'_>) {
        let outcome = match report.outcome {
            Verdict::Passed => VERBCORE_CHECK_PASSED,
            Verdict::NotSupported(_) => VERBCORE_CHECK_NOT_SUPPORTED,
            _ => VERBCORE_CHECK_FAILED,
        };
        // SAFETY: the callback is vouched for.
        self.0
            .report
            .into_iter()
            .for_each(|tell| with_line(report, &|line| unsafe { tell(self.0.context, outcome, line) }));
    }
}

impl Explain for StreamError {
    fn code(&self) -> verbcore_result {
        VERBCORE_ERROR_DISCONNECTED
    }
}

fn read_end(call: Call<'_>, end: *const verbcore_conformance_end, name: &str) -> Outcome<(*mut verbcore_device, End)> {
    let own = call.growing(end, name)?;
    if own.length < VERBCORE_CONFORMANCE_MEMORY {
        let words = format_args!("{name} has {} bytes of memory, and needs {VERBCORE_CONFORMANCE_MEMORY}", own.length);
        return Err(call.refuse(VERBCORE_ERROR_STORAGE, &words));
    }
    let (memory, port) = (call.memory(own.memory, own.length, "an end's memory")?, given(own.port).unwrap_or(1));
    Ok((own.device, End::new(memory, PortNumber(port), call.check(own.source.convert())?)))
}

/// Runs every check that applies to the device of `near_end`. `far_end` may be on the same device or on
/// another. If it is NULL, another process makes the same call at the other end of the suite's stream, and may
/// read and write this end's memory.
///
/// The devices must hold no other objects, or the checks of their limits fail. It blocks until the checks are
/// over. `VERBCORE_OK` says that they ran, and `summary` how they ended.
///
/// Ownership: it uses the memory during the call, or until a device closes that refused to deregister it.
/// Threads: nothing else may use the devices meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_conformance_run(
    suite: *const verbcore_conformance_suite,
    near_end: *const verbcore_conformance_end,
    far_end: *const verbcore_conformance_end,
    summary: *mut verbcore_conformance_summary,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (mut system, summary) = (System(call.growing(suite, "suite")?), call.growing_out(summary, "summary")?);
        if system.0.now.is_none() || (far_end.is_null() && (system.0.read.is_none() || system.0.write.is_none())) {
            return call.check(Err("the suite needs now, and with no far end also read and write"));
        }
        let (mut host, teller, (device, mut near)) = (system, system, read_end(call, near_end, "near_end")?);
        let (mut suite, report) = (Suite::new(&mut host), &mut |report: &Report<'_>| teller.report(report));
        suite.only = call.optional_text(system.0.only, "suite->only")?.unwrap_or("");
        overlay_time(&mut suite.patience, system.0.patience);
        overlay_time(&mut suite.quiet, system.0.quiet);
        let far = (!far_end.is_null()).then(|| read_end(call, far_end, "far_end")).transpose()?;
        let totals = call.with_device(device, |tested| match far {
            Some((other, mut far)) if other == device => Ok(suite.on_one_device(tested, [&mut near, &mut far], report)),
            Some((other, mut far)) => call
                .with_device(other, |other| Ok(suite.on_two_devices((tested, &mut near), (other, &mut far), report))),
            None => {
                let turn = if system.0.goes_second == 0 { Turn::First } else { Turn::Second };
                call.check(suite.with_peer(tested, &mut near, &mut system, turn, report))
            }
        })?;
        summary.put(verbcore_conformance_summary {
            passed: totals.passed,
            failed: totals.failed,
            not_supported: totals.not_supported,
            ..Growing::blank()
        });
        Ok(())
    })
}
