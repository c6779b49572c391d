//! From what the kernel has settled to a queue pair in RTS.

use verbcore_core::connect::{Agreement, Endpoint, establish, negotiate};
use verbcore_core::qp::{QpAttrs, QpState};
use verbcore_core::types::{GidSlot, Psn};
use verbcore_core::verbs::{self, Cause};
use verbcore_linux::cm::{Depths, Offer};

use super::{Call, RdmaManager, explain};
use crate::cm::ConnectionId;
use crate::{ConnectOptions, Device, Qp, Result, Transport};

fn mistake(cure: &'static str) -> crate::Error {
    verbs::Error::new("connect a queue pair", Cause::Invalid(cure)).into()
}

impl RdmaManager {
    pub(super) fn check_qp(&self, qp: Qp) -> Result<()> {
        let info = self.context.query_qp(qp)?;
        if info.spec.transport != Transport::Rc || !matches!(info.state, QpState::Reset | QpState::Init) {
            return Err(mistake("a connection manager needs one that is RC, and in RESET or INIT"));
        }
        Ok(())
    }

    /// All but its address and its PSN, which the kernel chooses.
    fn describe(&self, id: ConnectionId, qp: Qp, options: &ConnectOptions) -> Result<Endpoint> {
        let device = self.kernel.binding(id).map_err(explain)?.device;
        let (_, port) = device
            .filter(|(name, _)| *name == self.context.info().name)
            .ok_or_else(|| mistake("the route to the peer uses another device; open a manager towards that peer"))?;
        Ok(Endpoint::describe(&self.context, qp, port, GidSlot::default(), Psn::default(), options)?)
    }

    pub(super) fn offer<'a>(
        &self,
        qp: Qp,
        depths: Depths,
        data: &'a [u8],
        options: &ConnectOptions,
    ) -> Result<Offer<'a>> {
        let (info, ConnectOptions { retry_count, rnr_retry, .. }) = (self.context.query_qp(qp)?, *options);
        Ok(Offer { qpn: info.qpn, shared_receives: info.spec.srq.is_some(), depths, retry_count, rnr_retry, data })
    }

    pub(super) fn send_request(&mut self, id: ConnectionId, call: &Call) -> Result<()> {
        let local = self.describe(id, call.qp, &call.options)?;
        if self.is_iwarp {
            // The kernel takes it on from here, before we hear of the answer.
            self.context.modify_qp(call.qp, &QpAttrs::init(local.port, 0, call.options.access))?;
        }
        let depths = Depths { own: local.max_rd_atomic, peer: local.max_dest_rd_atomic };
        self.kernel.connect(id, &self.offer(call.qp, depths, &call.data, &call.options)?).map_err(explain)
    }

    /// `allowed` is what the peer's message said.
    pub(super) fn set_up(
        &mut self,
        id: ConnectionId,
        qp: Qp,
        allowed: Depths,
        options: &ConnectOptions,
    ) -> Result<Agreement> {
        let mut local = self.describe(id, qp, options)?;
        let mut peer = local;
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
            agreement
        };
        establish(&mut self.context, qp, &agreement, options)?;
        Ok(agreement)
    }
}
