//! Frames that no channel would send.

use crate::harness::*;

const START: u8 = 1;
const MORE: u8 = 2;
const RENDEZVOUS: u8 = 3;
const END: u8 = 4;
const REPORT: u8 = 5;
const ABORT: u8 = 6;
const MARKER: u8 = 7;
const NOTICE: u8 = 8;

/// A frame whose sequence number is still to be filled in. `label` is the message's length.
fn frame(kind: u8, label: u64, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [[2, kind, 0, 0], [0; 4], (payload.len() as u32).to_be_bytes(), [0; 4]].concat();
    if matches!(kind, START | RENDEZVOUS) {
        bytes.extend(label.to_be_bytes());
        bytes.resize(if kind == START { 32 } else { 44 }, 0);
    }
    [&bytes, payload].concat()
}

fn with(mut frame: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    frame[at] = byte;
    frame
}

/// Sends frames to `b` past `a`'s channel, which never runs.
fn forge(setup: Setup, frames: &[Vec<u8>], mut between: impl FnMut(&mut Side)) -> Pair {
    let mut pair = setup.unstarted();
    pair.a.application_runs = false;
    pair.start(Role::Responder);
    let place = pair.a.register(vec![0; 1024]);
    for (sequence, frame) in frames.iter().enumerate() {
        let frame = if frame.len() > 7 { with(frame.clone(), 7, sequence as u8) } else { frame.clone() };
        pair.a.device.write_region(place.mr, 0, &frame).unwrap();
        pair.a.device.post_send(pair.a.qp, &[SendRequest::send(0, place.mr.slice(0, frame.len() as u32))]).unwrap();
        pair.settle();
        pair.a.device.poll_cq(pair.a.cq, &mut [Completion::default(); 32]).unwrap();
        between(&mut pair.b);
    }
    pair
}

#[test]
fn each_broken_rule_is_named() {
    let cases = [
        (vec![vec![]], "shorter than a header"),
        (vec![frame(REPORT, 0, b"")[..15].to_vec()], "shorter than a header"),
        (vec![with(frame(REPORT, 0, b""), 0, 1)], "has version 1, and this one has 2"),
        (vec![frame(9, 0, b"")], "unknown kind"),
        (vec![frame(START, 9, b""), [frame(MARKER, 0, b""), vec![0, 0, 0, 9]].concat()], "cannot come"),
        (vec![[frame(NOTICE, 0, b""), vec![5, 15, 0, 0, 0, 0, 0, 9]].concat()], "cannot exist"),
        (vec![[frame(NOTICE, 0, b""), vec![1, 64, 0, 0, 0, 0, 0, 9]].concat()], "cannot exist"),
        (vec![frame(END, 0, b"x")], "its kind forbids"),
        (vec![frame(ABORT, 0, &[b'x'; 68])], "its kind forbids"),
        (vec![frame(ABORT, 0, b"")], "its kind forbids"),
        (vec![frame(ABORT, 0, b"\0\x63")], "an abort that cannot be read"),
        (vec![frame(ABORT, 0, b"\0\x09short")], "an abort that cannot be read"),
        (vec![frame(START, 9, b"x"), frame(MORE, 0, b"")], "its kind forbids"),
        (vec![frame(START, 0, b"")[..20].to_vec()], "differs from what its header says"),
        (vec![with(frame(START, u64::MAX, b"x"), 8, 0xff)], "differs from what its header says"),
        (vec![with(frame(REPORT, 0, b""), 15, 1)], "never sent"),
        (vec![with(frame(REPORT, 0, b""), 3, 1)], "never sent"),
        (vec![frame(START, 1, b"xy")], "more bytes than its message has"),
        (vec![frame(MORE, 0, b"x")], "more bytes than its message has"),
        (vec![frame(START, 2, b"x"), frame(END, 0, b"")], "in the middle of a message"),
        (vec![frame(START, 2, b"x"), frame(RENDEZVOUS, 9, b"")], "in the middle of a message"),
        (vec![frame(END, 0, b""), frame(START, 0, b"")], "after its end mark"),
        (vec![frame(RENDEZVOUS, 0, b"")], "a rendezvous request of no bytes"),
        (vec![frame(START, 0, b""); 9], "more frames than it had credit for"),
        (vec![frame(ABORT, 0, b"\0\x01\0\0a\x1b[2J\xff")], "aborted the channel: a?[2J"),
    ];
    for (frames, complaint) in cases {
        let failure = forge(RC, &frames, |_| {}).b.channel.failure().map(ToString::to_string);
        assert!(failure.as_ref().is_some_and(|text| text.contains(complaint)), "{failure:?} lacks {complaint:?}");
    }
    let pair = forge(UC, &[frame(RENDEZVOUS, 9, b"")], |_| {});
    assert!(pair.b.channel.failure().unwrap().to_string().contains("cannot READ"));
}

#[test]
fn a_small_window_holds_until_this_side_has_grown() {
    let overflows = |pair: Pair| pair.b.channel.failure().is_some_and(|it| it.to_string().contains("had credit for"));
    let (message, has_grown, wants_growth) = (frame(START, 0, b""), 2, 8);
    let asking = with(message.clone(), 2, wants_growth);
    assert!(overflows(forge(GROWING_RC, &vec![with(message, 2, has_grown); 3], |_| {})));
    assert!(!overflows(forge(GROWING_RC, &vec![asking.clone(); 8], |_| {})));
    assert!(overflows(forge(GROWING_RC, &vec![asking.clone(); 9], |_| {})));
    let refused = [frame(REPORT, 0, b""), asking.clone(), asking.clone(), asking];
    assert!(overflows(forge(GROWING_RC, &refused, |side| side.has_memory = false)));
}

#[test]
fn a_peer_that_keeps_asking_for_growth_gets_one_allocation() {
    for has_memory in [true, false] {
        let frames = [frame(REPORT, 0, b"")].into_iter().chain(vec![with(frame(REPORT, 0, b""), 2, 8); 50]);
        let pair = forge(GROWING_UC, &frames.collect::<Vec<_>>(), |side| side.has_memory = has_memory);
        assert_eq!((pair.b.memory_requests, pair.b.channel.failure()), (1, None));
    }
}

#[test]
fn an_offer_of_memory_that_does_not_exist_fails_the_receive() {
    let mut pair = forge(RC, &[frame(RENDEZVOUS, u64::MAX, b"")], |_| {});
    let target = pair.b.register(vec![0; 100]);
    assert_eq!(pair.b.receive_into(target), Err(ChannelError::TooLong { length: u64::MAX, capacity: 100 }));
    assert_eq!(pair.b.read(&mut [0]), Ok(Next::Pending));
    pair.settle();
    assert_eq!(pair.b.read(&mut [0]), Err(ChannelError::Request(Status::RemoteAccess)));
}

#[test]
fn random_frames_never_reach_past_a_buffer_and_never_hang() {
    for_each_seed(400, |random| {
        let random_frame = |random: &mut Random| {
            let (kind, length) = (random.pick(&[START, START, START, MORE, RENDEZVOUS, REPORT]), random.below(40));
            let payload = if kind <= MORE { vec![1; length] } else { Vec::new() };
            let bytes = frame(kind, (length + random.pick(&[0, 0, 0, 20])) as u64, &payload);
            let (at, byte) = (random.below(bytes.len()), random.next() as u8);
            if random.percent(15) { with(bytes, at, byte) } else { bytes }
        };
        let frames: Vec<_> = (0..12).map(|_| random_frame(random)).collect();
        let mut targets = Vec::new();
        let mut pair = forge(random.pick(&[RC, UC, GROWING_RC, GROWING_UC]), &frames, |side| {
            if random.percent(50) {
                let _ = side.read(&mut vec![0; random.below(50)]);
            } else {
                targets.push(side.register(vec![0; 90]));
                let _ = side.receive_into(Buffer::new(targets.last().unwrap().mr, 30, 30));
            }
        });
        pair.a.device_runs = false;
        assert!(pair.until(|pair| pair.b.channel.is_closed()) < 5 * SECOND);
        for bytes in targets.into_iter().map(|target| pair.b.bytes(target)) {
            assert_eq!((&bytes[..30], &bytes[60..]), (&[0; 30][..], &[0; 30][..]));
        }
    });
}
