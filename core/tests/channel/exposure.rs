//! What a peer can READ.

use crate::harness::*;

const LENGTH: usize = 5000;

/// `b` reads on `qp`, past its channel.
fn read(pair: &mut Pair, qp: Qp, remote: RemoteAddress) -> Status {
    let (place, mut done) = (pair.b.register(vec![0; 8]), [Completion::default()]);
    pair.b.application_runs = false;
    pair.b.device.post_send(qp, &[SendRequest::read(7, place.mr.slice(0, 8), remote)]).unwrap();
    pair.until(|pair| pair.b.device.poll_cq(pair.b.cq, &mut done).unwrap() == 1 && done[0].id == 7);
    assert_eq!(pair.b.bytes(place) == pattern(LENGTH)[..8], done[0].status == Status::Success);
    done[0].status
}

fn deliver(pair: &mut Pair, source: Buffer) {
    let target = pair.b.register(vec![0; LENGTH]);
    pair.a.send_from(source, 0).unwrap().unwrap();
    pair.settle();
    let (_, ticket) = ready(pair.b.receive_into(target));
    pair.until(|pair| pair.b.channel.is_done(ticket).unwrap());
    pair.settle();
    assert!(pair.b.bytes(target) == pattern(LENGTH));
}

#[test]
fn a_region_from_which_nothing_was_sent_refuses_its_own_key() {
    let mut pair = RC.pair();
    let [source, other] = [(); 2].map(|()| pair.a.register(pattern(LENGTH)));
    deliver(&mut pair, source);
    let (qp, remote) = (pair.b.qp, pair.a.device.region(other.mr).unwrap().remote);
    assert_eq!(read(&mut pair, qp, remote), Status::RemoteAccess);
}

#[test]
fn an_exposed_region_has_a_key_for_one_queue_pair_and_only_for_reads() {
    let mut pair = Setup { qps: 2, ..RC }.pair();
    let source = pair.a.register(pattern(LENGTH));
    let [ours, strangers] = [&mut pair.a, &mut pair.b]
        .map(|side| side.device.create_qp(&QpSpec::new(Transport::Rc, side.pd, side.cq, 1)).unwrap());
    connect((&mut pair.a.device, ours), (&mut pair.b.device, strangers));
    let (qp, remote) = (pair.b.qp, pair.a.device.expose(source.mr, pair.a.qp).unwrap());
    assert_eq!(pair.a.device.expose(source.mr, pair.a.qp), Ok(remote));
    assert_eq!(read(&mut pair, strangers, remote), Status::RemoteAccess);
    assert_eq!(read(&mut pair, qp, remote), Status::Success);

    let zeros = pair.b.register(vec![0; 8]);
    pair.b.device.post_send(qp, &[SendRequest::write(8, zeros.mr.slice(0, 8), remote)]).unwrap();
    pair.settle();
    assert!(pair.a.bytes(source) == pattern(LENGTH));
    assert_eq!(pair.b.device.query_qp(qp).unwrap().state, QpState::Error);
}

#[test]
fn a_region_that_cannot_be_exposed_is_copied() {
    let mut pair = Setup { qps: 2, ..RC }.pair();
    let elsewhere = pair.a.device.create_pd().unwrap();
    let mr = pair.a.device.register(elsewhere, memory(pattern(LENGTH)), Access::empty()).unwrap();
    assert_eq!(pair.a.device.expose(mr, pair.a.qp).unwrap_err().cause(), Cause::WrongDomain(ObjectKind::Mr));
    deliver(&mut pair, Buffer::new(mr, 0, LENGTH));
    assert!(pair.b.device.usage.reads.is_empty());
}
