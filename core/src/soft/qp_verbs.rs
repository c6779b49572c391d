//! Creates, modifies and destroys queue pairs.

use super::common::Common;
use super::config::{MAX_FETCHES, MAX_RD_ATOMIC, MULTICAST, NEEDS_SRQ, NEEDS_UD};
use super::engine::Engine;
use super::queue_pair::QueuePair;
use super::shm::ShmFlags;
use super::store::Store;
use super::tally::Tally;
use crate::DROP_IN;
use crate::features::{REPLIES, SRQ, UC, UD};
use crate::qp::{self, MigrationState, Path, QpAttrs, QpState};
use crate::types::{Port, Qpn, Transport};
use crate::verbs::{Cause, ObjectKind, Qp, QpInfo, QpSpec, vacancy};
use crate::wire::Sender;

pub(super) const STALE_QP: Cause = Cause::StaleHandle(ObjectKind::Qp);

impl Engine<'_> {
    pub fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp, Cause> {
        check_built(spec)?;
        let spec = if spec.srq.is_some() { QpSpec { recv_depth: 0, max_recv_sges: 0, ..*spec } } else { *spec };
        self.check_spec(&spec)?;
        let key = vacancy(&self.qps, "queue pairs")?;
        self.store.receives.reserve(spec.recv_depth)?;
        self.store.sends.pool.reserve(spec.send_depth);
        self.count_users(&spec, 1);

        let (prefix, bits) = self.process_slot.filter(|_| DROP_IN).map_or((0, 24), |slot| (u32::from(slot.get()), 16));
        let mut qpn = Qpn::new(prefix << bits | self.qpns.number(key.slot, bits, &mut self.entropy));
        if UD && spec.management {
            (qpn, self.management_qp) = (Qpn::MANAGEMENT, Some(Qp(key)));
        }
        let mut common = Common::new(key, qpn, spec);
        common.tally = Tally::new(self.store.now);
        self.qps.insert(key, QueuePair::new(common));
        Ok(Qp(key))
    }

    fn check_spec(&mut self, spec: &QpSpec) -> Result<(), Cause> {
        self.pd_users(spec.pd)?;
        let (store, limits) = (&mut self.store, &self.limits);
        store.completions.get_mut(spec.send_cq)?;
        store.completions.get_mut(spec.recv_cq)?;
        spec.srq.map(|srq| store.receives.shared_mut(srq)).transpose()?;
        if spec.management && (spec.transport != Transport::Ud || self.management_qp.is_some()) {
            return Err(Cause::Invalid("there can be only one management queue pair, and it must be UD"));
        }
        Cause::at_most("the number of scatter entries", spec.max_send_sges.max(spec.max_recv_sges), limits.sges())?;
        Cause::at_most("the number of inline bytes", spec.max_inline, limits.inline_bytes())?;
        check_send_slots(spec.send_depth, store)
    }

    /// Changes the count of users of each object that a queue pair keeps alive.
    fn count_users(&mut self, spec: &QpSpec, step: i32) {
        let change = |users: &mut u32| *users = users.wrapping_add_signed(step);
        change(&mut self.pds[spec.pd.0]);
        change(&mut self.store.completions.queues[spec.send_cq.0].users);
        change(&mut self.store.completions.queues[spec.recv_cq.0].users);
        if SRQ && let Some(srq) = spec.srq {
            change(&mut self.store.receives.shared[srq.0].users);
        }
    }

    /// It moves the queue pair to the stack, which must be free again before the last ACK is sent.
    #[inline(never)]
    pub fn destroy_qp(&mut self, handle: Qp) -> Result<Qpn, Cause> {
        if MULTICAST && self.attachments.iter().any(|(_, attached)| *attached == handle) {
            return Err(Cause::InUse(ObjectKind::Qp));
        }
        let mut qp = self.qps.remove(handle.0).ok_or(STALE_QP)?;
        let (store, spec) = (&mut self.store, qp.common.spec);
        self.time_wait.add(&qp, store);
        self.reorder.forget(&mut qp);
        qp.reset(store);
        qp.settle(store);
        store.eventful.remove(handle.0.slot);
        store.sends.pool.unreserve(spec.send_depth);
        store.receives.unreserve(spec.recv_depth);
        self.count_users(&spec, -1);
        self.management_qp.take_if(|management| *management == handle);
        Ok(qp.common.qpn)
    }

    pub fn deepen_qp(&mut self, qp: Qp, send_depth: u32, recv_depth: u32) -> Result<(), Cause> {
        let (spec, store) = (&mut self.qps.get_mut(qp.0).ok_or(STALE_QP)?.common.spec, &mut self.store);
        let (sends, receives) =
            (send_depth.saturating_sub(spec.send_depth), recv_depth.saturating_sub(spec.recv_depth));
        // Half of the slots are kept for new queue pairs.
        check_send_slots(sends.saturating_add(self.limits.sends / 2), store)?;
        store.receives.reserve(receives.saturating_add(self.limits.receives / 2))?;
        store.receives.unreserve(self.limits.receives / 2);
        store.sends.pool.reserve(sends);
        (spec.send_depth, spec.recv_depth) = (spec.send_depth + sends, spec.recv_depth + receives);
        Ok(())
    }

    pub fn query_qp(&self, qp: Qp) -> Result<QpInfo, Cause> {
        let Common { qpn, state, spec, settings, .. } = self.qps.get(qp.0).ok_or(STALE_QP)?.common;
        Ok(QpInfo::new(qpn, state, spec, settings))
    }

    /// `locate` checks the attributes that depend on the link, and returns their path with the source's present slot.
    pub fn modify_qp(
        &mut self,
        qp: Qp,
        attrs: &QpAttrs,
        port: &Port,
        locate: impl FnOnce() -> Result<Option<Path>, Cause>,
    ) -> Result<(), Cause> {
        let qp = self.qps.get_mut(qp.0).ok_or(STALE_QP)?;
        let (store, from) = (&mut self.store, qp.common.state);
        let to = qp::check(qp.common.spec.transport, from, attrs).map_err(Cause::Transition)?;
        let path = locate()?;
        check_values(attrs, qp, port, store)?;

        if REPLIES && let Some(depth) = attrs.max_dest_rd_atomic {
            qp.responder.keep_records(depth, store);
            store.records.unreserve(qp.common.settings.max_dest_rd_atomic.into());
            store.records.reserve(depth.into());
        }
        qp.common.settings.apply(attrs);
        if let Some(path) = path {
            qp.common.settings.path = path;
        }
        qp.common.shm.set(ShmFlags::HAS_REFUSED_REQUEST, false);
        match (from, to) {
            (_, QpState::Reset) => {
                self.time_wait.add(qp, store);
                self.reorder.forget(qp);
                qp.reset(store);
            }
            (_, QpState::Error) => qp.enter_failed(to, store),
            (QpState::Reset, _) if qp.common.is_datagram() => qp.common.settings.path_mtu = port.mtu,
            (QpState::Init, QpState::Rtr) => {
                let path = &qp.common.settings.path;
                qp.common.peer = Sender::at(path.udp_port, path.fixed_ipv4_id);
                qp.responder.start(&qp.common);
            }
            (QpState::Rtr, _) => {
                store.receive_buffer = port.receive_buffer;
                qp.requester.start(&qp.common, store);
            }
            (QpState::Rts, _) | (_, QpState::Rts) => {
                qp.requester.set_notify_drained(attrs.notify_drained == Some(true))
            }
            _ => {}
        }
        qp.common.state = to;
        qp.settle(store);
        self.reorder.forget_if_failed(qp);
        Ok(())
    }
}

#[inline(always)]
fn check_built(spec: &QpSpec) -> Result<(), Cause> {
    match spec.transport {
        Transport::Uc if !UC => Err(Cause::Unsupported("UC without the cargo feature `uc`")),
        Transport::Ud if !UD => Err(NEEDS_UD),
        _ if spec.srq.is_some() && !SRQ => Err(NEEDS_SRQ),
        _ => Ok(()),
    }
}

fn check_send_slots(depth: u32, store: &Store<'_>) -> Result<(), Cause> {
    Cause::at_most("the depth, out of the device's free send slots,", depth, store.sends.pool.unreserved())
}

fn check_values(attrs: &QpAttrs, qp: &QueuePair, port: &Port, store: &Store<'_>) -> Result<(), Cause> {
    if attrs.alternate_path.is_some() || attrs.migration_state.is_some_and(|state| state != MigrationState::Migrated) {
        return Err(Cause::Unsupported("alternate paths"));
    }
    Cause::at_most("pkey_index", attrs.pkey_index.unwrap_or(0), 0u8)?;
    Cause::at_most("the path MTU", attrs.path_mtu.map_or(0, |mtu| mtu.bytes()), port.mtu.bytes())?;
    Cause::at_most("max_rd_atomic", attrs.max_rd_atomic.unwrap_or(0), MAX_FETCHES)?;
    if attrs.max_dest_rd_atomic.is_some_and(|depth| qp.responder.would_lose_reply(depth, store)) {
        return Err(Cause::Invalid("more of the peer's READs and atomics are unanswered; lower the depth later"));
    }
    let free_records = store.records.unreserved() + u32::from(qp.common.settings.max_dest_rd_atomic);
    Cause::at_most("max_dest_rd_atomic", attrs.max_dest_rd_atomic.unwrap_or(0), free_records.min(MAX_RD_ATOMIC.into()))
}
