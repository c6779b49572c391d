//! Ports, and the lives of objects.

use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::{PortNumber, PortState};
use verbcore_core::verbs::{Features, QpSpec, RecvRequest};

use super::{Check, DEVICE};
use crate::end::{Handles, Object, poll_one};
use crate::expect::expect_refusal;
use crate::rig::{DEPTH, Rig};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("port", DEVICE, port),
    Check::new("region", DEVICE, region),
    Check::new("region-rights", DEVICE, region_rights).needs(Features::WRITE),
    Check::new("objects-in-use", DEVICE, in_use),
    Check::new("stale-handles", DEVICE, stale_handles),
];

fn port(rig: &mut Rig) -> Verdict {
    let (number, source) = (rig.ends.near.port, rig.ends.near.source);
    let device = rig.device();
    let (port, ports) = (device.port(number)?, device.info().ports);
    ensure!(port.state == PortState::Active, "expected an active port, got {:?}", port.state);
    ensure!(number.0 <= ports, "expected a count of ports that includes port {number}, got {ports}");
    let slots = port.gid_slots;
    ensure!(u16::from(source.index) < slots, "expected a GID table that has slot {}, got {slots} slots", source.index);
    let found = device.gid(number, source.index)?.map(|entry| entry.slot);
    ensure!(found == Some(source), "expected {source:?} in the GID table, got {found:?}");
    for absent in [0, ports.wrapping_add(1)].map(PortNumber) {
        expect_refusal(device.port(absent), format_args!("a query of port {absent}"))?;
        expect_refusal(device.gid(absent, 0), format_args!("a GID of port {absent}"))?;
    }
    Ok(())
}

fn region(rig: &mut Rig) -> Verdict {
    rig.open()?;
    let (mr, access, least) = (rig.handles().mr, rig.near.setup.region_access, rig.largest_window as usize);
    let device = rig.device();
    let info = device.region(mr)?;
    ensure!(info.access == access, "expected the rights {access}, got {}", info.access);
    ensure!(info.length >= least, "expected a region of at least {least} bytes, got {}", info.length);
    let (written, mut read) = (*b"last", [0; 4]);
    device.write_region(mr, info.length - 4, &written)?;
    for offset in [info.length - 3, usize::MAX - 1] {
        expect_refusal(device.write_region(mr, offset, &[0; 4]), format_args!("a copy in at offset {offset}"))?;
        expect_refusal(device.read_region(mr, offset, &mut read), format_args!("a copy out at offset {offset}"))?;
    }
    device.read_region(mr, info.length - 4, &mut read)?;
    ensure!(read == written, "expected {written:x?} in the region's last bytes, found {read:x?}");
    Ok(())
}

fn region_rights(rig: &mut Rig) -> Verdict {
    let pd = rig.create(|device| device.create_pd(), Object::Pd)??;
    let registered = rig.ends.near.register(rig.ends.device, pd, Access::REMOTE_WRITE)?;
    expect_refusal(registered, format_args!("REMOTE_WRITE without LOCAL_WRITE"))
}

fn in_use(rig: &mut Rig) -> Verdict {
    rig.open()?;
    let Handles { pd, send_cq, qp, .. } = rig.handles();
    expect_refusal(rig.destroy(Object::Cq(send_cq)), format_args!("destroying a queue pair's completion queue"))?;
    expect_refusal(rig.destroy(Object::Pd(pd)), format_args!("destroying a queue pair's domain"))?;
    rig.destroy(Object::Qp(qp))?;
    expect_refusal(rig.destroy(Object::Pd(pd)), format_args!("destroying a region's domain"))
}

/// The objects are made again first, so that a handle which is only a slot number names one.
fn stale_handles(rig: &mut Rig) -> Verdict {
    rig.open()?;
    let old = rig.handles();
    rig.connect()?;
    let (new, transport, device) = (rig.handles(), rig.transport, rig.device());
    let stale = |refused: bool, call: &str| -> Verdict {
        ensure!(refused, "expected a refusal of {call} with a stale handle, but the call succeeded");
        Ok(())
    };
    stale(device.query_qp(old.qp).is_err(), "query_qp")?;
    stale(device.modify_qp(old.qp, &QpAttrs::to(QpState::Error)).is_err(), "modify_qp")?;
    stale(device.post_recv(old.qp, &[RecvRequest::new(1, new.mr.slice(0, 8))]).is_err(), "post_recv")?;
    stale(device.region(old.mr).is_err(), "region")?;
    stale(device.write_region(old.mr, 0, &[0]).is_err(), "write_region")?;
    stale(poll_one(device, old.send_cq).is_err(), "poll_cq")?;
    for (pd, cq) in [(old.pd, new.send_cq), (new.pd, old.send_cq)] {
        let spec = QpSpec::new(transport, pd, cq, DEPTH);
        stale(rig.create(|device| device.create_qp(&spec), Object::Qp)?.is_err(), "create_qp")?;
    }
    for object in [Object::Qp(old.qp), Object::Cq(old.send_cq), Object::Mr(old.mr), Object::Pd(old.pd)] {
        expect_refusal(rig.destroy(object), format_args!("destroying {object:?} twice"))?;
    }
    rig.expect_working()
}
