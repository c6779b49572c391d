//! Every object and operation, with checked data.

use anyhow::Result;
use verbcore::qp::{Access, QpAttrs, QpState};
use verbcore::types::{LinkLayer, Mtu, PKey, PortState, QKey, Transport};
use verbcore::verbs::{
    CompletionKind, Destination, Device, Event, Features, Payload, RecvRequest, SendRequest, SrqSpec, UD_HEADER,
};

use super::rig::{DEPTH, End, Family, PORT, QKEY, REGION, Rig, pattern};
use crate::guest;

pub fn run() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let rig = &mut Rig::new(family)?;
        describes_itself(rig)?;
        for transport in [Transport::Rc, Transport::Uc] {
            let (one, other) = rig.pair(transport)?;
            sends(rig, one, other)?;
            writes(rig, one, other)?;
            long_lists(rig, one, other)?;
        }
        fetches(rig)?;
        datagrams(rig, family)?;
        shared_queue(rig)?;
        reset_and_destroy(rig)?;
        println!("operations over {family:?}: ok");
    }
    Ok(())
}

fn describes_itself(rig: &Rig) -> Result<()> {
    let (info, port) = (rig.device.info(), rig.device.port(PORT)?);
    assert_eq!((info.name.as_str(), info.ports), (guest::DEVICE, 1));
    assert_ne!(info.node_guid, 0);
    assert_eq!(info.capabilities.features, Features::all() - Features::MANAGEMENT_QP - Features::ANY_UDP_PORT);
    assert_eq!(info.capabilities.max_inline, 256);
    assert_eq!((port.state, port.link_layer, port.mtu), (PortState::Active, LinkLayer::Ethernet, Mtu::B4096));
    assert_eq!((rig.device.pkey(PORT, 0)?, rig.device.pkey(PORT, port.pkey_slots)?), (Some(PKey::DEFAULT), None));
    Ok(())
}

fn sends(rig: &mut Rig, from: End, to: End) -> Result<()> {
    for (seed, length) in (1..).zip([0, 1, 4096, 4097, 50_001]) {
        rig.transfer(from, to, seed, length)?;
    }

    rig.receive(to, 3, 64)?;
    rig.run(from, SendRequest::send(4, Payload::Inline(b"not registered")).with_immediate(0x0102_0304))?;
    let received = rig.success(to, 3)?;
    assert_eq!(
        (received.kind, received.immediate, received.source_qpn),
        (CompletionKind::Recv, Some(0x0102_0304), None)
    );
    assert_eq!(rig.bytes(to, 0, received.length as usize)?, b"not registered");

    rig.device.write_region(from.mr, 0, b"0123456789")?;
    rig.device.post_recv(to.qp, &[RecvRequest::new(5, &[to.mr.slice(101, 2), to.mr.slice(203, 9)])])?;
    rig.run(from, SendRequest::send(6, &[from.mr.slice(7, 3), from.mr.slice(5, 0), from.mr.slice(0, 4)]))?;
    assert_eq!(rig.success(to, 5)?.length, 7);
    assert_eq!([rig.bytes(to, 101, 2)?, rig.bytes(to, 203, 5)?].concat(), b"7890123");
    Ok(())
}

fn writes(rig: &mut Rig, from: End, to: End) -> Result<()> {
    let message = pattern(9, 20_000);
    rig.device.write_region(from.mr, 3, &message)?;
    rig.receive(to, 2, 0)?;
    rig.run(from, SendRequest::write(1, from.mr.slice(3, 10_000), to.remote.plus(5)))?;
    let rest = SendRequest::write(3, from.mr.slice(10_003, 10_000), to.remote.plus(10_005));
    rig.run(from, rest.with_immediate(77))?;
    let received = rig.success(to, 2)?;
    assert_eq!((received.kind, received.immediate, received.length), (CompletionKind::RecvWrite, Some(77), 10_000));
    assert_eq!(rig.bytes(to, 5, message.len())?, message);
    Ok(())
}

/// The lists are longer than a batch, and the second round needs the slots that the first has freed.
fn long_lists(rig: &mut Rig, from: End, to: End) -> Result<()> {
    for round in 0..2 {
        let message = pattern(round, DEPTH as usize);
        rig.device.write_region(from.mr, 0, &message)?;
        let ids = 0..u64::from(DEPTH);
        let receives: Vec<_> = ids.clone().map(|id| RecvRequest::new(id, to.mr.slice(id as usize, 1))).collect();
        let send = |id| SendRequest::send(id, from.mr.slice(id as usize, 1));
        let sends: Vec<_> =
            ids.clone().map(|id| if id + 1 < ids.end { send(id).unsignalled() } else { send(id) }).collect();
        rig.device.post_recv(to.qp, &receives)?;
        rig.device.post_send(from.qp, &sends)?;
        rig.success(from, ids.end - 1)?;
        ids.into_iter().try_for_each(|id| rig.success(to, id).map(drop))?;
        assert_eq!(rig.bytes(to, 0, message.len())?, message);
    }
    Ok(())
}

fn fetches(rig: &mut Rig) -> Result<()> {
    let (near, far) = rig.pair(Transport::Rc)?;
    let message = pattern(5, 30_000);
    rig.device.write_region(far.mr, 64, &message)?;
    let halves = [near.mr.slice(40_000, 10_000), near.mr.slice(100, 20_000)];
    assert_eq!(rig.run(near, SendRequest::read(1, &halves, far.remote.plus(64)))?.length, 30_000);
    assert_eq!([rig.bytes(near, 40_000, 10_000)?, rig.bytes(near, 100, 20_000)?].concat(), message);

    rig.device.write_region(far.mr, 8, &40u64.to_ne_bytes())?;
    let (old, counter) = (near.mr.slice(0, 8), far.remote.plus(8));
    for (request, found, left) in [
        (SendRequest::fetch_add(2, old, counter, 2), 40u64, 42u64),
        (SendRequest::compare_swap(3, old, counter, 41, 7), 42, 42),
        (SendRequest::compare_swap(4, old, counter, 42, 1 << 40).fenced(), 42, 1 << 40),
    ] {
        rig.run(near, request)?;
        assert_eq!(rig.bytes(near, 0, 8)?, found.to_ne_bytes());
        assert_eq!(rig.bytes(far, 8, 8)?, left.to_ne_bytes());
    }
    Ok(())
}

fn datagrams(rig: &mut Rig, family: Family) -> Result<()> {
    let (from, to) = rig.pair(Transport::Ud)?;
    let ah = rig.device.create_ah(rig.pd, &rig.path)?;
    let senders_own = QKey(1 << 31);
    for (seed, qkey) in [(1, QKEY), (2, senders_own)] {
        let message = pattern(seed, 4096);
        rig.device.write_region(from.mr, 0, &message)?;
        rig.receive(to, 2, 4096 + UD_HEADER)?;
        let send = SendRequest::send(1, from.mr.slice(0, 4096)).with_immediate(9);
        rig.run(from, send.to(Destination { ah, qpn: to.qpn, qkey }))?;
        let received = rig.success(to, 2)?;
        assert_eq!(
            (received.length, received.immediate, received.source_qpn),
            (4096 + UD_HEADER, Some(9), Some(from.qpn))
        );
        assert_eq!(rig.bytes(to, UD_HEADER as usize, 4096)?, message);
    }
    let address = rig.path.destination.octets();
    match family {
        Family::V4 => assert_eq!(rig.bytes(to, 36, 4)?, address[12..]),
        Family::V6 => assert_eq!(rig.bytes(to, 24, 16)?, address),
    }
    Ok(rig.device.destroy_ah(ah)?)
}

fn shared_queue(rig: &mut Rig) -> Result<()> {
    let srq = rig.device.create_srq(&SrqSpec::new(rig.pd, 4))?;
    let (first, first_peer) = rig.pair_with(Transport::Rc, |spec| spec.srq = Some(srq))?;
    let (second, second_peer) = rig.pair_with(Transport::Rc, |spec| spec.srq = Some(srq))?;
    let receives = [0, 1, 2, 3].map(|id| RecvRequest::new(id, first_peer.mr.slice(id as usize, 1)));
    rig.device.post_srq_recv(srq, &receives)?;
    rig.device.arm_srq(srq, 2)?;
    for (id, (from, to)) in (0..).zip([(first, first_peer), (second, second_peer), (first, first_peer)]) {
        assert_eq!(rig.device.poll_event()?, None);
        rig.run(from, SendRequest::send(9, Payload::Inline(&[b'a' + id])))?;
        assert_eq!(rig.success(to, id.into())?.source_qpn, None);
    }
    rig.await_event(Event::SrqLimit(srq))?;
    assert_eq!(rig.bytes(first_peer, 0, 3)?, b"abc");
    rig.device.destroy_qp(first_peer.qp)?;
    rig.device.destroy_qp(second_peer.qp)?;
    rig.device.destroy_srq(srq)?;
    assert_eq!(rig.device.deregister(first_peer.mr)?.as_slice()[..3], *b"abc");
    Ok(())
}

fn reset_and_destroy(rig: &mut Rig) -> Result<()> {
    let shared_pd = std::mem::replace(&mut rig.pd, rig.device.create_pd()?);
    let (one, other) = rig.pair(Transport::Rc)?;
    rig.transfer(one, other, 1, 100)?;
    rig.receive(other, 99, 100)?;
    for (end, peer) in [(one, other), (other, one)] {
        rig.device.modify_qp(end.qp, &QpAttrs::to(QpState::Reset))?;
        rig.device.modify_qp(end.qp, &QpAttrs::init(PORT, 0, Access::all()))?;
        rig.connect(end, peer.qpn)?;
        assert_eq!(rig.device.query_qp(end.qp)?.state, QpState::Rts);
    }
    rig.transfer(one, other, 2, 100)?;
    for end in [one, other] {
        rig.device.destroy_qp(end.qp)?;
        rig.device.destroy_cq(end.cq)?;
        let memory = rig.device.deregister(end.mr)?;
        assert_eq!((memory.len(), &memory.as_slice()[..100]), (REGION, &pattern(2, 100)[..]));
    }
    Ok(rig.device.destroy_pd(std::mem::replace(&mut rig.pd, shared_pd))?)
}
