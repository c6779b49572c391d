//! From what the kernel has settled to a queue pair in RTS.

use verbcore_core::connect::{Agreement, Endpoint, establish, negotiate};
use verbcore_core::qp::{QpAttrs, QpState};
use verbcore_core::types::{GidSlot, Psn};
use verbcore_core::verbs::{self, Cause};
use verbcore_linux::cm::{Depths, Offer};

use super::{Call, RdmaManager, explain};
use crate::cm::ConnectionId;
use crate::cm::protocol::Proposal;
use crate::{ConnectOptions, Device, Qp, Result, Transport};

fn mistake(cure: &'static str) -> crate::Error {
    verbs::Error::new("connect a queue pair", Cause::Invalid(cure)).into()
}

pub(super) fn check(device: &dyn Device, qp: Qp) -> Result<()> {
    let info = device.query_qp(qp)?;
    if info.spec.transport != Transport::Rc || !matches!(info.state, QpState::Reset | QpState::Init) {
        return Err(mistake("a connection manager needs one that is RC, and in RESET or INIT"));
    }
    Ok(())
}

pub(super) fn offer<'a>(device: &dyn Device, own: Proposal<'a>, depths: Depths) -> Result<Offer<'a>> {
    let (info, data, ConnectOptions { retry_count, rnr_retry, .. }) =
        (device.query_qp(own.qp)?, own.data, *own.options);
    Ok(Offer { qpn: info.qpn, shared_receives: info.spec.srq.is_some(), depths, retry_count, rnr_retry, data })
}

impl RdmaManager {
    /// All but its address and its PSN, which the kernel chooses.
    fn describe(&self, device: &dyn Device, id: ConnectionId, qp: Qp, options: &ConnectOptions) -> Result<Endpoint> {
        let bound = self.kernel.binding(id).map_err(explain)?.device;
        let (_, port) = bound
            .filter(|(name, _)| *name == self.device)
            .ok_or_else(|| mistake("the route to the peer uses another device; open a manager towards that peer"))?;
        Ok(Endpoint::describe(device, qp, port, GidSlot::default(), Psn::default(), options)?)
    }

    pub(super) fn send_request(&mut self, device: &mut dyn Device, id: ConnectionId, call: &Call) -> Result<()> {
        let local = self.describe(device, id, call.qp, &call.options)?;
        if self.is_iwarp {
            // The kernel takes it on from here, before we hear of the answer.
            device.modify_qp(call.qp, &QpAttrs::init(local.port, 0, call.options.access))?;
        }
        let depths = Depths { own: local.max_rd_atomic, peer: local.max_dest_rd_atomic };
        let own = Proposal { qp: call.qp, data: &call.data, options: &call.options };
        self.kernel.connect(id, &offer(device, own, depths)?).map_err(explain)
    }

    /// `allowed` is what the peer's message said.
    pub(super) fn set_up(
        &mut self,
        device: &mut dyn Device,
        id: ConnectionId,
        qp: Qp,
        allowed: Depths,
        options: &ConnectOptions,
    ) -> Result<Agreement> {
        let mut local = self.describe(device, id, qp, options)?;
        let (mut peer, mut options) = (local, *options);
        (peer.max_dest_rd_atomic, peer.max_rd_atomic) = (allowed.own, allowed.peer);
        let agreement = if self.is_iwarp {
            // There is no path, and the peer's queue pair has no number. Some drivers tell no depths.
            peer.qpn = Default::default();
            if allowed == Depths::default() {
                (peer.max_dest_rd_atomic, peer.max_rd_atomic) = (local.max_rd_atomic, local.max_dest_rd_atomic);
            }
            negotiate(&local, &peer)?
        } else {
            let route = self.kernel.route(id).map_err(explain)?;
            // The REQ has already named the MTU, and nothing can lower it.
            (local.source, local.psn, local.mtu) = (route.source, route.psn, route.mtu);
            (peer.source.gid, peer.psn, peer.mtu) = (route.destination, route.peer_psn, route.mtu);
            (peer.qpn, peer.lid) = (route.peer_qpn, route.lid);
            let mut agreement = negotiate(&local, &peer)?;
            (agreement.service_level, agreement.pkey_index) = (route.service_level, Some(route.pkey_index));
            // A site puts rdma_cm's connections into its lossless class this way.
            if options.traffic_class == 0 {
                options.traffic_class = route.traffic_class;
            }
            agreement
        };
        establish(device, qp, &agreement, &options)?;
        Ok(agreement)
    }
}
