//! The calls that start the plugin, and that make and end connections.

use std::ffi::c_int;

use super::{Out, Unused, enter, required};
use crate::failure::{Failure, Result, Status};
use crate::link::Direction;
use crate::logger::{self, Logger};
use crate::plugin::{self, Communicator};
use crate::rendezvous::{Bytes, Rendezvous};
use crate::table::Handle;

/// `ncclNetCommConfig`.
#[repr(C)]
pub struct Config {
    traffic_class: c_int,
}

fn traffic_class(config: Option<&Config>) -> Result<Option<u8>> {
    let Some(class) = config.map(|config| config.traffic_class).filter(|class| *class != -1) else { return Ok(None) };
    let refuse = |_| Failure::argument(format_args!("the traffic class is {class}, but must be from 0 to 255"));
    class.try_into().map(Some).map_err(refuse)
}

pub unsafe extern "C" fn init_v8(logger: Option<Logger>) -> Status {
    // SAFETY: NCCL's logger takes calls from any thread, and lasts as long as the process.
    unsafe { logger::install(logger) };
    enter("init", plugin::init)
}

pub unsafe extern "C" fn init_v10(logger: Option<Logger>, _profiler: Unused) -> Status {
    // SAFETY: the logger is the same.
    unsafe { init_v8(logger) }
}

pub unsafe extern "C" fn init_v11(
    context: Out<'_, Handle>,
    _id: u64,
    config: Option<&Config>,
    logger: Option<Logger>,
    _profiler: Unused,
) -> Status {
    // SAFETY: as in `init_v8`.
    unsafe { logger::install(logger) };
    enter("init", || {
        let (context, traffic_class) = (required(context, "ctx")?.write(Handle::NULL), traffic_class(config)?);
        plugin::init().map(|()| *context = plugin::add_communicator(traffic_class))
    })
}

pub extern "C" fn finalize(context: Handle) -> Status {
    enter("finalize", || plugin::finalize(context))
}

fn listen(owner: Communicator, device: c_int, handle: Out<'_, Bytes>, listener: Out<'_, Handle>) -> Status {
    enter("listen", || {
        let (listener, handle) = (required(listener, "listenComm")?.write(Handle::NULL), required(handle, "handle")?);
        let rendezvous;
        (rendezvous, *listener) = plugin::listen(owner, device)?;
        handle.write(rendezvous.to_bytes());
        Ok(())
    })
}

pub extern "C" fn listen_v8(device: c_int, handle: Out<'_, Bytes>, listener: Out<'_, Handle>) -> Status {
    listen(Communicator::default(), device, handle, listener)
}

pub extern "C" fn listen_v11(
    context: Handle,
    device: c_int,
    handle: Out<'_, Bytes>,
    listener: Out<'_, Handle>,
) -> Status {
    listen(plugin::communicator(context), device, handle, listener)
}

fn connect(owner: Result<Communicator>, device: c_int, handle: Option<&Bytes>, comm: Out<'_, Handle>) -> Status {
    enter("connect", || {
        let comm = required(comm, "sendComm")?.write(Handle::NULL);
        *comm =
            plugin::connect(owner?, device, Rendezvous::parse(required(handle, "handle")?)?)?.unwrap_or(Handle::NULL);
        Ok(())
    })
}

pub extern "C" fn connect_v8(device: c_int, handle: Option<&Bytes>, comm: Out<'_, Handle>, _offload: Unused) -> Status {
    connect(Ok(Communicator::default()), device, handle, comm)
}

pub extern "C" fn connect_v10(
    device: c_int,
    config: Option<&Config>,
    handle: Option<&Bytes>,
    comm: Out<'_, Handle>,
    _offload: Unused,
) -> Status {
    connect(
        traffic_class(config).map(|traffic_class| Communicator { handle: None, traffic_class }),
        device,
        handle,
        comm,
    )
}

pub extern "C" fn connect_v11(
    context: Handle,
    device: c_int,
    handle: Option<&Bytes>,
    comm: Out<'_, Handle>,
    _offload: Unused,
) -> Status {
    connect(Ok(plugin::communicator(context)), device, handle, comm)
}

pub extern "C" fn accept(listener: Handle, comm: Out<'_, Handle>, _offload: Unused) -> Status {
    enter("accept", || {
        let comm = required(comm, "recvComm")?.write(Handle::NULL);
        plugin::accept(listener).map(|accepted| *comm = accepted.unwrap_or(Handle::NULL))
    })
}

pub extern "C" fn close_send(comm: Handle) -> Status {
    enter("closeSend", || plugin::close_comm(comm, Direction::Send))
}

pub extern "C" fn close_recv(comm: Handle) -> Status {
    enter("closeRecv", || plugin::close_comm(comm, Direction::Receive))
}

pub extern "C" fn close_listen(listener: Handle) -> Status {
    enter("closeListen", || plugin::close_listener(listener))
}
