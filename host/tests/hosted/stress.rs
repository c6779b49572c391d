//! Threads that wait, cancel, close and fork on one reactor, in a seeded mix. `SEEDS` sets how many runs there are.

use std::thread;
use std::time::{Duration, Instant};

use verbcore::{Connection, Error, Options, Reactor, Via};

use crate::connecting::is_readable;
use crate::connection::{listen, meeting};
use crate::process::in_a_child;
use crate::support::{PATIENCE, alone, pattern};

const THREADS: u64 = 4;
const STEPS: usize = 60;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % bound
    }

    /// It ends while another thread spins, stands by, or sleeps.
    fn pause(&mut self) -> Duration {
        Duration::from_micros([0, 50, 250, 1100, 4000][self.below(5) as usize])
    }
}

/// Runs `wait` while another thread does `act` after a pause. Only `act` can end the wait.
fn woken<T>(pause: Duration, act: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = thread::scope(|scope| {
        scope.spawn(move || (thread::sleep(pause), act()));
        wait()
    });
    // A wait looks once more at its deadline, which would hide a lost wake-up.
    assert!(start.elapsed() < PATIENCE, "a wake-up was lost");
    outcome
}

fn work(mut random: Random, options: &Options) {
    let mut acceptor = listen(options);
    let address = acceptor.address().to_string();
    let mut connect = |pause| {
        let mut caller = None;
        let accepted =
            woken(pause, || caller = Some(Connection::connect(&address, options).unwrap()), || acceptor.accept());
        (caller.unwrap(), accepted.unwrap())
    };
    let (mut a, mut b) = connect(random.pause());
    for step in 0..STEPS {
        let (pause, message) =
            (random.pause(), pattern(step as u8, [0, 64, 20_000, 600_000][random.below(4) as usize]));
        match random.below(10) {
            0 => {
                let canceller = b.canceller();
                assert!(matches!(woken(pause, || canceller.cancel(), || b.receive()), Err(Error::Cancelled)));
            }
            1 => {
                woken(
                    pause,
                    || a.close().unwrap(),
                    || assert_eq!(b.receive().and_then(|end| b.close().map(|()| end)).unwrap(), None),
                );
                (a, b) = connect(random.pause());
            }
            2 => {
                assert!(matches!(woken(pause, move || drop(a), || b.receive()), Err(Error::Disconnected { .. })));
                (a, b) = connect(random.pause());
            }
            3 => assert!(in_a_child(|| {
                assert!(a.send(b"from the child").is_err());
                // A thread of `std` could hang here, since the parent's start and end all the time.
                let mut acceptor = listen(&meeting(Via::Tcp));
                let own = Connection::connect(&acceptor.address().to_string(), &meeting(Via::Tcp)).unwrap();
                let other = acceptor.accept().unwrap();
                assert_eq!(own.send(b"its own").and_then(|()| other.receive()).unwrap().unwrap(), b"its own");
            })),
            4 if options.progress_thread => {
                b.set_timeout(Duration::ZERO);
                let look = || {
                    std::iter::repeat_with(|| is_readable(b.descriptor().unwrap(), PATIENCE))
                        .find_map(|_| b.receive().ok())
                };
                assert!(woken(pause, || a.send(&message).unwrap(), look) == Some(Some(message)));
                b.set_timeout(PATIENCE);
            }
            5 => {
                a.send(&message).unwrap();
                woken(pause, || assert!(b.receive().unwrap() == Some(message)), || a.drain().unwrap());
            }
            _ => assert!(woken(pause, || a.send(&message).unwrap(), || b.receive().unwrap()) == Some(message)),
        }
        (a, b) = (b, a);
    }
}

#[test]
fn no_wake_up_is_lost() {
    alone(&[], || {
        for seed in 0..std::env::var("SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
            println!("seed {seed}");
            let mut options = meeting(if seed % 4 == 3 { Via::Cm } else { Via::Tcp });
            // No keep-alive may wake a wait that should have been woken before.
            (options.channel.keep_alive, options.channel.timeout) = (100 * PATIENCE, 200 * PATIENCE);
            options.progress_thread = seed % 2 == 0;
            options.reactor =
                Some(if options.progress_thread { Reactor::new() } else { Reactor::without_thread() }.unwrap());
            thread::scope(|scope| {
                for number in 0..THREADS {
                    let options = &options;
                    scope.spawn(move || work(Random(seed * THREADS + number), options));
                }
            });
        }
    });
}
