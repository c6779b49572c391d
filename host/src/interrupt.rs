//! Lets a runtime whose signal handlers only set a flag, such as Python, end the waits of a call.

use std::cell::Cell;
use std::time::Duration;

use rustix::event::PollFd;

use crate::time::Deadline;
use crate::{Error, Result, os};

/// How often a wait asks.
pub const PERIOD: Duration = Duration::from_millis(40);

#[derive(Clone, Copy)]
struct Check {
    is_interrupted: fn() -> bool,
    due: Deadline,
}

thread_local!(static CHECK: Cell<Option<Check>> = const { Cell::new(None) });

struct Restore(Option<Check>);

impl Drop for Restore {
    fn drop(&mut self) {
        CHECK.set(self.0);
    }
}

/// Runs `work`, in which the waits of groups, connections and nodes call `is_interrupted` about every 40 ms.
///
/// It is called on this thread, with no lock held. When it returns true the wait ends as if by a
/// [`Canceller`](crate::Canceller), even one that has none, such as that of [`Group::join`](crate::Group::join).
/// A call may wait again to tell its peers, so keep returning true.
pub fn interruptible<T>(is_interrupted: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let _outer = Restore(CHECK.replace(Some(Check { is_interrupted, due: Deadline::after(PERIOD) })));
    work()
}

#[inline]
pub(crate) fn is_possible() -> bool {
    CHECK.get().is_some()
}

/// Asks, if that is due. Do not hold a reactor's lock.
pub(crate) fn check() -> Result<()> {
    // The callback's own calls are not part of the work.
    let mut own = Restore(CHECK.take());
    if let Some(check) = own.0.as_mut().filter(|check| check.due.left().is_none()) {
        if (check.is_interrupted)() {
            return Err(Error::Cancelled);
        }
        check.due = Deadline::after(PERIOD);
    }
    Ok(())
}

/// Sleeps until a descriptor is ready, or for `timeout`.
pub(crate) fn sleep_on(descriptors: &mut [PollFd<'_>], timeout: Duration) -> Result<()> {
    let (deadline, longest) = (Deadline::after(timeout), if is_possible() { PERIOD } else { timeout });
    while let Some(left) = deadline.left() {
        os::sleep_on(descriptors, left.min(longest));
        check()?;
        if descriptors.iter().any(|descriptor| !descriptor.revents().is_empty()) {
            break;
        }
    }
    Ok(())
}
