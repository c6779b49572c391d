//! The InfiniBand connection manager.

use core::ffi::c_void;
use core::net::SocketAddr;

use verbcore_core::connect::cm::{Config, ConnectionId, Ending, Event, EventKind, Manager, Target};
use verbcore_core::types::{Gid, Instant};
use verbcore_core::verbs;

use crate::boundary::result::{
    VERBCORE_ERROR_DISCONNECTED, VERBCORE_ERROR_NO_PATH, VERBCORE_ERROR_TIMEOUT, VERBCORE_NOTHING, VERBCORE_OK,
};
use crate::boundary::{
    Call, Explain, Growing, Lent, LentKind, Outcome, Storage, enter, verbcore_error, verbcore_result,
};
use crate::device::{Parent, Verbs, verbcore_device};
use crate::values::address::verbcore_gid;
use crate::values::handles::verbcore_qp;
use crate::values::{self, given, overlay, overlay_time};
use crate::verbs::connect::verbcore_connect_options;

/// A connection manager on QP1 of a software device, which speaks to unmodified rdma_cm programs. It connects
/// RC queue pairs, and does not touch them again. Its calls may post messages, which the device's next
/// progress sends.
pub struct verbcore_cm(());

/// Names a connection from its request to its end.
pub type verbcore_cm_id = u64;

/// The settings of a connection manager.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_cm_config {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The deadline of a call, and of each answer. Default: 10 s.
    pub timeout: u64,
    /// Random bytes, from which ids and first PSNs come. They must differ at each start.
    pub seed: [u8; 16],
    /// How many connections there can be: at most 2^20.
    pub connections: u32,
    /// How many of them may be unanswered requests. One more displaces the oldest. Default: all.
    pub backlog: u32,
    /// How many messages can wait each way. The device needs a queue pair, that many send slots, receive
    /// slots and address handles, and twice as many completions. Default: 4.
    pub depth: u32,
    /// The port to listen on, in rdma_cm's TCP port space, or 0.
    pub port: u16,
}

/// A caller waits for `verbcore_cm_accept` or `verbcore_cm_reject`.
pub const VERBCORE_CM_REQUEST: u32 = 1;
/// Both queue pairs are in RTS.
pub const VERBCORE_CM_CONNECTED: u32 = 2;
/// The connection is over, or it never came about.
pub const VERBCORE_CM_ENDED: u32 = 3;

/// A step in the life of a connection. Each happens at most once.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_cm_event {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The connection that it is about.
    pub id: verbcore_cm_id,
    /// The peer's private data, padded with zeros. It is valid until the next call on the manager.
    pub data: *const u8,
    /// The bytes at `data`, with the padding.
    pub data_length: usize,
    /// A `VERBCORE_CM_*`.
    pub kind: u32,
    /// At the end: `VERBCORE_OK` if the peer disconnected. Any other is explained in the poll's `error`.
    pub result: verbcore_result,
    /// The other side's address.
    pub peer: verbcore_gid,
    /// Its port, in rdma_cm's TCP port space.
    pub peer_port: u16,
    /// At the end: InfiniBand's code, if the peer rejected the call.
    pub reject_reason: u16,
}
growing!(verbcore_cm_config: port, verbcore_cm_event: reject_reason);

struct LentManager {
    parent: Parent,
    manager: Manager<'static>,
}

impl LentKind for LentManager {
    type Opaque = verbcore_cm;
    const NAME: &str = "connection manager";
    const SEAL: usize = 0x2be4_6f13;
}

impl Explain for Ending {
    fn code(&self) -> verbcore_result {
        match self {
            Self::TimedOut => VERBCORE_ERROR_TIMEOUT,
            Self::Failed(error) => error.code(),
            Self::AddressLost => VERBCORE_ERROR_NO_PATH,
            _ => VERBCORE_ERROR_DISCONNECTED,
        }
    }
}

fn read(call: Call<'_>, config: *const verbcore_cm_config) -> Outcome<(Config, usize)> {
    let own = call.growing(config, "config")?;
    let mut config = Config::new(own.connections, own.seed);
    config.port = given(own.port);
    overlay(&mut config.backlog, own.backlog);
    overlay(&mut config.depth, own.depth);
    overlay_time(&mut config.timeout, own.timeout);
    Ok((
        config,
        Storage::total(&[Storage::room_for::<Lent<LentManager>>(1), config.storage_size(), config.buffer_size()]),
    ))
}

fn with_manager<T>(
    call: Call<'_>,
    cm: *mut verbcore_cm,
    work: impl FnOnce(&mut Manager<'static>, &mut Verbs<'_>) -> verbs::Result<T>,
) -> Outcome<T> {
    call.with_lent(cm, |LentManager { parent, manager }| {
        call.with_parent(*parent, |device| call.check(work(manager, device)))
    })
}

fn describe(call: Call<'_>, event: &Event<'_>) -> verbcore_cm_event {
    let mut own = verbcore_cm_event { id: event.id.to_bits(), result: VERBCORE_OK, ..Growing::blank() };
    (own.data, own.data_length) = (event.data.as_ptr(), event.data.len());
    (own.peer, own.peer_port) = (Gid::from(event.peer.ip()).into(), event.peer.port());
    match &event.kind {
        EventKind::Request(_) => own.kind = VERBCORE_CM_REQUEST,
        EventKind::Connected(_) => own.kind = VERBCORE_CM_CONNECTED,
        EventKind::Ended(Ending::Disconnected) => own.kind = VERBCORE_CM_ENDED,
        EventKind::Ended(ending) => {
            (own.kind, own.result) = (VERBCORE_CM_ENDED, call.report(ending));
            own.reject_reason = if let Ending::Rejected(reason) = ending { reason.0 } else { 0 };
        }
        _ => {}
    }
    own
}

/// The bytes of storage that `verbcore_cm_open` needs, at any alignment.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_storage_size(
    config: *const verbcore_cm_config,
    size: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let size = call.out(size, "size")?;
        read(call, config).map(|(_, needed)| size.put(needed))
    })
}

/// Opens a connection manager on the first port of a device that has `VERBCORE_FEATURE_MANAGEMENT_QP`.
///
/// Ownership: the caller lends the storage until `verbcore_cm_close`. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_open(
    storage: *mut c_void,
    storage_size: usize,
    device: *mut verbcore_device,
    config: *const verbcore_cm_config,
    cm: *mut *mut verbcore_cm,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let ((config, needed), cm) = (read(call, config)?, call.out(cm, "cm")?);
        let mut storage = call.storage(storage, storage_size, needed)?;
        let (place, tables) = (storage.one()?, storage.take(config.storage_size(), 1)?);
        let buffers = storage.memory(config.buffer_size(), 1)?;
        let parent = call.parent(device)?;
        let manager = call.verb(device, |device| Manager::new(tables, buffers, device, &config))?;
        cm.put(Lent::open(place, LentManager { parent, manager }));
        Ok(())
    })
}

/// Closes a connection manager without a word to any peer.
///
/// Ownership: the caller has the storage back. If the device refuses, the manager closes all the same, but the
/// storage stays lent until the device closes. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_close(cm: *mut verbcore_cm, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| {
        call.close_lent(cm, |own: &mut Option<LentManager>| {
            if let Some(LentManager { parent, .. }) = *own {
                let mut close = |device: &mut Verbs<'_>| own.take().map(|own| own.manager.close(device)).transpose();
                call.leave_parent(parent, |device| call.check(close(device)).map(drop))?;
            }
            *own = None;
            Ok(())
        })
    })
}

/// Starts a call for an RC queue pair in RESET, or in INIT with its receives posted. The private data has at
/// most 56 bytes.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_connect(
    cm: *mut verbcore_cm,
    now: u64,
    address: *const verbcore_gid,
    port: u16,
    qp: verbcore_qp,
    data: *const c_void,
    data_length: usize,
    options: *const verbcore_connect_options,
    id: *mut verbcore_cm_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let target = Target::from(SocketAddr::new(Gid::from(*call.value(address, "address")?).to_ip(), port));
        let (data, options) = (call.bytes(data, data_length, "data")?, verbcore_connect_options::read(call, options)?);
        let (now, id) = (Instant::from_nanos(now), call.out(id, "id")?);
        let started =
            with_manager(call, cm, |manager, device| manager.connect(device, now, &target, qp.into(), data, &options));
        started.map(|its| id.put(its.to_bits()))
    })
}

/// Walks an RC queue pair to RTS, and answers a request with at most 196 bytes of private data. Send only once
/// it is connected. After an error the request still waits, unless its MTU was above `options->max_mtu`.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_accept(
    cm: *mut verbcore_cm,
    now: u64,
    id: verbcore_cm_id,
    qp: verbcore_qp,
    data: *const c_void,
    data_length: usize,
    options: *const verbcore_connect_options,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (data, options) = (call.bytes(data, data_length, "data")?, verbcore_connect_options::read(call, options)?);
        let (now, id) = (Instant::from_nanos(now), ConnectionId::from_bits(id));
        with_manager(call, cm, |manager, device| manager.accept(device, now, id, qp.into(), data, &options))
    })
}

/// Refuses a request, with at most 148 bytes as the reason. No event follows.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_reject(
    cm: *mut verbcore_cm,
    now: u64,
    id: verbcore_cm_id,
    data: *const c_void,
    data_length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (now, id, data) =
            (Instant::from_nanos(now), ConnectionId::from_bits(id), call.bytes(data, data_length, "data")?);
        with_manager(call, cm, |manager, device| manager.reject(device, now, id, data))
    })
}

/// Says that a receive has completed on an accepted queue pair, which proves the connection even if the
/// caller's last message was lost. If it returns `VERBCORE_OK` and not `VERBCORE_NOTHING`, that stands for the
/// `VERBCORE_CM_CONNECTED` that was still to come.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_confirm(
    cm: *mut verbcore_cm,
    id: verbcore_cm_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let event = call.with_lent(cm, |own: &mut LentManager| Ok(own.manager.confirm(ConnectionId::from_bits(id))))?;
        event.map(drop).ok_or(VERBCORE_NOTHING)
    })
}

/// Ends a connection, a call or a request, and tells the peer. No event follows. A stale id is ignored.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_disconnect(
    cm: *mut verbcore_cm,
    now: u64,
    id: verbcore_cm_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_manager(call, cm, |manager, device| {
            manager.disconnect(device, Instant::from_nanos(now), ConnectionId::from_bits(id));
            Ok(())
        })
    })
}

/// Handles a bounded number of messages and timers, and takes the next event or returns `VERBCORE_NOTHING`.
/// Call it after the device's progress. `deadline`, unless it is NULL, gets the time of the next call at the
/// latest.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cm_poll(
    cm: *mut verbcore_cm,
    now: u64,
    event: *mut verbcore_cm_event,
    deadline: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (event, deadline) = (call.growing_out(event, "event")?, call.optional_out(deadline, "deadline")?);
        let found = with_manager(call, cm, |manager, device| {
            let found = manager.poll(device, Instant::from_nanos(now))?.map(|its| event.put(describe(call, &its)));
            deadline.put(if found.is_some() { now } else { values::deadline(manager.deadline()) });
            Ok(found)
        });
        found?.ok_or(VERBCORE_NOTHING)
    })
}
