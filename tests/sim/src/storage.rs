//! Shows that a device with no objects has all its storage again, by using all of it.

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::types::{Mtu, Psn, QKey, Qpn, RnrTimer, Transport};
use verbcore_core::verbs::{
    Capabilities, Completion, Cq, Device, Features, Payload, Pd, PostError, QpSpec, RecvRequest, Result, SendRequest,
    SrqSpec,
};

use crate::memory::Guarded;
use crate::violation::Verdict;

/// A NIC has room for millions. Making this many of each is still quick.
pub(crate) const MOST: u32 = 256;

/// `path` is any that the device accepts. `wait` gives the device time to flush, or returns false if it has had enough.
pub(crate) fn check_all_free(
    device: &mut dyn Device,
    path: &Path,
    wait: impl FnMut(&mut dyn Device) -> bool,
) -> Verdict {
    use_everything(device, path, wait)
        .map_err(|violation| violation!("storage is not free, though no object is left: {violation}"))
}

/// The transports that a device has.
pub(crate) fn transports(can: Capabilities) -> impl Iterator<Item = Transport> {
    [Transport::Rc, Transport::Uc, Transport::Ud].into_iter().filter(move |transport| can.supports(*transport))
}

/// `limit` objects, which the capability `name` promises.
fn make<T>(name: &str, limit: u32, mut create: impl FnMut() -> Result<T>) -> Verdict<Vec<T>> {
    let explain = |count, error| violation!("{name} promises {limit}, and only {count} could be created: {error}");
    (0..limit.min(MOST)).map(|count| create().map_err(|error| explain(count, error))).collect()
}

/// All queues of a kind may draw on one total, so it makes no more of them than the deepest has slots.
fn use_everything(device: &mut dyn Device, path: &Path, wait: impl FnMut(&mut dyn Device) -> bool) -> Verdict {
    let can = device.info().capabilities;
    let if_it_has = |feature, count| if can.features.contains(feature) { count } else { 0 };
    let cqs = can.max_cqs.min(can.max_cq_depth);
    make("max_pds", can.max_pds, || device.create_pd())?.into_iter().try_for_each(|pd| device.destroy_pd(pd))?;
    make("max_cqs", cqs, || device.create_cq(1))?.into_iter().try_for_each(|cq| device.destroy_cq(cq))?;
    if can.max_pds == 0 {
        return Ok(());
    }
    let pd = device.create_pd()?;
    let regions = make("max_regions", can.max_regions, || Ok(Guarded::register(device, pd, &[0], Access::empty())?))?;
    regions.into_iter().try_for_each(|region| region.release(device).map(drop))?;
    let ahs = make("max_ahs", if_it_has(Features::UD, can.max_ahs), || device.create_ah(pd, path))?;
    ahs.into_iter().try_for_each(|ah| device.destroy_ah(ah))?;
    let srqs = if_it_has(Features::SRQ, can.max_srqs.min(can.max_queue_depth));
    make("max_srqs", srqs, || device.create_srq(&SrqSpec::new(pd, 1)))?
        .into_iter()
        .try_for_each(|srq| device.destroy_srq(srq))?;

    let qps = can.max_qps.min(can.max_queue_depth);
    if let Some(transport) = transports(can).next().filter(|_| cqs > 0 && qps > 0) {
        let cq = device.create_cq(can.max_cq_depth.min(2 * MOST))?;
        let qps = make("max_qps", qps, || device.create_qp(&qp_spec(&can, transport, pd, cq, 1)))?;
        for qp in qps.iter().filter(|_| transport == Transport::Rc) {
            let (peer, depth) = (Qpn::new(2), can.max_dest_rd_atomic);
            device.modify_qp(*qp, &QpAttrs::init(path.port, 0, Access::empty()))?;
            device.modify_qp(*qp, &QpAttrs::rtr_rc(*path, Mtu::B256, peer, Psn::new(0), depth, RnrTimer::default()))?;
        }
        qps.into_iter().try_for_each(|qp| device.destroy_qp(qp))?;
        let depth = can.max_queue_depth.min(can.max_cq_depth / 2).min(MOST);
        let spec = qp_spec(&can, transport, pd, cq, depth);
        if depth > 0 && can.features.contains(Features::EMPTY_MESSAGES) {
            fill_queues(device, path, &spec, Payload::EMPTY, wait)?;
        } else if depth > 0 && can.max_regions.min(can.max_sges).min(can.max_message) > 0 {
            let region = Guarded::register(device, pd, &[0], Access::LOCAL_WRITE)?;
            fill_queues(device, path, &spec, region.mr.slice(0, 1).into(), wait)?;
            region.release(device)?;
        }
        device.destroy_cq(cq)?;
    }
    Ok(device.destroy_pd(pd)?)
}

fn qp_spec(can: &Capabilities, transport: Transport, pd: Pd, cq: Cq, depth: u32) -> QpSpec {
    let mut spec = QpSpec::new(transport, pd, cq, depth);
    (spec.max_send_sges, spec.max_recv_sges) = (can.max_sges.min(1), can.max_sges.min(1));
    spec
}

/// Creating a queue only reserves its slots. A lost slot shows when the queue is filled.
fn fill_queues(
    device: &mut dyn Device,
    path: &Path,
    spec: &QpSpec,
    payload: Payload<'_>,
    mut wait: impl FnMut(&mut dyn Device) -> bool,
) -> Verdict {
    let (qp, depth) = (device.create_qp(spec)?, spec.send_depth as usize);
    let (init, sends) = match spec.transport {
        Transport::Ud => (QpAttrs::init_ud(path.port, 0, QKey(1)), 0),
        _ => (QpAttrs::init(path.port, 0, Access::empty()), depth),
    };
    let explain = |PostError { posted, error }| violation!("a queue of depth {depth} took {posted} requests: {error}");
    device.modify_qp(qp, &init)?;
    device.post_recv(qp, &vec![RecvRequest::new(0, payload); depth]).map_err(explain)?;
    device.modify_qp(qp, &QpAttrs::to(QpState::Error))?;
    device.post_send(qp, &vec![SendRequest::send(0, payload); sends]).map_err(explain)?;
    let (posted, mut batch) = (depth + sends, vec![Completion::default(); depth + sends + 1]);
    let mut flushed = device.poll_cq(spec.send_cq, &mut batch)?;
    while flushed < posted && wait(device) {
        flushed += device.poll_cq(spec.send_cq, &mut batch)?;
    }
    ensure!(flushed == posted, "{flushed} of {posted} requests were flushed in ERR");
    Ok(device.destroy_qp(qp)?)
}
