//! What the emulator does to a program that breaks no rule.

use verbcore_emulator::abi::*;
use verbcore_emulator::{Profile, World};

use crate::raw::{Mac, connect, out};

fn two(profile: Profile) -> (World, Mac, Mac, [usize; 2]) {
    let world = World::mesh(profile, 2);
    let (a, b) = (Mac::open(&world, 0), Mac::open(&world, 1));
    let qps = connect(&a, &b);
    (world, a, b, qps)
}

#[test]
fn the_inline_functions_are_not_exported() {
    let mac = Mac::bare(&World::mesh(Profile::MacOs27, 2), 0);
    let found = ["ibv_post_send", "ibv_post_recv", "ibv_poll_cq", "ibv_req_notify_cq", "_ibv_query_gid_ex"];
    assert_eq!(found.map(|name| mac.find(name).is_some()), [false, false, false, false, true]);
}

#[test]
fn a_send_waits_for_its_receive() {
    let (world, a, b, [qp, far]) = two(Profile::MacOs26_2);
    a.send(qp, 100).unwrap();
    assert_eq!((a.poll(), world.cables()[0].ends[0].usage().early_sends), (Ok(vec![]), 1));
    b.receive(far, 4096).unwrap();
    assert_eq!((a.poll(), b.poll()), (Ok(vec![(1, 0, 100)]), Ok(vec![(2, 0, 100)])));
}

#[test]
fn each_profile_treats_two_frames_in_its_own_way() {
    let outcomes = Profile::ALL.map(|profile| {
        let (_world, a, b, [qp, far]) = two(profile);
        b.receive(far, 8192).and(a.send(qp, 8000)).unwrap();
        b.poll().unwrap().into_iter().map(|(id, status, length)| (id == 2, status, length)).collect::<Vec<_>>()
    });
    assert_eq!(outcomes, [vec![], vec![(true, 0, 8000)], vec![(false, LOC_LEN_ERR, 4096)]]);
}

#[test]
fn only_a_query_gives_the_depth() {
    let (_world, a, ..) = two(Profile::MacOs26_3);
    let (mut init, mut attr) = (InitAttr::default(), QpAttr::default());
    let qp = a.create_qp(|asked| init = *asked).unwrap();
    a.create("ibv_create_qp", &[a.pd, out(&mut init)]).unwrap();
    a.call("ibv_query_qp", &[qp, out(&mut attr), CAP_MASK as usize, out(&mut InitAttr::default())]).unwrap();
    assert!(attr.cap.send_wr == 1023 && init.cap.send_wr > 1023);
}

#[test]
fn a_pulled_cable_is_silent_and_has_no_domain() {
    let (world, a, b, [qp, far]) = two(Profile::MacOs27);
    world.cables()[0].pull();
    b.receive(far, 1).and(a.send(qp, 1)).unwrap();
    assert_eq!((a.poll(), b.poll()), (Ok(vec![]), Ok(vec![])));
    assert_eq!(a.rtr(a.qp(), b.gid(1), 1, 0), Err(ETIMEDOUT));

    let world = World::mesh(Profile::MacOs27, 2);
    world.cables()[0].pull();
    let mac = Mac::bare(&world, 0);
    assert_eq!(mac.create("ibv_alloc_pd", &[mac.context]), Err(0));
}

#[test]
fn reordering_lets_one_queue_overtake_another() {
    let is_in_step = |reorders: bool| {
        let (world, a, b, [qp, far]) = two(Profile::MacOs26_3);
        reorders.then(|| world.reorder_completions());
        let mut ids = (0..100).flat_map(|_| {
            b.receive(far, 1).and(a.receive(qp, 1)).and(a.send(qp, 1)).and(b.send(far, 1)).unwrap();
            a.poll().unwrap().into_iter().map(|(id, ..)| id)
        });
        [1, 2].repeat(100).into_iter().all(|id| ids.next() == Some(id))
    };
    assert_eq!([false, true].map(is_in_step), [true, false]);
}
