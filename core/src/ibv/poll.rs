//! Takes completions from the driver, and ends their requests.

use super::failure::Failure;
use super::requests::{Queue, Ticket};
use super::tables::Tables;
use super::{IbvDevice, Shim, sys};
use crate::types::{Qpn, Transport};
use crate::verbs::{Cause, Completion, CompletionKind, Cq, Find, Status};

/// The most completions that one call to the driver takes.
pub(super) const POLL_BATCH: usize = 16;

const BROKEN: Cause =
    Cause::Driver("the driver cannot read the queue; look at the device's events, and create a new one");

impl<S: Shim> IbvDevice<'_, S> {
    #[inline]
    pub(super) fn take_completions(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize, Failure> {
        let overran = self.tables.cqs.find(cq)?.overran;
        let (mut count, mut broken) = (0, false);
        while count < into.len() {
            let wanted = (into.len() - count).min(POLL_BATCH);
            let Ok(polled) = self.driver.poll_cq(&self.tables.cqs[cq.0].handle, &mut self.polled[..wanted]) else {
                broken = true;
                break;
            };
            let stray = |raw| Completion { id: u64::MAX, status: status_of(raw), ..Completion::default() };
            let complete = |raw| self.tables.complete(raw).or_else(|| (!self.shim.keeps_ids()).then(|| stray(raw)));
            for completion in polled.iter().filter_map(complete) {
                into[count] = completion;
                count += 1;
            }
            if polled.len() < wanted {
                break;
            }
        }
        match count {
            0 if overran && !into.is_empty() => Err(Cause::CqOverrun.into()),
            0 if broken => Err(BROKEN.into()),
            _ => Ok(count),
        }
    }
}

#[inline]
fn status_of(raw: &sys::ibv_wc) -> Status {
    Status::from_code(raw.status.try_into().unwrap_or(u8::MAX))
}

impl Tables<'_> {
    /// `None` if the request's queue has been destroyed or reset. Only some drivers purge those.
    #[inline]
    fn complete(&mut self, raw: &sys::ibv_wc) -> Option<Completion> {
        let ticket = Ticket::from_id(raw.wr_id);
        let request = self.requests.get(ticket)?;
        let (requests, outstanding, regions) = self.ledger(request.queue);
        match request.queue {
            Queue::Send(_) => requests.remove_through(ticket, outstanding, regions),
            Queue::Receive(_) | Queue::Shared(_) => requests.remove(ticket, outstanding, regions),
        }

        // Not every driver fills in the number of the queue pair.
        let (qpn, datagram) = match request.queue {
            Queue::Send(qp) | Queue::Receive(qp) => {
                (self.qps[qp.0].qpn, self.qps[qp.0].spec.transport == Transport::Ud)
            }
            Queue::Shared(srq) => {
                let (qpn, shared) = (Qpn::new(raw.qp_num), &self.srqs[srq.0]);
                let mixed = shared.datagram_users > 0 && shared.datagram_users < shared.users;
                (qpn, if mixed { self.is_datagram(qpn) } else { shared.datagram_users > 0 })
            }
        };
        let status = status_of(raw);
        let (id, kind, length) = (request.id, request.kind, request.length);
        let mut completion = Completion { id, status, qpn, kind, length, ..Completion::default() };
        if kind == CompletionKind::Recv && status == Status::Success {
            if raw.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
                completion.kind = CompletionKind::RecvWrite;
            }
            completion.length = raw.byte_len;
            completion.immediate = (raw.wc_flags & sys::IBV_WC_WITH_IMM != 0).then(|| u32::from_be(raw.imm_data));
            completion.source_qpn = datagram.then(|| Qpn::new(raw.src_qp));
        }
        Some(completion)
    }

    /// A search, which only a shared queue with both UD and connected users needs.
    #[cold]
    fn is_datagram(&mut self, qpn: Qpn) -> bool {
        self.qps.values_mut().any(|qp| qp.qpn == qpn && qp.spec.transport == Transport::Ud)
    }
}
