//! Messages to many peers, which are connected on first use.

use std::collections::{HashMap, VecDeque};
use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use verbcore::internal::numeric_address;
use verbcore::{Canceller, Context, DEFAULT_PORT, Error, Identity, Mr, Node};

use super::handles::{Hosted, lock};
use super::options::verbcore_options;
use crate::boundary::result::{VERBCORE_ERROR_NULL, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::address::verbcore_identity;
use crate::values::statistics::verbcore_statistics;

/// Ordered messages to and from any number of peers. Sending to one connects to it if needed, and its
/// reactor accepts peers. No message is repeated, and each that may not have been received comes back once from
/// `verbcore_node_receive`.
pub struct verbcore_node(());

/// Decides on a caller that has the job's key and is not known. It runs on any thread with the node locked, so it must
/// neither wait nor call verbcore.
pub type verbcore_admit = Option<unsafe extern "C" fn(context: *mut c_void, caller: *const verbcore_identity) -> bool>;

pub struct OpenNode {
    canceller: Canceller,
    node: RwLock<Node>,
    /// Undelivered messages that a drain has reported, and a receive has yet to give back.
    kept: Mutex<VecDeque<Error>>,
    /// The device of each region that was registered for a peer's messages.
    pub regions: Mutex<HashMap<(Identity, Mr), Context>>,
}

impl OpenNode {
    fn new(node: Node) -> Self {
        Self { canceller: node.canceller(), node: RwLock::new(node), kept: Mutex::default(), regions: Mutex::default() }
    }
}

impl Hosted for OpenNode {
    type Opaque = verbcore_node;
    const NAME: &str = "node";
}

pub fn with_node<T>(
    call: Call<'_>,
    node: *mut verbcore_node,
    work: impl FnOnce(&Node, &OpenNode) -> Outcome<T>,
) -> Outcome<T> {
    let own = call.hosted::<OpenNode>(node)?;
    work(&*call.alone(&*own, own.node.try_read())?, &own)
}

pub fn identity(call: Call<'_>, identity: *const verbcore_identity) -> Outcome<Identity> {
    call.check(call.value(identity, "the identity")?.convert())
}

/// Listens on "HOST[:PORT]" for any peer with the job's key. Port 0 takes any free one.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_bind(
    address: *const c_char,
    name: *const verbcore_identity,
    options: *const verbcore_options,
    node: *mut *mut verbcore_node,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, node) = (call.text(address, "address")?, call.out(node, "node")?);
        let bound = call.check(Node::bind(address, identity(call, name)?, &verbcore_options::read(call, options)?))?;
        call.give(OpenNode::new(bound)).map(|handle| node.put(handle))
    })
}

/// The same, but `admit` decides on each caller that is not known.
///
/// Ownership: the caller closes it, and keeps `context` valid until then. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_bind_admitting(
    address: *const c_char,
    name: *const verbcore_identity,
    options: *const verbcore_options,
    admit: verbcore_admit,
    context: *mut c_void,
    node: *mut *mut verbcore_node,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, node) = (call.text(address, "address")?, call.out(node, "node")?);
        let admit = admit.ok_or_else(|| call.refuse(VERBCORE_ERROR_NULL, &"admit is NULL"))?;
        let (options, context) = (verbcore_options::read(call, options)?, context.expose_provenance());
        // SAFETY: the header lets any thread call it with its context, until the node is closed, which drops this.
        let admit =
            move |caller: Identity| unsafe { admit(std::ptr::with_exposed_provenance_mut(context), &caller.into()) };
        let bound = call.check(Node::bind_admitting(address, identity(call, name)?, &options, admit))?;
        call.give(OpenNode::new(bound)).map(|handle| node.put(handle))
    })
}

/// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_address(
    node: *mut verbcore_node,
    address: *mut c_char,
    capacity: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_node(call, node, |its, _| call.put_address(its.address(), address, capacity)))
}

/// Says at which "IP[:PORT]" a peer listens, or does now. Nothing is sent.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_add_peer(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    address: *const c_char,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let address = call.check(numeric_address(call.text(address, "address")?, DEFAULT_PORT))?;
        with_node(call, node, |its, _| call.check(its.add_peer(identity(call, peer)?, address)))
    })
}

/// How the connection to a peer is doing, or `VERBCORE_NOTHING` if there is none.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_statistics(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    statistics: *mut verbcore_statistics,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (peer, statistics) = (identity(call, peer)?, call.growing_out(statistics, "statistics")?);
        let found = with_node(call, node, |its, _| call.check(its.statistics(peer)))?;
        found.map(|its| statistics.put(its.into())).ok_or(VERBCORE_NOTHING)
    })
}

/// Connects to a peer now. After a timeout the attempts go on, so with a timeout of 0, call again until there is an
/// outcome.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_connect(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_node(call, node, |its, _| call.check(its.connect(identity(call, peer)?)).map(drop)))
}

/// Ends the connection to a peer, and frees its queue pair. The peer stays known.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_disconnect(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_node(call, node, |its, _| call.check(its.disconnect(identity(call, peer)?))))
}

/// Disconnects a peer, and forgets it.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_remove_peer(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_node(call, node, |its, _| call.check(its.remove_peer(identity(call, peer)?))))
}

/// Sends a copy of a message to a peer that was added, or that has called. It waits only while too much is not
/// yet delivered: 4 MiB or 1,024 messages to that peer. After an error the message is not sent.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_send(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    message: *const c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let message = call.bytes(message, length, "message")?;
        with_node(call, node, |its, _| call.check(its.send(identity(call, peer)?, message)))
    })
}

/// Waits for the next message from any peer. `peer` and `length` are set even with `VERBCORE_ERROR_TOO_LONG`.
/// That message is then still next, and its sender has not heard that it arrived.
///
/// With `VERBCORE_ERROR_UNDELIVERED` it gives back a message that was sent to `peer`, and may not have arrived.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_receive(
    node: *mut verbcore_node,
    peer: *mut verbcore_identity,
    into: *mut c_void,
    capacity: usize,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (into, peer, length) =
            (call.buffer(into, capacity, "into")?, call.out(peer, "peer")?, call.out(length, "length")?);
        with_node(call, node, |its, own| {
            let kept = lock(&own.kept).pop_front();
            let next = kept.map_or_else(|| its.receive_at_most(capacity as u64), Err);
            let describe = |other: &Identity, bytes: u64| {
                peer.put((*other).into());
                length.put(bytes.try_into().unwrap_or(usize::MAX));
            };
            match &next {
                Err(Error::TooLong { peer, length, .. }) => describe(peer, *length),
                Ok((peer, message)) | Err(Error::Undelivered { peer, message, .. }) => {
                    describe(peer, message.len() as u64);
                    // Only one that was kept can be too long here.
                    if let Err(too_long) = call.copy_out(message, into) {
                        next.err().into_iter().for_each(|undelivered| lock(&own.kept).push_front(undelivered));
                        return Err(too_long);
                    }
                }
                Err(_) => {}
            }
            call.check(next).map(drop)
        })
    })
}

/// Waits until the peers' programs have received every message. It fails with `VERBCORE_ERROR_UNDELIVERED` once for
/// each that may not have arrived, and `verbcore_node_receive` then gives that message back.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_drain(node: *mut verbcore_node, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| {
        with_node(call, node, |its, own| {
            its.drain().map_err(|failure| {
                let code = call.report(&failure);
                if matches!(failure, Error::Undelivered { .. }) {
                    lock(&own.kept).push_back(failure);
                }
                code
            })
        })
    })
}

/// For an event loop, with a timeout of 0. It is readable from when anything happens until a receive finds
/// nothing. So receive first, and then repeat any other call that timed out.
///
/// Ownership: the node owns the descriptor. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_descriptor(
    node: *mut verbcore_node,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let descriptor = call.out(descriptor, "descriptor")?;
        with_node(call, node, |its, _| call.check(its.descriptor()).map(|its| descriptor.put(its.as_raw_fd())))
    })
}

/// Sets how long each call may wait. With 0 none waits.
///
/// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_set_timeout(
    node: *mut verbcore_node,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<OpenNode>(node)?;
        call.alone(&*own, own.node.try_write()).map(|mut its| its.set_timeout(Duration::from_nanos(timeout)))
    })
}

/// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_cancel(node: *mut verbcore_node, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| call.hosted::<OpenNode>(node).map(|own| own.canceller.cancel()))
}

/// Waits up to a second for the peers to receive what is left, as long to tell them, and closes the node. It fails if a
/// message may not have arrived, and no call has said so. To wait longer, or to get such messages back, drain first.
///
/// Ownership: whatever it returns, the pointer is stale and the caller has all its memory back. Threads: any, with
/// no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_close(node: *mut verbcore_node, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| {
        let own = call.take_back::<OpenNode>(node)?;
        call.check(call.alone(&*own, own.node.try_write())?.shut_down())
    })
}
