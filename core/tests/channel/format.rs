//! The bytes on the wire, which may change only with the version.

use crate::harness::*;

fn hex(frames: &[Vec<u8>]) -> Vec<String> {
    let word = |word: &[u8]| word.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    frames.iter().map(|frame| frame.chunks(4).map(word).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_hello_is_pinned() {
    let hello = |setup: Setup| setup.unstarted().a.layout.hello();
    assert_eq!(hello(Setup { options: Default::default(), ..RC }), [2, 1, 14, 32]);
    assert_eq!(hello(THUNDERBOLT), [2, 0, 12, 8]);
    assert_eq!(hello(GROWING_RC), [2, 3, 10, 8]);
}

#[test]
fn the_flags_of_growth_are_pinned() {
    let mut pair = GROWING_RC.pair();
    (pair.a.device.usage.frames, pair.b.device.usage.frames) = (Some(Vec::new()), Some(Vec::new()));
    pair.a.write(&pattern(5000)).unwrap();
    pair.settle();
    let flags = |side: Side| side.device.usage.frames.unwrap().iter().map(|frame| frame[2]).collect::<Vec<_>>();
    assert_eq!((flags(pair.a), flags(pair.b)), (vec![8, 9, 9, 10, 2], vec![0, 2, 2]));
}

#[test]
fn every_kind_of_frame_is_pinned() {
    let mut pair = Setup { options: [ChannelOptions::new(128, 32); 2], ..RC }.unstarted();
    (pair.a.device.usage.frames, pair.b.device.usage.frames) = (Some(Vec::new()), Some(Vec::new()));
    pair.start(Role::Responder);
    pair.start(Role::Initiator);
    assert_eq!((pair.a.begin(6, 0x1122_3344_5566_7788), pair.a.write(b"abcd")), (Ok(true), Ok(4)));
    assert_eq!(pair.a.write(b"ef"), Ok(2));
    let source = pair.a.register(pattern(0x200));
    pair.a.send_from(source, 5).unwrap().unwrap();
    pair.a.finish().unwrap();
    pair.until(|pair| pair.b.drain(&mut Vec::new()).unwrap());
    pair.b.channel.abort_with(&mut pair.b.device, verbcore_core::channel::Abort::program(0x1234, "why"));

    let source = hex(&[pair.a.device.expose(source.mr, pair.a.qp).unwrap().to_bytes().to_vec()]).remove(0);
    let from_a = [
        "02050000 00000000 00000000 00000000",
        "02010000 00000001 00000004 00000000 00000000 00000006 11223344 55667788 61626364",
        "02020000 00000002 00000002 00000000 6566",
        &format!("02030100 00000003 00000000 00000000 00000000 00000200 00000000 00000005 {source}"),
        "02040100 00000004 00000000 00000000",
    ];
    assert_eq!(hex(&pair.a.device.usage.frames.unwrap()), from_a);
    let from_b = [
        "02050001 00000000 00000000 00000003",
        "02050001 00000001 00000000 00000004",
        "02060001 00000002 00000007 00000004 00011234 776879",
    ];
    assert_eq!(hex(&pair.b.device.usage.frames.unwrap()), from_b);
}
