//! Meeting a peer over TCP, to connect queue pairs of the program's own.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::Duration;

use verbcore::{Listener, Options, Peer};

use super::handles::Hosted;
use super::options::verbcore_options;
use super::retries;
use crate::boundary::result::VERBCORE_ERROR_TIMEOUT;
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::handles::verbcore_qp;
use crate::verbs::connect::verbcore_connect_options;

/// Waits for peers on a TCP port.
pub struct verbcore_listener(());

/// A stream to another verbcore program with the job's key, which connects queue pairs and carries small
/// messages. Both sides make the same calls in the same order. Each waits at most the options' timeout.
pub struct verbcore_peer(());

struct Listening {
    listener: Listener,
    options: Options,
    timeout: Duration,
}

struct Met {
    peer: Peer,
    peer_timeout: Duration,
    receive_timeout: Duration,
    /// A message that did not fit its buffer.
    kept: Option<Vec<u8>>,
}

impl Hosted for Mutex<Listening> {
    type Opaque = verbcore_listener;
    const NAME: &str = "listener";
}

impl Hosted for Mutex<Met> {
    type Opaque = verbcore_peer;
    const NAME: &str = "peer";
}

fn with_peer<T>(call: Call<'_>, peer: *mut verbcore_peer, work: impl FnOnce(&mut Met) -> Outcome<T>) -> Outcome<T> {
    let met = call.hosted::<Mutex<Met>>(peer)?;
    work(&mut *call.alone(&*met, met.try_lock())?)
}

fn give(call: Call<'_>, peer: verbcore::Result<Peer>, options: &Options) -> Outcome<*mut verbcore_peer> {
    let (peer_timeout, receive_timeout) = (options.peer_timeout, options.timeout);
    call.give(Mutex::new(Met { peer: call.check(peer)?, peer_timeout, receive_timeout, kept: None }))
}

/// Listens on "HOST[:PORT]". Port 0 takes any free one.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_bind(
    address: *const c_char,
    options: *const verbcore_options,
    listener: *mut *mut verbcore_listener,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, listener) = (call.text(address, "address")?, call.out(listener, "listener")?);
        let options = verbcore_options::read(call, options)?;
        let bound =
            Listening { listener: call.check(Listener::bind(address, &options))?, timeout: options.timeout, options };
        call.give(Mutex::new(bound)).map(|handle| listener.put(handle))
    })
}

/// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_address(
    listener: *mut verbcore_listener,
    address: *mut c_char,
    capacity: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<Mutex<Listening>>(listener)?;
        call.put_address(call.alone(&*own, own.try_lock())?.listener.address(), address, capacity)
    })
}

/// Waits for a peer with the job's key. A stranger neither ends the wait nor delays a real peer.
///
/// Ownership: the caller closes the peer. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_accept(
    listener: *mut verbcore_listener,
    peer: *mut *mut verbcore_peer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, peer) = (call.hosted::<Mutex<Listening>>(listener)?, call.out(peer, "peer")?);
        let Listening { listener, options, timeout } = &mut *call.alone(&*own, own.try_lock())?;
        give(call, listener.accept_within(*timeout), options).map(|handle| peer.put(handle))
    })
}

/// For an event loop, with a timeout of 0. It is readable when `verbcore_listener_accept` is worth calling.
///
/// Ownership: the listener owns the descriptor. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_descriptor(
    listener: *mut verbcore_listener,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (own, descriptor) = (call.hosted::<Mutex<Listening>>(listener)?, call.out(descriptor, "descriptor")?);
        call.check(call.alone(&*own, own.try_lock())?.listener.descriptor()).map(|its| descriptor.put(its.as_raw_fd()))
    })
}

/// Sets how long an accept may wait. With 0 none waits. Its peers keep the options' timeout.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_set_timeout(
    listener: *mut verbcore_listener,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let own = call.hosted::<Mutex<Listening>>(listener)?;
        call.alone(&*own, own.try_lock()).map(|mut its| its.timeout = Duration::from_nanos(timeout))
    })
}

/// Stops listening. Its peers stay open.
///
/// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_listener_close(
    listener: *mut verbcore_listener,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.take_back::<Mutex<Listening>>(listener).map(drop))
}

/// Calls the listener at "HOST[:PORT]". It retries a refusal, so the two may start in either order.
///
/// Ownership: the caller closes it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_connect(
    address: *const c_char,
    options: *const verbcore_options,
    peer: *mut *mut verbcore_peer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (address, peer) = (call.text(address, "address")?, call.out(peer, "peer")?);
        let options = verbcore_options::read(call, options)?;
        give(call, Peer::connect(address, &options), &options).map(|handle| peer.put(handle))
    })
}

/// Opens the device that best reaches this peer.
///
/// Ownership: the caller closes it with `verbcore_device_close`. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_open_device(
    peer: *mut verbcore_peer,
    device: *mut *mut verbcore_device,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let device = call.out(device, "device")?;
        call.give(with_peer(call, peer, |met| call.check(met.peer.open_device()))?).map(|handle| device.put(handle))
    })
}

/// Connects an RC or UC queue pair, in RESET or INIT, to the one that the other side passes, with the best pair
/// of GIDs. When it returns, both are in RTS. If one side fails, the other gets its reason.
///
/// Ownership: it keeps nothing. Threads: one call at a time, and as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_connect_qp(
    peer: *mut verbcore_peer,
    device: *mut verbcore_device,
    qp: verbcore_qp,
    options: *const verbcore_connect_options,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_peer(call, peer, |met| {
            let options = retries::connect_options(call, options, met.peer_timeout)?;
            call.verb(device, |device| met.peer.connect_qp(device, qp.into(), &options)).map(drop)
        })
    })
}

/// Sends a message of at most 1 MiB, such as a region's address.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_send(
    peer: *mut verbcore_peer,
    message: *const c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let message = call.bytes(message, length, "message")?;
        with_peer(call, peer, |met| call.check(met.peer.send(message)))
    })
}

/// Waits for the other side's next message. `length` gets its length, even with `VERBCORE_ERROR_TOO_LONG`.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_receive(
    peer: *mut verbcore_peer,
    into: *mut c_void,
    capacity: usize,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (into, length) = (call.buffer(into, capacity, "into")?, call.out(length, "length")?);
        with_peer(call, peer, |met| {
            let timeout = met.receive_timeout;
            let next =
                call.check(met.kept.take().map_or_else(|| met.peer.receive_within(timeout), |it| Ok(Some(it))))?;
            let late = || call.refuse(VERBCORE_ERROR_TIMEOUT, &format_args!("the peer sent no message in {timeout:?}"));
            let message = next.ok_or_else(late)?;
            length.put(message.len());
            call.copy_out(&message, into).inspect_err(|_| met.kept = Some(message))
        })
    })
}

/// For an event loop, with a receive timeout of 0. Once a receive has timed out, it is readable when another is
/// worth making.
///
/// Ownership: the peer owns the descriptor, which the program must not read. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_descriptor(
    peer: *mut verbcore_peer,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let descriptor = call.out(descriptor, "descriptor")?;
        with_peer(call, peer, |met| Ok(met.peer.descriptor().as_raw_fd())).map(|its| descriptor.put(its))
    })
}

/// Sets how long a receive may wait. With 0 none waits. The other calls cannot be resumed, so they keep the options'
/// timeout.
///
/// Ownership: it keeps nothing. Threads: one call at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_set_receive_timeout(
    peer: *mut verbcore_peer,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        with_peer(call, peer, |met| {
            met.receive_timeout = Duration::from_nanos(timeout);
            Ok(())
        })
    })
}

/// Closes the stream. Its device and its queue pairs go on.
///
/// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_peer_close(peer: *mut verbcore_peer, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| call.take_back::<Mutex<Met>>(peer).map(drop))
}
