//! `ibv_wr_*`, which build requests call by call. `ibv_wr_complete` posts all of them or none.

use std::ffi::{c_int, c_uint};

use verbcore::Transport;

use super::post::with_request;
use crate::abi::objects::{AddressHandle, Function, QueuePair, Staged, Window};
use crate::abi::requests::{
    BindInfo, DataBuffer, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV, SendWr, Target,
};
use crate::abi::sys::{self, ibv_sge};
use crate::boundary::{Code, Failure, Ptr, call};
use crate::event_queue::lock;
use crate::process::{MAX_INLINE, MAX_SGE, process};

type Qp = Ptr<QueuePair>;

/// As `send_ops_flags`, in which each opcode is a bit.
pub fn operations_of(transport: Transport) -> u64 {
    let sends = 1 << sys::IBV_WR_SEND | 1 << sys::IBV_WR_SEND_WITH_IMM;
    let writes = 1 << sys::IBV_WR_RDMA_WRITE | 1 << sys::IBV_WR_RDMA_WRITE_WITH_IMM;
    match transport {
        Transport::Uc => sends | writes | 1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
        Transport::Rc => (2 << IBV_WR_SEND_WITH_INV) - 1,
        _ => sends,
    }
}

/// In the order of the struct.
pub fn functions() -> [Function; 28] {
    macro_rules! table {
        ($($function:ident)*) => { [$($function as *const () as Function),*] };
    }
    let known = table!(
        atomic_cmp_swp atomic_fetch_add bind_mw local_inv rdma_read rdma_write rdma_write_imm send send_imm send_inv
        unsupported set_ud_addr unsupported set_inline_data set_inline_data_list set_sge set_sge_list start complete abort
        unsupported
    );
    std::array::from_fn(|index| known[index.min(known.len() - 1)])
}

fn begin(qp: Qp, opcode: c_uint, request: SendWr) {
    let Some(qp) = qp.optional() else { return };
    let (wr_id, send_flags) = (qp.wr_id.get(), qp.wr_flags.get() & !sys::IBV_SEND_INLINE);
    let request = SendWr { wr_id, send_flags, opcode, ..request };
    if let Some(all) = &mut *lock(&qp.staged) {
        all.push(Staged { request, ..Staged::default() });
    }
}

/// Changes the request that was begun last. If `change` gives `None`, the whole batch is refused.
fn amend(qp: Qp, change: impl FnOnce(&mut Staged) -> Option<()>) {
    let Some(qp) = qp.optional() else { return };
    let mut staged = lock(&qp.staged);
    if staged.as_mut().and_then(|all| change(all.last_mut()?)).is_none() {
        *staged = None;
    }
}

fn to_memory(rkey: u32, address: u64) -> SendWr {
    SendWr { wr: Target { first: address, second: [rkey, 0], ..Target::default() }, ..SendWr::default() }
}

fn atomic(atomic_rkey: u32, address: u64, operand: u64, swap: u64) -> SendWr {
    let [a, b, c, d, e, f, g, h] = operand.to_ne_bytes();
    let second = [[a, b, c, d], [e, f, g, h]].map(u32::from_ne_bytes);
    SendWr { wr: Target { first: address, second, swap, atomic_rkey }, ..SendWr::default() }
}

extern "C" fn atomic_cmp_swp(qp: Qp, rkey: u32, address: u64, compare: u64, swap: u64) {
    begin(qp, sys::IBV_WR_ATOMIC_CMP_AND_SWP, atomic(rkey, address, compare, swap));
}

extern "C" fn atomic_fetch_add(qp: Qp, rkey: u32, address: u64, add: u64) {
    begin(qp, sys::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(rkey, address, add, 0));
}

extern "C" fn bind_mw(qp: Qp, mw: Ptr<Window>, mw_rkey: u32, info: Ptr<BindInfo>) {
    begin(qp, IBV_WR_BIND_MW, SendWr { mw, mw_rkey, ..SendWr::default() });
    amend(qp, |staged| info.optional().map(|info| staged.request.bind_info = *info));
}

extern "C" fn local_inv(qp: Qp, rkey: u32) {
    begin(qp, IBV_WR_LOCAL_INV, SendWr { imm_data: rkey, ..SendWr::default() });
}

extern "C" fn rdma_read(qp: Qp, rkey: u32, address: u64) {
    begin(qp, sys::IBV_WR_RDMA_READ, to_memory(rkey, address));
}

extern "C" fn rdma_write(qp: Qp, rkey: u32, address: u64) {
    begin(qp, sys::IBV_WR_RDMA_WRITE, to_memory(rkey, address));
}

extern "C" fn rdma_write_imm(qp: Qp, rkey: u32, address: u64, imm_data: u32) {
    begin(qp, sys::IBV_WR_RDMA_WRITE_WITH_IMM, SendWr { imm_data, ..to_memory(rkey, address) });
}

extern "C" fn send(qp: Qp) {
    begin(qp, sys::IBV_WR_SEND, SendWr::default());
}

extern "C" fn send_imm(qp: Qp, imm_data: u32) {
    begin(qp, sys::IBV_WR_SEND_WITH_IMM, SendWr { imm_data, ..SendWr::default() });
}

extern "C" fn send_inv(qp: Qp, rkey: u32) {
    begin(qp, IBV_WR_SEND_WITH_INV, SendWr { imm_data: rkey, ..SendWr::default() });
}

extern "C" fn unsupported(qp: Qp) {
    amend(qp, |_| None);
}

extern "C" fn set_ud_addr(qp: Qp, ah: Ptr<AddressHandle>, qpn: u32, qkey: u32) {
    let is_datagram = qp.optional().is_some_and(|qp| qp.qp_type == sys::IBV_QPT_UD);
    amend(qp, |staged| {
        is_datagram
            .then(|| staged.request.wr = Target { first: ah.address(), second: [qpn, qkey], ..Target::default() })
    });
}

extern "C" fn set_inline_data(qp: Qp, addr: Ptr<u8>, length: usize) {
    set_inline_data_list(qp, 1, Ptr::to(&DataBuffer { addr, length }));
}

extern "C" fn set_inline_data_list(qp: Qp, count: usize, buffers: Ptr<DataBuffer>) {
    amend(qp, |Staged { request, entries, inline }| {
        for buffer in buffers.slice(count).ok()? {
            (buffer.length <= MAX_INLINE as usize - inline.len()).then_some(())?;
            inline.extend_from_slice(buffer.addr.slice(buffer.length).ok()?);
        }
        *entries = vec![ibv_sge { addr: Ptr::to_slice(inline).address(), length: inline.len() as u32, lkey: 0 }];
        (request.sg_list, request.num_sge) = (Ptr::to_slice(entries), 1);
        request.send_flags |= sys::IBV_SEND_INLINE;
        Some(())
    });
}

extern "C" fn set_sge(qp: Qp, lkey: u32, addr: u64, length: u32) {
    set_sge_list(qp, 1, Ptr::to(&ibv_sge { addr, length, lkey }));
}

extern "C" fn set_sge_list(qp: Qp, count: usize, list: Ptr<ibv_sge>) {
    amend(qp, |Staged { request, entries, .. }| {
        *entries = list.slice(Some(count).filter(|count| *count <= MAX_SGE as usize)?).ok()?.to_vec();
        (request.sg_list, request.num_sge) = (Ptr::to_slice(entries), count as c_int);
        Some(())
    });
}

extern "C" fn start(qp: Qp) {
    if let Some(qp) = qp.optional() {
        qp.turn.take();
        lock(&qp.staged).get_or_insert_default().clear();
    }
}

extern "C" fn complete(qp: Qp) -> Code {
    call("ibv_wr_complete", || {
        let (qp, device) = (qp.get()?, &process()?.device);
        let staged = lock(&qp.staged);
        // Another thread may go on to `start`, and waits there for `staged`.
        qp.turn.end();
        let all = staged
            .as_deref()
            .ok_or(Failure::invalid("a call since ibv_wr_start came out of order, or had too much data"))?;
        device.send(|registry, device| {
            for (ahead, Staged { request, .. }) in (0..).zip(all).filter(|_| all.len() > 1) {
                with_request(registry, qp, request, |request| device.check_send(qp.qp, request, ahead))?;
            }
            all.iter().try_for_each(|Staged { request, .. }| {
                with_request(registry, qp, request, |request| device.post_send(qp.qp, std::slice::from_ref(request)))
            })
        })?
    })
}

extern "C" fn abort(qp: Qp) {
    qp.optional().into_iter().for_each(|qp| qp.turn.end());
}
