//! `ibv_cq_ex`, which gives one completion at a time, field by field.

use std::ffi::c_uint;

use super::cq::{self, CqSpec};
use super::poll::take;
use crate::abi::objects::{CompletionQueue, Context, Function};
use crate::abi::requests::CqInitEx;
use crate::abi::sys::ibv_wc;
use crate::boundary::{Code, Failure, Ptr, Result, call};

const IBV_WC_STANDARD_FLAGS: u64 = 0x7f;
const IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1;
const IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1;

pub extern "C" fn create_cq_ex(context: Ptr<Context>, attr: Ptr<CqInitEx>) -> Ptr<CompletionQueue> {
    call("ibv_create_cq_ex", || {
        let &CqInitEx { cqe, cq_context, channel, comp_vector, wc_flags, comp_mask, flags } = attr.get()?;
        if wc_flags & !IBV_WC_STANDARD_FLAGS != 0 {
            return Err(Failure::unsupported("timestamps, tags or VLANs in completions"));
        }
        if comp_mask > IBV_CQ_INIT_ATTR_MASK_FLAGS || (comp_mask != 0 && flags > IBV_CREATE_CQ_ATTR_SINGLE_THREADED) {
            return Err(Failure::unsupported("parent domains, or ignoring an overrun"));
        }
        cq::create(context, CqSpec { depth: cqe.into(), cq_context, channel, vector: comp_vector.into() }, functions())
    })
}

fn advance(cq: &CompletionQueue) -> Result<()> {
    let mut next = ibv_wc::default();
    if take(cq.cq, Ptr::to_mut(&mut next), 1)? == 0 {
        return Err(Failure::usual(libc::ENOENT));
    }
    cq.status.set(next.status);
    cq.wr_id.set(next.wr_id);
    cq.current.set(next);
    Ok(())
}

extern "C" fn start_poll(cq: Ptr<CompletionQueue>, _attr: Ptr<u32>) -> Code {
    call("ibv_start_poll", || {
        let cq = cq.get()?;
        cq.turn.take();
        advance(cq).inspect_err(|_| cq.turn.end())
    })
}

extern "C" fn next_poll(cq: Ptr<CompletionQueue>) -> Code {
    call("ibv_next_poll", || advance(cq.get()?))
}

extern "C" fn end_poll(cq: Ptr<CompletionQueue>) {
    cq.optional().into_iter().for_each(|cq| cq.turn.end());
}

/// In the order of the struct.
fn functions() -> [Function; 24] {
    macro_rules! readers {
        ($($field:ident)*) => {[$({
            extern "C" fn read(cq: Ptr<CompletionQueue>) -> c_uint {
                cq.optional().map_or(0, |cq| cq.current.get().$field.into())
            }
            read as *const ()
        }),*]};
    }
    let polling = [start_poll as *const (), next_poll as *const (), end_poll as *const ()];
    let mut all = polling
        .into_iter()
        .chain(readers!(opcode vendor_err byte_len imm_data qp_num src_qp wc_flags slid sl dlid_path_bits));
    std::array::from_fn(|_| all.next().map_or(0, |function| function as Function))
}
