//! The UD queue pairs that take the packets of multicast groups.

use super::engine::Engine;
use super::qp_verbs::STALE_QP;
use crate::types::{Gid, Transport};
use crate::verbs::{Cause, DropReason, Qp};
use crate::wire::{Datagram, HiddenFields, View};

impl Engine<'_> {
    pub fn is_member(&self, group: Gid) -> bool {
        self.attachments.iter().any(|(joined, _)| *joined == group)
    }

    /// `join` is called for the first queue pair of a group. Attaching twice is the same as once.
    pub fn attach(&mut self, qp: Qp, group: Gid, join: impl FnOnce() -> Result<(), Cause>) -> Result<(), Cause> {
        if self.qps.get(qp.0).ok_or(STALE_QP)?.common.spec.transport != Transport::Ud || !group.is_multicast() {
            return Err(Cause::Invalid(
                "multicast needs a UD queue pair, and a GID in ff00::/8 or ::ffff:224.0.0.0/100",
            ));
        }
        if self.attachments.contains(&(group, qp)) {
            return Ok(());
        }
        if self.attachments.len() == self.attachments.capacity() {
            return Err(Cause::exhausted("multicast attachments", self.limits.attachments.into()));
        }
        if !self.is_member(group) {
            join()?;
        }
        _ = self.attachments.push((group, qp));
        Ok(())
    }

    pub fn detach(&mut self, qp: Qp, group: Gid) -> Result<(), Cause> {
        let place = self.attachments.iter().position(|attachment| *attachment == (group, qp));
        let place = place.ok_or(Cause::Invalid("the queue pair is not attached to that group"))?;
        self.attachments[place..].rotate_left(1);
        self.attachments.pop();
        Ok(())
    }

    /// It counts as delivered if any queue pair takes it.
    #[cold]
    pub fn deliver_to_group(
        &mut self,
        datagram: &Datagram<'_>,
        hidden: HiddenFields,
        packet: &View<'_>,
    ) -> Result<(), DropReason> {
        let mut outcome = Err(DropReason::UnknownQp);
        for (_, qp) in self.attachments.iter().filter(|(group, _)| *group == datagram.envelope.destination) {
            let qp = &mut self.qps[qp.0];
            outcome = outcome.or(qp.handle_packet(datagram, hidden, packet, &mut self.store));
            qp.settle(&mut self.store);
        }
        outcome
    }
}
