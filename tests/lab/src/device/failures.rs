//! Requests that fail, and calls that are refused.

use anyhow::Result;
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{RemoteAddress, RemoteKey, Transport};
use verbcore::verbs::{Cause, Device, ObjectKind, RecvRequest, SendRequest, Status};

use super::rig::{DEPTH, End, Family, REGION, Rig};
use crate::guest::{self, INTERFACE, eventually};

pub fn run() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let rig = &mut Rig::new(family)?;
        wrong_key(rig)?;
        short_receive(rig)?;
        absent_peer(rig)?;
        refusals(rig)?;
        println!("failures over {family:?}: ok");
    }
    unreachable_peer()
}

fn fails(rig: &mut Rig, end: End, request: SendRequest<'_>) -> Result<Status> {
    rig.device.post_send(end.qp, &[request])?;
    let completion = rig.next(end)?;
    assert_eq!((completion.id, completion.qpn), (request.id, end.qpn));
    Ok(completion.status)
}

fn wrong_key(rig: &mut Rig) -> Result<()> {
    let (near, far) = rig.pair(Transport::Rc)?;
    let wrong = RemoteAddress { key: RemoteKey(far.remote.key.0 ^ 1), ..far.remote };
    let write = SendRequest::write(1, near.mr.slice(0, 8), wrong).unsignalled();
    assert_eq!(fails(rig, near, write)?, Status::RemoteAccess);
    eventually("ERR", || Ok((rig.device.query_qp(near.qp)?.state == QpState::Error).then_some(())))?;
    assert_eq!(fails(rig, near, SendRequest::send(2, near.mr.slice(0, 8)))?, Status::Flushed);
    // The table must be asked about the state that the hardware has, and not the last that was set.
    let refused = rig.device.modify_qp(near.qp, &QpAttrs::to(QpState::Sqd)).unwrap_err();
    assert!(matches!(refused.cause(), Cause::Transition(step) if step.from == QpState::Error), "{refused}");
    Ok(())
}

fn short_receive(rig: &mut Rig) -> Result<()> {
    let (near, far) = rig.pair(Transport::Rc)?;
    rig.receive(far, 2, 10)?;
    let sent = fails(rig, near, SendRequest::send(1, near.mr.slice(0, 11)))?;
    assert!(matches!(sent, Status::RemoteInvalidRequest | Status::RemoteOperation), "{sent}");
    let received = rig.next(far)?;
    // Versions of Soft-RoCE differ here.
    assert!(matches!(received.status, Status::LocalLength | Status::LocalOperation), "{received:?}");
    assert_eq!(received.id, 2);
    Ok(())
}

fn absent_peer(rig: &mut Rig) -> Result<()> {
    let (near, _) = rig.pair(Transport::Rc)?;
    assert_eq!(fails(rig, near, SendRequest::send(1, near.mr.slice(0, 8)))?, Status::RnrRetryExceeded);
    let (near, far) = rig.pair(Transport::Rc)?;
    rig.device.destroy_qp(far.qp)?;
    assert_eq!(fails(rig, near, SendRequest::send(1, near.mr.slice(0, 8)))?, Status::RetryExceeded);
    Ok(())
}

fn refusals(rig: &mut Rig) -> Result<()> {
    let (end, _) = rig.pair(Transport::Rc)?;
    let device = &mut rig.device;
    let outside = device.post_send(end.qp, &[SendRequest::send(1, end.mr.slice(REGION - 1, 2))]).unwrap_err();
    assert!(matches!(outside.error.cause(), Cause::OutOfBounds(_)), "{outside}");
    let too_many = vec![RecvRequest::new(1, end.mr.slice(0, 8)); DEPTH as usize + 1];
    let full = device.post_recv(end.qp, &too_many).unwrap_err();
    assert_eq!((full.posted, full.error.cause()), (DEPTH as usize, Cause::QueueFull));
    assert_eq!(device.destroy_cq(end.cq).unwrap_err().cause(), Cause::InUse(ObjectKind::Cq));
    assert_eq!(device.deregister(end.mr).unwrap_err().cause(), Cause::RegionBusy);

    device.modify_qp(end.qp, &QpAttrs::to(QpState::Error))?;
    for _ in 0..DEPTH {
        assert_eq!(rig.next(end)?.status, Status::Flushed);
    }
    assert_eq!(rig.device.deregister(end.mr)?.len(), REGION);
    Ok(())
}

/// Nobody has the first address, and the second has no route.
fn unreachable_peer() -> Result<()> {
    // A dummy link resolves no neighbours, and would find everybody.
    let had_arp = has_arp()?;
    guest::ip(&format!("link set {INTERFACE} arp on"))?;
    for (family, peer) in [(Family::V4, "192.0.2.200"), (Family::V6, "2001:db8:1::1")] {
        let mut rig = Rig::new(family)?;
        rig.path.destination = peer.parse()?;
        let end = rig.end(Transport::Rc, |_| {})?;
        match rig.connect(end, end.qpn).map_err(anyhow::Error::downcast::<verbcore::verbs::Error>) {
            Err(Ok(error)) if error.cause() == Cause::Unreachable(rig.path.destination) => println!("{error}"),
            other => panic!("connecting to {peer} gave {other:?}"),
        }
        assert_eq!(rig.device.query_qp(end.qp)?.state, QpState::Init);
    }
    guest::ip(&format!("link set {INTERFACE} arp {}", if had_arp { "on" } else { "off" }))
}

fn has_arp() -> Result<bool> {
    let flags = std::fs::read_to_string(format!("/sys/class/net/{INTERFACE}/flags"))?;
    Ok(i32::from_str_radix(flags.trim().trim_start_matches("0x"), 16)? & libc::IFF_NOARP == 0)
}
