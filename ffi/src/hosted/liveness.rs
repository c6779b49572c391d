//! What is known of a connected peer.

use verbcore::Error;
use verbcore::channel::Liveness;

use super::connection::{verbcore_connection, with_connection};
use super::node::{identity, verbcore_node, with_node};
use crate::boundary::result::VERBCORE_NOTHING;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::values::address::verbcore_identity;

/// The peer has lately sent or taken data.
pub const VERBCORE_LIVENESS_ACTIVE: u32 = 1;
/// It answers, but has neither sent nor taken data for a keep-alive interval.
pub const VERBCORE_LIVENESS_STALLED: u32 = 2;
/// A keep-alive has gone unanswered for an interval. It may only be paused.
pub const VERBCORE_LIVENESS_SILENT: u32 = 3;
/// The connection has failed.
pub const VERBCORE_LIVENESS_DEAD: u32 = 4;

fn code(liveness: Liveness) -> u32 {
    match liveness {
        Liveness::Active => VERBCORE_LIVENESS_ACTIVE,
        Liveness::Stalled => VERBCORE_LIVENESS_STALLED,
        Liveness::Silent => VERBCORE_LIVENESS_SILENT,
        _ => VERBCORE_LIVENESS_DEAD,
    }
}

/// Gives a `VERBCORE_LIVENESS_*`, or the failure if the connection has failed.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_liveness(
    connection: *mut verbcore_connection,
    liveness: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let liveness = call.out(liveness, "liveness")?;
        with_connection(call, connection, |its| its.liveness()).map(|its| liveness.put(code(its)))
    })
}

/// The number with which the peer's program has aborted the connection, or `VERBCORE_NOTHING` if it has not.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_connection_abort_code(
    connection: *mut verbcore_connection,
    code: *mut u16,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let code = call.out(code, "code")?;
        let found = with_connection(call, connection, |its| match its.liveness() {
            Err(Error::Disconnected { abort_code, .. }) => Ok(abort_code),
            other => other.map(|_| None),
        });
        found?.map(|its| code.put(its)).ok_or(VERBCORE_NOTHING)
    })
}

/// Gives a `VERBCORE_LIVENESS_*`, or `VERBCORE_NOTHING` if the peer is not connected.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_liveness(
    node: *mut verbcore_node,
    peer: *const verbcore_identity,
    liveness: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (peer, liveness) = (identity(call, peer)?, call.out(liveness, "liveness")?);
        with_node(call, node, |its, _| Ok(its.liveness(peer)))?
            .map(|its| liveness.put(code(its)))
            .ok_or(VERBCORE_NOTHING)
    })
}

/// Stores the first `capacity` of the peers that are connected now. `count` gets how many there are, which may be more.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_node_connected_peers(
    node: *mut verbcore_node,
    peers: *mut verbcore_identity,
    capacity: usize,
    count: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (places, count) = (call.out_list(peers, capacity, "peers")?, call.out(count, "count")?);
        let connected = with_node(call, node, |its, _| call.check(its.connected_peers()))?;
        count.put(connected.len());
        places.iter_mut().zip(connected).for_each(|(place, peer)| _ = place.write(peer.into()));
        Ok(())
    })
}
