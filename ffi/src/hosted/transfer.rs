//! One-sided transfers, on nodes and on connections.

use std::ffi::c_void;
use std::time::Duration;

use verbcore::connect::Reason;
use verbcore::transfer::{Audience, Batch, Event, Pending, Piece, Region};
use verbcore::verbs::RegionSource;
use verbcore::{Access, Identity};

use super::connection::{verbcore_connection, with_connection};
use super::handles::Hosted;
use super::node::{identity, verbcore_node, with_node};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::values::address::verbcore_identity;
use crate::values::attrs;
use crate::values::region::verbcore_mr_spec;

/// The most bytes in a notice.
pub const VERBCORE_NOTICE_SIZE: usize = 4096;
const _: () = assert!(VERBCORE_NOTICE_SIZE == Batch::LONGEST_NOTICE);

/// The pieces move from the peer's region to the local one.
pub const VERBCORE_TRANSFER_READ: u32 = 1;
/// The pieces move from the local region to the peer's.
pub const VERBCORE_TRANSFER_WRITE: u32 = 2;

/// The peer has come: either side has connected to the other.
pub const VERBCORE_NODE_EVENT_CONNECTED: u32 = 1;
/// The peer has gone, because a program has ended the connection. Its last messages may still be unread.
pub const VERBCORE_NODE_EVENT_CLOSED: u32 = 2;
/// The same, but it has died, has restarted or cannot be reached.
pub const VERBCORE_NODE_EVENT_LOST: u32 = 3;
/// All pieces of one of the peer's batches have been moved, and this is its notice.
pub const VERBCORE_NODE_EVENT_NOTICE: u32 = 4;
/// So many events were unread that some comings and goings are left out here. Notices never are.
pub const VERBCORE_NODE_EVENT_OVERFLOW: u32 = 5;

/// Names a region that this side or a peer has exposed. Send its bytes to a peer as they are. They hold no address
/// and no key, and forged ones gain nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_region {
    /// The same on any processor.
    pub description: [u8; 24],
}

/// A range of the local region, and its place in the remote one.
#[repr(C)]
pub struct verbcore_piece {
    /// Its offset in the local region.
    pub local: u64,
    /// Its offset in the remote region.
    pub remote: u64,
    /// In bytes.
    pub length: u64,
}

/// Any number of pieces to move between a local region and a peer's, in any order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_batch {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// One that this node or connection has exposed.
    pub local: verbcore_region,
    /// One that the peer has.
    pub remote: verbcore_region,
    /// They are copied during the call.
    pub pieces: *const verbcore_piece,
    /// How many there are.
    pub piece_count: usize,
    /// Optional. The peer gets a copy once all pieces have been moved, and never if one has not.
    pub notice: *const c_void,
    /// At most `VERBCORE_NOTICE_SIZE`.
    pub notice_length: usize,
    /// A `VERBCORE_TRANSFER_*`.
    pub direction: u32,
}
growing!(verbcore_batch: direction);

/// Something that one of a node's peers has done.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_node_event {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// A `VERBCORE_NODE_EVENT_*`.
    pub kind: u32,
    /// Which peer. It is empty for an overflow.
    pub peer: verbcore_identity,
    /// The bytes of a notice, and else 0.
    pub notice_length: usize,
    /// The first `notice_length` count.
    pub notice: [u8; VERBCORE_NOTICE_SIZE],
}
growing!(verbcore_node_event: notice);

/// A transfer that has been started.
pub struct verbcore_transfer(());

impl Hosted for Pending {
    type Opaque = verbcore_transfer;
    const NAME: &str = "transfer";
}

impl From<Region> for verbcore_region {
    fn from(region: Region) -> Self {
        Self { description: region.to_bytes() }
    }
}

impl From<Event> for verbcore_node_event {
    fn from(event: Event) -> Self {
        let (kind, peer, bytes) = match event {
            Event::Connected(peer) => (VERBCORE_NODE_EVENT_CONNECTED, peer, Vec::new()),
            Event::Disconnected(peer, Reason::Closed) => (VERBCORE_NODE_EVENT_CLOSED, peer, Vec::new()),
            Event::Disconnected(peer, _) => (VERBCORE_NODE_EVENT_LOST, peer, Vec::new()),
            Event::Notice(peer, bytes) => (VERBCORE_NODE_EVENT_NOTICE, peer, bytes),
            _ => (VERBCORE_NODE_EVENT_OVERFLOW, Identity::default(), Vec::new()),
        };
        let mut notice = [0; VERBCORE_NOTICE_SIZE];
        notice[..bytes.len()].copy_from_slice(&bytes);
        Self { size: size_of::<Self>(), kind, peer: peer.into(), notice_length: bytes.len(), notice }
    }
}

impl Call<'_> {
    /// The memory of a node's or a connection's region, and its rights.
    pub(super) fn source_of(self, spec: *const verbcore_mr_spec) -> Outcome<(RegionSource, Access)> {
        let given = self.growing(spec, "spec")?;
        if given.has_iova != 0 {
            return self.check(Err("spec->has_iova is set, but a node or a connection chooses the addresses itself"));
        }
        let source = self.region_source(self.check(given.memory_kind())?, given.start, given.length)?;
        Ok((source, self.check(attrs::access(given.access))?))
    }

    fn region(self, region: *const verbcore_region) -> Outcome<Region> {
        self.check(Region::from_bytes(&self.value(region, "region")?.description))
    }

    /// Gives the caller the transfer that `start` has started.
    fn start_transfer(
        self,
        batch: *const verbcore_batch,
        transfer: *mut *mut verbcore_transfer,
        start: impl FnOnce(&Batch<'_>) -> Outcome<Pending>,
    ) -> Outcome {
        let (given, transfer) = (self.growing(batch, "batch")?, self.out(transfer, "transfer")?);
        let [local, remote] = [given.local, given.remote].map(|its| Region::from_bytes(&its.description));
        let (local, remote) = (self.check(local)?, self.check(remote)?);
        let pieces = self.list(given.pieces, given.piece_count, "batch->pieces")?.iter();
        let pieces: Vec<_> =
            pieces.map(|&verbcore_piece { local, remote, length }| Piece { local, remote, length }).collect();
        let batch = match given.direction {
            VERBCORE_TRANSFER_READ => Batch::read(local, remote, &pieces),
            VERBCORE_TRANSFER_WRITE => Batch::write(local, remote, &pieces),
            _ => return self.check(Err("batch->direction is not a VERBCORE_TRANSFER_*")),
        };
        let notice = self.bytes(given.notice, given.notice_length, "batch->notice")?;
        let batch = if given.notice.is_null() { batch } else { batch.with_notice(notice) };
        self.give(start(&batch)?).map(|handle| transfer.put(handle))
    }
}

/// Reads a region's description: its length, and the `VERBCORE_ACCESS_*` bits that peers have.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_region_query(
    region: *const verbcore_region,
    length: *mut u64,
    access: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (region, length, access) = (call.region(region)?, call.out(length, "length")?, call.out(access, "access")?);
        length.put(region.length());
        access.put(region.access().bits());
        Ok(())
    })
}

/// Makes memory a region for transfers. It connects to nobody. `spec->access` has what peers may do to it:
/// `VERBCORE_ACCESS_REMOTE_READ`, `VERBCORE_ACCESS_REMOTE_WRITE` or both. With neither, it serves only this side's own
/// transfers. If `peer` is NULL, each peer that has the description may use it, and else only that one.
///
/// Ownership: the caller lends the memory until it is withdrawn or the node is closed, and may use the bytes that no
/// transfer is moving. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_expose(
    node: *mut verbcore_node,
    spec: *const verbcore_mr_spec,
    peer: *const verbcore_identity,
    region: *mut verbcore_region,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let ((source, access), region) = (call.source_of(spec)?, call.out(region, "region")?);
        let audience = if peer.is_null() { Audience::All } else { Audience::Only(identity(call, peer)?) };
        with_node(call, node, |its, _| call.check(its.expose(source, access, audience)))
            .map(|its| region.put(its.into()))
    })
}

/// Ends a region. Transfers of either side that have pieces of it left fail with `VERBCORE_ERROR_STALE`, and all else
/// goes on. It waits for each peer that has used the region to say that it has stopped, but for no longer than the
/// peer timeout. After `VERBCORE_ERROR_TIMEOUT` or `VERBCORE_ERROR_CANCELLED`, call again.
///
/// Ownership: if it succeeds, the caller has the memory back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_withdraw(
    node: *mut verbcore_node,
    region: *const verbcore_region,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| with_node(call, node, |its, _| call.check(its.withdraw(call.region(region)?))).map(drop))
}

/// Starts a transfer between one of its regions and one of a peer's, and connects if that is needed. It does not wait.
///
/// Ownership: the caller closes the transfer. Its pieces are in use until it has an outcome. Threads: any, and
/// several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_start_transfer(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    batch: *const verbcore_batch,
    transfer: *mut *mut verbcore_transfer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        call.start_transfer(batch, transfer, |batch| {
            with_node(call, node, |its, _| call.check(its.start_transfer(identity(call, peer)?, batch)))
        })
    })
}

/// Waits until a peer has come or gone, or one of its transfers has brought a notice. Comings and goings are kept from
/// the first call of this or of `verbcore_node_expose` on. The peers that are connected then count as having come.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_next_event(
    node: *mut verbcore_node,
    event: *mut verbcore_node_event,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let event = call.growing_out(event, "event")?;
        with_node(call, node, |its, _| call.check(its.next_event())).map(|its| event.put(its.into()))
    })
}

/// As `verbcore_node_expose`, for this connection's peer.
///
/// Ownership: the caller lends the memory until it is withdrawn or the connection is closed, and may use the bytes
/// that no transfer is moving. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_expose(
    connection: *mut verbcore_connection,
    spec: *const verbcore_mr_spec,
    region: *mut verbcore_region,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let ((source, access), region) = (call.source_of(spec)?, call.out(region, "region")?);
        with_connection(call, connection, |its| its.expose(source, access)).map(|its| region.put(its.into()))
    })
}

/// As `verbcore_node_withdraw`. It also works after the connection has failed.
///
/// Ownership: if it succeeds, the caller has the memory back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_withdraw(
    connection: *mut verbcore_connection,
    region: *const verbcore_region,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let region = call.region(region)?;
        with_connection(call, connection, |its| its.withdraw(region)).map(drop)
    })
}

/// Starts a transfer between one of its regions and one of the peer's. It does not wait. `verbcore_connection_close`
/// does not wait for transfers, and fails those that are left.
///
/// Ownership: the caller closes the transfer. Its pieces are in use until it has an outcome. Threads: any, and
/// several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_start_transfer(
    connection: *mut verbcore_connection,
    batch: *const verbcore_batch,
    transfer: *mut *mut verbcore_transfer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        call.start_transfer(batch, transfer, |batch| with_connection(call, connection, |its| its.start_transfer(batch)))
    })
}

/// Waits for the notice of one of the peer's transfers. `capacity` is at least `VERBCORE_NOTICE_SIZE`. Once the
/// connection has ended and none is left, it fails with `VERBCORE_ERROR_DISCONNECTED`.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_next_notice(
    connection: *mut verbcore_connection,
    into: *mut c_void,
    capacity: usize,
    length: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (into, length) = (call.buffer(into, capacity, "into")?, call.out(length, "length")?);
        if capacity < VERBCORE_NOTICE_SIZE {
            return call.check(Err("capacity is below VERBCORE_NOTICE_SIZE"));
        }
        let notice = with_connection(call, connection, |its| its.next_notice())?;
        call.copy_out(&notice, into).map(|()| length.put(notice.len()))
    })
}

/// Waits until all pieces have been moved and the peer has the notice, or gives the failure. Each later call gives the
/// same. After a failure any of the pieces may have been moved. After `VERBCORE_ERROR_TIMEOUT` the transfer goes on,
/// so a timeout of 0 polls it. The descriptor of its node or connection becomes readable when it has an outcome.
///
/// Ownership: with any outcome, the caller has its pieces back. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_transfer_wait(
    transfer: *mut verbcore_transfer,
    timeout: u64,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.check(call.hosted::<Pending>(transfer)?.wait_within(Duration::from_nanos(timeout))))
}

/// Frees the handle. A transfer that has no outcome yet goes on.
///
/// Ownership: the pointer is stale. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_transfer_close(
    transfer: *mut verbcore_transfer,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.take_back::<Pending>(transfer).map(drop))
}
