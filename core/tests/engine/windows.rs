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
