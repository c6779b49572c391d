//! A task that awaits the device.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use crate::harness::*;

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// Polls one `ready` twice. Also returns how often it woke its own task.
fn poll_twice(host: &mut Host) -> ([Poll<()>; 2], u32) {
    let wakes = Arc::new(Wakes::default());
    let (waker, mut ready) = (Waker::from(wakes.clone()), pin!(host.device.ready()));
    let polls = [(); 2].map(|()| ready.as_mut().poll(&mut Context::from_waker(&waker)));
    (polls, wakes.0.load(Ordering::Relaxed))
}

const ASLEEP: ([Poll<()>; 2], u32) = ([Poll::Pending; 2], 0);
const READY_AFTER_A_YIELD: ([Poll<()>; 2], u32) = ([Poll::Pending, Poll::Ready(())], 1);

#[test]
fn an_idle_device_leaves_the_waker_with_its_driver_until_a_frame_comes() {
    let mut host = Host::new(1);
    assert_eq!(poll_twice(&mut host), ASLEEP);
    assert!(host.driver().waker.is_some());
    host.driver().inbox.push_back(vec![0; 60]);
    assert_eq!(poll_twice(&mut host), READY_AFTER_A_YIELD);
    host.output();
    assert_eq!(poll_twice(&mut host), ASLEEP);
}

#[test]
fn a_post_after_the_last_progress_is_not_slept_on() {
    let mut host = Host::new(1);
    host.post(v4(2), 0);
    assert_eq!(poll_twice(&mut host), READY_AFTER_A_YIELD);
    host.output();
    assert_eq!(poll_twice(&mut host), ASLEEP);
}
