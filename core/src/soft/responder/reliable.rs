//! RC: each request is executed once and in order, or earns a NAK.

use super::{Ack, Fault, Responder};
use crate::features::{ATOMICS, READ_RESPONDER, REPLIES};
use crate::soft::common::Common;
use crate::soft::config::SHM;
use crate::soft::store::Store;
use crate::types::Psn;
use crate::verbs::DropReason;
use crate::wire::{Bth, NakCode, OpcodeInfo, PacketKind, Syndrome, View};

impl Responder {
    pub fn expected(&self) -> Psn {
        self.expected
    }

    /// Whether a sequence NAK has yet to leave.
    pub fn is_reporting_gap(&self) -> bool {
        matches!(self.nak, Some((_, Syndrome::Nak(NakCode::Sequence))))
    }

    pub fn report_gap(&mut self) {
        (self.nak, self.silenced) = (Some((self.expected, Syndrome::Nak(NakCode::Sequence))), true);
    }

    /// Early packets have been executed. The peer must hear of that before it resends what was only late.
    pub fn report_filled_gap(&mut self, has_another: bool) {
        self.ack = Ack::Due;
        if has_another {
            self.report_gap();
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn handle_reliable(
        &mut self,
        packet: &View<'_>,
        info: Option<OpcodeInfo>,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        match packet.bth().psn.since(self.expected) {
            0 => {
                (self.silenced, self.nak) = (false, None);
                self.execute(packet, info, qp, store).map_err(|fault| self.refuse(fault, qp, store))
            }
            1.. => {
                if !self.silenced {
                    self.report_gap();
                }
                Err(DropReason::OutOfSequence)
            }
            _ => {
                store.counters.count(|all| all.duplicates += 1);
                let info = info.ok_or(DropReason::InvalidRequest)?;
                if !info.kind.has_payload() {
                    return if REPLIES {
                        self.repeat_fetch(packet, qp, store)
                    } else {
                        Err(DropReason::UnknownDuplicate)
                    };
                }
                self.ack = Ack::Due;
                Ok(())
            }
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn execute(
        &mut self,
        packet: &View<'_>,
        info: Option<OpcodeInfo>,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), Fault> {
        let info = info.ok_or(Fault::Invalid)?;
        let mut packets = packet.span();
        let is_built = (READ_RESPONDER && info.kind == PacketKind::ReadRequest)
            || (ATOMICS && info.kind != PacketKind::ReadRequest);
        if matches!(info.kind, PacketKind::Send | PacketKind::Write) {
            let completed_receive = self.deliver(packet, info, qp, store)?;
            if !self.confirm(packet.bth(), completed_receive, qp, store) {
                return Ok(());
            }
        } else if is_built {
            packets = self.start_fetch(packet, info, qp, store)?;
        } else {
            return Err(Fault::Invalid);
        }
        self.expected = self.expected.plus(packets);
        if info.position.ends() {
            self.msn = self.msn.next();
        }
        Ok(())
    }

    /// Owes what a packet has earned that was placed. Returns whether it counts as executed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn confirm(&mut self, bth: Bth, completed_receive: bool, qp: &Common, store: &Store<'_>) -> bool {
        // A message whose completion was lost must not be acknowledged.
        if qp.failing.is_some() {
            self.nak = Some((self.expected, Syndrome::Nak(NakCode::RemoteOperation)));
        } else if bth.ack_request {
            self.owe_ack(completed_receive, store);
        }
        qp.failing.is_none()
    }

    #[cold]
    fn refuse(&mut self, fault: Fault, qp: &mut Common, store: &mut Store<'_>) -> DropReason {
        let syndrome = match fault {
            Fault::NoReceive => Syndrome::ReceiverNotReady(qp.settings.min_rnr_timer),
            Fault::ReceiveTooSmall | Fault::Invalid => Syndrome::Nak(NakCode::InvalidRequest),
            Fault::ReceiveRegionGone => Syndrome::Nak(NakCode::RemoteOperation),
            Fault::Access => Syndrome::Nak(NakCode::RemoteAccess),
            // The requester finds the cause when it goes back.
            Fault::Withdrawn => Syndrome::Nak(NakCode::Sequence),
        };
        (self.nak, self.silenced) = (Some((self.expected, syndrome)), true);
        if fault != Fault::NoReceive && !(SHM && fault == Fault::Withdrawn) {
            self.fail(fault, qp, store);
        }
        fault.into()
    }
}
