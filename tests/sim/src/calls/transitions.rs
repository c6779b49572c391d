//! Predicts each `modify_qp`, and the changes of state that a device may make by itself.

use verbcore_core::qp::{Access, AttrMask, MigrationState, QpAttrs, QpState};
use verbcore_core::types::{AckTimeout, Gid, Mtu, PortNumber, Psn, QKey, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{Qp, QpInfo};

use super::model::{Expect, Model};
use super::{Flaw, table};
use crate::violation::Verdict;

pub(super) const QKEY: QKey = QKey(7);

impl Flaw {
    fn attribute(self) -> AttrMask {
        match self {
            Self::CurrentState => AttrMask::CUR_STATE,
            Self::Port => AttrMask::PORT,
            Self::PKeyIndex => AttrMask::PKEY_INDEX,
            Self::SourceGid => AttrMask::AV,
            Self::RdAtomic => AttrMask::MAX_QP_RD_ATOMIC,
            Self::DestRdAtomic => AttrMask::MAX_DEST_RD_ATOMIC,
        }
    }
}

/// Whether requests and packets alone can take a queue pair from one state to the other.
fn can_fail_to(transport: Transport, from: QpState, to: QpState) -> bool {
    match to {
        QpState::Error => !matches!(from, QpState::Reset | QpState::Init),
        QpState::Sqe => transport != Transport::Rc && matches!(from, QpState::Rts | QpState::Sqd),
        _ => false,
    }
}

impl Model<'_> {
    pub fn modify(&mut self, qp: Qp, to: Option<QpState>, toggled: AttrMask, flaw: Option<Flaw>, peer: Qp) -> Verdict {
        let Some(before) = self.qps.get(qp).copied() else {
            return Expect::Refusal.judge(self.device.modify_qp(qp, &QpAttrs::to(QpState::Reset))).map(drop);
        };
        let next = to.unwrap_or(before.state);
        let rule = table::rule(before.spec.transport, before.state, next);
        let given = (rule.map_or(AttrMask::empty(), |rule| rule.required) ^ toggled) - AttrMask::STATE;
        let flaw = flaw.filter(|flaw| given.contains(flaw.attribute()));
        let mut attrs = self.attributes(&before, given, flaw, peer);
        attrs.state = to;

        let is_legal = rule.is_some_and(|rule| rule.allows(given)) && flaw.is_none();
        // Chance seldom leaves out just one attribute in just the right state. A refusal changes nothing.
        for missing in rule.filter(|_| is_legal).into_iter().flat_map(|rule| (rule.required - AttrMask::STATE).iter()) {
            let mut lacking = self.attributes(&before, given - missing, None, peer);
            lacking.state = to;
            Expect::Refusal.judge(self.device.modify_qp(qp, &lacking))?;
        }
        let expect = Expect::new(is_legal, !given.contains(AttrMask::ALT_PATH));
        let was_taken = expect.judge(self.device.modify_qp(qp, &attrs))?.is_some();
        let after = self.device.query_qp(qp)?;
        if !was_taken {
            ensure!(after.settings == before.settings, "it was refused, but changed the attributes to {after:?}");
            return Ok(());
        }
        let has_attributes = attrs.qkey.is_none_or(|qkey| qkey == after.settings.qkey)
            && attrs.dest_qpn.is_none_or(|qpn| qpn == after.settings.dest_qpn)
            && attrs.path_mtu.is_none_or(|mtu| mtu == after.settings.path_mtu)
            && attrs.timeout.is_none_or(|timeout| timeout == after.settings.timeout);
        ensure!(has_attributes, "it was taken, but left {after:?}");
        if next == QpState::Reset {
            self.ledger.forget(qp);
        }
        self.qps.get_mut(qp).into_iter().for_each(|info| (info.state, info.settings) = (next, after.settings));
        self.observe_states()
    }

    fn attributes(&self, qp: &QpInfo, given: AttrMask, flaw: Option<Flaw>, peer: Qp) -> QpAttrs {
        let (has, is) = (|attribute| given.contains(attribute), |wrong| flaw == Some(wrong));
        let depth = |wrong, limit: u8| if is(wrong) { u8::MAX } else { limit.min(2) };
        let mut path = self.path;
        if is(Flaw::SourceGid) {
            path.source.gid = Gid::new([0x3f; 16]);
        }
        let other_state = if qp.state == QpState::Init { QpState::Rtr } else { QpState::Init };
        let mut attrs = QpAttrs::default();
        attrs.current_state =
            has(AttrMask::CUR_STATE).then_some(if is(Flaw::CurrentState) { other_state } else { qp.state });
        attrs.notify_drained = has(AttrMask::EN_SQD_ASYNC_NOTIFY).then_some(true);
        attrs.access = has(AttrMask::ACCESS_FLAGS).then_some(Access::all());
        attrs.pkey_index = has(AttrMask::PKEY_INDEX).then_some(if is(Flaw::PKeyIndex) { u16::MAX } else { 0 });
        attrs.port = has(AttrMask::PORT).then_some(if is(Flaw::Port) { PortNumber(0) } else { PortNumber::FIRST });
        attrs.qkey = has(AttrMask::QKEY).then_some(QKEY);
        attrs.path = has(AttrMask::AV).then_some(path);
        attrs.path_mtu = has(AttrMask::PATH_MTU).then_some(Mtu::B256);
        attrs.timeout = AckTimeout::new(8).filter(|_| has(AttrMask::TIMEOUT));
        attrs.retry_count = RetryCount::new(1).filter(|_| has(AttrMask::RETRY_CNT));
        attrs.rnr_retry = RetryCount::new(2).filter(|_| has(AttrMask::RNR_RETRY));
        attrs.rq_psn = has(AttrMask::RQ_PSN).then_some(Psn::new(0).minus(2));
        attrs.max_rd_atomic = has(AttrMask::MAX_QP_RD_ATOMIC).then_some(depth(Flaw::RdAtomic, self.can.max_rd_atomic));
        attrs.alternate_path = has(AttrMask::ALT_PATH).then_some(self.path);
        attrs.min_rnr_timer = RnrTimer::new(12).filter(|_| has(AttrMask::MIN_RNR_TIMER));
        attrs.sq_psn = has(AttrMask::SQ_PSN).then_some(Psn::new(0).minus(2));
        attrs.max_dest_rd_atomic =
            has(AttrMask::MAX_DEST_RD_ATOMIC).then_some(depth(Flaw::DestRdAtomic, self.can.max_dest_rd_atomic));
        attrs.migration_state = has(AttrMask::PATH_MIG_STATE).then_some(MigrationState::Migrated);
        attrs.dest_qpn = has(AttrMask::DEST_QPN).then_some(self.qps.get(peer).unwrap_or(qp).qpn);
        attrs
    }

    pub fn connect(&mut self, one: Qp, other: Qp) -> Verdict {
        use QpState::*;
        for (qp, peer) in [(one, other), (other, one)] {
            let steps: &[_] = match self.qps.get(qp).map(|info| info.state) {
                Some(Error) => &[Reset, Init, Rtr, Rts],
                Some(Reset) => &[Init, Rtr, Rts],
                Some(Init) => &[Rtr, Rts],
                _ => &[Rts],
            };
            steps.iter().try_for_each(|to| self.modify(qp, Some(*to), AttrMask::empty(), None, peer))?;
        }
        Ok(())
    }

    /// Without a send somewhere on the device, nothing can make a queue pair fail.
    pub fn observe_states(&mut self) -> Verdict {
        for (qp, known) in &mut self.qps.live {
            let (from, to) = (known.state, self.device.query_qp(*qp)?.state);
            let may_fail = self.ledger.has_sends() && can_fail_to(known.spec.transport, from, to);
            ensure!(
                from == to || may_fail,
                "a {} queue pair is in {to}, and should be in {from}",
                known.spec.transport
            );
            known.state = to;
            self.ledger.note_state(*qp, to);
            self.states.insert(to);
        }
        Ok(())
    }
}
