//! The plugin's calls, for every version, and the objects behind the handles that they give out.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use crate::comm::Comm;
use crate::failure::{Failure, Result, Status};
use crate::link::{Direction, Link};
use crate::network::Network;
use crate::pairing::{Call, Listener};
use crate::rendezvous::Rendezvous;
use crate::sync::lock;
use crate::table::{Handle, Key, Table};

/// What a communicator sets. Before version 11 it has no handle.
#[derive(Clone, Copy, Default)]
pub struct Communicator {
    pub handle: Option<Key>,
    pub traffic_class: Option<u8>,
}

#[derive(Clone)]
enum Object {
    Communicator,
    Listener(Arc<Listener>),
    Comm(Arc<Mutex<Comm>>),
}

/// `connect` is called again and again with these, until it has an outcome.
type Arguments = (Option<Key>, c_int, Rendezvous);

static NETWORK: Mutex<Option<Arc<Network>>> = Mutex::new(None);
/// It is locked only to find, add or remove one, so that connections do not wait for each other.
static OBJECTS: RwLock<Table<Object>> = RwLock::new(Table::new());
static CALLS: Mutex<BTreeMap<Arguments, Call>> = Mutex::new(BTreeMap::new());

fn add(object: Object) -> Handle {
    Handle::of(OBJECTS.write().unwrap_or_else(PoisonError::into_inner).insert(object))
}

fn find(key: Option<Key>) -> Option<Object> {
    OBJECTS.read().unwrap_or_else(PoisonError::into_inner).get(key?).cloned()
}

/// The caller drops it, which may take a moment, outside the lock.
fn remove(handle: Handle) -> Option<Object> {
    OBJECTS.write().unwrap_or_else(PoisonError::into_inner).remove(handle.object()?)
}

fn not_open(what: &str) -> Failure {
    Failure::argument(format_args!("the handle is not that of an open {what}"))
}

/// The devices keep their numbers for as long as anything is open.
pub fn init() -> Result<()> {
    let mut network = lock(&NETWORK);
    let is_idle = OBJECTS.read().unwrap_or_else(PoisonError::into_inner).values().len() == 0;
    if is_idle || network.is_none() {
        *network = None;
        *network = Some(Arc::new(Network::discover()?));
    }
    Ok(())
}

pub fn network() -> Result<Arc<Network>> {
    lock(&NETWORK).clone().ok_or_else(|| Failure::new(Status::InvalidUsage, "init has not succeeded"))
}

/// The handle itself holds the traffic class.
pub fn add_communicator(traffic_class: Option<u8>) -> Handle {
    Handle::of_part(add(Object::Communicator).split().0, Key::holding(traffic_class))
}

/// It need not be open. A split communicator that shares its parent's proxy goes on with the parent's
/// context, which some releases of NCCL finalize with the parent.
pub fn communicator(handle: Handle) -> Communicator {
    let (key, part) = handle.split();
    Communicator { handle: Some(key), traffic_class: part.held() }
}

/// NCCL calls it after a failed `init` too, with no context.
pub fn finalize(handle: Handle) -> Result<()> {
    if handle != Handle::NULL {
        let (key, _) = handle.split();
        let Some(Object::Communicator) = find(Some(key)) else { return Err(not_open("context")) };
        let abandoned: BTreeMap<_, _>;
        let mut calls = lock(&CALLS);
        (abandoned, *calls) = std::mem::take(&mut *calls).into_iter().partition(|((owner, ..), _)| *owner == Some(key));
        drop(calls);
        drop((abandoned, remove(Handle::of(key))));
    }
    Ok(())
}

pub fn listen(communicator: Communicator, device: c_int) -> Result<(Rendezvous, Handle)> {
    let listener = network()?.listen(device, communicator.traffic_class)?;
    Ok((listener.rendezvous(), add(Object::Listener(Arc::new(listener)))))
}

pub fn connect(communicator: Communicator, device: c_int, to: Rendezvous) -> Result<Option<Handle>> {
    let mut calls = lock(&CALLS);
    let outcome = match calls.entry((communicator.handle, device, to)) {
        Entry::Vacant(place) => {
            place.insert(network()?.call(device, communicator.traffic_class, to)?);
            None
        }
        Entry::Occupied(mut call) => call.get_mut().advance().then(|| call.remove()),
    };
    drop(calls);
    let link = outcome.map_or(Ok(None), Call::choose).map_err(|it| it.of(format!("the call to {}", to.address)));
    Ok(link?.map(add_comm))
}

pub fn accept(listener: Handle) -> Result<Option<Handle>> {
    let Some(Object::Listener(listener)) = find(listener.object()) else { return Err(not_open("listener")) };
    Ok(listener.accept()?.map(add_comm))
}

fn add_comm(link: Link) -> Handle {
    add(Object::Comm(Arc::new(Mutex::new(Comm::new(link)))))
}

/// NCCL registers memory from one thread while another sends on the same connection.
pub fn with_comm<T>(
    key: Option<Key>,
    direction: Option<Direction>,
    work: impl FnOnce(&mut Comm, Key) -> Result<T>,
) -> Result<T> {
    let (Some(Object::Comm(comm)), Some(key)) = (find(key), key) else { return Err(not_open("connection")) };
    let mut comm = lock(&comm);
    match direction.filter(|direction| *direction != comm.direction) {
        Some(Direction::Send) => Err(not_open("connection that sends")),
        Some(Direction::Receive) => Err(not_open("connection that receives")),
        None => work(&mut comm, key),
    }
}

pub fn close_comm(handle: Handle, direction: Direction) -> Result<()> {
    // NCCL's own plugins take a null one too.
    if handle != Handle::NULL {
        with_comm(handle.object(), Some(direction), |_, _| Ok(()))?;
        drop(remove(handle));
        // Before version 11 no `finalize` ends the calls that NCCL has left.
        lock(&CALLS).values_mut().for_each(Call::tidy);
    }
    Ok(())
}

pub fn close_listener(handle: Handle) -> Result<()> {
    if handle != Handle::NULL {
        let Some(Object::Listener(_)) = find(handle.object()) else { return Err(not_open("listener")) };
        drop(remove(handle));
    }
    Ok(())
}
