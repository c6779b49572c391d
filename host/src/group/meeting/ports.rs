//! Where a job's rank 0 may listen.

use std::net::SocketAddr;
use std::ops::Range;

use crate::group::Launch;
use crate::{Options, Result, address};

/// JACCL's port.
const USUAL: u16 = 32323;
/// Linux gives outgoing connections the ports above these.
const SPARE: Range<u16> = USUAL + 1..32768;
const SPARES_OF_A_JOB: u32 = 7;

/// The coordinator's addresses, once for each port in the order in which rank 0 tries them.
pub(super) fn candidates(launch: &Launch, options: &Options) -> Result<Vec<Vec<SocketAddr>>> {
    let addresses = address::resolve(&launch.coordinator, 0, options.timeout)?;
    if addresses[0].port() != 0 {
        return Ok(vec![addresses]);
    }
    let with_port = |port, mut address: SocketAddr| {
        address.set_port(port);
        address
    };
    Ok(of_job(&launch.job).map(|port| addresses.iter().map(|address| with_port(port, *address)).collect()).collect())
}

fn of_job(job: &str) -> impl Iterator<Item = u16> {
    let count = SPARE.len() as u32;
    let first = crc32fast::hash(job.as_bytes()) % count;
    // They are far apart, because another program may hold a run of ports.
    let spare = move |number| SPARE.start + ((first + number * (count / SPARES_OF_A_JOB)) % count) as u16;
    [USUAL].into_iter().chain((0..SPARES_OF_A_JOB).map(spare))
}
