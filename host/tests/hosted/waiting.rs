//! Waits end when they should, whichever thread moves the packets.

use std::thread;
use std::time::{Duration, Instant};

use verbcore::qp::{QpAttrs, QpState};
use verbcore::verbs::{Cause, Payload};
use verbcore::{Completion, ConnectOptions, Context, Device, Error, Options, SendRequest, Status, Transport};

use crate::support::{MOMENT, PATIENCE, Side, connect, impatient, ipv4, options, rc_pair, without_thread};

fn with_and_without_the_thread() -> [Options; 2] {
    [options(ipv4()), without_thread(ipv4())]
}

/// Four connections between the same two contexts.
fn connections(options: &Options, connection: &ConnectOptions) -> [(Side, Side); 4] {
    let [a, b] = [(); 2].map(|()| Context::open(options).unwrap());
    let side = |context: &Context| Side::on(context.clone(), Transport::Rc, 4096);
    [(); 4].map(|()| connect(side(&a), side(&b), connection))
}

#[test]
fn a_wait_times_out_and_not_early() {
    for options in with_and_without_the_thread() {
        let mut side = Side::open(&options, Transport::Rc);
        for timeout in [Duration::ZERO, Duration::from_nanos(1), MOMENT] {
            let start = Instant::now();
            assert_eq!(side.context.wait(side.cq, &mut [Completion::default()], timeout).unwrap(), 0);
            assert_eq!(side.context.wait_event(timeout).unwrap(), None);
            assert!((2 * timeout..PATIENCE).contains(&start.elapsed()));
        }
        assert_eq!(side.context.wait(side.cq, &mut [], Duration::MAX).unwrap(), 0);
    }
}

#[test]
fn threads_wait_on_different_queues_of_one_context() {
    const ROUNDS: u64 = 200;
    let echo = |mut side: Side, starts: bool| {
        for round in 0..ROUNDS {
            side.post_receive(round, 8);
            if starts && round % 20 == 0 {
                // Lets the others go from spinning to sleeping.
                thread::sleep(Duration::from_millis(3));
            }
            let bytes = round.to_ne_bytes();
            side.post(SendRequest::send(round, Payload::Inline(&bytes)));
            assert_eq!([side.success().id, side.success().id], [round; 2]);
            assert_eq!(side.load(0, 8), bytes);
        }
        // The last ACK may be held for an answer, and without the thread only a call sends it.
        assert_eq!(side.context.wait(side.cq, &mut [Completion::default()], MOMENT).unwrap(), 0);
        // Its context must outlive the other side's last wait.
        side
    };
    for options in with_and_without_the_thread() {
        thread::scope(|scope| {
            let pairs = connections(&options, &ConnectOptions::default());
            let threads = pairs.map(|(a, b)| [scope.spawn(move || echo(a, true)), scope.spawn(move || echo(b, false))]);
            let _finished: Vec<_> = threads.into_iter().flatten().map(|thread| thread.join().unwrap()).collect();
        });
    }
}

#[test]
fn another_thread_ends_each_wait_by_failing_its_queue_pair() {
    for options in with_and_without_the_thread() {
        let sides = connections(&options, &ConnectOptions::default()).map(|(side, _)| side);
        let waits = sides.clone().map(|mut side| {
            side.post_receive(7, 8);
            thread::spawn(move || side.next())
        });
        for (mut side, wait) in sides.into_iter().zip(waits).rev() {
            thread::sleep(MOMENT);
            side.context.modify_qp(side.qp, &QpAttrs::to(QpState::Error)).unwrap();
            let completion = wait.join().unwrap();
            assert_eq!((completion.id, completion.status), (7, Status::Flushed));
        }
    }
}

/// No packet comes to wake them, and the timer starts after they have gone to sleep.
#[test]
fn a_timer_that_another_thread_started_ends_each_wait() {
    let address = ipv4();
    for options in [options(address), without_thread(address)] {
        let (context, silent) = (Context::open(&options).unwrap(), Context::open(&without_thread(address)).unwrap());
        let side = |context: &Context| Side::on(context.clone(), Transport::Rc, 4096);
        let sides = [(); 3].map(|()| connect(side(&context), side(&silent), &impatient(10)).0);
        let waits = sides.clone().map(|mut side| thread::spawn(move || side.next().status));
        for (mut side, wait) in sides.into_iter().zip(waits).rev() {
            thread::sleep(MOMENT);
            side.post(SendRequest::send(1, Payload::EMPTY));
            assert_eq!(wait.join().unwrap(), Status::RetryExceeded);
        }
    }
}

#[test]
fn destroying_a_queue_ends_the_wait_on_it() {
    for options in with_and_without_the_thread() {
        let (mut side, _peer) = rc_pair(&options, &options);
        let (mut context, cq, start) = (side.context.clone(), side.cq, Instant::now());
        let wait = thread::spawn(move || context.wait(cq, &mut [Completion::default()], PATIENCE));
        thread::sleep(MOMENT);
        side.context.destroy_qp(side.qp).unwrap();
        side.context.destroy_cq(cq).unwrap();
        let outcome = wait.join().unwrap();
        assert!(matches!(outcome, Err(Error::Verbs(error)) if matches!(error.cause(), Cause::StaleHandle(_))));
        assert!(start.elapsed() < PATIENCE);
    }
}
