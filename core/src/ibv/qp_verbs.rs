//! Creates, modifies and destroys queue pairs.

use super::address::check_active;
use super::failure::{Call, Failure};
use super::objects::queue_of;
use super::pending::Pending;
use super::requests::Outstanding;
use super::tables::{QueuePair, Tables};
use super::{IbvDevice, Shim, sys};
use crate::qp::{self, AttrMask, QpAttrs, QpSettings, QpState};
use crate::types::{Gid, Qpn, Transport};
use crate::verbs::{Cause, Find, Qp, QpInfo, QpSpec, check, vacancy};

impl<S: Shim> IbvDevice<'_, S> {
    pub(super) fn add_qp(&mut self, spec: &QpSpec) -> Result<Qp, Failure> {
        let spec = if spec.srq.is_some() { QpSpec { recv_depth: 0, max_recv_sges: 0, ..*spec } } else { *spec };
        let tables = &*self.tables;
        let pd = &tables.pds.find(spec.pd)?.handle;
        let cqs = [&tables.cqs.find(spec.send_cq)?.handle, &tables.cqs.find(spec.recv_cq)?.handle];
        let srq = spec.srq.map(|srq| tables.srqs.find(srq)).transpose()?.map(|srq| &srq.handle);
        if spec.management {
            return Err(Cause::Unsupported("a management queue pair, which the kernel owns; use rdma_cm").into());
        }
        check::qp_spec(&spec, &self.info.capabilities)?;
        let key = vacancy(&tables.qps, "queue pairs")?;

        let qp_type = match spec.transport {
            Transport::Rc => sys::IBV_QPT_RC,
            Transport::Uc => sys::IBV_QPT_UC,
            Transport::Ud => sys::IBV_QPT_UD,
        };
        // Some drivers refuse an empty queue, and inline bytes travel as one entry.
        let own_receives = u32::from(srq.is_none());
        let cap = sys::ibv_qp_cap {
            max_send_wr: spec.send_depth.max(1),
            max_recv_wr: spec.recv_depth.max(own_receives),
            max_send_sge: spec.max_send_sges.max(1),
            max_recv_sge: spec.max_recv_sges.max(own_receives),
            max_inline_data: spec.max_inline,
        };
        let entry_bytes = 256 + spec.max_inline + 16 * cap.max_send_sge.max(cap.max_recv_sge);
        let call = queue_of(spec.send_depth.saturating_add(spec.recv_depth), entry_bytes);
        let created = self.driver.create_qp(key.slot, pd, cqs, srq, qp_type, cap);
        let (mut handle, qpn, granted) = created.map_err(self.explain(call))?;
        // hns lowers it in silence, and refuses only at the post.
        if let Err(cause) = Cause::at_most("the number of inline bytes", spec.max_inline, granted.max_inline_data) {
            _ = self.driver.destroy_qp(&mut handle);
            return Err(cause.into());
        }

        // Drivers round sizes up. Holding callers to what they asked for keeps their programs portable.
        let qp = QueuePair {
            handle,
            qpn: Qpn::new(qpn),
            state: QpState::Reset,
            spec,
            settings: QpSettings::default(),
            sends: Outstanding::default(),
            receives: Outstanding::default(),
            pending: Pending::NONE,
        };
        self.tables.qps.insert(key, qp);
        self.tables.for_each_user_count(&spec, |users| *users += 1);
        Ok(Qp(key))
    }

    pub(super) fn remove_qp(&mut self, qp: Qp) -> Result<(), Failure> {
        let QueuePair { handle, spec, .. } = self.tables.qps.find_mut(qp)?;
        let spec = *spec;
        self.driver.destroy_qp(handle).map_err(self.explain(Call::Other))?;
        self.tables.forget_requests(qp);
        self.tables.for_each_user_count(&spec, |users| *users -= 1);
        self.tables.qps.remove(qp.0);
        self.tables.events.qps.remove(qp.0.slot);
        Ok(())
    }

    /// Asks the driver for the state, because hardware fails a queue pair without telling us.
    pub(super) fn read_qp(&self, qp: Qp) -> Result<QpInfo, Failure> {
        let qp = self.tables.qps.find(qp)?;
        let code = if self.shim.reports_state() {
            self.driver.query_qp(&qp.handle, sys::IBV_QP_STATE).map_err(self.explain(Call::Other))?.qp_state
        } else {
            qp.state as u32
        };
        let state = match QpState::ALL.get(code as usize).copied().unwrap_or(QpState::Error) {
            // On iWARP the kernel takes these steps in its own time, and some drivers always say RESET.
            QpState::Reset | QpState::Init | QpState::Rtr | QpState::Rts if self.is_iwarp() => qp.state,
            state => state,
        };
        Ok(QpInfo::new(qp.qpn, state, qp.spec, qp.settings))
    }

    pub(super) fn read_depths(&self, qp: Qp) -> Result<[u32; 2], Failure> {
        let attr = self.driver.query_qp(&self.tables.qps.find(qp)?.handle, sys::IBV_QP_CAP);
        attr.map(|attr| [attr.cap.max_send_wr, attr.cap.max_recv_wr]).map_err(self.explain(Call::Other))
    }

    pub(super) fn step_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<(), Failure> {
        let QpInfo { state: from, spec, mut settings, .. } = self.read_qp(qp)?;
        let to = qp::check(spec.transport, from, attrs).map_err(Cause::Transition)?;
        let mut attrs = *attrs;
        let mut vector = sys::ibv_ah_attr::default();
        // A path to nowhere stands for the stream that rdma_cm gives an iWARP queue pair.
        if let Some(path) = attrs.path.as_mut().filter(|path| !self.is_iwarp() || path.destination != Gid::default()) {
            (*path, vector) = self.locate(path)?;
        }
        settings.apply(&attrs);
        // These two take no attributes, and must work whatever has become of the port.
        if !matches!(to, QpState::Reset | QpState::Error) {
            let port = self.read_port(settings.port)?;
            if to == QpState::Rtr {
                check_active(&port, settings.port)?;
            }
            check::qp_values(&attrs, &port, &self.info.capabilities)?;
            if spec.transport == Transport::Ud && matches!(to, QpState::Init | QpState::Rtr) {
                settings.path_mtu = port.mtu;
            }
        }

        // The current state has been checked here, and many drivers do not take it.
        let mask = attrs.mask().union(AttrMask::STATE) - AttrMask::CUR_STATE - AttrMask::PATH_MIG_STATE;
        let attr = to_c(to, &settings, vector, attrs.notify_drained == Some(true));
        let call = attrs.path.map_or(Call::Other, |path| Call::Resolve(path.destination));
        let repeats_init = (from, to) == (QpState::Init, QpState::Init) && settings == self.tables.qps[qp.0].settings;
        // rdma_cm connects an iWARP queue pair itself, so those steps are only recorded.
        if !(self.is_iwarp() && (repeats_init || matches!(to, QpState::Rtr | QpState::Rts))) {
            self.driver.modify_qp(&self.tables.qps[qp.0].handle, attr, mask).map_err(self.explain(call))?;
        }
        if to == QpState::Reset {
            self.tables.forget_requests(qp);
            settings = QpSettings::default();
        }
        let qp = &mut self.tables.qps[qp.0];
        (qp.state, qp.settings) = (to, settings);
        Ok(())
    }

    fn is_iwarp(&self) -> bool {
        self.driver.device().transport_type == sys::IBV_TRANSPORT_IWARP
    }
}

/// Fills every field. The mask says which ones the driver reads.
fn to_c(state: QpState, settings: &QpSettings, ah_attr: sys::ibv_ah_attr, notify_drained: bool) -> sys::ibv_qp_attr {
    sys::ibv_qp_attr {
        qp_state: state as u32,
        path_mtu: settings.path_mtu as u32,
        qkey: settings.qkey.0,
        rq_psn: settings.rq_psn.get(),
        sq_psn: settings.sq_psn.get(),
        dest_qp_num: settings.dest_qpn.get(),
        qp_access_flags: settings.access.bits(),
        ah_attr,
        pkey_index: settings.pkey_index,
        en_sqd_async_notify: notify_drained.into(),
        max_rd_atomic: settings.max_rd_atomic,
        max_dest_rd_atomic: settings.max_dest_rd_atomic,
        min_rnr_timer: settings.min_rnr_timer.get(),
        port_num: settings.port.0,
        timeout: settings.timeout.get(),
        retry_cnt: settings.retry_count.get(),
        rnr_retry: settings.rnr_retry.get(),
        ..sys::ibv_qp_attr::default()
    }
}

impl Tables<'_> {
    /// Visits the count of users of each object that a queue pair keeps alive.
    fn for_each_user_count(&mut self, spec: &QpSpec, change: impl Fn(&mut u32)) {
        change(&mut self.pds[spec.pd.0].users);
        change(&mut self.cqs[spec.send_cq.0].users);
        change(&mut self.cqs[spec.recv_cq.0].users);
        if let Some(srq) = spec.srq {
            change(&mut self.srqs[srq.0].users);
            if spec.transport == Transport::Ud {
                change(&mut self.srqs[srq.0].datagram_users);
            }
        }
    }

    /// Follows a destroy or a reset, after which the driver is done with the queue pair's requests.
    fn forget_requests(&mut self, qp: Qp) {
        let qp = &mut self.qps[qp.0];
        self.requests.clear(&mut qp.sends, &mut self.regions);
        self.requests.clear(&mut qp.receives, &mut self.regions);
        if let Some(srq) = qp.spec.srq.filter(|_| !matches!(qp.state, QpState::Reset | QpState::Init)) {
            self.srqs[srq.0].overcounts = true;
        }
    }
}
