//! Each of the emulator's rules is broken directly. What comes just short of a limit is taken.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use verbcore_emulator::abi::*;
use verbcore_emulator::{Profile, Rule, World};

use crate::raw::{Code, Mac, at, connect};
use crate::support::PATIENCE;

/// Takes `allowed` calls, and returns the outcome of the next.
fn one_more<T: std::fmt::Debug>(allowed: usize, mut call: impl FnMut() -> Result<T, i32>) -> Code {
    (0..allowed).for_each(|_| _ = call().unwrap());
    call().map(drop)
}

/// What the call that breaks the rule returned, and the number that it should.
fn break_rule(rule: Rule, world: &World, profile: Profile) -> Vec<(Code, i32)> {
    let (mut a, b) = (Mac::open(world, 0), Mac::open(world, 1));
    let [qp, far] = connect(&a, &b);
    let create = |change: fn(&mut InitAttr)| a.create_qp(change).map(drop);
    let send = |change: fn(&mut SendWr)| (a.post_send(qp, &[a.entry(1)], change), -EINVAL);
    let register = |start, length, access| (a.register(start, length, access).map(drop), EINVAL);
    match rule {
        Rule::LiveObjects => vec![(one_more(1, || a.call("ibv_destroy_qp", &[qp])), EINVAL), (a.send(qp, 1), -EINVAL)],
        Rule::OneContext => vec![(a.create("ibv_open_device", &[a.device]).map(drop), EINVAL)],
        Rule::OneDomain => vec![(a.create("ibv_alloc_pd", &[a.context]).map(drop), EINVAL)],
        Rule::QpLimit => vec![(one_more(if profile == Profile::MacOs27 { 2 } else { 9 }, || create(|_| {})), EBUSY)],
        Rule::CqLimit => vec![(one_more(10, || a.create_cq(1)), EBUSY)],
        Rule::RegionLimit => vec![(one_more(99, || a.register(a.start(), 1, 7)), -ENOMEM)],
        Rule::RegionAlignment => vec![register(a.start() + 4096, 1, 7)],
        Rule::RegionBoundary => {
            // No byte of these is touched.
            a.register((1 << 32) - PAGE, PAGE, 7).unwrap();
            vec![register((1 << 32) - PAGE, PAGE + 1, 7)]
        }
        Rule::RegionAccess => vec![register(a.start(), 1, 0), register(a.start(), 1, 15)],
        Rule::UcOnly => vec![
            (create(|init| init.qp_type = 2), EOPNOTSUPP),
            (create(|init| init.qp_type = 4), EOPNOTSUPP),
            (create(|init| init.srq = 8), EOPNOTSUPP),
        ],
        Rule::Depth => {
            create(|init| init.cap.send_wr = 4095).unwrap();
            vec![(create(|init| init.cap.send_wr = 4096), EINVAL), (a.create_cq(4097).map(drop), EINVAL)]
        }
        Rule::ExactSteps => {
            const TIMEOUT_MASK: i32 = 1 << 9;
            let qp = a.qp();
            let skipping = a.rts(qp, RTS_MASK);
            a.rtr(qp, b.gid(1), 1, 0).unwrap();
            vec![(skipping, EINVAL), (a.rts(qp, RTS_MASK | TIMEOUT_MASK), EINVAL)]
        }
        Rule::NoErrorState => vec![(a.modify(qp, QpAttr { qp_state: ERR, ..Default::default() }, 1), EINVAL)],
        Rule::OneRtr => {
            let qp = a.qp();
            assert_eq!(a.rtr(qp, [7; 2], 1, 0), Err(ETIMEDOUT));
            vec![(a.rtr(qp, b.gid(1), 1, 0), EINVAL)]
        }
        Rule::SourceSlot => {
            world.cables()[0].ends[0].move_gid(1, 2);
            vec![(a.rtr(a.qp(), b.gid(1), 1, 0), ENODATA)]
        }
        Rule::PeerGid => vec![(a.rtr(a.qp(), b.gid(5), 1, 0), EINVAL)],
        Rule::PostInRts => vec![(a.receive(a.qp(), 1), -EINVAL)],
        Rule::OneRequest => vec![(a.post_send(qp, &[a.entry(1)], |request| request.next = at(request)), -EINVAL)],
        Rule::OneEntry => {
            vec![(a.post_send(qp, &[a.entry(1); 2], |_| {}), -EINVAL), (create(|init| init.cap.recv_sge = 2), EINVAL)]
        }
        Rule::PlainSend => vec![send(|it| it.opcode = 0), send(|it| it.opcode = 3), send(|it| it.send_flags |= 8)],
        Rule::Signalled => vec![send(|request| request.send_flags = 0)],
        Rule::NotEmpty => vec![(a.send(qp, 0), -EINVAL), send(|request| request.num_sge = 0)],
        Rule::InsideRegion => vec![(a.send(qp, (1 << 20) + 1), -EINVAL)],
        // A depth of 256 became 1,023 frames.
        Rule::FrameCount => vec![(one_more(63, || a.receive(qp, 64 << 10)), -ENOMEM)],
        Rule::EqualFrames => [(1, 8192), (8192, 4096)]
            .into_iter()
            .map(|(sent, room)| {
                let [qp, far] = connect(&a, &b);
                b.receive(far, room).and(b.receive(far, room)).and(a.send(qp, sent)).unwrap();
                (Err(b.poll().unwrap()[0].1 as i32), LOC_LEN_ERR as i32)
            })
            .collect(),
        Rule::StableBytes => {
            b.receive(far, 1).and(a.send(qp, 1)).unwrap();
            a.memory.as_mut_slice()[0] = 9;
            // No call can be refused for it.
            vec![(Err(a.poll().unwrap().len() as i32), 1)]
        }
        Rule::CqOverflow => {
            a.cq = a.create_cq(1).unwrap();
            let [qp, far] = connect(&a, &b);
            (0..2).try_for_each(|_| b.receive(far, 1).and(a.send(qp, 1))).unwrap();
            vec![(a.poll().map(drop), -1)]
        }
        Rule::NoPostDuringChange => vec![(post_during_changes(&a, &b, [qp, far]), -EINVAL)],
        Rule::TeardownOrder => {
            a.receive(qp, 1).unwrap();
            let calls = [
                ("ibv_dereg_mr", a.mr),
                ("ibv_destroy_cq", a.cq),
                ("ibv_dealloc_pd", a.pd),
                ("ibv_close_device", a.context),
            ];
            let early = calls.map(|(name, object)| (a.call(name, &[object]), EBUSY));
            [("ibv_destroy_qp", qp)].iter().chain(&calls).for_each(|(name, object)| a.call(name, &[*object]).unwrap());
            early.into()
        }
        Rule::Unproven => vec![
            (a.create("ibv_create_comp_channel", &[a.context]).map(drop), EOPNOTSUPP),
            (Err(a.inline(104, &[a.cq]) as i32), EOPNOTSUPP),
        ],
        _ => panic!("no test breaks {rule:?}"),
    }
}

fn post_during_changes(a: &Mac, b: &Mac, [qp, far]: [usize; 2]) -> Code {
    let (is_over, start) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
                a.call("ibv_destroy_qp", &[a.create_qp(|_| {}).unwrap()]).unwrap();
            }
        });
        let post = || b.receive(far, 1).and_then(|()| a.send(qp, 1)).inspect(|()| _ = (a.poll(), b.poll()));
        let outcome = std::iter::repeat_with(post).take_while(|_| start.elapsed() < PATIENCE).find(Result::is_err);
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap_or(Ok(()))
    })
}

#[test]
fn each_broken_rule_is_refused_and_recorded() {
    for (&rule, profile) in Rule::ALL.iter().flat_map(|rule| Profile::ALL.map(|profile| (rule, profile))) {
        // Elsewhere no message has more than one frame.
        if rule == Rule::EqualFrames && profile != Profile::MacOs26_3 {
            continue;
        }
        let world = World::mesh(profile, 2);
        let outcomes = break_rule(rule, &world, profile);
        let broken: Vec<_> = world.take_violations().into_iter().map(|violation| violation.rule).collect();
        assert_eq!(broken, vec![rule; outcomes.len()], "{profile:?}");
        outcomes.into_iter().for_each(|(found, code)| assert_eq!(found, Err(code), "{rule:?} on {profile:?}"));
    }
}

#[test]
#[should_panic = "rules were broken"]
fn a_broken_rule_fails_a_test_that_did_not_look() {
    let world = World::mesh(Profile::MacOs27, 2);
    _ = Mac::bare(&world, 0).create_cq(0);
}
