//! Predicts each `modify_qp`, and the changes of state that a device may make by itself.

use verbcore_core::qp::{AttrMask, MigrationState, QpAttrs, QpState};
use verbcore_core::types::{AckTimeout, Gid, Mtu, PortNumber, Psn, QKey, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{Capabilities, Features, Qp, QpInfo};

use super::expect::{Expect, at_most, refused};
use super::model::Model;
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

    /// The rule that the flawed value breaks, unless the device's limit is the largest that there is.
    fn rule(self, can: &Capabilities) -> Verdict {
        Err(match self {
            Self::CurrentState => violation!("CUR_STATE is not the queue pair's state"),
            Self::Port => violation!("the port is 0, and ports count from 1"),
            Self::PKeyIndex => violation!("the P_Key index is beyond the port's table"),
            Self::SourceGid => violation!("the source GID is not in the port's table"),
            Self::RdAtomic => return at_most("the initiator depth", u8::MAX, "max_rd_atomic", can.max_rd_atomic),
            Self::DestRdAtomic => {
                return at_most("the responder depth", u8::MAX, "max_dest_rd_atomic", can.max_dest_rd_atomic);
            }
        })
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

fn step_rules(qp: &QpInfo, to: QpState, given: AttrMask) -> Verdict {
    let (transport, from) = (qp.spec.transport, qp.state);
    let rule = table::rule(transport, from, to);
    let rule = rule.ok_or_else(|| violation!("{transport} has no transition from {from} to {to}"))?;
    let (missing, forbidden) = (rule.missing(given), rule.forbidden(given));
    ensure!(missing.is_empty(), "{transport} {from} to {to} requires {missing}");
    ensure!(forbidden.is_empty(), "{transport} {from} to {to} does not allow {forbidden}");
    Ok(())
}

impl Model<'_> {
    pub fn modify(&mut self, qp: Qp, to: Option<QpState>, toggled: AttrMask, flaw: Option<Flaw>, peer: Qp) -> Verdict {
        let before = match self.qps.find(qp) {
            Ok(info) => *info,
            Err(stale) => return refused(self.device.modify_qp(qp, &QpAttrs::to(QpState::Reset)), stale),
        };
        let (transport, from, next) = (before.spec.transport, before.state, to.unwrap_or(before.state));
        let required = table::rule(transport, from, next).map_or(AttrMask::empty(), |rule| rule.required);
        let given = (required ^ toggled) - AttrMask::STATE;
        let flaw = flaw.filter(|flaw| given.contains(flaw.attribute()));
        let mut attrs = self.attributes(&before, given, flaw, peer);
        attrs.state = to;

        let rules = step_rules(&before, next, given).and_then(|()| flaw.map_or(Ok(()), |flaw| flaw.rule(&self.can)));
        // Chance seldom leaves out just one attribute in just the right state. A refusal changes nothing.
        for missing in required.iter().filter(|_| rules.is_ok()) {
            let mut lacking = self.attributes(&before, given - missing, None, peer);
            lacking.state = to;
            let outcome = self.device.modify_qp(qp, &lacking);
            Expect::new(step_rules(&before, next, given - missing)).judge(outcome, "it has what the step requires")?;
        }
        let reconnects = self.connected.contains(&qp) && next != QpState::Error && next != from;
        let starts_again = matches!(next, QpState::Reset | QpState::Init | QpState::Rtr);
        let expect = Expect::new(rules)
            .or_unsupported(!self.is_exact && next == QpState::Sqd)
            .or_refused(given.contains(AttrMask::ALT_PATH))
            .or_refused(reconnects && starts_again && !self.has(Features::RECONNECT));
        let also = if reconnects && starts_again { ", and the device claims RECONNECT" } else { "" };
        let grounds =
            format_args!("{transport} {from} to {next} is a transition, its attributes ({given}) suit it{also}");
        let was_taken = expect.judge(self.device.modify_qp(qp, &attrs), grounds)?.is_some();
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
        } else if next != QpState::Init {
            self.connected.insert(qp);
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
        attrs.access = has(AttrMask::ACCESS_FLAGS).then_some(self.usable_rights());
        attrs.pkey_index = has(AttrMask::PKEY_INDEX).then_some(if is(Flaw::PKeyIndex) { u16::MAX } else { 0 });
        attrs.port = has(AttrMask::PORT).then_some(if is(Flaw::Port) { PortNumber(0) } else { self.path.port });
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

    /// Without a send somewhere on the device, or an overrun, nothing can make a queue pair fail.
    pub fn observe_states(&mut self) -> Verdict {
        for (qp, known) in &mut self.qps.live {
            let (from, to) = (known.state, self.device.query_qp(*qp)?.state);
            let may_fail = self.ledger.has_sends() && can_fail_to(known.spec.transport, from, to);
            let may_lose = |cq| !self.is_exact && self.cqs.get(cq).is_some_and(|queue| queue.may_overrun);
            let may_fail =
                may_fail || to == QpState::Error && (may_lose(known.spec.send_cq) || may_lose(known.spec.recv_cq));
            ensure!(
                from == to || may_fail,
                "a queue pair ({}) is in {to}, and should be in {from}",
                known.spec.transport
            );
            known.state = to;
            self.ledger.note_state(*qp, to);
            self.reached.states.insert(to);
        }
        Ok(())
    }
}
