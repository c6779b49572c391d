//! The thread that answers peers while the program does not poll.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use verbcore_core::types::Instant;

use super::shared::Shared;
use crate::{Error, Result, os};

/// How often it looks whether the program still polls. A stock peer first retries after 67 ms.
const TICK: Duration = Duration::from_millis(2);
/// A program that polls less often than this in a tick would throttle its peers.
const ENOUGH_POLLS: u32 = 4;

pub(super) fn start(shared: Arc<Shared>) -> Result<JoinHandle<()>> {
    os::spawn(move || run(&shared)).map_err(Error::io("start the progress thread"))
}

fn run(shared: &Shared) {
    const FOR_EVER: Instant = Instant::from_nanos(u64::MAX);
    let mut seen = 0;
    loop {
        // While the program polls, this costs it neither the lock nor a wake-up for each packet.
        let polls = shared.polls.load(Ordering::Relaxed);
        if polls.wrapping_sub(seen) >= ENOUGH_POLLS {
            seen = polls;
            thread::sleep(TICK);
            continue;
        }
        let Ok(mut state) = shared.lock() else { return };
        if state.closing {
            return;
        }
        if !state.has_leader {
            shared.progress(&mut state, shared.now());
        }
        drop(shared.sleep(state, FOR_EVER));
    }
}
