//! The reactor's own wait loop and hand-over, under shuttle's schedules.
//!
//! The machine here is a socket of packets, each for one topic. A long sleep never times out, so a lost wake-up is
//! a deadlock, which shuttle reports.

#![allow(dead_code)] // These modules have more than this test needs.

#[path = "../src/reactor/spin_time.rs"]
mod spin_time;
#[path = "../src/reactor/wait.rs"]
mod wait;
#[path = "../src/reactor/waiters.rs"]
mod waiters;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};
use sync::Signal;
use verbcore_core::types::Instant;
use wait::{Machine, Monitor, Outcome, Step, Wait, Watch};
use waiters::{TopicId, Waiters};

const WAITERS: usize = 3;
const NEVER: Instant = Instant::from_nanos(u64::MAX);

mod sync {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::{Arc, LockResult};
    use std::time::Duration;

    pub use shuttle::sync::atomic::AtomicU32;
    pub use shuttle::sync::{Mutex, MutexGuard};
    pub use shuttle::thread::yield_now;
    use verbcore_core::types::Instant;

    /// A sleep of at most this long ends by itself.
    pub const SHORT: Duration = Duration::from_secs(1);

    shuttle::thread_local!(static NANOS: Cell<u64> = Cell::new(1));

    /// Each look takes long enough that a wait sleeps after a few turns.
    pub fn now() -> Instant {
        Instant::from_nanos(NANOS.with(|nanos| nanos.replace(nanos.get() + 70_000)))
    }

    pub fn pass(time: Duration) {
        NANOS.with(|nanos| nanos.set(nanos.get() + time.as_nanos() as u64));
    }

    pub fn park_timeout(_: Duration) {
        yield_now();
    }

    pub fn pause(_: Option<Duration>) {
        yield_now();
    }

    #[derive(Default)]
    pub struct Condvar(shuttle::sync::Condvar);

    impl Condvar {
        pub fn notify_one(&self) {
            self.0.notify_one();
        }

        pub fn notify_all(&self) {
            self.0.notify_all();
        }

        pub fn wait_timeout<'a, T>(
            self: &Arc<Self>,
            guard: MutexGuard<'a, T>,
            timeout: Duration,
        ) -> LockResult<(MutexGuard<'a, T>, ())> {
            let is_over = Arc::new(AtomicBool::new(false));
            if timeout <= SHORT {
                let (own, is_over) = (self.clone(), is_over.clone());
                shuttle::thread::spawn(move || {
                    while !is_over.load(Ordering::Relaxed) {
                        own.0.notify_all();
                        yield_now();
                    }
                });
            }
            let guard = self.0.wait(guard).unwrap();
            is_over.store(true, Ordering::Relaxed);
            Ok((guard, ()))
        }
    }

    /// The alarm and the socket, on which the leader sleeps together.
    #[derive(Default)]
    pub struct Signal {
        pub state: Mutex<(bool, Vec<usize>)>,
        pub changed: shuttle::sync::Condvar,
    }

    impl Signal {
        pub fn set(&self) {
            self.state.lock().unwrap().0 = true;
            self.changed.notify_all();
        }

        pub fn clear(&self) {
            self.state.lock().unwrap().0 = false;
        }
    }
}

struct Model {
    waiters: Waiters,
    kernel: Arc<Signal>,
    topics: Vec<TopicId>,
    /// Work that a call has left for a turn, as a post does.
    posted: Vec<usize>,
    delivered: [u32; WAITERS],
    is_over: bool,
}

impl Watch for Model {
    fn watch(&mut self) -> bool {
        !self.posted.is_empty()
    }
}

impl Machine for Model {
    type Descriptors = Arc<Signal>;

    fn waiters(&mut self) -> &mut Waiters {
        &mut self.waiters
    }

    fn turn(&mut self, _: Instant, _: bool) -> bool {
        let next = self.posted.pop().or_else(|| self.kernel.state.lock().unwrap().1.pop());
        next.inspect(|waiter| self.delivered[*waiter] += 1)
            .map(|waiter| self.waiters.wake(self.topics[waiter]))
            .is_some()
    }

    fn prepare_sleep(&mut self) -> Instant {
        if self.posted.is_empty() { NEVER } else { Instant::from_nanos(1) }
    }

    fn descriptors(&self) -> Arc<Signal> {
        self.kernel.clone()
    }

    fn sleep_on(kernel: Arc<Signal>, timeout: Duration) {
        let is_quiet =
            |(alarm, packets): &mut (bool, Vec<usize>)| !*alarm && packets.is_empty() && timeout > sync::SHORT;
        drop(kernel.changed.wait_while(kernel.state.lock().unwrap(), is_quiet));
    }
}

/// Two threads each wait for a packet and for posted work. A third waits until it is cancelled.
fn every_wait_ends(has_thread: bool) {
    let kernel = Arc::new(Signal::default());
    let mut waiters = Waiters::new(kernel.clone());
    let (topics, own) = ([(); WAITERS].map(|()| waiters.add_topic()), waiters.add_topic());
    let (posted, delivered) = Default::default();
    let model = Model { waiters, kernel: kernel.clone(), topics: topics.to_vec(), posted, delivered, is_over: false };
    let (monitor, cancel) = (Arc::new(Monitor::new(model)), Arc::new(AtomicBool::new(false)));
    let progress = has_thread.then(|| {
        let monitor = monitor.clone();
        thread::spawn(move || monitor.stand_in(own, &AtomicBool::new(false), |model| model.is_over))
    });
    let threads = [0, 1, 2].map(|waiter| {
        let (monitor, cancel) = (monitor.clone(), cancel.clone());
        thread::spawn(move || {
            let cancel = (waiter == 2).then_some(&*cancel);
            let wait = Wait { topic: topics[waiter], timeout: Duration::MAX, cancel, is_event_loop: false };
            for count in 1..=2 {
                let look = |model: &mut Model, _| {
                    Ok::<_, Infallible>(Step::from((model.delivered[waiter] >= count).then_some(())))
                };
                match (monitor.lock().wait(wait, look), waiter) {
                    (Ok(Outcome::Done(())), 0 | 1) => {}
                    (Ok(Outcome::Cancelled), 2) => return,
                    _ => panic!("a wait ended in the wrong way"),
                }
            }
        })
    });
    let [first, second, cancelled] = threads;
    let send = |waiter| {
        kernel.state.lock().unwrap().1.push(waiter);
        kernel.changed.notify_all();
    };
    // Each step waits for the one before, so that no later event can hide a wake-up that was lost.
    send(0);
    monitor.lock().posted.push(0);
    first.join().unwrap();
    cancel.store(true, Ordering::Relaxed);
    monitor.lock().waiters.wake_threads(topics[2]);
    cancelled.join().unwrap();
    monitor.lock().posted.push(1);
    send(1);
    second.join().unwrap();
    if let Some(progress) = progress {
        // Nobody waits now, so only the thread can take this one.
        send(2);
        while monitor.lock().delivered[2] == 0 {
            thread::yield_now();
        }
        let mut model = monitor.lock();
        model.is_over = true;
        model.waiters.wake_threads(own);
        drop(model);
        progress.join().unwrap();
    }
}

#[test]
fn no_schedule_loses_a_wake_up() {
    for has_thread in [false, true] {
        let random = Runner::new(RandomScheduler::new_from_seed(1, 3000), Config::new());
        let by_priority = Runner::new(PctScheduler::new_from_seed(1, 4, 3000), Config::new());
        assert_eq!(
            random.run(move || every_wait_ends(has_thread)) + by_priority.run(move || every_wait_ends(has_thread)),
            6000
        );
    }
}

/// A ping-pong in which waking takes longer than a wait spins. The peer falls asleep whenever this side has.
struct SlowToWake {
    waiters: Waiters,
    answer_at: Instant,
    has_slept: bool,
}

const WAKING: Duration = Duration::from_micros(600);

impl Watch for SlowToWake {
    fn watch(&mut self) -> bool {
        false
    }
}

impl Machine for SlowToWake {
    type Descriptors = ();

    fn waiters(&mut self) -> &mut Waiters {
        &mut self.waiters
    }

    fn turn(&mut self, _: Instant, _: bool) -> bool {
        false
    }

    fn prepare_sleep(&mut self) -> Instant {
        self.has_slept = true;
        NEVER
    }

    fn descriptors(&self) {}

    fn sleep_on((): (), _: Duration) {
        sync::pass(WAKING);
    }
}

#[test]
fn two_sides_that_keep_each_other_asleep_soon_stay_awake() {
    let ping_pong = || {
        let mut waiters = Waiters::new(Arc::default());
        let wait = Wait { topic: waiters.add_topic(), timeout: Duration::MAX, cancel: None, is_event_loop: false };
        let monitor = Monitor::new(SlowToWake { waiters, answer_at: NEVER, has_slept: true });
        let sleeps = [(); 6].map(|()| {
            let mut own = monitor.lock();
            own.answer_at = sync::now() + if std::mem::take(&mut own.has_slept) { WAKING } else { Duration::ZERO };
            let look =
                |own: &mut SlowToWake, _| Ok::<_, Infallible>(Step::from((sync::now() >= own.answer_at).then_some(())));
            assert!(matches!(own.wait(wait, look), Ok(Outcome::Done(()))));
            own.has_slept
        });
        assert_eq!(sleeps, [true, true, false, false, false, false]);
    };
    Runner::new(RandomScheduler::new_from_seed(1, 1), Config::new()).run(ping_pong);
}
