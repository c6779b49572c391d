//! A request that outlives its region does not reach the memory, even if that is registered again.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::verbs::{Cause, Status};

use super::{Check, RC};
use crate::end::Object;
use crate::ends::Side::{Far, Near};
use crate::protocol::Call;
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] =
    &[Check::new("deregister-under-send", RC, under_send), Check::new("deregister-under-receive", RC, under_receive)];

/// The new region is likely to get the old one's place in the device's tables.
fn register_again(rig: &mut Rig) -> Verdict {
    let pd = rig.handles().pd;
    rig.ends.near.handles.mr = rig.ends.near.register(rig.ends.device, pd, Access::LOCAL_WRITE)??;
    Ok(())
}

/// The send waits for a receive. It fails, unless the device has already fetched its bytes.
fn under_send(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.send(Near, 1, slot(0))?;
    rig.expect_silence(&[Near])?;
    rig.ends.tell(Near, Call::Deregister)?;
    register_again(rig)?;
    rig.ends.tell(Near, Call::Fill(rig.pattern(Near, 1), rig.window))?;
    rig.receive(Far, 2, slot(1))?;
    if rig.expect_status(Near, 1, &[Status::LocalProtection, Status::Success])?.status == Status::LocalProtection {
        return rig.expect_state(Near, &[QpState::Error]);
    }
    rig.expect_received(Far, 2, SHORT, None)?;
    rig.expect_memory(Far, rig.delivery(Far, slot(1), slot(0).offset))
}

/// The receive fails, or the device keeps the region for it.
fn under_receive(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Near, 1, slot(0))?;
    match rig.destroy(Object::Mr(rig.handles().mr)) {
        Err(error) if matches!(error.cause(), Cause::RegionBusy) => {
            rig.send(Far, 2, slot(1))?;
            rig.expect_received(Near, 1, SHORT, None)?;
            return rig.expect_memory(Near, rig.delivery(Near, slot(0), slot(1).offset));
        }
        outcome => outcome?,
    }
    register_again(rig)?;
    rig.send(Far, 2, slot(1))?;
    let completion = rig.next(Near, 1)?;
    rig.expect_memory(Near, [])?;
    rig.check_status(Near, &completion, 1, &[Status::LocalProtection])?;
    rig.expect_status(Far, 2, &[Status::RemoteOperation]).map(drop)
}
