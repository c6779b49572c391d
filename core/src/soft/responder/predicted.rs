//! The responder's part of [header prediction](crate::soft::predicted). Each call returns whether it has taken its packet.

use super::{Responder, deliver};
use crate::mem::Fragment;
use crate::soft::common::Common;
use crate::soft::store::Store;
use crate::verbs::{Completion, CompletionKind};
use crate::wire::{Bth, PacketKind, Position};

impl Responder {
    #[inline(always)]
    fn expects(&self, bth: Bth) -> bool {
        bth.psn == self.expected && self.established && !self.silenced && self.nak.is_none()
    }

    #[inline(always)]
    pub fn take_whole_send(&mut self, bth: Bth, payload: &[u8], qp: &mut Common, store: &mut Store<'_>) -> bool {
        if !self.expects(bth) || self.message.is_some() || self.receive.is_some() || payload.len() > qp.mtu() as usize {
            return false;
        }
        let Some(id) = store.receives.fill_oldest(&mut self.queue, payload, &mut store.regions) else { return false };
        qp.tally.delivered(payload.len(), store.now);
        let completion =
            Completion { id, kind: CompletionKind::Recv, length: payload.len() as u32, ..Completion::default() };
        qp.complete_receive(completion, bth.solicited, store);
        if self.confirm(bth, true, qp, store) {
            (self.expected, self.msn) = (self.expected.plus(1), self.msn.next());
        }
        true
    }

    #[inline(always)]
    pub fn take_middle(
        &mut self,
        bth: Bth,
        is_write: bool,
        body: &[u8],
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> bool {
        let kind = if is_write { PacketKind::Write } else { PacketKind::Send };
        let bytes = deliver::without_filler(body, kind, Position::Middle, qp);
        let (Some(message), true) = (&self.message, self.expects(bth) && bytes.len() == qp.mtu() as usize) else {
            return false;
        };
        let fragment = Fragment { bytes, after: message.placed, is_last: false };
        let placed = match (message.write(), is_write) {
            (Some(reth), true) => self.place_write(reth, fragment, false, qp, store),
            (None, false) => self.place_send(fragment, qp, store),
            _ => return false,
        };
        if placed.is_ok() {
            qp.tally.delivered(bytes.len(), store.now);
            self.message.iter_mut().for_each(|message| message.placed += qp.mtu());
            self.confirm(bth, false, qp, store);
            self.expected = self.expected.plus(1);
        }
        placed.is_ok()
    }
}
