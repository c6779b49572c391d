//! Copies between regions, borrowed regions, and addresses that the program chooses.

use verbcore_core::qp::Access;
use verbcore_core::verbs::{Cause, CompletionKind, Error, Features, RecvRequest, RegionFeatures, SendRequest};

use super::{Check, DEVICE, RC};
use crate::end::{IOVA, Object};
use crate::ends::Side::{Far, Near};
use crate::expect::expect_refusal;
use crate::protocol::Span;
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] = &[
    Check::new("region-copy", DEVICE, copy),
    Check::new("region-features", DEVICE, features),
    Check::new("region-borrow", DEVICE, borrow),
    Check::new("region-iova", RC, iova).needs(Features::READ),
];

/// Apart, and overlapping both ways.
fn copy(rig: &mut Rig) -> Verdict {
    const LENGTH: u32 = 5003;
    rig.open()?;
    let mr = rig.handles().mr;
    for (from, to) in [(3, 16_389), (16_384, 16), (100, 107), (107, 100)] {
        rig.refill()?;
        rig.device().copy_region(mr.slice(from as usize, LENGTH), mr, to as usize)?;
        let copied = (Span::new(to, LENGTH), Some(rig.pattern(Near, from)));
        rig.expect_memory(Near, [copied]).map_err(|stop| stop.during(format_args!("from {from} to {to}")))?;
    }
    rig.refill()?;
    let too_far = rig.device().region(mr)?.length - LENGTH as usize + 1;
    for (from, to) in [(0, too_far), (too_far, 0), (0, usize::MAX)] {
        let copied = rig.device().copy_region(mr.slice(from, LENGTH), mr, to);
        expect_refusal(copied, format_args!("a copy from offset {from} to offset {to}"))?;
    }
    rig.expect_memory(Near, [])
}

/// What the capabilities lack is refused, and the memory comes back.
fn features(rig: &mut Rig) -> Verdict {
    let (claimed, pd) = (rig.limits.region_features, rig.create(|device| device.create_pd(), Object::Pd)??);
    let registered = rig.ends.near.register_at_iova(rig.ends.device, pd, Access::LOCAL_WRITE)?;
    if claimed.contains(RegionFeatures::IOVA) {
        rig.destroy(Object::Mr(registered?))?;
    } else {
        expect_refusal(registered, format_args!("an iova, which the capabilities lack,"))?;
    }
    let mr = rig.ends.near.register(rig.ends.device, pd, Access::LOCAL_WRITE)??;
    let length = rig.device().region(mr)?.length;
    ensure!(length >= rig.window as usize, "expected all of the memory back, got {length} bytes");
    let returned = rig.device().borrow_region(mr).and_then(|borrowed| Ok(rig.device().return_region(borrowed)?));
    if claimed.contains(RegionFeatures::BORROW) {
        return Ok(returned?);
    }
    expect_refusal(returned, format_args!("borrowing, which the capabilities lack,"))
}

/// Fails unless the call was refused with `cause`.
fn expect_cause<T>(result: Result<T, impl Into<Error>>, cause: Cause, call: &str) -> Verdict {
    let found = result.err().map(|error| error.into().cause());
    ensure!(found == Some(cause), "expected {cause:?} from {call}, got {found:?}");
    Ok(())
}

/// Borrows the near region, and returns it at once.
fn try_borrowing(rig: &mut Rig) -> Result<(), Error> {
    let mr = rig.handles().mr;
    let borrowed = rig.device().borrow_region(mr)?;
    Ok(rig.device().return_region(borrowed)?)
}

fn borrow(rig: &mut Rig) -> Verdict {
    require!(rig.limits.region_features.contains(RegionFeatures::BORROW), "the near end lacks BORROW");
    rig.near.setup.region_access = Access::LOCAL_WRITE | Access::REMOTE_READ;
    rig.open()?;
    expect_refusal(try_borrowing(rig), format_args!("borrowing a region that a peer may read"))?;

    rig.near.setup.region_access = Access::LOCAL_WRITE;
    rig.connect()?;
    rig.receive(Near, 1, slot(0))?;
    expect_cause(try_borrowing(rig), Cause::RegionBusy, "borrowing under a receive")?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_sent(Far, 2)?;
    rig.expect_received(Near, 1, SHORT, None)?;

    // What has arrived is moved in place, and sent back.
    let mr = rig.handles().mr;
    let mut borrowed = rig.device().borrow_region(mr)?;
    let refusals = expect_borrowed(rig);
    let is_whole = borrowed.len() >= rig.window as usize;
    if is_whole {
        borrowed.copy_within(slot(0).offset as usize..slot(0).end() as usize, slot(2).offset as usize);
    }
    rig.device().return_region(borrowed).map_err(Error::from)?;
    refusals?;
    ensure!(is_whole, "expected to borrow all of the region");
    rig.receive(Far, 3, slot(3))?;
    rig.send(Near, 4, slot(2))?;
    rig.expect_sent(Near, 4)?;
    rig.expect_received(Far, 3, SHORT, None)?;
    let [header, _] = rig.delivery(Far, slot(3), 0);
    rig.expect_memory(Far, [header, (slot(3), Some(rig.pattern(Far, slot(1).offset)))])?;
    Ok(try_borrowing(rig)?)
}

/// Nothing else reaches the bytes of the near region.
fn expect_borrowed(rig: &mut Rig) -> Verdict {
    const CAUSE: Cause = Cause::RegionBorrowed;
    let (handles, range) = (rig.handles(), rig.local(0, SHORT));
    expect_cause(try_borrowing(rig), CAUSE, "borrowing twice")?;
    expect_cause(rig.destroy(Object::Mr(handles.mr)), CAUSE, "deregister")?;
    let device = rig.device();
    expect_cause(device.read_region(handles.mr, 0, &mut [0]), CAUSE, "read_region")?;
    expect_cause(device.write_region(handles.mr, 0, &[0]), CAUSE, "write_region")?;
    expect_cause(device.copy_region(range, handles.mr, 1000), CAUSE, "copy_region")?;
    expect_cause(device.post_recv(handles.qp, &[RecvRequest::new(8, range)]), CAUSE, "post_recv")?;
    expect_cause(device.post_send(handles.qp, &[handles.addressed(SendRequest::send(9, range))]), CAUSE, "post_send")
}

/// Both regions have one, so a READ uses it remotely and fills such a region locally.
fn iova(rig: &mut Rig) -> Verdict {
    for side in [Near, Far] {
        require!(rig.plan(side).takes_iova, "the {side} lacks IOVA");
    }
    (rig.near.setup.region_at_iova, rig.far.setup.region_at_iova) = (true, true);
    rig.connect()?;
    let address = rig.far.opened.region.address;
    ensure!(address >> 16 == IOVA >> 16, "expected the chosen iova, got the address {address:#x}");
    rig.post([SendRequest::read(1, rig.local(slot(0).offset, SHORT), rig.remote(slot(1).offset))])?;
    rig.expect_success(Near, 1, CompletionKind::Read)?;
    rig.expect_memory(Near, rig.delivery(Near, slot(0), slot(1).offset))?;
    rig.expect_working()
}
