//! Shows that a device with no objects has all its storage again, by using all of it.

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::types::{Mtu, PortNumber, Psn, QKey, Qpn, RnrTimer, Transport};
use verbcore_core::verbs::{
    Capabilities, Completion, Cq, Device, Payload, Pd, QpSpec, RecvRequest, Result, SendRequest, SrqSpec,
};

use crate::memory::Guarded;
use crate::violation::Verdict;

/// A NIC has room for millions. Making this many of each is still quick.
const MOST: u32 = 256;

/// `path` is any that the device accepts.
pub(crate) fn check_all_free(device: &mut dyn Device, path: &Path) -> Verdict {
    use_everything(device, path).map_err(|violation| violation!("storage is not free again: {violation}"))
}

fn make<T>(limit: u32, mut create: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..limit.min(MOST)).map(|_| create()).collect()
}

fn use_everything(device: &mut dyn Device, path: &Path) -> Verdict {
    let can = device.info().capabilities;
    make(can.max_pds, || device.create_pd())?.into_iter().try_for_each(|pd| device.destroy_pd(pd))?;
    make(can.max_cqs, || device.create_cq(1))?.into_iter().try_for_each(|cq| device.destroy_cq(cq))?;
    let (pd, cq) = (device.create_pd()?, device.create_cq(can.max_cq_depth.min(2 * MOST))?);
    let regions = make(can.max_regions, || Ok(Guarded::register(device, pd, &[0], Access::empty())?))?;
    regions.into_iter().try_for_each(|region| region.release(device).map(drop))?;
    make(can.max_ahs, || device.create_ah(pd, path))?.into_iter().try_for_each(|ah| device.destroy_ah(ah))?;
    let srqs = make(can.max_srqs, || device.create_srq(&SrqSpec::new(pd, 1)))?;
    srqs.into_iter().try_for_each(|srq| device.destroy_srq(srq))?;

    let mut transports = [Transport::Rc, Transport::Uc, Transport::Ud].into_iter();
    if let Some(transport) = transports.find(|transport| can.supports(*transport)) {
        let qps = make(can.max_qps, || device.create_qp(&QpSpec::new(transport, pd, cq, 1)))?;
        for qp in qps.iter().filter(|_| transport == Transport::Rc) {
            let (peer, depth) = (Qpn::new(2), can.max_dest_rd_atomic);
            device.modify_qp(*qp, &QpAttrs::init(path.port, 0, Access::empty()))?;
            device.modify_qp(*qp, &QpAttrs::rtr_rc(*path, Mtu::B256, peer, Psn::new(0), depth, RnrTimer::default()))?;
        }
        qps.into_iter().try_for_each(|qp| device.destroy_qp(qp))?;
        fill_queues(device, &can, transport, pd, cq)?;
    }
    device.destroy_cq(cq)?;
    Ok(device.destroy_pd(pd)?)
}

/// Creating a queue only reserves its slots. A lost slot shows when the queue is filled.
fn fill_queues(device: &mut dyn Device, can: &Capabilities, transport: Transport, pd: Pd, cq: Cq) -> Verdict {
    let depth = can.max_queue_depth.min(can.max_cq_depth / 2).min(MOST);
    let qp = device.create_qp(&QpSpec::new(transport, pd, cq, depth))?;
    let (init, sends) = match transport {
        Transport::Ud => (QpAttrs::init_ud(PortNumber::FIRST, 0, QKey(1)), 0),
        _ => (QpAttrs::init(PortNumber::FIRST, 0, Access::empty()), depth as usize),
    };
    device.modify_qp(qp, &init)?;
    device.post_recv(qp, &vec![RecvRequest::new(0, Payload::EMPTY); depth as usize])?;
    device.modify_qp(qp, &QpAttrs::to(QpState::Error))?;
    device.post_send(qp, &vec![SendRequest::send(0, Payload::EMPTY); sends])?;
    let posted = depth as usize + sends;
    let flushed = device.poll_cq(cq, &mut vec![Completion::default(); posted + 1])?;
    ensure!(flushed == posted, "{flushed} of {posted} requests were flushed");
    Ok(device.destroy_qp(qp)?)
}
