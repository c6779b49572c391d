//! UC and UD: a message that cannot be delivered whole is dropped, and the queue pair lives on.

use super::{Fault, Responder};
use crate::DROP_IN;
use crate::mem::Fragment;
use crate::soft::common::Common;
use crate::soft::store::Store;
use crate::verbs::{Completion, DropReason, UD_HEADER};
use crate::wire::{Datagram, Envelope, OpcodeInfo, View};

impl Responder {
    #[inline(never)]
    pub(super) fn handle_unreliable(
        &mut self,
        packet: &View<'_>,
        info: OpcodeInfo,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let psn = packet.bth().psn;
        let in_sequence = core::mem::replace(&mut self.expected, psn.plus(packet.span())) == psn;
        if info.position.starts() || !in_sequence {
            self.abandon_message(qp, store);
        }
        if self.message.is_none() && !info.position.starts() {
            return Err(DropReason::OutOfSequence);
        }
        self.deliver(packet, info, qp, store).map(drop).map_err(|fault| self.drop_message(fault, qp, store))
    }

    #[inline(never)]
    pub(super) fn handle_datagram(
        &mut self,
        datagram: &Datagram<'_>,
        packet: &View<'_>,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let deth = packet.deth().filter(|deth| deth.qkey == qp.qkey()).ok_or(DropReason::WrongQKey)?;
        if packet.payload.len() > qp.mtu() as usize {
            return Err(DropReason::InvalidRequest);
        }
        let header = network_header(&datagram.envelope, packet).ok_or(DropReason::Malformed)?;
        let header = Fragment { bytes: &header, after: 0, is_last: packet.payload.is_empty() };
        let payload = Fragment { bytes: packet.payload, after: UD_HEADER, is_last: true };
        // Nothing is written to a receive that is too small.
        let kind = self
            .take_room(u64::from(UD_HEADER) + payload.bytes.len() as u64, qp, store)
            .and_then(|_| self.place_send(header, qp, store))
            .and_then(|kind| if header.is_last { Ok(kind) } else { self.place_send(payload, qp, store) })
            .map_err(|fault| self.drop_message(fault, qp, store))?;
        qp.tally.delivered(packet.payload.len(), store.now);
        let completion = Completion {
            kind,
            length: UD_HEADER + packet.payload.len() as u32,
            immediate: packet.immediate(),
            source_qpn: Some(deth.source),
            source_udp_port: Some(datagram.envelope.source_port),
            ..Completion::default()
        };
        self.complete(completion, packet.bth().solicited, qp, store);
        Ok(())
    }

    /// Only a local mistake fails the queue pair.
    fn drop_message(&mut self, fault: Fault, qp: &mut Common, store: &mut Store<'_>) -> DropReason {
        if fault == Fault::ReceiveRegionGone || (DROP_IN && store.acts_as_nic && fault == Fault::ReceiveTooSmall) {
            self.fail(fault, qp, store);
        }
        self.abandon_message(qp, store);
        fault.into()
    }
}

/// The IP header, at the end of the 40 bytes that start a UD receive.
fn network_header(envelope: &Envelope, packet: &View<'_>) -> Option<[u8; UD_HEADER as usize]> {
    let mut headers = [0; Envelope::MAX_LENGTH];
    let start = Envelope::MAX_LENGTH - envelope.length();
    envelope.emit(packet.length(), &mut headers[start..]).ok()?;
    headers.first_chunk().copied()
}
