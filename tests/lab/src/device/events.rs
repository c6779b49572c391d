//! Completion events, asynchronous events, and the descriptor that announces both.

use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::FdFlags;
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{PortState, Transport};
use verbcore::verbs::{Cause, Completion, Device, Event, Notify, Payload, SendRequest};

use super::rig::{Family, PORT, Rig};
use crate::guest::{self, INTERFACE, PATIENCE};

/// Long enough for an event that should not come.
const QUIET: Duration = Duration::from_millis(200);

pub fn run() -> Result<()> {
    let rig = &mut Rig::new(Family::V4)?;
    assert_eq!(rustix::io::fcntl_getfd(rig.device.descriptor())?, FdFlags::CLOEXEC);
    completions(rig)?;
    println!("completion events: ok");
    overrun(rig)?;
    drained(rig)?;
    port(rig)?;
    println!("asynchronous events: ok");
    Ok(())
}

fn wakes_within(rig: &Rig, time: Duration) -> Result<bool> {
    let mut descriptors = [PollFd::from_borrowed_fd(rig.device.descriptor(), PollFlags::IN)];
    Ok(rustix::event::poll(&mut descriptors, Some(&Timespec::try_from(time)?))? == 1)
}

fn completions(rig: &mut Rig) -> Result<()> {
    let (from, to) = rig.pair(Transport::Rc)?;
    rig.device.wake_on(to.cq)?;
    assert!(!wakes_within(rig, QUIET)?);
    rig.transfer(from, to, 1, 8)?;
    assert!(wakes_within(rig, PATIENCE)?);
    rig.device.collect_events()?;
    assert!(!wakes_within(rig, Duration::ZERO)?);
    assert_eq!(rig.device.poll_event()?, None);

    rig.device.arm_cq(to.cq, Notify::Any)?;
    rig.transfer(from, to, 2, 8)?;
    assert!(wakes_within(rig, PATIENCE)?);
    assert_eq!([rig.device.poll_event()?, rig.device.poll_event()?], [Some(Event::Completion(to.cq)), None]);

    rig.device.arm_cq(to.cq, Notify::Solicited)?;
    rig.transfer(from, to, 3, 8)?;
    assert!(!wakes_within(rig, QUIET)?);
    rig.receive(to, 2, 8)?;
    rig.run(from, SendRequest::send(1, Payload::EMPTY).solicited())?;
    rig.await_event(Event::Completion(to.cq))?;
    rig.success(to, 2)?;

    // An unread event neither blocks the destroy nor outlives it.
    rig.device.arm_cq(to.cq, Notify::Any)?;
    rig.transfer(from, to, 4, 8)?;
    assert!(wakes_within(rig, PATIENCE)?);
    rig.device.destroy_qp(to.qp)?;
    rig.device.destroy_cq(to.cq)?;
    assert_eq!(rig.device.poll_event()?, None);
    Ok(())
}

fn overrun(rig: &mut Rig) -> Result<()> {
    let tiny = rig.device.create_cq(1)?;
    let (far, near) = rig.pair_with(Transport::Rc, |spec| spec.send_cq = tiny)?;
    rig.device.post_send(near.qp, &[SendRequest::write(1, near.mr.slice(0, 8), far.remote); 8])?;
    assert!(wakes_within(rig, PATIENCE)?);
    rig.await_event(Event::CqOverrun(tiny))?;
    rig.device.destroy_qp(near.qp)?;
    assert_eq!(rig.device.poll_cq(tiny, &mut [Completion::default(); 8]).unwrap_err().cause(), Cause::CqOverrun);
    Ok(rig.device.destroy_cq(tiny)?)
}

fn drained(rig: &mut Rig) -> Result<()> {
    let (near, far) = rig.pair(Transport::Rc)?;
    let mut drain = QpAttrs::to(QpState::Sqd);
    drain.notify_drained = Some(true);
    rig.device.modify_qp(near.qp, &drain)?;
    rig.await_event(Event::Drained(near.qp))?;
    rig.device.modify_qp(near.qp, &QpAttrs::to(QpState::Rts))?;
    rig.transfer(near, far, 1, 8)
}

fn port(rig: &mut Rig) -> Result<()> {
    guest::ip(&format!("address add 203.0.113.9/24 dev {INTERFACE}"))?;
    rig.await_event(Event::GidChanged(PORT))?;
    guest::ip(&format!("address del 203.0.113.9/24 dev {INTERFACE}"))?;

    // Otherwise the link would lose its IPv6 address, which later checks need.
    std::fs::write(format!("/proc/sys/net/ipv6/conf/{INTERFACE}/keep_addr_on_down"), "1")?;
    guest::ip(&format!("link set {INTERFACE} down"))?;
    rig.await_event(Event::PortDown(PORT))?;
    assert_eq!(rig.device.port(PORT)?.state, PortState::Down);
    assert_eq!(rig.device.create_ah(rig.pd, &rig.path).unwrap_err().cause(), Cause::PortDown(PORT));
    guest::ip(&format!("link set {INTERFACE} up"))?;
    rig.await_event(Event::PortUp(PORT))?;
    guest::eventually("the IPv6 address", || Ok(Rig::new(Family::V6).ok().map(drop)))
}
