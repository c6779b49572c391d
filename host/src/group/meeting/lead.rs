//! Rank 0: takes a port, and admits the ranks of its own job.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::attempt::{Attempt, Outcome};
use super::messages::{Reply, Request, VERSION, job_digest};
use super::{Wait, ports};
use crate::bootstrap::address;
use crate::group::rendezvous::Rendezvous;
use crate::group::{Launch, cannot_start};
use crate::time::Deadline;
use crate::words::printable;
use crate::{Error, Listener, Options, Peer, Result, interrupt};

/// Beyond this many callers that have the key and say nothing, the oldest is dropped.
const MOST_SILENT: usize = 256;
/// A program that holds a port, and is silent for this long, is no coordinator.
const PROBE: Duration = Duration::from_secs(2);
/// How often the admitted ranks are looked at, and told who is missing.
const ROLL_CALL: Duration = Duration::from_secs(1);

/// Listens on the first of the job's ports that is free. If other jobs have them all, it waits for its turn.
pub(in crate::group) fn listen(launch: &Launch, options: &Options, wait: &mut Wait<'_>) -> Result<Listener> {
    let candidates = ports::candidates(launch, options, wait)?;
    loop {
        let (mut other_job, mut in_use) = (None, None);
        for addresses in &candidates {
            let address = match bind(addresses, launch, options) {
                (address, Err(error)) if is_io(&error, ErrorKind::AddrInUse) => address,
                (_, bound) => return bound,
            };
            match probe(address, launch, options) {
                // A second rank 0 of one job must not open a second meeting.
                Outcome::Refused(error) => return Err(error),
                Outcome::OtherJob(words) => other_job = Some(words),
                // The holder may have left meanwhile.
                _ => match bind(addresses, launch, options).1 {
                    Err(error) => in_use = in_use.or(Some(error)),
                    bound => return bound,
                },
            }
        }
        if let Some(error) = in_use.filter(|_| other_job.is_none()) {
            return Err(error);
        }
        let words = other_job.unwrap_or_default();
        let pause = wait.pause(|| format!("its port: {words}"));
        let pause = pause.ok_or_else(|| wait.deadline.missed(format!("rank 0 cannot listen: {words}")))?;
        interrupt::sleep_on(&mut [], pause)?;
    }
}

fn is_io(error: &Error, kind: ErrorKind) -> bool {
    matches!(error, Error::Io { error, .. } if error.kind() == kind)
}

/// Listens on the first of these addresses that this host has, and says which that is.
fn bind(addresses: &[SocketAddr], launch: &Launch, options: &Options) -> (SocketAddr, Result<Listener>) {
    let bind = |address: SocketAddr| Listener::bind(&address.to_string(), options);
    // Debian resolves a host's own name to loopback, where other hosts would never find it.
    if address::has_host_name(&launch.coordinator) && addresses.iter().all(|address| address.ip().is_loopback()) {
        return (addresses[0], bind((Ipv4Addr::UNSPECIFIED, addresses[0].port()).into()));
    }
    let is_elsewhere =
        |bound: &Result<Listener>| bound.as_ref().is_err_and(|it| is_io(it, ErrorKind::AddrNotAvailable));
    let mut tries = addresses.iter().map(|address| (*address, bind(*address)));
    tries.find(|(_, bound)| !is_elsewhere(bound)).unwrap_or_else(|| (addresses[0], bind(addresses[0])))
}

/// Asks whoever holds the address to admit rank 0.
fn probe(address: SocketAddr, launch: &Launch, options: &Options) -> Outcome {
    let (deadline, mut outcome) = (Deadline::after(PROBE.min(options.timeout)), Attempt::start(address));
    loop {
        match (outcome, deadline.left()) {
            (Outcome::Pending(attempt), Some(left)) => {
                if let Err(error) = interrupt::sleep_on(&mut [attempt.descriptor()], left) {
                    return Outcome::Refused(error);
                }
                outcome = attempt.advance(launch, options);
            }
            (outcome, _) => return outcome,
        }
    }
}

/// Waits for every other rank. A caller that is not one of them is refused, and delays none.
pub(in crate::group) fn lead(
    mut listener: Listener,
    launch: &Launch,
    options: &Options,
    mut wait: Wait<'_>,
) -> Result<Rendezvous> {
    listener.after_wrong_key = job_digest(&launch.job).into();
    let ranks = (1..launch.size).map(|_| None).collect();
    let mut meeting = Meeting { launch, listener, ranks, silent: Vec::new(), last_refusal: None };
    let met = meeting.admit_all(&mut wait);
    let Meeting { listener, ranks, silent, .. } = meeting;
    // Another job may be waiting for the port.
    drop((listener, silent));

    let peers: Vec<_> = ranks.into_iter().flatten().collect();
    let address = peers.iter().map(|peer| peer.stream.local.ip()).min_by_key(IpAddr::is_loopback);
    let mut star = Rendezvous::new(peers, launch, address.unwrap_or(options.address.ip()), options);
    let welcomed = met.and_then(|()| star.tell_all(&Reply::Welcome(star.address).to_bytes()));
    welcomed.inspect_err(|error| star.give_up(error)).map(|()| star)
}

struct Meeting<'a> {
    launch: &'a Launch,
    listener: Listener,
    /// The streams to those of ranks 1 and up that have been admitted.
    ranks: Vec<Option<Peer>>,
    /// Callers that have the key, and have not yet said who they are.
    silent: Vec<Peer>,
    last_refusal: Option<String>,
}

impl Meeting<'_> {
    fn admit_all(&mut self, wait: &mut Wait<'_>) -> Result<()> {
        let mut roll_call = Deadline::after(ROLL_CALL);
        while self.ranks.iter().any(Option::is_none) {
            let pause = wait.pause(|| self.describe_wait()).ok_or_else(|| self.missed(wait.deadline))?;
            if let Some(peer) = self.listener.poll(&mut |_| Ok(()))? {
                self.silent.push(peer);
            } else {
                let silent = self.silent.iter().map(|peer| peer.stream.to_poll());
                interrupt::sleep_on(&mut self.listener.descriptors().chain(silent).collect::<Vec<_>>(), pause)?;
            }
            if let Some(error) = self.listener.last_refusal.take() {
                self.last_refusal = Some(format!("a caller was refused ({error})"));
            }
            if roll_call.left().is_none() {
                roll_call = Deadline::after(ROLL_CALL);
                (1..self.launch.size).for_each(|rank| self.forget_if_gone(rank));
                let reply = Reply::Waiting(self.describe_wait()).to_bytes();
                // The next roll call finds one that has gone.
                self.ranks.iter_mut().flatten().for_each(|peer| _ = peer.send(&reply));
            }
            for mut peer in std::mem::take(&mut self.silent).into_iter().rev().take(MOST_SILENT).rev() {
                match peer.receive_within(Duration::ZERO) {
                    Ok(None) => self.silent.push(peer),
                    Ok(Some(request)) => self.answer(peer, &request)?,
                    Err(error) => note!(Warn, "refused a caller: {error}"),
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, mut peer: Peer, request: &[u8]) -> Result<()> {
        let (own, caller) = (self.launch, peer.stream.peer);
        let reason = match Request::parse(request) {
            None => "this address is a group's coordinator".into(),
            Some(Request { job, rank, .. }) if job != own.job.as_bytes() => {
                let (theirs, cure) = (printable(job), "if they are one group, give all one VERBCORE_JOB");
                note!(Debug, "sent rank {rank} of the job {theirs:?} at {caller} away");
                self.last_refusal =
                    Some(format!("rank {rank} of the job {theirs:?} called, but this is {:?}; {cure}", own.job));
                _ = peer.send(&Reply::OtherJob(own.job.clone()).to_bytes());
                return Ok(());
            }
            Some(Request { version, .. }) if version != VERSION => {
                format!("rank 0's groups have version {VERSION}, and not {version}; run one release on all ranks")
            }
            Some(Request { rank, size, .. }) if size != own.size || rank >= size => {
                format!("rank {rank} is one of {size}, but rank 0 is one of {}; start all with one size", own.size)
            }
            Some(Request { rank, .. }) => return self.admit(peer, rank),
        };
        note!(Warn, "refused the caller at {caller}: {reason}");
        self.last_refusal = Some(format!("the caller at {caller} was refused ({reason})"));
        _ = peer.reject(&reason);
        Ok(())
    }

    fn admit(&mut self, mut peer: Peer, rank: usize) -> Result<()> {
        if rank > 0 {
            self.forget_if_gone(rank);
        }
        if rank == 0 || self.ranks[rank - 1].is_some() {
            // Either may be the right one, so to go on could mix two jobs' data.
            let cure = "give each process its own rank, and each job its own VERBCORE_JOB";
            let reason = format!("rank {rank} is taken: two processes claim it at {}; {cure}", self.listener.address());
            _ = peer.reject(&reason);
            return Err(cannot_start(reason));
        }
        self.ranks[rank - 1] = Some(peer);
        let reply = Reply::Waiting(self.describe_wait()).to_bytes();
        self.ranks[rank - 1].take_if(|peer| peer.send(&reply).is_err());
        Ok(())
    }

    /// A rank that ends during a long wait may be started again. An admitted rank sends nothing.
    fn forget_if_gone(&mut self, rank: usize) {
        self.ranks[rank - 1].take_if(|peer| !matches!(peer.receive_within(Duration::ZERO), Ok(None)));
    }

    fn missing(&self) -> String {
        const MOST_NAMED: usize = 8;
        let mut missing = (1..self.launch.size).filter(|rank| self.ranks[rank - 1].is_none());
        let names: Vec<_> = missing.by_ref().take(MOST_NAMED).map(|rank| format!("rank {rank}")).collect();
        match missing.count() {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    fn describe_wait(&self) -> String {
        let refusal = self.last_refusal.as_ref().map(|refusal| format!("; {refusal}")).unwrap_or_default();
        format!("{} to come to {}{refusal}", self.missing(), self.listener.address())
    }

    fn missed(&self, deadline: Deadline) -> Error {
        let usual = "start every rank with this coordinator, or raise VERBCORE_TIMEOUT";
        let (address, cure) = (self.listener.address(), self.last_refusal.as_deref().unwrap_or(usual));
        cannot_start(format!("{} did not come to {address} in {:?}; {cure}", self.missing(), deadline.length))
    }
}
