//! A peer table's life, its peers and their connections.

use core::ffi::c_void;

use verbcore_core::channel::Layout;
use verbcore_core::channel::node::{Node, NodeConfig};
use verbcore_core::connect::PeerId;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Device, Memory};

use super::config::verbcore_peer_table_config;
use super::environment::TableEnvironment;
use super::messages::Posted;
use crate::boundary::result::{VERBCORE_ERROR_DEVICE, VERBCORE_ERROR_IN_USE, VERBCORE_ERROR_STALE};
use crate::boundary::{Call, Lent, LentKind, Outcome, Storage, enter, verbcore_error, verbcore_result};
use crate::device::{Parent, verbcore_device};
use crate::values;
use crate::values::address::verbcore_identity;
use crate::values::handles::verbcore_pd;

/// Ordered messages of any length to and from any number of peers, on any device and in lent storage. A peer is
/// connected when it is first used. The program carries the handshake's letters. No call blocks.
///
/// Drive it in a loop: give it the letters that have come, run the device's progress and its own, and take its
/// events. A hosted program may prefer `verbcore_node`, which does all that itself.
pub struct verbcore_peer_table(());

/// A known peer. No peer is 0.
pub type verbcore_peer_id = u64;

pub type Peers = Node<'static, Posted>;

struct LentTable {
    parent: Parent,
    node: Peers,
    blocks: &'static mut [Option<Memory>],
    config: verbcore_peer_table_config,
}

impl LentKind for LentTable {
    type Opaque = verbcore_peer_table;
    const NAME: &str = "peer table";
    const SEAL: usize = 0x58c1_d2a7;
}

impl LentTable {
    fn close(self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        let Self { node, blocks, config, .. } = self;
        node.close(&mut TableEnvironment { device, blocks, config: &config });
        if blocks.iter().all(Option::is_some) {
            return Ok(());
        }
        Err(call.refuse(VERBCORE_ERROR_DEVICE, &"the device did not deregister the table's storage; close the device"))
    }
}

struct Plan {
    config: NodeConfig,
    block: usize,
    alignment: usize,
}

impl Plan {
    fn new(call: Call<'_>, own: &verbcore_peer_table_config, device: &dyn Device) -> Outcome<Self> {
        let (config, capabilities) = (own.read(call)?, device.info().capabilities);
        let block = call.check(Layout::best(&config.channel, &capabilities))?.block_size();
        Ok(Self { config, block, alignment: capabilities.region_alignment.unwrap_or(0).max(8) as usize })
    }

    fn storage_size(&self) -> usize {
        let count = self.config.connections as usize;
        let blocks = (self.block + self.alignment).saturating_mul(count);
        let places = Storage::room_for::<Option<Memory>>(count);
        Storage::total(&[Storage::room_for::<Lent<LentTable>>(1), self.config.storage_size::<Posted>(), places, blocks])
    }
}

pub fn with_table<T>(
    call: Call<'_>,
    table: *mut verbcore_peer_table,
    work: impl FnOnce(&mut Peers, &mut TableEnvironment<'_>) -> Outcome<T>,
) -> Outcome<T> {
    call.with_lent(table, |LentTable { parent, node, blocks, config }| {
        call.with_parent(*parent, |device| work(node, &mut TableEnvironment { device, blocks, config }))
    })
}

pub fn known(call: Call<'_>, node: &Peers, peer: verbcore_peer_id) -> Outcome<PeerId> {
    let found = Some(PeerId::from_bits(peer)).filter(|peer| node.identity(*peer).is_some());
    found.ok_or_else(|| call.refuse(VERBCORE_ERROR_STALE, &"the peer was forgotten, or belongs to another table"))
}

/// The bytes of storage that `verbcore_peer_table_open` needs on this device, at any alignment.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_storage_size(
    device: *mut verbcore_device,
    config: *const verbcore_peer_table_config,
    size: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, size) = (call.growing(config, "config")?, call.out(size, "size")?);
        call.with_device(device, |device| Plan::new(call, &own, device)).map(|plan| size.put(plan.storage_size()))
    })
}

/// Opens a table that knows nobody.
///
/// Ownership: it copies `config`. The caller lends the storage and the context until
/// `verbcore_peer_table_close`. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_open(
    storage: *mut c_void,
    storage_size: usize,
    device: *mut verbcore_device,
    config: *const verbcore_peer_table_config,
    table: *mut *mut verbcore_peer_table,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (config, table) = (call.growing(config, "config")?, call.out(table, "table")?);
        let parent = call.parent(device)?;
        call.with_device(device, |opened| {
            let plan = Plan::new(call, &config, opened)?;
            let mut storage = call.storage(storage, storage_size, plan.storage_size())?;
            let (place, tables) = (storage.one()?, storage.take(plan.config.storage_size::<Posted>(), 1)?);
            let block = |storage: &mut Storage<'_>, _| storage.memory(plan.block, plan.alignment).map(Some);
            let blocks = storage.list_of(plan.config.connections as usize, block)?;
            let node =
                Node::new(tables, &plan.config, &mut TableEnvironment { device: opened, blocks, config: &config });
            table.put(Lent::open(place, LentTable { parent, node: call.check(node)?, blocks, config }));
            Ok(())
        })
    })
}

/// Closes a table. No peer is told, and waiting messages are dropped. Deregister the regions in its domain
/// first.
///
/// Ownership: the caller has the storage and every message back. If the device refuses, the table closes all the
/// same, but the storage stays lent until the device closes. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_close(
    table: *mut verbcore_peer_table,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        call.close_lent(table, |own: &mut Option<LentTable>| {
            if let Some(LentTable { parent, .. }) = *own {
                call.leave_parent(parent, |device| own.take().map_or(Ok(()), |table| table.close(call, device)))?;
            }
            *own = None;
            Ok(())
        })
    })
}

/// The protection domain in which to register buffers for messages.
///
/// Ownership: the table owns the domain. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_pd(
    table: *mut verbcore_peer_table,
    pd: *mut verbcore_pd,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let pd = call.out(pd, "pd")?;
        with_table(call, table, |node, _| Ok(node.domain(0).unwrap_or_default().0)).map(|its| pd.put(its.into()))
    })
}

/// Makes a peer known, if it is not, and gives its id. Nothing is sent.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_add(
    table: *mut verbcore_peer_table,
    identity: *const verbcore_identity,
    peer: *mut verbcore_peer_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (identity, peer) = (call.check(call.value(identity, "identity")?.convert())?, call.out(peer, "peer")?);
        with_table(call, table, |node, _| call.check(node.add(identity))).map(|its| peer.put(its.to_bits()))
    })
}

/// Frees the place of a peer that has no connection and wants none.
///
/// Ownership: the id is stale afterwards. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_forget(
    table: *mut verbcore_peer_table,
    peer: verbcore_peer_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let is_gone = with_table(call, table, |node, _| Ok(node.forget(known(call, node, peer)?)))?;
        if is_gone {
            Ok(())
        } else {
            Err(call.refuse(VERBCORE_ERROR_IN_USE, &"the peer is in use; disconnect it, and take its events"))
        }
    })
}

/// Connects with no message to send. `VERBCORE_PEER_ACTIVE` or `VERBCORE_PEER_DISCONNECTED` follows, unless the
/// peer is connected already.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_connect(
    table: *mut verbcore_peer_table,
    now: u64,
    peer: verbcore_peer_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_table(call, table, |node, environment| {
            known(call, node, peer).map(|peer| node.connect(environment, Instant::from_nanos(now), peer))
        })
    })
}

/// Ends the connection or the attempts, tells the peer, and fails what has not been delivered. The peer stays
/// known.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_disconnect(
    table: *mut verbcore_peer_table,
    now: u64,
    peer: verbcore_peer_id,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_table(call, table, |node, environment| {
            known(call, node, peer).map(|peer| node.disconnect(environment, Instant::from_nanos(now), peer))
        })
    })
}

/// Takes another table's letter. Anything else is refused, and does no harm.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_handle(
    table: *mut verbcore_peer_table,
    now: u64,
    letter: *const c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let letter = call.bytes(letter, length, "letter")?;
        with_table(call, table, |node, environment| {
            call.check(node.handle(environment, Instant::from_nanos(now), letter, None))
        })
    })
}

/// Does a bounded amount of work. Call it after the device's progress, and after any other call. `deadline`,
/// unless it is NULL, gets the time of the next call at the latest.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_table_progress(
    table: *mut verbcore_peer_table,
    now: u64,
    deadline: *mut u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let deadline = call.optional_out(deadline, "deadline")?;
        let next = with_table(call, table, |node, environment| {
            call.check(node.progress(environment, Instant::from_nanos(now)))
        });
        next.map(|next| deadline.put(values::deadline(next)))
    })
}
