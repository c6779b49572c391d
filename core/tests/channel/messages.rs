//! Messages of every size, sent and received in every way, in random orders of events.

use std::collections::VecDeque;

use crate::harness::*;

/// One side's application. It sends its messages in ways that it picks at random, and checks the peer's.
struct Application {
    to_send: VecDeque<(u64, Vec<u8>)>,
    /// How much of the first of those has been written, once it has begun.
    written: Option<usize>,
    sending: Vec<(Ticket, Buffer)>,
    end: Option<Ticket>,
    expected: VecDeque<(u64, Vec<u8>)>,
    /// How much of the first of those has been read.
    read: usize,
    receiving: VecDeque<(Ticket, Buffer, Vec<u8>)>,
    saw_end: bool,
}

/// Bytes on either side of a registered buffer, which nothing may touch.
const GUARD: [u8; 3] = [0xa5; 3];

fn guarded(side: &mut Side, bytes: &[u8]) -> Buffer {
    Buffer::new(side.register([&GUARD, bytes, &GUARD].concat()).mr, GUARD.len(), bytes.len())
}

impl Application {
    fn new(to_send: &[(u64, Vec<u8>)], expected: &[(u64, Vec<u8>)]) -> Self {
        let (to_send, expected) = (to_send.to_vec().into(), expected.to_vec().into());
        let (sending, receiving) = Default::default();
        Self { to_send, written: None, sending, end: None, expected, read: 0, receiving, saw_end: false }
    }

    fn send(&mut self, side: &mut Side, random: &mut Random) {
        // A buffer is wiped once it is free, so a ticket that is done too early shows as wrong data.
        self.sending.retain(|&(ticket, buffer)| {
            let is_done = side.channel.is_done(ticket).unwrap();
            if is_done {
                side.device.write_region(buffer.mr, buffer.offset, &vec![0; buffer.length]).unwrap();
            }
            !is_done
        });
        let Some((tag, bytes)) = self.to_send.front() else {
            self.end = Some(side.finish().unwrap());
            return;
        };
        if let Some(written) = &mut self.written {
            let length = random.pick(&[1, 100, 1000, usize::MAX]).min(bytes.len() - *written);
            *written += side.write(&bytes[*written..][..length]).unwrap();
        } else if random.percent(50) {
            self.written = side.begin(bytes.len() as u64, *tag).unwrap().then_some(0);
        } else {
            let buffer = guarded(side, bytes);
            match side.send_from(buffer, *tag).unwrap() {
                Some(ticket) => (self.written, _) = (Some(bytes.len()), self.sending.push((ticket, buffer))),
                None => drop(side.device.deregister(buffer.mr).unwrap()),
            }
        }
        if self.written == Some(bytes.len()) {
            self.written = None;
            self.to_send.pop_front();
        }
    }

    fn receive(&mut self, side: &mut Side, random: &mut Random) {
        while let Some((_, buffer, bytes)) = self.receiving.front().filter(|it| side.channel.is_done(it.0).unwrap()) {
            let whole = side.bytes(Buffer::new(buffer.mr, 0, buffer.length + 2 * GUARD.len()));
            assert!(whole == [&GUARD[..], bytes, &vec![7; buffer.length - bytes.len()], &GUARD].concat());
            self.receiving.pop_front();
        }
        let label = match side.channel.peek(&mut side.device).unwrap() {
            Next::Ready(label) => label,
            next => return self.saw_end = next == Next::End,
        };
        let (tag, bytes) = self.expected.front().expect("a message came that was never sent");
        assert_eq!(label, Label { length: bytes.len() as u64, tag: *tag });
        let rest = &bytes[self.read..];
        if random.percent(if self.read == 0 { 30 } else { 3 }) {
            let buffer = guarded(side, &vec![7; rest.len() + random.pick(&[0, 1, 500])]);
            self.receiving.push_back((ready(side.receive_into(buffer)).1, buffer, rest.to_vec()));
        } else {
            let mut into = vec![0; random.pick(&[1, 100, 1000, 100_000])];
            let Next::Ready(piece) = side.read(&mut into).unwrap() else { return };
            assert!(into[..piece.length] == rest[..piece.length]);
            assert_eq!((piece.is_last, piece.label), (piece.length == rest.len(), label));
            self.read += piece.length;
            if !piece.is_last {
                return;
            }
        }
        self.read = 0;
        self.expected.pop_front();
    }

    fn is_finished(&self, side: &Side) -> bool {
        side.channel.is_closed() && self.sending.is_empty() && self.receiving.is_empty()
    }
}

fn messages(random: &mut Random, frame_size: usize) -> Vec<(u64, Vec<u8>)> {
    let message = |random: &mut Random| {
        let length = match random.below(4) {
            0 => random.pick(&[0, 1, 31, 32, 33]),
            // Around the lengths at which a frame or a stage is exactly full.
            1 => random.pick(&[frame_size - 32, 2 * frame_size - 48, frame_size, 4 * frame_size]) + random.below(3) - 1,
            2 => random.below(frame_size),
            _ => random.below(30_000),
        };
        (random.next(), random.bytes(length))
    };
    (0..random.below(30)).map(|_| message(random)).collect()
}

fn converse(mut setup: Setup, loss_percent: usize, random: &mut Random) {
    for options in &mut setup.options {
        *options = ChannelOptions::new(random.pick(&[128, 512, 4096, 8192]), random.pick(&[1, 2, 3, 8, 33, 128]));
        options.direct = random.percent(90);
        if setup.qps > 1 {
            *options = ChannelOptions::new(32 << 10, random.pick(&[1, 2, 3, 8]));
        }
    }
    let frame_size = setup.options[0].frame_size.min(setup.options[1].frame_size) as usize;
    let (from_a, from_b) = (messages(random, frame_size), messages(random, frame_size));
    let mut applications = [Application::new(&from_a, &from_b), Application::new(&from_b, &from_a)];
    let (mut pair, mut dice) = (setup.pair(), Random::new(random.next()));
    pair.cable = Box::new(move |_, packets| packets.retain(|_| !dice.percent(loss_percent)));
    let eagerness = [(); 4].map(|()| random.pick(&[5, 50, 90]));
    let is_over = (0..1_000_000).any(|_| {
        for (index, side) in [&mut pair.a, &mut pair.b].into_iter().enumerate() {
            side.application_runs = random.percent(70);
            while random.percent(eagerness[index]) {
                applications[index].send(side, random);
            }
            while random.percent(eagerness[2 + index]) {
                applications[index].receive(side, random);
            }
        }
        if !pair.turn() {
            pair.skip(pair.now + Duration::from_millis(5));
        }
        applications[0].is_finished(&pair.a) && applications[1].is_finished(&pair.b)
    });
    assert!(is_over, "the conversation is stuck");
    for (application, side) in applications.iter().zip([&pair.a, &pair.b]) {
        assert_eq!((application.expected.len(), application.saw_end, side.channel.failure()), (0, true, None));
        assert_eq!(side.channel.is_done(application.end.unwrap()), Ok(true));
    }
    pair.assert_every_frame_found_a_receive();
}

#[test]
fn any_conversation_arrives_intact_on_rc() {
    for_each_seed(150, |random| converse(RC, 0, random));
}

#[test]
fn any_conversation_arrives_intact_on_rc_with_loss() {
    for_each_seed(100, |random| converse(RC, 5, random));
}

#[test]
fn any_conversation_arrives_intact_on_uc() {
    for_each_seed(100, |random| converse(UC, 0, random));
}

#[test]
fn any_conversation_keeps_thunderbolts_rules() {
    for_each_seed(100, |random| converse(THUNDERBOLT, 0, random));
}

#[test]
fn any_conversation_arrives_intact_in_large_frames() {
    for_each_seed(60, |random| converse(LARGE_FRAMES, 0, random));
}
