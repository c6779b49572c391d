//! Joins and leaves multicast groups.

use std::ffi::c_void;

use libc::sockaddr;
use verbcore::types::{Gid, Qpn};

use super::events::step;
use super::with_ids;
use crate::abi::cm::{Event, EventKind, Id, JoinAttr, RDMA_UDP_QKEY, UdParam, address_vector};
use crate::boundary::{Failure, Ptr, Result, Status, call, system};
use crate::ids::Membership;
use crate::verbs::address;

fn group_at(address: Ptr<sockaddr>) -> Result<Gid> {
    let address = system::read_address(address)?.ip().to_canonical();
    address
        .is_multicast()
        .then(|| address.into())
        .ok_or_else(|| Failure::invalid(format!("{address} is no multicast address")))
}

fn group_of(event: &Event) -> Gid {
    Gid::new(event.param.get().ah_attr.grh.dgid.raw)
}

fn join(id: Ptr<Id>, membership: Membership, context: Ptr<c_void>) -> Result<()> {
    let object = id.get()?;
    if object.verbs.get().is_null() || !object.is_datagram() {
        return Err(Failure::invalid("the id must be of RDMA_PS_UDP, and have an address that is bound or resolved"));
    }
    step(id, |ids, _| {
        let record = ids.record(id)?;
        record.groups.push(membership);
        let ah_attr = address_vector(membership.group, record.traffic_class);
        let param = UdParam {
            private_data: context.cast(),
            ah_attr,
            qp_num: Qpn::MULTICAST.get(),
            qkey: RDMA_UDP_QKEY.0,
            ..UdParam::default()
        };
        Id::report_with(id, (EventKind::MulticastJoin, 0), param, &[])
    })
}

/// Attaches the queue pair that the id of a join has by now.
pub fn attach(event: &Event) -> Result<()> {
    let group = group_of(event);
    let receives = with_ids(|ids, _| {
        Ok(ids.record(event.id)?.groups.iter().any(|joined| joined.group == group && !joined.is_send_only))
    })?;
    event.id.get()?.qp.get().optional().filter(|_| receives).map_or(Ok(()), |qp| address::attach(qp, group))
}

/// The queue pair may have come after a join, and so not be attached.
pub fn detach_all(id: &Id, groups: &[Membership]) {
    for membership in groups {
        id.qp.get().optional().into_iter().for_each(|qp| _ = address::detach(qp, membership.group));
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_join_multicast(id: Ptr<Id>, address: Ptr<sockaddr>, context: Ptr<c_void>) -> Status {
    call("rdma_join_multicast", || join(id, Membership { group: group_at(address)?, is_send_only: false }, context))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_join_multicast_ex(id: Ptr<Id>, attr: Ptr<JoinAttr>, context: Ptr<c_void>) -> Status {
    const ADDRESS_AND_FLAGS: u32 = 3;
    call("rdma_join_multicast_ex", || match *attr.get()? {
        JoinAttr { comp_mask: ADDRESS_AND_FLAGS, join_flags: flags @ (0 | 1), addr } => {
            join(id, Membership { group: group_at(addr)?, is_send_only: flags == 1 }, context)
        }
        _ => Err(Failure::invalid("it needs an address, and the join flags of a full or a send-only member")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_leave_multicast(id: Ptr<Id>, address: Ptr<sockaddr>) -> Status {
    call("rdma_leave_multicast", || {
        let (object, group) = (id.get()?, group_at(address)?);
        let membership = with_ids(|ids, _| {
            let groups = &mut ids.record(id)?.groups;
            let place = groups.iter().position(|joined| joined.group == group);
            place
                .map(|place| groups.remove(place))
                .ok_or(Failure::new(libc::EADDRNOTAVAIL, "the id has not joined that group"))
        })?;
        let is_its_join =
            |event: &Event| event.id == id && event.event.get() == EventKind::MulticastJoin && group_of(event) == group;
        object
            .channel
            .get()
            .get()?
            .events
            .remove(|event| event.optional().is_some_and(is_its_join))
            .into_iter()
            .for_each(Ptr::free);
        detach_all(object, &[membership]);
        Ok(())
    })
}
