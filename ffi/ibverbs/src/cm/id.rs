//! Channels and ids: their life, their addresses and their options.

use std::ffi::{c_int, c_uint, c_void};
use std::net::SocketAddr;

use libc::sockaddr;
use verbcore::internal::{Reach, Site};

use super::events::{acknowledge, discard_request, step};
use super::{devices, multicast, with_ids};
use crate::abi::cm::{Event, EventChannel, Id, qp_type_of};
use crate::boundary::{Failure, Ptr, Result, Status, call, system};
use crate::process::{opened, process};

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> Ptr<EventChannel> {
    call("rdma_create_event_channel", || process().and_then(|_| EventChannel::create()))
}

/// Its ids lose their connections and ports, as when the kernel's descriptor is closed.
#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: Ptr<EventChannel>) {
    call("rdma_destroy_event_channel", || {
        if opened().is_some() {
            with_ids(|ids, device| {
                let is_its = |id: &Ptr<Id>| id.optional().is_some_and(|id| id.channel.get() == channel);
                ids.all().filter(is_its).collect::<Vec<_>>().into_iter().for_each(|id| _ = ids.remove(device, id));
                Ok(())
            })?;
        }
        channel.get()?.events.take_all().into_iter().for_each(Ptr::free);
        channel.free();
        Ok(())
    })
}

pub fn create(
    channel: Ptr<EventChannel>,
    context: Ptr<c_void>,
    port_space: c_uint,
    qp_type: c_uint,
) -> Result<Ptr<Id>> {
    process()?;
    let id = Id::create(channel.given().map_or_else(EventChannel::create, Ok)?, context, port_space, qp_type);
    id.get()?.is_synchronous.set(channel.is_null());
    with_ids(|ids, _| {
        ids.add(id);
        Ok(id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_id(
    channel: Ptr<EventChannel>,
    id: Ptr<Ptr<Id>>,
    context: Ptr<c_void>,
    port_space: c_uint,
) -> Status {
    call("rdma_create_id", || {
        id.get().and_then(|_| id.write(create(channel, context, port_space, qp_type_of(port_space)?)?))
    })
}

fn take_events(id: Ptr<Id>) -> Result<Vec<Ptr<Event>>> {
    Ok(id.get()?.channel.get().get()?.events.remove(|event| event.optional().is_some_and(|event| event.owner() == id)))
}

/// A forked child may destroy what it has inherited, which touches nothing.
#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_id(id: Ptr<Id>) -> Status {
    call("rdma_destroy_id", || {
        let object = id.get()?;
        let Some(record) = opened().map_or(Ok(None), |_| with_ids(|ids, device| Ok(ids.remove(device, id))))? else {
            return Ok(());
        };
        multicast::detach_all(object, &record.groups);
        for event in take_events(id)? {
            event.optional().filter(|event| event.id != id).into_iter().for_each(|request| discard_request(request.id));
            event.free();
        }
        acknowledge(object.event.take());
        if object.unacknowledged.await_all("rdma_destroy_id") {
            if object.is_synchronous.get() {
                object.channel.get().free();
            }
            id.free();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_migrate_id(id: Ptr<Id>, channel: Ptr<EventChannel>) -> Status {
    call("rdma_migrate_id", || {
        let object = id.get()?;
        if object.is_synchronous.get() && channel.is_null() {
            return Err(Failure::invalid("the id is synchronous already"));
        }
        let (former, new) = (object.channel.get(), channel.given().map_or_else(EventChannel::create, Ok)?);
        // Under the device's lock, so that no new event passes those that move.
        with_ids(|ids, _| {
            ids.record(id)?;
            for event in take_events(id)? {
                event.get()?.id.get()?.channel.set(new);
                new.get()?.events.push(event);
            }
            object.channel.set(new);
            Ok(())
        })?;
        if object.is_synchronous.replace(channel.is_null()) {
            acknowledge(object.event.take());
            former.free();
        }
        Ok(())
    })
}

pub fn bind(id: Ptr<Id>, address: Ptr<sockaddr>) -> Result<()> {
    let address = system::read_address(address)?;
    with_ids(|ids, _| ids.bind(id, address))?;
    // libfabric offers the first address that gets a device, so on a network loopback must get none, as on Linux.
    let Site { address: own, reach, .. } = process()?.settings.site;
    let is_elsewhere = reach == Reach::Network && address.ip().is_loopback() && !own.is_loopback();
    if address.ip().is_unspecified() || is_elsewhere { Ok(()) } else { devices::attach(id.get()?) }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_bind_addr(id: Ptr<Id>, address: Ptr<sockaddr>) -> Status {
    call("rdma_bind_addr", || bind(id, address))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: Ptr<Id>, _backlog: c_int) -> Status {
    call("rdma_listen", || with_ids(|ids, _| ids.listen(id)))
}

pub fn resolve_address(id: Ptr<Id>, source: Ptr<sockaddr>, destination: Ptr<sockaddr>) -> Result<()> {
    let is_given = source.cast::<libc::sa_family_t>().optional().is_some_and(|family| *family != 0);
    let (source, destination) =
        (is_given.then(|| system::read_address(source)).transpose()?, system::read_address(destination)?);
    step(id, |ids, _| ids.resolve_address(id, source, destination))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_resolve_addr(
    id: Ptr<Id>,
    source: Ptr<sockaddr>,
    destination: Ptr<sockaddr>,
    _timeout: c_int,
) -> Status {
    call("rdma_resolve_addr", || resolve_address(id, source, destination))
}

pub fn resolve_route(id: Ptr<Id>) -> Result<()> {
    step(id, |ids, _| ids.resolve_route(id))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_resolve_route(id: Ptr<Id>, _timeout: c_int) -> Status {
    call("rdma_resolve_route", || resolve_route(id))
}

/// In network order.
fn port_of(address: Option<&std::cell::Cell<libc::sockaddr_storage>>) -> u16 {
    address
        .and_then(|address| system::read_address(Ptr::to(address).cast()).ok())
        .as_ref()
        .map_or(0, SocketAddr::port)
        .to_be()
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: Ptr<Id>) -> u16 {
    port_of(id.optional().map(|id| &id.src_addr))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: Ptr<Id>) -> u16 {
    port_of(id.optional().map(|id| &id.dst_addr))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_set_option(id: Ptr<Id>, level: c_int, name: c_int, value: Ptr<u8>, length: usize) -> Status {
    const RDMA_OPTION_ID: c_int = 0;
    const TOS: c_int = 0;
    const REUSEADDR: c_int = 1;
    const AFONLY: c_int = 2;
    const ACK_TIMEOUT: c_int = 3;
    call("rdma_set_option", || {
        let value = value.slice(length)?;
        with_ids(|ids, _| {
            let record = ids.record(id)?;
            match (level, name, value) {
                (RDMA_OPTION_ID, TOS, &[tos]) => record.traffic_class = tos,
                (RDMA_OPTION_ID, REUSEADDR, &[_, _, _, _]) => record.sharing.reuses_address = value != [0; 4],
                (RDMA_OPTION_ID, AFONLY, &[_, _, _, _]) => record.sharing.is_one_family = value != [0; 4],
                (RDMA_OPTION_ID, ACK_TIMEOUT, &[timeout]) => {
                    record.ack_timeout = Some(Failure::at_most("the timeout", timeout, 31)? as u8)
                }
                (RDMA_OPTION_ID, TOS..=ACK_TIMEOUT, _) => {
                    return Err(Failure::invalid(format!("the option's value cannot have {length} bytes")));
                }
                _ => return Err(Failure::unsupported(format_args!("the option {name} of level {level}"))),
            }
            Ok(())
        })
    })
}
