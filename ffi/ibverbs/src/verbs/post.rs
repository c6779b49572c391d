//! Posts work requests. A wrong key or range is not refused: as on a NIC, its request fails in its turn.

use std::ffi::c_int;

use verbcore::types::{QKey, Qpn, RemoteKey};
use verbcore::verbs::{Destination, Operation, Payload, PostError, SendFlags, Sge};
use verbcore::{Access, Device, Mr, Pd, RecvRequest, RemoteAddress, SendRequest, Status};

use crate::abi::objects::{AddressHandle, QueuePair, SharedQueue, Window};
use crate::abi::requests::{
    IBV_ACCESS_ZERO_BASED, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV, RecvWr, SendWr, WindowBind,
};
use crate::abi::sys::{self, ibv_sge};
use crate::boundary::{Code, Failure, Ptr, Result, call, explain};
use crate::process::{MAX_INLINE, MAX_SGE, Registry, process};

type Entries = heapless::Vec<Sge, { MAX_SGE as usize }>;
type InlineBytes = heapless::Vec<u8, { MAX_INLINE as usize }>;

#[inline]
fn entries_of<'a>(list: Ptr<ibv_sge>, count: c_int) -> Result<&'a [ibv_sge]> {
    list.slice(Failure::at_most("num_sge", count, MAX_SGE)? as usize)
}

#[inline]
fn translate(registry: &Registry, entry: &ibv_sge, (pd, needed): (Pd, Access), id: u64) -> Sge {
    let Some(region) = registry.regions.get(&entry.lkey) else {
        return refuse(entry, id, format_args!("no region has that lkey"));
    };
    let sge = region.mr.slice(entry.addr.wrapping_sub(region.iova) as usize, entry.length);
    match region.grant.covers(&sge, pd, needed) {
        Ok(()) => sge,
        Err(verbcore::verbs::Cause::OutOfBounds(_)) => {
            refuse(entry, id, format_args!("its region has {} bytes at {:#x}", region.grant.length, region.iova))
        }
        Err(cause) => refuse(entry, id, format_args!("{cause}")),
    }
}

#[cold]
fn refuse(&ibv_sge { addr, length, lkey }: &ibv_sge, id: u64, why: std::fmt::Arguments<'_>) -> Sge {
    explain(format_args!(
        "the request with wr_id {id:#x} will fail: it names {length} bytes at {addr:#x} with lkey {lkey:#x}, but {why}"
    ));
    Mr::UNREGISTERED.slice(0, length)
}

/// An empty entry needs no key.
#[inline]
fn translate_all(registry: &Registry, list: &[ibv_sge], rights: (Pd, Access), id: u64, into: &mut Entries) {
    into.extend(list.iter().filter(|entry| entry.length > 0).map(|entry| translate(registry, entry, rights, id)));
}

#[inline]
fn operation_of(request: &SendWr) -> Result<(Operation, Option<u32>)> {
    let (target, immediate) = (&request.wr, Some(u32::from_be(request.imm_data)));
    let remote = RemoteAddress { address: target.first, key: RemoteKey(target.second[0]) };
    let atomic = || {
        let bytes = target.second.map(u32::to_ne_bytes);
        let operand = u64::from_ne_bytes(std::array::from_fn(|index| bytes[index / 4][index % 4]));
        (RemoteAddress { key: RemoteKey(target.atomic_rkey), ..remote }, operand)
    };
    Ok(match request.opcode {
        sys::IBV_WR_SEND => (Operation::Send, None),
        sys::IBV_WR_SEND_WITH_IMM => (Operation::Send, immediate),
        sys::IBV_WR_RDMA_WRITE => (Operation::Write(remote), None),
        sys::IBV_WR_RDMA_WRITE_WITH_IMM => (Operation::Write(remote), immediate),
        sys::IBV_WR_RDMA_READ => (Operation::Read(remote), None),
        sys::IBV_WR_ATOMIC_FETCH_AND_ADD => (Operation::FetchAdd { remote: atomic().0, add: atomic().1 }, None),
        sys::IBV_WR_ATOMIC_CMP_AND_SWP => {
            (Operation::CompareSwap { remote: atomic().0, compare: atomic().1, swap: target.swap }, None)
        }
        IBV_WR_SEND_WITH_INV => (Operation::SendAndInvalidate(RemoteKey(request.imm_data)), None),
        IBV_WR_LOCAL_INV => (Operation::InvalidateWindow(RemoteKey(request.imm_data)), None),
        IBV_WR_BIND_MW => (binding_of(request)?, None),
        other => return Err(Failure::unsupported(format_args!("the opcode {other}"))),
    })
}

#[cold]
fn binding_of(SendWr { mw, mw_rkey, bind_info: info, .. }: &SendWr) -> Result<Operation> {
    let (region, iova) = info.mr.optional().map_or((Mr::UNREGISTERED, 0), |region| (region.mr, region.iova));
    Ok(Operation::BindWindow {
        window: mw.get()?.mw,
        tag: *mw_rkey as u8,
        region,
        offset: info.addr.wrapping_sub(iova) as usize,
        length: info.length as usize,
        access: Access::from_bits_truncate(info.mw_access_flags),
        is_zero_based: info.mw_access_flags & IBV_ACCESS_ZERO_BASED != 0,
    })
}

#[inline]
fn gather<'a>(list: &[ibv_sge], into: &'a mut InlineBytes) -> Result<&'a [u8]> {
    let bytes_of = |entry: &ibv_sge| Ptr::at(entry.addr).slice(entry.length as usize);
    if let [only] = list {
        return bytes_of(only);
    }
    for entry in list {
        into.extend_from_slice(bytes_of(entry)?)
            .map_err(|_| Failure::invalid("the message is longer than max_inline_data"))?;
    }
    Ok(into)
}

/// Gives `take` the device's form of a request.
#[inline]
pub fn with_request<E: Into<Failure>>(
    registry: &Registry,
    qp: &QueuePair,
    wr: &SendWr,
    take: impl FnOnce(&SendRequest<'_>) -> Result<(), E>,
) -> Result<()> {
    let ((operation, immediate), mut entries, mut inline) = (operation_of(wr)?, Entries::new(), InlineBytes::new());
    let payload = if matches!(wr.opcode, IBV_WR_BIND_MW | IBV_WR_LOCAL_INV) {
        Payload::EMPTY
    } else if wr.send_flags & sys::IBV_SEND_INLINE != 0 && !operation.fetches() {
        Payload::Inline(gather(entries_of(wr.sg_list, wr.num_sge)?, &mut inline)?)
    } else {
        let needed = if operation.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
        translate_all(registry, entries_of(wr.sg_list, wr.num_sge)?, (qp.domain, needed), wr.wr_id, &mut entries);
        Payload::List(&entries)
    };
    let mut request = SendRequest::new(wr.wr_id, operation, payload);
    (request.immediate, request.flags) = (immediate, SendFlags::from_bits_truncate(wr.send_flags as u8));
    request.flags.set(SendFlags::SIGNALLED, qp.signals_all || request.flags.contains(SendFlags::SIGNALLED));
    if qp.qp_type == sys::IBV_QPT_UD && operation == Operation::Send {
        let (ah, [qpn, qkey], mtu) =
            (Ptr::<AddressHandle>::at(wr.wr.first).get()?.ah, wr.wr.second, process()?.port.mtu);
        request.destination = Some(Destination { ah, qpn: Qpn::new(qpn), qkey: QKey(qkey) });
        if payload.length() > mtu.bytes().into() {
            explain(format_args!(
                "the request with wr_id {:#x} will fail: a UD message has at most the MTU's {mtu} bytes",
                wr.wr_id
            ));
            request = SendRequest::new(wr.wr_id, Operation::Fail(Status::LocalLength), Payload::EMPTY);
        }
    }
    take(&request).map_err(Into::into)
}

/// Posts a list in order. After a refusal, `bad` has the request that was refused.
#[inline]
fn post_list<W>(mut next: Ptr<W>, bad: Ptr<Ptr<W>>, mut post: impl FnMut(&W) -> Result<Ptr<W>>) -> Result<()> {
    while let Some(request) = next.optional() {
        next = post(request).inspect_err(|_| _ = bad.write(next))?;
    }
    Ok(())
}

#[inline]
fn send_list(qp: &QueuePair, first: Ptr<SendWr>, bad: Ptr<Ptr<SendWr>>) -> Result<()> {
    process()?.device.send(|registry, device| {
        post_list(first, bad, |wr| {
            with_request(registry, qp, wr, |request| device.post_send(qp.qp, std::slice::from_ref(request)))
                .map(|()| wr.next)
        })
    })?
}

pub extern "C" fn post_send(qp: Ptr<QueuePair>, first: Ptr<SendWr>, bad: Ptr<Ptr<SendWr>>) -> Code {
    call("ibv_post_send", || send_list(qp.get()?, first, bad))
}

/// A window of type 1 gets its next key at once.
pub extern "C" fn bind_mw(qp: Ptr<QueuePair>, mw: Ptr<Window>, bind: Ptr<WindowBind>) -> Code {
    call("ibv_bind_mw", || {
        let (&WindowBind { wr_id, send_flags, bind_info }, key) = (bind.get()?, &mw.get()?.rkey);
        let mw_rkey = RemoteKey(key.get()).with_tag((key.get() as u8).wrapping_add(1)).0;
        let request = SendWr { wr_id, opcode: IBV_WR_BIND_MW, send_flags, mw, mw_rkey, bind_info, ..SendWr::default() };
        send_list(qp.get()?, Ptr::to(&request), Ptr::NULL).map(|()| key.set(mw_rkey))
    })
}

#[inline]
fn receive_list(
    pd: Pd,
    first: Ptr<RecvWr>,
    bad: Ptr<Ptr<RecvWr>>,
    post: impl Fn(&mut dyn Device, &[RecvRequest<'_>]) -> Result<(), PostError>,
) -> Result<()> {
    process()?.device.receive(|registry, device| {
        post_list(first, bad, |wr| {
            let mut entries = Entries::new();
            translate_all(
                registry,
                entries_of(wr.sg_list, wr.num_sge)?,
                (pd, Access::LOCAL_WRITE),
                wr.wr_id,
                &mut entries,
            );
            post(device, &[RecvRequest::new(wr.wr_id, &entries[..])])?;
            Ok(wr.next)
        })
    })?
}

pub extern "C" fn post_recv(qp: Ptr<QueuePair>, first: Ptr<RecvWr>, bad: Ptr<Ptr<RecvWr>>) -> Code {
    call("ibv_post_recv", || {
        let qp = qp.get()?;
        receive_list(qp.domain, first, bad, |device, requests| device.post_recv(qp.qp, requests))
    })
}

pub extern "C" fn post_srq_recv(srq: Ptr<SharedQueue>, first: Ptr<RecvWr>, bad: Ptr<Ptr<RecvWr>>) -> Code {
    call("ibv_post_srq_recv", || {
        let srq = srq.get()?;
        receive_list(srq.domain, first, bad, |device, requests| device.post_srq_recv(srq.srq, requests))
    })
}
