//! Paths that are long or slow: windows that widen, liveness, and what the statistics say.

use std::collections::VecDeque;

use crate::harness::*;

const TICK: Duration = Duration::from_millis(1);
const WIDENING: Setup = Setup { widens: [true; 2], options: [hasty(1024, 32); 2], ..GROWING_RC };

/// A pair whose packets each take `ticks` calls of `tick`, and of which `rate` pass each way in one.
struct Path {
    pair: Pair,
    travelling: [VecDeque<(u64, Frame)>; 2],
    clock: u64,
    ticks: u64,
    rate: usize,
    /// Longer packets are lost.
    mtu: usize,
}

impl Path {
    fn new(setup: Setup, ticks: u64) -> Self {
        let mut pair = setup.unstarted();
        [Role::Responder, Role::Initiator].into_iter().for_each(|role| pair.start(role));
        let mut path =
            Self { pair, travelling: Default::default(), clock: 0, ticks, rate: usize::MAX, mtu: usize::MAX };
        (0..10).for_each(|_| path.tick());
        path
    }

    fn tick(&mut self) {
        (self.clock, self.pair.now) = (self.clock + 1, self.pair.now + if self.ticks == 0 { TICK / 100 } else { TICK });
        for (from, side) in [&mut self.pair.a, &mut self.pair.b].into_iter().enumerate() {
            let incoming = &mut self.travelling[1 - from];
            let due = incoming.iter().take(self.rate).take_while(|(arrival, _)| *arrival <= self.clock).count();
            side.device.inner.link_mut().inbox.extend(incoming.drain(..due).map(|(_, packet)| packet));
            while side.turn(self.pair.now) {}
            let sent = side.device.inner.link_mut().outbox.drain(..).filter(|packet| packet.bytes.len() <= self.mtu);
            self.travelling[from].extend(sent.map(|packet| (self.clock + self.ticks, packet)));
        }
    }

    /// Offers `bytes` in messages of one frame for some ticks, while `b` reads `appetite` of them in each.
    fn stream(&mut self, bytes: &mut &[u8], ticks: u32, appetite: usize, received: &mut Vec<u8>) {
        for _ in 0..ticks {
            while let count @ 1.. = self.pair.a.write(&bytes[..bytes.len().min(900)]).unwrap() {
                *bytes = &bytes[count..];
            }
            self.tick();
            let mut buffer = [0; 1024];
            for _ in 0..appetite {
                let Next::Ready(piece) = self.pair.b.read(&mut buffer).unwrap() else { break };
                received.extend(&buffer[..piece.length]);
            }
        }
    }

    fn statistics(&self) -> Statistics {
        self.pair.a.channel.statistics(&self.pair.a.device, self.pair.now).unwrap()
    }
}

#[test]
fn a_window_widens_on_a_long_path_and_all_of_it_can_stay_unread() {
    let (mut path, data, mut received) = (Path::new(WIDENING, 2), pattern(12 << 20), Vec::new());
    let rest = &mut &data[..];
    path.stream(rest, 100, usize::MAX, &mut received);
    assert_eq!([path.pair.a.memory_requests, path.pair.b.memory_requests], [3, 3]);
    for appetite in [0, 7, 0, 200] {
        path.stream(rest, 30, appetite, &mut received);
        let statistics = path.statistics();
        assert!(
            appetite > 0 || (statistics.outstanding, statistics.limited_by) == (Some(512), Some(SendLimit::Reader)),
            "{statistics}"
        );
    }
    path.stream(rest, 300, usize::MAX, &mut received);
    assert!(received == data);
    assert_eq!(path.statistics().bytes_sent, Some(data.len() as u64));
    path.pair.assert_every_frame_found_a_receive();
}

#[test]
fn a_long_message_reaches_a_registered_buffer_through_a_backlog() {
    let (mut path, data) = (Path::new(WIDENING, 2), pattern(400_000));
    let filler = pattern(4 << 20);
    path.stream(&mut &filler[..], 300, usize::MAX, &mut Vec::new());
    assert_eq!(path.pair.a.write(&data), Ok(data.len()));
    let receipt = path.pair.a.channel.receipt(&mut path.pair.a.device);
    (0..50).for_each(|_| path.tick());
    let buffer = path.pair.b.register(vec![0; data.len()]);
    let (_, ticket) = ready(path.pair.b.receive_into(buffer));
    assert!(path.pair.b.channel.is_done(ticket) == Ok(true) && path.pair.b.bytes(buffer) == data);
    (0..10).for_each(|_| path.tick());
    assert_eq!(path.pair.a.channel.is_done(receipt), Ok(true));
}

#[test]
fn a_short_path_a_slow_reader_and_a_peer_that_cannot_widen_keep_the_full_window() {
    let data = pattern(4 << 20);
    for (widens, ticks, appetite) in [([true; 2], 0, usize::MAX), ([true; 2], 2, 1), ([true, false], 2, usize::MAX)] {
        let mut path = Path::new(Setup { widens, ..WIDENING }, ticks);
        path.stream(&mut &data[..], 200, appetite, &mut Vec::new());
        // The first burst fills the window before a slow reader can show.
        assert!(path.pair.b.memory_requests <= 1 + usize::from(appetite == 1), "{widens:?}, {ticks} ticks");
    }
}

#[test]
fn a_window_that_the_path_outgrows_is_named() {
    let (mut path, data) = (Path::new(Setup { widens: [false; 2], ..WIDENING }, 4), pattern(4 << 20));
    path.stream(&mut &data[..], 200, usize::MAX, &mut Vec::new());
    let limits = (0..16).map(|_| {
        path.stream(&mut &data[..], 1, usize::MAX, &mut Vec::new());
        path.statistics().limited_by
    });
    assert!(limits.filter(|limit| *limit == Some(SendLimit::ChannelWindow)).count() > 4);
}

#[test]
fn a_read_that_takes_longer_than_the_timeout_keeps_both_sides_alive() {
    let (mut path, data) = (Path::new(RC, 1), pattern(8 << 20));
    path.rate = 1;
    let [source, sink] = [path.pair.a.register(data.clone()), path.pair.b.register(vec![0; data.len()])];
    let sent = path.pair.a.send_from(source, 0).unwrap().unwrap();
    (0..5).for_each(|_| path.tick());
    ready(path.pair.b.receive_into(sink));
    let start = path.pair.now;
    while !path.pair.a.channel.is_done(sent).unwrap() {
        path.tick();
        assert!(path.statistics().since_moved < Some(2 * SECOND) && path.pair.b.channel.failure().is_none());
    }
    assert!(path.pair.now.since(start) > 8 * SECOND && path.pair.b.bytes(sink) == data);
}

#[test]
fn an_mtu_that_shrinks_is_named() {
    let mut path = Path::new(RC, 1);
    path.mtu = 600;
    path.pair.a.write(&pattern(3000)).unwrap();
    (0..6000).for_each(|_| path.tick());
    assert_eq!(path.pair.a.channel.failure(), Some(&ChannelError::Unanswered(Mtu::B1024)));
}
