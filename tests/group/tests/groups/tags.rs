//! Sends and receives with tags, and receives from any rank.

use verbcore::group::{Cause, DataType, Tag};
use verbcore_group_tests::on_ranks;

use crate::collectives::each_shape;
use crate::endings::cause_of;

/// The last exceeds a stream's window.
const LENGTHS: [usize; 4] = [0, 5, 700_000, 5 << 20];

fn message(rank: usize, tag: usize) -> Vec<u8> {
    [rank as u8, tag as u8, 7].repeat(LENGTHS[tag].div_ceil(3))[..LENGTHS[tag]].to_vec()
}

#[test]
fn receives_take_their_own_tags_in_any_order_and_one_tag_stays_in_order() {
    each_shape(&[4], |group| {
        // On a ring the messages are forwarded.
        let (rank, peer) = (group.rank(), (group.rank() + 2) % 4);
        let sends = [(3, rank), (2, rank), (1, rank), (0, rank), (3, 9), (1, 9)];
        let sends = sends.map(|(tag, mark)| group.start_send(DataType::U8, message(mark, tag), peer, Tag(tag as u32)));
        for (tag, mark) in [(0, peer), (1, peer), (1, 9), (2, peer), (3, peer), (3, 9)] {
            let receive = group.start_receive(DataType::U8, vec![0; LENGTHS[tag]], Some(peer), Tag(tag as u32));
            assert!(receive.unwrap().wait().unwrap() == message(mark, tag), "tag {tag}");
        }
        sends.into_iter().for_each(|send| drop(send.unwrap().wait().unwrap()));
        group.barrier().unwrap();
    });
}

#[test]
fn receives_from_any_rank_take_each_send_once_and_leave_those_that_another_waits_for() {
    each_shape(&[5], |group| {
        let rank = group.rank();
        if rank == 0 {
            let mut receive = |from| group.start_receive(DataType::U8, vec![0; LENGTHS[2]], from, Tag(2)).unwrap();
            let mut receives = [None, None, None, Some(3)].map(&mut receive);
            group.barrier().unwrap();
            assert!(receives.iter_mut().all(|it| it.wait_for(std::time::Duration::MAX).unwrap()));
            let mut sources = receives.map(|it| (it.source().unwrap().unwrap(), it.wait().unwrap()));
            assert!(sources.iter().all(|(source, bytes)| *bytes == message(*source, 2)) && sources[3].0 == 3);
            sources.sort();
            assert_eq!(sources.map(|(source, _)| source), [1, 2, 3, 4]);
            (1..5).for_each(|from| group.receive(&mut [0u8], from).unwrap());
        } else {
            group.barrier().unwrap();
            // It is in the way.
            let first = group.start_send(DataType::U8, [1], 0, Tag(0)).unwrap();
            group.start_send(DataType::U8, message(rank, 2), 0, Tag(2)).unwrap().wait().unwrap();
            first.wait().unwrap();
        }
        group.barrier().unwrap();
    });
}

#[test]
fn a_receive_from_any_rank_checks_the_length() {
    on_ranks(
        2,
        |_, _| {},
        |group| {
            let mut group = group.unwrap();
            let started = match group.rank() {
                0 => group.start_receive(DataType::U8, vec![0; 3], None, Tag(1)),
                _ => group.start_send(DataType::U8, vec![0; 4], 0, Tag(1)),
            };
            assert!(matches!(cause_of(started.and_then(|it| it.wait()).map(drop)).1, Cause::Mismatch { .. }));
        },
    );
}
