//! Checks work requests, and hands them to the driver in batches.

use super::failure::{Call, Failure, Refused};
use super::raw::{Batch, Code, Driver, WorkRequest};
use super::requests::{Queue, Region, Request, Ticket};
use super::tables::{QueuePair, Tables};
use super::{IbvDevice, Shim, sys};
use crate::mem::Slab;
use crate::qp::{Access, QpState};
use crate::types::RemoteAddress;
use crate::verbs::check::{self, Grant};
use crate::verbs::{
    Capabilities, Cause, CompletionKind, Find, ObjectKind, Operation, Payload, Pd, Qp, RecvRequest, SendFlags,
    SendRequest, Sge, Srq,
};

impl<S: Shim> IbvDevice<'_, S> {
    #[inline]
    pub(super) fn post_sends(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), Refused> {
        // In ERR a send is flushed and not refused, and hardware gets there by itself.
        if self.tables.qps.find(qp).map_err(at_start)?.state == QpState::Rtr {
            self.tables.qps[qp.0].state = self.read_qp(qp).map_err(|failure| (0, failure))?.state;
        }
        let capabilities = self.info.capabilities;
        self.post_all(
            Queue::Send(qp),
            requests,
            |tables, request, batch| tables.stage_send(qp, request, &capabilities, batch),
            |driver, tables, batch| driver.post_send(&tables.qps[qp.0].handle, batch),
        )
    }

    #[inline]
    pub(super) fn post_receives(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        let QueuePair { state, spec, .. } = self.tables.qps.find(qp).map_err(at_start)?;
        check::takes_receives(*state, spec).map_err(at_start)?;
        let (queue, shape) = (Queue::Receive(qp), (spec.pd, spec.recv_depth, spec.max_recv_sges, self.copies_receives));
        self.post_all(
            queue,
            requests,
            |tables, request, batch| tables.stage_receive(queue, shape, request, batch),
            |driver, tables, batch| driver.post_recv(&tables.qps[qp.0].handle, batch),
        )
    }

    pub(super) fn post_shared_receives(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), Refused> {
        let shared = self.tables.srqs.find(srq).map_err(at_start)?;
        // Where our count may be too high, only the driver knows when the queue is full.
        let depth = if shared.overcounts { u32::MAX } else { shared.spec.depth };
        let (queue, shape) = (Queue::Shared(srq), (shared.spec.pd, depth, shared.spec.max_sges, self.copies_receives));
        self.post_all(
            queue,
            requests,
            |tables, request, batch| tables.stage_receive(queue, shape, request, batch),
            |driver, tables, batch| driver.post_srq_recv(&tables.srqs[srq.0].handle, batch),
        )
    }

    /// Posts up to the first request that `stage` or the driver refuses.
    #[inline]
    fn post_all<R, W: WorkRequest>(
        &mut self,
        queue: Queue,
        requests: &[R],
        stage: impl Fn(&mut Tables<'_>, &R, &mut Batch<W>) -> Result<(), Cause>,
        submit: impl Fn(&Driver, &Tables<'_>, &mut Batch<W>) -> Result<(), (Option<usize>, Code)>,
    ) -> Result<(), Refused> {
        let mut posted = 0;
        while posted < requests.len() {
            let (mut batch, mut staged) = (Batch::new(), Ok(()));
            for request in &requests[posted..] {
                let entries = batch.entries.len();
                staged = stage(&mut self.tables, request, &mut batch);
                if staged.is_err() {
                    batch.entries.truncate(entries);
                }
                if staged.is_err() || !batch.has_room() || !self.shim.posts_lists() {
                    break;
                }
            }
            if !batch.requests.is_empty()
                && let Err((index, code)) = submit(&self.driver, &self.tables, &mut batch)
            {
                return Err((posted + index.unwrap_or(0), self.take_back(queue, &batch.requests, index, code)));
            }
            posted += batch.requests.len();
            staged.map_err(|cause| (posted, cause.into()))?;
        }
        Ok(())
    }

    /// Frees the tickets of the requests that the driver did not take.
    #[cold]
    fn take_back(&mut self, queue: Queue, batch: &[impl WorkRequest], refused: Option<usize>, code: Code) -> Failure {
        let failure = Failure::of(code, Call::Post, &self.shim);
        // If the driver names no request, it may have queued them all and failed to ring its
        // doorbell. They then keep their tickets, so that their regions stay.
        let refused = refused.or((batch.len() == 1 && failure.cause == Cause::QueueFull).then_some(0));
        for request in &batch[refused.unwrap_or(batch.len())..] {
            let (requests, outstanding, regions) = self.tables.ledger(queue);
            requests.remove(Ticket::from_id(request.id()), outstanding, regions);
        }
        failure
    }
}

fn at_start(cause: Cause) -> Refused {
    (0, cause.into())
}

impl Tables<'_> {
    #[inline]
    fn stage_send(
        &mut self,
        handle: Qp,
        request: &SendRequest<'_>,
        capabilities: &Capabilities,
        batch: &mut Batch<sys::ibv_send_wr>,
    ) -> Result<(), Cause> {
        let qp = &mut self.qps[handle.0];
        let length = check::send(request, qp.state, &qp.spec, &qp.settings)?;
        check::capable(request, length, capabilities)?;
        let (opcode, mut target) = operation_to_c(request);
        if let Some(destination) = request.destination {
            let ah = self.ahs.find(destination.ah)?;
            if ah.pd != qp.spec.pd {
                return Err(Cause::WrongDomain(ObjectKind::Ah));
            }
            // Hardware makes this substitution, but Soft-RoCE does not.
            let remote_qkey = destination.qkey.or_own(qp.settings.qkey).0;
            target.ud = sys::ibv_send_ud { ah: ah.handle.get(), remote_qpn: destination.qpn.get(), remote_qkey };
        }

        let (sges, fetches, first) = (request.payload.sges(), request.operation.fetches(), batch.entries.len());
        let needed = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
        stage_entries(&self.regions, sges, qp.spec.pd, needed, false, batch)?;
        let mut send_flags = (request.flags & SendFlags::all()).bits().into();
        if let Payload::Inline(bytes @ [_, ..]) = request.payload {
            send_flags |= sys::IBV_SEND_INLINE;
            _ = batch.entries.push(sys::ibv_sge { addr: bytes.as_ptr().expose_provenance() as u64, length, lkey: 0 });
        }
        let num_sge = (batch.entries.len() - first) as i32;
        // Drivers read only the first entry of an atomic, and write all eight bytes there.
        if fetches && opcode != sys::IBV_WR_RDMA_READ && num_sge != 1 {
            return Err(Cause::Invalid("an atomic needs its 8 local bytes in one piece"));
        }

        qp.sends.check_room(qp.spec.send_depth)?;
        let kind = request.operation.completion_kind();
        let may_be_overtaken = opcode == sys::IBV_WR_RDMA_READ && request.flags.contains(SendFlags::SIGNALLED);
        let record = Request { id: request.id, queue: Queue::Send(handle), kind, length, may_be_overtaken };
        let ticket = self.requests.add(record, sges, &mut qp.sends, &mut self.regions)?;
        _ = batch.requests.push(sys::ibv_send_wr {
            wr_id: ticket.id(),
            num_sge,
            opcode,
            send_flags,
            imm_data: request.immediate.unwrap_or(0).to_be(),
            wr: target,
            ..sys::ibv_send_wr::default()
        });
        Ok(())
    }

    #[inline]
    fn stage_receive(
        &mut self,
        queue: Queue,
        (pd, depth, max_sges, is_copied): (Pd, u32, u32, bool),
        request: &RecvRequest<'_>,
        batch: &mut Batch<sys::ibv_recv_wr>,
    ) -> Result<(), Cause> {
        check::receive(request, max_sges)?;
        let (sges, first) = (request.payload.sges(), batch.entries.len());
        stage_entries(&self.regions, sges, pd, Access::LOCAL_WRITE, is_copied, batch)?;
        let (requests, outstanding, regions) = self.ledger(queue);
        outstanding.check_room(depth)?;
        let record = Request { id: request.id, queue, kind: CompletionKind::Recv, length: 0, may_be_overtaken: false };
        let wr_id = requests.add(record, sges, outstanding, regions)?.id();
        let num_sge = (batch.entries.len() - first) as i32;
        _ = batch.requests.push(sys::ibv_recv_wr { wr_id, num_sge, ..sys::ibv_recv_wr::default() });
        Ok(())
    }
}

/// `is_copied` says that the driver may touch the entries with the processor.
#[inline]
fn stage_entries<W>(
    regions: &Slab<'_, Region>,
    sges: &[Sge],
    pd: Pd,
    needed: Access,
    is_copied: bool,
    batch: &mut Batch<W>,
) -> Result<(), Cause> {
    for sge in sges {
        let region = regions.find(sge.mr)?;
        let source = region.registration.source();
        source.check_not_borrowed()?;
        if is_copied && !source.kind().is_cpu_accessible() {
            return Err(Cause::Unsupported(
                "receives into memory that the processor cannot touch, as its driver copies short messages itself; \
                 use READ or WRITE, or on mlx5 set MLX5_SCATTER_TO_CQE=0",
            ));
        }
        Grant { pd: region.pd, access: region.access, length: source.len() }.covers(sge, pd, needed)?;
        // Some hardware reads a length of 0 as 2 GiB.
        if sge.length > 0 {
            batch.entries.push(region.registration.entry(sge)).map_err(|_| Cause::Unsupported("so many entries"))?;
        }
    }
    Ok(())
}

#[inline]
fn operation_to_c(request: &SendRequest<'_>) -> (u32, sys::ibv_send_target) {
    let rdma = |at: RemoteAddress| sys::ibv_send_target {
        rdma: sys::ibv_send_rdma { remote_addr: at.address, rkey: at.key.0 },
    };
    let atomic = |at: RemoteAddress, compare_add, swap| sys::ibv_send_target {
        atomic: sys::ibv_send_atomic { remote_addr: at.address, compare_add, swap, rkey: at.key.0 },
    };
    match (request.operation, request.immediate) {
        (Operation::Send, Some(_)) => (sys::IBV_WR_SEND_WITH_IMM, sys::ibv_send_target::default()),
        (Operation::Write(to), None) => (sys::IBV_WR_RDMA_WRITE, rdma(to)),
        (Operation::Write(to), Some(_)) => (sys::IBV_WR_RDMA_WRITE_WITH_IMM, rdma(to)),
        (Operation::Read(from), _) => (sys::IBV_WR_RDMA_READ, rdma(from)),
        (Operation::FetchAdd { remote, add }, _) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(remote, add, 0)),
        (Operation::CompareSwap { remote, compare, swap }, _) => {
            (sys::IBV_WR_ATOMIC_CMP_AND_SWP, atomic(remote, compare, swap))
        }
        // Those about windows have been refused.
        _ => (sys::IBV_WR_SEND, sys::ibv_send_target::default()),
    }
}
