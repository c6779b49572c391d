use std::collections::VecDeque;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{seeded, storage};
use crate::mem::{Arena, Fifo, Pool, Rows};

const NODES: u32 = 8;

#[test]
fn reservations_are_counted() {
    let mut bytes = storage(Pool::<u8>::footprint(NODES));
    let mut pool = Pool::<u8>::new(&mut Arena::new(&mut bytes), NODES);
    pool.reserve(3);
    pool.reserve(5);
    assert_eq!(pool.unreserved(), 0);
    pool.unreserve(3);
    assert_eq!(pool.unreserved(), 3);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn queues_share_every_node_and_keep_their_own_order(steps in vec((0..12, 0..3usize, any::<u64>()), 0..200)) {
        let mut bytes = storage(Pool::<u64>::footprint(NODES));
        let mut pool = Pool::new(&mut Arena::new(&mut bytes), NODES);
        let (mut queues, mut models) = <([Fifo; 3], [VecDeque<u64>; 3])>::default();
        let mut detached = Vec::new();
        for (operation, index, value) in steps {
            let used = detached.len() + models.iter().map(VecDeque::len).sum::<usize>();
            let (queue, model) = (&mut queues[index], &mut models[index]);
            match operation {
                0 => {
                    pool.clear(queue);
                    model.clear();
                }
                1 => detached.extend(pool.detach(queue).zip(model.pop_front())),
                2 | 3 if !detached.is_empty() => {
                    let (node, value) = detached.swap_remove(index % detached.len());
                    assert_eq!(pool.free(node), value);
                }
                4 if !model.is_empty() => (pool[queue.front().unwrap()], model[0]) = (value, value),
                6.. if used < NODES as usize => {
                    let node = pool.push(queue, value);
                    model.push_back(value);
                    assert_eq!((pool[node], pool.next(node)), (value, None));
                }
                _ => assert_eq!(pool.pop(queue), model.pop_front()),
            }
            for (queue, model) in queues.iter().zip(&models) {
                assert_eq!(queue.len() as usize, model.len());
                assert!(pool.iter(queue).map(|node| &pool[node]).eq(model));
            }
            assert!(detached.iter().all(|(node, value)| pool[*node] == *value));
        }
    }

    #[test]
    fn each_node_keeps_its_own_row(
        width in 0..4u32,
        steps in vec((0..NODES as usize, vec(any::<u16>(), 0..4)), 0..40),
    ) {
        let mut bytes = storage(Pool::<()>::footprint(NODES).and(Rows::<u16>::footprint(NODES, width)));
        let arena = &mut Arena::new(&mut bytes);
        let (mut pool, mut rows) = (Pool::new(arena, NODES), Rows::new(arena, NODES, width));
        let mut queue = Fifo::default();
        let mut model: Vec<_> = (0..NODES).map(|_| (pool.push(&mut queue, ()), None)).collect();
        for (index, mut values) in steps {
            values.truncate(width as usize);
            rows.set(model[index].0, &values);
            model[index].1 = Some(values);
            for (node, row) in &model {
                assert_eq!(row.as_ref().map(|row| rows.get(*node, row.len())), row.as_deref());
            }
        }
    }
}
