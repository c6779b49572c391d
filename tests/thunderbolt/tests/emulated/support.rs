//! What the tests share.

use std::time::{Duration, Instant};

use verbcore::{Acceptor, Connection, Error, Options, Result};
use verbcore_emulator::World;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn on_mac(world: &World, mac: usize) -> Options {
    let mut options = Options::default();
    (options.thunderbolt_library, options.timeout) = (Some(world.library(mac)), PATIENCE);
    // A loaded machine must not pass for a dead peer.
    options.channel.timeout = PATIENCE;
    options
}

/// The listener's outcome, and the caller's. A caller that fails is named in the listener's timeout.
pub fn try_connect(listener: &Options, caller: &Options) -> [Result<Connection>; 2] {
    let mut acceptor = Acceptor::bind("127.0.0.1:0", listener).unwrap();
    let called = Connection::connect(&acceptor.address().to_string(), caller);
    acceptor.set_timeout(Duration::from_millis(10));
    let is_news = |outcome: &Result<Connection>| !matches!(outcome, Err(Error::Timeout { reason, .. }) if !reason.contains("refused"));
    let mut outcomes = std::iter::repeat_with(|| acceptor.accept()).take(PATIENCE.as_millis() as usize / 10);
    [outcomes.find(is_news).expect("the listener heard nothing"), called]
}

pub fn connect(world: &World, [listener, caller]: [usize; 2]) -> [Connection; 2] {
    try_connect(&on_mac(world, listener), &on_mac(world, caller)).map(Result::unwrap)
}

pub fn bytes(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| ((at ^ seed << 24).wrapping_mul(0x9e37_79b1) >> 20 ^ seed) as u8).collect()
}

/// Sends messages of these lengths both ways at once, and compares every byte.
pub fn exchange(pair: &[Connection; 2], lengths: &[usize]) {
    std::thread::scope(|scope| {
        for (side, connection) in pair.iter().enumerate() {
            let message = move |from: usize, (number, length): (usize, &usize)| bytes(2 * number + from, *length);
            scope.spawn(move || {
                lengths.iter().enumerate().for_each(|each| connection.send(&message(side, each)).unwrap())
            });
            scope.spawn(move || {
                for each in lengths.iter().enumerate() {
                    assert!(connection.receive().unwrap() == Some(message(1 - side, each)), "message {each:?}");
                }
            });
        }
    });
}

pub fn close(pair: [Connection; 2]) {
    std::thread::scope(|scope| pair.iter().for_each(|connection| _ = scope.spawn(|| connection.close().unwrap())));
}

#[track_caller]
pub fn assert_says<T, E: std::fmt::Display>(outcome: std::result::Result<T, E>, words: &str) {
    let text = outcome.err().map(|error| error.to_string());
    assert!(text.as_ref().is_some_and(|text| text.contains(words)), "{text:?} lacks {words:?}");
}

pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(Duration::from_millis(1));
    }
}
