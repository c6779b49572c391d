//! Every rank but 0: calls each place where rank 0 may listen, until its own job's admits it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::attempt::{Attempt, Outcome};
use super::messages::Reply;
use super::{Wait, ports};
use crate::group::rendezvous::{Rendezvous, blame, malformed};
use crate::group::{Launch, cannot_start};
use crate::time::Deadline;
use crate::{Error, Options, Peer, Result, interrupt};

/// TCP's own retries grow minutes apart, and another program may never answer.
const LONGEST_GREETING: Duration = Duration::from_secs(10);

struct Place {
    address: SocketAddr,
    attempt: Option<Attempt>,
    /// When the next attempt starts.
    due: Deadline,
    /// Why the last attempt failed.
    error: Option<Error>,
    is_unusable: bool,
}

pub(in crate::group) fn follow(launch: &Launch, options: &Options, mut wait: Wait<'_>) -> Result<Rendezvous> {
    let (mut peer, missing) = find_leader(launch, options, &mut wait)?;
    // Rank 0 gives up first, because it knows whom all are waiting for.
    wait.deadline = Deadline::after(wait.deadline.length.saturating_add(options.timeout));
    let (own, leaders) = (peer.stream.local.ip(), await_welcome(&mut peer, missing, &mut wait)?);
    // Then this is rank 0's host, which knows the address that the other hosts reach.
    let address = if own.is_loopback() && !leaders.is_loopback() { leaders } else { own };
    Ok(Rendezvous::new(vec![peer], launch, address, options))
}

fn find_leader(launch: &Launch, options: &Options, wait: &mut Wait<'_>) -> Result<(Peer, String)> {
    let due = Deadline::after(Duration::ZERO);
    let place = |address| Place { address, attempt: None, due, error: None, is_unusable: false };
    let mut places: Vec<_> = ports::candidates(launch, options, wait)?.into_iter().flatten().map(place).collect();
    let mut other_job = None;
    loop {
        let describe = || describe(&places, other_job.as_deref());
        let Some(pause) = wait.pause(|| format!("rank 0: {}", describe())) else {
            let cure =
                if other_job.is_none() { "; start it, check its address, or raise VERBCORE_TIMEOUT" } else { "" };
            return Err(wait.deadline.missed(format!("rank 0 did not come: {}{cure}", describe())));
        };
        for place in &mut places {
            let Some(outcome) = place.advance(launch, options) else { continue };
            match outcome {
                Outcome::Pending(attempt) => place.attempt = Some(attempt),
                Outcome::Admitted(peer, missing) => return Ok((*peer, missing)),
                Outcome::Refused(error) => return Err(error),
                Outcome::OtherJob(words) => (other_job, place.is_unusable) = (Some(words), false),
                Outcome::Nobody(error) => (place.error, place.is_unusable) = (Some(error), !options.waits_for_listener),
                Outcome::Unusable(error) => (place.error, place.is_unusable) = (Some(error), true),
            }
            if place.attempt.is_none() {
                place.due = Deadline::after(pause);
            }
        }
        if places.iter().all(|place| place.is_unusable)
            && let Some(error) = places[0].error.take()
        {
            return Err(error);
        }
        let attempts = places.iter().filter_map(|place| place.attempt.as_ref());
        interrupt::sleep_on(&mut attempts.map(Attempt::descriptor).collect::<Vec<_>>(), pause)?;
    }
}

impl Place {
    /// `None` between attempts.
    fn advance(&mut self, launch: &Launch, options: &Options) -> Option<Outcome> {
        match (self.attempt.take(), self.due.left()) {
            // Rank 0 may already have admitted a rank that has asked.
            (Some(attempt @ Attempt::Asking(_)), _) | (Some(attempt), Some(_)) => {
                Some(attempt.advance(launch, options))
            }
            (None, Some(_)) => None,
            (_, None) => {
                self.due = Deadline::after(LONGEST_GREETING.max(options.timeout / 10));
                Some(Attempt::start(self.address))
            }
        }
    }
}

/// What was found instead of rank 0.
fn describe(places: &[Place], other_job: Option<&str>) -> String {
    let failure = places[0].error.as_ref().map(Error::to_string);
    other_job.map(String::from).or(failure).unwrap_or_else(|| format!("nobody answers at {}", places[0].address))
}

fn await_welcome(peer: &mut Peer, mut missing: String, wait: &mut Wait<'_>) -> Result<IpAddr> {
    while let Some(pause) = wait.pause(|| missing.clone()) {
        let Some(reply) = peer.receive_within(Duration::ZERO).map_err(|error| blame(0, error))? else {
            interrupt::sleep_on(&mut [peer.stream.to_poll()], pause)?;
            continue;
        };
        match Reply::parse(&reply) {
            Some(Reply::Waiting(ranks)) => missing = ranks,
            Some(Reply::Welcome(address)) => return Ok(address),
            _ => return Err(malformed(0)),
        }
    }
    let cure = "look at those processes, or raise VERBCORE_TIMEOUT";
    Err(cannot_start(format!("rank 0 still waited for {missing} after {:?}; {cure}", wait.deadline.length)))
}
