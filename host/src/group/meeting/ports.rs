//! Where a job's rank 0 may listen.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use super::Wait;
use crate::bootstrap::address;
use crate::group::Launch;
use crate::{Error, Options, Result, interrupt};

/// JACCL's port.
const USUAL: u16 = 32323;
/// Linux gives outgoing connections the ports above these.
const SPARE: Range<u16> = USUAL + 1..32768;
const SPARES_OF_A_JOB: u32 = 7;
/// All ranks of a job ask one name server.
const BETWEEN_LOOK_UPS: Duration = Duration::from_millis(250);
/// A look-up gets this long even at the deadline, so that the error has the name server's answer.
const SHORTEST_LOOK_UP: Duration = Duration::from_secs(1);

/// The coordinator's addresses, once for each port in the order in which rank 0 tries them.
pub(super) fn candidates(launch: &Launch, options: &Options, wait: &mut Wait<'_>) -> Result<Vec<Vec<SocketAddr>>> {
    let addresses = resolve(launch, options, wait)?;
    if addresses[0].port() != 0 {
        return Ok(vec![addresses]);
    }
    let with_port = |port, mut address: SocketAddr| {
        address.set_port(port);
        address
    };
    Ok(of_job(&launch.job).map(|port| addresses.iter().map(|address| with_port(port, *address)).collect()).collect())
}

/// In Kubernetes, the coordinator's name appears only once rank 0's pod is up.
fn resolve(launch: &Launch, options: &Options, wait: &mut Wait<'_>) -> Result<Vec<SocketAddr>> {
    loop {
        let left = wait.deadline.left().unwrap_or_default().max(SHORTEST_LOOK_UP);
        let error = match address::resolve(&launch.coordinator, 0, options.timeout.min(left)) {
            Err(error @ (Error::Io { .. } | Error::Timeout { .. })) if options.waits_for_listener => error,
            outcome => return outcome,
        };
        let Some(pause) = wait.pause(|| format!("the coordinator's name to resolve: {error}")) else {
            let cure = "check the name, or raise VERBCORE_TIMEOUT";
            return Err(wait.deadline.missed(format!("the coordinator's name did not resolve: {error}; {cure}")));
        };
        interrupt::sleep_on(&mut [], pause.max(BETWEEN_LOOK_UPS))?;
    }
}

fn of_job(job: &str) -> impl Iterator<Item = u16> {
    let count = SPARE.len() as u32;
    let first = crc32fast::hash(job.as_bytes()) % count;
    // They are far apart, because another program may hold a run of ports.
    let spare = move |number| SPARE.start + ((first + number * (count / SPARES_OF_A_JOB)) % count) as u16;
    [USUAL].into_iter().chain((0..SPARES_OF_A_JOB).map(spare))
}
