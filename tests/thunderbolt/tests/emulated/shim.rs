//! Plain verbs on the shim. What would break a rule is refused before the driver hears of it.

use std::time::Duration;

use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{PortNumber, Psn};
use verbcore::verbs::{Cause, Event, Memory, Payload, Result};
use verbcore::*;
use verbcore_emulator::{Profile, World};

use crate::support::*;

struct End {
    device: Context,
    pd: Pd,
    cq: Cq,
    mr: Mr,
    qp: Qp,
}

impl End {
    fn new(world: &World, mac: usize) -> Self {
        let mut device = Context::open(&on_mac(world, mac)).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(64).unwrap());
        let mr = device.register(pd, allocate(1 << 20).unwrap(), Access::LOCAL_WRITE).unwrap();
        let qp = device.create_qp(&QpSpec::new(Transport::Uc, pd, cq, 8)).unwrap();
        Self { device, pd, cq, mr, qp }
    }

    fn endpoint(&self) -> Endpoint {
        let source = self.device.gid(PortNumber::FIRST, 1).unwrap().unwrap().slot;
        Endpoint::describe(&self.device, self.qp, PortNumber::FIRST, source, Psn::new(7), &Default::default()).unwrap()
    }

    fn connect(&mut self, own: &Endpoint, peer: &Endpoint) -> Result<()> {
        establish(&mut self.device, self.qp, &negotiate(own, peer)?, &Default::default())
    }

    fn post(&mut self, request: SendRequest<'_>) -> Result<()> {
        Ok(self.device.post_send(self.qp, &[request])?)
    }

    fn receive(&mut self, id: u64, length: u32) -> Result<()> {
        Ok(self.device.post_recv(self.qp, &[RecvRequest::new(id, self.mr.slice(0, length))])?)
    }

    fn next(&mut self) -> (u64, Status) {
        let mut found = [Completion::default()];
        assert_eq!(self.device.wait(self.cq, &mut found, PATIENCE).unwrap(), 1);
        (found[0].id, found[0].status)
    }
}

fn connected(world: &World, between: impl FnOnce()) -> (End, End) {
    let (mut a, mut b) = (End::new(world, 0), End::new(world, 1));
    let (own, peer) = (a.endpoint(), b.endpoint());
    between();
    a.connect(&own, &peer).and(b.connect(&peer, &own)).unwrap();
    (a, b)
}

#[test]
fn a_gid_that_moves_just_before_rtr_is_found_again() {
    let world = World::mesh(Profile::MacOs26_2, 2);
    let (mut a, mut b) = connected(&world, || world.cables()[0].ends[0].move_gid(1, 5));
    b.receive(2, 4096).and(a.post(SendRequest::send(1, a.mr.slice(0, 9)))).unwrap();
    assert_eq!(b.next(), (2, Status::Success));
    assert_eq!(a.device.query_qp(a.qp).unwrap().settings.path.source.index, 5);
}

/// This release makes the shim give the driver remote rights, which must not count.
#[test]
fn a_region_is_borrowed_unless_a_receive_waits_for_rts() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let mut a = End::new(&world, 0);
    a.device.modify_qp(a.qp, &QpAttrs::init(PortNumber::FIRST, 0, Access::empty())).unwrap();
    let mut clone = a.device.clone();
    let refused = clone.with_region(a.mr, |bytes| (bytes.len(), a.receive(1, 9).unwrap_err().cause()));
    assert_eq!(refused, Ok((1 << 20, Cause::RegionBorrowed)));
    a.receive(1, 9).unwrap();
    assert_eq!(a.device.borrow_region(a.mr).unwrap_err().cause(), Cause::RegionBusy);
}

#[test]
fn requests_that_thunderbolt_mishandles_are_refused() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut a, _b) = connected(&world, || {});
    let one = a.mr.slice(0, 8);
    assert_says(a.post(SendRequest::write(1, one, RemoteAddress::default())), "use SEND");
    assert_says(a.post(SendRequest::send(1, one).with_immediate(5)), "immediate data");
    assert_says(a.post(SendRequest::send(1, Payload::EMPTY)), "empty messages");
    assert_says(a.post(SendRequest::send(1, Payload::Inline(b"x"))), "inline data");
    assert_says(a.post(SendRequest::send(1, &[one; 2])), "may be at most 1");
    assert_says(a.device.create_qp(&QpSpec::new(Transport::Rc, a.pd, a.cq, 8)), "use UC, or a channel");
    assert_says(a.device.create_qp(&QpSpec::new(Transport::Uc, a.pd, a.cq, 4096)), "may be at most 4095");
}

#[test]
fn a_depth_counts_frames() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut a, _b) = connected(&world, || {});
    assert_says(a.receive(1, 8 * 4096 + 1), "4 KiB frames");
    a.receive(1, 6 * 4096 + 1).and(a.receive(2, 1)).unwrap();
    assert_eq!(a.receive(3, 1).unwrap_err().cause(), Cause::QueueFull);
    assert_eq!(a.device.deregister(a.mr).unwrap_err().cause(), Cause::RegionBusy);
}

#[test]
#[allow(unsafe_code)]
fn a_region_that_is_unaligned_crosses_4_gib_or_is_the_101st_is_refused() {
    let world = World::mesh(Profile::MacOs27, 2);
    let End { mut device, pd, .. } = End::new(&world, 0);
    let mut register = |memory| device.register(pd, memory, Access::LOCAL_WRITE);
    assert_says(register(Memory::from(&mut vec![0; 99].leak()[1..])), "multiple of 16 KiB");

    // Its pages are never touched.
    let whole = allocate((4 << 30) + (32 << 10)).unwrap();
    let start = whole.as_ptr().addr().get();
    let before = (start + 1).next_multiple_of(1 << 32) - (16 << 10) - start;
    // SAFETY: both parts lie in `whole`, which is used in no other way and outlives them.
    let part = |length| unsafe { Memory::from_raw(whole.as_ptr().add(before), length, None) };
    assert_says(register(part((16 << 10) + 1)), "multiple of 4 GiB");
    register(part(16 << 10)).unwrap();

    (2..100).for_each(|_| _ = register(allocate(1).unwrap()).unwrap());
    assert_says(register(allocate(1).unwrap()), "the port's 100 memory regions");
    drop(device);
}

#[test]
fn a_large_region_is_left_to_the_driver_whose_refusal_is_not_blamed_on_their_count() {
    let register = |profile, length| {
        let world = World::mesh(profile, 2);
        let End { mut device, pd, .. } = End::new(&world, 0);
        device.register(pd, allocate(length).unwrap(), Access::LOCAL_WRITE).map_err(|refused| refused.error)
    };
    register(Profile::MacOs26_3, 64 << 20).and(register(Profile::MacOs27, 16_384_000)).unwrap();
    assert_says(register(Profile::MacOs27, 16_384_001), "may be at most 16384000");
}

#[test]
fn a_failed_completion_with_a_bad_id_fails_the_queue_pair() {
    let world = World::mesh(Profile::MacOs27, 2);
    let (mut a, mut b) = connected(&world, || {});
    (5..8).try_for_each(|id| b.receive(id, 4096)).and(a.post(SendRequest::send(1, a.mr.slice(0, 8192)))).unwrap();
    assert_eq!([b.next(), b.next(), b.next()], [(5, Status::LocalLength), (6, Status::Flushed), (7, Status::Flushed)]);
    assert_eq!(b.device.query_qp(b.qp).unwrap().state, QpState::Error);
}

#[test]
fn err_destroys_the_drivers_queue_pair_and_teardown_leaves_nothing() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut a, mut b) = connected(&world, || {});
    a.receive(1, 4096).and(b.receive(2, 4096)).and(a.device.modify_qp(a.qp, &QpAttrs::to(QpState::Error))).unwrap();
    assert_eq!((a.next(), world.cables()[0].ends[0].usage().qps), ((1, Status::Flushed), 0));
    drop((a, b));
    let left = world.cables()[0].ends.each_ref().map(|end| end.usage()).map(|it| (it.qps, it.cqs, it.regions));
    assert_eq!(left, [(0, 0, 0); 2]);
}

#[test]
fn a_failed_rtr_is_explained_and_never_repeated() {
    let world = World::mesh(Profile::MacOs26_3, 3);
    // Mac 2 is not on this port's cable.
    let (mut a, stranger) = (End::new(&world, 0), End::new(&world, 2));
    let (own, peer) = (a.endpoint(), stranger.endpoint());
    let error = a.connect(&own, &peer).unwrap_err();
    assert_eq!((error.cause(), error.os_error()), (Cause::Unreachable(peer.source.gid), Some(60)));
    assert_says(a.connect(&own, &peer), "destroy it, and create a new one");
}

#[test]
fn a_program_that_was_idle_does_not_post_on_a_pulled_cable() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut a, _b) = connected(&world, || {});
    world.crash_on_post_after_pull();
    world.cables()[0].pull();
    std::thread::sleep(Duration::from_millis(20));
    a.receive(1, 4096).unwrap();
    assert_eq!(a.next(), (1, Status::Flushed));
    assert_eq!(a.device.wait_event(PATIENCE).unwrap(), Some(Event::PortDown(PortNumber::FIRST)));
}

#[test]
fn held_receives_are_not_posted_on_a_cable_that_was_pulled_after_rtr() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut a, b) = connected(&world, || {});
    let settings = a.device.query_qp(a.qp).unwrap().settings;
    a.qp = a.device.create_qp(&QpSpec::new(Transport::Uc, a.pd, a.cq, 8)).unwrap();
    let rtr = QpAttrs::rtr_uc(settings.path, settings.path_mtu, b.endpoint().qpn, Psn::new(7));
    for step in [QpAttrs::init(PortNumber::FIRST, 0, Access::empty()), rtr] {
        a.device.modify_qp(a.qp, &step).unwrap();
    }
    a.receive(1, 4096).unwrap();
    world.crash_on_post_after_pull();
    world.cables()[0].pull();
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(a.device.modify_qp(a.qp, &QpAttrs::rts(Psn::new(7))).unwrap_err().cause(), Cause::Unplugged);
    assert_eq!(a.next(), (1, Status::Flushed));
}
