//! A link that shares its driver and its addresses with another stack.

use crate::harness::*;

fn shared() -> Host {
    let mut host = Host::new(1);
    host.driver().passed_on = Some(Vec::new());
    host
}

fn passed_on(host: &mut Host) -> Vec<Vec<u8>> {
    host.driver().passed_on.replace(Vec::new()).unwrap()
}

#[test]
fn it_learns_from_a_question_and_leaves_the_answer_to_the_other_stack() {
    for address in FAMILIES {
        let (mut board, mut peer) = (shared(), Host::new(2));
        peer.post(address(1), 0);
        let question = peer.output();
        assert_eq!((board.feed(&question[0]), passed_on(&mut board)), (vec![], question));
        board.post(address(2), 0);
        assert!(is_roce(&board.output()[0]));
    }
}

#[test]
fn it_finds_its_own_neighbours_and_keeps_only_roce() {
    for address in FAMILIES {
        let (mut board, mut peer) = (shared(), Host::new(2));
        board.post(address(2), 1);
        let frames = run(&mut [&mut board, &mut peer], ms(1));
        peer.post(address(1), 2);
        run(&mut [&mut board, &mut peer], ms(1));
        assert_eq!((peer.labels(), board.labels()), (vec![1], vec![2]));
        // The peer's answer.
        assert_eq!(passed_on(&mut board), [frames[1].1.clone()]);
    }
}

#[test]
fn whatever_else_comes_is_passed_on_unchanged_and_uncounted() {
    let (mut board, mut peer) = (shared(), Host::new(2));
    board.post(v4(2), 0);
    run(&mut [&mut board, &mut peer], ms(1));
    peer.post(v4(1), 0);
    let roce = peer.output().remove(0);
    let changed = |at: usize| [&roce[..at], &[roce[at] ^ 1], &roce[at + 1..]].concat();
    passed_on(&mut board);

    // Another MAC address, EtherType, IP protocol and UDP port, a damaged header, and a cut frame.
    let others = [changed(5), changed(13), changed(23), changed(37), changed(25), roce[..9].to_vec()];
    board.driver().inbox.extend(others.clone());
    assert_eq!(board.device.progress(board.now), Some(board.now));
    assert_eq!((passed_on(&mut board), board.counters()), (others.to_vec(), EthernetCounters::default()));

    board.device.set_addresses(&[], None).unwrap();
    board.feed(&roce);
    assert_eq!((passed_on(&mut board), board.labels()), (vec![roce], vec![]));
}
