//! Header prediction, as in TCP: a short path for the packets that a healthy RC connection mostly gets.
//!
//! It takes a packet only where it does exactly what the full path would, and otherwise changes nothing. The simulator
//! runs its scenarios both ways, and compares them.

use super::common::Contact;
use super::queue_pair::{CONGESTION_EXPERIENCED, QueuePair};
use super::store::Store;
use crate::qp::QpState;
use crate::types::{PKey, Transport};
use crate::wire::{Bth, Envelope, Opcode, PacketKind, Position};

const fn of_rc(kind: PacketKind, position: Position) -> Opcode {
    Opcode::new(Transport::Rc, kind, position, false)
}

const SEND_ONLY: Opcode = of_rc(PacketKind::Send, Position::Only);
const SEND_MIDDLE: Opcode = of_rc(PacketKind::Send, Position::Middle);
const WRITE_MIDDLE: Opcode = of_rc(PacketKind::Write, Position::Middle);
pub(super) const ACKNOWLEDGE: Opcode = of_rc(PacketKind::Acknowledge, Position::Only);

impl QueuePair {
    /// `body` is all that follows the BTH, without padding or ICRC. Returns whether it has taken the packet.
    #[inline(always)]
    pub fn handle_predicted(&mut self, envelope: &Envelope, bth: Bth, body: &[u8], store: &mut Store<'_>) -> bool {
        let Self { common: qp, requester, responder } = self;
        let is_healthy = store.predicts
            && qp.state == QpState::Rts
            && qp.is_reliable()
            && qp.contact == Contact::Heard
            && !requester.has_early_packets;
        let is_usual = bth.version == 0
            && bth.pkey == PKey::DEFAULT
            && envelope.traffic_class & CONGESTION_EXPERIENCED != CONGESTION_EXPERIENCED
            && qp.route().is_reverse_of(envelope);
        let was_due = responder.has_acknowledgement();
        let is_taken = is_healthy
            && is_usual
            && match bth.opcode {
                SEND_ONLY => responder.take_whole_send(bth, body, qp, store),
                SEND_MIDDLE | WRITE_MIDDLE => responder.take_middle(bth, bth.opcode == WRITE_MIDDLE, body, qp, store),
                ACKNOWLEDGE => requester.take_ack(bth.psn, body, qp, store),
                _ => false,
            };
        if is_taken {
            qp.tally.count(|counts| counts.heard_at = store.now);
            // Most packets of a stream leave nothing new to send, and no timer to change.
            if bth.opcode == ACKNOWLEDGE
                || (bth.ack_request && !was_due)
                || qp.failing.is_some()
                || requester.has_unsent()
            {
                self.settle(store);
            }
        }
        is_taken
    }
}
