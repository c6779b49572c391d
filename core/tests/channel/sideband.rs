//! The sideband and the one-sided requests that a channel lends to transfers.

use crate::harness::*;

fn with_transfers(setup: Setup) -> Pair {
    Setup { transfers: [true; 2], ..setup }.pair()
}

fn take_sideband(side: &mut Side, into: &mut Vec<u8>) {
    while let Some(frame) = side.channel.next_sideband() {
        into.extend(side.bytes(frame));
        side.channel.release_sideband(&mut side.device);
    }
    side.channel.return_sideband_credit(&mut side.device);
}

#[test]
fn the_sideband_flows_both_ways_past_full_windows_of_unread_messages() {
    for setup in EVERY_DEVICE {
        let (mut pair, bytes) = (with_transfers(setup), pattern(300_000));
        let (mut sent, mut received, mut written) = ([0; 2], [Vec::new(), Vec::new()], [0; 2]);
        pair.until(|pair| {
            for (place, side) in [&mut pair.a, &mut pair.b].into_iter().enumerate() {
                written[place] += side.write(&bytes[written[place]..][..100]).unwrap();
                take_sideband(side, &mut received[place]);
                while let length @ 1.. = side.channel.sideband_room().min(bytes.len() - sent[place]) {
                    side.channel.send_sideband(&mut side.device, &bytes[sent[place]..][..length], None).unwrap();
                    sent[place] += length;
                }
            }
            received.iter().all(|its| its.len() == bytes.len())
        });
        assert!(received.iter().all(|its| *its == bytes) && pair.a.write(b"no room").unwrap() == 0);
        let mut messages = Vec::new();
        pair.b.drain(&mut messages).unwrap();
        assert!(written[0] > 0 && messages == bytes[..written[0]]);
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn there_is_no_sideband_unless_both_sides_have_transfers() {
    for transfers in [[true, false], [false, true]] {
        let mut pair = Setup { transfers, ..RC }.pair();
        for side in [&mut pair.a, &mut pair.b] {
            assert_eq!((side.channel.sideband_room(), side.channel.one_sided_room()), (0, 0));
            assert!(matches!(side.channel.send_sideband(&mut side.device, b"x", None), Err(ChannelError::Misuse(_))));
        }
        assert_eq!(pair.stream(b"still well"), b"still well");
    }
}

#[test]
fn requests_and_messages_share_the_send_queue_and_neither_starves() {
    for frames in [1, 2, 8, 32] {
        let mut pair = with_transfers(Setup { options: [hasty(1024, frames); 2], ..RC });
        let (local, bytes) = (pair.a.register(vec![0; 5000]), pattern(200_000));
        let exposed = pair.b.device.register(pair.b.pd, memory(pattern(5000)), Access::REMOTE_READ).unwrap();
        let remote = pair.b.device.region(exposed).unwrap().remote;
        let request = OneSidedRequest { direction: Direction::Read, local: local.mr.slice(0, 5000), remote };
        let (mut written, mut received, mut reads) = (0, Vec::new(), 0);
        pair.until(|pair| {
            let requests = vec![request; pair.a.channel.one_sided_room() as usize];
            pair.a.channel.post_one_sided(&mut pair.a.device, &requests).unwrap();
            reads += pair.a.channel.take_completed(Direction::Read);
            written += pair.a.write(&bytes[written..]).unwrap();
            pair.b.drain(&mut received).unwrap();
            received.len() == bytes.len()
        });
        assert!(received == bytes && reads > 20 && pair.a.bytes(local) == pattern(5000), "{frames} frames");
    }
}
