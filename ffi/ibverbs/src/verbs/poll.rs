//! Takes completions, and gives them C's form.

use std::ffi::c_int;

use verbcore::types::Gid;
use verbcore::verbs::CompletionKind;
use verbcore::{Completion, Cq, Status};

use crate::abi::objects::CompletionQueue;
use crate::abi::requests::{IBV_WC_GRH, IBV_WC_WITH_INV};
use crate::abi::sys::{self, ibv_wc};
use crate::boundary::{Count, Failure, Ptr, Result, call, explain, is_explaining};
use crate::process::process;

const BATCH: usize = 16;
/// On RoCE, mlx5 gives a datagram's kind in place of its service level. UCX drops every IPv4 datagram without that.
const UDP_OVER_IPV6: u8 = 0b1001;
const UDP_OVER_IPV4: u8 = 0b1010;

#[inline]
fn to_c(completion: &Completion, own: Gid) -> ibv_wc {
    let opcode = match completion.kind {
        CompletionKind::Write => 1,
        CompletionKind::Read => 2,
        CompletionKind::CompareSwap => 3,
        CompletionKind::FetchAdd => 4,
        CompletionKind::BindWindow => 5,
        CompletionKind::InvalidateWindow => 6,
        CompletionKind::Recv | CompletionKind::RecvInvalidate => 128,
        CompletionKind::RecvWrite => sys::IBV_WC_RECV_RDMA_WITH_IMM,
        _ => 0,
    };
    let (imm_data, flags) = match completion.immediate {
        Some(key) if completion.kind == CompletionKind::RecvInvalidate => (key, IBV_WC_WITH_INV),
        Some(immediate) => (immediate.to_be(), sys::IBV_WC_WITH_IMM),
        None => (0, 0),
    };
    ibv_wc {
        wr_id: completion.id,
        status: completion.status.code().into(),
        opcode,
        byte_len: completion.length,
        imm_data,
        qp_num: completion.qpn.get(),
        src_qp: completion.source_qpn.unwrap_or_default().get(),
        wc_flags: flags | completion.source_qpn.map_or(0, |_| IBV_WC_GRH),
        sl: completion.source_qpn.map_or(0, |_| if own.is_ipv4() { UDP_OVER_IPV4 } else { UDP_OVER_IPV6 }),
        ..ibv_wc::default()
    }
}

/// A flush comes in hundreds, so only the first of a queue pair's is explained.
#[cold]
fn explain_failure(&Completion { id, status, qpn, .. }: &Completion) {
    thread_local! {
        static LAST: std::cell::Cell<Option<verbcore::types::Qpn>> = const { std::cell::Cell::new(None) };
    }
    if LAST.replace(Some(qpn)) != Some(qpn) || status != Status::Flushed {
        explain(format_args!("the request with wr_id {id:#x} on queue pair {qpn} has failed: {status}"));
    }
}

/// Fills up to `room` places, and returns how many.
#[inline]
pub fn take(cq: Cq, into: Ptr<ibv_wc>, room: usize) -> Result<usize> {
    let (process, mut batch) = (process()?, [Completion::default(); BATCH]);
    let found = process.device.poll(|_, device| {
        let mut count = 0;
        while count < room {
            let wanted = (room - count).min(BATCH);
            let polled = match device.poll_cq(cq, &mut batch[..wanted]) {
                Ok(polled) => polled,
                Err(_) if count > 0 => break,
                Err(error) => return Some(Err(error)),
            };
            for completion in &batch[..polled] {
                if completion.status != Status::Success && is_explaining() {
                    explain_failure(completion);
                }
                _ = into.write_at(count, to_c(completion, process.gid));
                count += 1;
            }
            if polled < wanted {
                break;
            }
        }
        (count > 0).then_some(Ok(count))
    })?;
    Ok(found.transpose()?.unwrap_or(0))
}

pub extern "C" fn poll_cq(cq: Ptr<CompletionQueue>, room: c_int, into: Ptr<ibv_wc>) -> Count {
    call("ibv_poll_cq", || {
        let room = Failure::at_most("num_entries", room, if into.is_null() { 0 } else { c_int::MAX })?;
        take(cq.get()?.cq, into, room as usize)
    })
}
