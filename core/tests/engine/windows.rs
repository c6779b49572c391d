//! Memory windows. `b` binds them, and `a` uses their keys.

use crate::harness::*;

struct Window {
    mw: Mw,
    key: RemoteKey,
    region: Mr,
}

impl Window {
    /// On a region that has no remote rights itself.
    fn new(node: &mut Node, kind: WindowKind) -> Self {
        let (pd, mut spec) = (node.pd, RegionSpec::new(memory(vec![0; 2048]), Access::LOCAL_WRITE));
        spec.allows_windows = true;
        let (mw, key) = node.create_window(pd, kind).unwrap();
        Self { mw, key, region: node.register_with(pd, spec).unwrap() }
    }

    fn binding(&self, tag: u8, offset: usize, length: usize) -> Operation {
        let (window, region, access) = (self.mw, self.region, Access::REMOTE_WRITE);
        Operation::BindWindow { window, tag, region, offset, length, access, is_zero_based: true }
    }

    fn at(&self, tag: u8, address: u64) -> RemoteAddress {
        RemoteAddress { address, key: self.key.with_tag(tag) }
    }
}

fn only_status(node: &mut Node) -> Status {
    let [(_, status)] = node.outcomes()[..] else { panic!("there is not one completion") };
    status
}

fn run_local(node: &mut Node, operation: Operation) -> Status {
    assert_silent(node.start(SendRequest::new(9, operation, Payload::EMPTY)));
    only_status(node)
}

fn status_of(a: &mut Node, b: &mut Node, request: SendRequest<'_>) -> Status {
    a.post(request);
    exchange(a, b);
    only_status(a)
}

fn bound(kind: WindowKind) -> (Node, Node, Window) {
    let (a, mut b) = pair();
    let window = Window::new(&mut b, kind);
    assert_eq!(run_local(&mut b, window.binding(1, 1000, 600)), Status::Success);
    (a, b, window)
}

#[test]
fn a_window_grants_its_range_its_rights_and_its_key_alone() {
    for kind in [WindowKind::One, WindowKind::Two] {
        let (mut a, mut b, window) = bound(kind);
        let (write, mut landed) = (SendRequest::write(1, a.at(0, 600), window.at(1, 0)), [0; 602]);
        assert_eq!(status_of(&mut a, &mut b, write), Status::Success);
        b.read_region(window.region, 999, &mut landed).unwrap();
        assert_eq!(landed[..], [&[0], &a.original[..600], &[0]].concat());
        assert_eq!(cause(b.deregister(window.region)), Cause::InUse(ObjectKind::Mr));
        b.destroy_window(window.mw).unwrap();
        b.deregister(window.region).unwrap();
        assert_eq!(status_of(&mut a, &mut b, write), Status::RemoteAccess);

        for (tag, address, reads) in [(1, 1, false), (2, 0, false), (1, 0, true)] {
            let (mut a, mut b, window) = bound(kind);
            let operation = if reads { Operation::Read } else { Operation::Write }(window.at(tag, address));
            let request = SendRequest::new(1, operation, a.at(0, 600));
            assert_eq!(status_of(&mut a, &mut b, request), Status::RemoteAccess, "{kind:?}, {operation:?}");
        }
    }
}

#[test]
fn only_a_window_of_type_1_works_on_another_queue_pair_or_can_be_bound_again() {
    for (kind, write_status, bind_status) in [
        (WindowKind::One, Status::Success, Status::Success),
        (WindowKind::Two, Status::RemoteAccess, Status::WindowBind),
    ] {
        let (mut a, mut b, window) = bound(kind);
        [&mut a, &mut b].into_iter().for_each(|node| _ = node.switch_to_new_qp(|_| ()));
        Setup::default().connect(&mut a, &mut b);
        let write = SendRequest::write(1, a.at(0, 8), window.at(1, 0));
        assert_eq!(status_of(&mut a, &mut b, write), write_status);

        let (_, mut b, window) = bound(kind);
        assert_eq!(run_local(&mut b, window.binding(2, 0, 8)), bind_status);
    }
}

#[test]
fn a_binding_must_lie_in_a_region_that_allows_it() {
    let (mut a, mut b) = pair();
    let window = Window::new(&mut b, WindowKind::One);
    assert_eq!(run_local(&mut b, window.binding(1, 2000, 49)), Status::WindowBind);
    let window = Window { region: a.mr, ..Window::new(&mut a, WindowKind::One) };
    assert_eq!(run_local(&mut a, window.binding(1, 0, 8)), Status::WindowBind);
}

#[test]
fn either_side_can_invalidate_a_window_of_type_2() {
    for send_length in [None, Some(8), Some(3 * MTU)] {
        let (mut a, mut b, window) = bound(WindowKind::Two);
        let key = window.key.with_tag(1);
        if let Some(length) = send_length {
            b.receive(5, 0, 1024);
            let send = SendRequest::new(1, Operation::SendAndInvalidate(key), a.at(0, length));
            assert_eq!(status_of(&mut a, &mut b, send), Status::Success);
            let Completion { kind, immediate, length: received, .. } = b.completion();
            assert_eq!((kind, immediate, received), (CompletionKind::RecvInvalidate, Some(key.0), length));
        } else {
            assert_eq!(run_local(&mut b, Operation::InvalidateWindow(key)), Status::Success);
        }
        let write = SendRequest::write(2, a.at(0, 8), window.at(1, 0));
        assert_eq!(status_of(&mut a, &mut b, write), Status::RemoteAccess);
    }
}

#[test]
fn a_binding_keeps_its_place_among_requests_that_are_sent_again() {
    let (mut a, mut b) = pair();
    let window = Window::new(&mut b, WindowKind::Two);
    b.post(SendRequest::write(1, b.at(0, 8), a.remote(0)));
    b.post(SendRequest::new(2, window.binding(1, 0, 8), Payload::EMPTY));
    b.post(SendRequest::write(3, b.at(8, 8), a.remote(8)));
    assert_eq!((b.output().len(), b.successes()), (1, vec![]));
    let answers = a.feed(&b.wait());
    assert_eq!((b.feed(&answers).len(), b.successes()), (1, vec![1, 2]));
    let answers = a.feed(&b.wait());
    assert_silent(b.feed(&answers));
    assert_eq!((b.successes(), a.bytes(0, 16)), (vec![3], b.bytes(0, 16)));
}

fn changed(binding: Operation, access: Access, is_zero_based: bool) -> Operation {
    let Operation::BindWindow { window, tag, region, offset, length, .. } = binding else { unreachable!() };
    Operation::BindWindow { window, tag, region, offset, length, access, is_zero_based }
}

#[test]
fn a_window_may_use_its_regions_addresses() {
    let (mut a, mut b) = pair();
    let window = Window::new(&mut b, WindowKind::One);
    b.write_region(window.region, 1003, b"here").unwrap();
    assert_eq!(run_local(&mut b, changed(window.binding(1, 1000, 8), Access::REMOTE_READ, false)), Status::Success);
    let start = b.region(window.region).unwrap().remote.address;
    for (offset, status) in [(1003, Status::Success), (999, Status::RemoteAccess)] {
        let read = SendRequest::read(1, a.at(0, 4), window.at(1, start + offset));
        assert_eq!((status_of(&mut a, &mut b, read), a.bytes(0, 4)), (status, b"here".to_vec()));
    }
}

#[test]
fn a_window_that_writes_needs_a_region_that_the_device_may_write() {
    for access in [Access::REMOTE_READ, Access::REMOTE_WRITE, Access::REMOTE_ATOMIC] {
        let (mut a, _) = pair();
        let (pd, mut spec) = (a.pd, RegionSpec::new(memory(vec![0; 8]), Access::empty()));
        spec.allows_windows = true;
        let window = Window { region: a.register_with(pd, spec).unwrap(), ..Window::new(&mut a, WindowKind::One) };
        let status = run_local(&mut a, changed(window.binding(1, 0, 8), access, true));
        assert_eq!(status == Status::Success, access == Access::REMOTE_READ);
    }
}

#[test]
fn an_empty_binding_unbinds_a_window_of_type_1_and_is_refused_for_type_2() {
    let (_, mut b, window) = bound(WindowKind::One);
    assert_eq!(run_local(&mut b, window.binding(2, 0, 0)), Status::Success);
    b.deregister(window.region).unwrap();
    let window = Window::new(&mut b, WindowKind::Two);
    assert_eq!(run_local(&mut b, window.binding(1, 0, 0)), Status::WindowBind);
}

#[test]
fn a_window_and_its_region_stay_in_the_domain_of_their_queue_pair() {
    for is_window_foreign in [false, true] {
        let (mut a, _) = pair();
        let own = Window::new(&mut a, WindowKind::One);
        a.pd = a.create_pd().unwrap();
        let (pd, foreign) = (a.pd, Window::new(&mut a, WindowKind::One));
        let mixed = if is_window_foreign {
            Window { region: own.region, ..foreign }
        } else {
            Window { region: foreign.region, ..own }
        };
        assert_eq!(run_local(&mut a, mixed.binding(1, 0, 8)), Status::WindowBind);
        a.deregister(foreign.region).unwrap();
        assert_eq!(cause(a.destroy_pd(pd)), Cause::InUse(ObjectKind::Pd));
        a.destroy_window(foreign.mw).unwrap();
        a.destroy_pd(pd).unwrap();
    }
}

#[test]
fn only_type_2_is_invalidated_and_by_a_peer_only_through_the_queue_pair_that_bound_it() {
    let (_, mut b, window) = bound(WindowKind::One);
    assert_eq!(run_local(&mut b, Operation::InvalidateWindow(window.key.with_tag(1))), Status::WindowBind);

    let (mut a, mut b, window) = bound(WindowKind::Two);
    Setup::default().connect_another(&mut a, &mut b);
    b.receive(5, 0, 0);
    let send = SendRequest::new(1, Operation::SendAndInvalidate(window.key.with_tag(1)), Payload::EMPTY);
    assert_eq!(status_of(&mut a, &mut b, send), Status::RemoteAccess);
    assert_eq!(cause(b.deregister(window.region)), Cause::InUse(ObjectKind::Mr));
}

#[test]
fn two_windows_have_keys_of_their_own_and_their_regions_cannot_be_borrowed() {
    let (mut a, mut b, first) = bound(WindowKind::One);
    let second = Window::new(&mut b, WindowKind::Two);
    assert_eq!(run_local(&mut b, second.binding(1, 0, 8)), Status::Success);
    for (window, offset) in [(&first, 1000), (&second, 0)] {
        let write = SendRequest::write(1, a.at(offset, 8), window.at(1, 0));
        assert_eq!(status_of(&mut a, &mut b, write), Status::Success);
        assert_eq!(b.view_region(window.region, offset, 8).unwrap(), a.bytes(offset, 8));
        assert!(b.borrow_region(window.region).is_err());
    }
}
